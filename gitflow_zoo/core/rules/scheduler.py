"""The scheduler: apply the rules in order to determine a run's next steps.

The generators read the state lazily, so the engine must execute each step before it requests the next.
"""

from collections.abc import Iterator
from datetime import datetime

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.effects import (
    DeliverResult,
    EventOrEffect,
    ImportGateEdits,
    ImportMainBranchEdits,
    Observation,
    ResolvedSignal,
    SchedulerCapacity,
    StartTask,
    UpdateRunBase,
)
from gitflow_zoo.core.rules.approval_timers import adjust_approval_timers
from gitflow_zoo.core.rules.approver_lookups import refresh_approvers, resolve_unknown_approvers
from gitflow_zoo.core.rules.delivery_decisions import find_targeted_delivery, handle_delivery_decision
from gitflow_zoo.core.rules.gate_lifecycle import (
    format_agent_review_id,
    handle_gate_timeouts,
    reconcile_dirty_gates,
    release_approved_gates,
)
from gitflow_zoo.core.rules.review_decisions import handle_review_decision, partition_decisions_by_deadline
from gitflow_zoo.core.rules.task_readiness import advance_dirty_tasks
from gitflow_zoo.core.signals import DECISION_SIGNAL_KINDS, Signal
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.core.state.task_graph import NON_TERMINAL_TASK_STATUSES, Task
from gitflow_zoo.errors import Refused
lazy from gitflow_zoo.core.rules.run_commands import handle_run_command


def process_observation(state: State, observation: Observation) -> Iterator[EventOrEffect]:
    """Yield the steps that respond to `observation`: orphaned attempts, signals, manual edits and gate timeouts."""
    yield from _recover_orphaned_attempts(state, observation)
    signals = sorted(observation.signals, key=lambda resolved: (resolved.signal.kind != "cancel", resolved.signal.time))
    while signals and signals[0].signal.kind == "cancel":
        yield from _handle_signal(state, signals.pop(0))
    for review in observation.edited_reviews:
        if not review.outcome and state.has_all_tasks_waiting(review):
            yield ImportGateEdits(review)

    yield from refresh_approvers(state, signals)
    yield from adjust_approval_timers(state, observation.now, observation.clock_reading)
    decisions = [resolved for resolved in signals if resolved.signal.kind in DECISION_SIGNAL_KINDS]
    timely_signals, late_signals = partition_decisions_by_deadline(state, decisions)
    for resolved in timely_signals:
        yield from _handle_signal(state, resolved)
    # A manual edit can invalidate a gate that is about to be released, so edits are imported first. With late signals
    # the import is postponed, because a late merge would be mistaken for a manual edit.
    should_import_edits = observation.has_main_branch_edits and state.terminal_status != "cancelled"
    if should_import_edits and not late_signals:
        yield ImportMainBranchEdits()
    yield from release_approved_gates(state)
    yield from handle_gate_timeouts(state, observation.now, observation.clock_reading)
    for resolved in late_signals:
        yield from _handle_signal(state, resolved)
    if should_import_edits and late_signals:
        yield ImportMainBranchEdits()
    yield from release_approved_gates(state)
    for resolved in signals:
        if resolved.signal.kind not in DECISION_SIGNAL_KINDS:
            yield from advance_dirty_tasks(state)
            yield from _handle_signal(state, resolved)


def advance_run(state: State, capacity: SchedulerCapacity) -> Iterator[EventOrEffect]:
    """Yield steps until the run ends or must wait for a worker's result, a person or a timer."""
    while state.terminal_status != "cancelled":
        previous_seq = state.seq
        # The checks are reopened only now, so that they do not block the decisions that came with the base update.
        if state.outdated_checks:
            task_ids = tuple(task_id for task_id in state.outdated_checks if state.tasks.get(task_id))
            yield ev.ReworkRequested(tasks=task_ids, cause="base_update")
        yield from advance_dirty_tasks(state)
        yield from reconcile_dirty_gates(state, capacity)
        yield from resolve_unknown_approvers(state)
        yield from release_approved_gates(state)
        if state.seq == previous_seq:
            yield from schedule_ready_tasks(state, capacity)
        if state.seq == previous_seq:
            yield from _finish_run(state)
            return


def decide_signal_response(state: State, resolved: ResolvedSignal) -> list[EventOrEffect]:
    """Return the events and effects for the signal `resolved`. Raise `Refused` if it must be ignored."""
    is_for_delivery = find_targeted_delivery(state, resolved.signal) is not None
    is_delivery_outcome = is_for_delivery and resolved.signal.kind in ("merge", "close", "reopen")
    if state.terminal_status == "cancelled" and not is_delivery_outcome:
        raise Refused(f"Run {state.run} was cancelled. Start a new one.")
    if resolved.refusal_reason:
        raise Refused(resolved.refusal_reason)
    if is_for_delivery:
        return handle_delivery_decision(state, resolved)
    if resolved.signal.kind in DECISION_SIGNAL_KINDS:
        return handle_review_decision(state, resolved)
    return handle_run_command(state, resolved)


