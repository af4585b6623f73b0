"""Tests, with act, which events make the relay workflow dispatch the engine workflow."""

import pytest

from gitflow_zoo.scaffold.workflow_templates import read_relay_workflow
from tests.e2e.act_runner import ActRunner
from tests.fakes.github import FakeGitHub

RUN_MARKER = "<!-- zoo:run r-1 -->"
APP_LOGIN = "mergify[bot]"


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    directory = tmp_path_factory.mktemp("relay")
    with FakeGitHub(directory / "github") as github:
        github.add_user(APP_LOGIN)
        files = {".github/workflows/zoo-relay.yml": read_relay_workflow(), ".github/workflows/zoo-engine.yml": ""}
        github.alice.commit_files("main", files)
        yield ActRunner(github, directory / "runner", directory / "cache", directory)


def build_pull_event(branch="zoo/r-1/gate/draft", repository="acme/site", **fields):
    head = {"ref": branch, "repo": {"full_name": repository}}
    return {"pull_request": {"number": 2, "head": head, "base": {"ref": "zoo/r-1/main"}, **fields}}


def build_review_event(state, body="", **pull_options):
    return {"action": "submitted", "review": {"state": state, "body": body}, **build_pull_event(**pull_options)}


def build_comment_event(text, body=f"A run.\r\n{RUN_MARKER}", labels=("zoo",), **fields):
    issue = {"number": 1, "body": body, "labels": [{"name": name} for name in labels], **fields}
    return {"action": "created", "comment": {"body": text}, "issue": issue}


DISPATCHING_EVENTS = {
    "changes requested": ("pull_request_review", "bob", build_review_event("changes_requested")),
    "approval": ("pull_request_review", "bob", build_review_event("approved")),
    "command in a review": ("pull_request_review", "bob", build_review_event("commented", "/zoo reject Shorter.")),
    "command in a thread": (
        "pull_request_review_comment",
        "bob",
        {"comment": {"body": "/zoo reject No."}, **build_pull_event()},
    ),
    "close": ("pull_request", "bob", build_pull_event(merged=False, changed_files=1)),
    "merge without changed files": ("pull_request", "bob", build_pull_event(merged=True, changed_files=0)),
    "merge of the delivery": (
        "pull_request",
        "bob",
        build_pull_event(branch="zoo/r-1/result", merged=True, changed_files=1),
    ),
    "bot's merge of a gate": ("pull_request", APP_LOGIN, build_pull_event(merged=True, changed_files=1)),
    "bot's merge of the delivery": (
        "pull_request",
        APP_LOGIN,
        build_pull_event(branch="zoo/r-1/result", merged=True, changed_files=1),
    ),
    "push to the run branch": ("push", "bob", {"ref": "refs/heads/zoo/r-1/main", "deleted": False}),
    "push to a gate branch": ("push", "bob", {"ref": "refs/heads/zoo/r-1/gate/draft/a$(b)", "deleted": False}),
    "command on the issue": ("issue_comment", "bob", build_comment_event("/zoo continue")),
    "command on a gate": (
        "issue_comment",
        "bob",
        build_comment_event("/zoo sync", labels=(), pull_request={"url": "-"}),
    ),
}
SKIPPED_EVENTS = {
    "fork": ("pull_request_review", "bob", build_review_event("approved", repository="mallory/site")),
    "unrelated branch": ("pull_request_review", "bob", build_review_event("approved", branch="feature")),
    "plain comment in a review": ("pull_request_review", "bob", build_review_event("commented", "Nice.")),
    "plain comment in a thread": (
        "pull_request_review_comment",
        "bob",
        {"comment": {"body": "Nice."}, **build_pull_event()},
    ),
    "merge, which is also a push": ("pull_request", "bob", build_pull_event(merged=True, changed_files=1)),
    "deleted branch": ("push", "bob", {"ref": "refs/heads/zoo/r-1/gate/draft", "deleted": True}),
    "bot": ("issue_comment", "github-actions[bot]", build_comment_event("/zoo continue")),
    "bot's close": ("pull_request", APP_LOGIN, build_pull_event(merged=False, changed_files=1)),
    "bot's push": ("push", APP_LOGIN, {"ref": "refs/heads/zoo/r-1/result", "deleted": False}),
    "bot's review": ("pull_request_review", APP_LOGIN, build_review_event("approved", merged=True)),
    "bot's merge of another branch": ("pull_request", APP_LOGIN, build_pull_event(branch="feature", merged=True)),
    "plain comment": ("issue_comment", "bob", build_comment_event("Looks good.")),
    "unrelated issue": ("issue_comment", "bob", build_comment_event("/zoo continue", body="A bug.")),
    "issue without the label": ("issue_comment", "bob", build_comment_event("/zoo continue", labels=())),
}
FILTERED_IN_JOB_EVENTS = {
    "outsider's review": ("pull_request_review", "mallory", build_review_event("changes_requested")),
    "outsider's command": ("issue_comment", "mallory", build_comment_event("/zoo cancel")),
    "marker with no id": ("issue_comment", "bob", build_comment_event("/zoo sync", body='<!-- zoo:run "a b" -->')),
}


def run_relay(runner, event_name, login, fields):
    runner.github.dispatches.clear()
    return runner.run_relay_workflow(event_name, runner.github.users[login], **fields)


@pytest.mark.parametrize("case", DISPATCHING_EVENTS)
def test_run_event_dispatches_engine_with_only_run_id(runner, case):
    run_relay(runner, *DISPATCHING_EVENTS[case])
    dispatches = [(dispatch["workflow"], dispatch["ref"], dispatch["inputs"]) for dispatch in runner.github.dispatches]
    assert dispatches == [("zoo-engine.yml", "main", {"run": "r-1"})]


@pytest.mark.parametrize("case", SKIPPED_EVENTS)
def test_irrelevant_event_skips_relay_job(runner, case):
    assert not run_relay(runner, *SKIPPED_EVENTS[case]).has_run


@pytest.mark.parametrize("case", FILTERED_IN_JOB_EVENTS)
def test_event_filtered_inside_job_does_not_dispatch_engine(runner, case):
    assert run_relay(runner, *FILTERED_IN_JOB_EVENTS[case]).has_run
    assert runner.github.dispatches == []


def test_transient_github_errors_do_not_lose_dispatch(runner):
    runner.github.fail_requests("GET .*/permission", 403)
    runner.github.fail_requests("POST .*/dispatches", 502)
    run_relay(runner, *DISPATCHING_EVENTS["approval"])
    assert len(runner.github.dispatches) == 1


def test_retired_api_version_does_not_lose_dispatch_or_permission_check(runner, monkeypatch):
    monkeypatch.setattr(runner.github.settings, "retired_api_versions", {"2022-11-28"})
    run_relay(runner, *DISPATCHING_EVENTS["approval"])
    assert len(runner.github.dispatches) == 1
    run_relay(runner, *FILTERED_IN_JOB_EVENTS["outsider's review"])
    assert runner.github.dispatches == []
