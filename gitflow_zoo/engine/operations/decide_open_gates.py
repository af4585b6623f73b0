"""A local user's decision on all open gates of a run or of one stage."""

from collections.abc import Mapping

from msgspec.structs import replace

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.rules.run_commands import find_task
from gitflow_zoo.core.signals import Signal
from gitflow_zoo.core.state.run_state import GateReview, State
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.operations.send_signal import prepare_signal
from gitflow_zoo.engine.reviews.signal_exchange import send_signal
from gitflow_zoo.engine.sync import sync_run
from gitflow_zoo.errors import Refused
from gitflow_zoo.views import queries
from gitflow_zoo.views.formatting import format_list

MAX_REPORTED_GATE_COUNT = 20
_VERBS_BY_KIND = {"approve": "approved", "reject": "rejected", "deny": "denied"}


def decide_open_gates(context: RunContext, signal: Signal, initial_state: State, environ: Mapping[str, str]) -> None:
    """Send `signal` to each open gate that accepts it, sync once, and report the result for each gate.

    The gates are those of the stage `signal.task`, or else all. Only the rounds that were open in `initial_state`,
    before the command changed anything, are decided. Raise `Refused` if no gate accepts `signal`.
    """
    if signal.kind not in _VERBS_BY_KIND or (signal.task is None and signal.kind != "approve"):
        raise Refused(f"A `{signal.kind}` cannot apply to all gates of a run. Name a task.")
    verb = _VERBS_BY_KIND[signal.kind]
    signals_by_branch: dict[str, Signal] = {}
    refusals: dict[str, str] = {}
    for review in _select_reviews(context.state, signal):
        try:
            _require_decidable(context.state, review, initial_state, signal)
            signals_by_branch[review.branch] = prepare_signal(context, replace(signal, task=review.gate))
        except Refused as error:
            refusals[review.gate] = str(error)
    if not signals_by_branch:
        raise Refused("\n".join([f"No gate was {verb}.", *_format_refusals(refusals, verb)]))
    branches_by_signal_id = {send_signal(context, prepared): branch for branch, prepared in signals_by_branch.items()}
    sync_run(context, environ, sent_signal_id=next(reversed(branches_by_signal_id)))
    _report_results(context, branches_by_signal_id, refusals, verb)


def _select_reviews(state: State, signal: Signal) -> list[GateReview]:
    stage_name = find_task(state, signal.task).id if signal.task else None
    if stage_name and stage_name not in state.workflow.stages:
        raise Refused(f"--all takes a stage or no task, and {stage_name} is a part of a stage.")
    if reviews := [review for review in state.gates.values() if stage_name in (None, review.stage)]:
        return reviews
    subject = stage_name or f"run {state.run}"
    raise Refused(f"No gate of {subject} waits for a decision. See `zoo status {state.run}`.")


def _require_decidable(state: State, review: GateReview, initial_state: State, signal: Signal) -> None:
    initial_review = initial_state.gates.get(review.gate)
    if not initial_review or (initial_review.branch, initial_review.round) != (review.branch, review.round):
        raise Refused("It opened during this command. Review it first.")
    if not state.has_all_tasks_waiting(review):
        raise Refused("It is being redone. Decide on its next round.")
    if review.is_human_submission and signal.task is None:
        raise Refused(f"It needs a person's work. Use `zoo submit {state.run} TASK FILE`.")


def _report_results(
    context: RunContext, branches_by_signal_id: dict[str, str], refusals: dict[str, str], verb: str
) -> None:
    """Report each sent signal and each of `refusals`. Raise `Refused` if the engine ignored all the signals."""
    state = context.state
    ignore_reasons = {event.signal: event.reason for event in state.events if isinstance(event, ev.SignalIgnored)}
    gates_by_result: dict[str, list[str]] = {}
    for signal_id, branch in branches_by_signal_id.items():
        review = state.reviews_by_branch[branch]
        if reason := ignore_reasons.get(signal_id):
            refusals[review.gate] = reason
            continue
        if signal_id not in state.consumed_signal_ids:
            result = "Sent, and not handled yet"
        elif verb != "approved" or review.outcome == "approved":
            result = verb.capitalize()
        elif not review.outcome and queries.get_vote_status(state, review)[1]:
            result = f"Voted, and still needs {queries.describe_missing_approvals(state, review)}"
        else:
            result = "Voted, but changed or closed since"
        gates_by_result.setdefault(result, []).append(review.gate)
    if not gates_by_result:
        raise Refused("\n".join([f"No gate was {verb}.", *_format_refusals(refusals, verb)]))
    for result, gates in gates_by_result.items():
        context.listener.notice(f"{result}: {format_list(gates, limit=MAX_REPORTED_GATE_COUNT)}.")
    for line in _format_refusals(refusals, verb):
        context.listener.notice(line)


def _format_refusals(refusals: dict[str, str], verb: str) -> list[str]:
    lines = [f"{gate} was not {verb}: {reason}" for gate, reason in refusals.items()]
    omitted_count = len(lines) - MAX_REPORTED_GATE_COUNT
    return lines[:MAX_REPORTED_GATE_COUNT] + [f"{omitted_count:,} more were not {verb}."] * (omitted_count > 0)
