"""Finds what has happened to the branches of open gates since the last sync, for a reader that records nothing."""

from collections.abc import Mapping

from gitflow_zoo.core.state.run_state import State, UnsyncedGateChange
from gitflow_zoo.forge.gate_merges import GateMergeFinder
from gitflow_zoo.git.store import GitStore


def find_unsynced_gate_changes(store: GitStore, tips: Mapping[str, str], state: State) -> dict[str, UnsyncedGateChange]:
    """Return, by gate id, each change that the ledger does not record. `tips` maps branch names to commits."""
    merge_finder = GateMergeFinder(store, tips, state)
    changes: dict[str, UnsyncedGateChange] = {}
    for gate_id, review in state.gates.items():
        tip = tips.get(review.branch, review.head)
        if merge_finder.find_merge(review):
            changes[gate_id] = "merged"
        elif tip != review.head and not store.objects.is_ancestor(tip, review.head):
            changes[gate_id] = "edited"
    return changes
