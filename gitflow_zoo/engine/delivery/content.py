"""The accepted work as a tree to deliver, and the same work on another base."""

from msgspec.structs import replace

from gitflow_zoo.core.delivery import DeliveredContent, Delivery
from gitflow_zoo.core.values import TreeEntry
from gitflow_zoo.engine.context import RunContext
lazy from gitflow_zoo.git.merge import TreeMerge


def load_delivery(context: RunContext) -> Delivery | None:
    """Return the run's delivery, with its `content` filled in if format 1 recorded it."""
    delivery, source = context.state.delivery, context.state.format_1_delivery_source
    if delivery and source and not delivery.content:
        return replace(delivery, content=build_delivered_content(context, *source))
    return delivery


def build_delivered_content(context: RunContext, main_commit: str, base: str) -> DeliveredContent:
    """Return the tree of `main_commit`, with the version in `base` of each artifact that has `deliver: false`."""
    state, trees = context.state, context.trees
    tree, artifact_index = trees.get_commit_tree(main_commit), state.artifact_index
    excluded_names = {name for name, artifact in state.workflow.artifacts.items() if not artifact.deliver}
    if excluded_paths := [path for path, name in artifact_index.artifact_by_path.items() if name in excluded_names]:
        nested_entries = {
            path: trees.get_entry(tree, path)
            for directory in excluded_paths
            for path in artifact_index.paths_by_directory.get(directory, ())
            if artifact_index.artifact_by_path[path] not in excluded_names
        }
        base_tree = trees.get_commit_tree(base)
        base_entries = {path: context.artifact_tree.extract_artifact(base_tree, path) for path in excluded_paths}
        tree = context.artifact_tree.insert_artifacts(tree, base_entries | nested_entries)
    return DeliveredContent(tree=tree, base=base)


def rebase_content(context: RunContext, content: DeliveredContent, base: str) -> TreeMerge:
    """Return the tree of `base` with the changes that `content` makes to its own base, except conflicting ones."""
    ancestor_tree = get_ancestor_tree(context, content.base, base)
    return _merge_preferring_base(context, ancestor_tree, content.tree, context.trees.get_commit_tree(base))


def get_ancestor_tree(context: RunContext, old_base: str, new_base: str) -> TreeEntry:
    """Return the common ancestor of `new_base` and of the run's work on `old_base`.

    If a delivery was merged between the two, both sides contain it, even after a squash left no trace in the history.
    """
    trees, is_ancestor = context.trees, context.objects.is_ancestor
    old_tree, merge = trees.get_commit_tree(old_base), context.state.delivery and context.state.delivery.merge
    if not merge or is_ancestor(merge.commit, old_base) or not is_ancestor(merge.commit, new_base):
        return old_tree
    return _merge_preferring_base(context, trees.get_commit_tree(merge.content.base), merge.content.tree, old_tree).tree


def _merge_preferring_base(context: RunContext, ancestor: TreeEntry, work: TreeEntry, base: TreeEntry) -> TreeMerge:
    """Merge with the lines of `base` in each conflict. The tree is an input of later merges, so it has no markers."""
    merger = context.tree_merger
    merge = merger.merge_trees(ancestor, work, base)
    entries = {path: merger.select_side(conflict, "theirs") for path, conflict in merge.conflicts.items()}
    return replace(merge, tree=context.trees.edit_tree(merge.tree, entries))


def find_content_at(context: RunContext, delivery: Delivery, commit: str) -> DeliveredContent:
    """Return the accepted work that `commit`, a version of the result branch, is known to contain.

    A commit without the engine's last one has either displaced it or is a rebase of it. Delivering the same change
    again does no harm after a rebase, so both cases count as lacking it.
    """
    assert delivery.content
    recorded_head = context.state.branch_heads[delivery.branch]
    if delivery.previous_content and not context.objects.is_ancestor(recorded_head, commit):
        return delivery.previous_content
    return delivery.content
