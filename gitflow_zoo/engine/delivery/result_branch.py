"""Adding accepted work to the result branch, which people may also change. It only ever gains three-way merges."""

from msgspec.structs import replace

from gitflow_zoo.core.branch_names import get_main_branch, get_result_branch
from gitflow_zoo.core.delivery import DeliveredContent, Delivery, DeliveryState
from gitflow_zoo.core.values import TreeEntry
from gitflow_zoo.engine.base_updates.base_branch import is_on_base_branch, resolve_base_branch
from gitflow_zoo.engine.branches.commits import create_commit
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.delivery.content import build_delivered_content, rebase_content
lazy from gitflow_zoo.engine.branches.output_merge import sanitize_paths
lazy from gitflow_zoo.views.work_description import format_delivery_commit_message


def add_accepted_work(context: RunContext, delivery: Delivery | None) -> Delivery:
    """Return `delivery` with a `head` that contains the work on the run's main branch, or with its conflicts.

    The new commits are written, but no branch is moved and no event is recorded.
    """
    state = context.state
    accepted = build_delivered_content(context, state.main_head, state.plan.base)
    if delivery is None or (delivery.state == "empty" and delivery.branch == get_main_branch(state.run)):
        return _create_delivery(context, accepted, delivery)
    assert delivery.content
    # What a merged delivery has delivered is what was merged, which a person may have done during the last push.
    last_content = delivery.merge.content if delivery.merge and delivery.state == "merged" else delivery.content
    has_new_work = rebase_content(context, last_content, accepted.base).tree != accepted.tree
    if not (has_new_work or delivery.is_unmerged):
        return delivery
    if delivery.branch == get_main_branch(state.run):
        # Format 1 delivered from the main branch. That continues for as long as its pull request is open.
        if not has_new_work or (delivery.is_unmerged and delivery.branch in state.forge_links):
            return replace(delivery, head=state.main_head, content=accepted)
        delivery = replace(delivery, branch=get_result_branch(state.run))
    delivery = _merge_into_result(context, delivery, accepted)
    return delivery if delivery.is_unmerged else replace(delivery, state=_get_initial_state(context))


def _get_initial_state(context: RunContext) -> DeliveryState:
    return "closed" if context.state.workflow.deliver == "none" else "open"


def _create_delivery(context: RunContext, accepted: DeliveredContent, empty_delivery: Delivery | None) -> Delivery:
    state = context.state
    base_branch = state.start_event.base_branch
    if accepted.tree == context.base_tree:
        return empty_delivery or Delivery(
            state="empty",
            branch=get_main_branch(state.run),
            head=accepted.base,
            base_branch=base_branch,
            content=accepted,
        )
    return Delivery(
        state=_get_initial_state(context),
        branch=get_result_branch(state.run),
        head=_commit_accepted_work(context, accepted.tree, accepted.base),
        base_branch=base_branch,
        content=accepted,
    )


def _has_discarded_base(context: RunContext, delivery: Delivery, accepted: DeliveredContent) -> bool:
    """Return True if the result has commits that the run has left, and that the base branch does not have."""
    assert delivery.content
    old_base, is_ancestor = delivery.content.base, context.objects.is_ancestor
    if is_ancestor(old_base, accepted.base) or not is_ancestor(old_base, delivery.head):
        return False
    return not is_on_base_branch(context, old_base)


def _merge_into_result(context: RunContext, delivery: Delivery, accepted: DeliveredContent) -> Delivery:
    """Apply the changes from the delivered work to `accepted` to the head of `delivery`, unless they conflict."""
    assert delivery.content
    trees, objects, merger, head = context.trees, context.objects, context.tree_merger, delivery.head
    is_merged_from_result = context.state.workflow.deliver != "push"
    if is_merged_from_result and delivery.merge and not objects.is_ancestor(delivery.merge.commit, head):
        # After a squash or a rebase merge, the next delivery would otherwise repeat the changes that were merged.
        base_branch = resolve_base_branch(context)
        has_merge = base_branch and objects.is_ancestor(delivery.merge.commit, base_branch.tip)
        base_tip = base_branch.tip if base_branch and has_merge else delivery.merge.commit
        merge = merger.merge_trees(*map(trees.get_commit_tree, (delivery.merge.head, head, base_tip)))
        if merge.conflicts:
            return replace(delivery, result_conflicts=sanitize_paths(merge.conflicts))
        head = _commit_base_merge(context, merge.tree, head, base_tip)
    # Compare the two on the newest base that both sides have, so that the base's changes are applied only once.
    common_base = objects.find_merge_base(head, accepted.base) or delivery.content.base
    if _has_discarded_base(context, delivery, accepted):
        head_tree = trees.get_commit_tree(head)
        revert = rebase_content(context, replace(delivery.content, tree=head_tree), common_base)
        edited_paths = {path for path, _, _ in trees.diff_entries(delivery.content.tree, head_tree)}
        if paths := [path for path in revert.conflicts if path in edited_paths]:
            return replace(delivery, result_conflicts=sanitize_paths(paths))
        head = create_commit(trees, revert.tree, [head], "Revert the commits that are not on the base branch")
    delivered_tree = rebase_content(context, delivery.content, common_base).tree
    merge = merger.merge_trees(delivered_tree, trees.get_commit_tree(head), accepted.tree)
    if merge.conflicts:
        return replace(delivery, result_conflicts=sanitize_paths(merge.conflicts))
    if common_base != accepted.base:
        # A rebase drops merge commits, so this one must have no accepted change except the resolved conflicts.
        base_merge = merger.merge_commits(head, accepted.base)
        resolutions = {path: trees.get_entry(merge.tree, path) for path in base_merge.conflicts}
        message = format_delivery_commit_message(context.state, is_revision=True) if resolutions else None
        head = _commit_base_merge(context, trees.edit_tree(base_merge.tree, resolutions), head, accepted.base, message)
    if merge.tree != trees.get_commit_tree(head):
        head = _commit_accepted_work(context, merge.tree, head, is_revision=delivery.state != "merged")
    previous_content = delivery.previous_content if head == delivery.head else delivery.content
    return replace(delivery, head=head, content=accepted, previous_content=previous_content, result_conflicts=())


def _commit_base_merge(context: RunContext, tree: TreeEntry, head: str, base: str, message: str | None = None) -> str:
    message = message or f"Merge the base branch into the result of run {context.run_id}"
    return create_commit(context.trees, tree, [head, base], message)


def _commit_accepted_work(context: RunContext, tree: TreeEntry, parent: str, is_revision: bool = False) -> str:
    return create_commit(context.trees, tree, [parent], format_delivery_commit_message(context.state, is_revision))
