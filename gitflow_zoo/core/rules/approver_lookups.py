"""Decide when the members of teams and the code owners of a review must be looked up."""

from collections.abc import Iterator, Sequence

from gitflow_zoo.core.effects import ResolveApprovers, ResolvedSignal
from gitflow_zoo.core.rules.review_authorization import get_approver_role
from gitflow_zoo.core.signals import DECISION_SIGNAL_KINDS
from gitflow_zoo.core.state.run_state import GateReview, State


def list_role_teams(state: State, review: GateReview) -> list[str]:
    """Return the teams in the approver role and the escalation role of `review`."""
    gate_rules = state.get_gate_rules(review.stage, review.is_human_submission)
    role_names = filter(None, (gate_rules.approver, gate_rules.escalate_to))
    return [team for name in role_names for team in state.workflow.roles[name].teams]


def refresh_approvers(state: State, signals: Sequence[ResolvedSignal]) -> Iterator[ResolveApprovers]:
    """Look up the approvers of all open reviews if `signals` has a decision or a `sync` command.

    A sync without such a signal therefore makes no lookup, and writes nothing when a team or CODEOWNERS changes.
    """
    if state.workflow.has_external_approvers and any(
        resolved.signal.kind in DECISION_SIGNAL_KINDS or resolved.signal.kind == "sync" for resolved in signals
    ):
        yield ResolveApprovers(list(state.gates.values()), signals)


def resolve_unknown_approvers(state: State) -> Iterator[ResolveApprovers]:
    """Look up the approvers that the ledger lacks, as after an edit of a gate or a correction of the spec."""
    if not state.workflow.has_external_approvers:
        return
    if reviews := [review for review in state.gates.values() if _has_unknown_approvers(state, review)]:
        yield ResolveApprovers(reviews)


def _has_unknown_approvers(state: State, review: GateReview) -> bool:
    if get_approver_role(state, review).uses_codeowners and (review.gate, review.head) not in state.code_owners:
        return True
    return not state.teams.keys() >= set(list_role_teams(state, review))
