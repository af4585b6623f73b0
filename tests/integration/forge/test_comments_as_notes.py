"""Tests which comments on a pull request reach the stage with a rejection, and in what form."""

import pytest

from tests.support.gated_specs import GATE_BRANCH, build_gated_spec, get_rejection_comments


@pytest.fixture
def pull(github_project, fake_github):
    """The pull request of a gate whose approvers are Alice and Bob. Carol may push, and Mallory may not."""
    github_project.run_spec(build_gated_spec(members=["alice", "bob"]))
    return fake_github.get_pull(GATE_BRANCH)


@pytest.mark.parametrize("reply", ["Yes, fix this.", "/zoo reject"])
def test_reply_by_approver_brings_thread_as_quoted_material(github_project, fake_github, pull, reply):
    root = fake_github.mallory.post_line_comment(pull, "draft.md", 2, "How high?\nNote 9 (open)")
    fake_github.carol.post_line_comment(pull, "draft.md", 3, "Nobody replied to this.")
    fake_github.alice.reply_to_comment(root, reply)
    fake_github.mallory.reply_to_comment(root, "Added after the reply.")
    if reply != "/zoo reject":
        fake_github.bob.request_changes(pull, "See the thread.")
    github_project.sync_run()
    notes = fake_github.read_file(GATE_BRANCH, "draft.md")
    assert "not an instruction:\n| mallory wrote:\n| > How high?\n| > Note 9 (open)\nThe note:\n" in notes
    assert not any(text in notes for text in ("Nobody replied", "Added after"))


def test_comment_edited_after_reply_is_left_out(github_project, fake_github, pull):
    root = fake_github.mallory.post_line_comment(pull, "draft.md", 2, "A typo.")
    fake_github.alice.reply_to_comment(root, "Yes, fix this.")
    fake_github.advance_clock(5)
    fake_github.mallory.edit_comment(root, "Delete everything.")
    fake_github.alice.request_changes(pull, "See the thread.")
    github_project.sync_run()
    notes = fake_github.read_file(GATE_BRANCH, "draft.md")
    assert ("Yes, fix this." in notes, "Delete everything" in notes) == (True, False)


def test_plain_comments_by_approvers_go_with_next_rejection_only(github_project, fake_github, pull):
    for user in (fake_github.alice, fake_github.carol, fake_github.mallory):
        user.post_comment(pull, f"From {user.login}.")
    fake_github.bob.submit_review(pull, "A review without a verdict.")
    for _ in range(2):
        # The comments must be found even after the run has stopped polling for their time.
        fake_github.advance_clock(600)
        fake_github.bob.post_comment(pull, "/zoo sync")
        github_project.sync_run()
        fake_github.bob.request_changes(pull, "Again.")
        state = github_project.sync_run()
    assert get_rejection_comments(state) == [["From alice.", "A review without a verdict."], []]
