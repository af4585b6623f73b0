"""The sweep: finds the runs that need a sync although no event has started one, and disables itself when idle."""

from collections.abc import Callable, Iterator

from gitflow_zoo.api import Zoo
from gitflow_zoo.automation.missed_commands import find_runs_with_missed_commands
from gitflow_zoo.core.actions_names import SWEEP_WORKFLOW_FILE
from gitflow_zoo.core.rules.scheduler import get_active_leases
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.pending_work import has_due_work, has_pending_delivery_work, has_unprocessed_changes
from gitflow_zoo.engine.sweep_schedule import requires_sweep
from gitflow_zoo.errors import CorruptLedgerError, ZooError


class Sweep:
    """One sweep of all hosted runs. `dispatch_engine` starts the engine workflow for a run id."""

    def __init__(self, zoo: Zoo, dispatch_engine: Callable[[str], None]) -> None:
        self._zoo, self._dispatch_engine = zoo, dispatch_engine
        self._dispatched_run_ids: set[str] = set()
        self._error_messages: list[str] = []
        self._is_required = False
        """True if a run needs a later sweep, or if an error has prevented checking that."""

    def dispatch_pending_runs(self, should_disable_when_idle: bool) -> Iterator[str]:
        """Dispatch the engine for each run with pending work, and yield the run's id.

        Errors are collected and raised at the end, so that one run's failure does not block the others.
        """
        yield from self._scan_runs()
        if should_disable_when_idle and not self._is_required:
            yield from self._disable_workflow()
        if self._error_messages:
            raise ZooError("\n".join(dict.fromkeys(self._error_messages)))

    def _disable_workflow(self) -> Iterator[str]:
        """Disable the workflow, and enable it again unless a second scan confirms that no run needs it.

        An engine that saw the workflow enabled after the first scan has not enabled it. The second scan finds that
        engine's ledger, or the signal that it is processing.
        """
        is_idle = False
        try:
            self._zoo.forge_provider.set_workflow_enabled(SWEEP_WORKFLOW_FILE, False)
            yield from self._scan_runs()
            is_idle = not self._is_required
        finally:
            if not is_idle:
                self._zoo.forge_provider.set_workflow_enabled(SWEEP_WORKFLOW_FILE, True)

    def _scan_runs(self) -> Iterator[str]:
        zoo = self._zoo
        zoo.fetch_branches("zoo/*/ledger", required=True)
        run_ids = [summary.id for summary in zoo.runs() if summary.has_hosted_forge and summary.is_active]
        try:
            run_ids += find_runs_with_missed_commands(zoo, zoo.clock.now())
        except ZooError as error:
            self._record_error(error)
        for run_id in dict.fromkeys(run_ids):
            try:
                context = zoo.run_repository.find_run(run_id)
                if context and self._check_run(context) and run_id not in self._dispatched_run_ids:
                    self._dispatch_engine(run_id)
                    self._dispatched_run_ids.add(run_id)
                    yield run_id
            except ZooError as error:
                self._record_error(error, f"{run_id}: ")

    def _check_run(self, context: RunContext) -> bool:
        """Record whether the run needs a later sweep, and return True if it needs a sync now."""
        if _has_active_engine(context):
            self._is_required = True
            return False
        has_changes = has_unprocessed_changes(context)
        self._is_required |= has_changes or requires_sweep(context)
        return has_changes or has_due_work(context) or has_pending_delivery_work(context)

    def _record_error(self, error: ZooError, prefix: str = "") -> None:
        self._error_messages.append(f"{prefix}{error}")
        # Only a person can restore a ledger.
        self._is_required |= not isinstance(error, CorruptLedgerError)


def _has_active_engine(context: RunContext) -> bool:
    """Return True if an engine holds a lease, and therefore polls for signals itself.

    Shard leases do not count: the dispatch that follows the shards may have been lost, and a new one only queues.
    """
    leases = get_active_leases(context.state).values()
    return any(lease.expires_at > context.clock.now() and not lease.shard for lease in leases)
