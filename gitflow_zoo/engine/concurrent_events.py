"""Appending an event to a run's ledger while another engine may be syncing that run."""

from collections.abc import Callable

from gitflow_zoo.core import events as ev
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.storage.run_branches import ConcurrentUpdateError
from gitflow_zoo.storage.run_lock import try_lock_run

MAX_APPEND_ATTEMPT_COUNT = 20


def append_decided_event[T](context: RunContext, decide: Callable[[], tuple[T, ev.AnyEvent | None]]) -> T:
    """Call `decide` on the current state, append its event, and return its outcome. Repeat after losing a race."""
    for _ in range(MAX_APPEND_ATTEMPT_COUNT):
        try:
            with try_lock_run(context.store.repo, context.run_id) as is_lock_acquired:
                context.branches.fetch_tips()
                context.journal.refresh_state()
                context.base_branch_tips.clear()
                if is_lock_acquired:
                    context.journal.recover_write_ahead_log()
                outcome, event = decide()
                if event and is_lock_acquired:
                    context.journal.record_event(event)
                    context.journal.save_events(durable=True, should_move_branches=False)
                elif event:
                    # The engine that has the lock reloads the ledger, and records its unsaved results again.
                    context.journal.push_events([event])
                return outcome
        except ConcurrentUpdateError:
            continue
    raise ConcurrentUpdateError.for_run(context.run_id)
