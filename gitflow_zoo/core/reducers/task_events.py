"""Reducers for task lifecycle events."""

from collections.abc import Callable, Iterable
from typing import Any

from msgspec.structs import replace

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.state.reuse_state import Retraction
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.core.state.task_graph import Task, TaskPhase, TaskStatus
from gitflow_zoo.core.values import AnsweredQuestion, ArtifactMap, TreeEntry, flatten_artifacts


def accept_task_outputs(state: State, task: Task, is_reconfirmed: bool = False) -> None:
    """Mark `task` as done and make its outputs the accepted ones. `is_reconfirmed` if it was only evaluated again."""
    task.is_blocked = any(state.tasks[name].is_blocked for name in _get_non_pipelined_dependencies(state, task))
    task.requires_review, task.rejection_count, task.human_review_reason = False, 0, None
    reason = "out of date: its inputs have changed since" if task.is_outdated else None
    state.tasks.set_status(task, "done", reason=reason)
    state.artifact_index.set_accepted_outputs(task, task.outputs)
    if state.get_stage(task).cache and not is_reconfirmed:
        state.reuse.unsaved_task_ids.add(task.id)


def retract_cached_result(state: State, task: Task) -> None:
    """Prevent later runs from reusing the last result of `task`, because it was sent back or denied."""
    if task.cache_key:
        was_stored = bool(task.reused_from) or task.outputs == task.accepted_outputs
        state.reuse.retractions.append(Retraction(task.stage, task.cache_key, task.outputs, was_stored))


def fail_or_skip_task(state: State, task: Task) -> None:
    """Mark the failed or denied `task` as failed or, if its review was denied with `on_deny: skip`, as skipped."""
    if task.result == "denied" and task.template_files is None and state.get_gate_rules(task.stage).on_deny == "skip":
        _skip_task(state, task, task.failure_reason, is_blocked=False)
    else:
        task.is_blocked = task.result == "denied" or not _is_failure_allowed(state, task)
        state.tasks.set_status(task, "failed", reason=task.failure_reason)
        _withdraw_failed_task(state, task)


def reopen_tasks(state: State, tasks: Iterable[Task]) -> None:
    """Invalidate `tasks` and their dependents, pause their stages again and clear the run's terminal status."""
    state.unpaused_stages -= state.tasks.invalidate_tasks(tasks)
    state.terminal_status = None


def resume_paused_task(state: State, task: Task) -> None:
    task.pause = None
    state.tasks.set_status(task, "pending", "due")


def discard_partial_outputs(task: Task) -> None:
    """Discard what unfinished attempts wrote, because people have changed or decided on the draft since."""
    task.partial_outputs, task.omitted_draft_paths, task.is_attempt_superseded = {}, (), True


def _get_non_pipelined_dependencies(state: State, task: Task) -> list[str]:
    stage = state.get_stage(task)
    return [name for name in stage.dependencies if name not in stage.pipelined_dependencies]


def mark_gate_dirty(state: State, task: Task) -> None:
    if state.get_stage(task).gate or state.get_stage(task).kind == "human":
        state.dirty_gates[state.get_gate_id(task)] = None


def _is_failure_allowed(state: State, task: Task) -> bool:
    """Return True if the run may go on without `task`.

    An expanded `foreach` parent fails only for an item that stops the run, and locked outputs cannot be withdrawn.
    """
    return state.get_stage(task).allow_failure and task.phase != "expanded" and not state.is_locked(task)


def _withdraw_failed_task(state: State, task: Task) -> None:
    """Take `task` out of its review and, if the run goes on without it, its earlier outputs out of the result."""
    mark_gate_dirty(state, task)
    if task.has_allowed_failure:
        state.artifact_index.set_accepted_outputs(task, {})


def _skip_task(state: State, task: Task, reason: str, is_blocked: bool) -> None:
    task.is_blocked = is_blocked
    state.tasks.set_status(task, "skipped", reason=reason)
    mark_gate_dirty(state, task)
    if not is_blocked:
        state.artifact_index.set_accepted_outputs(task, {})
        state.artifact_index.set_removed_paths(task.id, {})
    if state.get_stage(task).kind == "gate":
        _release_withheld_outputs(state, task)


