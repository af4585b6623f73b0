"""Keeps the worker pool's attempts consistent with the leases in the run's state."""

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.rules.gate_lifecycle import format_agent_review_id
from gitflow_zoo.core.rules.scheduler import get_active_leases
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.tasks.worker_pool import WorkerPool


def cancel_unleased_attempts(context: RunContext, worker_pool: WorkerPool) -> None:
    leased_ids = {
        attempt_id
        for attempt_id, lease in get_active_leases(context.state).items()
        if lease.owner == context.lease_owner
    }
    for attempt_id in worker_pool.active_attempts.keys() - leased_ids:
        worker_pool.cancel_attempt(attempt_id)


def release_pending_attempts(context: RunContext, worker_pool: WorkerPool) -> None:
    """Cancel the attempts that have not been launched, and end their leases."""
    state, pending_attempts = context.state, worker_pool.pending_attempts
    gate_ids = [gate_id for gate_id in state.agent_review_leases if format_agent_review_id(gate_id) in pending_attempts]
    for gate_id in gate_ids:
        context.journal.record_event(ev.AgentReviewStopped(gate=gate_id))
    task_ids = [attempt_id for attempt_id in pending_attempts if attempt_id in state.tasks.executing_tasks]
    for task_id in task_ids:
        context.journal.record_event(ev.TaskInterrupted(task=task_id, reason="it could not be started"))
    cancel_unleased_attempts(context, worker_pool)
