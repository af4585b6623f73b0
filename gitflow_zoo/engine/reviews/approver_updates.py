"""The events that bring a run's record of teams and code owners up to date."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec.structs import replace

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.effects import ResolvedSignal
from gitflow_zoo.core.reducers.transient_state import copy_with_approvers
from gitflow_zoo.core.rules.approver_lookups import list_role_teams
from gitflow_zoo.core.rules.review_authorization import get_approver_role
from gitflow_zoo.core.rules.review_decisions import find_review_for_signal
from gitflow_zoo.core.state.run_state import GateReview, State
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.errors import Refused
from gitflow_zoo.spec.member_names import is_team_name
lazy from gitflow_zoo.engine.reviews.file_ownership import group_files_by_owners


def build_approver_events(
    context: RunContext, reviews: Sequence[GateReview], signals: Sequence[ResolvedSignal] = ()
) -> list[ev.ApproverEvent]:
    """Look up the approvers of `reviews`, and return an event for each result that differs from the recorded one.

    Code owners are determined for each review's head, and for each commit that one of `signals` approves.
    """
    state = context.state
    commits = dict.fromkeys([*((review, review.head) for review in reviews), *_iter_approved_commits(state, signals)])
    owner_events = [
        _resolve_code_owners(context, review, head)
        for review, head in commits
        if get_approver_role(state, review).uses_codeowners
    ]
    names = [team for review, _ in commits for team in list_role_teams(state, review)]
    names += [owner for event in owner_events for group in event.groups for owner in group.owners]
    team_events = [_resolve_team(context, name) for name in dict.fromkeys(names) if is_team_name(name)]
    return [
        *(event for event in team_events if _is_changed(event, state.teams.get(event.team))),
        *(event for event in owner_events if _is_changed(event, state.code_owners.get((event.gate, event.head)))),
    ]


def preview_approvers(
    context: RunContext, reviews: Sequence[GateReview], signals: Sequence[ResolvedSignal] = ()
) -> State:
    """Return a copy of the state with the current approvers, or the state itself if it has them. Record nothing."""
    events = build_approver_events(context, reviews, signals)
    return copy_with_approvers(context.state, events) if events else context.state


def _iter_approved_commits(state: State, signals: Sequence[ResolvedSignal]) -> Iterator[tuple[GateReview, str]]:
    for resolved in signals:
        if resolved.outputs and resolved.signal.head:
            with suppress(Refused):
                yield find_review_for_signal(state, resolved.signal), resolved.signal.head


def _resolve_code_owners(context: RunContext, review: GateReview, head: str) -> ev.CodeOwnersResolved:
    try:
        codeowners_file = context.approver_lookup.read_codeowners()
    except Refused as error:
        return ev.CodeOwnersResolved(gate=review.gate, head=head, error=context.secret_filter.mask_text(str(error)))
    groups = group_files_by_owners(context, review, head, codeowners_file.rules)
    return ev.CodeOwnersResolved(gate=review.gate, head=head, source=codeowners_file.entry, groups=groups)


def _resolve_team(context: RunContext, team: str) -> ev.TeamResolved:
    try:
        members = context.approver_lookup.list_team_members(context.state.start_event.forge, team)
    except Refused as error:
        return ev.TeamResolved(team=team, error=context.secret_filter.mask_text(str(error)))
    return ev.TeamResolved(team=team, members=members)


def _is_changed(event: ev.ApproverEvent, recorded_event: ev.ApproverEvent | None) -> bool:
    return recorded_event is None or replace(event, seq=recorded_event.seq, time=recorded_event.time) != recorded_event
