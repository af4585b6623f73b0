"""Tests roles with `members: codeowners`."""

import pytest

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.rules import review_decisions
from gitflow_zoo.engine.reviews import approver_updates
from gitflow_zoo.engine.reviews.approver_checks import require_resolvable_approvers
from gitflow_zoo.errors import Refused
from gitflow_zoo.git.remote import SHALLOW_FETCH_DEPTHS
from tests.support.gated_specs import GATE_BRANCH, filter_events
from tests.support.hosted_project import HostedProject
from tests.support.project import ALICE, BOB, CAROL, ProjectDriver

CODEOWNERS = "/docs/ @bob\n/src/ @carol\n"
BASE_FILES = {"docs/old.md": "Old.\n", "src/old.py": "old = 1\n"}
WRITE_DOCS, WRITE_BOTH = "echo a >docs/a.md", "echo a >docs/a.md; echo b >src/b.py"


def build_spec(script, path="./", stage_options=None, **gate_options):
    return {
        "artifacts": {"work": path},
        "roles": {"owners": {"kind": "human", "members": "codeowners"}},
        "gates": {"review": {"approver": "owners", **gate_options}},
        "stages": {"draft": {"run": script, "outputs": ["work"], "gate": "review", **(stage_options or {})}},
    }


def commit_to_default_branch(project, files):
    project.commit_files(files)
    project.run_git("push", "-q", "origin", "main")


def get_missing_owners(project, task_id="draft"):
    groups = project.get_status_report()["tasks"][task_id]["gate"]["files_missing_approval"]
    return {path: group["owners"] for group in groups for path in group["paths"]}


def get_status_text(fake_github, pull):
    status = fake_github.get_commit_status(pull.head)
    return f"{status['state']}: {status['description']}"


@pytest.fixture
def owned_project(github_project):
    commit_to_default_branch(github_project, BASE_FILES | {"CODEOWNERS": CODEOWNERS})
    return github_project


@pytest.fixture
def pull(owned_project, fake_github):
    """The pull request of a gate with one file of Bob's and one of Carol's."""
    owned_project.run_spec(build_spec(WRITE_BOTH))
    return fake_github.get_pull(GATE_BRANCH)


def test_each_file_needs_approval_of_its_owner(owned_project, fake_github, pull):
    assert pull.requested_reviewers == ["bob", "carol"]
    assert get_status_text(fake_github, pull) == "pending: Needs approval from bob for docs/a.md; carol for src/b.py."
    assert "bob for docs/a.md; carol for src/b.py" in owned_project.run_cli("status", "r1").stdout
    assert owned_project.get_status_report()["tasks"]["draft"]["gate"]["votes_missing"] == 2
    fake_github.bob.approve_pull(pull)
    owned_project.sync_run()
    assert get_status_text(fake_github, pull) == "pending: Needs approval from carol for src/b.py."
    assert ("| `src/b.py` | carol |" in pull.body, "| `docs/a.md` | bob |" in pull.body) == (True, False)
    fake_github.carol.merge(pull)
    assert owned_project.sync_run().status == "completed"
    assert owned_project.verify_run() == []


def test_merge_without_every_owner_approves_nothing(owned_project, fake_github, pull):
    fake_github.bob.merge(pull)
    state = owned_project.sync_run()
    assert "needs approval from carol for src/b.py" in state.gates["draft"].reopen_reason
    assert owned_project.read_file("src/b.py") is None
    assert fake_github.pulls[-1].requested_reviewers == ["carol"]


@pytest.mark.parametrize("kind", ["approve", "reject", "deny"])
def test_user_who_owns_no_reviewed_file_may_not_decide(owned_project, pull, kind):
    with pytest.raises(Refused, match="Only bob, carol may decide"):
        owned_project.send_command(kind, text="No.", by="alice")


def test_one_owner_can_reject_and_next_round_has_its_own_owners(owned_project, fake_github):
    owned_project.run_spec(build_spec(f'if [ "$ZOO_ROUND" = 1 ]; then {WRITE_DOCS}; else echo b >src/b.py; fi'))
    owned_project.send_command("reject", text="Change the code instead.", by="bob")
    assert get_missing_owners(owned_project) == {"src/b.py": ("carol",)}
    assert "carol" in fake_github.get_pull(GATE_BRANCH).requested_reviewers


def test_renamed_file_needs_owners_of_both_paths(owned_project):
    owned_project.run_spec(build_spec("mv src/old.py docs/old.py"))
    assert get_missing_owners(owned_project) == {"docs/old.py": ("bob",), "src/old.py": ("carol",)}


