"""Sending the conflicts between accepted work and people's commits on the result to the tasks that wrote the files."""

from collections import defaultdict

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.delivery import DeliveredContent
from gitflow_zoo.core.state.task_graph import Task
from gitflow_zoo.core.values import TreeEntry
from gitflow_zoo.engine.branches.output_merge import build_conflict_notes, rebase_outputs, select_conflict_sides
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.delivery.content import load_delivery, rebase_content
from gitflow_zoo.engine.delivery.file_writers import map_files_to_writers


def build_result_conflict_update(context: RunContext) -> ev.BaseUpdated | None:
    """Return the event that merges the result's conflicting files into their tasks' drafts, or None if no task can.

    The files then count as delivered in the result's version, so that the tasks' next versions replace them.
    """
    state, trees, delivery = context.state, context.trees, load_delivery(context)
    assert delivery and delivery.content
    base = context.objects.find_merge_base(delivery.head, state.plan.base) or state.plan.base
    delivered_tree, result_tree = (
        rebase_content(context, delivery.content, base).tree,
        trees.get_commit_tree(delivery.head),
    )
    writers_by_file = map_files_to_writers(context, default_paths=delivery.result_conflicts)
    entries_by_task: dict[Task, dict[str, TreeEntry]] = defaultdict(dict)
    for path in delivery.result_conflicts:
        if (task := writers_by_file.get(path)) and not state.has_final_result(task):
            entries_by_task[task][path] = trees.get_entry(result_tree, path)
    label = f"a commit on {delivery.branch}"
    tasks = {
        task.id: _merge_into_draft(context, task, delivered_tree, trees.edit_tree(delivered_tree, entries), label)
        for task, entries in entries_by_task.items()
    }
    result_entries = {path: entry for entries in entries_by_task.values() for path, entry in entries.items()}
    content = DeliveredContent(tree=trees.edit_tree(delivered_tree, result_entries), base=base)
    event = ev.BaseUpdated(
        base=state.plan.base,
        ancestor_tree=delivered_tree,
        main_head=state.main_head,
        tasks=tasks,
        delivered_content=content,
    )
    return event if tasks else None


def _merge_into_draft(
    context: RunContext, task: Task, delivered_tree: TreeEntry, edited_tree: TreeEntry, label: str
) -> ev.RebasedTask:
    """Return the draft of `task` with the person's changes: an agent gets markers, and a command gets an edit."""
    merge = rebase_outputs(context, task.outputs, delivered_tree, edited_tree, label)
    is_command = context.state.get_stage(task).kind == "command"
    return ev.RebasedTask(
        outcome="conflicted",
        outputs=select_conflict_sides(context, merge, "theirs") if is_command else merge.outputs,
        accepted_outputs=task.accepted_outputs,
        generated_outputs=task.generated_outputs if is_command else merge.outputs,
        notes=build_conflict_notes(context, merge.conflicts, [], label),
    )
