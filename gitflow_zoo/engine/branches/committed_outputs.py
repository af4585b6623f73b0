"""Reading a task's outputs from the commits of a run's branches, and validating them."""

from itertools import takewhile

from gitflow_zoo.core.state.run_state import BaseMove
from gitflow_zoo.core.values import ArtifactMap, TreeEntry
from gitflow_zoo.engine.context import RunContext
lazy from gitflow_zoo.engine.branches.output_merge import rebase_outputs, sanitize_paths


def read_outputs_from_tree(context: RunContext, tree: TreeEntry, reference_outputs: ArtifactMap) -> ArtifactMap:
    """Return the versions in `tree` of the artifacts and paths in `reference_outputs`."""
    paths_by_directory = context.state.artifact_index.paths_by_directory
    return {
        name: {
            path: context.artifact_tree.extract_artifact(tree, path, entry, paths_by_directory.get(path, ()))
            for path, entry in version.items()
        }
        for name, version in reference_outputs.items()
    }


def read_outputs_from_commit(
    context: RunContext, commit: str, reference_outputs: ArtifactMap
) -> tuple[ArtifactMap, list[str]]:
    """Return the outputs in `commit`, merged with each newer base of the run, and the paths that conflict.

    A commit from before a base update would otherwise appear to revert that update.
    """
    outputs = read_outputs_from_tree(context, context.trees.get_commit_tree(commit), reference_outputs)
    return apply_base_moves(context, outputs, list_missing_base_moves(context, commit))


def apply_base_moves(context: RunContext, outputs: ArtifactMap, moves: list[BaseMove]) -> tuple[ArtifactMap, list[str]]:
    """Return `outputs` after each of `moves`, and the paths that conflict."""
    conflicting_paths: list[str] = []
    for move in moves:
        merge = rebase_outputs(context, outputs, move.ancestor_tree, context.trees.get_commit_tree(move.base))
        outputs, conflicting_paths = merge.outputs, [*conflicting_paths, *merge.conflicts]
    return outputs, conflicting_paths


def list_missing_base_moves(context: RunContext, commit: str) -> list[BaseMove]:
    """Return the run's changes of base that came after the base of `commit`, oldest first."""
    is_ancestor = context.objects.is_ancestor

    def is_missing(move: BaseMove) -> bool:
        # After a move to an older commit, having that commit says nothing.
        witness = move.main_head if is_ancestor(move.base, move.previous_base) else move.base
        return not is_ancestor(witness, commit)

    return list(takewhile(is_missing, reversed(context.state.base_moves)))[::-1]


def describe_base_conflicts(paths: list[str]) -> list[str]:
    """Return a validation error for each of the `paths` that `read_outputs_from_commit` could not merge."""
    return [f"{path} conflicts with the run's new base" for path in sanitize_paths(paths)] if paths else []


def find_output_problems(context: RunContext, outputs: ArtifactMap, base_tree: TreeEntry | None = None) -> list[str]:
    """Return the validation errors, including leaked secrets, of the `outputs` that the workflow declares.

    `base_tree` defaults to that of the run's base.
    """
    artifacts = context.state.workflow.artifacts
    declared_outputs = {name: version for name, version in outputs.items() if name in artifacts}
    return context.artifact_tree.validate_outputs(
        artifacts,
        declared_outputs,
        base_tree or context.base_tree,
        context.secret_filter.has_secret,
        should_check_markers=context.state.has_merge_conflicts,
        pull_diff=context.state.pull.diff if context.state.pull else None,
    )
