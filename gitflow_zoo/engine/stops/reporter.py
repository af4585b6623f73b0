"""Records the error that stopped a sync in the ledger, if that can be pushed, and shows it on the forge."""

import contextlib

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.actions_detection import get_job_url
from gitflow_zoo.core.branch_names import get_ledger_branch
from gitflow_zoo.core.forge_view import StopView
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.core.sync_failures import compute_cause_id
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.run_repository import RunRepository
from gitflow_zoo.engine.stops.causes import describe_error, should_report_error
from gitflow_zoo.engine.sweep_schedule import enable_sweep
from gitflow_zoo.errors import CorruptLedgerError, Refused, ZooError
from gitflow_zoo.forge.hosted.errors import ForgeUnavailableError
from gitflow_zoo.git.refs import TRACKING_PREFIX
from gitflow_zoo.storage import ledger
from gitflow_zoo.storage.run_branches import ConcurrentUpdateError
from gitflow_zoo.storage.run_lock import try_lock_run
from gitflow_zoo.views.markdown import stop_notices

_LOST_WORK_NOTICE = "The ledger could not be pushed, so any work since its last push is lost with the runner."


def report_stop(run_repository: RunRepository, run_id: str, error: BaseException, is_unattended: bool) -> bool:
    """Report that `error` stopped a sync of `run_id`, if it is a hosted run. Return False if `error` is local.

    The run is opened again, because `error` may have left the failed sync's state inconsistent.
    """
    is_unattended |= run_repository.is_in_actions
    tip = run_repository.store.objects.resolve_commit(TRACKING_PREFIX + get_ledger_branch(run_id))
    if not ((tip or is_unattended) and should_report_error(run_repository, error, is_unattended)):
        return False
    start_event = ledger.find_start_event(run_repository.store.objects, tip) if tip else None
    initial_state = State(start_event) if start_event and start_event.run == run_id else None
    if initial_state and not initial_state.has_hosted_forge:
        return False
    reporter = _StopReporter(run_repository, run_id, initial_state)
    if not (is_unattended or reporter.has_push_access()):
        return False
    if initial_state and isinstance(error, ForgeUnavailableError):
        enable_sweep(run_repository, initial_state)
    context = None
    if tip and not isinstance(error, CorruptLedgerError):
        with contextlib.suppress(ZooError):
            context = run_repository.find_run(run_id)
    if context is None:
        reporter.report_without_ledger(error)
        return True
    # Another engine that is working on the run reports its own errors.
    with try_lock_run(context.store.repo, run_id) as is_lock_acquired, contextlib.suppress(ConcurrentUpdateError):
        if is_lock_acquired and not context.find_foreign_lease():
            reporter.record_and_report(context, error)
    return True


def report_failed_start(context: RunContext, error: BaseException) -> None:
    """Open an issue for a run whose first push failed with `error`."""
    state, reporter = context.state, _StopReporter(context.run_repository, context.run_id, context.state)
    reporter.publish_view(stop_notices.build_failed_start_view(state, reporter.build_event(state, error)), None)


def close_failed_start_report(context: RunContext) -> None:
    """Close the issue that `report_failed_start` opened in an earlier attempt of this job, if there is one."""
    context.forge.publish_stop(None, stop_notices.build_restarted_view(context.state))


class _StopReporter:
    def __init__(self, run_repository: RunRepository, run_id: str, initial_state: State | None) -> None:
        """`initial_state` has only the run's first event. It is None if not even that can be read."""
        self._run_repository, self._run_id, self._initial_state = run_repository, run_id, initial_state
        get_provider = run_repository.get_forge_provider
        self._provider = get_provider(initial_state.start_event.forge) if initial_state else get_provider()

    def has_push_access(self) -> bool:
        """Return False if there is no token, or if its user may not push."""
        try:
            self._provider.require_credentials()
        except Refused:
            return False
        try:
            return self._provider.can_push(self._provider.get_current_user())
        except Refused:  # The token of a bot or an app has no user.
            return True

    def build_event(self, state: State | None, error: BaseException) -> ev.SyncFailed:
        reason = describe_error(self._run_repository, state.workflow if state else None, error)
        return ev.SyncFailed(reason=reason, job_url=get_job_url(self._run_repository.environ))

    def report_without_ledger(self, error: BaseException) -> None:
        state = self._initial_state
        view = stop_notices.build_unrecorded_stop_view(self._run_id, state, self.build_event(state, error), None)
        self.publish_view(view, state)

    def record_and_report(self, context: RunContext, error: BaseException) -> None:
        journal, event = context.journal, self.build_event(context.state, error)
        is_pushed = _try_push_ledger(context)
        state = journal.read_pushed_state()
        if not is_pushed and context.is_in_actions:
            event.reason += f"\n{_LOST_WORK_NOTICE}"
            context.listener.notice(_LOST_WORK_NOTICE)
        is_recorded = state.is_stopped and _has_same_cause(state, event)
        # A laptop keeps its unpushed events, which must remain a continuation of the pushed ones.
        if not is_recorded and (is_pushed or context.is_in_actions):
            usage_events = [lost for lost in context.state.events[state.seq :] if isinstance(lost, ev.UsageRecorded)]
            if new_state := journal.try_push_events([*usage_events, event]):
                state, is_recorded = new_state, True
        if is_recorded:
            view = stop_notices.build_recorded_stop_view(state, context.forge.web_url)
        else:
            view = stop_notices.build_unrecorded_stop_view(self._run_id, state, event, state.seq)
        self.publish_view(view, state)

    def publish_view(self, view: StopView, state: State | None) -> None:
        if not self._provider.open_forge(self._run_id).publish_stop(state, view):
            self._run_repository.listener.notice("The run has no issue or pull request on which to report this error.")


def _try_push_ledger(context: RunContext) -> bool:
    """Push the results that the failed sync left in this clone, without the other branches. Return True on success."""
    try:
        context.journal.recover_write_ahead_log()
        context.journal.save_events(durable=True, should_move_branches=False)
    except ConcurrentUpdateError:
        raise
    except ZooError, OSError:
        return False
    return True


def _has_same_cause(state: State, event: ev.SyncFailed) -> bool:
    return state.sync_failure is not None and compute_cause_id(state.sync_failure) == compute_cause_id(event)
