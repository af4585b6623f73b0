"""Decide which of many runs a sync would leave unchanged, without a git process or a request for each.

A run that cannot be shown to be idle is not idle: its own sync then does the work, or reports the error.
"""

from itertools import chain

from gitflow_zoo.core import effects
from gitflow_zoo.core.reducers.transient_state import clear_dirty_gate, clear_dirty_tasks
from gitflow_zoo.core.rules.scheduler import advance_run, get_next_retry_time, process_observation
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.forge_checkpoints import ForgeCheckpoints
from gitflow_zoo.engine.pending_work import has_due_work, has_unrecorded_commits, is_awaiting_auto_merge
from gitflow_zoo.engine.reviews.signal_exchange import read_queued_signals, read_signals
from gitflow_zoo.engine.run_index import RunIndex
from gitflow_zoo.errors import ZooError
from gitflow_zoo.log import DebugLogger
from gitflow_zoo.storage.ledger import RunSummary
from gitflow_zoo.workspace.pool import WorkspacePool
lazy from gitflow_zoo.engine.base_updates.base_branch import resolve_base_branch
lazy from gitflow_zoo.engine.delivery.content import load_delivery
lazy from gitflow_zoo.engine.delivery.observation import read_delivery

_logger = DebugLogger(__name__)


class IdleRunDetector:
    """Compares each run's ledger with its branches in a `RunIndex`, with the clock and with its forge."""

    def __init__(self, run_index: RunIndex, checkpoints: ForgeCheckpoints, is_origin_fetched: bool) -> None:
        """If `is_origin_fetched` is false, no run that is stored on `origin` is idle."""
        self._run_index, self._checkpoints, self._is_origin_fetched = run_index, checkpoints, is_origin_fetched
        self._store = run_index.run_repository.store
        self._workspace_pool = WorkspacePool(self._store.trees, run_index.run_repository.environ)
        self._remote_base_tips: dict[str, str | None] = {}

    def is_run_idle(self, summary: RunSummary) -> bool:
        try:
            reason = self._find_sync_reason(summary)
        except (ZooError, OSError) as error:
            reason = str(error)
        _logger.debug("Run %s: %s", summary.id, f"needs a sync: {reason}" if reason else "idle")
        return reason is None

    def _find_sync_reason(self, summary: RunSummary) -> str | None:
        """Return why the run may need a sync, for the debug log, or None if it is idle."""
        is_on_origin = self._run_index.is_stored_on_origin(summary)
        if is_on_origin and not self._is_origin_fetched:
            return "origin could not be fetched"
        if not summary.has_hosted_forge and self._has_unshared_commits(summary.id, is_on_origin):
            return "its local branches and origin's differ"
        context = self._run_index.open_run(summary)
        if is_on_origin:
            context.base_branch_tips = self._remote_base_tips
        if context.state.has_hosted_forge and self._checkpoints.may_have_activity(context):
            return "the forge may have new activity"
        if reason := self._find_reason_in_repository(context):
            return reason
        if self._has_delivery_work(context):
            return "its delivery has changed, or may be ready to merge"
        self._checkpoints.record_checkpoint(context)
        return None

    def _has_unshared_commits(self, run_id: str, is_on_origin: bool) -> bool:
        """Return True if the branches that store the run lack a commit of their local or remote counterparts."""
        local_tips, remote_tips = self._run_index.local_tips[run_id], self._run_index.remote_tips[run_id]
        tips, other_tips = (remote_tips, local_tips) if is_on_origin else (local_tips, remote_tips)
        is_ancestor = self._store.objects.is_ancestor
        return not all(branch in tips and is_ancestor(commit, tips[branch]) for branch, commit in other_tips.items())

    def _has_queued_signal(self, context: RunContext) -> bool:
        queue_branch = context.local_forge.signal_queue.branch
        if context.state.has_hosted_forge:
            return queue_branch in self._run_index.local_tips[context.run_id] and bool(read_queued_signals(context))
        return queue_branch in context.branches.tips and bool(read_signals(context))

    def _find_reason_in_repository(self, context: RunContext) -> str | None:
        state = context.state
        if context.journal.has_recoverable_events or self._workspace_pool.get_spill_file_path(state.run).exists():
            return "an earlier sync left unsaved events"
        if has_unrecorded_commits(context) or context.branch_tracker.find_lagging_branches(state):
            return "a branch differs from the ledger"
        if self._has_queued_signal(context):
            return "it has a new signal"
        if state.artifact_index.unpublished_paths or (
            state.reuse.has_unsaved_changes and not state.start_event.is_experiment
        ):
            return "the main branch or the cache lacks accepted outputs"
        if has_due_work(context) or state.sync_failure or _has_next_step(context):
            return "it has unfinished work or an expired timer"
        return None

    def _has_delivery_work(self, context: RunContext) -> bool:
        delivery = context.state.delivery
        if not (delivery and delivery.is_unmerged):
            return False
        if is_awaiting_auto_merge(context, load_delivery(context)):
            return True
        base_branch = resolve_base_branch(context)
        if base_branch and base_branch.tip == self._checkpoints.get_compared_base_tip(context):
            return False
        return read_delivery(context) != load_delivery(context)


def _has_next_step(context: RunContext) -> bool:
    """Return True if the rules yield an event or an effect for the recorded state, without any signal or commit."""
    state, now = context.state, context.clock.now()
    observation = effects.Observation(now, context.read_second_clock(is_upper_bound=False), (), (), False, ())
    capacity = effects.SchedulerCapacity(now, True, (), context.forge.max_open_gate_count)
    for step in chain(process_observation(state, observation), advance_run(state, capacity)):
        if isinstance(step, effects.ClearDirtyTasks):
            clear_dirty_tasks(state)
        elif isinstance(step, effects.ClearDirtyGate):
            clear_dirty_gate(state, step.gate)
        else:
            return True
    return get_next_retry_time(state, capacity) is not None
