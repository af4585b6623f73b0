"""Decide whether to adopt or revert a commit to the run's main branch that did not pass through a gate."""

from collections.abc import Iterator

from msgspec import Struct

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.core.state.task_graph import Task
from gitflow_zoo.core.values import ArtifactMap, flatten_artifacts


class ManualEdit(Struct):
    """The changes that an external commit made to one task's outputs or to the run's inputs."""

    task: Task | None
    """The task whose outputs were changed. None for an artifact that the run reads from the base."""
    outputs: ArtifactMap
    """The complete new version of each changed artifact."""
    validation_errors: list[str]
    commit: str
    by: str


def map_paths_to_owner_tasks(state: State) -> dict[str, Task]:
    """Return, for each path that a task has written, the task that a manual edit of the path is attributed to."""
    owners_by_path: dict[str, Task] = {}
    for task in state.tasks.list_with_waiting_stages_last():
        is_visible = task.status == "waiting" or bool(task.accepted_outputs)
        for path in flatten_artifacts(task.accepted_outputs) | flatten_artifacts(task.outputs):
            if is_visible or path not in owners_by_path:
                owners_by_path[path] = task
    return owners_by_path


def adopt_or_revert_edit(state: State, edit: ManualEdit) -> Iterator[ev.ManualEditAdopted | ev.ManualEditReverted]:
    """Yield the event that adopts `edit` or the one that reverts it.

    An edit that must pass a gate gets both: it becomes the task's draft and is removed from the main branch.
    """
    task, paths = edit.task, tuple(flatten_artifacts(edit.outputs))

    def build_revert_event(reason: str) -> ev.ManualEditReverted:
        return ev.ManualEditReverted(paths=paths, reason=reason, commit=edit.commit, by=edit.by)

    if task and state.is_locked(task):
        yield build_revert_event(f"{task.id} is locked")
    elif edit.validation_errors:
        yield build_revert_event("; ".join(edit.validation_errors))
    elif task and all(task.outputs.get(name) == version for name, version in edit.outputs.items()):
        yield build_revert_event(f"that version of {task.id} waits for its gate")
    elif task and (task.status in ("failed", "skipped") or not (task.accepted_outputs or task.status == "waiting")):
        yield build_revert_event(f"{task.id} is {task.status}")
    else:
        requires_gate = task and (state.get_stage(task).gate or task.template_files is not None)
        yield ev.ManualEditAdopted(task=task.id if task else None, outputs=edit.outputs, commit=edit.commit, by=edit.by)
        if task and requires_gate:
            yield build_revert_event(f"the edit goes to the gate of {task.id} first")
