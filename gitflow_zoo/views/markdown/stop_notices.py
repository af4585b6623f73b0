"""Render the comment and the tracking issue of a run whose sync has stopped with an error."""

from msgspec.structs import replace

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.forge_view import StopView
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.core.sync_failures import compute_cause_id
from gitflow_zoo.views.blockers import Blocker, build_stop_blocker
from gitflow_zoo.views.escaping import format_code_span
from gitflow_zoo.views.markdown.comments import format_mentions
from gitflow_zoo.views.markdown.tracking_issue import (
    STOP_SYMBOL,
    format_blocker_for_run,
    format_tracking_issue_title,
    render_tracking_issue_body,
)


def build_recorded_stop_view(state: State, repository_url: str | None) -> StopView:
    """Return the view of `state.sync_failure`, whose body is the one that any sync would publish."""
    assert state.sync_failure
    key = f"{compute_cause_id(state.sync_failure)}-{state.last_recovery_seq}"
    view = _build_view(state.run, state, key, build_stop_blocker(state.run, state.sync_failure))
    return replace(view, body=render_tracking_issue_body(state, repository_url), is_recorded=True)


def build_unrecorded_stop_view(
    run_id: str, state: State | None, failure: ev.SyncFailed, pushed_seq: int | None
) -> StopView:
    """Return the view of a `failure` that the ledger lacks. It omits the tasks, whose state may be out of date.

    `pushed_seq` is the length of the ledger, which a recovery increases, or None if the ledger cannot be read.
    """
    key = f"{compute_cause_id(failure)}-at-{pushed_seq or 0}"
    view = _build_view(run_id, state, key, build_stop_blocker(run_id, failure))
    return replace(view, has_readable_ledger=pushed_seq is not None)


def build_failed_start_view(state: State, failure: ev.SyncFailed) -> StopView:
    blocker = build_stop_blocker(state.run, failure)
    details = (*blocker.details, "Once the cause is fixed, re-run the job or start another run.")
    view = _build_view(state.run, state, compute_cause_id(failure), replace(blocker, details=details, commands=()))
    return replace(view, is_failed_start=True)


def build_restarted_view(state: State) -> StopView:
    body = f"Run {format_code_span(state.run)} has been started again, and has a new tracking issue."
    return StopView(key="", title=format_tracking_issue_title(state), body=body, comment="", is_open=False)


def _build_view(run_id: str, state: State | None, key: str, blocker: Blocker) -> StopView:
    text = format_blocker_for_run(run_id, blocker, has_hosted_forge=True)
    return StopView(
        key=f"stop-{key}",
        title=format_tracking_issue_title(state) if state else "",
        body=f"{STOP_SYMBOL} Run {format_code_span(run_id)}: **stopped**.\n\n### Next step\n\n{text}",
        comment=f"{STOP_SYMBOL} {format_mentions([state.start_event.by] if state else [])}{text}",
    )
