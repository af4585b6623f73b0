"""Tests the triggers `issue_opened` and `command`, and `from` and `max_runs_per_day`."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from gitflow_zoo.errors import Refused
from tests.fakes.github.event_payloads import build_issue_opened_event, post_comment_event

OPEN_TO_ANYONE = {"issue_opened": {"from": "anyone", "max_runs_per_day": 2}}


def open_issue_event(author, body="It crashes."):
    return build_issue_opened_event(author.open_issue("A bug", body), author.github)


def test_writers_issue_starts_one_run_with_issue_as_it_was(driver, fake_github):
    driver.push_spec({"issue_opened": None})
    event = open_issue_event(fake_github.bob)
    fake_github.bob.update_issue(fake_github.issues[0], body="Edited.")
    assert driver.run_event(event).status == "completed"
    assert "has been started already" in driver.fire_event(event)
    context = driver.read_context()
    assert context["event"] == {"type": "issue_opened", "actor": "bob", "text": "", "paths": []}
    assert (context["issue"]["body"], context["pull"], driver.list_run_ids()) == (
        "It crashes.",
        None,
        ["flow-opened-1"],
    )


def test_outsiders_events_write_nothing_by_default(driver, fake_github):
    driver.push_spec({"issue_opened": None, "command": "fix"})
    events = [open_issue_event(fake_github.mallory), open_issue_event(fake_github.bot)]
    events.append(post_comment_event(fake_github.mallory, fake_github.issues[0], "/zoo fix it"))
    push_count = fake_github.push_count
    assert all("has no push access" in driver.fire_event(event) for event in events)
    assert (fake_github.write_requests, fake_github.push_count) == ([], push_count)


def test_issues_and_comments_that_zoo_posts_with_persons_token_start_nothing(driver, fake_github):
    driver.push_spec(OPEN_TO_ANYONE | {"command": "fix"})
    driver.extra_environ = fake_github.build_environ("carol")
    driver.run_event(open_issue_event(fake_github.bob))
    tracking_issue = fake_github.issues[1]
    comment_event = post_comment_event(fake_github.carol, tracking_issue, "/zoo fix it\n\n<!-- zoo:remark x -->")
    for event in build_issue_opened_event(tracking_issue, fake_github), comment_event:
        assert "matches no trigger" in driver.fire_event(event)


def test_label_of_tracking_issue_starts_nothing(driver, fake_github):
    driver.push_spec({"issue_label": "zoo"})
    driver.project.engine_login = "carol"
    driver.project.run_spec("stages: {note: {run: 'true'}}", name="other")
    name, payload = build_issue_opened_event(fake_github.issues[0], fake_github)
    payload |= {"action": "labeled", "label": payload["issue"]["labels"][0]}
    assert "matches no trigger" in driver.fire_event((name, payload))


def test_daily_limit_holds_for_concurrent_events_and_resets_next_day(driver, fake_github):
    driver.push_spec(OPEN_TO_ANYONE)
    events = [open_issue_event(fake_github.mallory) for _ in range(6)]
    with ThreadPoolExecutor(12) as executor:
        list(executor.map(driver.fire_event, events * 2))
    assert len(driver.list_run_ids()) == 2
    assert not any(issue.comments for issue in fake_github.issues)
    driver.project.clock.advance(days=1)
    assert "Started run" in driver.fire_event(open_issue_event(fake_github.mallory))


def test_failed_starts_are_reported_to_outsiders_only_up_to_daily_limit(driver, fake_github):
    driver.push_spec(OPEN_TO_ANYONE, params={"topic": {}})
    events = [open_issue_event(fake_github.mallory) for _ in range(3)]
    for event in events[0], events[0], events[1]:
        with pytest.raises(Refused, match="topic"):
            driver.fire_event(event)
    assert "its 2 runs for today" in driver.fire_event(events[2])
    assert [len(issue.comments) for issue in fake_github.issues] == [1, 1, 0]


def test_command_over_daily_limit_tells_writer(driver, fake_github):
    driver.push_spec({"command": {"name": "fix", "max_runs_per_day": 1}})
    issue = fake_github.bob.open_issue("A bug")
    for _ in range(2):
        driver.fire_event(post_comment_event(fake_github.bob, issue, "/zoo fix"))
    assert (len(driver.list_run_ids()), "max_runs_per_day" in issue.comments[-1].body) == (1, True)


@pytest.mark.parametrize("body", ["> /zoo fix it", "```\n/zoo fix it\n```", "/zoo fixes it", "Try /zoo fix", "/zoo"])
def test_quoted_or_other_command_starts_nothing(driver, fake_github, body):
    driver.push_spec({"command": "fix"})
    event = post_comment_event(fake_github.bob, fake_github.bob.open_issue("A bug"), body)
    assert "matches no trigger" in driver.fire_event(event)


def test_command_on_pull_request_starts_from_its_head_with_masked_text(driver, fake_github):
    driver.push_spec({"command": "fix"}, defaults={"secrets": ["KEY"]})
    driver.extra_environ = {"KEY": "correct-horse-battery"}
    pull = driver.open_pull({"a.txt": "correct-horse-battery\n"}, body="Uses correct-horse-battery.")
    state = driver.run_event(post_comment_event(fake_github.bob, pull, "/zoo Fix: correct-horse-battery\nand more"))
    context, diff = driver.read_context(), (driver.project.home / "pull.diff").read_text()
    assert (state.plan.base, state.start_event.base_branch, context["issue"]) == (pull.head, "topic", None)
    assert context["event"]["text"].endswith("\nand more") and "+++ b/a.txt" in diff
    assert "correct-horse" not in f"{context}{diff}{state.start_event}"


def test_command_on_fork_is_skipped_even_for_anyone(driver, fake_github):
    driver.push_spec({"command": {"name": "fix", "from": "anyone", "max_runs_per_day": 5}})
    pull = driver.open_pull({"a.txt": "a\n"}, fork=True)
    assert "from a fork" in driver.fire_event(post_comment_event(fake_github.bob, pull, "/zoo fix"))
    assert driver.list_run_ids() == []


def test_command_on_issue_is_refused_once_if_spec_needs_pull_request(driver, fake_github):
    driver.push_spec({"command": "fix"}, stages={"note": {"run": "true", "when": "run.pull.number > 0"}})
    issue = fake_github.bob.open_issue("A bug")
    event = post_comment_event(fake_github.bob, issue, "/zoo fix")
    for _ in range(2):
        with pytest.raises(Refused, match="needs a pull request"):
            driver.fire_event(event)
    assert ["needs a pull request" in comment.body for comment in issue.comments] == [False, True]


def test_trigger_command_on_issue_of_another_specs_run_gets_no_help_reply(driver, fake_github):
    driver.push_spec({"command": "fix"})
    driver.project.run_spec("stages: {note: {run: 'true'}}", name="other")
    [issue] = fake_github.issues
    event = post_comment_event(fake_github.bob, issue, "/zoo fix the typo")
    fake_github.bob.post_comment(issue, "/zoo fax the typo")
    driver.sync_run("r1")
    [reply] = [comment.body for comment in issue.comments if "There is no command" in comment.body]
    assert "fax" in reply
    assert driver.run_event(event).trigger_event.text == "the typo"
