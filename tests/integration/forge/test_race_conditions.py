"""Tests for user actions on GitHub that race with each other or with the engine."""

from datetime import UTC, datetime

import pytest

from gitflow_zoo.core import events as ev
from gitflow_zoo.engine.reviews.forge_updates import update_forge
from gitflow_zoo.engine.reviews.signal_exchange import read_signals
from tests.support.gated_specs import (
    GATE_BRANCH,
    build_gated_spec,
    build_line_comment,
    build_per_item_gate_spec,
    filter_events,
    get_rejection_comments,
)


@pytest.mark.parametrize(
    ("final_action", "expected_status"), [("merge", "completed"), ("close", "failed"), (None, "waiting_gate")]
)
def test_decision_precedence_is_merge_close_reject_approve(
    github_project, fake_github, gate_pull_request, final_action, expected_status
):
    fake_github.alice.post_comment(gate_pull_request, "/zoo approve")
    fake_github.bob.request_changes(gate_pull_request, "Bob's note.")
    fake_github.carol.request_changes(gate_pull_request, "Carol's note.")
    if final_action:
        getattr(fake_github.alice, final_action)(gate_pull_request)
    state = github_project.sync_run()
    assert (state.status, github_project.trace.count("draft")) == (expected_status, 1 if final_action else 2)
    if not final_action:
        draft = fake_github.read_file(GATE_BRANCH, "draft.md")
        assert all(f"{name}'s note." in draft for name in ("Bob", "Carol"))


def test_merge_during_rerun_discards_rerun(github_project, fake_github, gate_pull_request):
    fake_github.bob.request_changes(gate_pull_request, "Again.")
    fake_github.add_after_hook("GET .*/pulls/2/comments", lambda: fake_github.alice.merge(gate_pull_request))
    assert github_project.sync_run().status == "completed"
    assert fake_github.read_file("zoo/r1/main", "final.md").startswith("Round 1")


def test_dismissed_or_outdated_approval_does_not_count(github_project, fake_github):
    github_project.run_spec(build_gated_spec(quorum=2))
    pull = fake_github.get_pull(GATE_BRANCH)
    fake_github.carol.approve_pull(pull)
    fake_github.alice.commit_files(GATE_BRANCH, {"draft.md": "Edited.\n"})
    vote = fake_github.bob.approve_pull(pull)
    github_project.sync_run()
    assert fake_github.get_commit_status(pull.head)["description"].startswith("Needs 1 ")
    fake_github.alice.dismiss_review(vote)
    fake_github.alice.merge(pull)
    assert (github_project.sync_run().status, github_project.trace) == ("waiting_gate", ["draft"])
    fake_github.bob.approve_pull(fake_github.pulls[-1])
    fake_github.alice.merge(fake_github.pulls[-1])
    assert (github_project.sync_run().status, github_project.verify_run()) == ("completed", [])


def test_outdated_rejection_keeps_notes_and_ignores_edits_after_consumption(
    github_project, fake_github, gate_pull_request
):
    review = fake_github.bob.request_changes(gate_pull_request, "First words.", [build_line_comment(2, "Why?")])
    fake_github.alice.commit_files(GATE_BRANCH, {"draft.md": "Moved.\n"})
    github_project.sync_run()
    fake_github.bob.edit_comment(review, "Other words.")
    fake_github.bob.edit_comment(gate_pull_request.line_comments[0], "Other words.")
    fake_github.bob.post_comment(gate_pull_request, "/zoo reject")
    state = github_project.sync_run()
    assert get_rejection_comments(state) == [["Why?"], []]
    assert filter_events(state, ev.GateRejected)[0].comments[0].quote == "Tides rise."
    assert "Other words" not in fake_github.read_file(GATE_BRANCH, "draft.md")


def test_close_is_ignored_if_pull_request_is_reopened_during_sync(github_project, fake_github, gate_pull_request):
    fake_github.bob.close(gate_pull_request)
    fake_github.add_before_hook("GET .*/issues/2$", lambda: fake_github.bob.reopen_issue(gate_pull_request))
    state = github_project.sync_run()
    assert (state.status, fake_github.pulls, gate_pull_request.state) == ("waiting_gate", [gate_pull_request], "open")