def test_change_by_earlier_ungated_stage_needs_its_owner(owned_project):
    spec = build_spec(WRITE_DOCS, stage_options={"depends_on": "first"})
    spec["stages"]["first"] = {"run": "echo b >src/b.py", "outputs": ["work"]}
    owned_project.run_spec(spec)
    assert get_missing_owners(owned_project) == {"docs/a.md": ("bob",), "src/b.py": ("carol",)}


def test_unchanged_file_artifact_needs_its_owner(owned_project):
    owned_project.run_spec(build_spec("echo Old. >docs/old.md", "docs/old.md"))
    assert get_missing_owners(owned_project) == {"docs/old.md": ("bob",)}


@pytest.mark.parametrize("output_path", ["./", "docs/"])
def test_edit_on_gate_adds_its_owner_who_is_asked(owned_project, fake_github, output_path):
    owned_project.run_spec(build_spec(f"{WRITE_DOCS}; echo Old. >docs/old.md", output_path))
    fake_github.bob.commit_files(GATE_BRANCH, {"src/old.py": None})
    owned_project.sync_run()
    assert get_missing_owners(owned_project) == {"docs/a.md": ("bob",), "src/old.py": ("carol",)}
    assert fake_github.get_pull(GATE_BRANCH).requested_reviewers == ["bob", "carol"]


def test_edit_outside_outputs_invalidates_approval_of_its_owner(owned_project, fake_github):
    owned_project.run_spec(build_spec(WRITE_BOTH, ["docs/a.md", "src/b.py"]))
    pull = fake_github.get_pull(GATE_BRANCH)
    fake_github.carol.submit_review(pull, "/zoo approve", state="APPROVED")
    owned_project.sync_run()
    fake_github.bob.commit_files(GATE_BRANCH, {"src/extra.py": "extra = 1\n"})
    assert owned_project.send_command("approve", by="bob").status == "waiting_gate"
    assert "carol" in pull.requested_reviewers
    fake_github.carol.approve_pull(pull)
    assert (owned_project.sync_run().status, owned_project.verify_run()) == ("completed", [])


def test_edit_that_is_merged_before_any_sync_needs_its_owner(owned_project, fake_github):
    owned_project.run_spec(build_spec(WRITE_DOCS))
    fake_github.bob.commit_files(GATE_BRANCH, {"src/b.py": "b\n"})
    fake_github.bob.merge(fake_github.get_pull(GATE_BRANCH), "squash")
    assert "carol for src/b.py" in owned_project.sync_run().gates["draft"].reopen_reason


@pytest.mark.parametrize(("output_path", "edited_path"), [("docs/a.md", "src/b.py"), ("./", ".github/ci.yml")])
def test_edit_outside_outputs_stays_under_review_after_refused_merge(
    owned_project, fake_github, output_path, edited_path
):
    commit_to_default_branch(owned_project, {"CODEOWNERS": f"{CODEOWNERS}/.github/ @carol\n"})
    owned_project.run_spec(build_spec(WRITE_DOCS, output_path))
    fake_github.bob.commit_files(GATE_BRANCH, {edited_path: "b\n"})
    fake_github.bob.merge(fake_github.get_pull(GATE_BRANCH))
    assert owned_project.sync_run().status == "waiting_gate"
    assert get_missing_owners(owned_project) == {edited_path: ("carol",)}
    assert owned_project.send_command("approve", by="carol").status == "completed"
    assert owned_project.verify_run() == []


def test_changes_of_base_branch_need_no_owner_after_update(owned_project, fake_github):
    owned_project.run_spec(build_spec(WRITE_DOCS))
    commit_to_default_branch(owned_project, {"src/new.py": "new = 1\n"})
    owned_project.send_command("update", by="bob")
    assert get_missing_owners(owned_project) == {"docs/a.md": ("bob",)}
    assert owned_project.send_command("approve", by="bob").status == "completed"
    assert owned_project.verify_run() == []


def test_codeowners_of_stage_and_of_base_branch_are_ignored(owned_project):
    owned_project.run_git("switch", "-qc", "feature")
    owned_project.commit_files({"CODEOWNERS": "* @alice\n"})
    owned_project.run_git("push", "-q", "origin", "feature")
    owned_project.run_spec(build_spec(f"{WRITE_DOCS}; echo '* @alice @mallory' >CODEOWNERS"))
    assert get_missing_owners(owned_project) == {"docs/a.md": ("bob",)}


def test_decision_uses_current_codeowners_and_idle_sync_does_not(owned_project, fake_github, pull):
    fake_github.alice.commit_files("main", {".github/CODEOWNERS": "* @alice\n", "docs/CODEOWNERS": "* @bob\n"})
    seq = owned_project.read_state().seq
    assert owned_project.sync_run().seq == seq
    assert owned_project.send_command("approve", by="alice").status == "completed"
    assert owned_project.verify_run() == []


