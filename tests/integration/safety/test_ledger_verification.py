"""Tests for the ledger as an audit trail, and for how `verify` and `once` stages handle a forged ledger."""

import json
from datetime import timedelta

import pytest
from msgspec.structs import replace

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.state.run_state import compute_review_content_id
from gitflow_zoo.engine import audit
from tests.integration.safety.scenarios import (
    FIRST_ROUND_CONTENT,
    GATE_BRANCH,
    LEDGER_BRANCH,
    MAIN_BRANCH,
    filter_events,
)
from tests.support.project import get_task_statuses


def test_clone_retains_decision_history_after_gate_branches_are_deleted(local_scenario):
    project = local_scenario.project
    local_scenario.start_run(use={"gate": "review"})
    local_scenario.send_command("bob", "reject", "Too short.")
    local_scenario.merge_branch("alice", method="squash")
    local_scenario.sync_run()
    local_scenario.send_command("bob", "approve", "Good now.")
    assert project.run_cli("gc").returncode == 0
    assert "/gate/" not in project.dump_refs()
    project.run_git("reflog", "expire", "--expire=now", "--all")
    project.run_git("gc", "-q", "--prune=now")

    clone = project.create_clone("clone", "--no-local")
    log_events = [json.loads(line) for line in clone.run_cli("log", "r1", "--json").stdout.splitlines()]
    decisions = [event for event in log_events if event["type"] in ("rejected", "approved")]
    assert [(event["by"], event["gate"], event.get("text")) for event in decisions] == [
        ("bob@example.com", "draft", "Too short."),
        ("alice@example.com", "draft", None),
        ("bob@example.com", "use", "Good now."),
    ]
    first_proposal = next(event for event in log_events if event["type"] == "proposed")
    assert clone.read_file("draft.txt", first_proposal["head"]) == FIRST_ROUND_CONTENT
    input_blob_id = decisions[-1]["inputs"]["use"]["draft"]["draft.txt"].split()[1]
    assert "round 2" in clone.run_git("cat-file", "blob", input_blob_id)
    assert clone.verify_run() == []


def test_altered_ledger_fails_verify_and_sync(local_scenario):
    project = local_scenario.project
    local_scenario.start_run()
    local_scenario.send_command("alice", "reject", "Too short.")
    rename_filter = "sed s/alice@/carol@/g"
    project.environ["FILTER_BRANCH_SQUELCH_WARNING"] = "1"
    project.run_git("filter-branch", "--msg-filter", rename_filter, "--", LEDGER_BRANCH, f"^{GATE_BRANCH}")
    assert "altered" in "".join(project.verify_run())
    assert "altered" in project.run_cli("sync", "r1", expected_exit_code=2).stderr


def test_verify_detects_altered_artifact_and_rewound_ledger(local_scenario):
    local_scenario.start_run()
    early_ledger_tip = local_scenario.run_git("rev-parse", LEDGER_BRANCH)
    local_scenario.send_command("alice", "approve")
    valid_main_tip = local_scenario.run_git("rev-parse", MAIN_BRANCH)
    local_scenario.commit_files("carol", MAIN_BRANCH, {"draft.txt": "Other words.\n"})
    result = local_scenario.project.run_cli("verify", "r1", expected_exit_code=1)
    assert "draft.txt" in result.stdout + result.stderr
    local_scenario.force_update_branch(MAIN_BRANCH, valid_main_tip)
    assert local_scenario.project.verify_run() == []
    local_scenario.force_update_branch(LEDGER_BRANCH, early_ledger_tip)
    assert local_scenario.project.verify_run()


def build_approval_event(state, method, **fields):
    review = state.gates["draft"]
    outputs = {"draft": review.submissions["draft"].outputs}
    return ev.GateApproved(
        gate="draft", method=method, branch=GATE_BRANCH, head=review.head, outputs=outputs, inputs={}, **fields
    )


def forge_approval_with_fabricated_vote(state, reviewer):
    review, signal = state.gates["draft"], "comment-2-9999"
    vote = ev.VoteCast(
        gate="draft",
        content=compute_review_content_id(review),
        head=review.head,
        by=reviewer,
        signal=signal,
        requests_release=True,
    )
    return [vote, build_approval_event(state, "command", by=reviewer, votes={reviewer: signal})]


def forge_approval_without_votes(state, reviewer):
    return [build_approval_event(state, "command", by=reviewer)]


