"""Render the comments on a delivery's pull request: conflicts, and the answers to a review."""

from collections.abc import Iterator

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.delivery import Delivery
from gitflow_zoo.core.forge_view import CommentView
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.views.delivery_notices import describe_base_branch_change, describe_delivery_conflict
from gitflow_zoo.views.escaping import escape_markdown
from gitflow_zoo.views.markdown import round_summary
from gitflow_zoo.views.markdown.delivery_push_comments import render_push_comment
from gitflow_zoo.views.markdown.elements import join_blocks_within_limit
from gitflow_zoo.views.markdown.review_history import NoteKey, NoteReply, get_note_key


def render_delivery_comments(state: State, since_seq: int, repository_url: str | None) -> Iterator[CommentView]:
    """Yield the comments for the events after `since_seq`."""
    previous_delivery, last_rejection = None, None
    replies: dict[NoteKey, NoteReply] = {}
    for event in state.events if state.delivery else ():
        comments: Iterator[CommentView] = iter(())
        match event:
            case ev.DeliveryUpdated():
                comments = _render_state_change(state, event, previous_delivery)
                if event.seq > since_seq and (
                    comment := render_push_comment(state, event, previous_delivery, repository_url)
                ):
                    yield comment
                previous_delivery = event.delivery
            case ev.DeliveryRejected():
                text = (
                    "✏️ **The work is being redone with your notes.** It passes its gates again, and then arrives here."
                )
                comments = iter([CommentView(key=f"event-{event.seq}", text=text, signal=event.signal)])
                last_rejection = event
            case ev.ReworkRequested() if last_rejection and _follows_rejection(state, event):
                replies |= {get_note_key(note): NoteReply(note, {}) for note in event.notes}
            case ev.TaskFinished() if replies and (task := state.tasks.get(event.task)):
                for answer in event.answers:
                    if reply := replies.get(get_note_key(task.notes[answer.note - 1])):
                        reply.note, reply.answers_by_task[task.id] = task.notes[answer.note - 1], answer
            case ev.RunEnded(status="completed") if last_rejection and previous_delivery:
                answered_replies = [reply for reply in replies.values() if reply.answers_by_task]
                comments = _render_answers(state, event, previous_delivery, answered_replies)
                last_rejection, replies = None, {}
        if event.seq > since_seq:
            yield from comments


def _follows_rejection(state: State, event: ev.ReworkRequested) -> bool:
    """Return True if `event` routes the notes of a `DeliveryRejected` event."""
    index = event.seq - 1
    while isinstance(earlier := state.events[index], ev.ReworkRequested) and earlier.cause == "rejection":
        index -= 1
    return isinstance(earlier, ev.DeliveryRejected)


def _render_state_change(state: State, event: ev.DeliveryUpdated, previous: Delivery | None) -> Iterator[CommentView]:
    delivery = event.delivery
    has_new_base_branch = previous is None or previous.base_branch != delivery.base_branch
    if has_new_base_branch and (notice := describe_base_branch_change(state, delivery)):
        yield CommentView(key=f"base-{event.seq}", text=f"ℹ️ {escape_markdown(notice, 1000)}")
    is_new_conflict = delivery.state == "conflicted" and (previous is None or previous.state != "conflicted")
    if is_new_conflict and state.terminal_status == "completed" and state.delivery and state.delivery.conflicts:
        conflict = escape_markdown(describe_delivery_conflict(delivery), 1000)
        text = f"⚠️ {conflict} Comment `/zoo update` to have that resolved."
        yield CommentView(key=f"event-{event.seq}", text=text, branch=delivery.branch)
    elif delivery.state == "open" and previous and previous.state == "conflicted":
        yield CommentView(key=f"resolved-{event.seq}", text="✅ The conflict is resolved.", branch=delivery.branch)


def _render_answers(
    state: State, event: ev.RunEnded, delivery: Delivery, replies: list[NoteReply]
) -> Iterator[CommentView]:
    yield from round_summary.build_thread_replies(replies, delivery.branch)
    outcome = "and is on this branch. Please review again"
    if delivery.conflicts if state.workflow.deliver == "push" else delivery.result_conflicts:
        outcome = "but is not delivered yet"
    elif state.workflow.deliver == "push":
        outcome = "and is ready for the pull request"
    blocks = [
        f"🔁 **The work is redone, {outcome}.** {round_summary.format_outcome_counts(replies)}".strip(),
        *(round_summary.format_reply_with_quote(reply) for reply in replies if not reply.note.thread),
    ]
    yield CommentView(key=f"redelivery-{event.seq}", text=join_blocks_within_limit(blocks), branch=delivery.branch)
