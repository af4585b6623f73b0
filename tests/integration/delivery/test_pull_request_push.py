"""Tests of `deliver: push`, which adds a run's result to the branch of its pull request."""

import pytest

from gitflow_zoo.core.trigger_event import PullRequestContext, TriggerEvent
from gitflow_zoo.errors import ZooError
from tests.fakes.github import BranchProtection
from tests.fakes.github.signatures import list_unsigned_commits
from tests.support.code_project import RESULT_BRANCH, build_code_spec, list_pushes_by, render_code
from tests.support.triggered_runs import start_triggered_run, supersede_run

PUSH_SPEC = build_code_spec(deliver="push")


def reset_topic_to_main(github):
    github.repository.run_git("branch", "-f", "topic", "main")
    github.process_pushes()


def start_pull_run(code, spec=PUSH_SPEC, branch="topic", target="main", **pull_options):
    """Open Bob's pull request, start a run on it, and return the pull request."""
    github = code.github
    reset_topic_to_main(github)
    head = github.bob.commit_files(branch, {"feature": "x\n"})
    pull = github.bob.open_pull(branch, target, **pull_options)
    code.write_spec(spec)
    start_triggered_run(
        code, TriggerEvent(type="command"), PullRequestContext(number=pull.number, branch=branch, head=head)
    )
    return pull


def list_delivery_comments(pull):
    start_comment, *other_comments = pull.comments
    assert "has started on this pull request" in start_comment.body
    return other_comments


def list_engine_commits(github):
    return github.repository.run_git("log", "--format=%H", "--grep=^Zoo-Run: r1$", "topic").split()


def install_hook(github, name, script):
    """Run `script` once, when the branch `topic` is pushed."""
    hook = github.path / "hooks" / name
    hook.write_text(f'#!/bin/sh\n[ "$1" = refs/heads/topic ] || exit 0\nrm "$0"\n{script}\n')
    hook.chmod(0o755)


def test_result_is_one_commit_on_what_author_pushed_meanwhile(github_code, fake_github):
    pull = start_pull_run(github_code)
    tip = github_code.commit_to("topic", {"code.txt": render_code(line20="author")})
    state = github_code.send_command("approve")
    [commit] = list_engine_commits(fake_github)
    assert fake_github.repository.run_git("log", "-1", "--format=%H %P %cn", "topic") == f"{commit} {tip} gitflow-zoo"
    assert github_code.read_file("code.txt", "topic") == render_code(line2="run", line20="author")
    assert (state.delivery.state, len(fake_github.pulls), github_code.verify_run()) == ("merged", 2, [])
    [comment] = list_delivery_comments(pull)
    assert all(text in comment.body for text in (commit[:12], "`code.txt`", "approved by alice", "Rename a line"))
    assert ("Its result is on topic" in fake_github.issues[0].body, fake_github.issues[0].state) == (True, "closed")
    counts = len(fake_github.write_requests), fake_github.push_count
    github_code.sync_run()
    assert (len(fake_github.write_requests), fake_github.push_count) == counts


def test_rerun_after_update_onto_pushed_commit_pushes_only_difference(github_code, fake_github):
    start_pull_run(github_code)
    github_code.send_command("approve")
    tip = github_code.commit_to("topic", {"code.txt": render_code(line2="run", line10="author")})
    github_code.set_edit(line20="rerun")
    github_code.send_command("rerun", "write", base=tip)
    assert (github_code.send_command("approve").delivery.state, github_code.verify_run()) == ("merged", [])
    assert github_code.read_file("code.txt", "topic") == render_code(line2="run", line10="author", line20="rerun")


def test_branch_that_is_deleted_just_before_push_is_not_recreated(github_code, fake_github):
    pull = start_pull_run(github_code)
    fake_github.add_after_hook(
        f"GET .*/pulls/{pull.number}$", lambda: fake_github.repository.run_git("branch", "-D", "topic")
    )
    assert github_code.send_command("approve").delivery.state == "closed"
    assert "topic" not in fake_github.repository.read_branch_heads()


