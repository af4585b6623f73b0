"""Submissions and edits that are committed on a user's behalf to a gate branch or to the run's main branch."""

import stat
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from gitflow_zoo.core.branch_names import get_main_branch
from gitflow_zoo.core.events import GateProposed
from gitflow_zoo.core.rules.manual_edits import map_paths_to_owner_tasks
from gitflow_zoo.core.rules.review_authorization import (
    get_authorized_reviewers,
    is_authorized_reviewer,
    list_lookup_errors,
)
from gitflow_zoo.core.rules.run_commands import find_task
from gitflow_zoo.core.signals import Signal
from gitflow_zoo.core.state.run_state import GateReview
from gitflow_zoo.core.values import ArtifactMap, ArtifactVersion, TreeEntry, flatten_artifacts
from gitflow_zoo.engine.branches.commits import create_commit
from gitflow_zoo.engine.branches.committed_outputs import (
    find_output_problems,
    list_missing_base_moves,
    read_outputs_from_tree,
)
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.operations.read_artifacts import get_latest_outputs
from gitflow_zoo.engine.operations.send_signal import prepare_signal, send_signals_and_sync
from gitflow_zoo.engine.reviews.approver_updates import preview_approvers
from gitflow_zoo.engine.sync import sync_run
from gitflow_zoo.errors import Refused
from gitflow_zoo.spec.artifact_content import MAX_ARTIFACT_FILE_BYTES
from gitflow_zoo.spec.diagnostics import find_equivalent_name
from gitflow_zoo.storage.artifact_tree import FILE_TOO_LARGE_MESSAGE
from gitflow_zoo.workspace.filesystem import get_git_file_mode, remove_path, walk_files, write_tree_files
lazy from gitflow_zoo.engine.branches.output_merge import rebase_outputs, select_conflict_sides


def submit_task_outputs(context: RunContext, task_name: str, files: Sequence[Path], environ: Mapping[str, str]) -> None:
    """Commit `files` as the outputs of the human task `task_name`, then sync.

    The gate is also approved, unless another of its tasks still has only its template files.
    """
    state, trees = context.state, context.trees
    task = find_task(state, task_name)
    review = state.gates.get(state.get_gate_id(task))
    if not (review and review.is_human_submission and task.id in review.submissions and task.status == "waiting"):
        raise Refused(f"{task.id} is not waiting for a submission. See `zoo status {state.run}`.")
    output_paths = list(flatten_artifacts(task.outputs))
    changes: ArtifactVersion = {}
    for file in files:
        output_path = _match_output_path(file, output_paths, len(files))
        if output_path.endswith("/") and not file.is_dir():
            changes |= {f"{output_path}.gitkeep": "", output_path + file.name: _store_path(context, file)}
        else:
            changes[output_path] = _store_path(context, file)
    changes = _merge_base_changes(context, review, changes)
    tip = context.branches.tips.get(review.branch, review.head)
    tree = trees.edit_tree(trees.get_commit_tree(tip), changes)
    if errors := find_output_problems(context, read_outputs_from_tree(context, tree, task.outputs)):
        raise Refused("\n".join(["Nothing was submitted:", *errors]))
    user = context.forge.get_current_user()
    head = create_commit(context.trees, tree, [tip], f"Submit {task.id}", context.store.repo.user_identity)
    submitted_review = replace(review, head=head)
    current_state = preview_approvers(context, [submitted_review])
    if not is_authorized_reviewer(current_state, submitted_review, user):
        authorized_users = ", ".join(get_authorized_reviewers(current_state, submitted_review))
        refusal = f"{user} may not submit {task.id}. Authorized users: {authorized_users}."
        raise Refused(" ".join([refusal, *list_lookup_errors(current_state, submitted_review)[:1]]))
    siblings = [state.tasks[task_id] for task_id in review.submissions if task_id != task.id]
    is_complete = all(
        read_outputs_from_tree(context, tree, sibling.outputs) != sibling.template_files for sibling in siblings
    )
    approval = Signal(id="", kind="approve", by=user, time=context.clock.now(), branch=review.branch, head=head)
    signal = prepare_signal(context, approval) if is_complete else None
    if not context.branches.try_advance_branch(review.branch, head):
        raise Refused(f"{review.branch} has just changed, so nothing was submitted. Try again.")
    if signal:
        send_signals_and_sync(context, [signal], environ)
    else:
        sync_run(context, environ)


def _merge_base_changes(context: RunContext, review: GateReview, files: ArtifactVersion) -> ArtifactVersion:
    """Return `files` with the changes of each base update since `review` opened, which a copy may predate.

    In a conflict the submitted lines prevail, because they may be its resolution.
    """
    outputs = {"": files}
    opening = next(
        event for event in context.state.events if isinstance(event, GateProposed) and event.branch == review.branch
    )
    for move in list_missing_base_moves(context, opening.head):
        merge = rebase_outputs(context, outputs, move.ancestor_tree, context.trees.get_commit_tree(move.base))
        outputs = select_conflict_sides(context, merge, "ours")
    return outputs[""]