def forge_agent_approval_at_human_gate(state, _):
    lease = ev.Lease(owner="actions", expires_at=state.start_event.time)
    return [ev.AgentReviewStarted(gate="draft", lease=lease), build_approval_event(state, "agent", by="editors")]


def forge_future_timeout_approval(state, _):
    return [build_approval_event(state, "timeout", time=state.start_event.time + timedelta(hours=2))]


def forge_acceptance_without_approval(state, _):
    return [ev.TaskAccepted(task="draft")]


@pytest.mark.parametrize(
    "forge_events",
    [
        forge_approval_with_fabricated_vote,
        forge_approval_without_votes,
        forge_agent_approval_at_human_gate,
        forge_future_timeout_approval,
        forge_acceptance_without_approval,
    ],
)
def test_verify_detects_forged_approval(local_scenario, forge_events):
    state = local_scenario.start_run(timeout="1h", on_timeout="approve")
    forged_events = forge_events(state, local_scenario.get_identity("alice"))
    local_scenario.rewrite_ledger(lambda events: events.extend(forged_events))
    violations = local_scenario.project.verify_run()
    assert any("draft" in violation and "event" in violation for violation in violations)


def test_verify_detects_content_substituted_after_valid_approval(local_scenario):
    local_scenario.start_run()
    local_scenario.send_command("alice", "approve")
    substituted_outputs = {"draft": {"draft.txt": "100644 " + local_scenario.run_git("rev-parse", "main:README.md")}}

    def substitute_outputs(events):
        finished_event = next(event for event in events if isinstance(event, ev.TaskFinished))
        events += [replace(finished_event, outputs=substituted_outputs), ev.TaskResultReused(task="draft")]

    local_scenario.rewrite_ledger(substitute_outputs)
    assert any("without passing its gate" in violation for violation in local_scenario.project.verify_run())


@pytest.mark.parametrize("uses_new_head", [False, True])
def test_verify_detects_valid_vote_reassigned_to_other_content(local_scenario, uses_new_head):
    local_scenario.start_run(quorum=2)
    local_scenario.send_command("alice", "approve")
    local_scenario.commit_files("bob", GATE_BRANCH, {"draft.txt": "Other words.\n"})
    state = local_scenario.send_command("bob", "approve")
    old_vote, new_vote = filter_events(state, ev.VoteCast)
    forged_head = new_vote.head if uses_new_head else old_vote.head
    reassigned_vote = replace(old_vote, content=new_vote.content, head=forged_head)
    approval = build_approval_event(state, "command", votes={vote.by: vote.signal for vote in (old_vote, new_vote)})
    local_scenario.rewrite_ledger(lambda events: events.extend([reassigned_vote, approval]))
    violations = local_scenario.project.verify_run()
    assert any("is invalid" in violation for violation in violations)


def test_once_stage_does_not_start_on_approval_unconfirmed_by_github(github_scenario):
    state = github_scenario.start_run(use={"once": True})
    github_scenario.rewrite_ledger(lambda events: events.extend(forge_approval_with_fabricated_vote(state, "alice")))
    state = github_scenario.sync_run()
    assert get_task_statuses(state)["use"] == "failed"
    assert "no standing approval" in state.tasks["use"].reason
    assert github_scenario.project.trace == ["draft"]


def test_once_stage_starts_on_approvals_confirmed_by_github(github_scenario):
    github_scenario.start_run(use={"once": True}, quorum=2)
    github_scenario.github.bob.approve_pull(github_scenario.github.get_pull(GATE_BRANCH))
    github_scenario.merge_branch("alice", method="squash")
    assert github_scenario.sync_run().status == "completed"
    assert github_scenario.project.trace == ["draft", "use"]


def test_audit_replays_each_event_once_for_multiple_once_items(github_scenario, monkeypatch):
    replayed_seqs, original_apply_event = [], audit.apply_event

    def record_and_apply_event(state, event):
        replayed_seqs.append(event.seq)
        original_apply_event(state, event)

    monkeypatch.setattr(audit, "apply_event", record_and_apply_event)
    github_scenario.start_run(use={"once": True, "foreach": "[1, 2, 3]", "outputs": [], "run": "true"})
    github_scenario.merge_branch("alice")
    assert github_scenario.sync_run().status == "completed"
    assert replayed_seqs and len(replayed_seqs) == len(set(replayed_seqs))
