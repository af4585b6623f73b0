"""Render the comments of `deliver: push` on the run's pull request."""

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.delivery import Delivery, DeliveryPush
from gitflow_zoo.core.forge_view import CommentView
from gitflow_zoo.core.reducers.run_events import replay_events
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.views import queries
from gitflow_zoo.views.delivery_notices import describe_delivery_conflict, describe_push_outcome
from gitflow_zoo.views.escaping import escape_markdown, format_code_span
from gitflow_zoo.views.markdown import elements
from gitflow_zoo.views.markdown.delivery_pull_request import format_ci_alert, render_approvals, render_summary_blocks

MAX_LISTED_FILE_COUNT = 20


def render_push_comment(
    state: State, event: ev.DeliveryUpdated, previous: Delivery | None, repository_url: str | None
) -> CommentView | None:
    """Return the comment for `event` if the result was pushed, or cannot be."""
    delivery, push = event.delivery, event.delivery.push
    if state.workflow.deliver != "push" or (previous and previous.state == delivery.state):
        return None
    run_link = elements.format_link(f"run {format_code_span(state.run)}", queries.get_forge_url(state, None))
    run_label = f"“{escape_markdown(state.workflow.title, 100)}” ({run_link})"
    if delivery.state == "merged" and push and delivery.merge and delivery.merge.commit == push.commit:
        blocks = [
            f"✅ {run_label} added {elements.format_commit_link(repository_url, push.commit)} to this branch.",
            *_describe_push(replay_events(state.events[: event.seq]), delivery, push),
        ]
    elif delivery.state == "closed":
        blocks = [f"ℹ️ {run_label} is complete. {escape_markdown(describe_push_outcome(state, delivery) or '', 1000)}"]
    elif delivery.state == "conflicted" and state.delivery and state.delivery.conflicts:
        conflict = escape_markdown(describe_delivery_conflict(delivery), 1000)
        blocks = [f"⚠️ {run_label} has not pushed. {conflict} Comment `/zoo update` on the run's issue to resolve that."]
    else:
        return None
    issue = state.pull.number if state.pull else None
    return CommentView(key=f"push-{event.seq}", text=elements.join_blocks_within_limit(blocks), issue=issue)


def _describe_push(state: State, delivery: Delivery, push: DeliveryPush) -> list[str]:
    rows = [format_code_span(path) for path in push.paths[:MAX_LISTED_FILE_COUNT]]
    rows += [f"and {push.path_count - len(rows):,} more"] * (push.path_count > len(rows))
    approvals = list(render_approvals(state))
    approvals += ["It has changes that no person approved at a gate."] * (not delivery.is_approved)
    return [
        *render_summary_blocks(state),
        elements.format_section("Files", elements.format_bullet_list(rows)),
        elements.format_section("Approvals", elements.format_bullet_list(approvals)),
        "" if delivery.starts_ci else format_ci_alert(delivery),
    ]