def edit_artifact(context: RunContext, artifact_name: str, editor: Callable[[list[Path]], None], author: str) -> None:
    """Call `editor` on a temporary copy of the latest version of `artifact_name`, and commit the changes.

    Each path is committed to the branch that has its latest version. If the edit is refused, the copy is kept.
    """
    state, trees = context.state, context.trees
    for task in state.tasks:
        has_editable_version = task.status == "failed" and artifact_name in task.outputs
        if task.has_partial_draft and artifact_name in task.partial_outputs and not has_editable_version:
            raise Refused(
                f"{task.id} has an unfinished draft of {artifact_name}. Edit it once the task has finished; "
                f"`zoo status {state.run}` shows how to go on."
            )
    original_outputs = get_latest_outputs(context, artifact_name, include_partial=False)
    original_version = original_outputs[artifact_name]
    owner_tasks = map_paths_to_owner_tasks(state)
    branch_by_path = {path: _select_edit_branch(context, owner_tasks[path].id) for path in original_version}
    edit_directory = Path(tempfile.mkdtemp(prefix="zoo-edit-"))
    files = trees.iter_files(trees.edit_tree("", original_version))
    editor([edit_directory / path for path in write_tree_files(trees, files, edit_directory)])
    try:
        tree = _store_path(context, edit_directory)
        edited_outputs: ArtifactMap = {artifact_name: {path: trees.get_entry(tree, path) for path in original_version}}
        errors = find_output_problems(context, edited_outputs) if edited_outputs != original_outputs else []
    except Refused as error:
        errors = [str(error)]
    if errors:
        raise Refused("\n".join([f"Nothing was changed. Your edit is kept in {edit_directory}.", *errors]))
    changes = {path: entry for path, entry in edited_outputs[artifact_name].items() if entry != original_version[path]}
    for branch in dict.fromkeys(branch_by_path[path] for path in changes):
        tip = context.branches.tips[branch]
        changed_files = (
            (file_path, new_entry)
            for path, entry in changes.items()
            if branch_by_path[path] == branch
            for file_path, _, new_entry in trees.diff_entries(original_version[path], entry, path)
        )
        branch_tree = trees.edit_tree(trees.get_commit_tree(tip), dict(changed_files))
        head = create_commit(context.trees, branch_tree, [tip], f"Edit {artifact_name}", author)
        if not context.branches.try_advance_branch(branch, head):
            raise Refused(f"{branch} changed while you were editing. Your edit is kept in {edit_directory}.")
    remove_path(edit_directory)


def _select_edit_branch(context: RunContext, task_id: str) -> str:
    """Return the gate branch if `task_id` is under review, or else the run's main branch."""
    state = context.state
    task = state.tasks[task_id]
    if state.is_locked(task):
        raise Refused(f"{task.id} is locked by its gate, so its artifacts cannot be edited.")
    review = state.gates.get(state.get_gate_id(task))
    branch = review.branch if review and task.id in review.submissions else get_main_branch(state.run)
    if branch not in context.branches.tips:
        raise Refused(f"Branch {branch} does not exist. Run `zoo sync {state.run}` first.")
    return branch


def _match_output_path(file: Path, output_paths: list[str], file_count: int) -> str:
    """Return the path in `output_paths` that `file` is submitted for.

    In order of preference, this is the only output if `file_count` is 1, the only output with the same name, or the
    only directory output.
    """
    if not file.exists():
        raise Refused(f"{file} does not exist.")
    name = find_equivalent_name(file.name, {Path(path).name for path in output_paths})
    same_name_paths = [path for path in output_paths if Path(path).name == name]
    directory_paths = [path for path in output_paths if path.endswith("/")]
    for candidates in (output_paths if file_count == 1 else [], same_name_paths, directory_paths):
        if len(candidates) == 1:
            return candidates[0]
    raise Refused(f"Cannot determine which output {file} is. Give it the name of one of: {', '.join(output_paths)}.")


def _store_path(context: RunContext, path: Path) -> TreeEntry:
    """Write the file or directory `path` to the object database and return its entry."""
    if path.is_dir():
        file_stats = dict(walk_files(path))
        if symlink := next((name for name, file_stat in file_stats.items() if stat.S_ISLNK(file_stat.st_mode)), None):
            raise Refused(f"{path / symlink} is a symbolic link. Replace it with a copy, or remove it.")
        return context.trees.edit_tree("", {name: _store_path(context, path / name) for name in file_stats})
    # `path` may be a pipe, whose size `stat` does not report.
    with path.open("rb") as file:
        content = file.read(MAX_ARTIFACT_FILE_BYTES + 1)
    if len(content) > MAX_ARTIFACT_FILE_BYTES:
        raise Refused(f"{path} {FILE_TOO_LARGE_MESSAGE}.")
    return context.secret_filter.write_checked_blob(path, content, get_git_file_mode(path.stat()))
