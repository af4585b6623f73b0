"""Read-only operations on a run's artifacts: list, export and diff."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from gitflow_zoo.core.rules.run_commands import find_task
from gitflow_zoo.core.state.run_state import GateReview
from gitflow_zoo.core.state.task_graph import Task
from gitflow_zoo.core.values import ArtifactMap, flatten_artifacts
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.errors import Refused
from gitflow_zoo.git.trees import EXECUTABLE_MODE, get_entry_mode
from gitflow_zoo.workspace.filesystem import write_tree_files
lazy from gitflow_zoo.engine.artifact_diff import diff_artifact_versions
lazy from gitflow_zoo.engine.branches.committed_outputs import read_outputs_from_commit
lazy from gitflow_zoo.engine.branches.gate_edits import list_edits_outside_outputs
lazy from gitflow_zoo.engine.diff_baseline import build_diff_baseline
lazy from gitflow_zoo.views.queries import collect_denied_drafts, find_open_review


class ArtifactFile(NamedTuple):
    """One file of an artifact. `read` loads its content on demand."""

    artifact: str
    path: str
    executable: bool
    read: Callable[[], bytes]
    is_denied: bool = False
    """Whether the file is a draft that a reviewer denied."""


def get_latest_outputs(
    context: RunContext, artifact_name: str | None = None, include_partial: bool = True
) -> ArtifactMap:
    """Return the latest version of `artifact_name`, or of all artifacts if it is None.

    Each path comes from its latest writer: the version under review, including manual edits, or else the accepted one.
    With `include_partial`, what an agent wrote in a failed or paused attempt comes first.
    """
    state = context.state
    if artifact_name is not None and artifact_name not in state.workflow.artifacts:
        available_names = ", ".join(state.workflow.artifacts) or "none"
        raise Refused(f"Run {state.run} has no artifact {artifact_name!r}. Its artifacts are: {available_names}.")
    outputs = _merge_task_outputs(context, artifact_name, include_partial)
    if artifact_name is not None and artifact_name not in outputs:
        raise Refused(f"Nothing has written {artifact_name} yet. See `zoo status {state.run}`.")
    return outputs


def _merge_task_outputs(context: RunContext, artifact_name: str | None, include_partial: bool = True) -> ArtifactMap:
    outputs: ArtifactMap = {}
    for task in context.state.tasks.list_with_waiting_stages_last():
        for name, version in _get_latest_task_outputs(context, task, include_partial).items():
            if artifact_name in (None, name):
                outputs.setdefault(name, {}).update(version)
    return outputs


def list_artifact_files(context: RunContext, artifact_name: str | None) -> list[ArtifactFile]:
    """Return the files of `get_latest_outputs`. If `artifact_name` is given, its denied drafts take precedence."""
    state, trees = context.state, context.trees
    denied_version = collect_denied_drafts(state).get(artifact_name, {}) if artifact_name else {}
    if artifact_name in state.workflow.artifacts and denied_version:
        outputs = {artifact_name: _merge_task_outputs(context, artifact_name).get(artifact_name, {}) | denied_version}
    else:
        outputs = get_latest_outputs(context, artifact_name)
    return [
        ArtifactFile(
            name,
            file_path,
            get_entry_mode(blob) == EXECUTABLE_MODE,
            partial(trees.read_content, blob),
            is_denied=path in denied_version,
        )
        for name, version in outputs.items()
        for path, entry in version.items()
        for file_path, blob in trees.iter_files(entry, path)
    ]


def list_deleted_artifact_paths(context: RunContext, artifact_name: str) -> list[str]:
    """Return the files of the run's base that the version of `artifact_name` in `list_artifact_files` deletes."""
    denied_version = collect_denied_drafts(context.state).get(artifact_name, {})
    version = _merge_task_outputs(context, artifact_name).get(artifact_name, {}) | denied_version
    base_version = {path: context.artifact_tree.extract_artifact(context.base_tree, path) for path in version}
    old_tree, new_tree = (context.trees.edit_tree("", entries) for entries in (base_version, version))
    return [path for path, _, new_entry in context.trees.diff_entries(old_tree, new_tree) if not new_entry]


def export_artifacts(context: RunContext, output_directory: Path) -> list[str]:
    """Write the latest version of all artifacts to `output_directory` and return the relative file paths.

    Raise `Refused` before writing anything if a target exists and differs.
    """
    trees = context.trees
    tree = trees.edit_tree("", flatten_artifacts(get_latest_outputs(context)))
    for path, entry in trees.iter_files(tree):
        target = output_directory / path
        if target.is_symlink() or (
            target.exists() and (target.is_dir() or target.read_bytes() != trees.read_content(entry))
        ):
            raise Refused(
                f"{target} exists and differs, so nothing was exported. Choose another directory, or remove it."
            )
    return list(write_tree_files(trees, trees.iter_files(tree), output_directory))


def diff_latest_round(context: RunContext, task_name: str | None, is_full: bool) -> str:
    """Diff the latest outputs of `task_name` against `build_diff_baseline`.

    If `task_name` is None, diff the waiting tasks and unfinished drafts, or all artifacts if there are none. People's
    changes to other files on the branch of an open gate follow, because an approval merges them too.
    """
    state = context.state
    requested_tasks = state.tasks.get_leaf_tasks(find_task(state, task_name)) if task_name else []
    tasks = requested_tasks or [task for task in state.tasks if task.status == "waiting" or task.has_partial_draft]
    new_entries = {
        path: entry
        for task in tasks
        for path, entry in flatten_artifacts(
            task.outputs
            if task.has_denied_draft and (task.status == "failed" or len(tasks) == 1)
            else _get_latest_task_outputs(context, task)
        ).items()
    }
    new_entries = new_entries if tasks else flatten_artifacts(get_latest_outputs(context))
    old_entries = build_diff_baseline(context, tasks, new_entries, is_full)
    reviews = filter(None, dict.fromkeys(find_open_review(state, task) for task in tasks))
    edit_diffs = (_diff_edits_outside_outputs(context, review) for review in reviews)
    return "".join([diff_artifact_versions(context, old_entries, new_entries), *edit_diffs])


def _diff_edits_outside_outputs(context: RunContext, review: GateReview) -> str:
    if not (edits := list_edits_outside_outputs(context, review)):
        return ""
    main_tree = context.trees.get_commit_tree(context.state.main_head)
    return diff_artifact_versions(context, {path: context.trees.get_entry(main_tree, path) for path in edits}, edits)


def _get_latest_task_outputs(context: RunContext, task: Task, include_partial: bool = True) -> ArtifactMap:
    if include_partial and task.has_partial_draft:
        return task.outputs | task.partial_outputs
    review = context.state.gates.get(context.state.get_gate_id(task))
    if (
        review
        and task.status == "waiting"
        and (tip := context.branch_tracker.find_external_commit(review.branch, review.head))
    ):
        return read_outputs_from_commit(context, tip, task.outputs)[0]
    is_under_review = task.status == "waiting" or (review and task.id in review.submissions)
    is_first_draft = task.status in ("pending", "running") and not task.accepted_outputs
    return task.outputs if is_under_review or is_first_draft else task.accepted_outputs
