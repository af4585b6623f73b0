"""Convert review signals (votes, approvals, merges, denials and rejections) into events."""

from msgspec.structs import replace

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.effects import EventOrEffect, ResolvedSignal
from gitflow_zoo.core.rules.bot_merges import handle_bot_merge, is_bot_merge
from gitflow_zoo.core.rules.gate_lifecycle import build_approval_event
from gitflow_zoo.core.rules.rejection_routing import build_rejection_events
from gitflow_zoo.core.rules.review_authorization import (
    count_missing_votes,
    get_authorized_reviewers,
    get_valid_votes,
    is_authorized_reviewer,
    list_lookup_errors,
    list_unapproved_files,
)
from gitflow_zoo.core.signals import Signal
from gitflow_zoo.core.state.run_state import GateReview, State, compute_review_content_id
from gitflow_zoo.core.state.task_graph import Task
from gitflow_zoo.errors import Refused
lazy from gitflow_zoo.core.rules.run_commands import find_task

# Lower values are handled first. Handling a vote only records it: gates are released after all of these signals, so
# that a merge, a denial or a rejection in the same observation takes precedence over the release.
_PRECEDENCE_BY_SIGNAL_KIND = {
    "vote": 0,
    "withdraw": 0,
    "approve": 0,
    "merge": 1,
    "close": 2,
    "reopen": 2,
    "deny": 2,
    "reject": 3,
}
# A bot may have merged before a rejection reached it. Unlike a person, it cannot overrule that rejection.
_BOT_MERGE_PRECEDENCE = 4


def partition_decisions_by_deadline(
    state: State, signals: list[ResolvedSignal]
) -> tuple[list[ResolvedSignal], list[ResolvedSignal]]:
    """Split `signals` into those sent by their review's deadline and those sent after it.

    Both lists are sorted by precedence, then by time. A vote that its author followed with a rejection gets a
    `refusal_reason`.
    """
    timely_signals: list[ResolvedSignal] = []
    late_signals: list[ResolvedSignal] = []
    rejections = (resolved.signal for resolved in signals if resolved.signal.kind == "reject")
    rejection_times = {(signal.branch, signal.by): signal.time for signal in rejections}
    ordered_signals = sorted(signals, key=lambda resolved: (_get_precedence(resolved.signal), resolved.signal.time))
    for resolved in ordered_signals:
        signal = resolved.signal
        if signal.kind == "vote" and rejection_times.get((signal.branch, signal.by), signal.time) > signal.time:
            resolved = replace(resolved, refusal_reason=f"{signal.by} has requested changes since.")
        review = state.reviews_by_branch.get(signal.branch or "")
        deadline = review and state.get_review_deadline(review)
        (late_signals if deadline and signal.time > deadline else timely_signals).append(resolved)
    return timely_signals, late_signals


def _get_precedence(signal: Signal) -> int:
    return _BOT_MERGE_PRECEDENCE if is_bot_merge(signal) else _PRECEDENCE_BY_SIGNAL_KIND[signal.kind]


def find_review_for_signal(state: State, signal: Signal) -> GateReview:
    """Return the open review that `signal` refers to. Raise `Refused` if it has ended, is missing or is ambiguous."""
    if signal.branch in state.reviews_by_branch:
        review = state.reviews_by_branch[signal.branch]
        if review.outcome:
            outcome = "submitted" if review.is_human_submission and review.outcome == "approved" else review.outcome
            hint = f" To try again: `zoo rerun {state.run} {review.gate}`." * (outcome == "denied")
            raise Refused(f"That review of {review.gate} is already {outcome}.{hint}")
        return review
    if signal.task:
        task = find_task(state, signal.task)
        if open_review := state.gates.get(task.id) or state.gates.get(state.get_gate_id(task)):
            return open_review
    waiting_reviews = [review for review in state.gates.values() if state.has_all_tasks_waiting(review)]
    candidates = waiting_reviews or list(state.gates.values())
    if len(candidates) == 1 and not signal.task:
        return candidates[0]
    if not candidates:
        raise Refused(f"Nothing in run {state.run} waits for a decision. See `zoo status {state.run}`.")
    problem = f"{signal.task} is not at a gate" if signal.task else "Several gates are open"
    raise Refused(f"{problem}. Name one of: {', '.join(review.gate for review in candidates[:20])}.")


def handle_review_decision(state: State, resolved: ResolvedSignal) -> list[EventOrEffect]:
    """Return the events for the decision signal `resolved`. Raise `Refused` if it is unauthorized or invalid."""
    signal = resolved.signal
    review = find_review_for_signal(state, signal)
    if signal.kind == "withdraw":
        # It needs no authority: the vote of someone who has left a team would count again if they rejoined.
        return [ev.VoteWithdrawn(gate=review.gate, by=signal.by, signal=signal.id)]
    # An approval is judged by the code owners of the commit that it names, which need not be the recorded head.
    reviewed_version = replace(review, head=signal.head) if resolved.outputs and signal.head else review
    if is_bot_merge(signal):
        return handle_bot_merge(
            state, reviewed_version, resolved, _find_approval_blocker(state, reviewed_version, resolved)
        )
    if signal.kind == "merge":
        return _handle_merge(state, reviewed_version, resolved)
    if authorization_error := _find_authorization_error(state, reviewed_version, signal):
        if signal.kind != "close":
            raise Refused(authorization_error)
        reason = f"It was closed, but {authorization_error}"
        return [ev.GateClosed(gate=review.gate, by=signal.by, signal=signal.id, reason=reason)]
    tasks = _resolve_target_tasks(state, review, signal)
    if signal.kind == "reject":
        return list(build_rejection_events(state, review.gate, tasks, signal, resolved.has_applicable_suggestions))
    if signal.kind in ("close", "deny"):
        return [build_denial_event(review.gate, tasks, signal, review.branch)]
    if len(tasks) < len(review.submissions):
        raise Refused(f"All items of {review.gate} share one gate. Approve {review.gate}, or deny the other items.")
    return [_handle_approval(state, review, resolved)]


