"""Recording the changes of a run's delivery."""

from msgspec.structs import replace

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.branch_names import get_result_branch
from gitflow_zoo.core.delivery import Delivery
from gitflow_zoo.core.signals import Signal
from gitflow_zoo.engine.base_updates.base_branch import resolve_base_branch
from gitflow_zoo.engine.branches.main_branch import publish_accepted_outputs
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.delivery.content import load_delivery
from gitflow_zoo.engine.delivery.observation import (
    compare_with_base_branch,
    is_branch_deleted,
    mark_as_merged,
    read_result_tip,
)
from gitflow_zoo.engine.delivery.result_branch import add_accepted_work
lazy from gitflow_zoo.engine.delivery.approvals import find_unapproved_path
lazy from gitflow_zoo.engine.delivery.signing import sign_new_commits


def refresh_delivery(context: RunContext, should_deliver: bool) -> None:
    """Record what Git shows of the delivery, after adding the accepted work to it if `should_deliver` is true."""
    if delivery := load_delivery(context):
        # Record this first, because a merge changes how the new work is delivered.
        delivery = compare_with_base_branch(context, read_result_tip(context, delivery))
        if is_branch_deleted(context, delivery):
            delivery = _restore_result_branch(context, delivery)
        record_delivery(context, delivery)
    if not should_deliver:
        return
    publish_accepted_outputs(context)
    new_delivery = add_accepted_work(context, delivery)
    if new_delivery == delivery:
        return
    observed_delivery = compare_with_base_branch(context, new_delivery)
    has_new_head = delivery is None or (delivery.branch, delivery.head) != (new_delivery.branch, new_delivery.head)
    if has_new_head and new_delivery.branch == get_result_branch(context.run_id):
        if context.state.has_hosted_forge:
            observed_delivery = _prepare_for_forge(context, observed_delivery, delivery.head if delivery else None)
        context.journal.record_event(ev.BranchPublished(branch=new_delivery.branch, head=observed_delivery.head))
    record_delivery(context, observed_delivery)


def _prepare_for_forge(context: RunContext, delivery: Delivery, previous_head: str | None) -> Delivery:
    """Return `delivery` with its new commits signed if necessary, and with whether they may start CI."""
    assert delivery.content
    is_approved = (
        delivery.is_unmerged and not delivery.edited_paths and find_unapproved_path(context, delivery.content) is None
    )
    starts_ci = not context.is_in_actions or (is_approved and context.forge_provider.has_delivery_token)
    delivery = replace(delivery, is_approved=is_approved, starts_ci=starts_ci)
    will_be_merged = delivery.is_unmerged and context.state.workflow.deliver != "push"
    return sign_new_commits(context, delivery, previous_head) if will_be_merged else delivery


def _restore_result_branch(context: RunContext, delivery: Delivery) -> Delivery:
    """Have a missing branch recreated with people's commits, and return `delivery` marked if a person deleted it."""
    if delivery.head != context.state.branch_heads[delivery.branch]:
        context.journal.record_event(ev.BranchPublished(branch=delivery.branch, head=delivery.head))
    # A crash can also leave the branch missing, but only before the first attempt to merge it.
    return replace(delivery, was_declined=delivery.was_declined or bool(delivery.merge_blocker))


def record_delivery(context: RunContext, delivery: Delivery) -> None:
    if delivery != load_delivery(context):
        context.journal.record_event(ev.DeliveryUpdated(delivery=delivery))


def record_delivery_outcome(context: RunContext, signal: Signal) -> None:
    """Record that the delivery's pull request was merged, closed or reopened."""
    delivery, fetch_revision = load_delivery(context), context.branches.fetch_revision
    assert delivery
    context.base_branch_tips.clear()
    delivery, base_branch = read_result_tip(context, delivery), resolve_base_branch(context)
    if signal.kind == "reopen":
        delivery = replace(delivery, state="open") if delivery.state == "closed" else delivery
    elif signal.kind == "close":
        # The forge closes a pull request whose base branch is deleted. The result then goes to the default branch.
        has_same_base = base_branch is None or base_branch.name == delivery.base_branch
        delivery = replace(delivery, state="closed") if delivery.is_unmerged and has_same_base else delivery
    elif base_branch and base_branch.name == signal.base and (head := fetch_revision(signal.head or delivery.head)):
        merge_commit = signal.merge_commit and context.objects.resolve_commit(signal.merge_commit)
        delivery = mark_as_merged(context, delivery, head, merge_commit or base_branch.tip)
    else:
        # It was merged into another branch, so any later delivery to the base branch must contain everything.
        delivery = replace(delivery, state="merged", merge=None)
    context.journal.record_event(ev.DeliveryUpdated(delivery=delivery, by=signal.by, signal=signal.id))