def _release_withheld_outputs(state: State, gate_task: Task) -> None:
    """Queue for publication the outputs that were kept off the main branch for the skipped `gate_task`.

    An item releases only the outputs of its matching items.
    """
    stage = state.get_stage(gate_task)
    if gate_task.item is None:
        paths = (path for path, artifact in state.artifact_index.artifact_by_path.items() if artifact in stage.inputs)
        state.artifact_index.unpublished_paths.update((path, gate_task.stage) for path in paths)
        return
    for dependency in stage.pipelined_dependencies:
        if matching_item := state.tasks.items_by_stage[dependency].get(gate_task.item.name):
            withheld_outputs = {
                artifact: version
                for artifact, version in matching_item.accepted_outputs.items()
                if artifact in stage.inputs
            }
            state.artifact_index.mark_unpublished(withheld_outputs, gate_task.stage)


def _skip_foreach_items(state: State, parent: Task, is_blocked: bool) -> None:
    """If `parent` has no current list, skip its items, except those in doubt or unsafe to interrupt."""
    if not parent.has_current_items:
        for item in state.tasks.items_by_stage.get(parent.id, {}).values():
            if item.status != "in_doubt" and not state.tasks.is_unsafe_to_interrupt(item):
                _skip_task(state, item, f"{parent.id} has no list", is_blocked)


def _end_attempt(
    state: State, task: Task, status: TaskStatus, phase: TaskPhase = "", reason: str | None = None
) -> None:
    """Release the lease of `task` and set its status.

    A task that was invalidated during the attempt keeps its result but becomes pending instead, so that it is
    evaluated again before any dependent uses the result.
    """
    is_invalidated = task.is_stale or task.requires_rerun
    task.lease, task.is_stale = None, False
    state.tasks.set_status(task, *(("pending", "") if is_invalidated else (status, phase, reason)))


def _apply_stage_expanded(state: State, event: ev.StageExpanded) -> None:
    task_graph, parent = state.tasks, state.tasks[event.task]
    items_by_name = {item.name: item for item in event.items}
    for name, task in list(task_graph.items_by_stage[parent.id].items()):
        if name not in items_by_name:
            mark_gate_dirty(state, task)
            state.artifact_index.set_accepted_outputs(task, {})
            task_graph.remove_task(task)
    existing_tasks = task_graph.items_by_stage[parent.id]
    task_graph.items_by_stage[parent.id] = {
        name: existing_tasks.get(name) or task_graph.add_task(parent.id, item) for name, item in items_by_name.items()
    }
    for name, task in task_graph.items_by_stage[parent.id].items():
        if task.item and task.item.group != items_by_name[name].group:
            mark_gate_dirty(state, task)
        task.item = items_by_name[name]
        task_graph.dirty_tasks[task.id] = None
    task_graph.regroup_items(parent.id)
    state.artifact_index.set_removed_paths(parent.id, event.removed_paths)
    parent.has_current_items = True
    parent.non_list_digests = event.non_list_digests
    parent.is_blocked = False
    parent.result = None
    task_graph.set_status(parent, "running", "expanded")


def _apply_task_became_ready(state: State, event: ev.TaskBecameReady) -> None:
    task = state.tasks[event.task]
    task.is_resumable &= task.fingerprint == event.fingerprint and not task.requires_rerun
    has_same_originals = all(task.inputs.get(name) == event.inputs.get(name) for name in task.partial_outputs)
    if has_same_originals and task.partial_fingerprint == task.fingerprint:
        task.partial_fingerprint = event.fingerprint
    task.fingerprint, task.inputs = event.fingerprint, event.inputs
    task.is_blocked = False
    task.retry_at = None
    if task.pause and task.is_resumable:
        state.tasks.set_status(task, "pending", "paused", task.pause.reason)
    else:
        state.tasks.set_status(task, "pending", "due")


