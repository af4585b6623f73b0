"""Tests the shipped specs that start on events: all four under act, and two from the webhooks of a real Gitea."""

import json
import re

import pytest

from gitflow_zoo.scaffold.action_source import parse_action_source
from gitflow_zoo.scaffold.examples import copy_example
from gitflow_zoo.scaffold.workflow_files import write_workflow_files
from tests.e2e.act_runner import ZOO_ACTION_REF, ActRunner, commit_all, run_git, snapshot_project
from tests.e2e.gitea_server import wait_for_gitea
from tests.e2e.test_gitea_webhooks import add_webhook
from tests.e2e.test_workflow_lint import assert_workflows_pass_linters
from tests.fakes.github import FakeGitHub, event_payloads
from tests.fakes.github.read_routes import add_workflow_run
from tests.fakes.messages_api import (
    FakeMessagesAPI,
    extract_request_text,
    make_model_response,
    make_report_call,
    make_tool_call,
    make_write_call,
)
from tests.support.agent_specs import FINAL_RESPONSE, make_create_call
from tests.support.server_process import ServerProcess

SPEC_NAMES = ("triage", "review", "fix", "ci_doctor")
PULL_FILES = {"count": "one\ntow\n"}


def script_triage(model):
    """Search for a duplicate, invent a label, and correct that."""
    model.script += [
        make_model_response(make_tool_call("list_issues", keywords="crash")),
        make_model_response(make_write_call("labels", ["urgent"]), make_write_call("reply", "Which **version**?")),
        make_model_response(make_write_call("labels", ["bug"])),
    ]


def script_review(model):
    """Comment on a line outside the diff, and correct that."""
    for line in (9, 2):
        review = {"body": "One typo.", "comments": [{"path": "count", "line": line, "body": "It is `two`."}]}
        model.script.append(make_model_response(make_write_call("review", review)))


@pytest.fixture
def model():
    with FakeMessagesAPI() as fake_model:
        yield fake_model
    assert (fake_model.script, fake_model.validation_errors) == ([], [])


@pytest.fixture(scope="module")
def shared_directories(tmp_path_factory):
    return tmp_path_factory.mktemp("cache"), snapshot_project(tmp_path_factory.mktemp("gitflow-zoo"))


@pytest.fixture
def runner(tmp_path, shared_directories, model):
    """A runner for a repository with the four specs and their workflows."""
    directory = tmp_path / "project"
    run_git(tmp_path, "init", "--quiet", "--initial-branch", "main", directory)
    for name in SPEC_NAMES:
        copy_example(name, directory)
    (directory / "Makefile").write_text("test:\n\tgrep -x two count\n")
    write_workflow_files(directory, parse_action_source(ZOO_ACTION_REF), is_source_explicit=True)
    commit_all(directory, "Add the specs")
    assert_workflows_pass_linters(directory)
    with FakeGitHub(tmp_path / "github") as github:
        run_git(directory, "push", "--quiet", github.path, "main")
        act_runner = ActRunner(github, tmp_path / "runner", *shared_directories)
        act_runner.secrets, act_runner.model_url = {"ANTHROPIC_API_KEY": model.environ["ANTHROPIC_API_KEY"]}, model.url
        yield act_runner


@pytest.fixture
def pull(runner):
    runner.github.bob.commit_files("topic", PULL_FILES, start_branch="main")
    return runner.github.bob.open_pull("topic", "main")


def run_spec_workflow(runner, name, event):
    runner.run_workflow(f"zoo-{name}.yml", *event)
    runner.run_dispatched_workflows()


def test_triage_labels_and_answers_issue_of_outsider_once(runner, model):
    github = runner.github
    github.bob.open_issue("An earlier crash")
    issue = github.mallory.open_issue("It crashes", "On start.")
    script_triage(model)
    for _ in range(2):
        run_spec_workflow(runner, "triage", event_payloads.build_issue_opened_event(issue, github))
    assert (issue.labels, ["**version**" in comment.body for comment in issue.comments]) == (["bug"], [True])
    assert "An earlier crash" in json.dumps(model.requests[1])
    assert len(github.issues_by_number) == 2


