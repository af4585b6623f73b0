"""Dispatching tasks to a job matrix, and collecting the shards' reports.

A report is a branch that anyone with push access can write, so none of its events is recorded verbatim. A report can
only state the results of the shard's own attempts, and those are validated like the results of local attempts.
"""

import re
from collections import Counter
from datetime import timedelta
from typing import TypedDict

from msgspec.structs import astuple, replace

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.rules.scheduler import build_interruption_event
from gitflow_zoo.core.rules.shard_assignment import (
    MAX_SHARD_LOSS_COUNT,
    SHARD_LOST_REASON,
    assign_tasks_to_shards,
    count_shard_losses,
    get_assigned_tasks_by_shard,
    get_shard_branch,
)
from gitflow_zoo.core.state.task_graph import Task
from gitflow_zoo.core.values import ArtifactMap, TreeEntry
from gitflow_zoo.engine.branches.committed_outputs import find_output_problems
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.input_resolver import InputResolver
from gitflow_zoo.engine.reuse.cache_keys import CacheKeyBuilder
from gitflow_zoo.engine.reviews.forge_updates import update_forge
from gitflow_zoo.engine.tasks.attempt import AttemptResult
from gitflow_zoo.engine.tasks.lifecycle import LEASE_GRACE_PERIOD, TaskLifecycle
from gitflow_zoo.errors import TaskError, ZooError
from gitflow_zoo.execution.job import JobOutcome
from gitflow_zoo.git.trees import DIRECTORY_MODE, EXECUTABLE_MODE, FILE_MODE, get_entry_oid, is_directory_entry
from gitflow_zoo.log import DebugLogger
from gitflow_zoo.storage import ledger

_logger = DebugLogger(__name__)


SHARD_START_WINDOW = timedelta(hours=6)
"""How long after dispatch a shard may still start an attempt. Its leases cover this window plus one attempt."""

_COMMIT_ID_PATTERN = re.compile("[0-9a-f]{40}")
_TREE_ENTRY_PATTERN = re.compile(rf"({DIRECTORY_MODE}|{FILE_MODE}|{EXECUTABLE_MODE}) [0-9a-f]{{40}}")


class MatrixJob(TypedDict):
    """One entry of the Actions job matrix. `labels` are the stage's runner labels, if it has any."""

    shard: str
    stage: str
    labels: tuple[str, ...] | None


def dispatch_shards(context: RunContext) -> list[MatrixJob]:
    """Record the ready tasks of sharded stages as started, and return the job matrix.

    No engine may work on the run until those jobs end.
    """
    state = context.state
    matrix, key_builder = [], CacheKeyBuilder(context, InputResolver(context))
    for shard_name, tasks in assign_tasks_to_shards(state):
        stage = state.get_stage(tasks[0])
        timeout = timedelta(seconds=stage.timeout or 0)
        expires_at = context.clock.now() + SHARD_START_WINDOW + timeout + LEASE_GRACE_PERIOD
        lease = ev.Lease(owner=context.lease_owner, expires_at=expires_at, shard=shard_name)
        _logger.debug("Run %s: shard %s gets %d tasks of %s", state.run, shard_name, len(tasks), tasks[0].stage)
        for task in tasks:
            cache_key = key_builder.build_key(task, task.fingerprint) if stage.cache else None
            context.journal.record_event(
                ev.TaskStarted(task=task.id, round=task.next_round, lease=lease, cache_key=cache_key)
            )
        matrix.append(MatrixJob(shard=shard_name, stage=tasks[0].stage, labels=stage.runs_on or None))
    context.journal.save_events(durable=True)
    try:
        update_forge(context)
    except ZooError as error:
        context.listener.notice(str(error))
    context.journal.save_events(durable=True)
    return matrix


def collect_shard_reports(context: RunContext, lifecycle: TaskLifecycle) -> None:
    """Import the reports of shards that have ended, and interrupt or fail the tasks that they left unfinished."""
    tasks_by_shard = get_assigned_tasks_by_shard(context.state)
    loss_counts = count_shard_losses(context.state) if tasks_by_shard else Counter()
    for shard_name, tasks in tasks_by_shard.items():
        importer = _ShardReportImporter(context, lifecycle, tasks)
        importer.import_report(shard_name)
        for task in (task for task in tasks if task.phase == "working"):
            if task.id in importer.started_task_ids and context.state.tasks.is_unsafe_to_interrupt(task):
                context.journal.record_event(build_interruption_event(context.state, task, SHARD_LOST_REASON))
            elif loss_counts[task.id] + 1 < MAX_SHARD_LOSS_COUNT:
                context.journal.record_event(ev.TaskInterrupted(task=task.id, reason=SHARD_LOST_REASON))
            else:
                reason = (
                    f"{SHARD_LOST_REASON} {MAX_SHARD_LOSS_COUNT} times; see the logs of the shards' jobs in Actions"
                )
                context.journal.record_event(ev.TaskFailed(task=task.id, reason=reason))


def delete_shard_reports(context: RunContext) -> None:
    """Delete the run's shard branches. Call this only after the collected results are in the pushed ledger."""
    prefix = get_shard_branch(context.run_id)
    if report_tips := {branch: tip for branch, tip in context.branches.tips.items() if branch.startswith(prefix)}:
        try:
            context.branches.delete_branches(report_tips)
        except ZooError as error:
            context.listener.notice(str(error))


