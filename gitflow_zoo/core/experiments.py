"""What makes a run an experiment: the run that it was forked from, or the fixtures that replace its agents."""

from gitflow_zoo.core.values import TreeEntry
from gitflow_zoo.spec.record import Record


class ForkSource(Record, frozen=True, kw_only=True):
    """The run that a fork was created from."""

    run: str
    task: str
    """The id of the first task that the fork executes again."""
    last_seq: int
    """The last event of `run` when it was forked."""
    is_hosted: bool = False
    """Whether `run`, or the first of a chain of forks, is on a hosted forge."""


class Fixtures(Record, frozen=True, kw_only=True):
    """The files that agent stages take as their outputs."""

    directory: str
    """The name of the directory that `tree` was read from, for messages."""
    tree: TreeEntry
