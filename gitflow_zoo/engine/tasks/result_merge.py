"""Merging an attempt's outputs with what the attempt did not start from: a newer base, and people's edits."""

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.state.task_graph import Task
from gitflow_zoo.core.values import ArtifactMap, Note
from gitflow_zoo.engine.branches.committed_outputs import find_output_problems
from gitflow_zoo.engine.branches.edit_merge import merge_edits
from gitflow_zoo.engine.branches.output_merge import (
    build_conflict_notes,
    rebase_outputs,
    replace_output_files,
    sanitize_paths,
    settle_partial_conflicts,
)
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.delivery.content import get_ancestor_tree


def rebase_attempt_outputs(
    context: RunContext, task: Task, outputs: ArtifactMap, base: str
) -> tuple[ArtifactMap, tuple[Note, ...]]:
    """Return `outputs`, which an attempt wrote on `base`, on the run's current base, and a note for each conflict."""
    old_tree = get_ancestor_tree(context, base, context.state.plan.base)
    merge = rebase_outputs(context, outputs, old_tree, context.base_tree)
    problems = [] if merge.conflicts or merge.outputs == outputs else find_output_problems(context, merge.outputs)
    is_command = context.state.get_stage(task).kind == "command"
    unmarked_entries = {path: conflict.ours for path, conflict in merge.conflicts.items() if is_command}
    notes = build_conflict_notes(context, merge.conflicts, problems)
    return replace_output_files(context, merge.outputs, unmarked_entries), notes


def rebase_saved_draft(context: RunContext, task: Task, event: ev.DraftSaved) -> None:
    """Move the draft in `event`, which the current attempt at `task` left unfinished, to the run's current base."""
    old_tree = get_ancestor_tree(context, task.attempt_base, context.state.plan.base)
    merge = rebase_outputs(context, event.draft, old_tree, context.base_tree)
    event.draft = settle_partial_conflicts(context, merge, task.outputs)
    event.omitted_paths += sanitize_paths(merge.conflicts)


def merge_previous_edits(context: RunContext, task: Task, event: ev.TaskFinished, artifact_names: list[str]) -> None:
    """Apply people's edits of the last draft of `task` to the artifacts `artifact_names` in the outputs of `event`."""
    unedited = {name: task.generated_outputs[name] for name in artifact_names if name in task.generated_outputs}
    outputs, event.edit_conflicts = merge_edits(context, unedited, task.outputs, event.outputs)
    if outputs != event.outputs:
        event.generated_outputs, event.outputs = event.outputs, outputs
