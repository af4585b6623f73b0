"""Tests the delivery's pull request on the fake GitHub: its text, its review, its conflicts and its outcome."""

import pytest

from gitflow_zoo.engine.pending_work import has_pending_delivery_work
from tests.support.code_project import GATE_BRANCH, RESULT_BRANCH, build_code_spec, render_code


def get_status_state(github, pull):
    return github.get_commit_status(pull.head)["state"]


def assert_sync_is_idle(code):
    code.github.requests.clear()
    push_count = code.github.push_count
    code.sync_run()
    assert (code.github.write_requests, code.github.push_count) == ([], push_count)


def test_title_body_and_commit_describe_work_with_links_to_approval_and_issue(github_code, fake_github):
    issue = fake_github.bob.open_issue("Line 2 is unclear")
    issue_url = f"{fake_github.web_url}/issues/{issue.number}"
    github_code.write_spec(build_code_spec())
    with github_code.open_zoo() as zoo:
        issue_fields = {"number": issue.number, "title": issue.title, "url": issue_url}
        zoo.sync(zoo.start("flow", run="r1", github=True, trigger="issue", issue=issue_fields, by="bob").run)
    gate_pull = fake_github.get_pull(GATE_BRANCH)
    assert (gate_pull.title, "- line 2: <del>2</del> <ins>run</ins>" in gate_pull.body) == (
        "Review: Rename a line (flow, run r1)",
        True,
    )
    gate_url = github_code.send_command("approve").forge_links[GATE_BRANCH].url
    pull = fake_github.get_pull(RESULT_BRANCH)
    message = fake_github.repository.run_git("log", "-1", "--format=%B", RESULT_BRANCH)
    assert pull.title == message.partition("\n")[0] == "Rename a line"
    assert all(
        text in description for text in ("It was unclear.", gate_url, issue_url) for description in (pull.body, message)
    )


def test_summary_cannot_skip_ci_close_issue_or_mention_from_commit_message(github_code, fake_github):
    script = "echo new >new.txt; printf '[skip ci] Fixes #1\\n\\n@bob closes #2' >$ZOO_SUMMARY"
    github_code.complete_run(build_code_spec(write={"run": script}))
    message = fake_github.repository.run_git("log", "-1", "--format=%B", RESULT_BRANCH)
    assert "skip ci" in message and not any(text in message for text in ("[skip ci]", "#1", "#2", "@bob"))


def test_requested_changes_are_redone_through_gate_and_answered(github_code, fake_github):
    github_code.complete_run()
    pull = fake_github.get_pull(RESULT_BRANCH)
    fake_github.mallory.request_changes(pull, "Not mine to ask.")
    fake_github.bob.request_changes(pull, "Again.", [{"path": "code.txt", "line": 2, "body": "Rename this."}])
    github_code.set_edit(line2="second")
    gate_url = github_code.sync_run().forge_links[f"{GATE_BRANCH}.2"].url
    assert ("being redone" in pull.body, gate_url in pull.body) == (True, True)
    assert (get_status_state(fake_github, pull), "Not mine" in github_code.last_notes) == ("pending", False)
    assert_sync_is_idle(github_code)
    fake_github.bob.post_comment(pull, "/zoo approve")
    assert github_code.sync_run().status == "waiting_gate"
    assert "The delivery is not a gate" in pull.comments[-1].body

    github_code.send_command("approve")
    assert fake_github.get_pull(RESULT_BRANCH) is pull
    assert (get_status_state(fake_github, pull), pull.requested_reviewers) == ("success", ["bob"])
    assert [comment.user for comment in pull.line_comments] == ["bob", fake_github.bot.login]
    assert ("being redone" in pull.body, "> Again." in pull.comments[-1].body) == (False, True)
    assert_sync_is_idle(github_code)
    assert github_code.merge_delivery() == render_code(line2="second")


def test_merge_during_rework_is_followed_by_second_delivery(github_code, fake_github):
    github_code.complete_run()
    github_code.set_edit(line2="second")
    github_code.send_command("reject", text="Again.")
    assert github_code.merge_delivery("squash") == render_code(line2="run")
    github_code.send_command("approve")
    assert github_code.merge_delivery("squash") == render_code(line2="second")


