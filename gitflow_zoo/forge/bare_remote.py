"""The local forge of a shared repository, accessed from a clone: each command is a commit that is pushed."""

from collections.abc import Callable

from gitflow_zoo.core.branch_names import get_wake_branch
from gitflow_zoo.core.signals import Signal
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.forge.local import LocalForge
from gitflow_zoo.git.refs import TRACKING_PREFIX
from gitflow_zoo.git.store import GitStore
from gitflow_zoo.storage.run_branches import RunBranches
from gitflow_zoo.storage.signal_queue import SignalQueue


class _RemoteSignalQueue(SignalQueue):
    """A queue that reads only origin's branch, and ignores any local branch of the same name."""

    def read_signals(self, ref_prefix: str = TRACKING_PREFIX) -> list[Signal]:
        return super().read_signals(TRACKING_PREFIX)


class BareRemoteForge(LocalForge):
    """A `LocalForge` whose signal queue is on `origin`."""

    def __init__(self, store: GitStore, branches: RunBranches, run_id: str) -> None:
        super().__init__(store, branches, run_id)
        self.signal_queue = _RemoteSignalQueue(store.trees, store.refs, run_id)
        self._wake_branch = get_wake_branch(run_id)

    def _enqueue_signal(self, state: State, signal: Signal) -> None:
        if signal.plan and signal.plan.base != state.plan.base:
            self.push_wake_commit(signal.plan.base)
        self._push_commit(self.signal_queue.branch, lambda tip: self.signal_queue.write_signal_commit(signal, tip))

    def push_wake_commit(self, *extra_parents: str) -> None:
        """Push an empty commit to trigger origin's hook. The push also uploads the commits in `extra_parents`."""
        tree, message = self.store.trees.ensure_tree_oid(""), b"Wake the engine\n"

        def write_commit(tip: str | None) -> str:
            return self.objects.write_commit(tree, [*filter(None, [tip]), *extra_parents], message)

        self._push_commit(self._wake_branch, write_commit)

    def _push_commit(self, branch: str, write_commit: Callable[[str | None], str]) -> None:
        """Push the commit that `write_commit(tip)` returns to `branch`, retrying if the branch has moved."""
        while True:
            head = write_commit(self.branches.tips.get(branch))
            self.objects.fsync_objects()
            if self.branches.try_advance_branch(branch, head):
                return