def build_denial_event(gate_id: str, tasks: list[Task], signal: Signal, branch: str | None) -> ev.GateDenied:
    return ev.GateDenied(
        gate=gate_id,
        tasks=tuple(task.id for task in tasks),
        branch=branch,
        reason=f"denied by {signal.by}" + (f": {signal.text}" if signal.text else ""),
        by=signal.by,
        signal=signal.id or None,
        text=signal.text,
    )


def _find_authorization_error(state: State, review: GateReview, signal: Signal) -> str | None:
    """Return why the actor of `signal` may not decide on `review`, or None if the actor may."""
    if not signal.by:
        return f"the forge did not report the actor. To approve, run `zoo approve {state.run} {review.gate}`."
    if signal.may_push and is_authorized_reviewer(state, review, signal.by):
        return None
    reviewers = ", ".join(get_authorized_reviewers(state, review)) or "users with push access"
    refusal = f"{signal.by} may not decide on {review.gate}. Only {reviewers} may decide."
    return " ".join([refusal, *list_lookup_errors(state, review)[:1]])


def _resolve_target_tasks(state: State, review: GateReview, signal: Signal) -> list[Task]:
    """Return the item of `review` that `signal` names or, if it names no item, all tasks of `review`."""
    named_task = find_task(state, signal.task) if signal.task else None
    if named_task and named_task.id in review.submissions:
        return [named_task]
    if named_task and named_task.id != review.gate:
        raise Refused(f"{named_task.id} is not under review at the gate of {review.gate}.")
    if tasks := [task for task_id in review.submissions if (task := state.tasks.get(task_id))]:
        return tasks
    raise Refused(f"The tasks at the gate of {review.gate} were removed from the run.")


def _build_vote_event(review: GateReview, resolved: ResolvedSignal) -> ev.VoteCast:
    signal = resolved.signal
    return ev.VoteCast(
        gate=review.gate,
        content=compute_review_content_id(review, resolved.outputs),
        head=signal.head or review.head,
        requests_release=signal.kind != "vote",
        by=signal.by,
        signal=signal.id,
        text=signal.text,
    )


def _handle_approval(state: State, review: GateReview, resolved: ResolvedSignal) -> ev.VoteCast:
    if blocker := _find_approval_blocker(state, review, resolved):
        raise Refused(f"That cannot be approved: {blocker}")
    vote = _build_vote_event(review, resolved)
    if vote.requests_release and (review.is_rejected or not state.has_all_tasks_waiting(review)):
        raise Refused(f"{review.gate} is being redone. Decide on its next round; see `zoo status {state.run}`.")
    if vote.requests_release and vote.content != compute_review_content_id(review) and not resolved.has_pending_edit:
        raise Refused(f"{review.gate} has changed since the commit that you approved. Review it again, then approve.")
    return vote


def _find_approval_blocker(state: State, review: GateReview, resolved: ResolvedSignal) -> str | None:
    """Return why the content that `resolved` refers to cannot be approved by anyone, or None if it can."""
    for task_id, submission in review.submissions.items():
        task = state.tasks.get(task_id)
        is_evaluated = (
            task and task.status != "skipped" and not task.is_stale and (task.status != "pending" or task.phase)
        )
        if not (task and is_evaluated and resolved.has_current_inputs and task.fingerprint == submission.fingerprint):
            return f"the inputs of {task_id} have changed or are being redone."
        if task.group_id not in ("", review.gate):
            return f"{task_id} has moved to the gate {task.group_id}."
        if task.template_files and task.template_files == resolved.outputs.get(task_id):
            return f"the template files of {task_id} are unchanged. Fill them in first."
    return "; ".join(resolved.validation_errors) + "." if resolved.validation_errors else None


def _handle_merge(state: State, review: GateReview, resolved: ResolvedSignal) -> list[EventOrEffect]:
    """Return the events that approve `review` or, if the merge is not a valid approval, close it.

    The merge has already happened on the forge, so it cannot be refused.
    """
    signal = resolved.signal
    events: list[EventOrEffect] = []
    error = _find_authorization_error(state, review, signal) or _find_approval_blocker(state, review, resolved)
    if not error:
        vote = _build_vote_event(review, resolved)
        valid_votes = get_valid_votes(state, review, vote.content)
        other_votes = [other for other in valid_votes if other.by.casefold() != vote.by.casefold()]
        votes = [*other_votes, vote]
        if not resolved.is_merge_intact:
            error = "the merged outputs differ from the reviewed outputs."
            # An actor who changed the outputs while merging has not requested the release of the reviewed version.
            vote = replace(vote, requests_release=False)
        elif missing_count := count_missing_votes(state, review, votes):
            error = f"{missing_count} more {'person' if missing_count == 1 else 'people'} must approve it."
            if groups := list_unapproved_files(state, review, votes):
                error = f"it still needs approval from {' or '.join(groups[0].owners)} for {groups[0].paths[0]}."
        else:
            approval = build_approval_event(
                state,
                review,
                "merge",
                votes,
                by=signal.by,
                text=signal.text,
                head=signal.head,
                outputs=resolved.outputs,
            )
            return [vote, replace(approval, signal=signal.id)]
        events.append(vote)
    reason = f"It was merged, but {error}"
    return [*events, ev.GateClosed(gate=review.gate, by=signal.by, signal=signal.id, reason=reason)]
