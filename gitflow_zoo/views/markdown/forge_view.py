"""Assemble a run's `ForgeView`: its tracking issue, pull requests and comments."""

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.forge_view import ForgeView
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.views.markdown.comments import CommentRenderer
from gitflow_zoo.views.markdown.delivery_comments import render_delivery_comments
from gitflow_zoo.views.markdown.delivery_pull_request import build_delivery_pull_request
from gitflow_zoo.views.markdown.file_preview import ContentReader
from gitflow_zoo.views.markdown.gate_pull_request import build_gate_pull_request
from gitflow_zoo.views.markdown.review_history import ReviewHistory
from gitflow_zoo.views.markdown.starter_mentions import render_starter_mentions
from gitflow_zoo.views.markdown.supersession_comments import render_supersession_comments
from gitflow_zoo.views.markdown.tracking_issue import (
    format_tracking_issue_title,
    render_tracking_issue_body,
)


def build_forge_view(
    state: State, since_seq: int, *, repository_url: str | None, content_reader: ContentReader
) -> ForgeView:
    """Build the view for a forge that already reflects the first `since_seq` events.

    `repository_url` is the repository's web page, on which links to files and commits are based.
    """
    history = ReviewHistory(state)
    recently_ended_reviews = [
        state.reviews_by_branch[branch]
        for branch, event in history.closing_event_by_branch.items()
        if max(event.seq, history.reopen_seq_by_branch.get(branch, 0)) > since_seq
    ]
    reviews = [*(review for review in recently_ended_reviews if review.outcome), *state.gates.values()]
    gate_pull_requests = [
        build_gate_pull_request(state, review, history, repository_url, content_reader) for review in reviews
    ]
    delivery = build_delivery_pull_request(state, repository_url, content_reader)
    comment_renderer = CommentRenderer(state, history, repository_url, content_reader)
    comments = tuple(render_supersession_comments(state, since_seq, repository_url))
    comments += (
        *comment_renderer.render_comments_since(since_seq),
        *render_delivery_comments(state, since_seq, repository_url),
    )
    comments += tuple(render_starter_mentions(state, history, since_seq))
    comments_by_key = {comment.key: comment for comment in comments}
    has_conflict = state.delivery is not None and state.delivery.state == "conflicted"
    is_unfinished = has_conflict if state.terminal_status == "completed" else state.terminal_status != "cancelled"
    acknowledged_signal_ids = (
        event.signal
        for event in state.events[since_seq:]
        if isinstance(event, ev.ActorEvent) and not _is_refused_signal(event) and event.signal
    )
    return ForgeView(
        title=format_tracking_issue_title(state),
        body=render_tracking_issue_body(state, repository_url),
        is_open=is_unfinished or state.is_stopped,
        pull_requests=(*gate_pull_requests, delivery) if delivery else tuple(gate_pull_requests),
        comments=tuple(comments_by_key.values()),
        acknowledged_signal_ids=tuple(dict.fromkeys(acknowledged_signal_ids)),
    )


def _is_refused_signal(event: ev.ActorEvent) -> bool:
    return isinstance(event, ev.SignalIgnored) and bool(event.reason)
