"""Tests for the number of API requests and pushes that a sync makes."""

import pytest

from gitflow_zoo.core import events as ev
from tests.support.gated_specs import (
    GATE_BRANCH,
    build_gated_spec,
    build_line_comment,
    build_per_item_gate_spec,
    filter_events,
)

DECISION_ACTIONS = {
    "review": lambda github, pull: github.bob.request_changes(
        pull, "Again.", [build_line_comment(1, "One."), build_line_comment(2, "Two.")]
    ),
    "command": lambda github, pull: github.bob.post_comment(pull, "/zoo reject Again."),
    "approve": lambda github, pull: github.bob.post_comment(pull, "/zoo approve"),
    "merge": lambda github, pull: github.bob.merge(pull),
    "close": lambda github, pull: github.bob.close(pull),
}


def measure_sync(project, github):
    """Sync the run. Return its API requests, excluding replies to review threads, and its number of pushes."""
    github.requests.clear()
    initial_push_count = github.push_count
    project.sync_run()
    requests = [request for request in github.requests if not request.path.endswith("/replies")]
    return requests, github.push_count - initial_push_count


def assert_sync_is_idle(project, github):
    requests, push_count = measure_sync(project, github)
    assert (github.write_requests, push_count) == ([], 0)
    assert len(requests) <= 5, requests


@pytest.mark.parametrize("decision", DECISION_ACTIONS)
def test_decision_takes_at_most_18_requests_and_next_sync_is_idle(github_project, fake_github, decision):
    spec = build_gated_spec(members=["bob"])
    spec["stages"]["publish"] |= {"gate": "review"}
    github_project.run_spec(spec)
    DECISION_ACTIONS[decision](fake_github, fake_github.get_pull(GATE_BRANCH))
    requests, _ = measure_sync(github_project, fake_github)
    assert len(requests) <= 18, requests
    assert_sync_is_idle(github_project, fake_github)


@pytest.mark.parametrize(("decision", "new_pull_count"), [("review", 0), ("merge", 1)])
def test_decision_takes_two_pushes_plus_one_to_record_new_link(
    github_project, fake_github, gate_pull_request, decision, new_pull_count
):
    DECISION_ACTIONS[decision](fake_github, gate_pull_request)
    requests, push_count = measure_sync(github_project, fake_github)
    assert len(requests) <= 18, requests
    assert_sync_is_idle(github_project, fake_github)
    assert push_count == 2 + new_pull_count


def test_rejection_in_actions_takes_at_most_18_requests_with_progress_updates(
    github_project, fake_github, gate_pull_request, monkeypatch
):
    monkeypatch.setattr("gitflow_zoo.engine.flush_policy.FORGE_UPDATE_DEBOUNCE_SECONDS", 0)
    github_project.environ["GITHUB_ACTIONS"] = "true"
    fake_github.bob.post_line_comment(gate_pull_request, "draft.md", 1, "One.")
    DECISION_ACTIONS["command"](fake_github, gate_pull_request)
    requests, push_count = measure_sync(github_project, fake_github)
    assert (len(requests) <= 18, push_count) == (True, 2), requests
    assert_sync_is_idle(github_project, fake_github)


def test_request_count_is_independent_of_open_gates_and_at_most_50_are_open(github_project, fake_github):
    github_project.run_spec(build_per_item_gate_spec(52))
    assert len(fake_github.pulls) == 50
    assert_sync_is_idle(github_project, fake_github)
    fake_github.bob.request_changes(fake_github.pulls[7], "Again.")
    requests, _ = measure_sync(github_project, fake_github)
    assert len(requests) <= 18, requests
    assert_sync_is_idle(github_project, fake_github)


def test_unrelated_comments_keep_request_count_low_and_hide_no_command(github_project, fake_github, gate_pull_request):
    unrelated_issue = fake_github.alice.open_issue("Lunch")
    for _ in range(1000):
        fake_github.alice.post_comment(unrelated_issue, "Pizza?")
    fake_github.advance_clock(1)
    requests, _ = measure_sync(github_project, fake_github)
    assert len(requests) <= 5, requests
    fake_github.bob.post_comment(gate_pull_request, "/zoo reject")
    assert len(filter_events(github_project.sync_run(), ev.GateRejected)) == 1


def test_tracking_issue_is_recovered_without_listing_10_000_older_issues(github_project, fake_github):
    fake_github.advance_clock(-7200)
    for number in range(10_000):
        fake_github.bot.open_issue(f"Run {number}", labels=["zoo"])
    fake_github.advance_clock(7200)
    fake_github.drop_response("POST .*/issues$")
    github_project.run_spec(build_gated_spec())
    assert len(fake_github.issues) == 10_001
    assert [len(request.response_body) for request in fake_github.requests if request.query.get("labels")] == [0, 1]
