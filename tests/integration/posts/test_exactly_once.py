"""A post is published once, whatever happens to the engine or its requests."""

import os
import signal
from datetime import timedelta

import pytest
from msgspec.structs import replace

from gitflow_zoo.errors import ZooError
from tests.support.post_specs import (
    ISSUES,
    VALUES_BY_POST_TYPE,
    build_post_spec,
    run_post_spec,
    set_post_input,
    start_post_run,
)
from tests.support.triggered_runs import supersede_run

WRITE_PATTERNS = {
    "comment": r"POST .*/issues/1/comments",
    "labels": r"POST .*/issues/1/labels",
    "issues": r"POST .*/issues$",
    "review": r"POST .*/pulls/1/reviews",
}
EXPECTED_COUNTS = {"comment": 1, "labels": 1, "issues": len(ISSUES), "review": 1}


@pytest.fixture(params=VALUES_BY_POST_TYPE)
def post_type(request, github_project, pull):
    """The type of post of a run that is started but not synced."""
    set_post_input(github_project, VALUES_BY_POST_TYPE[request.param])
    start_post_run(github_project, build_post_spec(request.param), pull=pull.number)
    return request.param


def count_posts(github):
    pull = github.issues_by_number[1]
    posted_issues = [issue for issue in github.issues if not issue.labels]
    return len(pull.comments) + len(pull.labels) + len(pull.reviews) + len(posted_issues)


def kill_engine_at_request(project, add_hook, pattern):
    def kill_engine():
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        raise ConnectionAbortedError

    add_hook(pattern, kill_engine)
    process = project.spawn_cli("sync", "r1")
    output, _ = process.communicate(timeout=60)
    assert process.returncode == -signal.SIGKILL, output


@pytest.mark.parametrize("status", [None, 502])
def test_lost_reply_causes_no_duplicate(github_project, fake_github, post_type, status):
    fake_github.drop_response(WRITE_PATTERNS[post_type], times=2, status=status)
    state = github_project.sync_run()
    assert (state.status, count_posts(fake_github)) == ("completed", EXPECTED_COUNTS[post_type])
    assert all(record.url for record in state.tasks["send"].posts)


def test_other_clone_finishes_the_post_of_a_killed_engine(github_project, fake_github, post_type):
    kill_engine_at_request(github_project, fake_github.add_after_hook, WRITE_PATTERNS[post_type])
    clone = github_project.create_clone(source=fake_github.path)
    clone.environ |= fake_github.build_environ()
    assert (clone.sync_run().status, count_posts(fake_github)) == ("running", 1)
    clone.clock.skew = timedelta(minutes=11)
    assert (clone.sync_run().status, count_posts(fake_github)) == ("completed", EXPECTED_COUNTS[post_type])
    assert (github_project.sync_run().status, count_posts(fake_github)) == ("completed", EXPECTED_COUNTS[post_type])


def test_engine_killed_before_its_write_posts_at_the_next_sync(github_project, fake_github, post_type):
    kill_engine_at_request(github_project, fake_github.add_before_hook, WRITE_PATTERNS[post_type])
    assert count_posts(fake_github) == 0
    assert (github_project.sync_run().status, count_posts(fake_github)) == ("completed", EXPECTED_COUNTS[post_type])


def test_rerun_of_unchanged_content_posts_nothing(github_project, fake_github, post_type):
    github_project.sync_run()
    for task in ("write", "send"):
        state = github_project.send_command("rerun", task, by="alice")
    assert count_posts(fake_github) == EXPECTED_COUNTS[post_type]
    assert {record.outcome for record in state.tasks["send"].posts} == {"unchanged"}


def test_rerun_posts_only_the_issues_that_changed(github_project, fake_github):
    run_post_spec(github_project, build_post_spec("issues"), ISSUES)
    set_post_input(github_project, [ISSUES[1], {"title": "Third"}])
    github_project.send_command("rerun", "write", by="alice")
    assert [issue.title for issue in fake_github.issues if not issue.labels] == ["First", "Second", "Third"]


def test_label_removed_after_a_crash_is_not_restored(github_project, fake_github, issue):
    set_post_input(github_project, ["bug"])
    start_post_run(github_project, build_post_spec("labels"), issue=issue.number)
    kill_engine_at_request(github_project, fake_github.add_after_hook, WRITE_PATTERNS["labels"])
    fake_github.bob.update_issue(issue, labels=[])
    assert (github_project.sync_run().status, issue.labels) == ("completed", [])


def test_outsiders_copy_of_the_marker_does_not_suppress_the_post(github_project, fake_github, issue):
    def replace_with_copy():
        fake_github.mallory.post_comment(issue, issue.comments.pop().body)
        raise ConnectionAbortedError

    fake_github.add_after_hook(WRITE_PATTERNS["comment"], replace_with_copy)
    run_post_spec(github_project, build_post_spec("comment"), "Thanks.", issue=issue.number)
    assert [comment.user for comment in issue.comments] == ["mallory", "github-actions[bot]"]


def test_engine_whose_lease_ran_out_searches_again_before_writing(github_project, fake_github, issue):
    def finish_in_other_clone():
        github_project.clock.skew = timedelta(minutes=11)
        clone.sync_run()

    set_post_input(github_project, "Thanks.")
    start_post_run(github_project, build_post_spec("comment"), issue=issue.number)
    clone = github_project.create_clone(source=fake_github.path)
    clone.environ |= fake_github.build_environ()
    fake_github.add_after_hook(r"GET .*/issues/1/comments", finish_in_other_clone)
    assert (github_project.sync_run().status, len(issue.comments)) == ("completed", 1)


def test_refused_token_stops_the_sync_and_the_next_one_posts(github_project, fake_github, issue):
    fake_github.fail_requests(WRITE_PATTERNS["comment"], 403, "Resource not accessible by integration")
    with pytest.raises(ZooError, match="403"):
        run_post_spec(github_project, build_post_spec("comment"), "Thanks.", issue=issue.number)
    assert "has stopped" in fake_github.issues[-1].body and issue.comments == []
    assert (github_project.sync_run().status, len(issue.comments)) == ("completed", 1)
    assert fake_github.issues[-1].state == "closed"


def test_deleted_issue_fails_the_task(github_project, fake_github, issue):
    set_post_input(github_project, "Thanks.")
    start_post_run(github_project, build_post_spec("comment"), issue=issue.number)
    fake_github.alice.delete_issue(issue)
    state = github_project.sync_run()
    assert state.status == "failed" and "404" in state.tasks["send"].reason


def test_base_update_repeats_no_post(github_project, fake_github, issue):
    run_post_spec(github_project, build_post_spec("comment"), "Thanks.", issue=issue.number)
    new_base = fake_github.bob.commit_files("main", {"other.txt": "A change.\n"})
    state = github_project.send_command("update", by="alice")
    assert (state.plan.base, state.tasks["send"].round, len(issue.comments)) == (new_base, 1, 1)


def test_superseding_head_gets_only_one_review(github_project, fake_github, pull):
    spec = build_post_spec("review", {"gate": "check"})
    state = run_post_spec(github_project, spec, VALUES_BY_POST_TYPE["review"], pull=pull.number)
    new_head = fake_github.bob.commit_files(pull.branch, {"other.py": "pass\n"})
    assert supersede_run(github_project, new_head, ["other.py"], replace(state.pull, head=new_head))
    github_project.sync_run()
    fake_github.alice.merge(fake_github.pulls[-1])
    github_project.sync_run()
    assert [review.commit for review in pull.reviews] == [new_head]
