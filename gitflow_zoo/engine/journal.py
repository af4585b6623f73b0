"""The writer of a run's ledger: it applies events to the state in memory, and persists them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from itertools import chain, takewhile
from operator import eq

from msgspec.structs import replace

from gitflow_zoo.clock import Clock
from gitflow_zoo.core import events as ev
from gitflow_zoo.core.branch_names import get_ledger_branch
from gitflow_zoo.core.reducers.run_events import apply_event, replay_events
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.engine.branches.tracker import BranchTracker
from gitflow_zoo.engine.listener import Listener
from gitflow_zoo.errors import Refused, RunNotFoundError, ZooError
from gitflow_zoo.git.connectivity import find_connectivity_error
from gitflow_zoo.git.store import GitStore
from gitflow_zoo.log import DebugLogger
from gitflow_zoo.storage import ledger
from gitflow_zoo.storage.run_branches import ConcurrentUpdateError
lazy from gitflow_zoo.git.push_refusal import PushFailedError
lazy from gitflow_zoo.storage.write_ahead_log import WriteAheadLog

_logger = DebugLogger(__name__)


def iter_result_events(events: Sequence[ev.AnyEvent], after_seq: int) -> Iterator[ev.AnyEvent]:
    """Yield the `UsageRecorded` and `TaskFinished` events after `after_seq`.

    Each `TaskFinished` is preceded by the task's latest `TaskBecameReady`, which identifies the inputs of the result.
    """
    ready_events: dict[str, ev.TaskBecameReady] = {}
    for event in events if len(events) > after_seq else ():
        if isinstance(event, ev.TaskBecameReady):
            ready_events[event.task] = event
        elif isinstance(event, ev.UsageRecorded) and event.seq > after_seq:
            yield event
        elif isinstance(event, ev.TaskFinished) and event.seq > after_seq and event.task in ready_events:
            yield from (ready_events[event.task], event)


class Journal:
    """Applies events to a run's state, and persists them to the write-ahead log and the ledger."""

    state: State

    def __init__(
        self,
        store: GitStore,
        branch_tracker: BranchTracker,
        run_id: str,
        listener: Listener,
        clock: Clock,
        read_second_clock: Callable[[], ev.ClockReading | None],
    ) -> None:
        self._read_second_clock = read_second_clock
        self._store, self._run_id, self._listener, self._clock = store, run_id, listener, clock
        self._branch_tracker, self._branches = branch_tracker, branch_tracker.branches
        self.orphaned_events: list[ev.AnyEvent] = []
        """Local results that are missing from the ledger, as `iter_result_events` yields them."""
        self.is_durable = True
        """True if every recorded event has been saved durably."""
        self.lease_expiry: datetime | None = None
        """The time until which the last durably saved leases exclude other engines."""
        self._ledger_writer = ledger.LedgerWriter(store.trees, None)
        self._committed_seq = self._saved_seq = self._logged_seq = 0
        """The last event that is in a commit, in a commit that a ref points to, and in the write-ahead log."""
        self._last_ledger_tip: str | None = None
        self._durable_commit: str | None = None
        """The last commit that this journal has saved durably."""
        self.has_durable_log = False
        """True if the write-ahead log may have fsynced events, so that only a durable commit can replace it."""
        self._may_have_lagging_branches = True
        """True if a branch may be behind the head that the ledger records for it."""

    @cached_property
    def _write_ahead_log(self) -> WriteAheadLog:
        return WriteAheadLog(self._store.repo, self._run_id)

    @property
    def unsaved_result_events(self) -> list[ev.AnyEvent]:
        return list(iter_result_events(self.state.events, self._saved_seq))

    @property
    def has_unsaved_events(self) -> bool:
        return self.state.seq > self._saved_seq

    @property
    def has_unpushed_commit(self) -> bool:
        last_batch = self._ledger_writer.last_batch
        return last_batch is not None and last_batch.commit != self._ledger_tip

    @property
    def has_recoverable_events(self) -> bool:
        """Whether an earlier engine left events in the write-ahead log, or in a commit that it could not push."""
        is_logged = bool(self._ledger_tip and self._write_ahead_log.read_batches(self._ledger_tip))
        return is_logged or self.has_unpushed_commit or bool(self.orphaned_events)

    def initialize_state(self, start_event: ev.RunStarted) -> None:
        self.state = State(start_event)
        self.record_event(start_event)

    def refresh_state(self) -> bool:
        """Reload the state if the last fetched ledger tip has changed. Return True if the state was replaced.

        Local results that the new ledger lacks are added to `orphaned_events`.
        """
        self._may_have_lagging_branches = True
        tip = self._ledger_tip
        if tip is None:
            raise RunNotFoundError(self._run_id)
        last_batch = self._ledger_writer.last_batch
        if last_batch and tip in (last_batch.commit, self._last_ledger_tip):
            self._last_ledger_tip = tip
            return False
        batches = ledger.read_batches(self._store.objects, tip)
        self.is_durable, self.lease_expiry = True, None
        unpushed_commit = self._branches.get_unpushed_ledger_commit()
        local_events = self.state.events if last_batch else []
        if unpushed_commit and unpushed_commit not in {batch.commit for batch in batches}:
            local_batches = ledger.read_batches(self._store.objects, unpushed_commit)
            if tip in {batch.commit for batch in local_batches}:
                batches, self.is_durable = local_batches, False
            elif not last_batch:
                local_events = list(ledger.decode_events(local_batches))
        with _logger.log_duration("Run %s: replay of %d batches up to %s", self._run_id, len(batches), tip[:12]):
            self.state = replay_events(ledger.decode_events(batches))
        common_prefix_length = sum(1 for _ in takewhile(bool, map(eq, local_events, self.state.events, strict=False)))
        self.orphaned_events += iter_result_events(local_events, common_prefix_length)
        if self.state.run != self._run_id:
            raise Refused(f"The ledger of run {self._run_id} belongs to run {self.state.run}. A run cannot be renamed.")
        self._ledger_writer = ledger.LedgerWriter(self._store.trees, batches[-1])
        self._committed_seq = self._saved_seq = self._logged_seq = self.state.seq
        self._last_ledger_tip = tip
        self._branch_tracker.record_loaded_heads(self.state)
        return True

    def record_event(self, event: ev.AnyEvent) -> None:
        """Set the sequence number and time of `event`, apply it in memory and notify the listener."""
        event.seq, event.time = self.state.seq + 1, self._clock.now()
        if isinstance(event, ev.TimerEvent):
            event.clock_reading = self._read_second_clock()
        if _logger.is_enabled:
            subject = getattr(event, "task", None) or getattr(event, "gate", None) or self._run_id
            _logger.debug("Run %s: event %d is %s (%s)", self._run_id, event.seq, event.__struct_config__.tag, subject)
        apply_event(self.state, event)
        self.is_durable = False
        self._may_have_lagging_branches |= isinstance(event, ev.BranchPublished | ev.GateProposed | ev.BaseUpdated)
        self._listener.event(self.state, event)

    def append_to_write_ahead_log(self) -> None:
        """Append the new events to the write-ahead log.

        This is much cheaper than `save_events(durable=False)`, but readers do not see the events until the next save.
        """
        assert self._ledger_writer.last_batch
        if self._committed_seq > self._saved_seq:
            # A save failed partway, so the commit from which the next engine will resume is unknown.
            self.save_events(durable=False)
        elif events := self.state.events[max(self._saved_seq, self._logged_seq) :]:
            self._store.objects.persist_trees(ledger.collect_referenced_oids(events))
            self._store.objects.flush_unwritten_objects()
            self._write_ahead_log.append_batch(self._ledger_writer.last_batch.commit, events)
            self._logged_seq = self.state.seq

    def make_events_durable(self) -> None:
        """Make the recorded events survive a power failure and a prune and, on a remote, the loss of this clone.

        One fsync of the write-ahead log suffices if the log follows a durable commit and needs no new object.
        """
        writer = self._ledger_writer
        if (
            not self._branches.is_shared
            and writer.last_batch
            and writer.last_batch.commit == self._durable_commit
            and self._committed_seq == self._saved_seq < self.state.seq
            and writer.has_attached_objects(self.state.events[self._saved_seq :])
        ):
            self.append_to_write_ahead_log()
            self.has_durable_log = True
            self._write_ahead_log.fsync_log()
        else:
            self.save_events(durable=True)

    def recover_write_ahead_log(self) -> None:
        """Apply and save the events that a killed engine left in the write-ahead log. Requires the run's lock.

        From the first batch whose objects a prune has deleted, only add the results to `orphaned_events`.
        """
        if not self._ledger_writer.last_batch or self.has_unsaved_events:
            return
        if not (batches := self._write_ahead_log.read_batches(self._ledger_writer.last_batch.commit)):
            return
        events = logged_events = list(chain.from_iterable(batches))
        if not self._has_all_objects(events):
            events = list(chain.from_iterable(takewhile(self._has_all_objects, batches)))
            recovered_seq = self.state.seq + len(events)
            self.orphaned_events += iter_result_events([*self.state.events, *logged_events], recovered_seq)
        if not events:
            self._write_ahead_log.delete_log()
            return
        _logger.debug("Run %s: recovering %d events from the write-ahead log", self._run_id, len(events))
        for event in events:
            apply_event(self.state, event)
        self._logged_seq, self.is_durable, self.has_durable_log = self.state.seq, False, not self._branches.is_shared
        self.save_events(durable=False)

    def _has_all_objects(self, events: Iterable[ev.AnyEvent]) -> bool:
        return not find_connectivity_error(self._store.objects, ledger.collect_referenced_oids(events))

    def commit_events(self) -> None:
        """Write a ledger commit for the new events. No ref points to it until `save_events`."""
        if events := self.state.events[self._committed_seq :]:
            self._ledger_writer.append_batch(self.state, events)
            self._committed_seq = self.state.seq

    def save_events(self, durable: bool, should_move_branches: bool = True) -> None:
        """Commit the recorded events to the ledger, and fast-forward the branches that lag behind it.

        Raise `ConcurrentUpdateError` if another engine has moved the ledger.
        """
        durable |= self.has_durable_log
        self.commit_events()
        should_compare_branches = self._may_have_lagging_branches and should_move_branches
        target_tips = self._branch_tracker.find_lagging_branches(self.state) if should_compare_branches else {}
        last_batch = self._ledger_writer.last_batch
        if last_batch and (self.has_unsaved_events or target_tips or (durable and not self.is_durable)):
            try:
                self._save_commit(last_batch.commit, target_tips, durable)
            except PushFailedError as error:
                current_tips = self._omit_outdated_new_branches(target_tips)
                if not error.refusal.workflow_path or current_tips == target_tips:
                    raise
                self._save_commit(last_batch.commit, current_tips, durable)
        if should_move_branches:
            self._may_have_lagging_branches = bool(target_tips) and self._branches.is_shared and not durable

    def _save_commit(self, commit: str, target_tips: Mapping[str, str], durable: bool) -> None:
        if self._ledger_tip not in (self._last_ledger_tip, commit):
            raise ConcurrentUpdateError.for_run(self._run_id)
        self._store.objects.flush_unwritten_objects()
        delivery = self.state.delivery
        # With `deliver: push`, CI runs on the pull request's branch and not on the result branch.
        may_start_ci = self.state.workflow.deliver != "push"
        approved_commit = delivery.head if delivery and delivery.is_approved and may_start_ci else None
        if durable:
            # A push that reports an error may still have succeeded and replaced the leases.
            self.lease_expiry = None
        try:
            with _logger.log_duration("Run %s: save up to event %d, durable=%s", self._run_id, self.state.seq, durable):
                self._branches.save_branches(commit, target_tips, durable, approved_commit)
        except PushFailedError:
            # The ledger is pushed even if another branch is refused.
            self._mark_as_saved(commit, is_durable=False)
            raise
        self._mark_as_saved(commit, durable)

    def _mark_as_saved(self, commit: str, is_durable: bool) -> None:
        if self._logged_seq > self._saved_seq:
            self._write_ahead_log.delete_log()
        self._saved_seq = self._committed_seq
        if self._ledger_tip == commit:
            self._last_ledger_tip = commit
        if is_durable:
            self.is_durable, self.lease_expiry = True, self.state.latest_lease_expiry
            self._durable_commit, self.has_durable_log = commit, False

    @property
    def _ledger_tip(self) -> str | None:
        return self._branches.tips.get(get_ledger_branch(self._run_id))

    def _omit_outdated_new_branches(self, target_tips: Mapping[str, str]) -> dict[str, str]:
        """Omit the branches that do not exist yet and lack the run's base. They get a new head after the rework."""
        return {
            branch: head
            for branch, head in target_tips.items()
            if branch in self._branches.tips or self._store.objects.is_ancestor(self.state.plan.base, head)
        }

    def _read_pushed_batches(self) -> list[ledger.LedgerBatch]:
        assert self._last_ledger_tip
        return ledger.read_batches(self._store.objects, self._last_ledger_tip)

    def read_pushed_state(self) -> State:
        """Return the state after the events that `origin` had when this journal last read or wrote its ledger."""
        return replay_events(ledger.decode_events(self._read_pushed_batches()))

    def rewind_unpushed_events(self, seq: int) -> None:
        """Discard the events after `seq`, which must not have been pushed, and every commit that was not pushed."""
        pushed_seq = self.read_pushed_state().seq
        assert pushed_seq <= seq
        self.state = replay_events(self.state.events[:seq])
        self._ledger_writer = ledger.LedgerWriter(self._store.trees, self._read_pushed_batches()[-1])
        self._committed_seq = self._saved_seq = self._logged_seq = pushed_seq
        self._write_ahead_log.delete_log()
        self._may_have_lagging_branches = True

    def push_events(self, events: Sequence[ev.AnyEvent]) -> State:
        """Append `events` to the pushed ledger, bypassing this journal's state and its unpushed events.

        Return the resulting state. Raise `ConcurrentUpdateError` if another engine has moved the ledger.
        """
        state = self.read_pushed_state()
        batch = [replace(event, seq=seq, time=self._clock.now()) for seq, event in enumerate(events, state.seq + 1)]
        for event in batch:
            apply_event(state, event)
        commit = ledger.LedgerWriter(self._store.trees, self._read_pushed_batches()[-1]).append_batch(state, batch)
        self._store.objects.flush_unwritten_objects()
        if not self._branches.try_advance_branch(get_ledger_branch(self._run_id), commit):
            raise ConcurrentUpdateError.for_run(self._run_id)
        return state

    def try_push_events(self, events: Sequence[ev.AnyEvent]) -> State | None:
        """Like `push_events`, but return None if the push fails for another reason."""
        try:
            return self.push_events(events)
        except ConcurrentUpdateError:
            raise
        except ZooError, OSError:
            return None
