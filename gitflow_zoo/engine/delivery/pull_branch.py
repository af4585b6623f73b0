"""`deliver: push`: how the accepted work relates to the branch of the run's pull request."""

from msgspec.structs import replace

from gitflow_zoo.core.delivery import MAX_LISTED_PATH_COUNT, Delivery, DeliveryMerge
from gitflow_zoo.engine.base_updates.base_branch import resolve_base_branch
from gitflow_zoo.engine.branches.output_merge import sanitize_paths
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.delivery.content import rebase_content
from gitflow_zoo.git.merge import TreeMerge


def merge_unpushed_work(context: RunContext, delivery: Delivery, tip: str) -> TreeMerge:
    """Return the tree of `tip` with the accepted work that has not been pushed yet.

    It merges trees and not commits, so that nothing returns that the author has removed with a force-push.
    """
    content, get_tree = delivery.content, context.trees.get_commit_tree
    assert content
    pushed_content = delivery.merge and delivery.merge.content
    pushed_tree = (
        rebase_content(context, pushed_content, content.base).tree if pushed_content else get_tree(content.base)
    )
    return context.tree_merger.merge_trees(pushed_tree, content.tree, get_tree(tip))


def compare_with_pull_branch(context: RunContext, delivery: Delivery) -> Delivery:
    """Return the unmerged `delivery` with the state and the conflicts that a push would now have."""
    content, push, is_ancestor = delivery.content, delivery.push, context.objects.is_ancestor
    assert content
    delivery = replace(delivery, base_conflicts=(), merge_blocker="")
    if delivery.merge is None and content.tree == context.trees.get_commit_tree(content.base):
        return replace(delivery, state="conflicted" if delivery.conflicts else "empty")
    if not delivery.result_conflicts and (branch := resolve_base_branch(context)):
        if push and push.content == content and is_ancestor(push.commit, branch.tip):
            return mark_as_pushed(delivery, push.commit)
        merge = merge_unpushed_work(context, delivery, branch.tip)
        has_work = not merge.conflicts and merge.tree == context.trees.get_commit_tree(branch.tip)
        if has_work or is_ancestor(delivery.head, branch.tip):
            return mark_as_pushed(delivery, branch.tip)
        delivery = replace(delivery, base_conflicts=sanitize_paths(merge.conflicts)[:MAX_LISTED_PATH_COUNT])
    return replace(delivery, state="conflicted" if delivery.conflicts else "open")


def mark_as_pushed(delivery: Delivery, commit: str) -> Delivery:
    assert delivery.content
    merge = DeliveryMerge(head=delivery.head, content=delivery.content, commit=commit)
    return replace(delivery, state="merged", merge=merge)
