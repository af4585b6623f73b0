"""Tests the event triggers under `zoo serve`, with the webhooks of a real Gitea."""

import json

import pytest

from tests.e2e.gitea_runner import GiteaRunner
from tests.e2e.gitea_server import GiteaServer, wait_for_gitea
from tests.e2e.test_gitea_webhooks import add_webhook
from tests.support.server_process import ServerProcess

SPEC = """
triggers:
  push: {branches: main, paths: "docs/**"}
  pull_request:
  issue_opened:
  command: fix
  workflow_failed: tests
stages:
  note: {run: '{ cat "$ZOO_CONTEXT"; echo; } >> "$HOME/contexts"'}
"""
MERGING_SPEC = """
triggers: {push: {branches: main}}
deliver: merge
artifacts: {note: note.md}
gates: {review: {}}
stages:
  write: {run: echo "$ZOO_RUN" > note.md, outputs: [note], gate: review}
"""
TESTS_WORKFLOW = """
name: tests
on: {pull_request: {types: [synchronize]}, push: {branches: [main], paths: ["docs/**"]}}
jobs: {test: {runs-on: ubuntu-latest, steps: [{run: "false"}]}}
"""


@pytest.fixture(scope="module")
def gitea():
    with GiteaServer(has_actions=True) as server:
        yield server


def test_each_event_starts_one_run_and_those_of_zoo_and_outsiders_start_none(gitea_project, repository):
    bob, runner = repository.bob, GiteaRunner(repository)
    bob.commit_files("main", {"specs/any.yml": SPEC, ".gitea/workflows/ci.yml": TESTS_WORKFLOW})
    repository.call_api("POST", "/branches", {"new_branch_name": "topic"})
    bob.commit_files("topic", {"a": "a\n"})
    with ServerProcess(gitea_project) as server:

        def wait_for_runs(count):
            wait_for_gitea(lambda: server.log.count("the run completed") >= count, f"{count} runs")

        add_webhook(repository, server)
        pull = repository.call_api("POST", "/pulls", {"head": "topic", "base": "main", "title": "A change"}, user="bob")
        wait_for_runs(1)
        repository.mallory.post_comment(repository.mallory.create_issue("Spam"), "/zoo fix this")
        bob.post_comment(bob.create_issue("A bug"), "/zoo fix the issue")
        bob.post_comment(pull, "/zoo fix the change")
        wait_for_runs(4)
        for run_count, branch in (6, "topic"), (8, "main"):
            bob.commit_files(branch, {f"docs/{branch}.md": "text\n"})
            runner.fail_next_job(["FAILURE"], ["error"])
            wait_for_runs(run_count)
    contexts = map(json.loads, (gitea_project.home / "contexts").read_text().splitlines())
    summaries = [
        (context["event"]["type"], context["event"]["paths"], bool(context["issue"]), bool(context["pull"]))
        for context in contexts
    ]
    assert sorted(summaries) == [
        ("command", [], True, False),
        ("command", ["a"], False, True),
        ("issue_opened", [], True, False),
        ("pull_request", ["a"], False, True),
        ("pull_request", ["a", "docs/topic.md"], False, True),
        ("push", ["docs/main.md"], False, False),
        ("workflow_failed", [], False, False),
        ("workflow_failed", ["a", "docs/topic.md"], False, True),
    ]


def test_delivery_that_zoo_merges_starts_no_further_run(gitea_project, repository):
    with ServerProcess(gitea_project) as server:
        add_webhook(repository, server)
        repository.bob.commit_files("main", {"specs/sync.yml": MERGING_SPEC})
        [gate_pull] = wait_for_gitea(lambda: repository.pulls, "the gate")
        repository.alice.merge(gate_pull)
        wait_for_gitea(lambda: "zoo pushed" in server.log, "the ignored push")
    assert (repository.read_file("main", "note.md"), server.log.count("Started run")) == ("sync-push-main-1\n", 1)