class _ShardReportImporter:
    """Validate one shard's report, and record the results of its `tasks`."""

    def __init__(self, context: RunContext, lifecycle: TaskLifecycle, tasks: list[Task]) -> None:
        self.context, self.lifecycle = context, lifecycle
        self.tasks, self.lease = {task.id: task for task in tasks}, tasks[0].lease
        self.started_task_ids: set[str] = set()
        """The tasks that may have had side effects."""
        self._reported_objects: set[tuple[bool, str]] = set()
        """The Git objects that the report contains, as (is a directory, object id)."""

    def import_report(self, shard_name: str) -> None:
        try:
            events = self._read_events(shard_name)
        except ZooError as error:
            self.context.listener.notice(f"The report of shard {shard_name} cannot be used. {error}")
            self.started_task_ids.update(self.tasks)
            return
        # A shard without progress counts as lost regardless of its report, or it could be dispatched indefinitely.
        has_progress = any(isinstance(event, ev.UsageRecorded | ev.TaskFinished | ev.TaskFailed) for event in events)
        for event in events:
            if task := self.tasks.get(getattr(event, "task", "")):
                try:
                    self._import_event(task, event, has_progress)
                except TaskError as error:
                    reason = self.context.secret_filter.mask_text(str(error))
                    self.context.journal.record_event(ev.TaskFailed(task=task.id, reason=reason))

    def _read_events(self, shard_name: str) -> list[ev.AnyEvent]:
        context, trees = self.context, self.context.trees
        tip = context.branches.tips.get(get_shard_branch(context.run_id, shard_name))
        if tip is None:
            # Either the job never started or the branch was deleted, so assume that `once` tasks have started.
            self.started_task_ids.update(
                task_id for task_id, task in self.tasks.items() if context.state.get_stage(task).once
            )
            return []
        batches = ledger.read_batches(context.objects, tip)
        for batch in batches:
            entries = trees.list_entries(trees.get_entry(trees.get_commit_tree(batch.commit), "objects/")).values()
            self._reported_objects.update(
                (is_directory_entry(entry), get_entry_oid(entry))
                for entry in entries
                if _TREE_ENTRY_PATTERN.fullmatch(entry)
            )
        return list(ledger.decode_events(batches))

    def _import_event(self, task: Task, event: ev.AnyEvent, has_progress: bool) -> None:
        record_event = self.context.journal.record_event
        match event:
            case ev.UsageRecorded() if min(astuple(event.usage)) >= 0:
                record_event(ev.UsageRecorded(task=task.id, round=task.round, usage=event.usage, model=event.model))
            case ev.TranscriptStored() if _COMMIT_ID_PATTERN.fullmatch(event.commit):
                record_event(ev.TranscriptStored(task=task.id, round=task.round, commit=event.commit))
            case ev.TaskStarted():
                self.started_task_ids.add(task.id)
                if task.retry_at:
                    record_event(replace(event, round=task.round, lease=self.lease, cache_key=task.cache_key))
            case _ if task.phase == "working":
                self._import_outcome(task, event, has_progress)

    def _import_outcome(self, task: Task, event: ev.AnyEvent, has_progress: bool) -> None:
        record_event = self.context.journal.record_event
        match event:
            case ev.TaskFinished():
                outputs = self._filter_outputs(task, event.generated_outputs or event.outputs)
                outcome = JobOutcome(
                    status="ok" if event.loop_failure_output is None else "exited",
                    reason=event.loop_failure_output or "",
                    summary=event.summary,
                    answers=event.answers,
                )
                problems = find_output_problems(self.context, outputs)
                result = AttemptResult(outcome=outcome, outputs=outputs, problems=problems, dropped_paths=event.dropped)
                self.lifecycle.handle_attempt_result(task.id, result)
            case ev.TaskFailed() if event.retry_at:
                self.lifecycle.fail_task(task, event.reason, event.captured_output)
            case ev.TaskFailed():
                record_event(ev.TaskFailed(task=task.id, reason=event.reason, captured_output=event.captured_output))
            case ev.TaskInterrupted():
                self.started_task_ids.discard(task.id)
                if has_progress:
                    record_event(ev.TaskInterrupted(task=task.id, reason=event.reason))
            case ev.DraftSaved():
                self.lifecycle.save_draft(task, self._filter_outputs(task, event.draft), event.omitted_paths)
            case ev.TaskPaused():
                record_event(ev.TaskPaused(task=task.id, reason=event.reason, question=event.question))

    def _filter_outputs(self, task: Task, reported_outputs: ArtifactMap) -> ArtifactMap:
        """Return the entries of `reported_outputs` at the output paths of `task`, and discard all others."""
        job_builder = self.lifecycle.job_builder
        inputs = job_builder.input_resolver.resolve_inputs(task)
        variables = job_builder.input_resolver.build_variables(task, inputs, task.round)
        output_paths = job_builder.resolve_output_paths(task, variables)
        # Suggestions are applied at the previous draft's paths, even if a path contains the round number.
        previous_paths = {
            name: tuple(version)
            for name, version in task.outputs.items()
            if version.keys() == reported_outputs.get(name, {}).keys()
            and len(version) == len(output_paths.get(name, ()))
        }
        return {
            name: {path: self._sanitize_entry(reported_outputs.get(name, {}).get(path, "")) for path in paths}
            for name, paths in (output_paths | previous_paths).items()
        }

    def _sanitize_entry(self, entry: TreeEntry) -> TreeEntry:
        """Return `entry` if it is well-formed and the report contains its object, or else ""."""
        if not _TREE_ENTRY_PATTERN.fullmatch(entry):
            return ""
        return entry if (is_directory_entry(entry), get_entry_oid(entry)) in self._reported_objects else ""
