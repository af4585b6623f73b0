"""Execution of the events and effects that the rules produce."""

import contextlib
from collections.abc import Iterable, Mapping
from functools import cached_property

from gitflow_zoo.core import effects
from gitflow_zoo.core import events as ev
from gitflow_zoo.core.reducers.transient_state import clear_dirty_gate, clear_dirty_tasks
from gitflow_zoo.core.state.task_graph import Task
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.input_resolver import InputResolver
from gitflow_zoo.engine.tasks.evaluator import TaskEvaluator
from gitflow_zoo.engine.tasks.job_builder import JobBuilder
from gitflow_zoo.engine.tasks.job_runner import run_setup_script
from gitflow_zoo.engine.tasks.lifecycle import TaskLifecycle
from gitflow_zoo.engine.tasks.worker_pool import WorkerPool
from gitflow_zoo.errors import Refused, TaskError, ZooError
from gitflow_zoo.log import DebugLogger
from gitflow_zoo.storage.run_branches import ConcurrentUpdateError
lazy from gitflow_zoo.engine.audit import ApprovalAuditor
lazy from gitflow_zoo.engine.base_updates.update_requests import handle_update_signal
lazy from gitflow_zoo.engine.branches.external_commits import import_main_commits, merge_approved_gate
lazy from gitflow_zoo.engine.branches.gate_branch import commit_gate_round, import_gate_commits
lazy from gitflow_zoo.engine.delivery.lifecycle import record_delivery_outcome, refresh_delivery
lazy from gitflow_zoo.engine.experiments.fork_importer import ForkImporter
lazy from gitflow_zoo.engine.reuse.cache_reader import CacheReader
lazy from gitflow_zoo.engine.reuse.previous_run import record_previous_run
lazy from gitflow_zoo.engine.reviews.approver_updates import build_approver_events
lazy from gitflow_zoo.engine.sweep_schedule import enable_sweep

_logger = DebugLogger(__name__)


_TaskEffect = effects.EvaluateTask | effects.EvaluateLoopCondition | effects.EvaluateGateCondition | effects.StartTask


