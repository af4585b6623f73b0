"""Polling for a `cancel` signal from within a shard.

API requests are rate-limited per repository, but Git requests are not. The active shards therefore poll the forge in
round-robin time slots, and the shard that reads the signal notifies the others by pushing a marker branch.
"""

import contextlib

from gitflow_zoo.core.branch_names import get_ledger_branch
from gitflow_zoo.core.rules.shard_assignment import (
    get_assigned_tasks_by_shard,
    get_shard_branch,
    parse_shard_assignment_seq,
)
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.errors import ZooError

SHARD_POLL_INTERVAL_SECONDS = 5.0
"""The interval at which a shard lists the shard branches."""
SLOTS_PER_POLL_INTERVAL = 2
"""The number of time slots in `Forge.poll_interval_seconds`, the interval at which a single engine would poll."""


class ShardCancellationPoller:
    """Detect the cancellation of a run on behalf of one shard."""

    def __init__(self, context: RunContext, shard_name: str) -> None:
        self.context, self.state, self.shard_name = context, context.state, shard_name
        self._shard_names = sorted(get_assigned_tasks_by_shard(self.state))
        self._cancellation_marker = f"{parse_shard_assignment_seq(shard_name)}-cancelled"
        self._next_poll_time = 0.0
        self._last_polled_slot: int | None = None

    def is_cancelled(self) -> bool:
        """Return True if a poll finds that the run is cancelled. Between polls, return False without a request."""
        context, now = self.context, self.context.clock.monotonic()
        if now < self._next_poll_time:
            return False
        self._next_poll_time = now + SHARD_POLL_INTERVAL_SECONDS
        prefix = get_shard_branch(self.state.run)
        markers = {branch.removeprefix(prefix) for branch in context.run_repository.origin.list_branches(f"{prefix}*")}
        is_cancelled = self._cancellation_marker in markers
        if not is_cancelled and self._acquire_poll_slot(markers):
            try:
                if is_cancelled := any(signal.kind == "cancel" for signal in context.forge.read_signals(self.state)):
                    self._push_marker_branch(self._cancellation_marker)
            except ZooError as error:
                context.listener.notice(str(error))
        if is_cancelled:
            context.listener.notice(f"Run {self.state.run} has been cancelled.")
        return is_cancelled

    def mark_shard_ended(self) -> None:
        """Push a marker branch, so that the remaining shards take over this shard's time slots."""
        if len(self._shard_names) > SLOTS_PER_POLL_INTERVAL:
            with contextlib.suppress(ZooError):
                self._push_marker_branch(f"{self.shard_name}-ended")

    def _acquire_poll_slot(self, markers: set[str]) -> bool:
        """Return True, at most once per time slot, if this shard is the one to poll the forge.

        Slots are based on wall-clock time, on which all runners agree. Another shard is active once `markers`
        contains its report branch, and until it contains its `-ended` marker.
        """
        active_shards = [
            name
            for name in self._shard_names
            if name == self.shard_name or (name in markers and f"{name}-ended" not in markers)
        ]
        slot_index = int(
            self.context.clock.now().timestamp() / self.context.forge.poll_interval_seconds * SLOTS_PER_POLL_INTERVAL
        )
        # The first shard polls before it starts any task, because its job may have been queued for a long time.
        is_initial_poll = self._last_polled_slot is None and self.shard_name == self._shard_names[0]
        if not is_initial_poll and (
            slot_index == self._last_polled_slot
            or slot_index % max(len(active_shards), SLOTS_PER_POLL_INTERVAL) != active_shards.index(self.shard_name)
        ):
            return False
        self._last_polled_slot = slot_index
        return True

    def _push_marker_branch(self, marker: str) -> None:
        branches, run_id = self.context.branches, self.state.run
        branches.try_advance_branch(get_shard_branch(run_id, marker), branches.tips[get_ledger_branch(run_id)])
