"""One job of the matrix. It runs its assigned tasks and reports to its own branch, and never updates the ledger."""

import contextlib
from collections.abc import Mapping

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.effects import SchedulerCapacity
from gitflow_zoo.core.reducers.transient_state import build_shard_state
from gitflow_zoo.core.rules.scheduler import get_next_retry_time, schedule_ready_tasks
from gitflow_zoo.core.rules.shard_assignment import (
    compute_shard_budget,
    get_assigned_tasks_by_shard,
    get_shard_branch,
    parse_shard_assignment_seq,
)
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.effect_executor import EffectExecutor
from gitflow_zoo.engine.sharding.cancellation import SHARD_POLL_INTERVAL_SECONDS, ShardCancellationPoller
from gitflow_zoo.engine.sharding.coordinator import SHARD_START_WINDOW
from gitflow_zoo.engine.tasks.transcript_writer import upload_transcripts
from gitflow_zoo.engine.tasks.worker_pool import WorkerPool
from gitflow_zoo.errors import ZooError
from gitflow_zoo.git.push_refusal import PushFailedError, PushRefusal
from gitflow_zoo.storage.ledger import LedgerBatch, LedgerWriter
from gitflow_zoo.storage.refused_content import RefusedContent
from gitflow_zoo.storage.run_branches import ConcurrentUpdateError
from gitflow_zoo.workspace.pool import WorkspacePool

REPORT_INTERVAL_SECONDS = 10.0
"""How long results that are cheap and safe to recompute are batched before a push."""


def run_shard(context: RunContext, shard_name: str, environ: Mapping[str, str], start_window_seconds: float) -> bool:
    """Run the tasks of `shard_name`, and start no attempt after `start_window_seconds`.

    Return False without running any if they have been collected, or if another job has already started them.
    """
    if (
        shard_name not in get_assigned_tasks_by_shard(context.state)
        or get_shard_branch(context.run_id, shard_name) in context.branches.tips
    ):
        return False
    _ShardWorker(context, shard_name, environ, start_window_seconds).run_tasks()
    return True


