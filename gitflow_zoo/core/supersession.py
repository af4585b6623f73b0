"""The record of a push that supersedes the event of an open run."""

from gitflow_zoo.core.trigger_event import PullRequestContext, TriggerEvent
from gitflow_zoo.spec.record import Record


class SupersedingPush(Record, frozen=True, kw_only=True):
    """The new values of a run's base, `run.event` and `run.pull`."""

    commit: str
    event: TriggerEvent
    """Its `paths` include those of the events that it supersedes."""
    pull: PullRequestContext | None = None
    is_forced: bool = False
    """Whether the branch has lost commits that the run was based on."""
