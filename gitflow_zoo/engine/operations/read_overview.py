"""The operations behind `zoo list` and `zoo stats`."""

import math
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import cache

from msgspec import Struct

from gitflow_zoo.core.delivery import UNMERGED_DELIVERY_STATES
from gitflow_zoo.core.overview.record import OverviewRecord
from gitflow_zoo.core.overview.statistics import Statistics, aggregate_statistics
from gitflow_zoo.core.overview.waits import Wait
from gitflow_zoo.core.values import FORGE_DISPLAY_NAMES, FORGE_NAMES, ForgeName
from gitflow_zoo.engine.delivery.bulk_observation import find_changed_deliveries
from gitflow_zoo.engine.run_index import RunIndex
from gitflow_zoo.engine.run_repository import RunRepository
from gitflow_zoo.errors import Refused, ZooError
from gitflow_zoo.storage.ledger import RunSummary
from gitflow_zoo.storage.overview_records import read_overview_records
lazy from gitflow_zoo.engine.liveness import is_run_abandoned

MAX_SINCE_SECONDS = timedelta(days=36500).total_seconds()


class RunOverview(Struct, frozen=True, kw_only=True):
    """One run, as `zoo list --json` prints it."""

    id: str
    spec: str
    status: str
    forge: str
    trigger: str
    updated: datetime
    cost_usd: float | None
    """None if the ledger cannot be read."""
    waiting_for: tuple[Wait, ...]


def list_run_overviews(run_repository: RunRepository, is_waiting_only: bool, is_mine_only: bool) -> list[RunOverview]:
    """Return an overview of each run, or only of those that wait for anyone or for the current user."""
    # Format 1 can deliver on the main branch.
    run_index = RunIndex(run_repository, branch_names=("ledger", "result", "main"))
    records = _read_records(run_repository, run_index.summaries)
    delivery_states = find_changed_deliveries(run_index, records)
    get_user = cache(lambda forge: _get_current_user(run_repository, forge))
    overviews = []
    for summary in run_index.summaries:
        record = records.get(summary.id)
        waits = record.waits if record else ()
        if summary.id in delivery_states and delivery_states[summary.id] not in UNMERGED_DELIVERY_STATES:
            waits = tuple(wait for wait in waits if wait.kind != "delivery")
        if record and summary.status == "running" and _is_abandoned(run_repository, summary.id):
            waits = (Wait("stopped"), *waits)
        if is_mine_only and record:
            waits = tuple(wait for wait in waits if wait.is_assigned_to(get_user(summary.forge), record.owner))
        if waits or not (is_waiting_only or is_mine_only):
            overviews.append(_build_overview(summary, record, waits))
    return overviews


def compute_run_statistics(
    run_repository: RunRepository, summaries: Sequence[RunSummary], since_seconds: float | None
) -> Statistics:
    """Return the statistics of `summaries`, or of those that started in the last `since_seconds`."""
    if since_seconds is not None and (math.isnan(since_seconds) or since_seconds < 0):
        raise Refused(f"since_seconds is {since_seconds!r}. Give a duration of at least 0, or omit it.")
    records, now = _read_records(run_repository, summaries), run_repository.clock.now()
    since = None if since_seconds is None else now - timedelta(seconds=min(since_seconds, MAX_SINCE_SECONDS))
    runs = ((summary.spec, records[summary.id]) for summary in summaries if summary.id in records)
    return aggregate_statistics(runs, since, now)


def _read_records(run_repository: RunRepository, summaries: Sequence[RunSummary]) -> dict[str, OverviewRecord]:
    def report_error(run_id: str, error: ZooError) -> None:
        run_repository.listener.notice(f"Run {run_id} cannot be read, so it is not counted. {error}")

    return read_overview_records(run_repository.store.objects, summaries, report_error)


def _is_abandoned(run_repository: RunRepository, run_id: str) -> bool:
    context = run_repository.find_run(run_id, fetch=False)
    return context is not None and is_run_abandoned(context.objects, context.state, run_repository.clock.now())


def _build_overview(summary: RunSummary, record: OverviewRecord | None, waits: tuple[Wait, ...]) -> RunOverview:
    return RunOverview(
        id=summary.id,
        spec=summary.spec,
        status=summary.status,
        forge=summary.forge,
        trigger=summary.trigger,
        updated=summary.updated,
        cost_usd=round(math.fsum(metrics.usd for metrics in record.metrics), 8) if record else None,
        waiting_for=waits,
    )


def _get_current_user(run_repository: RunRepository, forge: str) -> str:
    """Return the name under which the current user decides on the runs of `forge`: a login or an e-mail address."""
    forge_name: ForgeName = next((name for name in FORGE_NAMES if name == forge), "local")
    if forge_name == "local":
        return run_repository.store.repo.user_identity
    try:
        return run_repository.get_forge_provider(forge_name).get_current_user()
    except ZooError as error:
        raise Refused(
            f"Your {FORGE_DISPLAY_NAMES[forge_name]} login cannot be determined. {error}\n"
            "`zoo list --waiting` needs no login."
        ) from error
