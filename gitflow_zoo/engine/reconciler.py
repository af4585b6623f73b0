"""The reconciliation loop: observe, decide, execute and record until the run needs user input or has ended."""

import contextlib
from collections.abc import Iterator, Mapping
from datetime import timedelta

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.effects import Observation, SchedulerCapacity
from gitflow_zoo.core.rules.scheduler import advance_run, get_next_retry_time, process_observation
from gitflow_zoo.engine.branches.main_branch import publish_accepted_outputs
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.effect_executor import EffectExecutor
from gitflow_zoo.engine.flush_policy import FlushPolicy
from gitflow_zoo.engine.reviews.forge_updates import block_stale_gates, update_forge
from gitflow_zoo.engine.reviews.signal_exchange import read_signals
from gitflow_zoo.engine.reviews.signal_resolver import resolve_signal
from gitflow_zoo.engine.tasks.attempt_leases import cancel_unleased_attempts, release_pending_attempts
from gitflow_zoo.engine.tasks.result_recovery import ResultRecovery
from gitflow_zoo.engine.tasks.worker_pool import WorkerPool
from gitflow_zoo.errors import Refused, ZooError
from gitflow_zoo.log import DebugLogger
from gitflow_zoo.storage.run_branches import ConcurrentUpdateError
from gitflow_zoo.workspace.pool import WorkspacePool
lazy from gitflow_zoo.engine.base_updates.supersession import apply_pending_push
lazy from gitflow_zoo.engine.base_updates.update_requests import follow_base_merges, follow_result_base
lazy from gitflow_zoo.engine.base_updates.workflow_changes import follow_workflow_change
lazy from gitflow_zoo.engine.delivery.auto_merge import try_merge_delivery
lazy from gitflow_zoo.engine.delivery.pull_push import push_open_delivery
lazy from gitflow_zoo.engine.reuse.cache_writer import update_cache
lazy from gitflow_zoo.engine.sharding.coordinator import collect_shard_reports, delete_shard_reports
lazy from gitflow_zoo.engine.tasks.refused_results import remove_refused_results
lazy from gitflow_zoo.engine.tasks.transcript_writer import upload_transcripts
lazy from gitflow_zoo.git.push_refusal import PushFailedError

_logger = DebugLogger(__name__)


LEASE_MARGIN = timedelta(minutes=1)


