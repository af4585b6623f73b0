"""The effect of a gate's merge by a bot, such as an App. A bot has no vote, so people's votes alone decide."""

from msgspec.structs import replace

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.effects import EventOrEffect, ResolvedSignal
from gitflow_zoo.core.rules.gate_lifecycle import build_approval_event
from gitflow_zoo.core.rules.review_authorization import count_missing_votes, get_valid_votes
from gitflow_zoo.core.signals import Signal
from gitflow_zoo.core.state.run_state import GateReview, State, compute_review_content_id

MAX_UNAPPROVED_BOT_MERGE_COUNT = 3
"""Each unapproved merge opens a new pull request, so a bot that merges all of them would otherwise never stop."""


def is_bot_merge(signal: Signal) -> bool:
    return signal.kind == "merge" and not signal.may_push and _is_bot_login(signal.by)


def handle_bot_merge(
    state: State, review: GateReview, resolved: ResolvedSignal, approval_blocker: str | None
) -> list[EventOrEffect]:
    """Return the events that approve `review` if the merged content has its quorum, and otherwise close it."""
    signal = resolved.signal
    votes = get_valid_votes(state, review, compute_review_content_id(review, resolved.outputs))
    if approval_blocker:
        error = approval_blocker
    elif review.is_rejected:
        error = "changes were requested."
    elif not resolved.is_merge_intact:
        error = "the merged outputs differ from the reviewed outputs."
    elif missing_count := count_missing_votes(state, review, votes):
        error = f"{missing_count} more {'person' if missing_count == 1 else 'people'} must approve it."
    else:
        # The method `merge` would count the merge as a vote, which `zoo verify` must then confirm as a person's.
        last_voter = max(votes, key=lambda vote: vote.seq).by
        approval = build_approval_event(
            state, review, "command", votes, by=last_voter, head=signal.head, outputs=resolved.outputs
        )
        return [replace(approval, signal=signal.id)]
    reason = f"It was merged by {signal.by}, but {error}"
    events: list[EventOrEffect] = [ev.GateClosed(gate=review.gate, by=signal.by, signal=signal.id, reason=reason)]
    merge_count = _count_bot_closures(state, review) + 1
    if merge_count >= MAX_UNAPPROVED_BOT_MERGE_COUNT and state.has_all_tasks_waiting(review):
        reason = (
            f"{signal.by} merged its gate {merge_count} times without approval; "
            "make that bot require reviews or ignore zoo's branches, then rerun the task"
        )
        events += [ev.TaskFailed(task=task_id, reason=reason) for task_id in review.submissions]
    return events


def _count_bot_closures(state: State, review: GateReview) -> int:
    """Return how often bots have closed the gate since its last vote, and since one of its tasks last became ready."""
    closure_count = 0
    for event in reversed(state.events):
        match event:
            case ev.GateClosed(gate=review.gate) if _is_bot_login(event.by):
                closure_count += 1
            case ev.VoteCast(gate=review.gate):
                break
            case ev.TaskBecameReady() if event.task in review.submissions:
                break
    return closure_count


def _is_bot_login(login: str) -> bool:
    """GitHub appends `[bot]` to an App's name, and allows no brackets in a person's login."""
    return login.endswith("[bot]")
