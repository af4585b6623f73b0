"""Tests roles whose `members` include teams."""

import pytest

from gitflow_zoo.core import events as ev
from gitflow_zoo.errors import Refused, ZooError
from tests.support.gated_specs import GATE_BRANCH, build_gated_spec, filter_events, get_rejection_comments
from tests.support.hosted_project import HostedProject

TEAM_SPEC = build_gated_spec(["@acme/docs"])


@pytest.fixture
def teams(fake_github):
    fake_github.organization.teams["docs"] = ["bob"]
    return fake_github.organization.teams


@pytest.fixture
def team_project(tmp_path, fake_github, teams):
    """A project whose engine has a token that can read teams."""
    fake_github.add_user("engine")
    return HostedProject(tmp_path, fake_github, engine_login="engine")


@pytest.fixture
def pull(team_project, fake_github):
    team_project.run_spec(TEAM_SPEC)
    return fake_github.get_pull(GATE_BRANCH)


def count_team_requests(fake_github):
    return sum("/teams/" in request.path for request in fake_github.requests)


def test_team_member_is_asked_and_can_approve(team_project, fake_github, teams, pull):
    assert pull.requested_reviewers == ["bob"]
    assert fake_github.get_commit_status(pull.head)["description"].replace("\u2060", "") == (
        "Needs 1 approval from @acme/docs."
    )
    assert "@acme/docs" not in pull.body
    assert team_project.get_status_report()["tasks"]["draft"]["gate"]["deciders"] == ("bob",)
    fake_github.bob.merge(pull)
    assert team_project.sync_run().status == "completed"
    teams["docs"].clear()
    assert team_project.verify_run() == []


def test_merge_by_user_outside_team_approves_nothing(team_project, fake_github, pull):
    fake_github.carol.merge(pull)
    state = team_project.sync_run()
    assert team_project.trace == ["draft"]
    assert "Only @acme/docs may decide" in state.gates["draft"].reopen_reason


def test_quorum_counts_logins_and_members_of_child_teams_once_each(team_project, fake_github, teams):
    fake_github.add_user("Dave")
    teams["guides"], fake_github.organization.parent_teams["guides"], fake_github.page_size = ["Dave"], "docs", 1
    team_project.run_spec(build_gated_spec(["@Acme/Docs", "bob", "carol"], quorum=3))
    for login in ("bob", "carol"):
        assert team_project.send_command("approve", by=login).status == "waiting_gate"
    assert team_project.send_command("approve", by="Dave").status == "completed"


def test_member_removed_while_gate_waits_cannot_approve(team_project, fake_github, teams, pull):
    teams["docs"] = ["carol"]
    fake_github.bob.post_comment(pull, "/zoo approve")
    assert team_project.sync_run().status == "waiting_gate"
    assert "bob may not decide" in pull.comments[-1].body


def test_vote_of_removed_member_no_longer_counts(team_project, fake_github, teams):
    teams["docs"] = ["alice", "bob", "carol"]
    team_project.run_spec(build_gated_spec(["@acme/docs"], quorum=2))
    team_project.send_command("approve", by="bob")
    teams["docs"].remove("bob")
    assert team_project.send_command("approve", by="carol").status == "waiting_gate"


def test_review_of_removed_member_can_be_dismissed(team_project, fake_github, teams, pull):
    review = fake_github.bob.approve_pull(pull)
    team_project.sync_run()
    teams["docs"] = ["carol"]
    fake_github.alice.dismiss_review(review)
    assert team_project.sync_run().votes["draft"] == {}


def test_member_added_while_gate_waits_can_approve_from_terminal(team_project, teams, pull):
    teams["docs"].append("carol")
    assert team_project.send_command("approve", by="carol").status == "completed"
    assert team_project.verify_run() == []


def test_rejection_by_added_member_carries_earlier_comments(team_project, fake_github, teams, pull):
    teams["docs"].append("carol")
    fake_github.carol.post_line_comment(pull, "draft.md", 2, "Cut this.")
    fake_github.carol.post_comment(pull, "/zoo reject Shorter.")
    assert get_rejection_comments(team_project.sync_run()) == [["Cut this."]]


def test_empty_team_admits_nobody(team_project, fake_github, teams, pull):
    teams["docs"].clear()
    fake_github.bob.merge(pull)
    assert team_project.sync_run().status == "waiting_gate"
    assert fake_github.get_commit_status(fake_github.pulls[-1].head)["state"] == "pending"


def test_unreadable_team_admits_nobody_until_it_is_readable_again(team_project, fake_github, pull):
    fake_github.organization.logins_without_read_scope.add("engine")
    fake_github.bob.post_comment(pull, "/zoo approve")
    assert team_project.sync_run().status == "waiting_gate"
    assert ("ZOO_TOKEN" in pull.comments[-1].body, "ZOO_TOKEN" in pull.body) == (True, True)
    fake_github.organization.logins_without_read_scope.clear()
    fake_github.bob.post_comment(pull, "/zoo sync")
    team_project.sync_run()
    assert "ZOO_TOKEN" not in pull.body
    fake_github.bob.post_comment(pull, "/zoo approve")
    assert team_project.sync_run().status == "completed"


