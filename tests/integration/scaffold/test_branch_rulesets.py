"""Tests runs under the ruleset that requires `zoo/gate`. A Git hook rejects pushes with GitHub's error messages."""

import pytest

from gitflow_zoo.errors import ZooError
from tests.support.gated_specs import GATE_BRANCH, build_gated_spec
from tests.support.hosted_project import HostedProject

RUN_MAIN_BRANCH = "zoo/r1/main"
PRE_RECEIVE_HOOK = """#!/bin/sh
while read -r old new ref; do
    case $ref in refs/heads/zoo/*/main) ;; *) continue ;; esac
    if [ "$old" = 0000000000000000000000000000000000000000 ] && [ ! -e enforce-on-create ]; then continue; fi
    if [ "$(cat "status-$new" 2>/dev/null)" != success ]; then
        echo "error: GH013: Repository rule violations found for $ref."
        echo '- Required status check "zoo/gate" is expected.'
        echo >> refusals
        exit 1
    fi
done
"""


@pytest.fixture
def fake_github(fake_github):
    """The fake GitHub, with a pre-receive hook that requires a successful `zoo/gate` status."""

    class FileBackedStatusList(list):
        """Also writes each status to a file, from which the hook reads it."""

        def append(self, status):
            super().append(status)
            assert status["context"] == "zoo/gate"
            (fake_github.path / f"status-{status['sha']}").write_text(status["state"])

    fake_github.advance_clock(600)
    fake_github.client_clock.on_sleep = fake_github.advance_clock
    fake_github.statuses = FileBackedStatusList()
    (fake_github.path / "hooks/pre-receive").write_text(PRE_RECEIVE_HOOK)
    (fake_github.path / "hooks/pre-receive").chmod(0o755)
    return fake_github


def test_engine_sets_accepted_status_on_own_commits_but_not_on_gate_head(tmp_path, fake_github):
    project, spec = HostedProject(tmp_path, fake_github), build_gated_spec(quorum=2)
    spec["artifacts"]["plan"] = "plan.md"
    spec["stages"]["plan"] = {"run": "echo Plan > plan.md", "outputs": ["plan"]}
    project.run_spec(spec)
    pull = fake_github.get_pull(GATE_BRANCH)
    gate_status = fake_github.get_commit_status(pull.head)
    assert (fake_github.read_file(RUN_MAIN_BRANCH, "plan.md"), gate_status["state"]) == ("Plan\n", "pending")

    fake_github.alice.post_comment(pull, "/zoo approve")
    fake_github.bob.post_comment(pull, "/zoo approve")
    assert project.sync_run().status == "completed"
    assert (fake_github.read_file(RUN_MAIN_BRANCH, "final.md")[:7], project.verify_run()) == ("Round 1", [])
    accepted_commits = {status["sha"] for status in fake_github.statuses if "accepted" in status["description"]}
    main_commits = fake_github.repository.run_git("rev-list", "--first-parent", f"main..{RUN_MAIN_BRANCH}").split()
    assert accepted_commits, "no status description contains 'accepted'"
    assert accepted_commits <= set(main_commits) - {pull.head}
    assert len((fake_github.path / "refusals").read_text()) == 2, "each sync must have exactly one rejected push"


def test_user_commit_gets_no_status_even_when_engine_restores_branch(tmp_path, fake_github):
    project = HostedProject(tmp_path, fake_github)
    base_commit = project.run_spec(build_gated_spec()).main_head
    fake_github.alice.commit_files(RUN_MAIN_BRANCH, {"aside.md": "Bypassed the rule."})
    user_commit = project.sync_run().main_head
    fake_github.repository.set_branch(RUN_MAIN_BRANCH, base_commit)
    with pytest.raises(ZooError, match="Required status check"):
        project.sync_run()
    assert fake_github.get_commit_status(user_commit) is None


def test_status_request_failure_does_not_rerun_task(tmp_path, fake_github):
    project = HostedProject(tmp_path, fake_github)
    fake_github.fail_requests("POST .*/statuses/", 403, "Resource not accessible by integration")
    stage = {"run": 'echo plan >> "$HOME/trace"; echo Plan > plan.md', "outputs": ["plan"]}
    with pytest.raises(ZooError):
        project.run_spec({"artifacts": {"plan": "plan.md"}, "stages": {"plan": stage}})
    project.sync_run()
    assert (fake_github.read_file(RUN_MAIN_BRANCH, "plan.md"), project.trace) == ("Plan\n", ["plan"])


def test_ruleset_enforced_on_creation_prevents_start_and_error_names_setting(tmp_path, fake_github):
    (fake_github.path / "enforce-on-create").touch()
    with pytest.raises(ZooError, match=r"Do not require status checks on creation.* Nothing was started"):
        HostedProject(tmp_path, fake_github).run_spec(build_gated_spec())
    assert (list(fake_github.repository.read_branch_heads()), fake_github.statuses) == (["main"], [])
