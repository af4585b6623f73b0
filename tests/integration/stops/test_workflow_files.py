"""Tests runs whose token may not create or update workflow files."""

import pytest

from gitflow_zoo.core import events as ev
from gitflow_zoo.errors import ZooError
from tests.support.gated_specs import GATE_BRANCH, build_gated_spec, filter_events
from tests.support.rendered_markdown import RenderedMarkdown

WORKFLOW_PATH = ".github/workflows/ci.yml"


@pytest.fixture(autouse=True)
def protect_workflows(laptop, fake_github):
    fake_github.alice.commit_files("main", {WORKFLOW_PATH: "name: first\n"})
    fake_github.push_rules.protect_workflows()


def start_two_gate_run(runner, **publish_keys):
    """Start a run, and merge its first gate."""
    spec = build_gated_spec()
    spec["stages"]["publish"] |= {"gate": "review"} | publish_keys
    runner.push_spec(spec)
    runner.start_run()
    runner.github.bob.merge(runner.github.get_pull(GATE_BRANCH))


def sync_with_personal_token(laptop, github):
    clone = laptop.create_clone("personal", source=github.path)
    clone.run_git("remote", "set-url", "origin", github.git_url)
    clone.environ |= github.build_environ("alice")
    return clone.sync_run()


def read_last_comment(github):
    return RenderedMarkdown(github.issues[0].comments[-1].body).visible_text


def test_timeout_of_workflow_check_is_retried(runner, fake_github):
    fake_github.push_rules.time_out_workflow_check(times=3)
    runner.push_spec(build_gated_spec())
    assert (runner.start_run().status, fake_github.push_rules.refusal_count) == ("waiting_gate", 3)


def test_new_gate_after_workflow_edit_moves_run_to_new_base(runner, laptop, fake_github):
    start_two_gate_run(runner)
    fake_github.alice.commit_files("main", {WORKFLOW_PATH: "name: second\n"})
    state = runner.sync_run()
    pull = fake_github.get_pull("zoo/r1/gate/publish")
    assert (len(state.base_moves), laptop.trace) == (1, ["draft", "publish"])
    assert fake_github.repository.run_git("diff", "--name-only", f"{pull.base}...{pull.branch}") == "final.md"
    assert filter_events(state, ev.SyncFailed) == []
    fake_github.bob.merge(pull)
    assert (runner.sync_run().status, laptop.verify_run()) == ("completed", [])


@pytest.mark.parametrize("has_check", [False, True])
def test_delivery_after_workflow_edit_reverts_nothing(runner, laptop, fake_github, has_check):
    spec = build_gated_spec()
    if has_check:
        spec["stages"]["check"] = {"run": 'echo check >> "$HOME/trace"', "depends_on": ["publish"], "idempotent": True}
    runner.push_spec(spec)
    runner.start_run()
    fake_github.alice.commit_files("main", {WORKFLOW_PATH: "name: second\n"})
    fake_github.bob.merge(fake_github.get_pull(GATE_BRANCH))
    assert runner.sync_run().status == "completed"
    fake_github.bob.merge(fake_github.get_pull("zoo/r1/result"))
    assert fake_github.read_file("main", WORKFLOW_PATH) == "name: second\n"
    assert "Round 1" in fake_github.read_file("main", "final.md")
    assert (laptop.trace, laptop.verify_run()) == (["draft", "publish", *["check"] * 2 * has_check], [])


def test_new_round_on_existing_branch_keeps_base(runner, fake_github):
    runner.push_spec(build_gated_spec())
    runner.start_run()
    fake_github.alice.commit_files("main", {WORKFLOW_PATH: "name: second\n"})
    fake_github.bob.request_changes(fake_github.get_pull(GATE_BRANCH), "Again.")
    state = runner.sync_run()
    assert (state.tasks["draft"].round, state.base_moves) == (2, [])


def test_conflicting_update_waits_for_update_command(runner, laptop, fake_github):
    start_two_gate_run(runner)
    fake_github.alice.commit_files("main", {WORKFLOW_PATH: "name: second\n", "final.md": "Another text.\n"})
    with pytest.raises(ZooError, match="zoo update r1"):
        runner.sync_run()
    assert "/zoo update" in read_last_comment(fake_github) and laptop.trace == ["draft", "publish"]
    fake_github.bob.post_comment(fake_github.issues[0], "/zoo update")
    assert runner.sync_run().tasks["publish"].round == 2
    assert fake_github.get_pull("zoo/r1/gate/publish").state == "open"
    assert "stopped" not in fake_github.issues[0].body


def test_refused_merge_of_default_branch_is_pushed_by_personal_token(runner, laptop, fake_github):
    fake_github.push_rules.protect_workflows(allows_merging_default_branch=False)
    start_two_gate_run(runner)
    fake_github.alice.commit_files("main", {WORKFLOW_PATH: "name: second\n"})
    with pytest.raises(ZooError, match="token that may write workflows"):
        runner.sync_run()
    assert "zoo sync r1" in read_last_comment(fake_github)
    assert sync_with_personal_token(laptop, fake_github).sync_failure is None
    assert fake_github.get_pull("zoo/r1/gate/publish").state == "open" and laptop.trace == ["draft", "publish"]


def test_change_of_workflow_file_by_stage_is_dropped_and_reported_once(runner, fake_github):
    stage = {"run": f"echo edit | tee new.txt > {WORKFLOW_PATH}", "outputs": ["code"]}
    runner.push_spec({"artifacts": {"code": "./"}, "stages": {"edit": stage}})
    assert (runner.start_run().status, fake_github.push_rules.refusal_count) == ("completed", 0)
    assert fake_github.read_file("zoo/r1/result", WORKFLOW_PATH) == "name: first\n"
    assert len(fake_github.issues[0].comments) == 1
    assert f"@alice edit changed {WORKFLOW_PATH}, which was not kept" in read_last_comment(fake_github)
    fake_github.bob.post_comment(fake_github.issues[0], "/zoo rerun edit")
    assert (runner.sync_run().tasks["edit"].round, len(fake_github.issues[0].comments)) == (2, 2)
