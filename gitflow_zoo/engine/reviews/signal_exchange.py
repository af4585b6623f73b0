"""Sending and reading a run's signals, through its forge or through the local signal queue."""

from gitflow_zoo.core.branch_names import get_main_branch
from gitflow_zoo.core.signals import DECISION_SIGNAL_KINDS, Signal
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.log import DebugLogger
lazy from gitflow_zoo.engine.reviews.approver_updates import preview_approvers

_logger = DebugLogger(__name__)


def send_signal(context: RunContext, signal: Signal) -> str:
    """Send `signal` and return its id.

    A comment cannot carry a revised spec or file, so a signal with a plan goes to the local queue instead.
    """
    return (context.local_forge if signal.plan else context.forge).send_signal(context.state, signal)


def read_signals(context: RunContext) -> list[Signal]:
    """Return the unconsumed signals. With a hosted forge, include the local queue's, except review decisions."""
    state = context.state
    signals = _read_forge_signals(context)
    if state.has_hosted_forge:
        signals += read_queued_signals(context)
        # A pull request may have been merged between the last fetch and the forge request.
        gate_signals = (signal for signal in signals if signal.branch in state.reviews_by_branch)
        if not all(_is_on_main(context, signal.merge_commit) for signal in gate_signals if signal.merge_commit):
            context.branches.fetch_tips()
    for signal in signals:
        _logger.debug("Run %s: signal %s is %s by %s", context.run_id, signal.id, signal.kind, signal.by)
    return signals


def read_queued_signals(context: RunContext) -> list[Signal]:
    """Return the unconsumed signals in the local queue of a hosted run, except review decisions."""
    return [
        signal
        for signal in context.local_forge.signal_queue.read_signals()
        if signal.id not in context.state.consumed_signal_ids and signal.kind not in DECISION_SIGNAL_KINDS
    ]


def _read_forge_signals(context: RunContext) -> list[Signal]:
    """Return the forge's signals, and discard the cached approvers, which are older than those signals."""
    state = context.state
    signals = context.forge.read_signals(state)
    if state.workflow.has_external_approvers:
        context.approver_lookup.clear_cache()
        if state.has_hosted_forge and any(signal.kind == "reject" for signal in signals):
            # The forge attaches only approvers' comments to a rejection, so it needs the current approvers.
            current_state = preview_approvers(context, list(state.gates.values()))
            return signals if current_state is state else context.forge.read_signals(current_state)
    return signals


def _is_on_main(context: RunContext, commit: str) -> bool:
    main_tip = context.branches.tips.get(get_main_branch(context.run_id))
    return main_tip is not None and context.objects.has_object(commit) and context.objects.is_ancestor(commit, main_tip)
