"""Tell the reviewers of a pull request which work is missing because its stage has `allow_failure`."""

from collections.abc import Sequence

from gitflow_zoo.core.state.run_state import GateReview, State
from gitflow_zoo.core.state.task_graph import Task
from gitflow_zoo.views.escaping import escape_markdown, format_code_span
from gitflow_zoo.views.formatting import format_count
from gitflow_zoo.views.markdown import elements

MAX_LISTED_FAILURE_COUNT = 10


def list_failures_before_review(state: State, review: GateReview) -> list[Task]:
    """Return the allowed failures of the items that share the gate of `review`, and of the work before them."""
    failed_tasks = state.tasks.list_failed_tasks(are_allowed=True)
    if not failed_tasks:
        return []
    ancestor_stages, stage = state.tasks.get_ancestor_stages(review.stage), state.workflow.stages[review.stage]
    own_items = state.tasks.items_by_stage.get(review.stage, {})

    def is_relevant(task: Task) -> bool:
        other_stage = state.get_stage(task)
        has_same_list = (other_stage.foreach, other_stage.key) == (stage.foreach, stage.key)
        own_item = own_items.get(task.item.name) if task.item and has_same_list else None
        return own_item is None or state.get_gate_id(own_item) == review.gate

    return [task for task in failed_tasks if task.stage in ancestor_stages and is_relevant(task)]


def format_failure_alert(failed_tasks: Sequence[Task]) -> str:
    """Return an alert that lists `failed_tasks` with their reasons, or an empty string if there are none."""
    if not failed_tasks:
        return ""
    rows = [f"{format_code_span(task.id)}: {escape_markdown(task.failure_reason, 200)}" for task in failed_tasks]
    return elements.format_alert(
        "WARNING",
        f"**{format_count(len(failed_tasks), 'task')} failed**, and the run went on without that work. "
        f"To try again, comment `/zoo rerun TASK`.\n{elements.format_bullet_list(rows, MAX_LISTED_FAILURE_COUNT)}",
    )
