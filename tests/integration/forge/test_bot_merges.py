"""Tests merges by bots, such as an App or a merge queue. People's reviews decide, never the bot that merges."""

import pytest

from gitflow_zoo.core import events as ev
from tests.support.gated_specs import GATE_BRANCH, build_gated_spec, filter_events


@pytest.fixture
def merge_bot(fake_github):
    return fake_github.add_user("mergify[bot]")


def assert_sync_writes_nothing(project, github):
    github.requests.clear()
    initial_push_count = github.push_count
    project.sync_run()
    assert (github.write_requests, github.push_count) == ([], initial_push_count)


@pytest.mark.parametrize("method", ["merge", "squash", "rebase"])
def test_bot_merge_releases_gate_whose_quorum_is_met(github_project, fake_github, merge_bot, method):
    github_project.run_spec(build_gated_spec(quorum=2, once=True))
    pull = fake_github.get_pull(GATE_BRANCH)
    fake_github.bob.approve_pull(pull)
    github_project.sync_run()
    fake_github.carol.approve_pull(pull)
    merge_bot.merge(pull, method)
    state = github_project.sync_run()
    [approval] = filter_events(state, ev.GateApproved)
    assert (state.status, approval.by, set(approval.votes)) == ("completed", "carol", {"bob", "carol"})
    assert (github_project.verify_run(), len(fake_github.pulls)) == ([], 2)
    assert_sync_writes_nothing(github_project, fake_github)


@pytest.mark.parametrize(
    "case", ["no review", "bot's review", "other person's review", "later commit", "later rejection"]
)
def test_bot_merge_without_valid_quorum_approves_nothing(github_project, fake_github, merge_bot, case):
    github_project.run_spec(build_gated_spec(members=["alice", "bob"]))
    pull = fake_github.get_pull(GATE_BRANCH)
    if case != "no review":
        {"bot's review": merge_bot, "other person's review": fake_github.carol}.get(case, fake_github.bob).approve_pull(
            pull
        )
    if case == "later commit":
        merge_bot.commit_files(GATE_BRANCH, {"draft.md": "Unreviewed.\n"})
    if case == "later rejection":
        fake_github.alice.request_changes(pull, "Shorter.")
    merge_bot.merge(pull)
    state = github_project.sync_run()
    assert (filter_events(state, ev.GateApproved), github_project.read_file("draft.md")) == ([], None)
    assert fake_github.get_pull(f"{GATE_BRANCH}.2").state == "open"


def test_bot_that_merges_every_pull_request_causes_no_endless_loop(github_project, fake_github, merge_bot):
    github_project.run_spec(build_gated_spec(on_deny="skip"))
    for _ in range(3):
        merge_bot.merge(fake_github.pulls[-1])
        state = github_project.sync_run()
    assert (state.status, len(fake_github.pulls), github_project.read_file("draft.md")) == ("failed", 3, None)
    assert "mergify[bot] merged" in filter_events(state, ev.TaskFailed)[0].reason
    assert_sync_writes_nothing(github_project, fake_github)

    github_project.send_command("rerun", task="draft", by="bob")
    merge_bot.merge(fake_github.pulls[-1])
    github_project.sync_run()
    fake_github.bob.merge(fake_github.pulls[-1])
    assert (github_project.sync_run().status, github_project.verify_run()) == ("completed", [])


def test_bot_merge_of_delivery_is_recorded_and_next_sync_writes_nothing(
    github_project, fake_github, gate_pull_request, merge_bot
):
    fake_github.bob.merge(gate_pull_request)
    github_project.sync_run()
    merge_bot.merge(fake_github.get_pull("zoo/r1/result"), "squash")
    assert (github_project.sync_run().delivery.state, github_project.verify_run()) == ("merged", [])
    assert_sync_writes_nothing(github_project, fake_github)


def test_merges_by_own_app_leave_nothing_for_the_sync_that_they_wake(github_project, fake_github):
    github_project.engine_login = fake_github.add_user("zoo[bot]").login
    spec = build_gated_spec() | {"deliver": "merge"}
    del spec["stages"]["publish"], spec["artifacts"]["final"]
    github_project.run_spec(spec)
    fake_github.bob.post_comment(fake_github.get_pull(GATE_BRANCH), "/zoo approve")
    assert github_project.sync_run().delivery.state == "merged"
    assert fake_github.get_pull("zoo/r1/result").merged_by == "zoo[bot]"
    assert_sync_writes_nothing(github_project, fake_github)
