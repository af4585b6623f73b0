"""Signals: the user actions that a forge reports, such as reviews, merges and commands."""

from datetime import datetime
from typing import Any, Literal

from msgspec import field

from gitflow_zoo.core.values import ArtifactMap, ArtifactVersion, Note
from gitflow_zoo.spec.model import Workflow
from gitflow_zoo.spec.record import Record

type SignalKind = Literal[
    "vote",  # an approving review: it counts towards the quorum but does not release the gate
    "withdraw",  # a dismissed approving review; `by` is its author
    "approve",
    "merge",
    "close",  # the pull request was closed without a merge and is still closed
    "reopen",  # the pull request of a review that has ended was reopened
    "deny",
    "reject",
    "answer",
    "continue",
    "rerun",
    "update",
    "resolve",
    "cancel",
    "sync",
    "help",  # a command that could not be parsed; `text` is the error message
]

DECISION_SIGNAL_KINDS = frozenset({"vote", "withdraw", "approve", "merge", "close", "reopen", "deny", "reject"})


class RunPlan(Record, frozen=True, kw_only=True):
    """The definition of a run. It is pinned at the start, and replaced as a whole by a `rerun` with corrections."""

    workflow: Workflow
    source: str
    """The id of the tree that contains the spec and the files that it refers to."""
    params: dict[str, Any] = {}
    attachments: ArtifactMap = {}
    """The content of each `file` param."""
    support_files: ArtifactVersion = field(default={}, name="companion")
    """The directory next to the spec that has the spec's name, if the base commit lacks it or is an event's."""
    base: str


class Signal(Record, frozen=True, kw_only=True):
    """One user action, as reported by a forge."""

    id: str
    """Identical each time the forge reports this action, so that the ledger consumes it once."""
    kind: SignalKind
    by: str
    """The actor's login or email address. Empty if the forge cannot identify the actor."""
    time: datetime
    may_push: bool = True
    """Whether the actor has push access.

    False only for a `merge` or a `close`, which have already happened regardless of the actor. A forge discards every
    other action of a user without push access.
    """
    branch: str | None = None
    """The gate branch or result branch on whose pull request the action happened."""
    task: str | None = None
    head: str | None = None
    """The commit of the gate branch that the action refers to, if the forge knows it."""
    merge_commit: str | None = field(default=None, name="landed")
    """For a `merge`, the resulting commit on the pull request's base branch."""
    text: str = ""
    comments: tuple[Note, ...] = ()
    """A rejection's line comments. The engine fills in their `quote`."""
    unknown_command: str = ""
    """For `help`, the word after `/zoo` if that is not a built-in command."""
    budget: float | None = None
    outcome: Literal["done", "retry", "fail"] | None = None
    spec: str | None = None
    params: dict[str, str] = {}
    base: str | None = None
    """For a `rerun`, the revision of the new base. For a `merge` of the delivery, the branch it was merged into."""
    plan: RunPlan | None = None
    """The plan built from `spec`, `params` and `base` by the sender or, failing that, by the engine."""