def test_review_comments_on_line_of_pull_request(runner, model, pull):
    script_review(model)
    run_spec_workflow(runner, "review", event_payloads.build_pull_request_event(runner.github.bob, pull))
    assert [review.state for review in pull.reviews] == ["COMMENTED"]
    assert [(comment.path, comment.line) for comment in pull.line_comments] == [("count", 2)]
    assert "+tow" in extract_request_text(model.requests[0])


def test_fix_loops_until_tests_pass_and_pushes_after_approval(runner, model, pull):
    github = runner.github
    model.script += [make_model_response(make_create_call("count", "one\ntoo\n")), FINAL_RESPONSE]
    model.script += [
        make_model_response(make_create_call("count", "one\ntwo\n"), make_report_call(done=[1])),
        FINAL_RESPONSE,
    ]
    run_spec_workflow(runner, "fix", event_payloads.post_comment_event(github.alice, pull, "/zoo fix the typo"))
    assert "the typo" in extract_request_text(model.requests[0])
    assert github.read_file("topic", "count") == PULL_FILES["count"]
    [_, gate_pull] = github.pulls
    github.alice.merge(gate_pull)
    github.dispatches.append(
        {"workflow": "zoo-engine.yml", "inputs": {"run": gate_pull.branch.split("/")[1]}, "user": "alice"}
    )
    runner.run_dispatched_workflows()
    assert (github.read_file("topic", "count"), len(github.pulls)) == ("one\ntwo\n", 2)


@pytest.mark.parametrize("branch", ["topic", "main"])
def test_ci_doctor_reports_on_pull_request_or_else_in_issue(runner, model, pull, branch):
    github = runner.github
    run_id, _ = add_workflow_run(github, github.branch_heads[branch], {"unit": {"Run make": "failure"}})
    output = ("diagnosis", "A typo.") if branch == "topic" else ("issues", [{"title": "CI fails", "body": "A typo."}])
    model.script += [
        make_model_response(make_tool_call("read_workflow_run", run_id=run_id)),
        make_model_response(make_write_call(*output)),
    ]
    run_spec_workflow(runner, "ci_doctor", event_payloads.build_workflow_run_event(github.bob, branch, id=run_id))
    assert re.search(rf"\b{run_id}\b", extract_request_text(model.requests[0]))
    assert "Run make" in json.dumps(model.requests[1]["messages"][-1])
    [post] = pull.comments + github.issues
    assert ("A typo" in post.body, post in pull.comments) == (True, branch == "topic")


def test_triage_and_review_run_from_webhooks_of_gitea(gitea_project, repository, model, tmp_path):
    paths = [path for name in ("triage", "review") for path in copy_example(name, tmp_path)]
    repository.bob.commit_files("main", {path: (tmp_path / path).read_text() for path in paths})
    repository.call_api("POST", "/branches", {"new_branch_name": "topic"})
    repository.bob.commit_files("topic", PULL_FILES)
    with ServerProcess(gitea_project, **model.environ) as server:
        add_webhook(repository, server)
        script_triage(model)
        issue = repository.mallory.create_issue("It crashes")
        wait_for_gitea(lambda: server.log.count("the run completed") == 1, "the triage")
        script_review(model)
        pull = repository.call_api("POST", "/pulls", {"head": "topic", "base": "main", "title": "Count"}, user="bob")
        wait_for_gitea(lambda: server.log.count("the run completed") == 2, "the review")
    [labeled_issue] = repository.issues
    assert [label["name"] for label in labeled_issue["labels"]] == ["bug"]
    assert ["**version**" in comment["body"] for comment in repository.list_comments(issue)] == [True]
    assert [(comment["path"], comment["position"]) for comment in repository.list_line_comments(pull)] == [("count", 2)]