def find_foreign_lease(state: State, owner: str, now: datetime) -> ev.Lease | None:
    """Return a lease that does not belong to `owner` and has not expired at `now`, or None."""
    leases = get_active_leases(state).values()
    return next((lease for lease in leases if lease.owner != owner and lease.expires_at > now), None)


def get_active_leases(state: State) -> dict[str, ev.Lease]:
    """Return the leases of the executing tasks and agent reviews, by task id or agent review id."""
    review_leases = {format_agent_review_id(gate_id): lease for gate_id, lease in state.agent_review_leases.items()}
    task_leases = {task_id: task.lease for task_id, task in state.tasks.executing_tasks.items() if task.lease}
    return task_leases | review_leases


def get_next_retry_time(state: State, capacity: SchedulerCapacity) -> datetime | None:
    """Return the earliest `retry_at` of the ready tasks that this engine can start, or None."""
    stage_names = (name for name in state.tasks.ready_by_stage if _can_schedule_stage(state, capacity, name))
    tasks = (task for name in stage_names for task in state.tasks.ready_by_stage[name].values())
    return min((task.retry_at for task in tasks if task.retry_at), default=None)


def build_interruption_event(state: State, task: Task, reason: str) -> ev.TaskMarkedInDoubt | ev.TaskInterrupted:
    """Return the event for an interrupted attempt at `task`, which is in doubt unless the task is idempotent."""
    if state.tasks.is_unsafe_to_interrupt(task):
        return ev.TaskMarkedInDoubt(task=task.id, reason=f"{reason}, and it is not known to be safe to repeat")
    return ev.TaskInterrupted(task=task.id, reason=reason)


def build_refusal_event(signal: Signal, reason: str) -> ev.SignalIgnored:
    return ev.SignalIgnored(kind=signal.kind, by=signal.by, signal=signal.id, branch=signal.branch, reason=reason)


def _handle_signal(state: State, resolved: ResolvedSignal) -> Iterator[EventOrEffect]:
    """Yield the response to `resolved`, converting a refusal into a `SignalIgnored` event."""
    try:
        steps = decide_signal_response(state, resolved)
    except Refused as refusal:
        steps = [build_refusal_event(resolved.signal, str(refusal))]
    for step in steps:
        yield step
        if isinstance(step, UpdateRunBase) and resolved.signal.id in state.consumed_signal_ids:
            return


def _recover_orphaned_attempts(state: State, observation: Observation) -> Iterator[EventOrEffect]:
    """Yield an event that ends each attempt that the ledger shows as running but this engine is not executing."""
    for task in list(state.tasks.executing_tasks.values()):
        if task.id not in observation.active_attempt_ids:
            yield build_interruption_event(state, task, "its engine stopped while it ran")
    for gate_id in list(state.agent_review_leases):
        if format_agent_review_id(gate_id) not in observation.active_attempt_ids:
            yield ev.AgentReviewStopped(gate=gate_id)


def _can_schedule_stage(state: State, capacity: SchedulerCapacity, stage_name: str) -> bool:
    is_delegated = capacity.is_stage_delegated and capacity.is_stage_delegated(state.workflow.stages[stage_name])
    return (
        capacity.is_accepting_work
        and not is_delegated
        and stage_name not in capacity.stalled_ids
        and state.can_start_stage(stage_name)
    )


def schedule_ready_tasks(state: State, capacity: SchedulerCapacity) -> Iterator[EventOrEffect]:
    """Yield a `StartTask` for each ready task that `capacity` allows, until the concurrency limit is reached."""
    while state.free_slot_count > 0:
        startable_tasks = (
            task
            for stage_name, tasks in state.tasks.ready_by_stage.items()
            if _can_schedule_stage(state, capacity, stage_name)
            for task in tasks.values()
            if task.retry_at is None or task.retry_at <= capacity.now
        )
        if (task := next(startable_tasks, None)) is None:
            return
        yield StartTask(task, task.next_round)


def _finish_run(state: State) -> Iterator[EventOrEffect]:
    """End the run if every task has a terminal status, delivering the result first unless a failure prevents it."""
    status_counts = state.tasks.status_counts
    if state.terminal_status or any(status_counts[status] for status in NON_TERMINAL_TASK_STATUSES):
        return
    has_failed = bool(state.tasks.list_failed_tasks(are_allowed=False))
    if not has_failed:
        yield DeliverResult()
    yield ev.RunEnded(status="failed" if has_failed else "completed")
