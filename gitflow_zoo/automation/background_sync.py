"""Unattended syncs, which a Git hook or the server starts."""

from collections.abc import Callable

from gitflow_zoo.api import Zoo
from gitflow_zoo.core import events as ev
from gitflow_zoo.core.branch_names import HOOKS_INSTALLED_BRANCH, get_ledger_branch
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.engine.listener import Listener
from gitflow_zoo.engine.stops.scopes import report_stops
from gitflow_zoo.engine.sync import sync_run
from gitflow_zoo.git.refs import HEADS_PREFIX
from gitflow_zoo.views.escaping import sanitize_line
from gitflow_zoo.views.event_log import format_event_headline
lazy from gitflow_zoo.engine.remote_sync import report_error_to_clones

_LOGGED_EVENT_TYPES = (
    ev.ActorEvent,
    ev.TaskStarted,
    ev.TaskFinished,
    ev.TaskMarkedInDoubt,
    ev.TaskPaused,
    ev.GateProposed,
    ev.RunEnded,
)


class LoggingListener(Listener):
    """Logs one line for each notice and significant event. Task output is omitted, because it must never be stored."""

    def __init__(self, run_id: str, write_line: Callable[[str], None]) -> None:
        self.run_id, self.write_line = run_id, write_line

    def event(self, state: State, event: ev.AnyEvent) -> None:
        if isinstance(event, _LOGGED_EVENT_TYPES):
            self.notice(format_event_headline(event))

    def notice(self, text: str) -> None:
        self.write_line(f"{self.run_id}: {sanitize_line(text, 2000)}")


def sync_owned_run(zoo: Zoo, run_id: str, include_hosted: bool) -> None:
    """Sync `run_id` if this repository owns it, or if it has a hosted forge and `include_hosted` is true.

    A run that belongs to another repository is never imported.
    """
    local_tip = zoo.store.objects.resolve_commit(HEADS_PREFIX + get_ledger_branch(run_id))
    if not (local_tip or include_hosted):
        return
    run_repository = zoo.run_repository
    with report_stops(run_repository, run_id, is_unattended=include_hosted):
        context = run_repository.find_run(run_id, fetch=include_hosted, for_write=False)
    if context and context.state.has_hosted_forge:
        if include_hosted:
            with report_stops(run_repository, run_id, is_unattended=True):
                sync_run(context, zoo.environ)
    elif local_tip and (context := run_repository.find_run(run_id, for_write=True)) and not context.is_served_by_origin:
        try:
            sync_run(context, zoo.environ)
        except BaseException as error:
            # A clone may be waiting for this sync, so report every kind of exception.
            if zoo.store.objects.resolve_commit(HEADS_PREFIX + HOOKS_INSTALLED_BRANCH):
                report_error_to_clones(zoo.store, run_id, error)
            raise
