"""Sum the metrics of many runs by spec, stage and model."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime

from msgspec import Struct

from gitflow_zoo.core.overview.metrics import StageMetrics
from gitflow_zoo.core.overview.record import OverviewRecord


class StatisticsRow(Struct, frozen=True, kw_only=True):
    """The totals of a spec, of one of its stages, or of one model in that stage. The field names are JSON keys."""

    spec: str
    stage: str | None
    model: str | None
    runs: int
    rounds: int
    reused: int
    reviewed: int
    first_round_approvals: int
    waited_seconds: float
    cost_usd: float
    unpriced_tokens: int


class Statistics(Struct, frozen=True, kw_only=True):
    """The document that `zoo stats --json` prints."""

    since: datetime | None
    specs: list[StatisticsRow]
    stages: list[StatisticsRow]
    models: list[StatisticsRow]


class _RowBuilder:
    def __init__(self) -> None:
        self.run_indexes: set[int] = set()
        self.metrics: list[StageMetrics] = []
        self.open_wait_seconds = 0.0

    def add_metrics(self, run_index: int, metrics: StageMetrics, seconds_since_update: float) -> None:
        self.run_indexes.add(run_index)
        self.metrics.append(metrics)
        self.open_wait_seconds += metrics.waiting_gate_count * seconds_since_update

    def build_row(self, spec: str, stage: str | None, model: str | None) -> StatisticsRow:
        return StatisticsRow(
            spec=spec,
            stage=stage,
            model=model,
            runs=len(self.run_indexes),
            rounds=sum(metrics.round_count for metrics in self.metrics),
            reused=sum(metrics.reused_count for metrics in self.metrics),
            reviewed=sum(metrics.reviewed_count for metrics in self.metrics),
            first_round_approvals=sum(metrics.first_approval_count for metrics in self.metrics),
            waited_seconds=round(sum(metrics.wait_seconds for metrics in self.metrics) + self.open_wait_seconds, 3),
            cost_usd=round(sum(metrics.usd for metrics in self.metrics), 8),
            unpriced_tokens=sum(metrics.unpriced_tokens for metrics in self.metrics),
        )


def aggregate_statistics(
    runs: Iterable[tuple[str, OverviewRecord]], since: datetime | None, now: datetime
) -> Statistics:
    """Sum `runs`, which are pairs of a spec id and a record. Omit experiments and runs that started before `since`."""
    builders: dict[tuple[str, str | None, str | None], _RowBuilder] = defaultdict(_RowBuilder)
    for run_index, (spec, record) in enumerate(runs):
        if record.is_experiment or (since and record.started < since):
            continue
        seconds_since_update = max((now - record.updated).total_seconds(), 0.0)
        spec_builder = builders[spec, None, None]
        spec_builder.run_indexes.add(run_index)
        for metrics in record.metrics:
            spec_builder.add_metrics(run_index, metrics, seconds_since_update)
            builders[spec, metrics.stage, None].add_metrics(run_index, metrics, seconds_since_update)
            if metrics.model:
                builders[spec, metrics.stage, metrics.model].add_metrics(run_index, metrics, seconds_since_update)
    rows = sorted((builder.build_row(*key) for key, builder in builders.items()), key=lambda row: row.spec)
    return Statistics(
        since=since,
        specs=[row for row in rows if row.stage is None],
        stages=[row for row in rows if row.stage is not None and row.model is None],
        models=[row for row in rows if row.model is not None],
    )