def test_close_between_fetch_and_write_is_not_reverted(github_project, fake_github, gate_pull_request):
    fake_github.bob.request_changes(gate_pull_request, "Again.")
    fake_github.add_before_hook("POST .*/statuses", lambda: fake_github.carol.close(gate_pull_request))
    assert (github_project.sync_run().status, gate_pull_request.state) == ("failed", "closed")


@pytest.mark.parametrize(("delay_seconds", "expected_status"), [(0, "completed"), (7200, "failed")])
def test_gate_timeout_uses_action_timestamp(github_project, fake_github, delay_seconds, expected_status):
    github_project.run_spec(build_gated_spec(timeout="1h"))
    fake_github.advance_clock(delay_seconds)
    fake_github.bob.post_comment(fake_github.get_pull(GATE_BRANCH), "/zoo approve")
    fake_github.advance_clock(7200)
    github_project.clock.offset = fake_github.get_time() - datetime.now(UTC)
    assert github_project.sync_run().status == expected_status


@pytest.mark.parametrize("request_pattern", ["POST .*/labels", "GET .*/reviews", "PATCH .*/issues/1"])
def test_review_in_same_second_as_engine_request_is_not_missed(github_project, fake_github, request_pattern):
    fake_github.add_after_hook(request_pattern, lambda: fake_github.bob.request_changes(fake_github.pulls[0], "Again."))
    github_project.run_spec(build_per_item_gate_spec(3))
    fake_github.advance_clock(3600)
    assert len(filter_events(github_project.sync_run(), ev.GateRejected)) == 1


def test_review_in_same_second_as_poll_is_read_by_next_poll(github_project, fake_github, gate_pull_request):
    with github_project.open_zoo() as zoo:
        context = zoo.run_repository.find_run("r1")
        assert read_signals(context) == []
        fake_github.bob.approve_pull(gate_pull_request)
        fake_github.advance_clock(3600)
        assert [signal.kind for signal in read_signals(context)] == ["vote"]


def test_unconsumed_signals_are_read_again(github_project, fake_github):
    github_project.run_spec(build_per_item_gate_spec(3))
    fake_github.bob.approve_pull(fake_github.pulls[0])
    fake_github.bob.post_comment(fake_github.issues[0], "/zoo sync")
    for pull in fake_github.pulls:
        fake_github.mallory.post_comment(pull, "Nice.")
    fake_github.advance_clock(3600)
    fake_github.requests.clear()
    for _ in range(2):
        with github_project.open_zoo() as zoo:
            context = zoo.run_repository.find_run("r1")
            assert [signal.kind for signal in read_signals(context)] == ["vote", "sync"]
            update_forge(context)
    assert [request.path for request in fake_github.write_requests] == ["/repos/acme/site/issues/1"]


def test_duplicate_tracking_issue_is_closed_and_ledger_links_first(github_project, fake_github):
    # No task of this run takes a lease, so a second engine can sync it concurrently.
    spec = build_gated_spec() | {"stages": {"draft": {"role": "editor", "prompt": "Write it.", "outputs": ["draft"]}}}
    second_clone = github_project.create_clone(source=fake_github.path)
    second_clone.environ |= fake_github.build_environ()
    fake_github.add_before_hook("POST .*/issues$", second_clone.sync_run)
    github_project.run_spec(spec)
    linked_issue, duplicate_issue = fake_github.issues
    assert github_project.read_state().forge_links[None].number == linked_issue.number
    assert (linked_issue.state, duplicate_issue.state) == ("open", "closed")
    assert f"#{linked_issue.number}" in duplicate_issue.body and "zoo:" not in duplicate_issue.body
    fake_github.bob.post_comment(linked_issue, "/zoo cancel")
    assert github_project.sync_run().status == "cancelled"