def _apply_task_result_reused(state: State, event: ev.TaskResultReused) -> None:
    task = state.tasks[event.task]
    task.fingerprint, task.is_outdated = task.result_fingerprint, event.outdated
    if task.result != "outputs":
        fail_or_skip_task(state, task)
    elif task.is_approved:
        accept_task_outputs(state, task, is_reconfirmed=True)
        if task.group_id:
            mark_gate_dirty(state, task)
    else:
        state.tasks.set_status(task, "running", "produced")


def _apply_task_skipped(state: State, event: ev.TaskSkipped) -> None:
    task = state.tasks[event.task]
    _skip_task(state, task, event.reason, event.blocked)
    _skip_foreach_items(state, task, event.blocked)


def _apply_task_started(state: State, event: ev.TaskStarted) -> None:
    task = state.tasks[event.task]
    if event.round != task.round:
        task.round, task.failed_attempt_count = event.round, 0
    task.lease, task.attempt_base = event.lease, state.plan.base
    task.shown_note_count = len(task.notes)
    task.result = task.retry_at = task.pause = None
    task.is_attempt_superseded = False
    task.cache_key, task.reused_from = event.cache_key, None
    task.requires_rerun = task.is_resumable = task.is_approved = task.is_outdated = False
    state.has_started_any_task = True
    state.unpaused_stages.add(task.stage)
    state.tasks.set_status(task, "running", "working")


def _apply_task_finished(state: State, event: ev.TaskFinished) -> None:
    task = state.tasks[event.task]
    stage = state.get_stage(task)
    task.outputs, task.draft_fingerprint, task.partial_outputs = event.outputs, task.fingerprint, {}
    if not event.is_edit:
        task.generated_outputs = event.generated_outputs or event.outputs
    unseen_conflicts = task.edit_conflicts if task.is_loop_rework or (task.imported and event.round == 1) else ()
    task.edit_conflicts = (*unseen_conflicts, *event.edit_conflicts)
    task.requires_review |= bool(task.edit_conflicts)
    task.summary, task.is_loop_rework = event.summary, False
    task.initial_summary = (event.answers and task.initial_summary) or event.summary
    task.dropped_paths, task.omitted_draft_paths = event.dropped, ()
    task.loop_failure_output = event.loop_failure_output
    task.posts = event.posts
    for record in event.posts:
        state.posts.setdefault(record.key, (task.id, record))
    task.answers, task.answered_note_count = event.answers, task.shown_note_count
    task.result, task.result_fingerprint = "outputs", task.fingerprint
    task.captured_output = task.failure_reason = ""
    task.human_review_reason = None
    task.template_files = event.outputs if stage.kind == "human" else None
    task.has_pending_loop_check = stage.loop is not None
    task.loop_iteration_count += 1
    state.artifact_index.register_output_paths(task)
    _end_attempt(state, task, "running", "produced")


def _apply_task_failed(state: State, event: ev.TaskFailed) -> None:
    task = state.tasks[event.task]
    task.failure_reason, task.captured_output = event.reason, event.captured_output
    if event.retry_at:
        task.failed_attempt_count += 1
        task.is_resumable = True
        task.retry_at = event.retry_at
        _end_attempt(state, task, "pending", "due", f"attempt {task.failed_attempt_count} failed: {event.reason}")
        return
    if task.status == "pending":
        task.requires_rerun = False
    elif not state.tasks.is_foreach_parent(task):
        task.result, task.result_fingerprint, task.loop_iteration_count = "failed", task.fingerprint, 0
    task.is_blocked = not _is_failure_allowed(state, task)
    _end_attempt(state, task, "failed", reason=event.reason)
    _withdraw_failed_task(state, task)
    _skip_foreach_items(state, task, task.is_blocked)