def test_deleted_codeowners_admits_nobody(owned_project, fake_github, pull):
    fake_github.bob.approve_pull(pull)
    owned_project.sync_run()
    fake_github.alice.commit_files("main", {"CODEOWNERS": None})
    fake_github.carol.merge(pull)
    assert "main has no CODEOWNERS" in owned_project.sync_run().gates["draft"].reopen_reason
    assert get_status_text(fake_github, fake_github.pulls[-1]).startswith("pending")


def test_anyone_approves_file_without_owner(owned_project, fake_github):
    owned_project.run_spec(build_spec("echo a >free.txt"))
    pull = fake_github.get_pull(GATE_BRANCH)
    assert (get_status_text(fake_github, pull), pull.requested_reviewers) == ("success: Merge to approve.", ["alice"])
    fake_github.alice.merge(pull)
    assert owned_project.sync_run().status == "completed"


def test_file_without_owner_does_not_waive_other_owners(owned_project, fake_github):
    owned_project.run_spec(build_spec(f"{WRITE_DOCS}; echo a >free.txt"))
    assert get_status_text(fake_github, fake_github.get_pull(GATE_BRANCH)).startswith("pending")
    assert owned_project.send_command("approve", by="alice").status == "waiting_gate"
    assert owned_project.send_command("approve", by="bob").status == "completed"


def test_quorum_and_owners_are_both_required(owned_project, fake_github):
    commit_to_default_branch(owned_project, {"CODEOWNERS": "/docs/ @alice @bob\n/src/ @alice @carol\n"})
    owned_project.run_spec(build_spec(WRITE_BOTH, quorum=2))
    assert owned_project.send_command("approve", by="alice").status == "waiting_gate"
    assert "Needs 1 approval from bob or carol" in get_status_text(fake_github, fake_github.get_pull(GATE_BRANCH))
    assert owned_project.send_command("approve", by="bob").status == "completed"


@pytest.mark.parametrize(
    ("codeowners", "quorum", "problem"),
    [("* @bob", 2, "The quorum is 2, but only 1"), ("* bob@example.com", 1, "by login, not by e-mail address")],
)
def test_gate_that_cannot_be_approved_says_why(owned_project, fake_github, codeowners, quorum, problem):
    commit_to_default_branch(owned_project, {"CODEOWNERS": codeowners})
    owned_project.run_spec(build_spec(WRITE_DOCS, quorum=quorum))
    assert problem in fake_github.get_pull(GATE_BRANCH).body


def test_one_vote_of_escalation_role_replaces_owners(owned_project):
    spec = build_spec(WRITE_BOTH, timeout="1ms", on_timeout="escalate", escalate_to="leads")
    spec["roles"]["leads"] = {"kind": "human", "members": ["alice"]}
    owned_project.run_spec(spec)
    assert owned_project.sync_run().gates["draft"].is_escalated
    assert owned_project.send_command("approve", by="alice").status == "completed"
    assert owned_project.verify_run() == []


def test_each_item_goes_to_its_own_owners(owned_project, fake_github):
    options = {"foreach": "['docs', 'src']"}
    owned_project.run_spec(build_spec('echo a >"$ZOO_OUTPUT_WORK"', "{{ key }}/a.txt", options, per_item=True))
    reviewers = [fake_github.get_pull(f"{GATE_BRANCH}/{key}").requested_reviewers for key in ("docs", "src")]
    assert reviewers == [["bob"], ["carol"]]
    with pytest.raises(Refused, match="Only carol may decide"):
        owned_project.send_command("approve", "draft/src", by="bob")


def test_large_team_does_not_displace_other_owners_from_review_request(tmp_path, fake_github):
    fake_github.organization.teams["docs"] = [fake_github.add_user(f"a{index:02}").login for index in range(20)]
    project = HostedProject(tmp_path, fake_github, engine_login="alice")
    commit_to_default_branch(project, BASE_FILES | {"CODEOWNERS": "/x/ @acme/gone\n/docs/ @acme/docs\n/src/ @carol"})
    project.run_spec(build_spec(WRITE_BOTH))
    reviewers = fake_github.get_pull(GATE_BRANCH).requested_reviewers
    assert (len(reviewers), "carol" in reviewers) == (15, True)
    project.send_command("approve", by="a19")
    assert project.send_command("approve", by="carol").status == "completed"


