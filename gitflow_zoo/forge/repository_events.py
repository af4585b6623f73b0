"""The events of a repository that can start a run, in a form that is the same for every forge."""

from typing import Any, Literal

from msgspec import Struct

from gitflow_zoo.spec.triggers import TriggerType

type PullRequestAction = Literal["opened", "reopened", "updated", "closed"]

PULL_REQUEST_ACTIONS: dict[str, PullRequestAction] = {
    "opened": "opened",
    "reopened": "reopened",
    "synchronize": "updated",
    "synchronized": "updated",
    "closed": "closed",
}
"""By the `action` in a payload of GitHub or Gitea."""


class PullRequestSnapshot(Struct, frozen=True, kw_only=True):
    number: int
    title: str
    body: str
    author: str
    url: str
    branch: str
    head: str
    base_branch: str
    is_open: bool
    is_from_fork: bool


class RepositoryEvent(Struct, frozen=True, kw_only=True):
    """An event that no marker or branch name identifies as zoo's own."""

    type: TriggerType
    key: str = ""
    """Identical in every delivery of the event, and valid in a run id. Empty if `commit` identifies the event."""
    sender: str
    is_sender_bot: bool = False
    is_authorized: bool = False
    """True if only someone with push access can have caused the event, whatever account `sender` is."""
    action: PullRequestAction | None = None
    """What happened to the pull request of a `pull_request` event."""
    names: tuple[str, ...] = ()
    """The label, the command, or the names of the workflow."""
    text: str = ""
    issue: dict[str, Any] | None = None
    """The issue's `number`, `title`, `body`, `author` and `url` at that time."""
    pull_number: int | None = None
    pull: PullRequestSnapshot | None = None
    """None if the payload has only `pull_number`."""
    branch: str = ""
    commit: str = ""
    previous_commit: str = ""
    """The tip of `branch` before a push. Empty for a new branch."""


def build_push_event(ref: str, previous_commit: str, commit: str, sender: str) -> RepositoryEvent | None:
    """Return the event for an update of `ref`, or None if it is a tag, one of zoo's branches or a deletion."""
    branch = ref.removeprefix("refs/heads/")
    if branch == ref or is_engine_branch(branch) or not commit.strip("0"):
        return None
    return RepositoryEvent(
        type="push",
        sender=sender,
        is_authorized=True,
        branch=branch,
        commit=commit,
        previous_commit=previous_commit if previous_commit.strip("0") else "",
    )


def is_engine_branch(branch: str) -> bool:
    return branch.startswith("zoo/")
