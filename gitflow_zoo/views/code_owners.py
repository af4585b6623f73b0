"""Describe which files of a review need whose approval, and why a review cannot be approved."""

from collections.abc import Iterator, Sequence

from gitflow_zoo.core.events import OwnedFiles
from gitflow_zoo.core.rules.review_authorization import (
    expand_teams,
    get_authorized_reviewers,
    get_valid_votes,
    list_lookup_errors,
    list_unapproved_files,
)
from gitflow_zoo.core.state.run_state import GateReview, State
from gitflow_zoo.spec.member_names import is_email_address
from gitflow_zoo.views.formatting import format_list

MAX_LISTED_GROUP_COUNT = 10


def get_unapproved_files(state: State, review: GateReview) -> list[OwnedFiles]:
    return list_unapproved_files(state, review, get_valid_votes(state, review))


def format_group_paths(paths: Sequence[str], path_count: int, limit: int) -> str:
    """Join at most `limit` of `paths`, which are the first of `path_count`, and count the others."""
    omitted_count = path_count - len(paths[:limit])
    return format_list([*paths[:limit], *([f"{omitted_count:,} more"] if omitted_count else [])], limit=limit + 1)


def describe_owner_approvals(groups: Sequence[OwnedFiles], path_limit: int = 2) -> str:
    """Return text such as `ann or bob for a.md and 3 more; cy for b.py`."""
    parts = [
        f"{format_list(group.owners, 'or')} for {format_group_paths(group.paths, group.path_count, path_limit)}"
        for group in groups[:MAX_LISTED_GROUP_COUNT]
    ]
    omitted_count = sum(group.path_count for group in groups[MAX_LISTED_GROUP_COUNT:])
    return "; ".join([*parts, *([f"others for {omitted_count:,} more"] if omitted_count else [])])


def iter_approver_problems(state: State, review: GateReview) -> Iterator[str]:
    """Yield what prevents the approvers that teams and CODEOWNERS supply from approving `review`, with the remedy."""
    if not state.workflow.has_external_approvers:
        return
    if errors := list_lookup_errors(state, review):
        yield from (f"{error} Then decide again." for error in errors[:3])
        return
    for group in get_unapproved_files(state, review)[:MAX_LISTED_GROUP_COUNT]:
        owners = expand_teams(state, group.owners)
        if state.has_hosted_forge and owners and all(map(is_email_address, owners)):
            yield (
                f"Nobody can approve {group.paths[0]}: the forge identifies reviewers by login, not by e-mail address. "
                "Add a login or a team to its line in CODEOWNERS."
            )
    reviewers = get_authorized_reviewers(state, review)
    quorum = state.get_gate_rules(review.stage, review.is_human_submission).quorum
    if reviewers and not review.is_escalated and (reviewer_count := len(expand_teams(state, reviewers))) < quorum:
        yield (
            f"The quorum is {quorum}, but only {reviewer_count} may approve. "
            "Add people to the team or to CODEOWNERS, or correct the spec."
        )
