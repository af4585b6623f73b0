"""A branch that belongs to no run, and that concurrent engines update by compare-and-swap."""

from collections.abc import Callable
lazy import random

from gitflow_zoo.clock import Clock
from gitflow_zoo.errors import ZooError
from gitflow_zoo.git.refs import HEADS_PREFIX, TRACKING_PREFIX
from gitflow_zoo.git.store import GitStore
lazy from gitflow_zoo.git.remote import OriginRemote

MAX_FAILED_PUSH_COUNT = 4
"""The number of pushes that may fail although no other engine has moved the branch."""


class RecordBranch:
    """The branch `name` on `origin` or, if that is None, in `store`."""

    def __init__(self, store: GitStore, origin: OriginRemote | None, clock: Clock, name: str) -> None:
        self.store, self._origin, self._clock, self.name = store, origin, clock, name

    def fetch_tip(self) -> str | None:
        """Return the current tip, or None if the branch does not exist."""
        ref = (TRACKING_PREFIX if self._origin else HEADS_PREFIX) + self.name
        if self._origin and not self._origin.fetch_single_branch(self.name, ref):
            return None
        return self.store.objects.resolve_commit(ref)

    def update_tip(self, build_commit: Callable[[str | None], str | None], purpose: str) -> None:
        """Move the branch to what `build_commit` returns for its tip, and call that again if the tip has moved.

        `purpose` describes the branch in the `ZooError` that is raised if it cannot be updated.
        """
        tip, failure_count = self.fetch_tip(), 0
        while (commit := build_commit(tip)) and commit != tip:
            self.store.objects.fsync_objects()
            if self._origin:
                is_updated, output = self._origin.push_branches({self.name: (tip, commit)})
            else:
                is_updated, output = self.store.refs.update_refs({HEADS_PREFIX + self.name: (tip, commit)}), ""
            if is_updated:
                return
            self._clock.sleep(random.uniform(0, 2**failure_count))
            previous_tip, tip = tip, self.fetch_tip()
            failure_count += tip == previous_tip
            if failure_count == MAX_FAILED_PUSH_COUNT:
                raise ZooError(f"Could not push {self.name}, which {purpose}: {output}\nAllow zoo to push to it.")