class Reconciler:
    """Runs the reconciliation loop once for a run. The caller must hold the run's lock."""

    def __init__(self, context: RunContext, environ: Mapping[str, str], start_deadline: float | None) -> None:
        self.context = context
        self.environ, self.start_deadline = environ, start_deadline
        self.worker_pool = WorkerPool(self.context, WorkspacePool(self.context.trees, environ))
        self.executor = EffectExecutor(context, self.worker_pool, environ)
        self.recovery = ResultRecovery(self.context, self.executor.lifecycle, self.worker_pool.workspace_pool)
        self.flush_policy = FlushPolicy(context)
        self.sync_control = context.run_repository.sync_control
        self.sync_control.wake_callback = self.worker_pool.interrupt_wait
        self.is_interrupted = self.sync_control.is_stop_requested
        self.blocking_error: ZooError | OSError | None = None
        """The error that prevents new attempts. It is raised after the running attempts have finished."""
        self._checkpoint_seq = 0
        self._next_poll_time = 0.0
        self._has_tried_merge = False
        self._requires_setup = context.is_in_actions

    def reconcile_run(self) -> None:
        """Advance the run as far as this engine can, starting from the last fetched branch tips."""
        with (
            self.worker_pool.handle_interrupts(self._handle_interrupt),
            self.recovery.preserve_unsaved_results(),
            contextlib.closing(self.worker_pool),
        ):
            try:
                self._run_loop()
            except (ZooError, OSError) as error:
                self._abort_pending_attempts(error)
                self.worker_pool.drain_attempts(lambda: self.is_interrupted or self.sync_control.is_stop_requested)
                raise
        if self.is_interrupted:
            raise KeyboardInterrupt
        if deferred_error := self.blocking_error or self._build_stall_error():
            raise deferred_error

    def _run_loop(self) -> None:
        self._checkpoint_seq = self.context.state.seq
        self._process_external_changes()
        while True:
            try:
                with self._recover_from_refused_push():
                    if self._run_iteration():
                        return
            except ConcurrentUpdateError:
                _logger.debug("Run %s: the ledger or a branch has changed; reloading", self.context.run_id)
                self._poll_changes()

    @contextlib.contextmanager
    def _recover_from_refused_push(self) -> Iterator[None]:
        """If the run can be changed so that origin accepts it, do that and raise `ConcurrentUpdateError`."""
        try:
            yield
        except PushFailedError as error:
            if error.refusal.secrets:
                release_pending_attempts(self.context, self.worker_pool)
                if not remove_refused_results(self.context, self.executor.lifecycle, error.refusal.secrets):
                    raise
                self._adopt_new_state()
            elif error.refusal.workflow_path:
                release_pending_attempts(self.context, self.worker_pool)
                follow_workflow_change(self.context, error.refusal)
            else:
                raise
            raise ConcurrentUpdateError.for_run(self.context.run_id) from error

    def _handle_interrupt(self) -> None:
        """Stop at the next safe point on the first Ctrl-C, and immediately on the second."""
        if self.is_interrupted:
            raise KeyboardInterrupt
        self.is_interrupted = True

    def _run_iteration(self) -> bool:
        """Execute the ready work, then wait for a callback or a timer. Return True if this engine has no work left."""
        context, worker_pool = self.context, self.worker_pool
        capacity = SchedulerCapacity(
            context.clock.now(),
            self._can_start_tasks(),
            self.executor.stall_errors,
            context.forge.max_open_gate_count,
            context.run_repository.should_delegate_stage,
        )
        if not context.find_foreign_lease():
            # The signals have been handled by now, so each decision applies to the version that it was made on.
            if context.state.supersession.pending_push:
                apply_pending_push(context, self.executor.lifecycle)
            self.executor.execute_effects(advance_run(context.state, capacity))
        cancel_unleased_attempts(self.context, self.worker_pool)
        retry_time = None if context.state.free_slot_count <= 0 else get_next_retry_time(context.state, capacity)
        if not (worker_pool.active_attempts or worker_pool.running_attempt_count or retry_time):
            self._finalize_sync()
            return not self._merge_delivery_if_due()
        self._checkpoint_and_launch()
        if self.blocking_error and not worker_pool.running_attempt_count:
            return False
        if retry_time:
            timeout = (retry_time - context.clock.now()).total_seconds()
        else:
            timeout = context.forge.poll_interval_seconds
        next_timer_time = min(self._next_poll_time, self.flush_policy.next_flush_time)
        worker_pool.process_callbacks(min(timeout, next_timer_time - context.clock.monotonic()))
        self.is_interrupted |= self.sync_control.is_stop_requested
        if self.is_interrupted:
            worker_pool.stop_all_attempts()
        elif self.sync_control.consume_poll_request() or context.clock.monotonic() >= self._next_poll_time:
            with self._suppress_forge_errors():
                context.journal.save_events(durable=context.branches.is_shared)
                self._poll_changes()
        return False

    def _can_start_tasks(self) -> bool:
        return not (self.is_interrupted or self.blocking_error) and (
            self.start_deadline is None or self.context.clock.monotonic() < self.start_deadline
        )

    def _poll_changes(self) -> None:
        self.context.branches.fetch_tips()
        if self.context.journal.refresh_state():
            self._adopt_new_state()
        self._process_external_changes()

    def _adopt_new_state(self) -> None:
        self.executor.job_builder.input_resolver.clear_cache()
        self._checkpoint_seq = self.context.state.seq
        for attempt_id in list(self.worker_pool.pending_attempts):
            self.worker_pool.cancel_attempt(attempt_id)
        cancel_unleased_attempts(self.context, self.worker_pool)

    def _process_external_changes(self) -> None:
        """Process recovered results, shard reports, signals and manual commits, then schedule the next poll."""
        context, start_time = self.context, self.context.clock.monotonic()
        context.journal.recover_write_ahead_log()
        if not context.find_foreign_lease():
            if context.branches.is_shared:
                collect_shard_reports(context, self.executor.lifecycle)
            self.recovery.recover_orphaned_results()
            context.base_branch_tips.clear()
            signals, tracker = read_signals(context), context.branch_tracker
            if tracker.find_edited_reviews(context.state) or tracker.find_external_main_commit(context.state):
                follow_base_merges(context, signals)
            resolved_signals = [resolve_signal(context, signal, signals) for signal in signals]
            observation = Observation(
                context.clock.now(),
                context.read_second_clock(is_upper_bound=False),
                resolved_signals,
                tracker.find_edited_reviews(context.state),
                bool(tracker.find_external_main_commit(context.state)),
                self.worker_pool.active_attempts,
            )
            self.executor.execute_effects(process_observation(context.state, observation))
            if context.state.delivery:
                self.executor.check_delivery()
                previous_base = context.state.plan.base
                follow_result_base(context, may_reopen_run=not context.state.terminal_status)
                if context.state.plan.base != previous_base:
                    self.executor.check_delivery()
            cancel_unleased_attempts(self.context, self.worker_pool)
        # Scale the interval so that polling takes a small fraction of the time, however many gates are open.
        self._next_poll_time = context.clock.monotonic() + max(
            context.forge.poll_interval_seconds, 5 * (context.clock.monotonic() - start_time)
        )

    def _checkpoint_and_launch(self) -> None:
        """Launch the pending attempts and save the events. A durable save comes first if a repeat could do harm."""
        context, is_shared = self.context, self.context.branches.is_shared
        new_events, self._checkpoint_seq = context.state.events[self._checkpoint_seq :], context.state.seq
        if self._requires_durable_start():
            self._save_start_events()
        self.flush_policy.persist_events()
        if is_shared and any(
            isinstance(event, ev.ReworkRequested | ev.ManualEditAdopted | ev.TaskInterrupted | ev.BaseUpdated)
            for event in new_events
        ):
            with self._suppress_forge_errors():
                block_stale_gates(context)
        if self.worker_pool.pending_attempts and self._requires_setup:
            self._run_setup()
        self.worker_pool.launch_pending_attempts()
        self.flush_policy.commit_if_due()
        self.flush_policy.publish_if_due()
        if is_shared:
            with self._suppress_forge_errors():
                self.flush_policy.push_if_due(new_events)

    def _requires_durable_start(self) -> bool:
        """Return True if a pending attempt is not idempotent, or if no saved lease would exclude other engines."""
        context, tasks = self.context, self.context.state.tasks
        requires_lease = context.branches.is_shared and not (
            context.journal.lease_expiry and context.journal.lease_expiry > context.clock.now() + LEASE_MARGIN
        )
        return any(
            requires_lease or (attempt_id in tasks.executing_tasks and tasks.is_unsafe_to_interrupt(tasks[attempt_id]))
            for attempt_id in self.worker_pool.pending_attempts
        )

    def _save_start_events(self) -> None:
        self.worker_pool.prepare_pending_attempts()
        try:
            with self._recover_from_refused_push():
                self.context.journal.make_events_durable()
        except ConcurrentUpdateError:
            raise
        except ZooError as error:
            self._abort_pending_attempts(error)

    def _run_setup(self) -> None:
        self._requires_setup = False
        if error_message := self.executor.run_setup_script():
            self._abort_pending_attempts(ZooError(f"{error_message}. Fix it, then sync."))

    def _abort_pending_attempts(self, error: ZooError | OSError) -> None:
        """Cancel the attempts that have not been launched, and block new ones with `error`."""
        self.blocking_error = error
        release_pending_attempts(self.context, self.worker_pool)

    def _finalize_sync(self) -> None:
        """Record stalls, publish outputs, save durably and update the forge, unless another engine holds a lease."""
        context = self.context
        if context.find_foreign_lease():
            return
        for stalled_id, error in self.executor.stall_errors.items():
            if (reason := context.secret_filter.mask_text(str(error))) != context.state.stall_reasons.get(stalled_id):
                context.journal.record_event(ev.TaskStalled(task=stalled_id, reason=reason))
        publish_accepted_outputs(context)
        if context.state.workflow.deliver == "push" and not self.is_interrupted:
            push_open_delivery(context)
        context.journal.save_events(durable=True)
        if context.branches.is_shared:
            delete_shard_reports(context)
        if context.state.reuse.has_unsaved_changes:
            update_cache(context)
        try:
            if not self.is_interrupted:
                update_forge(context)
        finally:
            context.journal.save_events(durable=True)
            if context.branches.is_shared and any(task.transcripts for task in context.state.tasks):
                upload_transcripts(context)
        for warning in (
            *context.branches.deferred_reasons.values(),
            *context.branch_tracker.iter_closed_branch_warnings(context.state),
        ):
            context.listener.notice(warning)

    def _merge_delivery_if_due(self) -> bool:
        """With `deliver: merge`, try once to merge the open delivery. Return True if that changed the run."""
        context, state = self.context, self.context.state
        is_due = state.workflow.deliver == "merge" and state.terminal_status == "completed" and not self.is_interrupted
        if not (is_due and state.delivery and state.delivery.state == "open") or self._has_tried_merge:
            return False
        previous_seq, self._has_tried_merge = state.seq, True
        if try_merge_delivery(context):
            self._poll_changes()
        return context.state.seq != previous_seq

    def _build_stall_error(self) -> ZooError | None:
        reasons = dict.fromkeys(map(str, self.executor.stall_errors.values()))
        if not reasons:
            return None
        return Refused("\n".join([*reasons, f"Then resume with `zoo sync {self.context.run_id}`."]))

    @contextlib.contextmanager
    def _suppress_forge_errors(self) -> Iterator[None]:
        """Report a `ZooError` as a notice, so that an unreachable forge does not stop running tasks.

        A later poll or `_finalize_sync` tries again. `ConcurrentUpdateError` propagates.
        """
        try:
            with self._recover_from_refused_push():
                yield
        except ConcurrentUpdateError:
            raise
        except ZooError as error:
            self.context.listener.notice(str(error))
            self._next_poll_time = self.context.clock.monotonic() + self.context.forge.poll_interval_seconds
