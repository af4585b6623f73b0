"""Convert a pull request's comments to notes, and attach each one to the rejection that it belongs to."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from datetime import datetime

from msgspec.structs import replace

from gitflow_zoo.core.events import DeliveryRejected, GateRejected
from gitflow_zoo.core.signals import Signal
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.core.values import Note, ThreadComment
from gitflow_zoo.forge.hosted import markers
from gitflow_zoo.forge.hosted.models import AuthoredContent, IssueComment, LineComment, PullRequestReview
from gitflow_zoo.forge.hosted.source_ids import format_source_id
from gitflow_zoo.forge.slash_commands import parse_slash_command

_NON_REJECTING_REVIEW_STATES = ("COMMENTED", "APPROVED")
"""An approver's line comments in a review with one of these states are attached to the next rejection."""
_BARE_REPLY_TEXT = "Act on this thread."
_EDITED_COMMENT_TEXT = "(left out, because it was edited after the reply)"


def parse_comment_command(state: State, content: AuthoredContent, signal_template: Signal) -> Signal | None:
    """Return the command in `content` as a signal, or None if it has none or is one of the engine's comments."""
    return None if markers.parse_comment_marker(content) else parse_slash_command(content.text, state, signal_template)


def can_have_line_comments(pull_number: int, rejections: list[Signal], pull_reviews: list[PullRequestReview]) -> bool:
    """Return True if `pull_reviews` may have line comments for one of `rejections`.

    The reviews are enough to decide this, because even a standalone line comment belongs to a review.
    """
    rejection_ids = {signal.id for signal in rejections}
    return any(
        format_source_id("review", pull_number, pull_review.id) in rejection_ids
        or (pull_review.is_by_person and pull_review.state in _NON_REJECTING_REVIEW_STATES)
        for pull_review in pull_reviews
    )


class RejectionNoteCollector:
    """Attaches the comments of one pull request to its unconsumed `rejections`.

    A rejection gets the line comments of its own review, and each earlier comment by an approver that no rejection has
    had. `is_approver` takes a login, and returns whether that user may decide on the pull request.
    """

    def __init__(
        self, state: State, branch: str, pull_number: int, rejections: list[Signal], is_approver: Callable[[str], bool]
    ) -> None:
        self._state, self._pull_number, self._rejections = state, pull_number, rejections
        self._is_approver = is_approver
        self._notes_by_signal_id: dict[str, list[Note]] = {signal.id: [] for signal in rejections}
        self._recorded_note_counts = Counter(
            (note.thread, note.by, note.text)
            for event in state.events
            if (isinstance(event, GateRejected) and event.branch == branch)
            or (isinstance(event, DeliveryRejected) and branch == state.result_branch)
            for note in event.comments
        )

    def attach_comments(
        self, pull_reviews: list[PullRequestReview], line_comments: list[LineComment], conversation: list[IssueComment]
    ) -> list[Signal]:
        """Return the rejections with their notes."""
        plain_comments: list[tuple[AuthoredContent, datetime]] = [
            (comment, comment.created_at) for comment in conversation
        ]
        plain_comments += [
            (review, review.submitted_at)
            for review in pull_reviews
            if review.state == "COMMENTED" and review.submitted_at
        ]
        for content, time in sorted(plain_comments, key=lambda pair: pair[1]):
            is_plain = content.is_by_person and content.text.strip() and not markers.parse_comment_marker(content)
            if is_plain and not parse_comment_command(self._state, content, self._rejections[0]):
                self._attach_to_next_rejection(Note(text=content.text, by=content.author), time)
        for note, pull_review in self._iter_line_notes(pull_reviews, line_comments):
            assert pull_review.submitted_at
            if (signal_id := format_source_id("review", self._pull_number, pull_review.id)) in self._notes_by_signal_id:
                self._notes_by_signal_id[signal_id].append(note)
            else:
                can_attach = pull_review.is_by_person and pull_review.state in _NON_REJECTING_REVIEW_STATES
                self._attach_to_next_rejection(note, pull_review.submitted_at, can_attach)
        return [
            replace(signal, comments=(*signal.comments, *self._notes_by_signal_id[signal.id]))
            for signal in self._rejections
        ]

    def _attach_to_next_rejection(self, note: Note, time: datetime, can_attach: bool = True) -> None:
        if self._recorded_note_counts[key := (note.thread, note.by, note.text)]:
            self._recorded_note_counts[key] -= 1
            return
        later_rejections = [
            signal for signal in self._rejections if signal.time >= time and self._is_approver(signal.by)
        ]
        if can_attach and later_rejections and self._is_approver(note.by):
            self._notes_by_signal_id[min(later_rejections, key=lambda signal: signal.time).id].append(note)

    def _iter_line_notes(
        self, pull_reviews: list[PullRequestReview], comments: list[LineComment]
    ) -> Iterator[tuple[Note, PullRequestReview]]:
        """Yield a note for each submitted line comment that is not the engine's or another command, with its review."""
        submitted_reviews = {review.id: review for review in pull_reviews if review.submitted_at}
        threads: dict[int, list[LineComment]] = defaultdict(list)
        for comment in comments:
            if (pull_review := submitted_reviews.get(comment.pull_request_review_id or 0)) is None:
                continue
            thread = threads[comment.in_reply_to_id or comment.id]
            earlier_comments = tuple(_quote_comment(earlier, comment) for earlier in thread)
            thread.append(comment)
            command = parse_comment_command(self._state, comment, self._rejections[0])
            text = (command.text or _BARE_REPLY_TEXT * bool(earlier_comments)) if command else comment.text
            if text and not markers.parse_comment_marker(comment) and (command is None or command.kind == "reject"):
                note = _convert_comment_to_note(self._pull_number, comment)
                yield replace(note, text=text, earlier_comments=earlier_comments), pull_review


def _quote_comment(comment: LineComment, reply: LineComment) -> ThreadComment:
    """Return `comment` as the author of `reply` saw it. Text that another user has changed since is unknown."""
    is_edited = comment.author != reply.author and comment.updated_at > max(comment.created_at, reply.updated_at)
    text = markers.strip_comment_marker(comment)
    return ThreadComment(by=comment.author, text=_EDITED_COMMENT_TEXT if is_edited else text)


def _convert_comment_to_note(pull_number: int, comment: LineComment) -> Note:
    """Convert `comment` using its `original_` fields, because the others change with the branch and can become null."""
    note = Note(
        text=comment.text,
        by=comment.author,
        path=comment.path,
        commit=comment.original_commit_id,
        thread=format_source_id("thread", pull_number, comment.in_reply_to_id or comment.id),
    )
    if comment.subject_type == "file":
        return note
    if comment.side == "LEFT":
        # A removed line has no line number in the new file, so quote it. It is the last line of the hunk.
        return replace(note, quote=comment.diff_hunk.rpartition("\n")[2][1:])
    start_line = None if comment.start_side == "LEFT" else comment.original_start_line
    return replace(note, line=comment.original_line, start_line=start_line)
