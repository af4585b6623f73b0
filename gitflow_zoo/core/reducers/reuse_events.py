"""Reducers for the events that connect a run with earlier runs."""

from collections.abc import Callable
from typing import Any

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.reducers.task_events import accept_task_outputs, mark_gate_dirty
from gitflow_zoo.core.state.run_state import State


def _apply_result_imported(state: State, event: ev.ResultImported) -> None:
    task = state.tasks[event.task]
    task.imported = event
    task.outputs, task.generated_outputs = event.outputs, event.generated_outputs or event.outputs
    task.notes, task.answered_questions = list(event.notes), event.answered_questions
    task.shown_note_count = task.answered_note_count = len(event.notes)
    if state.get_stage(task).has_author:
        task.notes += event.conflicts
    else:
        task.edit_conflicts, task.requires_review = event.conflicts, bool(event.conflicts)
    state.artifact_index.register_output_paths(task)
    if event.approval:
        state.reuse.cited_run_ids.add(event.approval.run)
    state.artifact_index.set_accepted_outputs(task, (event.approved_outputs or event.outputs) if event.approval else {})
    if event.is_draft:
        # A draft of an input that an upstream task wrote lacks that task's changes, so it cannot replace the input.
        stage = state.get_stage(task)
        has_upstream_input = any(name in stage.inputs and name in stage.sources for name in stage.outputs)
        task.draft_fingerprint = "" if has_upstream_input else task.fingerprint
        return
    task.round, task.cache_key, task.reused_from = 1, event.cache_key, event.source_run
    task.result, task.result_fingerprint, task.draft_fingerprint = "outputs", task.fingerprint, task.fingerprint
    task.summary = task.initial_summary = event.summary
    if event.is_approved:
        task.is_approved, task.approval_citation = True, event.approval
        accept_task_outputs(state, task)
        mark_gate_dirty(state, task)
    else:
        state.tasks.set_status(task, "running", "produced")


def _apply_cache_updated(state: State, event: ev.CacheUpdated) -> None:
    reuse = state.reuse
    reuse.unsaved_task_ids = {
        task_id for task_id in reuse.unsaved_task_ids if (task := state.tasks.get(task_id)) and task.status != "done"
    }
    reuse.retractions, reuse.is_merge_unsaved, reuse.is_completion_unsaved = [], False, False


def _apply_previous_run_resolved(state: State, event: ev.PreviousRunResolved) -> None:
    state.reuse.previous_run_event = event


REUSE_REDUCERS: dict[type[ev.Event], Callable[[State, Any], None]] = {
    ev.ResultImported: _apply_result_imported,
    ev.CacheUpdated: _apply_cache_updated,
    ev.PreviousRunResolved: _apply_previous_run_resolved,
}