def test_conflict_is_shown_on_pull_request_and_tracking_issue(github_code, fake_github):
    github_code.complete_run()
    github_code.commit_to("main", {"code.txt": render_code(line2="main")})
    with github_code.open_zoo() as zoo:
        assert zoo.runs()[0].is_active and has_pending_delivery_work(zoo.run_repository.find_run("r1"))
    github_code.sync_run()
    pull, [issue] = fake_github.get_pull(RESULT_BRANCH), fake_github.issues
    assert all("conflicts with main in code.txt" in item.body for item in (pull, issue, pull.comments[-1]))
    assert all("`/zoo update`" in item.body for item in (pull, issue))
    assert (issue.state, get_status_state(fake_github, pull)) == ("open", "failure")
    assert_sync_is_idle(github_code)
    fake_github.bob.post_comment(pull, "/zoo update")
    github_code.sync_run()
    github_code.send_command("approve")
    assert (issue.state, get_status_state(fake_github, fake_github.get_pull(RESULT_BRANCH))) == ("closed", "success")


@pytest.mark.parametrize("method", ["merge", "rebase"])
def test_update_branch_button_reverts_nothing(github_code, fake_github, method):
    github_code.complete_run()
    github_code.commit_to("main", {"new.txt": "new\n"})
    head = fake_github.bob.update_branch(fake_github.get_pull(RESULT_BRANCH), method)
    assert github_code.sync_run().delivery.head == head == fake_github.get_pull(RESULT_BRANCH).head
    assert (github_code.merge_delivery(), github_code.read_file("new.txt", "main")) == (
        render_code(line2="run"),
        "new\n",
    )


def test_run_knows_of_close_reopening_and_merge(github_code, fake_github):
    github_code.complete_run()
    pull = fake_github.get_pull(RESULT_BRANCH)
    actions = {"closed": fake_github.bob.close, "open": fake_github.bob.reopen_issue, "merged": fake_github.bob.merge}
    for expected_state, action in actions.items():
        fake_github.advance_clock(2)
        action(pull)
        assert github_code.sync_run().delivery.state == expected_state
        assert_sync_is_idle(github_code)
    assert fake_github.get_pull(RESULT_BRANCH) is pull


def test_rework_that_leaves_no_change_closes_pull_request_until_there_is_one(github_code, fake_github):
    github_code.complete_run()
    for text, expected_states in (("2", ("empty", "closed")), ("third", ("open", "open"))):
        github_code.set_edit(line2=text)
        github_code.send_command("rerun", "write")
        assert (
            github_code.send_command("approve").delivery.state,
            fake_github.get_pull(RESULT_BRANCH).state,
        ) == expected_states
        assert_sync_is_idle(github_code)


@pytest.mark.parametrize("is_delivered", [False, True])
def test_result_goes_to_default_branch_if_base_branch_is_deleted(github_code, fake_github, is_delivered):
    github_code.run_git("switch", "-qc", "feature")
    github_code.run_git("push", "-q", "origin", "feature")
    github_code.run_spec(build_code_spec())
    if is_delivered:
        github_code.send_command("approve")
    fake_github.alice.delete_branch("feature")
    github_code.sync_run() if is_delivered else github_code.send_command("approve")
    pull = fake_github.get_pull(RESULT_BRANCH)
    assert (pull.base, pull.state, "feature no longer exists" in pull.body) == ("main", "open", True)
    fake_github.bob.post_comment(fake_github.issues[0], "/zoo cancel")
    github_code.sync_run()
    assert "already completed" in fake_github.issues[0].comments[-1].body


def test_shallow_checkout_in_actions_updates_across_many_base_commits(github_code, fake_github, monkeypatch):
    monkeypatch.setattr("gitflow_zoo.git.remote.SHALLOW_FETCH_DEPTHS", (2, 16))
    github_code.complete_run()
    for index in range(6):
        base = github_code.commit_to("main", {"code.txt": render_code(line20=f"main {index}")})
    fake_github.bob.post_comment(fake_github.get_pull(RESULT_BRANCH), "/zoo update")
    job = github_code.create_clone("job", "--depth=1", source=f"file://{fake_github.path}")
    job.environ |= fake_github.build_environ() | {"GITHUB_ACTIONS": "true"}
    assert job.sync_run().plan.base == base
    assert github_code.merge_delivery() == render_code(line2="run", line20="main 5")


def test_description_during_rework_is_that_of_delivered_version(github_code, fake_github):
    script = 'echo text >"round$ZOO_ROUND.txt"; echo "Write round $ZOO_ROUND." >"$ZOO_SUMMARY"'
    github_code.complete_run(build_code_spec(write={"run": script}))
    assert github_code.send_command("reject", text="Again.").status == "waiting_gate"
    pull = fake_github.get_pull(RESULT_BRANCH)
    assert (pull.title, "round1.txt" in pull.body, "approved by" in pull.body) == ("Write round 1", True, True)
    assert not any(text in pull.body for text in ("round2.txt", "Write round 2", "not reviewed"))
