"""Reading a delivery's state from Git: people's commits on the result, conflicts with the base branch, and merges."""

from msgspec.structs import replace

from gitflow_zoo.core.branch_names import get_main_branch
from gitflow_zoo.core.delivery import MAX_LISTED_PATH_COUNT, DeliveredContent, Delivery, DeliveryMerge
from gitflow_zoo.core.reducers.transient_state import set_observed_delivery
from gitflow_zoo.core.values import TreeEntry, find_covering_path
from gitflow_zoo.engine.base_updates.base_branch import BaseBranch, resolve_base_branch
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.delivery.content import find_content_at, load_delivery, rebase_content
from gitflow_zoo.errors import ZooError
lazy from gitflow_zoo.engine.branches.output_merge import sanitize_paths
lazy from gitflow_zoo.engine.delivery.pull_branch import compare_with_pull_branch
lazy from gitflow_zoo.git.merge import TreeMerge

MAX_SQUASH_CANDIDATE_COUNT = 20
"""How many of the base branch's commits to the conflicting files are tested for being a squash of the result."""


def show_current_delivery(context: RunContext) -> None:
    """Put the result of `read_delivery` into the state of a reader. If Git cannot provide it, keep the recorded one."""
    try:
        if delivery := read_delivery(context):
            set_observed_delivery(context.state, delivery)
    except (ZooError, OSError) as error:
        context.listener.notice(f"The delivery is shown as the last sync recorded it. {error}")


def read_delivery(context: RunContext) -> Delivery | None:
    """Return the run's delivery as Git shows it now, for a caller that records nothing."""
    delivery = load_delivery(context)
    if delivery is None or not delivery.is_unmerged:
        return delivery
    delivery = compare_with_base_branch(context, read_result_tip(context, delivery))
    return replace(delivery, state="closed") if is_branch_deleted(context, delivery) else delivery


def is_branch_deleted(context: RunContext, delivery: Delivery) -> bool:
    """Return True if an unmerged result has no branch. Without a pull request, that is the way to decline it."""
    return delivery.is_unmerged and not context.state.has_hosted_forge and delivery.branch not in context.branches.tips


def read_result_tip(context: RunContext, delivery: Delivery) -> Delivery:
    """Return `delivery` with the `head` and the `content` that its branch has now."""
    if delivery.branch == get_main_branch(context.run_id):
        return delivery
    recorded_head = context.state.branch_heads[delivery.branch]
    # Git eventually prunes people's commits on a deleted branch.
    if delivery.branch not in context.branches.tips and context.objects.resolve_commit(delivery.head):
        return delivery
    head = context.branch_tracker.find_external_commit(delivery.branch, recorded_head) or recorded_head
    content = find_content_at(context, delivery, head)
    previous_content = delivery.previous_content if content is delivery.content else None
    return replace(delivery, head=head, content=content, previous_content=previous_content)


def compare_with_base_branch(context: RunContext, delivery: Delivery) -> Delivery:
    """Return `delivery` with the state, conflicts and edits that a merge into the base branch would now have."""
    trees, head, content = context.trees, delivery.head, delivery.content
    assert content
    if delivery.state in ("merged", "closed") or head == content.base:
        return delivery
    if context.state.workflow.deliver == "push":
        return compare_with_pull_branch(context, delivery)
    base_branch = resolve_base_branch(context) or BaseBranch(delivery.base_branch or "", content.base)
    delivery = replace(delivery, base_branch=base_branch.name or None, base_conflicts=(), edited_paths=())
    fork_point = context.objects.find_merge_base(base_branch.tip, head) or content.base
    head_tree, is_behind = trees.get_commit_tree(head), fork_point != base_branch.tip
    if fork_point != head and head_tree == trees.get_commit_tree(fork_point) and not delivery.result_conflicts:
        return replace(delivery, state="empty")
    if is_behind or fork_point == head:
        merge = context.tree_merger.merge_commits(base_branch.tip, head)
        if not _is_merge_known(context, delivery) and _is_merged(context, delivery, base_branch.tip, merge):
            return mark_as_merged(context, delivery, head, base_branch.tip)
        delivery = replace(delivery, base_conflicts=sanitize_paths(merge.conflicts)[:MAX_LISTED_PATH_COUNT])
    edited_paths = _list_non_artifact_changes(context, content, trees.get_commit_tree(fork_point), head_tree)
    if head_tree != content.tree or fork_point != content.base:
        expected = rebase_content(context, content, fork_point)
        edited_paths += [*(path for path, _, _ in trees.diff_entries(expected.tree, head_tree)), *expected.conflicts]
    delivery = replace(delivery, edited_paths=sanitize_paths(dict.fromkeys(edited_paths))[:MAX_LISTED_PATH_COUNT])
    return replace(delivery, state="conflicted" if delivery.conflicts else "open")


def _list_non_artifact_changes(
    context: RunContext, content: DeliveredContent, fork_tree: TreeEntry, head_tree: TreeEntry
) -> list[str]:
    """Return the files outside all outputs that people changed on the run's branches, and that a merge would change."""
    trees, output_paths = context.trees, context.state.artifact_index.artifact_by_path
    return [
        path
        for path, _, _ in trees.diff_entries(trees.get_commit_tree(content.base), content.tree)
        if not find_covering_path(path, output_paths)
        and trees.get_entry(head_tree, path) != trees.get_entry(fork_tree, path)
    ]


def mark_as_merged(context: RunContext, delivery: Delivery, head: str, base_commit: str) -> Delivery:
    """Return `delivery` after its commit `head` was merged into the base branch, by `base_commit` at the latest."""
    assert delivery.content
    content = delivery.content if head == delivery.head else find_content_at(context, delivery, head)
    merge = DeliveryMerge(head=head, content=content, commit=base_commit)
    return replace(delivery, state="merged", merge=merge, base_conflicts=(), result_conflicts=(), merge_blocker="")


def _is_merge_known(context: RunContext, delivery: Delivery) -> bool:
    """Return True if the head's merge is recorded, and the delivery is open only because newer work conflicts."""
    return bool(delivery.merge and delivery.result_conflicts and delivery.merge.content == delivery.content)


def _is_merged(context: RunContext, delivery: Delivery, base_tip: str, merge: TreeMerge) -> bool:
    """Return True if the base branch has the changes of `delivery`, or had them before it changed the same lines.

    With `deliver: merge`, changes that it has reverted count too, so that the engine does not apply them again.
    """
    trees, objects, base_tree = context.trees, context.objects, context.trees.get_commit_tree(base_tip)
    if not merge.conflicts and (merge.tree == base_tree or context.state.workflow.deliver != "merge"):
        return merge.tree == base_tree
    paths = list(merge.conflicts) or [path for path, _, _ in trees.diff_entries(base_tree, merge.tree)]
    pathspecs = [f":(top,literal){path}" for path in paths[:MAX_LISTED_PATH_COUNT]]
    commits = objects.repo.run_git(
        "rev-list", "--first-parent", "--reverse", base_tip, f"^{delivery.head}", "--", *pathspecs
    ).split()
    merges = (
        (commit, context.tree_merger.merge_commits(commit, delivery.head))
        for commit in commits[:MAX_SQUASH_CANDIDATE_COUNT]
    )
    return any(not merge.conflicts and merge.tree == trees.get_commit_tree(commit) for commit, merge in merges)
