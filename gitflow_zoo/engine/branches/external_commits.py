"""Importing commits that the engine did not make into the run's main branch."""

import contextlib
from collections import defaultdict

from gitflow_zoo.core.rules.manual_edits import ManualEdit, adopt_or_revert_edit, map_paths_to_owner_tasks
from gitflow_zoo.core.state.run_state import GateReview
from gitflow_zoo.core.state.task_graph import Task
from gitflow_zoo.core.values import ArtifactMap, ArtifactVersion, find_covering_path, flatten_artifacts
from gitflow_zoo.engine.branches.commits import (
    create_commit,
    find_merge_base,
    get_merge_base_tree,
    merge_branch_commits,
)
from gitflow_zoo.engine.branches.main_branch import (
    format_main_commit_message,
    get_accepted_entries,
    publish_accepted_outputs,
)
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.run_variables import build_run_variables
from gitflow_zoo.errors import TaskError
from gitflow_zoo.spec.artifact_paths import render_artifact_paths
lazy from gitflow_zoo.engine.branches.committed_outputs import (
    describe_base_conflicts,
    find_output_problems,
    read_outputs_from_commit,
)
lazy from gitflow_zoo.engine.branches.output_merge import EDIT_LABEL, merge_outputs, select_conflict_sides


def import_main_commits(context: RunContext) -> None:
    """Import the external commits on the run's main branch, if there are any."""
    if tip := context.branch_tracker.find_external_main_commit(context.state):
        _import_external_commit(context, tip, context.objects.read_commit(tip).committer_email)


def merge_approved_gate(context: RunContext, review: GateReview) -> None:
    """Merge `review.head` into the run's main branch, as a person would.

    Changes outside the submitted outputs are handled like those of an external commit.
    """
    state = context.state
    if find_merge_base(context, state.main_head, review.head) == review.head:
        return
    tree = merge_branch_commits(context, state.main_head, review.head)
    paths = [path for submission in review.submissions.values() for path in flatten_artifacts(submission.outputs)]
    tree = context.artifact_tree.insert_artifacts(tree, get_accepted_entries(context, paths))
    message = format_main_commit_message(context, f"Approve {review.gate}")
    merge_commit = create_commit(context.trees, tree, [state.main_head, review.head], message)
    _import_external_commit(context, merge_commit, context.objects.read_commit(review.head).committer_email)


def _import_external_commit(context: RunContext, tip: str, committer_email: str) -> None:
    """Adopt or revert each artifact edit in `tip`, then publish the accepted outputs on top of it."""
    state, trees, artifact_index = context.state, context.trees, context.state.artifact_index
    merge_base_tree, tip_tree = get_merge_base_tree(context, tip, state.main_head), trees.get_commit_tree(tip)
    base_artifacts = _get_base_artifacts(context)
    base_artifact_by_path = {path: name for name, version in base_artifacts.items() for path in version}
    artifact_by_path = base_artifact_by_path | artifact_index.artifact_by_path
    affected_paths = {
        path
        for file_path, _, _ in trees.diff_entries(merge_base_tree, tip_tree)
        if (path := find_covering_path(file_path, artifact_by_path))
    }
    accepted_entries = get_accepted_entries(context, affected_paths)
    accepted_versions = {path: {path: accepted_entries[path]} for path in sorted(affected_paths)}
    tip_versions = read_outputs_from_commit(context, tip, accepted_versions)[0]
    changed_paths = [path for path, version in tip_versions.items() if version != accepted_versions[path]]

    task_by_path = map_paths_to_owner_tasks(state) if changed_paths else {}
    unedited_entries = accepted_entries | (_read_refused_proposals(context, tip) if changed_paths else {})
    edited_outputs: dict[Task | None, ArtifactMap] = {}
    conflicts_by_task: dict[Task | None, list[str]] = defaultdict(list)
    for path in changed_paths:
        task, name = task_by_path.get(path), artifact_by_path[path]
        if task is None and name not in base_artifacts:
            continue
        old_version = (task.accepted_outputs | task.outputs).get(name, {}) if task else base_artifacts[name]
        new_version = edited_outputs.setdefault(task, {}).setdefault(name, dict(old_version))
        tip_outputs, conflicts = read_outputs_from_commit(context, tip, {name: {path: old_version.get(path, "")}})
        new_version |= _apply_edit_to_draft(context, {path: unedited_entries[path]}, old_version, tip_outputs[name])
        conflicts_by_task[task] += conflicts
    for task, outputs in edited_outputs.items():
        problems = describe_base_conflicts(conflicts_by_task[task]) or find_output_problems(context, outputs)
        edit = ManualEdit(task, outputs, problems, tip, committer_email)
        for event in list(adopt_or_revert_edit(state, edit)):
            context.journal.record_event(event)

    if not context.objects.is_ancestor(state.main_head, tip):
        merged_tree = merge_branch_commits(context, tip, state.main_head)
        merged_tree = context.artifact_tree.insert_artifacts(merged_tree, get_accepted_entries(context, affected_paths))
        tip = create_commit(
            context.trees, merged_tree, [tip, state.main_head], "Merge the work that was accepted meanwhile"
        )
    publish_accepted_outputs(context, tip)


def _read_refused_proposals(context: RunContext, tip: str) -> ArtifactVersion:
    """Return the outputs that `tip` has from merging a gate without approving it. They are not a person's edit."""
    state, is_ancestor = context.state, context.objects.is_ancestor
    entries: ArtifactVersion = {}
    for review in state.reviews_by_branch.values():
        if (
            review.outcome == "closed"
            and is_ancestor(review.head, tip)
            and not is_ancestor(review.head, state.main_head)
        ):
            for submission in review.submissions.values():
                entries |= flatten_artifacts(read_outputs_from_commit(context, review.head, submission.outputs)[0])
    return entries


def _apply_edit_to_draft(
    context: RunContext, unedited: ArtifactVersion, draft: ArtifactVersion, edited: ArtifactVersion
) -> ArtifactVersion:
    """Return `edited`, an edit of `unedited`, with the changes of a newer `draft`. In a conflict, the edit prevails."""
    merge = merge_outputs(context, {"": unedited}, {"": edited}, {"": draft}, EDIT_LABEL)
    return select_conflict_sides(context, merge, "ours")[""]


def _get_base_artifacts(context: RunContext) -> ArtifactMap:
    """Return the run's current version of each artifact that some stage reads from the base."""
    state = context.state
    base_artifacts: ArtifactMap = {}
    names = {name for stage in state.workflow.stages.values() for name in stage.inputs if name not in stage.sources}
    for name in names:
        # A path that depends on an item or on another artifact cannot be rendered from the run's variables.
        with contextlib.suppress(TaskError):
            paths = render_artifact_paths(state.workflow.artifacts[name], build_run_variables(context, None))
            entries = get_accepted_entries(context, paths)
            base_artifacts[name] = {path: entry for path, entry in entries.items() if path in paths}
    return base_artifacts
