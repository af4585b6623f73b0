"""Writing the engine's commits, and merging two of a run's commits."""

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.values import TreeEntry, find_covering_path
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.git.trees import TreeStore


def create_commit(
    trees: TreeStore, tree: TreeEntry, parents: list[str], message: str, author: str | None = None
) -> str:
    """Write a commit by `author`, which defaults to the engine, and return its id.

    Any text from a person or a model in `message` must be escaped, because it could skip CI or close an issue.
    """
    return trees.objects.write_commit(trees.ensure_tree_oid(tree), parents, f"{message}\n".encode(), author)


def create_commit_if_changed(trees: TreeStore, tree: TreeEntry, parent: str, message: str) -> str:
    """Return `parent` if it already has `tree`, or else a new commit of `tree` on top of it."""
    is_unchanged = trees.ensure_tree_oid(tree) == trees.objects.read_commit(parent).tree
    return parent if is_unchanged else create_commit(trees, tree, [parent], message)


def find_merge_base(context: RunContext, first_commit: str, second_commit: str) -> str | None:
    """Return the merge base of two commits of a run. Pass the head of its main branch first, for the cached look-up."""
    finder = context.main_ancestry if first_commit == context.state.main_head else context.objects
    return finder.find_merge_base(first_commit, second_commit)


def get_merge_base_tree(context: RunContext, first_commit: str, second_commit: str) -> TreeEntry:
    """Return the tree of the two commits' merge base, or the run's base tree if they have none."""
    merge_base = find_merge_base(context, first_commit, second_commit)
    return context.trees.get_commit_tree(merge_base) if merge_base else context.base_tree


def list_branch_changes(context: RunContext, head: str) -> dict[str, TreeEntry]:
    """Return the new entry of each file that merging `head` into the run's main branch would change."""
    trees, main_head = context.trees, context.state.main_head
    main_tree, merge_base_tree = trees.get_commit_tree(main_head), get_merge_base_tree(context, main_head, head)
    changes = trees.diff_entries(merge_base_tree, trees.get_commit_tree(head))
    return {path: entry for path, _, entry in changes if entry != trees.get_entry(main_tree, path)}


def merge_branch_commits(context: RunContext, ours: str, theirs: str) -> TreeEntry:
    """Return the merged tree of two commits of a run, in which the caller must then set the artifacts.

    A file that is no artifact conflicts only if people changed it on both sides. It then keeps the version in `ours`,
    and the other change is reported.
    """
    trees, artifact_paths = context.trees, context.state.artifact_index.artifact_by_path
    ancestor_tree = get_merge_base_tree(context, ours, theirs)
    our_tree, their_tree = trees.get_commit_tree(ours), trees.get_commit_tree(theirs)
    if our_tree == ancestor_tree:
        return their_tree
    changes, overlapping_paths = {}, []
    for path, old_entry, new_entry in trees.diff_entries(ancestor_tree, their_tree):
        if (our_entry := trees.get_entry(our_tree, path)) == old_entry:
            changes[path] = new_entry
        elif our_entry != new_entry and not find_covering_path(path, artifact_paths):
            overlapping_paths.append(path)
    if overlapping_paths:
        merge = context.tree_merger.merge_commits(ours, theirs)
        changes |= {
            path: trees.get_entry(merge.tree, path) for path in overlapping_paths if path not in merge.conflicts
        }
        if conflicting_paths := [path for path in overlapping_paths if path in merge.conflicts]:
            reason = (
                f"{conflicting_paths[0]!a} has conflicting changes in {ours[:12]} and {theirs[:12]}. The first is kept."
            )
            context.journal.record_event(ev.SignalIgnored(kind="edit", reason=reason))
    return trees.edit_tree(our_tree, changes)
