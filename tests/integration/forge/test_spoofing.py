"""Tests that an outsider cannot impersonate the engine, and that no vote is attributed to the wrong user."""

import pytest

from gitflow_zoo.errors import ZooError
from gitflow_zoo.forge.hosted import markers
from tests.support.gated_specs import GATE_BRANCH, build_gated_spec, build_line_comment


def test_outsider_copy_of_tracking_issue_is_not_adopted(github_project, fake_github):
    def copy_issue_and_drop_connection():
        [issue] = fake_github.issues
        fake_github.mallory.open_issue(issue.title, issue.body, ["zoo"])
        raise ConnectionAbortedError

    fake_github.add_after_hook("POST .*/issues$", copy_issue_and_drop_connection)
    assert github_project.run_spec(build_gated_spec()).forge_links[None].number == 1
    assert len(fake_github.issues) == 2


@pytest.mark.parametrize("is_fork", [True, False])
def test_outsider_pull_request_from_gate_branch_is_not_adopted(github_project, fake_github, is_fork):
    fake_github.can_actions_open_pulls = False
    with pytest.raises(ZooError, match="Allow GitHub Actions to create"):
        github_project.run_spec(build_gated_spec())
    body = next(request.body["body"] for request in fake_github.write_requests if request.path.endswith("/pulls"))
    outsider_pull = fake_github.mallory.open_pull(GATE_BRANCH, "zoo/r1/main", "Review", body, fork=is_fork)
    fake_github.mallory.close(outsider_pull)
    fake_github.mallory.open_pull(GATE_BRANCH, "zoo/r1/main", "Review", body, fork=is_fork)
    fake_github.can_actions_open_pulls = True
    state = github_project.sync_run()
    linked_pull = fake_github.issues_by_number[state.forge_links[GATE_BRANCH].number]
    assert (state.status, linked_pull.user) == ("waiting_gate", fake_github.bot.login)


def test_outsider_marker_does_not_suppress_engine_comment(github_project, fake_github, gate_pull_request):
    state = github_project.read_state()
    for seq in range(state.seq, state.seq + 20):
        marker_id = markers.format_comment_marker_id(state, f"round-{seq}")
        fake_github.mallory.post_comment(gate_pull_request, markers.append_comment_marker("Hello.", marker_id))
    fake_github.bob.request_changes(gate_pull_request, "Again.", [build_line_comment(1, "Here.")])
    github_project.sync_run()
    [engine_comment] = [comment for comment in gate_pull_request.comments if comment.user == fake_github.bot.login]
    engine_marker = engine_comment.body.rpartition("\n")[2]
    assert any(comment.body.endswith(engine_marker) for comment in gate_pull_request.comments[:20])


def test_edited_comment_cannot_approve(github_project, fake_github, gate_pull_request):
    comment = fake_github.carol.post_comment(gate_pull_request, "Hm.")
    fake_github.advance_clock(1)
    fake_github.bob.edit_comment(comment, "/zoo approve")
    assert github_project.sync_run().status == "waiting_gate"
    assert "edited comment" in gate_pull_request.comments[-1].body


def test_dismissed_vote_blocks_irreversible_stage(github_project, fake_github):
    github_project.run_spec(build_gated_spec(quorum=2, once=True, pace="step"))
    vote = fake_github.carol.approve_pull(fake_github.get_pull(GATE_BRANCH))
    fake_github.bob.merge(fake_github.get_pull(GATE_BRANCH))
    github_project.sync_run()
    fake_github.alice.dismiss_review(vote)
    assert "carol's vote" in github_project.verify_run()[0]
    fake_github.bob.post_comment(fake_github.issues[0], "/zoo continue")
    assert (github_project.sync_run().status, github_project.trace) == ("failed", ["draft"])


def test_new_run_reuses_nothing_from_old_run_with_same_id(github_project, fake_github, gate_pull_request):
    fake_github.bob.merge(gate_pull_request)
    github_project.sync_run()
    with github_project.open_zoo() as zoo:
        zoo.gc(older_than=0, force=True)
    fake_github.bob.close(fake_github.pulls[-1])
    state = github_project.run_spec()
    pull = fake_github.get_pull(GATE_BRANCH)
    assert (state.status, len(fake_github.issues), pull.state) == ("waiting_gate", 2, "open")