def _apply_task_interrupted(state: State, event: ev.TaskInterrupted) -> None:
    task = state.tasks[event.task]
    task.is_resumable = True
    _store_partial_outputs(task, event.draft)
    _end_attempt(state, task, "pending", "due", event.reason)


def _apply_draft_saved(state: State, event: ev.DraftSaved) -> None:
    _store_partial_outputs(state.tasks[event.task], event.draft)
    state.tasks[event.task].omitted_draft_paths = event.omitted_paths


def _store_partial_outputs(task: Task, draft: ArtifactMap) -> None:
    if draft and not task.is_attempt_superseded:
        task.partial_outputs, task.partial_fingerprint = draft, task.fingerprint


def _apply_task_paused(state: State, event: ev.TaskPaused) -> None:
    task = state.tasks[event.task]
    task.is_resumable, task.pause = True, event
    _end_attempt(state, task, "pending", "paused", event.reason)


def _apply_question_answered(state: State, event: ev.QuestionAnswered) -> None:
    task = state.tasks[event.task]
    if not (question := task.open_question):
        raise ValueError(f"{task.id} has no open question")
    task.answered_questions += (AnsweredQuestion(question=question, answer=event.text, by=event.by),)
    resume_paused_task(state, task)


def _apply_task_marked_in_doubt(state: State, event: ev.TaskMarkedInDoubt) -> None:
    task = state.tasks[event.task]
    task.lease = None
    state.tasks.set_status(task, "in_doubt", reason=event.reason)


def _apply_task_resolved(state: State, event: ev.TaskResolved) -> None:
    _apply_task_finished(state, ev.TaskFinished(task=event.task, round=state.tasks[event.task].round))


def _apply_loop_ended(state: State, event: ev.LoopEnded) -> None:
    task = state.tasks[event.task]
    task.has_pending_loop_check, task.loop_iteration_count = False, 0
    state.tasks.dirty_tasks[task.id] = None


def _apply_task_submitted(state: State, event: ev.TaskSubmitted) -> None:
    task = state.tasks[event.task]
    state.tasks.set_status(task, "waiting")
    state.dirty_gates[state.get_gate_id(task)] = None


def _apply_task_accepted(state: State, event: ev.TaskAccepted) -> None:
    task = state.tasks[event.task]
    accept_task_outputs(state, task)
    mark_gate_dirty(state, task)


def _apply_rework_requested(state: State, event: ev.ReworkRequested) -> None:
    targets = [state.tasks[task_id] for task_id in event.tasks]
    for task in targets:
        task.notes.extend(replace(note, round=task.round) for note in event.notes)
    if event.is_deferred:
        return
    origins = [state.tasks[task_id] for task_id in event.origin]
    for task in targets:
        if event.cause not in ("base_update", "conflict"):
            retract_cached_result(state, task)
        task.requires_rerun, task.is_loop_rework = not state.tasks.is_foreach_parent(task), event.cause == "loop"
        if event.cause == "edit":
            task.answered_note_count = _count_notes_answered_before_rework(state, task)
            task.generated_outputs = task.outputs
        elif event.cause in ("rerun", "base_update"):
            task.rejection_count = task.loop_iteration_count = 0
    if event.cause == "rejection":
        _transfer_reviewed_drafts(state, origins, targets)
    state.outdated_checks = [] if event.cause == "base_update" else state.outdated_checks
    state.has_merge_conflicts |= event.cause == "conflict"
    for task in origins:
        task.requires_review |= event.cause != "loop"
        task.requires_rerun |= event.cause == "loop" or state.get_stage(task).kind == "gate"
    reopen_tasks(state, [*targets, *origins])
    state.unpaused_stages.update(task.stage for task in targets)
    if state.workflow.pace == "step":
        origin_stages = {task.stage for task in origins}
        state.unpaused_stages.update(*map(state.tasks.get_ancestor_stages, origin_stages))