def test_summary_cannot_skip_ci_or_close_issue(github_code, fake_github):
    stage = {"run": "echo x >new; printf 'Fixes #1 [skip ci]\\n\\nCloses #2\\n' >\"$ZOO_SUMMARY\""}
    start_pull_run(github_code, build_code_spec(deliver="push", write=stage))
    github_code.send_command("approve")
    message = fake_github.repository.run_git("log", "-1", "--format=%B%(trailers:key=Zoo-Run,valueonly)", "topic")
    assert [text for text in ("[skip ci]", "#1", "#2") if text in message] == []
    assert message.split()[-3:] == ["Zoo-Run:", "r1", "r1"]


def test_commit_that_author_has_discarded_does_not_return(github_code, fake_github):
    start_pull_run(github_code)
    reset_topic_to_main(fake_github)
    tip = github_code.commit_to("topic", {"rewritten": "x\n"})
    assert github_code.send_command("approve").delivery.state == "merged"
    assert fake_github.repository.run_git("diff", "--name-only", tip, "topic") == "code.txt"
    assert fake_github.repository.run_git("log", "-1", "--format=%P", "topic") == tip


@pytest.mark.parametrize("is_forced", [False, True], ids=["push", "force_push"])
def test_conflict_is_shown_and_update_resolves_it(github_code, fake_github, is_forced):
    pull = start_pull_run(github_code)
    if is_forced:
        reset_topic_to_main(fake_github)
    tip = github_code.commit_to("topic", {"code.txt": render_code(line2="author", line20="author")})
    assert (github_code.send_command("approve").delivery.state, fake_github.branch_heads["topic"]) == (
        "conflicted",
        tip,
    )
    issue = fake_github.issues[0]
    assert ("/zoo update" in issue.body, issue.state, "has not pushed" in list_delivery_comments(pull)[0].body) == (
        True,
        "open",
        True,
    )
    assert github_code.verify_run() == []
    fake_github.bob.post_comment(issue, "/zoo update")
    assert github_code.sync_run().status == "waiting_gate"
    assert (github_code.send_command("approve").delivery.state, github_code.verify_run()) == ("merged", [])
    assert github_code.read_file("code.txt", "topic") == render_code(line2="run", line20="author")
    assert fake_github.repository.run_git("diff", "--name-only", tip, "topic") == "code.txt"


def test_push_supersedes_conflicted_delivery(github_code, fake_github):
    pull = start_pull_run(github_code)
    head = github_code.commit_to("topic", {"code.txt": render_code(line2="author")})
    github_code.send_command("approve")
    assert supersede_run(github_code, head, pull=PullRequestContext(number=pull.number, branch="topic", head=head))
    assert github_code.sync_run().status == "waiting_gate"
    github_code.send_command("approve")
    assert (github_code.read_file("code.txt", "topic"), len(list_engine_commits(fake_github))) == (
        render_code(line2="run"),
        1,
    )


def test_rerun_pushes_only_difference(github_code, fake_github):
    pull = start_pull_run(github_code)
    github_code.set_edit(line2="run", line10="run")
    github_code.send_command("reject", text="More.")
    github_code.send_command("approve")
    github_code.commit_to("topic", {"code.txt": render_code(line10="run")})
    github_code.set_edit(line2="run", line10="run", line20="rerun")
    github_code.send_command("rerun", "write")
    assert (github_code.send_command("approve").delivery.state, github_code.verify_run()) == ("merged", [])
    assert github_code.read_file("code.txt", "topic") == render_code(line10="run", line20="rerun")
    assert (len(list_engine_commits(fake_github)), len(list_delivery_comments(pull))) == (2, 2)


@pytest.mark.parametrize("hook_name", ["update", "post-update"], ids=["before_push", "after_push"])
def test_crash_during_push_causes_one_commit_and_one_comment(github_code, fake_github, hook_name):
    pull = start_pull_run(github_code)
    fake_github.bob.post_comment(fake_github.issues[0], "/zoo approve")
    install_hook(fake_github, hook_name, f'kill -9 "$(cat {github_code.home}/pid)"; exit 1')
    with github_code.spawn_cli("sync", "r1") as process:
        (github_code.home / "pid").write_text(str(process.pid))
        process.communicate(timeout=60)
    assert process.returncode == -9
    # The author reverts the commit, if it has arrived.
    github_code.commit_to("topic", {"code.txt": render_code(line20="author")})
    assert github_code.sync_run().delivery.state == "merged"
    assert (len(list_engine_commits(fake_github)), len(list_delivery_comments(pull))) == (1, 1)
    assert ("run" in github_code.read_file("code.txt", "topic")) == (hook_name == "update")


