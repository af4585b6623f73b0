"""The rendered content that a forge displays. Views produce it; a forge only compares it with what it displays."""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct, field

from gitflow_zoo.core.state.run_state import State


class CommitStatusView(Struct, frozen=True):
    """A commit status that reports what a gate still requires."""

    state: Literal["pending", "success", "failure"]
    description: str = field(name="text")
    """The JSON name is stored: a pull request's marker holds the digest of this struct."""


class PullRequestView(Struct, frozen=True, kw_only=True):
    """The desired state of a gate's pull request, or of the pull request that delivers the result."""

    branch: str
    base: str
    head: str
    title: str
    body: str
    is_open: bool = True
    """If False, an open pull request is closed and a missing one is not created."""
    commit_status: CommitStatusView | None = None
    reviewers: tuple[str, ...] = ()
    """The logins to request a review from. The request is repeated whenever `review_request_seq` changes."""
    no_reviewer_comment: str = ""
    """The comment to post if the forge refuses to request any of `reviewers`."""
    review_request_seq: int = 1
    """The `seq` of the last event that required a review request."""
    labels: tuple[str, ...] = ()


class CommentView(Struct, frozen=True, kw_only=True):
    """A comment that is posted once, by default on the tracking issue."""

    key: str
    """An idempotency key of letters, digits and dashes that is unique within the run."""
    text: str
    branch: str | None = None
    """If set, post on this branch's pull request."""
    thread: str | None = None
    """If set, post as a reply in this `Note.thread`, whichever pull request it belongs to."""
    standalone_text: str = ""
    """The text to post outside `thread` if the thread does not accept replies."""
    signal: str | None = None
    """If set, post where this signal originated, provided that it was a comment or a review."""
    issue: int | None = None
    """If set, post on this issue, which is the one that triggered the run."""


class ForgeView(Struct, frozen=True, kw_only=True):
    """The desired state of a run on its forge. `title`, `body` and `is_open` describe the tracking issue."""

    title: str
    body: str
    is_open: bool
    pull_requests: tuple[PullRequestView, ...]
    """Every open pull request, and those that have ended since the forge was last updated."""
    comments: tuple[CommentView, ...]
    """The comments for the events since the last update, in order."""
    acknowledged_signal_ids: tuple[str, ...]
    """The ids of the signals that those events applied."""


class StopView(Struct, frozen=True, kw_only=True):
    """The report that a sync has stopped with an error. `title`, `body` and `is_open` describe the tracking issue."""

    key: str
    """The idempotency key of `comment`. It changes with the cause, and after a recovery."""
    title: str
    body: str
    comment: str
    is_open: bool = True
    is_recorded: bool = False
    """Whether the pushed ledger has the error, so that `body` is that of the run's `ForgeView`."""
    has_readable_ledger: bool = True
    """If False, `key` cannot change after a recovery, and the forge must detect that itself."""
    is_failed_start: bool = False
    """Whether the run does not exist, because its first push failed."""


type ViewRenderer = Callable[[State, int], ForgeView]
"""Returns the view of a state for a forge that has already published the given number of events."""
