"""The outer sync loop, which acquires a run's lock and reconciles until no new work arrives."""

import contextlib
from collections.abc import Iterator, Mapping

from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.reconciler import Reconciler
from gitflow_zoo.engine.reviews.signal_exchange import read_signals
from gitflow_zoo.errors import CorruptLedgerError, ZooError
from gitflow_zoo.log import DebugLogger
from gitflow_zoo.storage.run_branches import ConcurrentUpdateError
from gitflow_zoo.storage.run_lock import try_lock_run
lazy from gitflow_zoo.engine.remote_sync import wait_for_remote_sync
lazy from gitflow_zoo.engine.stops.scopes import record_recovery, report_stops
lazy from gitflow_zoo.engine.sweep_schedule import enable_sweep_if_required

_logger = DebugLogger(__name__)


LOCK_TIMEOUT_SECONDS = 3.0
"""How long to wait for another process to release the run's lock or to consume the caller's signal."""


def sync_run(
    context: RunContext, environ: Mapping[str, str], for_seconds: float | None = None, sent_signal_id: str | None = None
) -> bool:
    """Reconcile the run and return True, or return False if it is left to another engine.

    The branch tips of `context` must be freshly fetched. No new task starts after `for_seconds`. `sent_signal_id` is
    a signal that the caller has sent and is waiting to see consumed.
    """
    if context.is_served_by_origin:
        wait_for_remote_sync(context, already_notified=sent_signal_id is not None)
        return False
    if not context.state.has_hosted_forge:
        return _reconcile_until_idle(context, environ, for_seconds, sent_signal_id)
    with report_stops(context.run_repository, context.run_id), _warn_of_unpushed_results(context):
        has_reconciled = _reconcile_until_idle(context, environ, for_seconds, sent_signal_id)
        enable_sweep_if_required(context)
        if has_reconciled and context.state.sync_failure:
            _try_record_recovery(context)
    return has_reconciled


@contextlib.contextmanager
def _warn_of_unpushed_results(context: RunContext) -> Iterator[None]:
    try:
        yield
    except ZooError, OSError:
        if not context.is_in_actions and context.journal.has_unpushed_commit:
            context.listener.notice("The run's latest events are only in this clone, so resume it here.")
        raise


def _reconcile_until_idle(
    context: RunContext, environ: Mapping[str, str], for_seconds: float | None, sent_signal_id: str | None
) -> bool:
    """Return False if the run was left to another engine."""
    start_time = context.clock.monotonic()
    start_deadline = None if for_seconds is None else start_time + for_seconds
    is_first_iteration = True
    while True:
        with try_lock_run(context.store.repo, context.run_id) as is_lock_acquired:
            # Tips that were read during another engine's update can look like a rewind, so check again after a fetch.
            if not is_first_iteration or context.branch_tracker.detect_ledger_rewind(context.state):
                _fetch_and_refresh(context)
                if is_lock_acquired and (rewind_reason := context.branch_tracker.detect_ledger_rewind(context.state)):
                    raise CorruptLedgerError(rewind_reason)
            initial_seq, initial_lease = context.state.seq, context.find_foreign_lease()
            if is_lock_acquired:
                with _logger.log_duration("Run %s: reconciliation from event %d", context.run_id, initial_seq):
                    Reconciler(context, environ, start_deadline).reconcile_run()
        is_first_iteration = False
        foreign_lease = context.find_foreign_lease()
        if (
            foreign_lease
            and context.is_in_actions
            and (start_deadline is None or context.clock.monotonic() < start_deadline)
        ):
            context.clock.sleep(context.forge.poll_interval_seconds)
        elif foreign_lease:
            context.listener.notice(
                f"Another engine ({foreign_lease.owner}) is working on run {context.run_id} and will handle this."
            )
            return False
        elif is_lock_acquired:
            if not initial_lease and not _poll_for_new_work(context, made_progress=context.state.seq != initial_seq):
                return True
        else:
            is_handled = sent_signal_id in context.state.consumed_signal_ids and context.state.tasks.executing_tasks
            if is_handled or context.clock.monotonic() > start_time + LOCK_TIMEOUT_SECONDS:
                context.listener.notice(f"Another process is working on run {context.run_id} and will handle this.")
                return False
            context.clock.sleep(0.05)


def _try_record_recovery(context: RunContext) -> None:
    try:
        with try_lock_run(context.store.repo, context.run_id) as is_lock_acquired:
            if is_lock_acquired:
                record_recovery(context)
    except ConcurrentUpdateError:
        # The engine that has moved the ledger records the recovery.
        _fetch_and_refresh(context)


def _fetch_and_refresh(context: RunContext) -> None:
    context.branches.fetch_tips()
    context.journal.refresh_state()


def _poll_for_new_work(context: RunContext, made_progress: bool) -> bool:
    """Return True if signals or manual commits arrived during the reconciliation.

    A process that fails to acquire the lock leaves its signal to the lock holder, so call this after releasing it.
    """
    if context.branches.is_shared and not made_progress:
        return False
    context.branches.fetch_tips_if_moved()
    context.journal.refresh_state()
    # In GitHub Actions, each signal has queued its own job.
    return bool(
        context.state.supersession.pending_push
        or (not context.is_in_actions and read_signals(context))
        or (
            made_progress
            and (
                context.branch_tracker.find_edited_reviews(context.state)
                or context.branch_tracker.find_external_main_commit(context.state)
            )
        )
    )