def test_commit_that_arrives_during_push_is_kept(github_code, fake_github):
    start_pull_run(github_code)
    commit = fake_github.repository.create_commit(fake_github.branch_heads["topic"], {"late": "x\n"}, "Late", "bob")
    install_hook(fake_github, "update", f"git update-ref refs/heads/topic {commit}")
    assert github_code.send_command("approve").delivery.state == "merged"
    assert fake_github.repository.run_git("log", "-1", "--format=%P", "topic") == commit


def test_refused_push_stops_run_with_cause_until_next_sync(actions_code, fake_github):
    start_pull_run(actions_code)
    fake_github.bob.merge(fake_github.pulls[-1])
    install_hook(fake_github, "update", "echo topic is frozen; exit 1")
    with pytest.raises(ZooError, match="topic is frozen"):
        actions_code.sync_run()
    assert "topic is frozen" in fake_github.issues[0].body
    assert (actions_code.sync_run().delivery.state, len(list_engine_commits(fake_github))) == ("merged", 1)


@pytest.mark.parametrize(
    ("options", "action", "cause"),
    [
        ({}, lambda user, pull: user.close(pull), "is closed"),
        ({}, lambda user, pull: user.merge(pull), "is closed"),
        ({}, lambda user, pull: user.delete_branch("topic"), "is closed"),
        ({"fork": True}, lambda user, pull: None, "is from a fork"),
        ({"branch": "main", "target": "topic"}, lambda user, pull: None, "main is the default branch"),
    ],
    ids=["closed", "merged", "deleted", "fork", "default_branch"],
)
def test_result_stays_on_its_branch_if_push_is_forbidden(github_code, fake_github, options, action, cause):
    pull = start_pull_run(github_code, **options)
    action(fake_github.alice, pull)
    previous_tip = fake_github.branch_heads.get(pull.branch)
    assert github_code.send_command("approve").delivery.state == "closed"
    assert fake_github.branch_heads.get(pull.branch) == previous_tip
    assert github_code.read_file("code.txt", RESULT_BRANCH) == render_code(line2="run")
    assert (cause in fake_github.issues[0].body, cause in list_delivery_comments(pull)[0].body) == (True, True)


@pytest.mark.parametrize("is_approved", [True, False])
def test_only_approved_work_is_pushed_with_token_that_starts_ci(actions_code, fake_github, is_approved):
    actions_code.environ["ZOO_TOKEN"] = fake_github.carol.token
    extra_stage = {"run": "echo new >new", "inputs": ["code"], "outputs": ["code"], "depends_on": ["write"]}
    pull = start_pull_run(
        actions_code, build_code_spec(deliver="push", stages={} if is_approved else {"extra": extra_stage})
    )
    fake_github.bob.merge(fake_github.pulls[-1])
    assert actions_code.sync_run().delivery.state == "merged"
    assert list_pushes_by(fake_github, "carol") == ["topic"] * is_approved
    assert ("workflows do not start here" in list_delivery_comments(pull)[0].body) != is_approved


def test_commit_is_signed_if_target_branch_requires_it(actions_code, fake_github):
    fake_github.branch_protections["main"] = BranchProtection(requires_signatures=True)
    start_pull_run(actions_code)
    tip = actions_code.commit_to("topic", {"other": "x\n"})
    fake_github.bob.merge(fake_github.pulls[-1])
    actions_code.sync_run()
    [commit] = list_engine_commits(fake_github)
    assert list_unsigned_commits(fake_github, tip, commit) == []
    assert not [branch for branch in fake_github.branch_heads if "upload" in branch]


def test_local_run_keeps_result_and_says_so(local_code):
    local_code.run_git("branch", "topic")
    head = local_code.commit_to("topic", {"feature": "x\n"})
    local_code.write_spec(PUSH_SPEC)
    start_triggered_run(local_code, None, PullRequestContext(number=1, branch="topic", head=head))
    assert "A local run does not push" in local_code.run_cli("approve", "r1").stdout
    assert local_code.run_git("rev-parse", "topic") == head
    local_code.merge_branch(RESULT_BRANCH, "topic")
    assert local_code.get_delivery_state() == "merged"
