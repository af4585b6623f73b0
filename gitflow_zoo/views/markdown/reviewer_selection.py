"""Select the people who are asked to review a gate's pull request."""

from itertools import chain, zip_longest

from gitflow_zoo.core.rules.review_authorization import (
    expand_teams,
    get_authorized_reviewers,
    get_escalation_approvers,
)
from gitflow_zoo.core.state.run_state import GateReview, State
from gitflow_zoo.views.code_owners import get_unapproved_files
from gitflow_zoo.views.markdown.review_history import ReviewHistory
from gitflow_zoo.views.queries import filter_pending_voters


def list_reviewer_candidates(state: State, review: GateReview, history: ReviewHistory) -> list[str]:
    """Return the people to ask, most needed first.

    If the gate names nobody, they are its previous reviewers or else whoever started the run.
    """
    escalation_approvers = expand_teams(state, get_escalation_approvers(state, review) or ())
    if groups := get_unapproved_files(state, review):
        # Take one owner of each group in turn, so that a limit on the count leaves no group without a reviewer.
        owners = chain.from_iterable(zip_longest(*(expand_teams(state, group.owners) for group in groups)))
        return list(dict.fromkeys([*escalation_approvers, *filter(None, owners)]))
    if reviewers := get_authorized_reviewers(state, review):
        candidates = list(expand_teams(state, reviewers))
    else:
        candidates = [
            *history.latest_round_by_branch[review.branch].requested_by,
            *history.review_requests.stale_voters_by_gate[review.gate],
        ] or ([] if state.start_event.trigger == "schedule" else [state.start_event.by])
    return filter_pending_voters(state, review, [*escalation_approvers, *candidates])
