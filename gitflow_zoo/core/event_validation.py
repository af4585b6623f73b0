"""Validate the invariants of a stored event that the rules rely on and that its types cannot express."""

from datetime import UTC, datetime, timedelta

from gitflow_zoo.core import events as ev
from gitflow_zoo.spec.model import Workflow

_MIN_TIMESTAMP, _MAX_TIMESTAMP = datetime(1970, 1, 1, tzinfo=UTC), datetime(5000, 1, 1, tzinfo=UTC)


def validate_event(event: ev.AnyEvent) -> None:
    """Raise `ValueError` if `event` contains a timestamp, a workflow or a group of files that zoo never writes."""
    _validate_timestamp(event.time)
    if (reading := getattr(event, "clock_reading", None)) is not None:
        _validate_timestamp(reading.server_time or _MIN_TIMESTAMP + timedelta(seconds=reading.uptime_seconds))
    if isinstance(event, ev.GateTimerAdjusted):
        _validate_timestamp(event.started_at)
    elif isinstance(event, ev.TaskStarted | ev.AgentReviewStarted) and event.lease:
        _validate_timestamp(event.lease.expires_at)
    elif isinstance(event, ev.TaskFailed) and event.retry_at:
        _validate_timestamp(event.retry_at)
    elif isinstance(event, ev.CodeOwnersResolved) and not all(group.paths for group in event.groups):
        raise ValueError("a group of owned files is empty")
    elif isinstance(event, ev.RunStarted | ev.RunRevised):
        _validate_stored_workflow(event.plan.workflow)


def _validate_timestamp(timestamp: datetime) -> None:
    if timestamp.tzinfo is None or not _MIN_TIMESTAMP <= timestamp < _MAX_TIMESTAMP:
        raise ValueError(f"timestamp {timestamp} has no time zone or is out of range")


def _validate_stored_workflow(workflow: Workflow) -> None:
    """Raise `ValueError` if `workflow` uses an undefined role, stage, gate or artifact, or an out-of-range timeout."""
    stages, gates = workflow.stages.values(), workflow.gates.values()
    role_names = {role for gate in gates for role in (gate.approver, gate.escalate_to)} | {
        stage.role for stage in stages
    }
    upstream_stage_names = {
        name for stage in stages for names in (stage.pipelined_dependencies, *stage.sources.values()) for name in names
    }
    upstream_stage_names.update(name for stage in stages for name in stage.compensates)
    undefined_names = (
        role_names.difference(workflow.roles)
        | upstream_stage_names.difference(workflow.stages)
        | {stage.gate for stage in stages}.difference(workflow.gates)
        | {name for stage in stages for name in (*stage.inputs, *stage.outputs)}.difference(workflow.artifacts)
    )
    if undefined_names := undefined_names - {None}:
        raise ValueError(f"the workflow refers to the undefined name {undefined_names.pop()!r}")
    for timeout in {stage.timeout for stage in stages} | {gate.timeout for gate in gates}:
        _validate_timestamp(_MIN_TIMESTAMP + timedelta(seconds=timeout or 0))
