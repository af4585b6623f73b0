"""Reducers for gate events: proposals, edits, votes and decisions."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, Literal

from msgspec.structs import replace

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.reducers.task_events import (
    accept_task_outputs,
    discard_partial_outputs,
    fail_or_skip_task,
    reopen_tasks,
    retract_cached_result,
)
from gitflow_zoo.core.reuse import ApprovalCitation
from gitflow_zoo.core.rules.input_sources import find_input_writers
from gitflow_zoo.core.state.run_state import GateReview, State
from gitflow_zoo.core.state.task_graph import TERMINAL_TASK_STATUSES, Task


def end_gate_review(
    state: State, gate_id: str, outcome: Literal["approved", "denied", "closed"], reason: str = ""
) -> None:
    """End the gate's open review, if any, with `outcome`. Release its agent review lease and mark the gate dirty."""
    state.agent_review_leases.pop(gate_id, None)
    if review := state.gates.pop(gate_id, None):
        review.outcome, review.reason = outcome, reason
    state.dirty_gates[gate_id] = None


def compute_next_gate_round(state: State, gate_id: str, submissions: dict[str, ev.Submission]) -> int:
    """Return the round number that users will see when `submissions` are proposed at the gate."""
    last_review = state.latest_reviews_by_gate.get(gate_id)
    gate_round = last_review.round + _is_new_round(last_review, submissions) if last_review else 1
    return max([gate_round, *(submission.round for submission in submissions.values())])


def _apply_gate_proposed(state: State, event: ev.GateProposed) -> None:
    review = state.gates.get(event.gate)
    if review is None:
        first_task = state.tasks[next(iter(event.submissions))]
        review = state.gates[event.gate] = state.reviews_by_branch[event.branch] = GateReview(
            gate=event.gate,
            stage=first_task.stage,
            branch=event.branch,
            head=event.head,
            first_commit=event.head,
            timer_started_at=event.time,
            is_human_submission=first_task.template_files is not None,
            reopen_reason=state.pending_reopen_reasons.pop(event.gate, None),
        )
    elif event.withdrawn or any(
        _has_different_inputs(review, task_id, submission) for task_id, submission in event.submissions.items()
    ):
        review.oldest_current_commit = event.head
    if _is_new_round(review, event.submissions):
        start_review_timer(state, review, event)
        review.is_escalated = False
        review.validation_errors = ()
        review.reopen_reason = None if event.previous else review.reopen_reason
    elif event.submissions:
        restart_auto_approval_timer(state, review, event)
    review.head, review.inputs_commit = event.head, event.inputs_commit
    review.is_rejected = False
    review.round = max(review.round, event.display_round)
    state.latest_reviews_by_gate[event.gate] = review
    review.submissions.update(event.submissions)
    for task_id in event.withdrawn:
        del review.submissions[task_id]
    state.dirty_gates.pop(event.gate, None)


def _has_different_inputs(review: GateReview, task_id: str, submission: ev.Submission) -> bool:
    return task_id not in review.submissions or review.submissions[task_id].fingerprint != submission.fingerprint


def _is_new_round(review: GateReview, submissions: dict[str, ev.Submission]) -> bool:
    previous = review.submissions
    return review.is_rejected or any(
        task_id not in previous or previous[task_id].round != submission.round
        for task_id, submission in submissions.items()
    )


def _apply_gate_edited(state: State, event: ev.GateEdited) -> None:
    review = state.gates[event.gate]
    review.head, review.validation_errors = event.head, event.problems
    for task_id, outputs in event.outputs.items():
        state.tasks[task_id].outputs, state.tasks[task_id].is_edited = outputs, True
        discard_partial_outputs(state.tasks[task_id])
        if not event.has_uncommitted_merge:
            review.submissions[task_id] = replace(review.submissions[task_id], outputs=outputs)
    for task_id, conflicts in event.edit_conflicts.items():
        state.tasks[task_id].edit_conflicts += conflicts
    if event.has_uncommitted_merge:
        state.dirty_gates[event.gate] = None
    if event.outputs:
        restart_auto_approval_timer(state, review, event)