def _transfer_reviewed_drafts(state: State, origins: list[Task], targets: list[Task]) -> None:
    """Make the versions that reviewers saw at the gates of `origins` the drafts of `targets`.

    The edits made at a gate-only stage become edits of the task whose outputs it passed on. Any other difference is
    the work of a stage in between, and so is not an edit.
    """
    origins_by_path = {path: origin for origin in origins for path in flatten_artifacts(origin.outputs)}
    for task in targets:
        for name, path in [(name, path) for name, version in task.outputs.items() for path in version]:
            if (origin := origins_by_path.get(path, task)) is task:
                continue
            draft_entry, reviewed_entry = task.outputs[name][path], flatten_artifacts(origin.outputs)[path]
            is_passed_on = flatten_artifacts(origin.generated_outputs).get(path) == draft_entry
            if is_passed_on and state.get_stage(origin).kind == "gate":
                origin.generated_outputs = _replace_entry(origin.generated_outputs, name, path, reviewed_entry)
            elif task.generated_outputs.get(name, {}).get(path) == draft_entry:
                task.generated_outputs = _replace_entry(task.generated_outputs, name, path, reviewed_entry)
            else:
                continue
            if reviewed_entry != draft_entry:
                discard_partial_outputs(task)
            task.outputs = _replace_entry(task.outputs, name, path, reviewed_entry)


def _replace_entry(outputs: ArtifactMap, name: str, path: str, entry: TreeEntry) -> ArtifactMap:
    return outputs | {name: outputs.get(name, {}) | {path: entry}}


def _count_notes_answered_before_rework(state: State, task: Task) -> int:
    """Return the number of notes that `task` had answered before the rework that a manual edit superseded.

    Superseded rework answers no notes, however many rounds it took.
    """
    review = state.gates.get(state.get_gate_id(task))
    submission = review.submissions.get(task.id) if review else None
    reviewed_round = min(submission.round if submission else task.round, task.round - 1)
    earlier_note_count = sum(note.round < reviewed_round for note in task.notes)
    return min(earlier_note_count, max(task.answered_note_count - len(task.answers), 0))


def _apply_manual_edit_adopted(state: State, event: ev.ManualEditAdopted) -> None:
    state.artifact_index.mark_unpublished(event.outputs, "")
    if event.task is None:
        state.input_overrides |= event.outputs
        reader_stages = (
            name for name, stage in state.workflow.stages.items() if set(stage.inputs) & set(event.outputs)
        )
        reopen_tasks(state, (state.tasks[name] for name in reader_stages))
        return
    task = state.tasks[event.task]
    task.outputs, task.is_edited = task.outputs | event.outputs, True
    discard_partial_outputs(task)
    task.requires_rerun |= task.phase == "working"
    if state.get_stage(task).gate:
        task.is_approved, task.requires_review = False, True
    elif task.accepted_outputs and task.template_files is None:
        state.artifact_index.set_accepted_outputs(task, task.accepted_outputs | event.outputs)
    reopen_tasks(state, [task])


TASK_REDUCERS: dict[type[ev.Event], Callable[[State, Any], None]] = {
    ev.StageExpanded: _apply_stage_expanded,
    ev.TaskBecameReady: _apply_task_became_ready,
    ev.TaskResultReused: _apply_task_result_reused,
    ev.TaskSkipped: _apply_task_skipped,
    ev.TaskStarted: _apply_task_started,
    ev.TaskFinished: _apply_task_finished,
    ev.TaskFailed: _apply_task_failed,
    ev.TaskInterrupted: _apply_task_interrupted,
    ev.DraftSaved: _apply_draft_saved,
    ev.TaskPaused: _apply_task_paused,
    ev.QuestionAnswered: _apply_question_answered,
    ev.TaskMarkedInDoubt: _apply_task_marked_in_doubt,
    ev.TaskResolved: _apply_task_resolved,
    ev.LoopEnded: _apply_loop_ended,
    ev.TaskSubmitted: _apply_task_submitted,
    ev.TaskAccepted: _apply_task_accepted,
    ev.ReworkRequested: _apply_rework_requested,
    ev.ManualEditAdopted: _apply_manual_edit_adopted,
}
