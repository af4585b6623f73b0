"""Detection of pending work without running a sync."""

from gitflow_zoo.core.delivery import Delivery
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.reviews.signal_exchange import read_signals
lazy from gitflow_zoo.engine.delivery.auto_merge import find_missing_approval
lazy from gitflow_zoo.engine.delivery.observation import read_delivery


def has_pending_work(context: RunContext) -> bool:
    """Return True if a sync of the run would have anything to do."""
    return has_due_work(context) or has_unprocessed_changes(context)


def has_due_work(context: RunContext) -> bool:
    """Return True if the ledger has unfinished work, a stall or an expired deadline."""
    state = context.state
    deadline = state.next_deadline
    return bool(has_unfinished_work(state) or state.active_stalls or (deadline and deadline <= context.clock.now()))


def has_unfinished_work(state: State) -> bool:
    """Return True if an engine is working on the run, or stopped before its tasks or its pull requests were done.

    With `deliver: push`, an open delivery has no pull request either, and so counts until it is pushed.
    """
    proposed_branches = [review.branch for review in state.gates.values()]
    if state.terminal_status == "completed" and state.delivery and state.delivery.state == "open":
        proposed_branches.append(state.result_branch)
    lacks_pull_request = state.has_hosted_forge and any(branch not in state.forge_links for branch in proposed_branches)
    return state.status == "running" or lacks_pull_request or state.supersession.pending_push is not None


def has_unprocessed_changes(context: RunContext) -> bool:
    """Return True if the ledger does not yet record a signal, or a person's commit on one of the run's branches."""
    return has_unrecorded_commits(context) or bool(read_signals(context))


def has_unrecorded_commits(context: RunContext) -> bool:
    state, tracker = context.state, context.branch_tracker
    return bool(
        tracker.find_edited_reviews(state)
        or (tracker.find_external_main_commit(state) and state.terminal_status != "cancelled")
        or _has_new_result_commits(context)
    )


def has_pending_delivery_work(context: RunContext) -> bool:
    """Return True if the base branch has changed the delivery's state, or if zoo may be able to merge it now."""
    state, delivery = context.state, read_delivery(context)
    if delivery is None or state.delivery is None or not state.delivery.is_unmerged:
        return False
    return delivery.state != state.delivery.state or is_awaiting_auto_merge(context, delivery)


def is_awaiting_auto_merge(context: RunContext, delivery: Delivery | None) -> bool:
    """Return True if `deliver: merge` would merge `delivery` as soon as the repository's rules allow that."""
    state = context.state
    if state.workflow.deliver != "merge" or state.terminal_status != "completed" or delivery is None:
        return False
    return delivery.state == "open" and not find_missing_approval(context, delivery)


def _has_new_result_commits(context: RunContext) -> bool:
    delivery = context.state.delivery
    return bool(
        delivery
        and delivery.is_unmerged
        and context.branch_tracker.find_external_commit(delivery.branch, delivery.head)
    )
