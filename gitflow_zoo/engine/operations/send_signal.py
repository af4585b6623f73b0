"""Validation and sending of a local user's command. One that would have no effect never reaches the forge."""

from collections.abc import Mapping, Sequence

import msgspec
from msgspec.structs import replace

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.rules.delivery_decisions import find_targeted_delivery
from gitflow_zoo.core.rules.review_decisions import find_review_for_signal
from gitflow_zoo.core.rules.scheduler import decide_signal_response
from gitflow_zoo.core.signals import DECISION_SIGNAL_KINDS, Signal
from gitflow_zoo.core.values import Note
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.reviews.comment_processing import ReviewedFileCache
from gitflow_zoo.engine.reviews.signal_exchange import send_signal
from gitflow_zoo.engine.reviews.signal_resolver import resolve_signal
from gitflow_zoo.errors import Refused
from gitflow_zoo.execution.sandbox.supervised_sandbox import prestart_fork_server
lazy from gitflow_zoo.core.line_matching import LineIndex
lazy from gitflow_zoo.engine.plan_builder import build_revised_plan
lazy from gitflow_zoo.engine.reviews.approver_updates import preview_approvers
lazy from gitflow_zoo.engine.sync import sync_run


def prepare_signal(context: RunContext, signal: Signal, upload_files: bool = False) -> Signal:
    """Return `signal` with its branch, commit and plan resolved and its secrets masked.

    Raise `Refused` if it is malformed or if the rules would not accept it in the current state.
    """
    state = context.state
    try:
        msgspec.json.decode(msgspec.json.encode(signal), type=Signal)
    except (msgspec.ValidationError, TypeError) as error:
        raise Refused(f"The command is invalid: {error}.") from None
    except UnicodeEncodeError:
        raise Refused("That text is not valid UTF-8. Check your terminal's encoding.") from None
    if signal.kind in ("merge", "close", "reopen", "vote", "withdraw", "help"):
        raise Refused(f"Only a forge can report a {signal.kind}. Use approve, reject or deny.")
    if signal.kind in DECISION_SIGNAL_KINDS and state.terminal_status != "cancelled":
        review = find_targeted_delivery(state, signal) or find_review_for_signal(state, signal)
        head = signal.head or context.branches.tips.get(review.branch, review.head)
        comments = tuple(replace(note, by=signal.by, commit=head) for note in signal.comments)
        signal = replace(signal, branch=review.branch, head=head, comments=comments)
    if signal.spec or signal.params or signal.base:
        plan = build_revised_plan(context, signal, allow_external_paths=True, upload_files=upload_files)
        signal = replace(signal, plan=plan, spec=None, params={}, base=signal.base and plan.base)
    resolved_signal = resolve_signal(context, signal)
    file_cache = ReviewedFileCache(context)
    for note in resolved_signal.signal.comments:
        _validate_note_location(note, file_cache.read_file(note.commit, note.path))
    if state.workflow.has_external_approvers and signal.kind in DECISION_SIGNAL_KINDS:
        reviews = [review for review in state.gates.values() if review.branch == signal.branch]
        state = preview_approvers(context, reviews, [resolved_signal])
    decide_signal_response(state, replace(resolved_signal, has_pending_edit=True))
    return resolved_signal.signal


def send_signals_and_sync(context: RunContext, signals: Sequence[Signal], environ: Mapping[str, str]) -> None:
    """Send the prepared `signals` and sync. Raise `Refused` if the engine ignored one and recorded a reason."""
    if not context.is_served_by_origin:
        prestart_fork_server()
    signal_ids = [send_signal(context, signal) for signal in signals]
    sync_run(context, environ, sent_signal_id=signal_ids[-1])
    # The state may have changed between `prepare_signal` and the engine's own validation.
    for event in reversed(context.state.events):
        if isinstance(event, ev.SignalIgnored) and event.reason and event.signal in signal_ids:
            raise Refused(event.reason)


def _validate_note_location(note: Note, line_index: LineIndex | None) -> None:
    """Raise `Refused` if the file of `note` was not found (`line_index` is None) or its line is out of range."""
    message = f"{note.path} has no line {note.line} under review."
    if line_index is None:
        raise Refused(f"{message} Give its path relative to the repository root.")
    # A trailing newline does not start another line.
    if not 0 < (note.line or 1) <= (line_count := max(len(line_index.lines) - (not line_index.lines[-1]), 1)):
        raise Refused(f"{message} Its last line is {line_count}.")
