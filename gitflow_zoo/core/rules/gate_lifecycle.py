"""Rules that open, update, close, release and time out gates."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Literal

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.effects import (
    ClearDirtyGate,
    EventOrEffect,
    MergeGateBranch,
    SchedulerCapacity,
    StartAgentReview,
    UpdateGateBranch,
)
from gitflow_zoo.core.rules.approval_timers import get_timeout_check_time
from gitflow_zoo.core.rules.review_authorization import count_missing_votes, get_valid_votes
from gitflow_zoo.core.state.run_state import GateReview, State
from gitflow_zoo.core.state.task_graph import IN_PROGRESS_TASK_STATUSES, Task
from gitflow_zoo.core.values import ArtifactMap


def format_agent_review_id(gate_id: str) -> str:
    """Return the attempt id of the gate's agent review. It contains a space, so it never equals a task id."""
    return f"{gate_id} review"


def get_tasks_waiting_at_gate(state: State, gate_id: str) -> list[Task]:
    """Return the tasks that are waiting at the gate. If some await a human submission, return only those."""
    task = state.tasks.get_group_or_task(gate_id)
    waiting_tasks = [leaf for leaf in state.tasks.get_leaf_tasks(task) if leaf.status == "waiting"] if task else []
    return [leaf for leaf in waiting_tasks if leaf.template_files is not None] or waiting_tasks


def reconcile_dirty_gates(state: State, capacity: SchedulerCapacity) -> Iterator[EventOrEffect]:
    """Yield the steps that open, update or close the review of each dirty gate that has no task in progress.

    A handled gate ends with `ClearDirtyGate`. A gate that is waiting for `capacity`, for the budget or for
    the items of its `foreach` stage stays dirty.
    """
    for gate_id in list(state.dirty_gates):
        gate_task, review = state.tasks.get_group_or_task(gate_id), state.gates.get(gate_id)
        if gate_task and _is_in_progress(state, gate_task):
            # A group's last item marks it dirty again, so thousands of groups are not polled at each step.
            is_unopened_group = gate_task.group_id and not review and gate_id not in state.agent_review_leases
            if is_unopened_group or not state.tasks.is_foreach_parent(gate_task):
                yield ClearDirtyGate(gate_id)
            continue
        if gate_id in state.agent_review_leases:
            yield ev.AgentReviewStopped(gate=gate_id)
        waiting_tasks = get_tasks_waiting_at_gate(state, gate_id)
        tasks = [leaf for leaf in waiting_tasks if state.get_gate_id(leaf) == gate_id]
        if review and tasks and review.is_human_submission != (tasks[0].template_files is not None):
            yield ev.GateClosed(gate=gate_id, reason="Some of its work must be submitted again first.")
        elif not tasks:
            if review and not (gate_task and _is_blocked(state, gate_task)):
                yield ev.GateClosed(gate=gate_id, reason="Its work is no longer needed.")
            yield ClearDirtyGate(gate_id)
        elif not review and state.requires_agent_review(tasks):
            if (
                state.free_slot_count > 0
                and capacity.is_accepting_work
                and not state.is_budget_exhausted
                and gate_id not in capacity.stalled_ids
            ):
                yield StartAgentReview(gate_id, tasks)
        elif review or capacity.max_open_gate_count is None or len(state.gates) < capacity.max_open_gate_count:
            yield UpdateGateBranch(gate_id, tasks)
            yield ClearDirtyGate(gate_id)


def release_approved_gates(state: State) -> Iterator[EventOrEffect]:
    """Approve and merge each gate whose quorum is met and whose release a voter has requested."""
    for gate_id, votes_by_voter in list(state.votes.items()):
        review = state.gates.get(gate_id)
        if not review or not any(vote.requests_release for vote in votes_by_voter.values()):
            continue
        valid_votes = get_valid_votes(state, review)
        release_requests = [vote for vote in valid_votes if vote.requests_release]
        if (
            release_requests
            and state.is_ready_for_decision(review)
            and not review.validation_errors
            and not count_missing_votes(state, review, valid_votes)
        ):
            request = max(release_requests, key=lambda vote: vote.seq)
            yield build_approval_event(state, review, "command", valid_votes, by=request.by, text=request.text)
            yield MergeGateBranch(review)


def handle_gate_timeouts(state: State, now: datetime, reading: ev.ClockReading | None) -> Iterator[EventOrEffect]:
    """Apply `on_timeout` to each review whose deadline has passed at `now`. An overdue human submission fails."""
    for review in list(state.gates.values()):
        deadline = state.get_review_deadline(review)
        lacks_pull_request = state.has_hosted_forge and review.branch not in state.forge_links
        has_expired = deadline and deadline <= get_timeout_check_time(state, review, now, reading)
        if not has_expired or lacks_pull_request or not state.is_ready_for_decision(review):
            continue
        gate_rules = state.get_gate_rules(review.stage, review.is_human_submission)
        if review.is_human_submission:
            yield ev.GateClosed(gate=review.gate, reason="The work was not submitted before the timeout.")
            for task_id in review.submissions:
                yield ev.TaskFailed(task=task_id, reason="it was not submitted before the timeout")
        elif gate_rules.on_timeout == "escalate" and gate_rules.escalate_to:
            yield ev.GateEscalated(gate=review.gate, role=gate_rules.escalate_to)
        elif gate_rules.on_timeout == "approve" and not review.validation_errors:
            yield build_approval_event(state, review, "timeout", [])
            yield MergeGateBranch(review)
        else:
            reason = "denied: nobody decided in time"
            yield ev.GateDenied(gate=review.gate, tasks=tuple(review.submissions), branch=review.branch, reason=reason)


def build_approval_event(
    state: State,
    review: GateReview,
    method: Literal["merge", "command", "timeout"],
    votes: list[ev.VoteCast],
    *,
    by: str = "",
    text: str = "",
    head: str | None = None,
    outputs: Mapping[str, ArtifactMap] | None = None,
) -> ev.GateApproved:
    """Return the event that approves `review`. `head` and `outputs` default to those of its current submissions."""
    return ev.GateApproved(
        gate=review.gate,
        method=method,
        by=by,
        text=text,
        votes={vote.by: vote.signal or "" for vote in votes},
        branch=review.branch,
        head=head or review.head,
        outputs=dict(outputs or {task_id: submission.outputs for task_id, submission in review.submissions.items()}),
        inputs={task_id: state.tasks[task_id].inputs for task_id in review.submissions},
        is_human_submission=review.is_human_submission,
    )


def _is_in_progress(state: State, gate_task: Task) -> bool:
    task = state.tasks[gate_task.stage] if gate_task.group_id else gate_task
    if task.phase == "expanded":
        return any(state.tasks.item_status_counts[gate_task.id][status] for status in IN_PROGRESS_TASK_STATUSES)
    return task.status in IN_PROGRESS_TASK_STATUSES


def _is_blocked(state: State, gate_task: Task) -> bool:
    tasks = state.tasks.get_leaf_tasks(gate_task) if gate_task.group_id else [gate_task]
    return any(task.is_blocked for task in tasks)
