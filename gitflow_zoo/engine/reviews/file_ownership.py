"""Grouping of the files under review by their code owners."""

from collections import defaultdict

from gitflow_zoo.core.events import OwnedFiles
from gitflow_zoo.core.state.run_state import GateReview
from gitflow_zoo.core.values import TreeEntry, compute_digest, flatten_artifacts
from gitflow_zoo.engine.branches.commits import list_branch_changes
from gitflow_zoo.engine.branches.committed_outputs import read_outputs_from_commit
from gitflow_zoo.engine.branches.output_merge import sanitize_paths
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.spec.codeowners import CodeOwners

MAX_RECORDED_PATH_COUNT = 20
"""The number of paths of each group that the ledger stores. The rules need only the owners."""


def group_files_by_owners(
    context: RunContext, review: GateReview, head: str, code_owners: CodeOwners
) -> tuple[OwnedFiles, ...]:
    """Return the files that an approval of the commit `head` of `review` covers, with one group per set of owners."""
    output_paths = _list_output_files(context, review, head)
    changes = _list_leftover_edits(context, review) | list_branch_changes(context, head)
    edits = {path: entry for path, entry in changes.items() if path not in output_paths}
    paths_by_owners: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for path in sorted(output_paths | edits.keys()):
        paths_by_owners[code_owners.find_owners(path)].append(path)
    return tuple(_build_group(owners, paths, edits) for owners, paths in paths_by_owners.items())


def _build_group(owners: tuple[str, ...], paths: list[str], edits: dict[str, TreeEntry]) -> OwnedFiles:
    group_edits = [(path.encode(errors="surrogateescape"), edits[path]) for path in paths if path in edits]
    return OwnedFiles(
        owners=sanitize_paths(owners),
        paths=sanitize_paths(paths[:MAX_RECORDED_PATH_COUNT]),
        path_count=len(paths),
        edit_digest=compute_digest(group_edits) if group_edits else "",
    )


def _list_output_files(context: RunContext, review: GateReview, head: str) -> set[str]:
    """Return the paths of the file outputs in `head`, and of the changes in its directory outputs.

    Directories are compared with the run's base, because approving one also approves what earlier stages put in it.
    """
    paths: set[str] = set()
    for submission in review.submissions.values():
        for path, entry in flatten_artifacts(read_outputs_from_commit(context, head, submission.outputs)[0]).items():
            base_entry = context.artifact_tree.extract_artifact(context.base_tree, path)
            paths.update(file_path for file_path, _, _ in context.trees.diff_entries(base_entry, entry, path))
            if not path.endswith("/"):
                paths.add(path)
    return paths


def _list_leftover_edits(context: RunContext, review: GateReview) -> dict[str, TreeEntry]:
    """Return the changes outside artifacts on the run's main branch, if an earlier review of the gate was closed.

    Undoing a refused merge restores only the artifacts, so its other changes must stay under review.
    """
    state, artifact_tree = context.state, context.artifact_tree
    if not any(other.gate == review.gate and other.outcome == "closed" for other in state.reviews_by_branch.values()):
        return {}
    main_tree = context.trees.get_commit_tree(state.main_head)
    artifacts = {
        path: artifact_tree.extract_artifact(main_tree, path) for path in state.artifact_index.artifact_by_path
    }
    unedited_tree = artifact_tree.insert_artifacts(context.base_tree, artifacts)
    return {path: entry for path, _, entry in context.trees.diff_entries(unedited_tree, main_tree)}
