"""Committing accepted outputs to a run's main branch."""

from collections import defaultdict
from collections.abc import Iterable

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.branch_names import get_main_branch
from gitflow_zoo.core.values import ArtifactVersion, TreeEntry, flatten_artifacts, iter_parent_directories
from gitflow_zoo.engine.branches.commits import create_commit_if_changed
from gitflow_zoo.engine.context import RunContext

MAX_PUBLISH_COMMIT_COUNT = 12
"""If more stages are published at once, they share a commit: a commit each to one directory takes quadratic time."""


def publish_accepted_outputs(context: RunContext, parent_commit: str | None = None) -> None:
    """Commit the unpublished accepted outputs to the run's main branch.

    `parent_commit`, if given, supersedes the branch's head, and is published even if there is nothing to commit.
    """
    state = context.state
    unpublished_paths = state.artifact_index.unpublished_paths
    if not unpublished_paths and parent_commit is None:
        return
    paths_by_subject: dict[str, list[str]] = defaultdict(list)
    for path, stage in unpublished_paths.items():
        subject = f"Accept the work of {stage}" if stage else "Undo changes that were not accepted"
        paths_by_subject[subject].append(path)
    if len(paths_by_subject) > MAX_PUBLISH_COMMIT_COUNT:
        paths_by_subject = {f"Accept the work of {len(paths_by_subject)} stages": list(unpublished_paths)}
    head = parent_commit or state.main_head
    for subject, paths in paths_by_subject.items():
        head_tree = context.trees.get_commit_tree(head)
        tree = context.artifact_tree.insert_artifacts(head_tree, get_accepted_entries(context, paths))
        head = create_commit_if_changed(context.trees, tree, head, format_main_commit_message(context, subject))
    context.journal.record_event(ev.BranchPublished(branch=get_main_branch(state.run), head=head))


def get_accepted_entries(context: RunContext, paths: Iterable[str]) -> ArtifactVersion:
    """Return the entries that the run's main branch must have at `paths`, and at the accepted paths inside them."""
    state, artifact_index = context.state, context.state.artifact_index
    override_entries = flatten_artifacts(state.input_overrides)

    def find_exact_entry(path: str) -> TreeEntry | None:
        accepted = artifact_index.get_visible_entry(path, state.tasks)
        if accepted:
            return accepted.entry
        return "" if artifact_index.is_removed(path) else override_entries.get(path)

    def resolve_entry(path: str) -> TreeEntry:
        for covering_path in (path, *iter_parent_directories(path)):
            if (entry := find_exact_entry(covering_path)) is not None:
                if covering_path == path:
                    return entry
                return context.trees.get_entry(entry, path.removeprefix(covering_path))
        return context.artifact_tree.extract_artifact(context.base_tree, path)

    entries = {path: resolve_entry(path) for path in paths}
    nested_paths = (path for directory in entries for path in artifact_index.paths_by_directory.get(directory, ()))
    return entries | {path: entry for path in nested_paths if (entry := find_exact_entry(path)) is not None}


def format_main_commit_message(context: RunContext, subject: str) -> str:
    """Return `subject` with the `Zoo-Run` trailer, by which `BranchTracker` recognizes the commit."""
    return f"{subject}\n\nZoo-Run: {context.run_id}"
