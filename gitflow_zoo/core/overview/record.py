"""The part of a run's state that `zoo list` and `zoo stats` need, so that they do not replay its ledger."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from gitflow_zoo.core.overview.metrics import StageMetrics, collect_stage_metrics
from gitflow_zoo.core.overview.waits import Wait, iter_waits
from gitflow_zoo.core.state.run_state import State


class UnmergedResult(Struct, frozen=True, array_like=True):
    """The branches of a delivery that a person can merge or delete without starting a sync."""

    branch: str
    base_branch: str | None
    base: str


class OverviewRecord(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Derived from a ledger's events. A stored record that does not decode is derived again."""

    version: Literal[1]
    """Raise it whenever the same events would give another record."""
    started: datetime
    updated: datetime
    owner: str = ""
    """Who started the run. Empty if a trigger did."""
    is_experiment: bool = False
    metrics: tuple[StageMetrics, ...] = ()
    waits: tuple[Wait, ...] = ()
    delivery_state: str = ""
    unmerged_result: UnmergedResult | None = None


def build_overview_record(state: State) -> OverviewRecord:
    start_event, delivery, unmerged_result = state.start_event, state.delivery, None
    # With `result_conflicts`, the delivery stays unmerged even if its branch has been merged.
    if delivery and delivery.is_unmerged and not (state.has_hosted_forge or delivery.result_conflicts):
        unmerged_result = UnmergedResult(delivery.branch, delivery.base_branch, state.plan.base)
    return OverviewRecord(
        version=1,
        started=start_event.time,
        updated=state.events[-1].time,
        owner=start_event.by if start_event.trigger == "manual" else "",
        is_experiment=start_event.is_experiment,
        metrics=tuple(collect_stage_metrics(state)),
        waits=tuple(iter_waits(state)),
        delivery_state=delivery.state if delivery else "",
        unmerged_result=unmerged_result if state.terminal_status == "completed" else None,
    )
