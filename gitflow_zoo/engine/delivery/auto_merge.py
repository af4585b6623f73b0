"""`deliver: merge`: merging a delivery whose every change people have approved at a gate."""

from msgspec.structs import replace

from gitflow_zoo.core.delivery import Delivery
from gitflow_zoo.engine.audit import ApprovalAuditor
from gitflow_zoo.engine.branches.output_merge import sanitize_paths
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.delivery.approvals import find_unapproved_path
from gitflow_zoo.engine.delivery.content import load_delivery
from gitflow_zoo.engine.delivery.lifecycle import record_delivery


def try_merge_delivery(context: RunContext) -> bool:
    """Merge the run's open delivery and return True, or record why it cannot be merged yet."""
    delivery = load_delivery(context)
    assert delivery
    blocker = "its branch was deleted once" if delivery.was_declined else find_missing_approval(context, delivery)
    if not blocker and (
        violations := ApprovalAuditor(context).find_violations(context.forge, context.state.workflow.stages)
    ):
        blocker = violations[0]
    if blocker := blocker or context.forge.merge_delivery(context.state):
        record_delivery(context, replace(delivery, merge_blocker=context.secret_filter.mask_text(blocker)))
    return not blocker


def find_missing_approval(context: RunContext, delivery: Delivery) -> str | None:
    """Return why `delivery` needs a person to merge it, such as a change that nobody approved at a gate, or None."""
    assert delivery.content
    if context.state.start_event.is_experiment:
        return "the run is an experiment, whose result only a person merges"
    if unapproved_path := find_unapproved_path(context, delivery.content):
        return f"no person approved {sanitize_paths([unapproved_path])[0]} at a gate"
    return f"{delivery.edited_paths[0]} has a change that did not pass a gate" if delivery.edited_paths else None
