"""Render the comments that say which push has superseded a run's event."""

from collections.abc import Iterator

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.forge_view import CommentView
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.core.supersession import SupersedingPush
from gitflow_zoo.views.escaping import escape_markdown
from gitflow_zoo.views.formatting import format_list
from gitflow_zoo.views.markdown.elements import format_commit_link

_SQUASH_ADVICE = "The discarded commits are reverted here. Merge by squashing to keep them out of the history too."


def describe_superseding_push(push: SupersedingPush, repository_url: str | None) -> str:
    actor_clause = f" by {escape_markdown(push.event.actor)}" if push.event.actor else ""
    commit_link = format_commit_link(repository_url, push.commit)
    return f"Superseded by the {'force-' * push.is_forced}push of {commit_link}{actor_clause}."


def render_supersession_comments(state: State, since_seq: int, repository_url: str | None) -> Iterator[CommentView]:
    """Yield the comments for the events after `since_seq`."""
    for event in state.events[since_seq:]:
        if isinstance(event, ev.BaseUpdated) and event.supersession:
            yield from _render_move(state, event.seq, event.supersession, repository_url)
        elif isinstance(event, ev.RunCancelled) and event.text and event.signal is None:
            yield CommentView(key=f"superseded-{event.seq}", text=f"⛔ {escape_markdown(event.text, 1000)}")


def _render_move(
    state: State, seq: int, supersession: ev.Supersession, repository_url: str | None
) -> Iterator[CommentView]:
    """Yield comments for the tracking issue, the delivery, and each open gate whose work the push has outdated."""
    key, push, task_ids = f"superseded-{seq}", supersession.push, supersession.outdated_tasks
    headline = f"⏩ **{describe_superseding_push(push, repository_url)}**"
    task_clause = f" That affects {escape_markdown(format_list(task_ids), 1000)}." if task_ids else ""
    yield CommentView(key=key, text=f"{headline}{task_clause} The run keeps its drafts, edits and notes.")
    # A link that is not recorded yet has `seq` 0.
    numbers_by_branch = {branch: link.number for branch, link in state.forge_links.items() if 0 < link.seq < seq}
    for review in state.gates.values():
        if (number := numbers_by_branch.get(review.branch)) and not review.submissions.keys().isdisjoint(task_ids):
            text = f"{headline} The commits here from before that push can no longer be approved."
            yield CommentView(key=f"{key}-{number}", text=text, branch=review.branch)
    if state.delivery and state.delivery.is_unmerged and state.delivery.branch in numbers_by_branch:
        text = f"{headline} {_SQUASH_ADVICE}" if push.is_forced else headline
        yield CommentView(key=f"{key}-result", text=text, branch=state.delivery.branch)
