"""Attribution of delivered files to the tasks that wrote them."""

from collections.abc import Iterable

from gitflow_zoo.core.state.task_graph import Task
from gitflow_zoo.core.values import TreeEntry, find_covering_path
from gitflow_zoo.engine.context import RunContext


def map_files_to_writers(context: RunContext, default_paths: Iterable[str] = ()) -> dict[str, Task]:
    """Return, for each file that a delivered artifact changes, the last task that changed it and did not pass it on.

    Each of `default_paths` that no task changes gets the last task whose outputs cover it, if there is one.
    """
    state, trees = context.state, context.trees
    entries_by_path: dict[str, TreeEntry] = {}
    writers_by_file: dict[str, Task] = {}
    writers_by_output: dict[str, Task] = {}
    for task in state.tasks:
        delivered_versions = (
            version
            for name, version in task.accepted_outputs.items()
            if (artifact := state.workflow.artifacts.get(name)) and artifact.deliver
        )
        for path, entry in (item for version in delivered_versions for item in version.items()):
            if path not in entries_by_path:
                entries_by_path[path] = context.artifact_tree.extract_artifact(context.base_tree, path)
            if state.get_stage(task).kind != "gate":
                writers_by_output[path] = task
                changes = trees.diff_entries(entries_by_path[path], entry, path)
                writers_by_file |= {file_path: task for file_path, _, _ in changes}
            entries_by_path[path] = entry
    covering_paths = {path: find_covering_path(path, writers_by_output) for path in default_paths}
    return {
        path: writers_by_output[covering] for path, covering in covering_paths.items() if covering
    } | writers_by_file


def list_last_writers(context: RunContext, writers_by_file: dict[str, Task]) -> list[Task]:
    """Return the tasks in `writers_by_file` that belong to the latest stage among them."""
    writers = list(dict.fromkeys(writers_by_file.values()))
    last_stage = max((task.stage for task in writers), key=context.state.tasks.stage_indexes.__getitem__, default=None)
    return [task for task in writers if task.stage == last_stage]
