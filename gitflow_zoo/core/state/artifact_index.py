"""Track the required content of the run's main branch: for each path, the version of its latest accepted writer."""

from collections import defaultdict

from msgspec import Struct

from gitflow_zoo.core.state.task_graph import Task, TaskGraph
from gitflow_zoo.core.values import ArtifactMap, TreeEntry, iter_parent_directories


class AcceptedEntry(Struct, frozen=True):
    """The tree entry at one path of a task's accepted outputs."""

    task: Task
    artifact: str
    entry: TreeEntry


class ArtifactIndex:
    """An index of the tasks' outputs by path."""

    def __init__(self) -> None:
        self.accepted_by_path: dict[str, dict[str, AcceptedEntry]] = defaultdict(dict)
        """The accepted entries by path, then by task id."""
        self.artifact_by_path: dict[str, str] = {}
        """The artifact name of every path that a task has written, accepted or not."""
        self._writer_by_stage_and_path: dict[tuple[str, str], Task] = {}
        self.paths_by_directory: dict[str, set[str]] = defaultdict(set)
        """For each directory, the output paths below it."""
        self._removed_paths_by_stage: dict[str, dict[str, str]] = {}
        self.unpublished_paths: dict[str, str] = {}
        """The paths at which the main branch may be out of date, each with the stage that caused the change."""

    def register_output_paths(self, task: Task) -> None:
        for artifact, version in task.outputs.items():
            for path in version:
                self._writer_by_stage_and_path[task.stage, path] = task
                self._register_path(path, artifact)

    def _register_path(self, path: str, artifact: str) -> None:
        self.artifact_by_path[path] = artifact
        for directory in iter_parent_directories(path):
            self.paths_by_directory[directory].add(path)

    def set_removed_paths(self, stage_name: str, artifact_by_path: dict[str, str]) -> None:
        """Replace the paths that the stage deletes from the base, unless a task writes them."""
        previous_paths = self._removed_paths_by_stage.pop(stage_name, {})
        self.unpublished_paths.update(dict.fromkeys(previous_paths | artifact_by_path, stage_name))
        for path, artifact in artifact_by_path.items():
            self._removed_paths_by_stage[stage_name] = artifact_by_path
            self._register_path(path, artifact)

    def is_removed(self, path: str) -> bool:
        return any(path in paths for paths in self._removed_paths_by_stage.values())

    def find_conflicting_item(self, path: str, task: Task, task_graph: TaskGraph) -> Task | None:
        """Return another item of the stage of `task` whose current outputs include `path`, or None."""
        writer = self._writer_by_stage_and_path.get((task.stage, path), task)
        if writer is task or task_graph.get(writer.id) is not writer:
            return None
        return writer if writer.result_fingerprint == writer.fingerprint and writer.result == "outputs" else None

    def set_accepted_outputs(self, task: Task, outputs: ArtifactMap) -> None:
        """Replace the accepted outputs of `task` with `outputs`, and mark the old and new paths as unpublished."""
        self.mark_unpublished(task.accepted_outputs, task.stage)
        for version in task.accepted_outputs.values():
            for path in version:
                self.accepted_by_path[path].pop(task.id, None)
        task.accepted_outputs = outputs
        self.mark_unpublished(outputs, task.stage)
        for artifact, version in outputs.items():
            for path, entry in version.items():
                self.accepted_by_path[path][task.id] = AcceptedEntry(task, artifact, entry)

    def mark_unpublished(self, outputs: ArtifactMap, stage_name: str) -> None:
        self.unpublished_paths.update((path, stage_name) for version in outputs.values() for path in version)

    def get_visible_entry(self, path: str, task_graph: TaskGraph) -> AcceptedEntry | None:
        """Return the entry that the main branch must have at `path`, or None if it must match the base."""
        entries = self.accepted_by_path.get(path, {}).values()
        visible_entries = (entry for entry in entries if not _is_withheld_for_review(entry, task_graph))
        return max(visible_entries, key=lambda entry: task_graph.stage_indexes[entry.task.stage], default=None)


def _is_withheld_for_review(entry: AcceptedEntry, task_graph: TaskGraph) -> bool:
    """Return True if `entry` must stay off the main branch so that a downstream gate-only stage's review has a diff."""
    gate_task = (
        None if entry.task.is_approved else next(task_graph.iter_downstream_gates(entry.task, entry.artifact), None)
    )
    return gate_task is not None and (
        gate_task.status != "skipped" or gate_task.is_blocked or gate_task.result == "denied"
    )
