"""When two failed syncs have the same cause, and when a later sync has got past one."""

import re

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.core.values import compute_digest


def compute_cause_id(failure: ev.SyncFailed) -> str:
    """Return a digest of the reason, without the object ids, numbers and URLs that differ between attempts."""
    return compute_digest(re.sub(r"https?://\S+|[0-9a-f]{7,}|\d+", "", failure.reason))[:12]


def has_recovered(state: State) -> bool:
    """Return True if the sync that has just ended without an error got past the run's recorded failure.

    A sync that left all its work to other jobs shows nothing, because dispatching those may be what fails.
    """
    return state.sync_failure is not None and (
        state.status != "running"
        or any(isinstance(event, ev.TaskFinished) for event in state.events[state.sync_failure.seq :])
    )