def restart_auto_approval_timer(state: State, review: GateReview, event: ev.TimerEvent) -> None:
    """Restart the timer if `on_timeout` is `approve`: only content visible for the whole timeout may be approved."""
    if state.has_automatic_approval(review):
        start_review_timer(state, review, event)


def get_timer_start_time(state: State, review: GateReview, event: ev.TimerEvent) -> datetime:
    """Return the time of `event` for the timer of `review`. An automatic approval uses the forge's time."""
    reading = event.clock_reading
    return (
        reading.server_time if reading and reading.server_time and state.has_automatic_approval(review) else event.time
    )


def start_review_timer(state: State, review: GateReview, event: ev.TimerEvent) -> None:
    review.timer_started_at, review.timer_start_seq = get_timer_start_time(state, review, event), event.seq
    review.timer_reading = event.clock_reading if state.has_automatic_approval(review) else None


def _apply_gate_timer_adjusted(state: State, event: ev.GateTimerAdjusted) -> None:
    review = state.gates[event.gate]
    review.timer_started_at, review.timer_reading, review.timer_start_seq = event.started_at, event.clock_reading, 0


def _apply_gate_closed(state: State, event: ev.GateClosed) -> None:
    end_gate_review(state, event.gate, "closed", event.reason)
    if event.signal:
        state.pending_reopen_reasons[event.gate] = event.reason


def _apply_agent_review_started(state: State, event: ev.AgentReviewStarted) -> None:
    state.agent_review_leases[event.gate] = event.lease
    state.dirty_gates.pop(event.gate, None)


def _apply_agent_review_stopped(state: State, event: ev.AgentReviewStopped) -> None:
    del state.agent_review_leases[event.gate]
    state.dirty_gates[event.gate] = None
    if event.reason and (gate_task := state.tasks.get_group_or_task(event.gate)):
        for task in state.tasks.get_leaf_tasks(gate_task):
            _require_human_review(task, event.reason)


def _require_human_review(task: Task, reason: str) -> None:
    if task.status == "waiting":
        task.human_review_reason = task.reason = reason


def _apply_vote_cast(state: State, event: ev.VoteCast) -> None:
    state.voted_commits_by_signal[event.signal] = event.head
    previous = state.votes[event.gate].get(event.by.casefold())
    # A plain vote for the same content must not overwrite the voter's earlier release request.
    if previous and previous.requests_release and not event.requests_release and previous.content == event.content:
        if previous.head == event.head or (event.gate, event.head) not in state.code_owners:
            return
        # For code owners the commit matters too, because it can have edits outside the outputs.
        event = replace(event, requests_release=True)
    state.votes[event.gate][event.by.casefold()] = event


def _apply_vote_withdrawn(state: State, event: ev.VoteWithdrawn) -> None:
    state.votes[event.gate].pop(event.by.casefold(), None)


def _apply_gate_approved(state: State, event: ev.GateApproved) -> None:
    """Accept the approved outputs. A human submission must still pass its stage's loop and gate, if it has any."""
    review = state.gates.get(event.gate)
    end_gate_review(state, event.gate, "approved")
    state.votes.pop(event.gate, None)
    citation = _cite_approval(state, event)
    for task_id, outputs in event.outputs.items():
        task = state.tasks[task_id]
        if task.status in TERMINAL_TASK_STATUSES:
            reopen_tasks(state, [task])
        if review and outputs != task.outputs and max(review.round, task.round) > 1:
            # An earlier round was approved. Its differences from the latest round are not edits.
            task.generated_outputs = outputs
        task.is_edited |= outputs != task.outputs
        task.outputs, task.draft_fingerprint, task.approval, task.edit_conflicts = outputs, task.fingerprint, event, ()
        task.result, task.result_fingerprint = "outputs", task.fingerprint
        task.template_files = None
        task.lease = None
        discard_partial_outputs(task)
        task.requires_rerun = task.is_resumable = False
        task.answered_note_count = len(task.notes)
        if not (review and review.is_human_submission):
            task.is_approved, task.has_pending_loop_check = True, False
            task.approval_citation = replace(citation, task=task_id)
        if task.is_approved or not (task.has_pending_loop_check or state.get_stage(task).gate):
            accept_task_outputs(state, task)
        else:
            state.tasks.set_status(task, "running", "produced")


