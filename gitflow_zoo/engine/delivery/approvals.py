"""Whether people have approved every change of a delivery."""

from gitflow_zoo.core.delivery import DeliveredContent
from gitflow_zoo.core.rules.input_sources import find_input_writers
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.core.state.task_graph import Task
from gitflow_zoo.core.values import TreeEntry
from gitflow_zoo.engine.context import RunContext


def find_unapproved_path(context: RunContext, content: DeliveredContent) -> str | None:
    """Return a path whose change in `content` no person approved at a gate, or None."""
    state, base_tree = context.state, context.trees.get_commit_tree(content.base)
    approved_changes: set[tuple[str, TreeEntry]] = set()
    for task in sorted(state.tasks, key=lambda task: state.tasks.stage_indexes[task.stage]):
        if not (task.is_approved and task.approval_citation and task.approval_citation.is_human):
            continue
        for name in task.accepted_outputs:
            hidden_paths = {
                change[0]
                for writer in _list_hidden_writers(state, task, name)
                for change in _list_changes(context, base_tree, writer, name)
                if change not in approved_changes
            }
            changes = _list_changes(context, base_tree, task, name)
            approved_changes.update(change for change in changes if change[0] not in hidden_paths)
    all_changes = context.trees.diff_entries(base_tree, content.tree)
    return next((path for path, _, entry in all_changes if (path, entry) not in approved_changes), None)


def _list_hidden_writers(state: State, task: Task, artifact: str) -> list[Task]:
    """Return the earlier writers of `artifact`. The gate of `task` shows only the changes of the last one."""
    writers = find_input_writers(state, task, artifact)
    if not isinstance(writers, list):
        return []
    if state.get_stage(task).kind != "gate":
        return writers
    return [earlier for writer in writers for earlier in _list_hidden_writers(state, writer, artifact)]


def _list_changes(context: RunContext, base_tree: TreeEntry, task: Task, artifact: str) -> list[tuple[str, TreeEntry]]:
    """Return the path and the entry of each file in which the accepted `artifact` of `task` differs from the base."""
    return [
        (file_path, new_entry)
        for path, entry in task.accepted_outputs[artifact].items()
        for file_path, _, new_entry in context.trees.diff_entries(
            context.artifact_tree.extract_artifact(base_tree, path), entry, path
        )
    ]
