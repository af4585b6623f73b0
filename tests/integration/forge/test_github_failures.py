"""Tests that GitHub failures cause no lost or repeated work, and create no duplicate items."""

import pytest
from msgspec.structs import replace

from gitflow_zoo.core.forge_view import CommentView, CommitStatusView
from gitflow_zoo.engine.reviews.forge_updates import render_forge_view
from gitflow_zoo.errors import ZooError
from tests.support.gated_specs import GATE_BRANCH, build_gated_spec, build_line_comment
from tests.support.hosted_project import HostedProject

WRITE_REQUEST_PATTERNS = [
    "POST .*/issues$",
    "POST .*/pulls$",
    "/statuses/",
    "/labels",
    "/requested_reviewers",
    "PATCH .*/pulls/",
    "PATCH .*/issues/",
    "/replies",
    "POST .*/issues/2/comments",
    "/reactions",
]


def run_and_check_two_rounds(project, github, run_step):
    """Start a run and reject its first round. `run_step` is called with each engine operation, and must run it."""
    run_step(lambda: project.run_spec(build_gated_spec(members=["bob"])))
    pull = github.get_pull(GATE_BRANCH)
    github.bob.submit_review(pull, comments=[build_line_comment(1, "One."), build_line_comment(2, "Two.")])
    command_comment = github.bob.post_comment(pull, "/zoo reject")
    run_step(project.sync_run)
    assert (len(github.issues), github.pulls, project.trace) == (1, [pull], ["draft", "draft"])
    assert (len(pull.comments), len(pull.line_comments), len(command_comment.reactions)) == (2, 4, 1)
    has_status = bool(github.get_commit_status(pull.head))
    assert ("zoo" in pull.labels, pull.requested_reviewers, has_status) == (True, ["bob"], True)
    assert "round 2" in pull.body
    assert not github.request_hooks


@pytest.mark.parametrize(
    "failure_method", ["fail_requests", "rate_limit_requests", "throttle_requests", "drop_response"]
)
def test_every_write_recovers_from_transient_failure_within_one_sync(github_project, fake_github, failure_method):
    fake_github.page_size = 1
    for pattern in WRITE_REQUEST_PATTERNS:
        getattr(fake_github, failure_method)(pattern)
    run_and_check_two_rounds(github_project, fake_github, lambda operation: operation())


def test_crash_after_each_write_creates_no_duplicates(github_project, fake_github):
    def retry_with_sync(operation):
        for _ in WRITE_REQUEST_PATTERNS:
            try:
                return operation()
            except ZooError:
                operation = github_project.sync_run
        raise AssertionError(f"The sync still failed after {len(WRITE_REQUEST_PATTERNS)} attempts.")

    # An invalid response aborts the sync immediately, which simulates a crash.
    for pattern in WRITE_REQUEST_PATTERNS:
        fake_github.corrupt_response(pattern)
    run_and_check_two_rounds(github_project, fake_github, retry_with_sync)


@pytest.mark.parametrize("is_locked", [False, True])
def test_reply_rejected_by_thread_is_posted_once_as_fallback_comment(
    github_project, fake_github, gate_pull_request, is_locked
):
    fake_github.bob.request_changes(gate_pull_request, "", [build_line_comment(2, "How high?")])
    fake_github.fail_requests("POST .*/replies", 404, times=9)
    fake_github.fail_requests(
        "POST .*/issues/2/comments", 403, "Unable to create comment because issue is locked.", times=9 * is_locked
    )
    fake_github.corrupt_response("POST .*/issues/./comments")
    with pytest.raises(ZooError):
        github_project.sync_run()
    github_project.sync_run()
    fallback_item = fake_github.issues[0] if is_locked else gate_pull_request
    [reply_body] = [comment.body for comment in fallback_item.comments if "> How high?" in comment.body]
    assert "`draft.md:2`" in reply_body and "Not answered" in reply_body


def test_command_with_lost_response_is_posted_once(github_project, fake_github, gate_pull_request):
    fake_github.drop_response("POST .*/comments")
    github_project.send_command("reject", text="Again.", by="bob")
    assert len([comment for comment in gate_pull_request.comments if comment.body.startswith("/zoo")]) == 1
    assert github_project.trace == ["draft", "draft"]


def test_token_expiry_during_sync_loses_no_work(tmp_path, fake_github):
    project = HostedProject(tmp_path, fake_github, origin=fake_github.git_url)
    fake_github.add_after_hook("POST .*/issues$", fake_github.expire_token)
    with pytest.raises(ZooError):
        project.run_spec(build_gated_spec())
    assert project.sync_run().status == "waiting_gate"
    assert (project.trace, len(fake_github.issues), len(fake_github.pulls)) == (["draft"], 1, 1)


def test_manually_opened_pull_request_is_adopted_if_actions_cannot_open_it(github_project, fake_github):
    fake_github.can_actions_open_pulls = False
    with pytest.raises(ZooError, match="Allow GitHub Actions to create"):
        github_project.run_spec(build_gated_spec())
    pull = fake_github.bob.open_pull(GATE_BRANCH, "zoo/r1/main")
    assert (github_project.sync_run().forge_links[GATE_BRANCH].number, github_project.trace) == (pull.number, ["draft"])
    assert "<!-- zoo:run r1 -->" in pull.body


def test_merge_before_link_is_recorded_approves_gate(github_project, fake_github):
    fake_github.corrupt_response("POST .*/pulls$")
    with pytest.raises(ZooError):
        github_project.run_spec(build_gated_spec())
    fake_github.bob.merge(fake_github.get_pull(GATE_BRANCH), "squash")
    assert github_project.sync_run().status == "completed"


def test_text_over_github_limits_is_truncated(github_project, fake_github, gate_pull_request):
    def render_oversized_view(state, since_seq):
        view, long_text = render_forge_view(context, state, since_seq), "🦓 é" * 30_000
        status = CommitStatusView("failure", long_text)
        pull_request_view = replace(view.pull_requests[0], title=long_text, body=long_text, commit_status=status)
        comments = (CommentView(key="k", text=long_text),)
        return replace(view, title=long_text, body=long_text, pull_requests=(pull_request_view,), comments=comments)

    with github_project.open_zoo() as zoo:
        for _ in range(2):
            context = zoo.run_repository.find_run("r1")
            context.forge.publish_view(context.state, render_oversized_view)
    [issue] = fake_github.issues
    assert [len(item.body) for item in (issue, gate_pull_request, *issue.comments)] == [65536] * 3
    assert fake_github.get_commit_status(gate_pull_request.head)["state"] == "failure"
