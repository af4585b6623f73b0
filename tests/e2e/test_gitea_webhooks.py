"""Tests `zoo serve` when webhooks from a real Gitea are its only trigger."""

import time

from gitflow_zoo.core import events as ev
from gitflow_zoo.forge.gitea.webhooks import MAX_LABEL_EVENT_SKEW
from tests.e2e.gitea_server import wait_for_gitea
from tests.support.server_process import WEBHOOK_TEST_SECRET, ServerProcess

SPEC = """
artifacts: {draft: draft.md, final: final.md}
gates: {review: {}}
stages:
  write: {run: echo "round $ZOO_ROUND" > "$ZOO_OUTPUT_DRAFT", outputs: [draft], gate: review}
  ship: {run: cp draft.md "$ZOO_OUTPUT_FINAL", inputs: [draft], outputs: [final]}
"""
TRIGGERED_SPEC = """
triggers: {issue_label: go}
stages:
  note: {run: echo "$ZOO_RUN" >> "$HOME/trace"}
"""
GATE_BRANCH = "zoo/r1/gate/write"


def add_webhook(repository, server):
    config = {"url": f"{server.url}webhook", "content_type": "json", "secret": WEBHOOK_TEST_SECRET}
    events = ["push", "pull_request", "pull_request_review", "pull_request_comment", "issues", "issue_comment"]
    events += ["pull_request_sync", "workflow_run"]
    repository.call_api("POST", "/hooks", {"type": "gitea", "active": True, "events": events, "config": config})


def test_review_comment_and_merge_webhooks_each_advance_run(gitea_project, repository):
    gitea_project.run_spec(SPEC)
    with ServerProcess(gitea_project) as server:
        add_webhook(repository, server)
        repository.alice.request_changes(repository.get_pull(GATE_BRANCH), "Again.")
        wait_for_gitea(lambda: repository.read_file(GATE_BRANCH, "draft.md") == "round 2\n", "round 2")
        repository.bob.post_comment(repository.get_pull(GATE_BRANCH), "/zoo reject Once more.")
        wait_for_gitea(lambda: repository.read_file(GATE_BRANCH, "draft.md") == "round 3\n", "round 3")
        repository.alice.merge(repository.get_pull(GATE_BRANCH), "squash")
        wait_for_gitea(lambda: repository.read_file("zoo/r1/main", "final.md") == "round 3\n", "final.md")
    events = gitea_project.read_state().events
    decision_authors = [event.by for event in events if isinstance(event, ev.GateRejected | ev.GateApproved)]
    assert decision_authors == ["alice", "bob", "alice"]


def test_added_label_starts_one_run_and_other_label_changes_start_none(gitea_project, repository):
    repository.alice.commit_files("main", {"specs/asked.yml": TRIGGERED_SPEC})
    label_ids = {
        name: repository.call_api("POST", "/labels", {"name": name, "color": "#ededed"})["id"] for name in ("go", "bug")
    }

    def add_labels(issue, *names):
        repository.call_api("POST", f"/issues/{issue['number']}/labels", {"labels": names}, user="bob")

    missed_issue, old_issue = repository.mallory.create_issue("missed"), repository.mallory.create_issue("labelled")
    add_labels(missed_issue, "go")
    time.sleep(MAX_LABEL_EVENT_SKEW.total_seconds() + 1)
    with ServerProcess(gitea_project, "--forge", "gitea") as server:
        add_webhook(repository, server)
        add_labels(missed_issue, "bug")
        add_labels(old_issue, "bug", "go")
        repository.call_api("POST", "/issues", {"title": "created", "labels": [label_ids["go"]]}, user="alice")
        wait_for_gitea(lambda: server.log.count("the run completed") >= 2, "both runs", 30)
    with gitea_project.open_zoo() as zoo:
        start_events = [zoo.read(summary.id).start_event for summary in zoo.runs(fetch=True)]
    assert len(gitea_project.trace) == 2
    assert sorted((event.issue["title"], event.by, event.forge) for event in start_events) == [
        ("created", "alice", "gitea"),
        ("labelled", "bob", "gitea"),
    ]