def test_file_names_stay_text(owned_project, fake_github):
    owned_project.run_spec(build_spec("echo a >'docs/@alice | <b>`#1.md'"))
    row = next(line for line in fake_github.get_pull(GATE_BRANCH).body.splitlines() if line.endswith("| bob |"))
    assert ("alice" in row, "@alice" in row, "<b>" in row, row.count(" | ")) == (True, False, False, 1)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"README.md": "Changed.\n"}, "main has no CODEOWNERS"),
        ({"docs/CODEOWNERS": "* @bob\n" + "#" * 3_000_000}, "must be under 3 MB"),
        ({"CODEOWNERS": "* bob\n"}, "names no owner"),
        ({"CODEOWNERS": "* @acme/docs\n"}, "ZOO_TOKEN"),
    ],
    ids=["missing", "too_large", "no_valid_line", "unreadable_teams"],
)
def test_unusable_codeowners_is_refused_before_any_work(github_project, fake_github, files, message):
    commit_to_default_branch(github_project, files)
    with pytest.raises(Refused, match=message):
        github_project.run_spec(build_spec(WRITE_DOCS))
    assert list(fake_github.repository.read_branch_heads()) == ["main"]


def test_shallow_clone_in_actions_starts_run(owned_project, fake_github):
    for _ in range(SHALLOW_FETCH_DEPTHS[0] + 5):
        owned_project.run_git("commit", "-q", "--allow-empty", "-m", "Lengthen the history")
    owned_project.run_git("push", "-q", "origin", "main")
    clone = owned_project.create_clone("job", "--depth=1", source=f"file://{fake_github.path}")
    clone.environ |= fake_github.build_environ() | {"GITHUB_ACTIONS": "true"}
    clone.run_spec(build_spec(WRITE_DOCS), github=True)
    assert fake_github.get_pull(GATE_BRANCH).requested_reviewers == ["bob"]


def test_forge_with_other_codeowners_syntax_is_refused(owned_project, pull):
    with owned_project.open_zoo() as zoo, pytest.raises(Refused, match="GitHub's CODEOWNERS syntax"):
        context = zoo.run_repository.find_run("r1")
        require_resolvable_approvers(context, context.state.workflow, "gitea")


def test_verify_reports_approval_without_owner(owned_project, fake_github, pull, monkeypatch):
    monkeypatch.setattr(review_decisions, "count_missing_votes", lambda *_: 0)
    fake_github.bob.merge(pull)
    assert owned_project.sync_run().status == "completed"
    assert "too few authorized reviewers" in owned_project.verify_run()[0]


def test_verify_reports_recorded_owners_that_omit_file(owned_project, monkeypatch):
    group_files = approver_updates.group_files_by_owners
    monkeypatch.setattr(approver_updates, "group_files_by_owners", lambda *args: group_files(*args)[:1])
    owned_project.run_spec(build_spec(WRITE_BOTH))
    assert owned_project.send_command("approve", by="bob").status == "completed"
    assert "not those that CODEOWNERS gives" in owned_project.verify_run()[0]


class TestLocalForge:
    @pytest.fixture
    def project(self, tmp_path):
        project = ProjectDriver(tmp_path)
        project.commit_files(BASE_FILES | {"CODEOWNERS": f"/docs/ {BOB}\n/src/ @acme/core {CAROL.upper()}\n"})
        return project

    def test_owners_are_identified_by_email_address(self, project):
        project.run_spec(build_spec(WRITE_BOTH))
        with pytest.raises(Refused, match="may not decide"):
            project.send_command("approve", by=ALICE)
        assert project.send_command("approve", by=BOB).status == "waiting_gate"
        project.merge_gate_branch(GATE_BRANCH, "--no-ff", by=CAROL)
        state = project.sync_run()
        assert (state.status, project.verify_run()) == ("completed", [])
        assert len(filter_events(state, ev.CodeOwnersResolved)) == 1
        assert f"docs/a.md: {BOB}" in project.run_cli("log", "r1").stdout

    def test_owner_of_unimported_edit_can_approve(self, project):
        project.run_spec(build_spec(WRITE_DOCS))
        project.commit_files({"src/b.py": "b\n"}, branch=GATE_BRANCH)
        project.send_command("approve", by=CAROL)
        assert get_missing_owners(project) == {"docs/a.md": (BOB,)}

    def test_human_stage_is_submitted_by_owner_of_its_files(self, project, tmp_path):
        stages = {"draft": {"role": "owners", "prompt": "Write.", "outputs": ["work"]}}
        project.run_spec(build_spec("", "docs/a.md") | {"gates": {}, "stages": stages})
        (file := tmp_path / "a.md").write_text("By hand.\n")
        project.run_cli("submit", "r1", "draft", file, by=CAROL, expected_exit_code=2)
        project.run_cli("submit", "r1", "draft", file, by=BOB)
        assert project.read_state().status == "completed"