class _ShardWorker:
    def __init__(
        self, context: RunContext, shard_name: str, environ: Mapping[str, str], start_window_seconds: float
    ) -> None:
        self.context = context
        ledger_state, assignment_seq = context.state, parse_shard_assignment_seq(shard_name)
        self.task_ids = [task.id for task in get_assigned_tasks_by_shard(ledger_state)[shard_name]]
        self.cancellation_poller = ShardCancellationPoller(context, shard_name)
        # Rewind to just before the dispatch, when the tasks were ready, so that the normal rules start and retry them.
        budget = compute_shard_budget(ledger_state, shard_name)
        context.journal.state = build_shard_state(ledger_state.events[:assignment_seq], self.task_ids, budget)

        self.worker_pool = WorkerPool(context, WorkspacePool(context.trees, environ))
        self.executor = EffectExecutor(context, self.worker_pool, environ, is_shard=True)
        dispatch_time = ledger_state.events[assignment_seq].time
        remaining_seconds = (dispatch_time + SHARD_START_WINDOW - self.context.clock.now()).total_seconds()
        self.start_deadline = self.context.clock.monotonic() + min(start_window_seconds, remaining_seconds)
        self.is_interrupted = False
        self._report_branch = get_shard_branch(context.run_id, shard_name)
        self._ledger_writer = LedgerWriter(context.trees, None)
        self._report_commits: list[str] = []
        self._pushed_batch: LedgerBatch | None = None
        self._unpushed_events: list[ev.AnyEvent] = []
        self._committed_seq = self._pushed_seq = self._checkpoint_seq = assignment_seq
        self._next_report_time = 0.0

    def run_tasks(self) -> None:
        with self.worker_pool.handle_interrupts(self._handle_interrupt), contextlib.closing(self.worker_pool):
            try:
                self._run_setup()
                while not (self.is_interrupted or self.cancellation_poller.is_cancelled()):
                    if self._run_iteration():
                        self._release_ready_tasks()
                        break
            except ConcurrentUpdateError:
                raise
            except ZooError, OSError:
                self._drain_and_report()
                raise
            for task_id in list(self.worker_pool.active_attempts):
                self.worker_pool.cancel_attempt(task_id)
            self._drain_and_report()
        self.cancellation_poller.mark_shard_ended()
        if self.is_interrupted:
            raise KeyboardInterrupt

    def _run_setup(self) -> None:
        if failure_reason := self.executor.run_setup_script():
            self._fail_ready_tasks(failure_reason)

    def _run_iteration(self) -> bool:
        """Start the tasks that can start, and wait for a callback. Return True if no attempt or retry remains."""
        state, worker_pool = self.context.state, self.worker_pool
        capacity = SchedulerCapacity(
            self.context.clock.now(),
            self.context.clock.monotonic() < self.start_deadline,
            self.executor.stall_errors,
            None,
        )
        self.executor.execute_effects(schedule_ready_tasks(state, capacity))
        for error in self.executor.stall_errors.values():
            self._fail_ready_tasks(str(error))
        retry_time = get_next_retry_time(state, capacity) if state.free_slot_count > 0 else None
        if not (worker_pool.active_attempts or retry_time):
            return True
        self._checkpoint_and_launch()
        timeout_seconds = SHARD_POLL_INTERVAL_SECONDS
        if retry_time:
            timeout_seconds = min(timeout_seconds, (retry_time - self.context.clock.now()).total_seconds())
        worker_pool.process_callbacks(timeout_seconds)
        return False

    def _checkpoint_and_launch(self) -> None:
        """Launch the pending attempts, and push the report before or after that as required.

        The first push stops a second job from running these tasks. The start of a non-idempotent task is pushed
        before the task runs.
        """
        state = self.context.state
        new_events, self._checkpoint_seq = state.events[self._checkpoint_seq :], state.seq
        if not self._report_commits or any(
            state.tasks.is_unsafe_to_interrupt(state.tasks[task_id]) for task_id in self.worker_pool.pending_attempts
        ):
            self._push_report()
        self.worker_pool.launch_pending_attempts()
        requires_push = any(
            isinstance(event, ev.TaskFinished | ev.DraftSaved)
            and state.requires_durable_result(state.tasks[event.task])
            for event in new_events
        )
        if requires_push or self.context.clock.monotonic() >= self._next_report_time:
            try:
                self._push_report()
            except ConcurrentUpdateError:
                raise
            except ZooError as error:
                self.context.listener.notice(str(error))

    def _fail_ready_tasks(self, reason: str) -> None:
        """Fail the ready tasks without a retry, because any other job would lack the same prerequisite."""
        for task_id in self._list_ready_tasks():
            self.context.journal.record_event(
                ev.TaskFailed(task=task_id, reason=self.context.secret_filter.mask_text(reason))
            )

    def _release_ready_tasks(self) -> None:
        """Record the ready tasks as interrupted, so that they can be dispatched again."""
        is_past_deadline = self.context.clock.monotonic() >= self.start_deadline
        reason = "its shard had no time left" if is_past_deadline else "its shard's budget is spent"
        for task_id in self._list_ready_tasks():
            self.context.journal.record_event(ev.TaskInterrupted(task=task_id, reason=reason))

    def _list_ready_tasks(self) -> list[str]:
        return [task_id for task_id in self.task_ids if self.context.state.tasks[task_id].phase == "due"]

    def _drain_and_report(self) -> None:
        for task_id in list(self.worker_pool.pending_attempts):
            self.worker_pool.cancel_attempt(task_id)
            self.context.journal.record_event(ev.TaskInterrupted(task=task_id, reason="it could not be started"))
        self.worker_pool.drain_attempts(lambda: self.is_interrupted)
        self._push_report()
        upload_transcripts(self.context)

    def _push_report(self) -> None:
        """Commit and push the new events. Raise `ConcurrentUpdateError` if another job has written the branch."""
        state = self.context.state
        if self._pushed_seq == state.seq:
            return
        if batch := state.events[self._committed_seq :]:
            self._commit_events(batch)
            self._committed_seq = state.seq
        self._next_report_time = self.context.clock.monotonic() + REPORT_INTERVAL_SECONDS
        while True:
            try:
                self._advance_report_branch()
                break
            except PushFailedError as error:
                if not self._replace_refused_results(error.refusal):
                    raise
        self._pushed_seq, self._pushed_batch, self._unpushed_events = state.seq, self._ledger_writer.last_batch, []

    def _commit_events(self, events: list[ev.AnyEvent]) -> None:
        self._report_commits.append(self._ledger_writer.append_batch(self.context.state, events))
        self._unpushed_events += events

    def _replace_refused_results(self, refusal: PushRefusal) -> bool:
        """Report a failure in place of each result that push protection refuses. Return False if there is none."""
        events = list(map(RefusedContent(self.context.trees, refusal.secrets).replace_event, self._unpushed_events))
        if events == self._unpushed_events:
            return False
        self._ledger_writer, self._unpushed_events = LedgerWriter(self.context.trees, self._pushed_batch), []
        self._commit_events(events)
        return True

    def _advance_report_branch(self) -> None:
        branches = self.context.branches
        self.context.objects.flush_unwritten_objects()
        while not branches.try_advance_branch(self._report_branch, self._report_commits[-1]):
            # An earlier push may have succeeded without confirmation.
            if branches.tips.get(self._report_branch) not in self._report_commits:
                raise ConcurrentUpdateError(f"Another job has taken over {self._report_branch}, so this one stops.")

    def _handle_interrupt(self) -> None:
        self.is_interrupted = True
