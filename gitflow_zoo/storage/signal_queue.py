"""Queue users' commands on a branch until the engine has consumed them."""

import msgspec

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.branch_names import get_run_branch_prefix
from gitflow_zoo.core.signals import Signal
from gitflow_zoo.errors import Refused
from gitflow_zoo.git.refs import HEADS_PREFIX, RefUpdater
from gitflow_zoo.git.trees import TreeStore, get_entry_oid
from gitflow_zoo.storage.ledger import encode_escaped_json, iter_referenced_objects


class SignalQueue:
    """A run's `signals` branch, which has one commit for each signal."""

    def __init__(self, trees: TreeStore, refs: RefUpdater, run_id: str) -> None:
        self.trees, self.objects, self.refs = trees, trees.objects, refs
        self.branch = f"{get_run_branch_prefix(run_id)}signals"
        self._signal_cache: dict[str, Signal] = {}

    def read_signals(self, ref_prefix: str = HEADS_PREFIX) -> list[Signal]:
        """Return all signals on the branch under `ref_prefix`, oldest first."""
        signals = []
        oid = self.objects.resolve_commit(ref_prefix + self.branch)
        while oid:
            commit = self.objects.read_commit(oid)
            if oid not in self._signal_cache:
                try:
                    self._signal_cache[oid] = msgspec.json.decode(commit.message.partition(b"\n\n")[2], type=Signal)
                except ValueError as error:
                    raise Refused(f"{self.branch} is corrupt at {oid[:12]} ({error}). Restore the branch.") from None
            signals.append(self._signal_cache[oid])
            oid = commit.parents[0] if commit.parents else None
        return signals[::-1]

    def write_signal_commit(self, signal: Signal, tip: str | None) -> str:
        """Write a commit for `signal` on top of `tip` and return its id, without updating any ref."""
        referenced_objects = iter_referenced_objects(ev.RunRevised(plan=signal.plan)) if signal.plan else ()
        entries = {get_entry_oid(entry): entry for entry in referenced_objects if " " in entry}
        tree = self.trees.ensure_tree_oid(self.trees.edit_tree("", entries))
        message = b"%s\n\n%s\n" % (signal.kind.encode(), encode_escaped_json(signal))
        return self.objects.write_commit(tree, [tip] if tip else [], message, signal.by)

    def enqueue_signal(self, signal: Signal) -> None:
        """Append `signal` to the local branch, retrying if another process updates the branch first."""
        ref = HEADS_PREFIX + self.branch
        while True:
            tip = self.objects.resolve_commit(ref)
            commit = self.write_signal_commit(signal, tip)
            self.objects.fsync_objects()
            if self.refs.update_refs({ref: (tip, commit)}):
                return
