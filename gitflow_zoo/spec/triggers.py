"""The events that start a run of a spec. Ledgers store these structures."""

from typing import Literal

from gitflow_zoo.spec.record import Record

type TriggerType = Literal[
    "schedule", "issue_label", "issue_opened", "push", "pull_request", "command", "workflow_failed"
]


class TriggerRule(Record, frozen=True, kw_only=True):
    """The filters and limits of one trigger. An empty filter accepts every event."""

    allows_outsiders: bool = False
    max_runs_per_day: int | None = None
    names: tuple[str, ...] = ()
    """The label, commands or workflows."""
    branches: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()


class Triggers(Record, frozen=True, kw_only=True):
    schedule: tuple[str, ...] = ()
    timezone: str | None = None
    """The IANA time zone of `schedule`. None means UTC."""
    issue_label: str | None = None
    """Set only in ledgers of format 1, which have no `rules`."""
    rules: dict[TriggerType, TriggerRule] = {}
