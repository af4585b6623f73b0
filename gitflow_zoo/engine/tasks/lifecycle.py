"""Starting tasks and agent reviews, and converting their results into events."""

from datetime import timedelta
from functools import cached_property, partial

from msgspec.structs import replace

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.rules.gate_lifecycle import format_agent_review_id, get_tasks_waiting_at_gate
from gitflow_zoo.core.rules.rejection_routing import build_rejection_events
from gitflow_zoo.core.rules.review_decisions import build_denial_event
from gitflow_zoo.core.rules.scheduler import build_interruption_event
from gitflow_zoo.core.signals import Signal
from gitflow_zoo.core.state.task_graph import Task
from gitflow_zoo.core.values import MAX_FAILURE_OUTPUT_CHARS, ArtifactMap, Note, NoteAnswer, flatten_artifacts
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.input_resolver import get_input_versions
from gitflow_zoo.engine.reviews.comment_processing import apply_open_suggestions, verify_note_answers
from gitflow_zoo.engine.tasks.attempt import AttemptResult
from gitflow_zoo.engine.tasks.job_builder import JobBuilder
from gitflow_zoo.engine.tasks.worker_pool import WorkerPool
from gitflow_zoo.errors import Refused, ZooError
from gitflow_zoo.spec.model import Stage
lazy from gitflow_zoo.engine.reuse.cache_keys import CacheKeyBuilder
lazy from gitflow_zoo.engine.tasks.agent_verdict import read_agent_verdict
lazy from gitflow_zoo.engine.tasks.human_templates import build_human_task_template
lazy from gitflow_zoo.engine.tasks.post_runner import PostRunner
lazy from gitflow_zoo.engine.tasks.result_merge import (
    merge_previous_edits,
    rebase_attempt_outputs,
    rebase_saved_draft,
)

LEASE_GRACE_PERIOD = timedelta(minutes=2)
"""Added to an attempt's timeout in its lease, to cover workspace setup and the push."""
DEFAULT_LEASE_SECONDS = 86_400
"""The duration of a lease for a stage that has no timeout."""
MAX_TASK_BACKOFF_SECONDS = 3600.0