def test_outage_of_team_lookup_postpones_decision(team_project, fake_github, pull):
    fake_github.bob.merge(pull)
    fake_github.fail_requests("/teams/", times=8)
    with pytest.raises(ZooError, match="does not answer"):
        team_project.sync_run()
    assert team_project.sync_run().status == "completed"


def test_idle_sync_reads_no_team_and_writes_nothing(team_project, fake_github, teams, pull):
    teams["docs"].append("carol")
    fake_github.requests.clear()
    push_count = fake_github.push_count
    team_project.sync_run()
    assert (count_team_requests(fake_github), fake_github.write_requests, fake_github.push_count) == (0, [], push_count)


def test_decision_reads_team_once_and_records_only_changes(team_project, fake_github, pull):
    fake_github.requests.clear()
    fake_github.bob.request_changes(pull, "Shorter.")
    state = team_project.sync_run()
    assert (count_team_requests(fake_github), len(filter_events(state, ev.TeamResolved))) == (1, 1)


def test_gate_escalates_to_team(team_project, fake_github):
    spec = build_gated_spec(["carol"], timeout="1h", on_timeout="escalate", escalate_to="leads")
    spec["roles"]["leads"] = {"kind": "human", "members": "@acme/docs"}
    team_project.run_spec(spec)
    with pytest.raises(Refused, match="bob may not decide"):
        team_project.send_command("approve", by="bob")
    team_project.clock.skew += team_project.read_state().next_deadline - team_project.clock.now()
    team_project.sync_run()
    assert "bob" in fake_github.get_pull(GATE_BRANCH).requested_reviewers
    assert team_project.send_command("approve", by="bob").status == "completed"


def test_added_member_can_submit_human_stage(team_project, teams, tmp_path):
    stages = {"draft": {"role": "editor", "prompt": "Write.", "outputs": ["draft"]}}
    team_project.run_spec(TEAM_SPEC | {"stages": stages, "gates": {}, "artifacts": {"draft": "draft.md"}})
    (file := tmp_path / "draft.md").write_text("By Carol.\n")
    assert (
        "may not submit" in team_project.run_cli("submit", "r1", "draft", file, by="carol", expected_exit_code=2).stderr
    )
    teams["docs"].append("carol")
    team_project.run_cli("submit", "r1", "draft", file, by="carol")
    assert team_project.read_file("draft.md") == "By Carol.\n"


def test_actions_token_is_refused_before_any_work(github_project, fake_github, teams):
    with pytest.raises(Refused, match=r"@acme/docs.*403.*ZOO_TOKEN.*ZOO_APP_ID"):
        github_project.run_spec(TEAM_SPEC)
    assert (github_project.trace, list(fake_github.repository.read_branch_heads())) == ([], ["main"])


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (build_gated_spec(["@acme/dogs", "bob"]), "@acme/dogs.*404"),
        (build_gated_spec(["@acme/docs", "bob"], quorum=2), "needs 2 people, but has 1"),
    ],
)
def test_unusable_team_is_refused_at_start_and_at_rerun(team_project, spec, message):
    with pytest.raises(Refused, match=message):
        team_project.run_spec(spec)
    team_project.run_spec(build_gated_spec())
    team_project.write_spec(spec)
    with pytest.raises(Refused, match=message):
        team_project.send_command("rerun", "draft", spec="flow", by="bob")
    assert team_project.trace == ["draft"]


def test_rerun_with_team_applies_to_open_gate(team_project):
    team_project.run_spec(build_gated_spec())
    team_project.write_spec(TEAM_SPEC)
    team_project.send_command("rerun", "draft", spec="flow", by="carol")
    assert team_project.get_status_report()["tasks"]["draft"]["gate"]["deciders"] == ("bob",)


def test_local_run_refuses_team(project):
    project.write_spec(TEAM_SPEC)
    assert "a local run has no teams" in project.run_cli("run", "flow", expected_exit_code=2).stderr
    assert project.trace == []


def test_check_and_dry_run_make_no_request(team_project, fake_github):
    team_project.write_spec(TEAM_SPEC)
    team_project.run_cli("check")
    assert "editor (@acme/docs) decides" in team_project.run_cli("run", "flow", "--dry-run").stdout
    assert fake_github.requests == []


def test_starter_is_told_once_if_no_member_can_be_asked(team_project, fake_github, teams):
    teams["docs"] = ["mallory"]
    team_project.run_spec(TEAM_SPEC)
    team_project.sync_run()
    [comment] = fake_github.get_pull(GATE_BRANCH).comments
    assert "@alice **Nobody could be asked" in comment.body and "mallory" in comment.body
