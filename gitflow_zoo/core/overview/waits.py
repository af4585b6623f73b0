"""Determine what a run needs from people, and from whom."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from gitflow_zoo.core.rules.review_authorization import (
    count_missing_votes,
    expand_teams,
    get_authorized_reviewers,
    get_escalation_approvers,
    get_valid_votes,
    list_unapproved_files,
)
from gitflow_zoo.core.state.run_state import GateReview, State

type WaitKind = Literal["review", "submission", "question", "in_doubt", "paused", "stalled", "stopped", "delivery"]


class Wait(Struct, frozen=True):
    """One action that a run needs from a person."""

    kind: WaitKind
    task: str | None = None
    """The id of the gate, the task or the stage. None if the action applies to the whole run."""
    people: tuple[str, ...] = ()
    """Who is asked. Empty means anyone with push access, except `approved_by`."""
    approved_by: tuple[str, ...] = ()
    """Who has voted at a gate that needs more votes."""
    url: str | None = None

    def is_assigned_to(self, user: str, run_owner: str) -> bool:
        """Return True if `user` is asked. Except at a gate, that is `run_owner` or, if that is empty, everyone."""
        user = user.casefold()
        if self.kind not in ("review", "submission"):
            return run_owner.casefold() in ("", user)
        return user in self.people if self.people else user not in self.approved_by


def iter_waits(state: State) -> Iterator[Wait]:
    if state.is_stopped:
        yield Wait("stopped", url=_get_url(state, None))
    if state.terminal_status == "completed" and state.delivery and state.delivery.is_unmerged:
        yield Wait("delivery", url=_get_url(state, state.delivery.branch))
    if state.terminal_status:
        return
    for review in state.gates.values():
        if not review.is_rejected and state.has_all_tasks_waiting(review):
            yield _build_review_wait(state, review)
    issue_url = _get_url(state, None)
    for task in state.tasks.paused_tasks.values():
        yield Wait("question" if task.open_question else "paused", task.id, url=issue_url)
    if state.tasks.status_counts["in_doubt"]:
        yield from (Wait("in_doubt", task.id, url=issue_url) for task in state.tasks if task.status == "in_doubt")
    yield from (Wait("stalled", stalled_id, url=issue_url) for stalled_id in state.active_stalls)
    if state.is_blocked_by_budget or any(map(state.is_stage_paused, state.tasks.ready_by_stage)):
        yield Wait("paused", url=issue_url)


def _build_review_wait(state: State, review: GateReview) -> Wait:
    votes, names = get_valid_votes(state, review), get_authorized_reviewers(state, review)
    escalation_approvers = get_escalation_approvers(state, review)
    if (unapproved_files := list_unapproved_files(state, review, votes)) and escalation_approvers != ():
        names = (*(owner for group in unapproved_files for owner in group.owners), *(escalation_approvers or ()))
    # With the quorum met, the gate waits for its release, which a voter can also request.
    voters = tuple(vote.by.casefold() for vote in votes) if count_missing_votes(state, review, votes) else ()
    pending_people = tuple(person for person in expand_teams(state, names) if person not in voters)
    kind: WaitKind = "submission" if review.is_human_submission else "review"
    # An empty tuple means everyone, so `names` is kept if it has no pending members.
    return Wait(kind, review.gate, pending_people or names, voters, _get_url(state, review.branch))


def _get_url(state: State, branch: str | None) -> str | None:
    return link.url if (link := state.forge_links.get(branch)) else None