class TaskLifecycle:
    """Submit attempts to the worker pool, and record their start and their result in the journal."""

    def __init__(self, context: RunContext, job_builder: JobBuilder, worker_pool: WorkerPool, lease_owner: str) -> None:
        self.context = context
        self.job_builder = job_builder
        self.worker_pool = worker_pool
        self.lease_owner = lease_owner
        self.recovered_results: dict[tuple[str, str, int], ev.TaskFinished] = {}
        """Results produced in this repository but missing from the ledger, by task id, fingerprint and round."""
        self.unmerged_result_events: list[ev.AnyEvent] = []
        """Results that could not be recorded because Git failed to merge them, as it does when the disk is full."""

    @cached_property
    def _key_builder(self) -> CacheKeyBuilder:
        return CacheKeyBuilder(self.context, self.job_builder.input_resolver)

    def start_task(self, task: Task, round: int) -> None:
        """Start `round` of `task`. Finish it immediately if it needs no worker, or else submit an attempt."""
        record_event, stage = self.context.journal.record_event, self.context.state.get_stage(task)
        if stage.post:
            PostRunner(self.context, self.job_builder.input_resolver, task, stage.post).run_task(
                round, self.lease_owner
            )
            return
        cache_key = self._key_builder.build_key(task, task.fingerprint) if stage.cache else None
        if finished_event := self._resolve_without_worker(task, round):
            record_event(ev.TaskStarted(task=task.id, round=round, cache_key=cache_key))
            self.finish_task(task, finished_event)
            return
        request = self.job_builder.build_task_request(task, round)
        lease, on_result = self._create_lease(stage), partial(self.handle_attempt_result, task.id)
        record_event(
            ev.TaskStarted(
                task=task.id,
                round=round,
                lease=lease,
                sandbox=request.sandbox.level,
                server_sandboxes=request.server_levels,
                cache_key=cache_key,
            )
        )
        self.worker_pool.submit_attempt(task.id, task.id, round, request, on_result, lease)

    def finish_task(self, task: Task, event: ev.TaskFinished) -> None:
        """Merge the outputs in `event` with a newer base and with people's edits, verify its answers, and record it."""
        try:
            self._record_merged_result(task, replace(event))
        except ZooError, OSError:
            ready_event = ev.TaskBecameReady(task=task.id, fingerprint=task.fingerprint, inputs=task.inputs)
            self.unmerged_result_events += [ready_event, event]
            raise

    def _record_merged_result(self, task: Task, event: ev.TaskFinished) -> None:
        context, state = self.context, self.context.state
        stage = state.get_stage(task)
        conflict_notes: tuple[Note, ...] = ()
        # A recovered event may have been merged before, with other edits.
        event.outputs, event.generated_outputs = event.generated_outputs or event.outputs, {}
        if (base := event.base or state.start_event.plan.base) != state.plan.base:
            event.outputs, conflict_notes = rebase_attempt_outputs(context, task, event.outputs, base)
        event.base = self._get_stored_base(state.plan.base)
        is_unchanged_gate = stage.kind == "gate" and task.result_fingerprint == task.fingerprint
        event.is_edit = is_unchanged_gate or event.outputs == apply_open_suggestions(context, task)
        if stage.merge_edits and not event.is_edit and task.outputs != task.generated_outputs:
            merge_previous_edits(context, task, event, self.job_builder.list_afresh_outputs(task))
        event.answers = verify_note_answers(context, task, event.outputs, event.answers)
        context.journal.record_event(event)
        if conflict_notes and stage.once:
            reason = "its outputs conflict with the new base, and it runs only once"
            context.journal.record_event(ev.TaskFailed(task=task.id, reason=reason))
        elif conflict_notes:
            rework = ev.ReworkRequested(tasks=(task.id,), cause="conflict", notes=conflict_notes, origin=(task.id,))
            context.journal.record_event(rework)

    def _get_stored_base(self, base: str) -> str | None:
        """Return the value of `TaskFinished.base` for the commit `base`."""
        return None if base == self.context.state.start_event.plan.base else base

    def start_agent_review(self, gate: str, tasks: list[Task]) -> None:
        """Submit an attempt in which the approving agent of `gate` reviews the outputs of `tasks`."""
        request = self.job_builder.build_agent_review_request(gate, tasks)
        lease = self._create_lease(Stage(kind="agent"))
        self.context.journal.record_event(
            ev.AgentReviewStarted(
                gate=gate, lease=lease, sandbox=request.sandbox.level, server_sandboxes=request.server_levels
            )
        )
        reviewed_outputs = {task.id: (task.round, task.outputs) for task in tasks}
        round = max(task.round for task in tasks)
        on_result = partial(self._handle_agent_review_result, gate, reviewed_outputs)
        self.worker_pool.submit_attempt(format_agent_review_id(gate), gate, round, request, on_result, lease)

    def _create_lease(self, stage: Stage) -> ev.Lease:
        # The timeout applies to `prepare` and to the task separately.
        duration = (
            timedelta(seconds=stage.timeout or DEFAULT_LEASE_SECONDS) * (2 if stage.prepare else 1) + LEASE_GRACE_PERIOD
        )
        return ev.Lease(owner=self.lease_owner, expires_at=self.context.clock.now() + duration)

    def _resolve_without_worker(self, task: Task, round: int) -> ev.TaskFinished | None:
        """Return the result of `task` if it needs no worker, or else None.

        That applies to a recovered result, a human stage, notes that are all applicable suggestions, and a gate stage.
        """
        create_event = partial(
            ev.TaskFinished, task=task.id, round=round, base=self._get_stored_base(self.context.state.plan.base)
        )
        stage_kind = self.context.state.get_stage(task).kind
        recovered_event = self.recovered_results.pop((task.id, task.fingerprint, round), None)
        if recovered_event and len(recovered_event.answers) == len(task.notes) - task.answered_note_count:
            return recovered_event
        if stage_kind == "human":
            template_files, prompt = build_human_task_template(self.job_builder, task, round)
            return create_event(outputs=template_files, summary=prompt)
        if outputs := apply_open_suggestions(self.context, task):
            note_numbers = range(task.answered_note_count + 1, len(task.notes) + 1)
            answers = tuple(
                NoteAnswer(note=number, outcome="done", text="Applied as suggested.") for number in note_numbers
            )
            return create_event(outputs=outputs, summary="The suggestions were applied as written.", answers=answers)
        if stage_kind == "gate":
            if task.result_fingerprint == task.fingerprint:
                return create_event(outputs=task.outputs)
            return create_event(outputs=get_input_versions(self.job_builder.input_resolver.resolve_inputs(task)))
        return None

    def handle_attempt_result(self, task_id: str, result: AttemptResult) -> None:
        """Record the task as finished, failed or interrupted. Raise `ZooError` if a full disk prevented its start."""
        state, record_event, outcome = self.context.state, self.context.journal.record_event, result.outcome
        task = state.tasks[task_id]
        loop = state.get_stage(task).loop
        # In a loop without `until`, a non-zero exit status is the loop's condition, not a task failure.
        is_loop_failure = (
            outcome.status == "exited" and loop is not None and loop.until is None and not result.has_leaked_secret
        )
        if result.is_disk_full:
            record_event(ev.TaskInterrupted(task=task_id, reason="the disk was full"))
            raise ZooError(
                f"{task_id} could not start: {outcome.reason}. Free disk space, then run `zoo sync {state.run}`."
            )
        has_ended_normally = outcome.status == "ok" or is_loop_failure
        output_error = self._find_output_error(task, result, is_loop_failure) if has_ended_normally else None
        if (result.has_changes or result.refused_paths) and (output_error or not has_ended_normally):
            self.save_draft(task, result.outputs, result.refused_paths)
        if outcome.status == "stopped":
            record_event(build_interruption_event(state, task, "it was stopped"))
        elif outcome.status == "budget":
            record_event(ev.TaskInterrupted(task=task_id, reason="the budget is spent"))
        elif outcome.status == "paused":
            record_event(ev.TaskPaused(task=task_id, reason=outcome.reason, question=outcome.question))
        elif output_error or not has_ended_normally:
            self.fail_task(task, output_error or outcome.reason, outcome.process_output)
        else:
            event = ev.TaskFinished(
                task=task_id,
                round=task.round,
                outputs=_drop_missing_outputs(result.outputs),
                summary=outcome.summary,
                answers=outcome.answers,
                dropped=result.dropped_paths,
                base=self._get_stored_base(task.attempt_base),
                loop_failure_output=(outcome.process_output or outcome.reason) if is_loop_failure else None,
            )
            self.finish_task(task, event)

    def save_draft(self, task: Task, outputs: ArtifactMap, omitted_paths: tuple[str, ...]) -> None:
        """Keep what an agent wrote in the current attempt at `task`, which ends without a result."""
        state = self.context.state
        event = ev.DraftSaved(task=task.id, draft=_drop_missing_outputs(outputs), omitted_paths=omitted_paths)
        if not (event.draft or omitted_paths) or state.get_stage(task).kind != "agent":
            return
        if task.attempt_base != state.plan.base:
            rebase_saved_draft(self.context, task, event)
        self.context.journal.record_event(event)

    def _find_output_error(self, task: Task, result: AttemptResult, is_loop_failure: bool) -> str | None:
        """Return why the outputs in `result` are invalid, or None. Skip outputs that no dependent task will read."""
        state = self.context.state
        loop = state.get_stage(task).loop
        if is_loop_failure and loop and (task.loop_iteration_count + 1 < loop.max or loop.on_max == "fail"):
            return None
        for path in flatten_artifacts(result.outputs) if task.item else ():
            if conflicting_task := state.artifact_index.find_conflicting_item(path, task, state.tasks):
                return f"{path} is also the path of {conflicting_task.id}; put `key` in the artifact's path"
        return "; ".join(result.problems) or None

    def fail_task(self, task: Task, reason: str, process_output: str) -> None:
        """Record a failed attempt. If `task` has retries left, schedule one with exponential backoff."""
        stage = self.context.state.get_stage(task)
        backoff_seconds = stage.backoff * 2 ** min(task.failed_attempt_count, 40)
        delay_seconds = min(backoff_seconds, max(MAX_TASK_BACKOFF_SECONDS, stage.backoff))
        is_deterministic = stage.kind == "agent" and self.context.state.start_event.fixtures is not None
        can_retry = task.failed_attempt_count < stage.retries and not is_deterministic
        retry_at = self.context.clock.now() + timedelta(seconds=delay_seconds) if can_retry else None
        captured_output = process_output[-MAX_FAILURE_OUTPUT_CHARS:]
        self.context.journal.record_event(
            ev.TaskFailed(task=task.id, reason=reason, captured_output=captured_output, retry_at=retry_at)
        )

    def _handle_agent_review_result(
        self, gate: str, reviewed_outputs: dict[str, tuple[int, ArtifactMap]], result: AttemptResult
    ) -> None:
        """Record the agent's verdict, unless it was interrupted or `reviewed_outputs` are out of date."""
        state, record_event = self.context.state, self.context.journal.record_event
        tasks = get_tasks_waiting_at_gate(state, gate)
        is_interrupted = result.outcome.status in ("stopped", "budget")
        if is_interrupted or reviewed_outputs != {task.id: (task.round, task.outputs) for task in tasks}:
            record_event(ev.AgentReviewStopped(gate=gate))
            return
        try:
            for event in self._build_verdict_events(gate, tasks, result):
                record_event(event)
        except Refused as error:
            record_event(ev.AgentReviewStopped(gate=gate, reason=f"the approving agent could not decide: {error}"))

    def _build_verdict_events(self, gate: str, tasks: list[Task], result: AttemptResult) -> list[ev.AnyEvent]:
        """Return the events that apply the verdict in `result`. Raise `Refused` if it has no valid verdict."""
        state, verdict = self.context.state, read_agent_verdict(self.context.trees, result)
        role = state.get_gate_rules(tasks[0].stage).approver or ""
        signal = Signal(id="", kind=verdict.decision, by=role, time=self.context.clock.now(), text=verdict.notes)
        if verdict.decision == "reject":
            return list(build_rejection_events(state, gate, tasks, signal))
        if verdict.decision == "deny":
            return [build_denial_event(gate, tasks, signal, None)]
        outputs, inputs = {task.id: task.outputs for task in tasks}, {task.id: task.inputs for task in tasks}
        return [ev.GateApproved(gate=gate, method="agent", by=role, text=verdict.notes, outputs=outputs, inputs=inputs)]


def _drop_missing_outputs(outputs: ArtifactMap) -> ArtifactMap:
    """Return `outputs` without empty entries, and without artifacts that have no other entries."""
    return {
        name: existing_entries
        for name, version in outputs.items()
        if (existing_entries := {path: entry for path, entry in version.items() if entry})
    }
