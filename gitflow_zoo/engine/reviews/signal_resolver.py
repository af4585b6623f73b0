"""Loading the repository data that a signal refers to, so that the rules can evaluate it without I/O."""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from gitflow_zoo.core.effects import ResolvedSignal
from gitflow_zoo.core.rules.delivery_decisions import find_targeted_delivery
from gitflow_zoo.core.rules.review_decisions import find_review_for_signal
from gitflow_zoo.core.signals import Signal
from gitflow_zoo.core.state.run_state import GateReview
from gitflow_zoo.core.values import Note
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.reviews.comment_processing import attach_quoted_lines, check_suggestions
from gitflow_zoo.errors import Refused
lazy from gitflow_zoo.engine.branches.committed_outputs import (
    describe_base_conflicts,
    find_output_problems,
    read_outputs_from_commit,
)
lazy from gitflow_zoo.engine.committed_specs import is_trigger_command
lazy from gitflow_zoo.engine.delivery.file_writers import list_last_writers, map_files_to_writers
lazy from gitflow_zoo.engine.plan_builder import build_revised_plan

MAX_COMMIT_CLOCK_ERROR = timedelta(minutes=1)


def resolve_signal(context: RunContext, signal: Signal, batch_signals: Sequence[Signal] = ()) -> ResolvedSignal:
    """Return `signal` with secrets masked, together with the data that the rules need or a `refusal_reason`.

    `batch_signals` are the signals that were read in the same batch.
    """
    mask_text = context.secret_filter.mask_text
    if signal.unknown_command and is_trigger_command(context, signal.unknown_command):
        # The command starts a run of its own, so this run consumes it without a reply.
        return ResolvedSignal(replace(signal, kind="sync", text=""))
    try:
        if signal.kind == "rerun" and signal.plan is None and (signal.spec or signal.params or signal.base):
            signal = replace(signal, plan=build_revised_plan(context, signal, allow_external_paths=False))
        comments = tuple(_mask_note(note, mask_text) for note in signal.comments)
        signal = replace(
            signal, text=mask_text(signal.text), task=signal.task and mask_text(signal.task), comments=comments
        )
        if delivery := find_targeted_delivery(context.state, signal):
            if signal.kind == "reject":
                return _resolve_delivery_rejection(context, delivery.head, signal)
        elif signal.kind == "reject":
            return _resolve_rejection(context, find_review_for_signal(context.state, signal), signal)
        elif signal.kind in ("vote", "approve", "merge"):
            return _resolve_approval(context, find_review_for_signal(context.state, signal), signal, batch_signals)
    except Refused as error:
        return ResolvedSignal(signal, refusal_reason=mask_text(str(error)))
    return ResolvedSignal(signal)


def _mask_note(note: Note, mask_text: Callable[[str], str]) -> Note:
    earlier_comments = tuple(replace(comment, text=mask_text(comment.text)) for comment in note.earlier_comments)
    return replace(note, text=mask_text(note.text), quote=mask_text(note.quote), earlier_comments=earlier_comments)


def _resolve_delivery_rejection(context: RunContext, head: str, signal: Signal) -> ResolvedSignal:
    writers_by_file = map_files_to_writers(context)
    return ResolvedSignal(
        replace(signal, comments=tuple(attach_quoted_lines(context, head, signal.comments))),
        writers_by_path=writers_by_file,
        last_writers=list_last_writers(context, writers_by_file),
    )


def _resolve_rejection(context: RunContext, review: GateReview, signal: Signal) -> ResolvedSignal:
    comments, is_applicable = tuple(attach_quoted_lines(context, review.head, signal.comments)), False
    if not signal.text:
        is_applicable, comments = check_suggestions(context, review, comments)
    return ResolvedSignal(replace(signal, comments=comments), has_applicable_suggestions=is_applicable)


def _resolve_approval(
    context: RunContext, review: GateReview, signal: Signal, batch_signals: Sequence[Signal]
) -> ResolvedSignal:
    """Read and validate the outputs in the commit that `signal` approves. Raise `Refused` if it is unavailable."""
    fetch_revision = context.branches.fetch_revision
    merge_commit = signal.merge_commit if signal.merge_commit and fetch_revision(signal.merge_commit) else None
    head = signal.head or _find_head_at_signal_time(context, review, signal, batch_signals)
    if not fetch_revision(head):
        if not merge_commit:
            raise Refused(
                f"The approval refers to commit {head[:12]}, which is no longer on {review.branch}. "
                "Review the current commit, then approve again."
            )
        head = merge_commit
    elif signal.kind != "merge" and signal.head and context.state.has_hosted_forge and head != review.first_commit:
        # GitHub can move an approving review to a later commit, which the reviewer has not seen.
        head = _find_ancestor_at_time(context, review, head, signal.time + MAX_COMMIT_CLOCK_ERROR)
    outputs_by_task, problems = {}, []
    for task_id, submission in review.submissions.items():
        outputs_by_task[task_id], conflicting_paths = read_outputs_from_commit(context, head, submission.outputs)
        problems += describe_base_conflicts(conflicting_paths)
    # The engine's submissions are already validated, unless they are template files or someone has edited them.
    is_validated = not (review.is_human_submission or review.validation_errors)
    unvalidated_outputs = [
        outputs
        for task_id, outputs in outputs_by_task.items()
        if not (is_validated and outputs == review.submissions[task_id].outputs)
    ]
    post_merge_commits = _list_post_merge_commits(context, merge_commit) if merge_commit else []
    input_commit = review.oldest_current_commit
    return ResolvedSignal(
        replace(signal, head=head),
        outputs=outputs_by_task,
        validation_errors=tuple(
            problems
            or (problem for outputs in unvalidated_outputs for problem in find_output_problems(context, outputs))
        ),
        has_current_inputs=input_commit is None or context.objects.is_ancestor(input_commit, head),
        is_merge_intact=all(
            read_outputs_from_commit(context, commit, outputs) == (outputs, [])
            for commit in post_merge_commits
            for outputs in outputs_by_task.values()
        ),
    )


def _list_post_merge_commits(context: RunContext, merge_commit: str) -> list[str]:
    """Return `merge_commit`, and the tip of the run's main branch if that is an external commit that contains it."""
    tip = context.branch_tracker.find_external_main_commit(context.state)
    return [merge_commit, tip] if tip and context.objects.is_ancestor(merge_commit, tip) else [merge_commit]


def _find_head_at_signal_time(
    context: RunContext, review: GateReview, signal: Signal, batch_signals: Sequence[Signal]
) -> str:
    """Return the head of `review.branch` at `signal.time`, for a signal such as a comment that names no commit."""
    merged_heads = (other.head for other in batch_signals if other.kind == "merge" and other.branch == review.branch)
    head = context.branches.tips.get(review.branch) or next(merged_heads, None)
    if not (head and context.branches.fetch_revision(head)):
        raise Refused(f"Cannot determine the commit that this approval refers to: branch {review.branch} was deleted.")
    return _find_ancestor_at_time(context, review, head, signal.time)


def _find_ancestor_at_time(context: RunContext, review: GateReview, head: str, time: datetime) -> str:
    """Return the newest commit of `review`, up to `head`, that was made by `time`."""
    while (commit := context.objects.read_commit(head)).commit_timestamp > time.timestamp():
        if head == review.first_commit or not commit.parents:
            raise Refused(f"The approval was given before {review.gate} was up for review. Review it, then approve.")
        head = commit.parents[0]
    return head
