"""Determine who may decide on a review, and whether its quorum is met and its code owners have approved."""

from collections.abc import Iterable

from gitflow_zoo.core.events import OwnedFiles, VoteCast
from gitflow_zoo.core.state.run_state import GateReview, State, compute_review_content_id
from gitflow_zoo.spec.member_names import is_team_name
from gitflow_zoo.spec.model import Role

_UNKNOWN_OWNERS = OwnedFiles(owners=("the code owners",), paths=("the files under review",), path_count=1)
"""Replaces owners that could not be determined. No login has this name, so nobody can approve."""


def get_approver_role(state: State, review: GateReview) -> Role:
    name = state.get_gate_rules(review.stage, review.is_human_submission).approver
    return state.workflow.roles[name] if name else Role(kind="human")


def get_escalation_approvers(state: State, review: GateReview) -> tuple[str, ...] | None:
    """Return the members of the escalation role, any one of whom can approve, or None if `review` is not escalated.

    An empty tuple means anyone with push access.
    """
    role = state.get_gate_rules(review.stage, review.is_human_submission).escalate_to
    return state.workflow.roles[role].members if review.is_escalated and role else None


def get_owned_files(state: State, review: GateReview) -> tuple[OwnedFiles, ...]:
    """Return the files in `review.head`, grouped by their code owners. Empty if code owners do not decide."""
    if not get_approver_role(state, review).uses_codeowners:
        return ()
    resolution = state.code_owners.get((review.gate, review.head))
    return resolution.groups if resolution and not resolution.error else (_UNKNOWN_OWNERS,)


def get_authorized_reviewers(state: State, review: GateReview) -> tuple[str, ...]:
    """Return the people and teams who may decide on `review`. An empty tuple means everyone with push access."""
    member_lists = [group.owners for group in get_owned_files(state, review)]
    member_lists = member_lists or [get_approver_role(state, review).members]
    if (escalation_approvers := get_escalation_approvers(state, review)) is not None:
        member_lists.append(escalation_approvers)
    return tuple(dict.fromkeys(member for members in member_lists for member in members)) if all(member_lists) else ()


def expand_teams(state: State, names: Iterable[str]) -> tuple[str, ...]:
    """Return the distinct people in `names`, with each team replaced by its last recorded members."""
    people: list[str] = []
    for name in names:
        if not is_team_name(name):
            people.append(name)
        elif team := state.teams.get(name):
            people += team.members
    return tuple(dict.fromkeys(people))


def is_authorized_reviewer(state: State, review: GateReview, actor: str) -> bool:
    return _is_role_member(state, actor, get_authorized_reviewers(state, review))


def list_lookup_errors(state: State, review: GateReview) -> list[str]:
    """Return why the code owners of `review`, or the members of teams that may decide on it, are unknown."""
    groups = get_owned_files(state, review)
    names = [*get_authorized_reviewers(state, review), *(owner for group in groups for owner in group.owners)]
    resolution = state.code_owners.get((review.gate, review.head)) if groups else None
    lookups = [resolution, *map(state.teams.get, names)]
    return list(dict.fromkeys(lookup.error for lookup in lookups if lookup and lookup.error))


def get_valid_votes(state: State, review: GateReview, content_id: str | None = None) -> list[VoteCast]:
    """Return the votes of authorized reviewers for `content_id`, which defaults to that of the current submissions."""
    votes_by_voter = state.votes.get(review.gate)
    if not votes_by_voter:
        return []
    content_id = content_id or compute_review_content_id(review)
    return [
        vote
        for vote in votes_by_voter.values()
        if vote.content == content_id and is_authorized_reviewer(state, review, vote.by)
    ]


def list_unapproved_files(state: State, review: GateReview, votes: list[VoteCast]) -> list[OwnedFiles]:
    """Return the groups of files that still need the approval of one of their owners, given `votes`."""
    if _has_escalation_vote(state, review, votes):
        return []
    return [
        group
        for group in get_owned_files(state, review)
        if group.owners and not any(_approves_files(state, vote, group) for vote in votes)
    ]


def count_missing_votes(state: State, review: GateReview, votes: list[VoteCast]) -> int:
    """Return a lower bound on the votes that the quorum and the code owners need beyond `votes`, or 0 if none.

    After escalation, one vote from `escalate_to` is enough.
    """
    if _has_escalation_vote(state, review, votes):
        return 0
    disjoint_owner_sets: list[set[str]] = []
    for group in list_unapproved_files(state, review, votes):
        owners = set(expand_teams(state, group.owners))
        if all(map(owners.isdisjoint, disjoint_owner_sets)):
            disjoint_owner_sets.append(owners)
    quorum = state.get_gate_rules(review.stage, review.is_human_submission).quorum
    return max(quorum - len(votes), len(disjoint_owner_sets))


def _approves_files(state: State, vote: VoteCast, group: OwnedFiles) -> bool:
    """Return True if `vote` is by an owner of `group`, and for a commit with the same edits outside the outputs."""
    resolution = state.code_owners.get((vote.gate, vote.head))
    voted_digests = {voted_group.edit_digest for voted_group in resolution.groups} if resolution else set()
    return group.edit_digest in {"", *voted_digests} and _is_role_member(state, vote.by, group.owners)


def _has_escalation_vote(state: State, review: GateReview, votes: list[VoteCast]) -> bool:
    members = get_escalation_approvers(state, review)
    return members is not None and any(_is_role_member(state, vote.by, members) for vote in votes)


def _is_role_member(state: State, actor: str, members: tuple[str, ...]) -> bool:
    """Return True if `actor` is in `members` or in one of its teams. An empty `members` admits every known actor."""
    return bool(actor) and (not members or actor.casefold() in expand_teams(state, members))
