"""Detection of an abandoned run: its ledger says that it is running, but no engine is syncing it."""

from datetime import datetime, timedelta

from gitflow_zoo.core.branch_names import get_ledger_branch
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.git.objects import ObjectDatabase
from gitflow_zoo.git.refs import HEADS_PREFIX, TRACKING_PREFIX
from gitflow_zoo.storage.ledger import read_latest_seq
from gitflow_zoo.storage.run_lock import is_run_locked
lazy from gitflow_zoo.core.rules.scheduler import get_active_leases
lazy from gitflow_zoo.engine.context import compute_clone_lease_owner

FIRST_SYNC_TIMEOUT = timedelta(seconds=3)
"""A new run is recorded before its first sync takes the lock."""
REMOTE_IDLE_TIMEOUT = timedelta(minutes=15)
"""How long a run on `origin` may have no lease and no event. A job that will sync it may be queued meanwhile."""


def is_run_abandoned(objects: ObjectDatabase, state: State, now: datetime) -> bool:
    """Return True if `state` is running, and no engine is working on it or can be expected to start."""
    if state.status != "running" or state.is_stopped or is_run_locked(objects.repo, state.run):
        return False
    local_seq, tracking_seq = (
        read_latest_seq(objects, prefix + get_ledger_branch(state.run)) for prefix in (HEADS_PREFIX, TRACKING_PREFIX)
    )
    if max(local_seq, tracking_seq) > state.seq:
        return False  # An engine has written since `state` was read, and may have exited normally.
    is_served_by_origin = state.start_event.is_hook_driven and tracking_seq > 0
    if local_seq == state.seq and not (state.has_hosted_forge or is_served_by_origin):
        return state.has_started_any_task or now > state.events[-1].time + FIRST_SYNC_TIMEOUT
    if leases := get_active_leases(state).values():
        own_name = compute_clone_lease_owner(objects.repo)
        return all(lease.owner == own_name or lease.expires_at <= now for lease in leases)
    retry_times = (task.retry_at for tasks in state.tasks.ready_by_stage.values() for task in tasks.values())
    return now > max([state.events[-1].time, *filter(None, retry_times)]) + REMOTE_IDLE_TIMEOUT
