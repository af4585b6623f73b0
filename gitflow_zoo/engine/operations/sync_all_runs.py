"""The operation behind `zoo sync` without a run: sync each run that has work, and skip the others."""

from collections.abc import Callable, Iterator

from msgspec import Struct

from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.delivery.bulk_observation import find_changed_deliveries
from gitflow_zoo.engine.forge_checkpoints import ForgeCheckpoints
from gitflow_zoo.engine.idle_runs import IdleRunDetector
from gitflow_zoo.engine.run_index import RunIndex
from gitflow_zoo.engine.run_repository import RunRepository
from gitflow_zoo.errors import ZooError
from gitflow_zoo.storage.overview_records import read_overview_records
lazy from gitflow_zoo.engine.stops.scopes import report_stops
lazy from gitflow_zoo.engine.sync import sync_run


class SyncOutcome(Struct, frozen=True):
    """The result for one run. If it had nothing to do, `state` and `error` are both None."""

    run: str
    state: State | None = None
    error: ZooError | None = None


def sync_all_runs(run_repository: RunRepository, open_run: Callable[[str], RunContext]) -> Iterator[SyncOutcome]:
    """Yield the outcome of each active run, and of each local run whose delivery has changed, oldest first.

    `open_run` returns a freshly fetched, writable context.
    """
    is_origin_fetched = run_repository.fetch_all_runs()
    run_index = RunIndex(run_repository)
    active_run_ids = {summary.id for summary in run_index.summaries if summary.is_active}
    checkpoints = ForgeCheckpoints(run_repository.store.repo, active_run_ids)
    detector = IdleRunDetector(run_index, checkpoints, is_origin_fetched)
    changed_run_ids = _find_changed_local_deliveries(run_index)
    try:
        for summary in reversed(run_index.summaries):
            if summary.is_active and detector.is_run_idle(summary):
                yield SyncOutcome(summary.id)
            elif summary.is_active or summary.id in changed_run_ids:
                checkpoints.discard_checkpoint(summary.id)
                yield _sync_single_run(run_repository, summary.id, open_run, checkpoints)
    finally:
        checkpoints.save_checkpoints()


def _find_changed_local_deliveries(run_index: RunIndex) -> set[str]:
    """Return the ids of the completed local runs whose delivery has a new state that a sync should record."""
    objects, summaries = run_index.run_repository.store.objects, run_index.summaries
    run_ids = {
        summary.id for summary in summaries if summary.status == "completed" and run_index.is_stored_locally(summary)
    }
    records = read_overview_records(objects, summaries, report_error=lambda run_id, error: None) if run_ids else {}
    states = find_changed_deliveries(run_index, {run_id: records[run_id] for run_id in run_ids & records.keys()})
    # A sync would restore a deleted result branch, which is how a person declines the delivery.
    return {run_id for run_id, state in states.items() if state != "closed"}


def _sync_single_run(
    run_repository: RunRepository, run_id: str, open_run: Callable[[str], RunContext], checkpoints: ForgeCheckpoints
) -> SyncOutcome:
    try:
        with report_stops(run_repository, run_id):
            context = open_run(run_id)
        if sync_run(context, run_repository.environ):
            checkpoints.record_checkpoint(context)
    except ZooError as error:
        return SyncOutcome(run_id, error=error)
    return SyncOutcome(run_id, context.state)
