"""The event that started a run, and the pull request that it is about."""

from typing import Literal

from gitflow_zoo.core.values import TreeEntry
from gitflow_zoo.spec.record import Record
from gitflow_zoo.spec.triggers import TriggerType

type TriggerEventType = TriggerType | Literal["manual"]
"""`manual` is for a run that was started with `--issue` or `--pull`."""


class TriggerEvent(Record, frozen=True, kw_only=True):
    """The value of `run.event`."""

    type: TriggerEventType
    actor: str = ""
    text: str = ""
    """The text of a command, or a description of a push or a failed workflow."""
    paths: tuple[str, ...] = ()
    """The files that a push or a pull request changes."""


class PullRequestContext(Record, frozen=True, kw_only=True):
    """The value of `run.pull`: a pull request of this repository, as it was at the event."""

    number: int
    title: str = ""
    body: str = ""
    author: str = ""
    url: str = ""
    branch: str
    head: str
    diff: TreeEntry = ""
    """The blob with the unified diff from the merge base to `head`."""