def _cite_approval(state: State, event: ev.GateApproved) -> ApprovalCitation:
    link = state.forge_links.get(event.branch) if event.branch else None
    return ApprovalCitation(
        run=state.run,
        seq=event.seq,
        task=event.gate,
        method=event.method,
        approvers=tuple(filter(None, event.votes or [event.by])),
        rules=state.compute_rules_digest(event.gate.partition("/")[0]),
        url=link.url if link else "",
    )


def _apply_gate_rejected(state: State, event: ev.GateRejected) -> None:
    votes = state.votes[event.gate]
    votes.pop(event.by.casefold(), None)
    # The next round returns to the gate even if it is identical, so earlier release requests must not apply to it.
    votes.update({voter: replace(vote, requests_release=False) for voter, vote in votes.items()})
    if state.agent_review_leases.pop(event.gate, None):
        state.dirty_gates[event.gate] = None
    tasks = [state.tasks[task_id] for task_id in event.tasks]
    if event.is_deferred:
        max_rounds = state.get_gate_rules(tasks[0].stage).max_rounds
        for task in tasks:
            _require_human_review(task, f"changes were requested, but re-runs stop at round {max_rounds}")
        return
    for task in tasks:
        task.rejection_count += task.status == "waiting"
    if review := state.gates.get(event.gate):
        review.is_rejected = True


def _apply_gate_denied(state: State, event: ev.GateDenied) -> None:
    review = state.gates.get(event.gate)
    if review is None or set(review.submissions) <= set(event.tasks):
        end_gate_review(state, event.gate, "denied", event.reason)
        state.votes.pop(event.gate, None)
    for task_id in event.tasks:
        task = state.tasks[task_id]
        if task.status in TERMINAL_TASK_STATUSES:
            reopen_tasks(state, [task])
        _retract_denied_results(state, task)
        is_evaluated = task.status != "pending" or task.phase == "due"
        task.result, task.result_fingerprint, task.failure_reason = "denied", task.fingerprint, event.reason
        task.lease, task.requires_rerun, task.is_resumable = None, False, False
        if is_evaluated and not task.is_stale:
            fail_or_skip_task(state, task)
        else:
            task.is_stale, task.result_fingerprint = False, WILDCARD_FINGERPRINT
            state.tasks.set_status(task, "pending")


def _retract_denied_results(state: State, task: Task) -> None:
    """Retract the result of `task` and, if it is gate-only, the results that it reviews."""
    retract_cached_result(state, task)
    stage = state.get_stage(task)
    for name in stage.outputs if stage.kind == "gate" else ():
        writers = find_input_writers(state, task, name, include_reopened=True)
        for writer in writers if isinstance(writers, list) else ():
            retract_cached_result(state, writer)


def _apply_gate_escalated(state: State, event: ev.GateEscalated) -> None:
    state.gates[event.gate].is_escalated = True


def _apply_team_resolved(state: State, event: ev.TeamResolved) -> None:
    state.teams[event.team] = event


def _apply_code_owners_resolved(state: State, event: ev.CodeOwnersResolved) -> None:
    state.code_owners[event.gate, event.head] = event


WILDCARD_FINGERPRINT = "*"
"""The `result_fingerprint` of a task that was denied during upstream rework. It matches any new fingerprint."""

GATE_REDUCERS: dict[type[ev.Event], Callable[[State, Any], None]] = {
    ev.GateProposed: _apply_gate_proposed,
    ev.GateEdited: _apply_gate_edited,
    ev.GateClosed: _apply_gate_closed,
    ev.AgentReviewStarted: _apply_agent_review_started,
    ev.AgentReviewStopped: _apply_agent_review_stopped,
    ev.VoteCast: _apply_vote_cast,
    ev.VoteWithdrawn: _apply_vote_withdrawn,
    ev.GateApproved: _apply_gate_approved,
    ev.GateRejected: _apply_gate_rejected,
    ev.GateDenied: _apply_gate_denied,
    ev.GateEscalated: _apply_gate_escalated,
    ev.TeamResolved: _apply_team_resolved,
    ev.CodeOwnersResolved: _apply_code_owners_resolved,
    ev.GateTimerAdjusted: _apply_gate_timer_adjusted,
}