class EffectExecutor:
    """Records events and dispatches each effect to the component that performs its I/O."""

    def __init__(
        self, context: RunContext, worker_pool: WorkerPool, environ: Mapping[str, str], is_shard: bool = False
    ) -> None:
        self.context = context
        input_resolver = InputResolver(context)
        self.evaluator = TaskEvaluator(context, input_resolver)
        self.job_builder = JobBuilder(context, input_resolver, environ)
        self.lifecycle = TaskLifecycle(context, self.job_builder, worker_pool, context.lease_owner)
        self.stall_errors: dict[str, Refused] = {}
        """Why a stage or gate cannot start on this machine, by id. It stays ready for an engine that can start it."""
        self._auditor: ApprovalAuditor | None = None
        # The engine that assigned a shard's tasks has enabled the sweep for them.
        self._should_enable_sweep = context.state.has_hosted_forge and not is_shard

    def execute_effects(self, events_and_effects: Iterable[effects.EventOrEffect]) -> None:
        for step in events_and_effects:
            if self._should_enable_sweep and isinstance(step, effects.StartTask | effects.StartAgentReview):
                # The sweep resumes the run if this process dies.
                self._should_enable_sweep = False
                enable_sweep(self.context.run_repository, self.context.state)
            if isinstance(step, ev.Event):
                self.context.journal.record_event(step)
            elif isinstance(step, effects.ClearDirtyTasks):
                clear_dirty_tasks(self.context.state)
            elif isinstance(step, effects.ClearDirtyGate):
                clear_dirty_gate(self.context.state, step.gate)
            elif isinstance(step, _TaskEffect):
                self._execute_task_effect(step)
            else:
                self._execute_gate_or_run_effect(step)

    def check_delivery(self) -> None:
        """Record the current state of the run's delivery, if it has one, and deliver a completed run's new work."""
        if self.context.state.delivery:
            refresh_delivery(self.context, should_deliver=self.context.state.terminal_status == "completed")

    def run_setup_script(self) -> str | None:
        """Run the `setup` script of zoo.yml, if there is one. Return an error message if it fails."""
        if script := self.job_builder.catalog.setup:
            self.context.branches.fetch_history()
            root, emit_output = self.context.store.repo.root, self.context.listener.output
            outcome = run_setup_script(script, root, self.job_builder.environ, lambda text: emit_output("setup", text))
            if outcome.status != "ok":
                return f"The `setup` of zoo.yml failed: {outcome.reason}"
        return None

    def _execute_task_effect(self, effect: _TaskEffect) -> None:
        record_event, task = self.context.journal.record_event, effect.task
        _logger.debug("Run %s: effect %s (%s)", self.context.run_id, type(effect).__name__, task.id)
        if self.context.state.workflow.reads_previous_run and not self.context.state.reuse.previous_run_event:
            record_previous_run(self.context)
        try:
            match effect:
                case effects.EvaluateTask():
                    self._evaluate_task(task)
                case effects.EvaluateLoopCondition():
                    record_event(self.evaluator.evaluate_loop_condition(task))
                case effects.EvaluateGateCondition():
                    record_event(self.evaluator.evaluate_gate_condition(task))
                case effects.StartTask():
                    self._verify_upstream_approvals(task)
                    self.lifecycle.start_task(task, effect.round)
        except TaskError as error:
            record_event(ev.TaskFailed(task=task.id, reason=self.context.secret_filter.mask_text(str(error))))
        except Refused as error:
            self.stall_errors[task.stage] = error

    @cached_property
    def _cache_reader(self) -> CacheReader:
        return CacheReader(self.context, self.evaluator.input_resolver)

    @cached_property
    def _fork_importer(self) -> ForkImporter:
        return ForkImporter(self.context, self.evaluator.input_resolver)

    def _evaluate_task(self, task: Task) -> None:
        """Record the evaluation of `task`, with what the cache or the source of a fork has for it."""
        state, events = self.context.state, [self.evaluator.evaluate_task(task)]
        if state.start_event.forked_from:
            events = self._fork_importer.extend_evaluation(task, events[0])
        elif state.get_stage(task).cache and not (state.start_event.ignores_cache or state.start_event.is_experiment):
            events = self._cache_reader.extend_evaluation(task, events[0])
        for event in events:
            self.context.journal.record_event(event)

    def _execute_gate_or_run_effect(self, effect: effects.Effect) -> None:
        context = self.context
        _logger.debug("Run %s: effect %s", context.run_id, type(effect).__name__)
        match effect:
            case effects.UpdateGateBranch():
                self._update_gate_branch(effect)
            case effects.ResolveApprovers():
                self.execute_effects(build_approver_events(context, effect.reviews, effect.signals))
            case effects.StartAgentReview():
                try:
                    self.lifecycle.start_agent_review(effect.gate, effect.tasks)
                except Refused as error:
                    self.stall_errors[effect.gate] = error
            case effects.ImportGateEdits():
                import_gate_commits(context, effect.review)
            case effects.ImportMainBranchEdits():
                import_main_commits(context)
            case effects.MergeGateBranch():
                merge_approved_gate(context, effect.review)
            case effects.UpdateRunBase():
                self.check_delivery()
                handle_update_signal(context, effect.signal, effect.rerun_task_ids)
            case effects.RecordDeliveryOutcome():
                record_delivery_outcome(context, effect.signal)
            case effects.DeliverResult():
                context.base_branch_tips.clear()
                refresh_delivery(context, should_deliver=True)

    def _update_gate_branch(self, effect: effects.UpdateGateBranch) -> None:
        """Commit the gate's next round, if it has one, and look up who must be asked to review it."""
        state = self.context.state
        self._fetch_before_next_round(effect.gate)
        previous_seq = state.seq
        commit_gate_round(self.context, effect.gate, effect.tasks)
        if state.seq != previous_seq and state.workflow.has_external_approvers:
            self.execute_effects(build_approver_events(self.context, [state.gates[effect.gate]]))

    def _fetch_before_next_round(self, gate_id: str) -> None:
        """Fetch, because a user may have pushed to or merged the gate's branch during the rework.

        Raise `ConcurrentUpdateError` if the fetch changes the external commits on the run's main branch.
        """
        context = self.context
        if context.branches.is_shared and gate_id in context.state.gates:
            previous_commit = context.branch_tracker.find_external_main_commit(context.state)
            with contextlib.suppress(ZooError):
                context.branches.fetch_tips()
            if context.branch_tracker.find_external_main_commit(context.state) != previous_commit:
                raise ConcurrentUpdateError.for_run(context.run_id)

    def _verify_upstream_approvals(self, task: Task) -> None:
        """Raise `TaskError` if `task` is irreversible (`once` or `post`) and an upstream approval fails the audit.

        Anyone with push access can write a shared ledger, so the forge must confirm the approvals in it.
        """
        state = self.context.state
        stage = state.get_stage(task)
        if not ((stage.once or stage.post) and self.context.branches.is_shared):
            return
        if self._auditor is None or self._auditor.audited_state is not state:
            self._auditor = ApprovalAuditor(self.context)
        if violations := self._auditor.find_violations(self.context.forge, state.tasks.get_ancestor_stages(task.stage)):
            raise TaskError(f"it cannot be undone, so it was not started: {violations[0]}")
