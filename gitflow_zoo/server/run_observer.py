"""Combines a run's ledger with what it does not record: new commits, a dead engine and the delivery's state."""

import asyncio
import math
import time
from typing import NamedTuple

import msgspec

from gitflow_zoo.automation.background_sync import LoggingListener
from gitflow_zoo.core.delivery import Delivery
from gitflow_zoo.core.reducers.transient_state import copy_with_observations
from gitflow_zoo.core.values import compute_digest
from gitflow_zoo.engine.operations.watch_ledgers import LedgerTail
from gitflow_zoo.errors import ZooError
from gitflow_zoo.server.background_scheduler import LEDGER_FETCH_INTERVAL_SECONDS, BackgroundScheduler
from gitflow_zoo.server.run_snapshot import build_run_snapshot

REFRESH_WAIT_SECONDS = 1.0
"""How long a request waits for a refresh, so that a slow `origin` does not delay it further."""
FETCH_TIMEOUT_SECONDS = 30.0


class EncodedSnapshot(NamedTuple):
    revision: str
    """Changes whenever the snapshot, or the content of the run's artifacts, may have changed."""
    body: msgspec.Raw


class _Refresh(NamedTuple):
    """The result of reading the run as `zoo status` does, at the event `seq`."""

    seq: int = 0
    delivery: Delivery | None = None
    has_failed: bool = False


class RunObserver:
    """Provides the current snapshot of one run to all of its viewers."""

    def __init__(self, scheduler: BackgroundScheduler, run_id: str) -> None:
        self._scheduler, self._run_id = scheduler, run_id
        self._snapshot: EncodedSnapshot | None = None
        self._refresh = _Refresh()
        self._refresh_task: asyncio.Task[None] | None = None
        self._refreshed_tips: dict[str, str] = {}
        self._next_fetch_time = -math.inf

    async def get_snapshot(self, tail: LedgerTail) -> EncodedSnapshot:
        run_on_ledger_thread = self._scheduler.run_on_ledger_thread
        tips, is_refresh_due = await run_on_ledger_thread(lambda: self._read_tips(tail))
        if is_refresh_due and not self._refresh_task:
            self._refreshed_tips = tips
            self._refresh_task = asyncio.create_task(self._refresh_run())
            await asyncio.wait([self._refresh_task], timeout=REFRESH_WAIT_SECONDS)
        return await run_on_ledger_thread(lambda: self._encode_snapshot(tail, tips))

    def _read_tips(self, tail: LedgerTail) -> tuple[dict[str, str], bool]:
        """Return the run's branch tips, and whether its branches must be fetched or its delivery read again."""
        state = tail.state
        tips = self._scheduler.ledger_watcher.read_branch_tips(state)
        has_unmerged_delivery = bool(state.delivery and state.delivery.is_unmerged)
        is_remote = state.has_hosted_forge or state.start_event.is_hook_driven
        should_fetch = is_remote and bool(state.gates or has_unmerged_delivery)
        is_fetch_due = should_fetch and time.monotonic() >= self._next_fetch_time
        return tips, is_fetch_due or (has_unmerged_delivery and tips != self._refreshed_tips)

    async def _refresh_run(self) -> None:
        try:
            self._refresh = await asyncio.to_thread(self._read_run)
        finally:
            self._refresh_task, self._next_fetch_time = None, time.monotonic() + LEDGER_FETCH_INTERVAL_SECONDS

    def _read_run(self) -> _Refresh:
        # A reader gets a notice only if it falls back to older data.
        notices: list[str] = []
        try:
            with self._scheduler.open_zoo(
                self._scheduler.zoo.root, LoggingListener(self._run_id, notices.append)
            ) as zoo:
                zoo.set_remote_timeout(FETCH_TIMEOUT_SECONDS)
                state = zoo.read(self._run_id)
        except ZooError, OSError:
            return _Refresh(has_failed=True)
        return _Refresh(state.seq, state.delivery, bool(notices))

    def _encode_snapshot(self, tail: LedgerTail, tips: dict[str, str]) -> EncodedSnapshot:
        state, refresh = tail.state, self._refresh
        delivery = refresh.delivery if refresh.seq == state.seq else None
        is_outdated = refresh.has_failed and bool(state.gates or (state.delivery and state.delivery.is_unmerged))
        is_abandoned = self._scheduler.is_run_abandoned(state)
        revision = compute_digest([tail.tip, list(tips.values()), delivery, is_abandoned, is_outdated])
        if self._snapshot is None or self._snapshot.revision != revision:
            gate_changes = self._scheduler.ledger_watcher.find_gate_changes(state, tips)
            snapshot = build_run_snapshot(copy_with_observations(state, is_abandoned, gate_changes, delivery))
            body = msgspec.json.encode(snapshot | {"has_fetch_failed": is_outdated})
            self._snapshot = EncodedSnapshot(revision, msgspec.Raw(body))
        return self._snapshot
