"""Sync of a run that a shared repository serves: its hook executes the run, and a clone polls for the result."""

from datetime import datetime

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.branch_names import get_wake_branch
from gitflow_zoo.core.rules.scheduler import get_active_leases
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.pending_work import has_pending_work
from gitflow_zoo.errors import ZooError
from gitflow_zoo.forge.bare_remote import BareRemoteForge
from gitflow_zoo.git.refs import HEADS_PREFIX
from gitflow_zoo.git.store import GitStore
from gitflow_zoo.views.event_log import format_event_headline

INACTIVITY_TIMEOUT_SECONDS = 30.0
"""How long a clone waits for activity in the shared repository while work is pending."""
MAX_POLL_INTERVAL_SECONDS = 2.0

_ERROR_MESSAGE_PREFIX = b"The engine stopped\n\n"
_REPORTED_EVENT_TYPES = (
    ev.TaskStarted,
    ev.TaskFinished,
    ev.TaskFailed,
    ev.TaskPaused,
    ev.GateApproved,
    ev.GateRejected,
    ev.GateDenied,
    ev.GateClosed,
)


def wait_for_remote_sync(context: RunContext, already_notified: bool) -> None:
    """Poll `origin` from a clone until the run needs user input or has ended.

    `already_notified` means that the caller has just pushed, which has triggered the hook.
    """
    forge = context.local_forge
    assert isinstance(forge, BareRemoteForge)
    if not (already_notified or has_pending_work(context)):
        return
    if not already_notified:
        forge.push_wake_commit()
    wake_branch = get_wake_branch(context.run_id)
    initial_wake_tip = context.branches.tips.get(wake_branch)
    last_seq, last_event_time = context.state.seq, context.clock.monotonic()
    while True:
        context.clock.sleep(min(0.05 + (context.clock.monotonic() - last_event_time) / 5, MAX_POLL_INTERVAL_SECONDS))
        context.branches.fetch_tips()
        context.journal.refresh_state()
        for event in context.state.events[last_seq:]:
            last_seq, last_event_time = event.seq, context.clock.monotonic()
            if isinstance(event, _REPORTED_EVENT_TYPES):
                context.listener.notice(f"origin: {format_event_headline(event)}")
        if (wake_tip := context.branches.tips.get(wake_branch)) and wake_tip != initial_wake_tip:
            _raise_if_error_report(context.objects.read_commit(wake_tip).message)
        if not (has_pending_work(context) or context.branch_tracker.find_lagging_branches(context.state)):
            return
        if context.clock.monotonic() > last_event_time + INACTIVITY_TIMEOUT_SECONDS and not _is_remote_active(
            context.state, context.clock.now()
        ):
            raise ZooError(
                f"The shared repository is not processing run {context.run_id}. Check zoo/hooks.log there, "
                f"then run `zoo sync {context.run_id}`."
            )


def report_error_to_clones(store: GitStore, run_id: str, error: BaseException) -> None:
    """Commit `error` to the run's wake branch in the shared repository, where waiting clones will read it."""
    if isinstance(error, ZooError | OSError):
        reason = str(error)
    else:
        reason = f"The engine exited with {type(error).__name__}. Check zoo/hooks.log there."
    ref = HEADS_PREFIX + get_wake_branch(run_id)
    message = _ERROR_MESSAGE_PREFIX + reason.encode(errors="replace") + b"\n"
    while True:
        tip = store.objects.resolve_commit(ref)
        commit = store.objects.write_commit(store.trees.ensure_tree_oid(""), [tip] if tip else [], message)
        store.objects.fsync_objects()
        if store.refs.update_refs({ref: (tip, commit)}):
            return


def _raise_if_error_report(commit_message: bytes) -> None:
    """Raise `ZooError` if `commit_message` was written by `report_error_to_clones`."""
    if commit_message.startswith(_ERROR_MESSAGE_PREFIX):
        reason = commit_message.removeprefix(_ERROR_MESSAGE_PREFIX).decode(errors="replace").strip()
        raise ZooError(f"In the shared repository: {reason}")


def _is_remote_active(state: State, now: datetime) -> bool:
    """Return True if a lease expiry or a retry time is in the future, or passed within the inactivity timeout."""
    deadlines = [lease.expires_at for lease in get_active_leases(state).values()]
    deadlines += [task.retry_at for task in state.tasks if task.retry_at]
    return any((now - deadline).total_seconds() < INACTIVITY_TIMEOUT_SECONDS for deadline in deadlines)
