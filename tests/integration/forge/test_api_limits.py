"""GitHub's rate limits, its delays after a write, its next API version, and approvals that it moves."""

import pytest

from gitflow_zoo.core import events as ev
from tests.integration.forge.test_github_client import create_client
from tests.support.gated_specs import GATE_BRANCH, build_gated_spec, build_per_item_gate_spec, filter_events

NODE_ERROR = "Could not resolve to a node with the global id of 'PR_kwDO'."


def test_hour_of_polling_on_busy_repository_is_free(github_project, fake_github):
    github_project.run_spec(build_per_item_gate_spec(3))
    unrelated_issue = fake_github.alice.open_issue("Lunch")
    with github_project.open_zoo() as zoo:
        context = zoo.run_repository.find_run("r1")
        fake_github.requests.clear()
        for _ in range(int(3600 / context.forge.poll_interval_seconds)):
            fake_github.advance_clock(context.forge.poll_interval_seconds)
            fake_github.alice.post_comment(unrelated_issue, "Pizza?")
            assert context.forge.read_signals(context.state) == []
        assert len([request for request in fake_github.requests if request.status != 304]) <= 15
        fake_github.bob.post_comment(fake_github.issues[0], "/zoo cancel")
        assert [signal.kind for signal in context.forge.read_signals(context.state)] == ["cancel"]


def test_item_after_unchanged_full_page_is_listed(fake_github):
    client, issue = create_client(fake_github, fake_github.bot), fake_github.alice.open_issue("Lunch")
    for expected_count in (100, 101):
        while len(issue.comments) < expected_count:
            fake_github.alice.post_comment(issue, "Pizza?")
        assert len(client.list_items(f"issues/{issue.number}/comments")) == expected_count


def test_fifty_gates_stay_within_write_limit(github_project, fake_github):
    fake_github.api_policy.enforces_write_limit = True
    github_project.run_spec(build_per_item_gate_spec(50))
    assert len(fake_github.pulls) == 50 and len(fake_github.write_requests) > 150
    assert [request for request in fake_github.requests if request.status == 403] == []


def test_labels_and_reviewers_survive_errors_after_new_pull_request(github_project, fake_github):
    fake_github.fail_requests("POST .*/statuses/", 422, "No commit found for SHA: 0123abc", times=2)
    fake_github.fail_requests("POST .*/labels", 422, NODE_ERROR, times=2)
    fake_github.fail_requests("POST .*/requested_reviewers", 422, NODE_ERROR, times=3)
    github_project.run_spec(build_gated_spec(members=["bob"]))
    pull = fake_github.get_pull(GATE_BRANCH)
    assert (pull.requested_reviewers, "zoo" in pull.labels) == (["bob"], True)


@pytest.mark.parametrize("method", ["merge", "squash", "rebase"])
def test_run_completes_after_api_version_is_retired(github_project, fake_github, method):
    fake_github.api_policy.is_2022_version_retired = True
    github_project.run_spec(build_gated_spec())
    fake_github.bob.merge(fake_github.get_pull(GATE_BRANCH), method)
    assert github_project.sync_run().status == "completed"
    merge_commit = fake_github.bob.merge(fake_github.get_pull("zoo/r1/result"), method)
    fake_github.alice.commit_files("main", {"later": "text\n"})
    assert (github_project.sync_run().delivery.merge.commit, github_project.verify_run()) == (merge_commit, [])


@pytest.mark.parametrize(("files", "is_valid"), [({"unrelated": "text\n"}, True), ({"draft.md": "other\n"}, False)])
def test_verify_compares_content_of_moved_approval(github_project, fake_github, gate_pull_request, files, is_valid):
    review = fake_github.bob.approve_pull(gate_pull_request)
    github_project.sync_run()
    fake_github.alice.post_comment(gate_pull_request, "/zoo approve")
    assert "bob" in filter_events(github_project.sync_run(), ev.GateApproved)[0].votes
    review.commit = fake_github.repository.create_commit(review.commit, files, "Rebased", "alice")
    assert (github_project.verify_run() == []) == is_valid


def test_approval_that_was_moved_to_newer_commit_counts_for_the_reviewed_one(github_project, fake_github):
    fake_github.advance_clock(-1200)
    github_project.clock.advance(minutes=-20)
    github_project.run_spec(build_gated_spec())
    pull = fake_github.get_pull(GATE_BRANCH)
    review, reviewed_commit = fake_github.bob.approve_pull(pull), pull.head
    review.commit = fake_github.alice.commit_files(GATE_BRANCH, {"draft.md": "unseen\n"})
    assert [vote.head for vote in filter_events(github_project.sync_run(), ev.VoteCast)] == [reviewed_commit]
