"""The record of a run's delivery: what its result branch contains, and how that relates to the base branch."""

from typing import Literal

from gitflow_zoo.core.values import TreeEntry
from gitflow_zoo.spec.record import Record

type DeliveryState = Literal["open", "conflicted", "merged", "closed", "empty"]
UNMERGED_DELIVERY_STATES = ("open", "conflicted")
MAX_LISTED_PATH_COUNT = 100


class DeliveredContent(Record, frozen=True, kw_only=True):
    """The accepted work at one time, as the tree of the commit `base` with the delivered artifacts inserted."""

    tree: TreeEntry
    base: str


class DeliveryMerge(Record, frozen=True, kw_only=True):
    """A merge of the result into the base branch, by any method."""

    head: str
    """The commit of the result branch that was merged."""
    content: DeliveredContent
    """The accepted work in `head`."""
    commit: str
    """A commit of the base branch that contains the merge."""


class DeliveryPush(Record, frozen=True, kw_only=True):
    """A commit for the branch of the run's pull request. It is recorded before it is pushed."""

    commit: str
    content: DeliveredContent
    """The accepted work that the branch has with `commit`."""
    paths: tuple[str, ...] = ()
    """The first of the `path_count` files that it changes."""
    path_count: int = 0


class Delivery(Record, frozen=True, kw_only=True):
    """The delivery of a run that has completed at least once."""

    state: DeliveryState
    branch: str
    """The result branch or, for an empty delivery and one that format 1 recorded, possibly the run's main branch."""
    head: str
    """The tip of `branch`, including people's commits."""
    base_branch: str | None = None
    content: DeliveredContent | None = None
    """The accepted work that `head` contains. Format 1 did not record it."""
    previous_content: DeliveredContent | None = None
    """The accepted work before the engine's last commit, which is all there is if a person's push displaced that."""
    merge: DeliveryMerge | None = None
    """The latest merge, also after newer work has opened another delivery."""
    push: DeliveryPush | None = None
    """With `deliver: push`, the latest attempt. It took effect if `merge` has its commit."""
    base_conflicts: tuple[str, ...] = ()
    """The paths at which `head` conflicts with the base branch."""
    result_conflicts: tuple[str, ...] = ()
    """The paths at which newly accepted work conflicts with `head`. That work is then not delivered."""
    edited_paths: tuple[str, ...] = ()
    """The paths at which a merge would change the base branch by something other than the stages' accepted work."""
    merge_blocker: str = ""
    """With `deliver: merge` or `push`, why the engine has not merged or pushed it."""
    signed_commits: tuple[str, ...] = ()
    """The engine's commits that the forge has signed, and whose committer is therefore not the engine."""
    is_approved: bool = False
    """On a hosted forge, whether people approved every accepted change. Only then may it start the repository's CI."""
    starts_ci: bool = True
    """False if the engine's last commit was pushed with a token that starts no workflow."""
    was_declined: bool = False
    """With `deliver: merge`, True if a person has deleted the branch. The engine restores it, but never merges it."""

    @property
    def is_unmerged(self) -> bool:
        """Whether the result has changes that wait to be merged."""
        return self.state in UNMERGED_DELIVERY_STATES

    @property
    def conflicts(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.result_conflicts, *self.base_conflicts)))
