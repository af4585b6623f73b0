"""Describe a delivery's conflicts and warnings, as unescaped text for the terminal and the forge."""

from collections.abc import Iterator

from gitflow_zoo.core.delivery import Delivery
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.views.formatting import format_list, punctuate_sentence


def describe_delivery_conflict(delivery: Delivery) -> str:
    if delivery.result_conflicts:
        paths = format_list(delivery.result_conflicts)
        return f"Newly accepted work conflicts with a commit on {delivery.branch} in {paths}, and is not delivered yet."
    return f"The result conflicts with {delivery.base_branch} in {format_list(delivery.base_conflicts)}."


def describe_base_branch_change(state: State, delivery: Delivery) -> str | None:
    """Return a notice if the result does not go to the branch that the run started from."""
    original_branch = state.start_event.base_branch
    if original_branch in (None, delivery.base_branch):
        return None
    return f"The branch {original_branch} no longer exists, so the result goes to {delivery.base_branch}."


def describe_push_outcome(state: State, delivery: Delivery) -> str | None:
    """With `deliver: push`, say where the result is. Return None for a conflict, or if there is no result."""
    if state.workflow.deliver != "push" or delivery.state in ("conflicted", "empty"):
        return None
    if delivery.state == "merged":
        return f"Its result is on {state.pull.branch if state.pull else delivery.base_branch}."
    if not state.has_hosted_forge:
        return f"A local run does not push, so the result stays on the branch {delivery.branch}."
    if delivery.state == "closed":
        cause = f", because {delivery.merge_blocker}" * bool(delivery.merge_blocker)
        return f"The result was not pushed{cause}. It stays on the branch {delivery.branch}."
    return f"The result is on the branch {delivery.branch}, and is not pushed yet."


def iter_delivery_warnings(state: State, delivery: Delivery) -> Iterator[str]:
    if not delivery.is_unmerged:
        return
    if notice := describe_base_branch_change(state, delivery):
        yield notice
    if delivery.edited_paths:
        yield f"It also has changes that did not come from this run's stages, in {format_list(delivery.edited_paths)}."
    if delivery.merge_blocker and delivery.state == "open" and state.terminal_status == "completed":
        yield f"zoo has not merged it: {punctuate_sentence(delivery.merge_blocker)}"
