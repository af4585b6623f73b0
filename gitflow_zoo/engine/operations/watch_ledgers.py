"""Incremental reading of a repository's ledgers, whichever process writes them. Not thread-safe."""

from collections.abc import Mapping
from datetime import datetime

from gitflow_zoo.clock import Clock
from gitflow_zoo.core.branch_names import RUN_ID_PATTERN, get_ledger_branch, get_run_branch_prefix
from gitflow_zoo.core.reducers.run_events import apply_event, replay_events
from gitflow_zoo.core.state.run_state import TERMINAL_RUN_STATUSES, State, UnsyncedGateChange
from gitflow_zoo.engine.branches.unsynced_gates import find_unsynced_gate_changes
from gitflow_zoo.engine.liveness import is_run_abandoned
from gitflow_zoo.errors import ZooError
from gitflow_zoo.git.refs import HEADS_PREFIX, TRACKING_PREFIX
from gitflow_zoo.git.store import GitStore
from gitflow_zoo.storage import ledger

ENDED_RUN_CACHE_TTL_SECONDS = 10.0
"""How long an ended run stays cached after its last access."""

_REF_PREFIXES = (HEADS_PREFIX, TRACKING_PREFIX)


class LedgerTail:
    """The state of one run, updated incrementally from its ledger commits.

    It holds committed events only, never one that is merely buffered locally and may still be superseded.
    """

    def __init__(self, store: GitStore, tip: str) -> None:
        self._objects, self.tip = store.objects, tip
        self.state: State = replay_events(ledger.decode_events(ledger.read_batches(store.objects, tip)))
        self.seq = self.state.seq
        """Other threads may safely read the events up to this sequence number."""
        self.is_invalidated = False
        self.last_accessed_at = 0.0

    def advance_to_commit(self, tip: str) -> None:
        """Apply the new events up to `tip`, or invalidate this tail if `tip` has diverged from it."""
        if self._objects.repo.run_git("merge-base", self.tip, tip, allowed_exit_codes=(0, 1)) not in (self.tip, tip):
            self.is_invalidated = True
        elif ledger.read_latest_seq(self._objects, tip) > self.seq:
            for event in ledger.decode_events(ledger.read_batches(self._objects, tip, after=self.tip)):
                apply_event(self.state, event)
            self.tip, self.seq = tip, self.state.seq


class LedgerWatcher:
    """Track the summaries, deadlines and ledger tails of a repository's runs by polling the ledger refs."""

    def __init__(self, store: GitStore, clock: Clock) -> None:
        self._store, self._clock = store, clock
        self._refs: dict[str, str] = {}
        self._tails: dict[str, LedgerTail] = {}
        self.run_summaries: list[ledger.RunSummary] = []
        self.deadlines: dict[str, datetime] = {}

    def poll_refs(self, subscribed_run_ids: set[str]) -> None:
        """Update the summaries, deadlines and tails, and evict idle ended runs not in `subscribed_run_ids`."""
        refs = self._store.repo.list_refs(*(prefix + get_ledger_branch("*") for prefix in _REF_PREFIXES))
        changed_run_ids = {ref.split("/")[-2] for ref, _ in refs.items() ^ self._refs.items()}
        self._refs = refs
        if changed_run_ids:
            summaries = ledger.list_run_summaries(self._store.repo)
            self.run_summaries = [summary for summary in summaries if RUN_ID_PATTERN.fullmatch(summary.id)]
        active_run_ids = {summary.id for summary in self.run_summaries if summary.status not in TERMINAL_RUN_STATUSES}
        deadlines = {run_id: deadline for run_id, deadline in self.deadlines.items() if run_id not in changed_run_ids}
        for run_id in changed_run_ids & (active_run_ids | self._tails.keys()):
            try:
                if (tail := self._refresh_tail(run_id)) and (deadline := tail.state.next_deadline):
                    deadlines[run_id] = deadline
            except ZooError:
                self._evict_tail(run_id)  # The next request reloads the run and reports the error.
        self.deadlines = deadlines
        for run_id in self._tails.keys() - subscribed_run_ids - active_run_ids:
            if self._tails[run_id].last_accessed_at + ENDED_RUN_CACHE_TTL_SECONDS < self._clock.monotonic():
                self._evict_tail(run_id)

    def get_tail(self, run_id: str) -> LedgerTail | None:
        """Return the tail of `run_id`, loading it if it is not cached, or None if the run has no ledger."""
        if run_id not in self._tails and (tip := self._find_newest_tip(run_id)):
            self._tails[run_id] = LedgerTail(self._store, tip)
        if tail := self._tails.get(run_id):
            tail.last_accessed_at = self._clock.monotonic()
        return tail

    def is_run_abandoned(self, state: State) -> bool:
        return is_run_abandoned(self._store.objects, state, self._clock.now())

    def read_branch_tips(self, state: State) -> dict[str, str]:
        """Return the local and remote-tracking tips of the run's branches and of its base branch, by ref."""
        base_branch = state.delivery.base_branch if state.delivery else None
        patterns = filter(None, (get_run_branch_prefix(state.run), base_branch))
        return self._store.repo.list_refs(*(prefix + pattern for pattern in patterns for prefix in _REF_PREFIXES))

    def find_gate_changes(self, state: State, tips: Mapping[str, str]) -> dict[str, UnsyncedGateChange]:
        """Return the result of `find_unsynced_gate_changes`. `tips` is from `read_branch_tips`."""
        # A later prefix takes precedence. For a run on `origin`, a commit counts only once it is pushed.
        prefixes = _REF_PREFIXES if state.has_hosted_forge or state.start_event.is_hook_driven else _REF_PREFIXES[::-1]
        tips_by_branch = {
            ref.removeprefix(prefix): tip for prefix in prefixes for ref, tip in tips.items() if ref.startswith(prefix)
        }
        return find_unsynced_gate_changes(self._store, tips_by_branch, state)

    def _refresh_tail(self, run_id: str) -> LedgerTail | None:
        tail, tip = self._tails.get(run_id), self._find_newest_tip(run_id)
        if tail and tip:
            tail.advance_to_commit(tip)
        if tail and (tail.is_invalidated or not tip):
            self._evict_tail(run_id)
        return self.get_tail(run_id)

    def _evict_tail(self, run_id: str) -> None:
        if tail := self._tails.pop(run_id, None):
            tail.is_invalidated = True

    def _find_newest_tip(self, run_id: str) -> str | None:
        """Return the local or remote-tracking ledger tip of `run_id`, whichever has the higher seq."""
        tips = filter(None, (self._refs.get(prefix + get_ledger_branch(run_id)) for prefix in _REF_PREFIXES))
        return max(tips, key=lambda tip: ledger.read_latest_seq(self._store.objects, tip), default=None)
