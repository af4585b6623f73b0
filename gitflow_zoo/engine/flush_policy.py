"""Rate limits for commits, publishing and forge updates while tasks run. Each costs more than a short task."""

import math
from collections.abc import Sequence

from gitflow_zoo.core import events as ev
from gitflow_zoo.engine.branches.main_branch import publish_accepted_outputs
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.reviews.forge_updates import update_forge
lazy from gitflow_zoo.engine.tasks.transcript_writer import upload_transcripts

COMMIT_INTERVAL_SECONDS = 0.1
MAX_COMMIT_INTERVAL_SECONDS = 0.5
PUBLISH_INTERVAL_SECONDS = 2.0
FORGE_UPDATE_INTERVAL_SECONDS = 15.0
"""Minimum interval between forge updates while tasks run and a gate is open. GitHub advises six pushes a minute."""
FORGE_UPDATE_DEBOUNCE_SECONDS = 3.0
"""Delay of the forge update after a user action, so that work that finishes sooner needs only one update."""
TRANSCRIPT_UPLOAD_INTERVAL_SECONDS = 60.0


class FlushPolicy:
    """Decides when the reconciler commits events, publishes accepted outputs, pushes and updates the forge."""

    def __init__(self, context: RunContext) -> None:
        self.context = context
        self._next_commit_time = self._earliest_forge_update_time = 0.0
        self._next_publish_time = self.context.clock.monotonic() + PUBLISH_INTERVAL_SECONDS
        self._has_new_transcripts = False
        self._next_upload_time = self.context.clock.monotonic() + TRANSCRIPT_UPLOAD_INTERVAL_SECONDS
        self._scheduled_forge_update_time = (
            0.0 if self.context.branches.is_shared and not self.context.state.forge_links else math.inf
        )

    @property
    def next_flush_time(self) -> float:
        """The monotonic time of the next deferred commit or forge update, or infinity if there is none."""
        return min(
            self._scheduled_forge_update_time,
            self._next_commit_time if self.context.journal.has_unsaved_events else math.inf,
        )

    def persist_events(self) -> None:
        """Persist the recorded events so that they survive if the process is killed.

        The first write is a ledger commit, which detects a concurrent writer. Later writes use the write-ahead log.
        """
        if self._next_commit_time or self.context.journal.has_durable_log:
            self.context.journal.append_to_write_ahead_log()
        else:
            self.commit_if_due()

    def commit_if_due(self) -> None:
        """Commit unsaved events, using at most about 5% of the elapsed time, so that short tasks share a commit."""
        start_time = self.context.clock.monotonic()
        if self.context.journal.has_unsaved_events and start_time >= self._next_commit_time:
            self.context.journal.save_events(durable=False)
            end_time = self.context.clock.monotonic()
            interval_seconds = max(COMMIT_INTERVAL_SECONDS, 20 * (end_time - start_time))
            self._next_commit_time = end_time + min(interval_seconds, MAX_COMMIT_INTERVAL_SECONDS)

    def publish_if_due(self) -> None:
        """Publish accepted outputs to the run's main branch, using at most about 5% of the elapsed time."""
        if (start_time := self.context.clock.monotonic()) >= self._next_publish_time:
            publish_accepted_outputs(self.context)
            end_time = self.context.clock.monotonic()
            self._next_publish_time = end_time + max(PUBLISH_INTERVAL_SECONDS, 20 * (end_time - start_time))

    def push_if_due(self, new_events: Sequence[ev.AnyEvent]) -> None:
        """Push immediately if `new_events` contain a result that must be durable, and update the forge when due."""
        state = self.context.state
        requested_time = self.context.clock.monotonic() + min(
            map(_get_forge_update_delay, new_events), default=math.inf
        )
        self._scheduled_forge_update_time = min(
            self._scheduled_forge_update_time, max(requested_time, self._earliest_forge_update_time)
        )
        if should_update_forge := self.context.clock.monotonic() >= self._scheduled_forge_update_time:
            self._scheduled_forge_update_time = math.inf
            self._earliest_forge_update_time = self.context.clock.monotonic() + FORGE_UPDATE_INTERVAL_SECONDS * bool(
                state.gates
            )
        result_events = (event for event in new_events if isinstance(event, ev.TaskFinished | ev.DraftSaved))
        finished_tasks = (state.tasks.get(event.task) for event in result_events)
        if should_update_forge or any(task and state.requires_durable_result(task) for task in finished_tasks):
            self.context.journal.save_events(durable=True)
        if should_update_forge:
            update_forge(self.context)
        self._has_new_transcripts |= any(isinstance(event, ev.TranscriptStored) for event in new_events)
        if self._has_new_transcripts and (
            should_update_forge or self.context.clock.monotonic() >= self._next_upload_time
        ):
            self._has_new_transcripts = False
            self._next_upload_time = self.context.clock.monotonic() + TRANSCRIPT_UPLOAD_INTERVAL_SECONDS
            upload_transcripts(self.context)


def _get_forge_update_delay(event: ev.AnyEvent) -> float:
    """Return how many seconds the forge update for `event` may be deferred while tasks run."""
    if isinstance(event, ev.GateProposed | ev.GateDenied | ev.TaskPaused):
        return 0
    is_decision = isinstance(event, ev.GateApproved | ev.GateEscalated | ev.GateEdited)
    if is_decision or (isinstance(event, ev.ActorEvent) and event.signal):
        return FORGE_UPDATE_DEBOUNCE_SECONDS
    return math.inf
