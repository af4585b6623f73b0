"""Format ledger events for `zoo log`: the actor, the action, the message and the affected content."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC
from typing import Any

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.posts import PostRecord
from gitflow_zoo.core.values import ArtifactMap, Note, NoteAnswer, Question
from gitflow_zoo.views.code_owners import format_group_paths
from gitflow_zoo.views.escaping import get_output_tail, sanitize_line, sanitize_text
from gitflow_zoo.views.formatting import (
    format_cost,
    format_count,
    format_experiment_label,
    format_list,
    format_timestamp,
    format_usd,
    format_value,
)
from gitflow_zoo.views.terminal import DIM, colorize_text
lazy from gitflow_zoo.views.post_summary import describe_post_record

_APPROVAL_METHOD_LABELS = {
    "merge": "by merging",
    "command": "by command",
    "agent": "as an agent",
    "timeout": "as its time ran out",
}
_RERUN_CAUSE_LABELS = {
    "rejection": "after a rejection",
    "loop": "by a loop",
    "rerun": "on request",
    "edit": "after an edit",
    "base_update": "to check the new base",
    "conflict": "after a conflict with the new base",
}


def format_log_entry(event: ev.AnyEvent) -> str:
    """Format `event` as a headline, followed by indented lines with its message and the content that it refers to."""
    prefix = colorize_text(f"{event.seq:>4}  {event.time.astimezone(UTC):%Y-%m-%d %H:%M:%S}Z", DIM)
    detail_lines = (line for detail in _iter_event_details(event) for line in sanitize_text(detail).split("\n"))
    return "\n        ".join([f"{prefix}  {format_event_headline(event)}", *detail_lines])


def format_event_headline(event: ev.AnyEvent) -> str:
    """Return a sanitised one-line description of `event`."""
    return sanitize_line(_HEADLINE_FORMATTERS[type(event)](event), 500)


def format_answer_outcome(answer: NoteAnswer) -> str:
    """Format the outcome in `answer`, adding a warning if it is `done` but the engine detected no change."""
    outcome = "not answered" if answer.outcome == "unanswered" else answer.outcome
    return outcome + (", but nothing changed there" if answer.outcome == "done" and answer.changed is False else "")


def format_note_answers(notes: Sequence[Note], answers: Iterable[NoteAnswer]) -> Iterator[str]:
    """Yield one line for each of `answers`, labelled with the location or text of its note in `notes`."""
    for answer in answers:
        note = notes[answer.note - 1]
        note_label = note.location or f"“{sanitize_line(note.text, 50)}”"
        yield f"{note_label}: {format_answer_outcome(answer)}{_format_reason_suffix(answer.text)}"


def _get_actor_name(event: ev.ActorEvent) -> str:
    return event.by or "zoo"


def _format_reason_suffix(reason: str) -> str:
    return f": {reason}" if reason else ""


def _format_continued_headline(event: ev.RunContinued) -> str:
    budget_clause = "" if event.budget is None else f" with a budget of {format_usd(event.budget)}"
    target = f"to {event.stage}" if event.stage else format_list(event.tasks) or "the run"
    return f"{_get_actor_name(event)} continued {target}{budget_clause}"


def _format_failed_headline(event: ev.TaskFailed) -> str:
    return f"{event.task} failed{', and will be tried again' if event.retry_at else ''}: {event.reason}"


def _format_finished_headline(event: ev.TaskFinished) -> str:
    round_clause = f" round {event.round}" if event.round > 1 else ""
    failure_clause = "" if event.loop_failure_output is None else ", but its command failed"
    post_clause = f": {_format_post(event.posts[0])}" if len(event.posts) == 1 else ""
    return f"{event.task} finished{round_clause}{failure_clause}{post_clause}"


def _format_post(record: PostRecord) -> str:
    return f"{describe_post_record(record)}  {record.url}".rstrip()


def _format_rejected_headline(event: ev.GateRejected) -> str:
    limit_clause = "; no rounds are left" if event.is_deferred else ""
    return f"{_get_actor_name(event)} rejected {format_list(event.tasks)}{limit_clause}"


def _format_denied_headline(event: ev.GateDenied) -> str:
    # The reviewer's message is quoted below the headline, as for a rejection, so the headline does not repeat it.
    cause = "" if event.text else event.reason.partition(": ")[2]
    return f"{_get_actor_name(event)} denied {format_list(event.tasks)}{_format_reason_suffix(cause)}"


def _format_proposed_headline(event: ev.GateProposed) -> str:
    round_clause = f" (round {event.display_round})" if event.display_round else ""
    return f"{event.gate}{round_clause} is on {event.branch} at {event.head[:12]}"


def _format_approved_headline(event: ev.GateApproved) -> str:
    verb = "submitted" if event.is_human_submission else "approved"
    return f"{_get_actor_name(event)} {verb} {event.gate} {_APPROVAL_METHOD_LABELS[event.method]}"


def _format_imported_headline(event: ev.ResultImported) -> str:
    if event.is_draft:
        return f"{event.task} starts from its result in {event.source_run}"
    approval = event.approval if event.is_approved else None
    approval_clause = f", approved by {format_list(approval.approvers) or 'timeout'}" if approval else ""
    return f"{event.task} reuses its result from {event.source_run}{approval_clause}"


def _format_base_updated_headline(event: ev.BaseUpdated) -> str:
    conflicted_ids = [task_id for task_id, rebased in event.tasks.items() if rebased.outcome == "conflicted"]
    conflicted_ids = [task_id for task_id in conflicted_ids if event.tasks[task_id].notes] or conflicted_ids
    conflict_clause = f"; {format_list(conflicted_ids)} must resolve a conflict" if conflicted_ids else ""
    if event.supersession:
        return f"the run was superseded by the push of {event.supersession.push.commit[:12]}{conflict_clause}"
    return f"{_get_actor_name(event)} updated the run; its base is {event.base[:12]}{conflict_clause}"


def _format_delivery_headline(event: ev.DeliveryUpdated) -> str:
    delivery, actor_clause = event.delivery, f" by {event.by}" if event.by else ""
    cause = format_list(delivery.conflicts) or delivery.merge_blocker
    return f"the delivery at {delivery.head[:12]} is {delivery.state}{actor_clause}{_format_reason_suffix(cause)}"


_HEADLINE_FORMATTERS: dict[type[ev.Event], Callable[[Any], str]] = {
    ev.RunStarted: lambda event: (
        f"{_get_actor_name(event)} started {event.run} ({event.plan.workflow.id}) from {event.plan.base[:12]}"
        + _format_reason_suffix(format_experiment_label(event))
    ),
    ev.RunRevised: lambda event: f"{_get_actor_name(event)} corrected the run; its base is {event.plan.base[:12]}",
    ev.BaseUpdated: _format_base_updated_headline,
    ev.SupersessionRequested: lambda event: f"{event.by or 'someone'} pushed {event.push.commit[:12]}",
    ev.DeliveryUpdated: _format_delivery_headline,
    ev.DeliveryRejected: lambda event: f"{_get_actor_name(event)} rejected the delivery",
    ev.RunContinued: _format_continued_headline,
    ev.RunCancelled: lambda event: f"{_get_actor_name(event)} cancelled the run",
    ev.RunEnded: lambda event: f"the run {event.status}",
    ev.SignalIgnored: lambda event: (
        f"{event.kind} by {event.by or 'someone'} changed nothing{_format_reason_suffix(event.reason)}"
    ),
    ev.SyncFailed: lambda event: f"a sync failed: {event.reason}" if event.reason else "a sync succeeded again",
    ev.TaskStalled: lambda event: f"{event.task} cannot go on: {event.reason}",
    ev.StageExpanded: lambda event: (
        f"{event.task} has {format_count(len(event.items), 'item')}"
        + f", and deletes the files of removed ones: {format_list(list(event.removed_paths))}"
        * bool(event.removed_paths)
    ),
    ev.UsageRecorded: lambda event: (
        f"{event.task} spent {format_cost(event.usage) or 'nothing'} in round {event.round}"
        + (f" on {event.model}" if event.model else "")
    ),
    ev.TranscriptStored: lambda event: f"a transcript of {event.task} is in {event.commit[:12]}",
    ev.DraftSaved: lambda event: f"the unfinished draft of {event.task} is kept",
    ev.TaskPaused: lambda event: f"{event.task} is paused: {event.reason}",
    ev.QuestionAnswered: lambda event: f"{_get_actor_name(event)} answered the question of {event.task}",
    ev.BranchPublished: lambda event: f"{event.branch} is at {event.head[:12]}",
    ev.ForgeItemLinked: lambda event: (
        f"{f'pull request for {event.branch}' if event.branch else 'tracking issue'}: {event.url}"
    ),
    ev.TaskBecameReady: lambda event: f"{event.task} is ready",
    ev.TaskResultReused: lambda event: (
        f"{event.task} keeps its result{', which is out of date' if event.outdated else ''}"
    ),
    ev.ResultImported: _format_imported_headline,
    ev.CacheUpdated: lambda event: "the cache is up to date",
    ev.PreviousRunResolved: lambda event: (
        f"the previous run is {event.previous.id}" if event.previous else "there is no previous run"
    ),
    ev.TaskSkipped: lambda event: f"{event.task} is skipped: {event.reason}",
    ev.TaskStarted: lambda event: f"{event.task} started{f' round {event.round}' if event.round > 1 else ''}",
    ev.TaskFinished: _format_finished_headline,
    ev.TaskFailed: _format_failed_headline,
    ev.TaskInterrupted: lambda event: f"{event.task} was interrupted: {event.reason}",
    ev.TaskMarkedInDoubt: lambda event: f"{event.task} is in doubt: {event.reason}",
    ev.TaskResolved: lambda event: f"{_get_actor_name(event)} marked {event.task} as done",
    ev.LoopEnded: lambda event: (
        f"the loop of {event.task} {'met its condition' if event.is_condition_met else 'reached its limit'}"
    ),
    ev.TaskSubmitted: lambda event: f"{event.task} went to its gate",
    ev.TaskAccepted: lambda event: f"{event.task} is done",
    ev.ReworkRequested: lambda event: (
        f"{format_list(event.tasks)} sent back {_RERUN_CAUSE_LABELS[event.cause]}{f' ({event.by})' if event.by else ''}"
    ),
    ev.ManualEditAdopted: lambda event: (
        f"an edit by {event.by or 'someone'} ({event.commit[:12]}) was adopted for {event.task or 'the run'}"
    ),
    ev.ManualEditReverted: lambda event: (
        f"commit {event.commit[:12]} was undone at {format_list(event.paths)}: {event.reason}"
    ),
    ev.GateProposed: _format_proposed_headline,
    ev.GateEdited: lambda event: f"{event.by or 'someone'} edited {event.gate} ({event.head[:12]})",
    ev.GateClosed: lambda event: f"the review of {event.gate} was closed: {event.reason}",
    ev.AgentReviewStarted: lambda event: f"an agent is reviewing {event.gate}",
    ev.AgentReviewStopped: lambda event: (
        f"the agent gave no verdict on {event.gate}{_format_reason_suffix(event.reason)}"
    ),
    ev.VoteCast: lambda event: f"{_get_actor_name(event)} voted for {event.gate} at {event.head[:12]}",
    ev.VoteWithdrawn: lambda event: f"the vote of {_get_actor_name(event)} for {event.gate} was withdrawn",
    ev.GateApproved: _format_approved_headline,
    ev.GateRejected: _format_rejected_headline,
    ev.GateDenied: _format_denied_headline,
    ev.GateEscalated: lambda event: f"{event.gate} was escalated to {event.role}",
    ev.TeamResolved: lambda event: (
        event.error or f"{event.team} has {format_list(event.members, limit=20) or 'nobody'}"
    ),
    ev.CodeOwnersResolved: lambda event: (
        event.error or f"the code owners of {event.gate} at {event.head[:12]} are known"
    ),
    ev.GateTimerAdjusted: lambda event: (
        f"a clock was wrong, so the timeout of {event.gate} counts from {format_timestamp(event.started_at)}"
    ),
}


def _iter_event_details(event: ev.AnyEvent) -> Iterator[str]:
    repeats_rejection = isinstance(event, ev.ReworkRequested) and event.cause == "rejection"
    if isinstance(event, ev.ActorEvent) and event.text and not repeats_rejection:
        yield _quote_text(event.text)
    yield from _iter_attempt_details(event)
    match event:
        case ev.RunStarted() | ev.RunRevised():
            yield from (f"{name} = {sanitize_line(format_value(value))}" for name, value in event.plan.params.items())
        case ev.BaseUpdated():
            yield from (_format_note(note) for rebased in event.tasks.values() for note in rebased.notes)
        case ev.GateRejected() | ev.DeliveryRejected():
            yield from map(_format_note, event.comments)
        case ev.ReworkRequested() if not repeats_rejection:
            yield from (_format_note(note) for note in event.notes if note.text != event.text)
        case ev.GateEdited():
            yield from event.problems
            yield from (_format_note(note) for notes in event.edit_conflicts.values() for note in notes)
        case ev.CodeOwnersResolved():
            for group in event.groups:
                paths = format_group_paths(group.paths, group.path_count, 5)
                yield sanitize_line(f"{paths}: {format_list(group.owners, 'or', 20) or 'no owner'}", 1000)
        case ev.GateApproved():
            yield from _iter_approved_details(event)


def _iter_attempt_details(event: ev.AnyEvent) -> Iterator[str]:
    match event:
        case ev.TaskBecameReady():
            yield from _iter_artifact_lines("input", event.inputs)
        case ev.TaskFinished():
            yield from _iter_finished_details(event)
        case ev.TaskFailed() if event.captured_output:
            yield _quote_text(get_output_tail(event.captured_output))
        case ev.ResultImported():
            yield from _iter_artifact_lines("output", event.outputs)
            if approval := event.approval:
                yield sanitize_line(f"approval: event {approval.seq} of {approval.run} {approval.url}")
        case ev.DraftSaved():
            yield from _iter_artifact_lines("output", event.draft)
        case ev.TaskPaused(question=Question() as question):
            yield _quote_text("\n".join(question.list_lines()))


def _iter_finished_details(event: ev.TaskFinished) -> Iterator[str]:
    yield from _iter_artifact_lines("output", event.outputs)
    if len(event.posts) > 1:
        yield from map(_format_post, event.posts)
    for answer in event.answers:
        yield f"note {answer.note}: {format_answer_outcome(answer)}{_format_reason_suffix(answer.text)}"
    yield from map(_format_note, event.edit_conflicts)
    if event.dropped:
        yield f"not kept: {format_list(event.dropped, limit=20)}"


def _iter_approved_details(event: ev.GateApproved) -> Iterator[str]:
    if len(event.votes) > 1:
        yield f"votes: {', '.join(event.votes)}"
    for task_id, outputs in event.outputs.items():
        yield from _iter_artifact_lines("output", outputs)
        yield from _iter_artifact_lines("input", event.inputs.get(task_id, {}))


def _iter_artifact_lines(label: str, artifacts: ArtifactMap) -> Iterator[str]:
    """Yield `label`, the abbreviated object id, the path and the artifact name for each path in `artifacts`."""
    for artifact, version in artifacts.items():
        for path, entry in version.items():
            yield f"{label:<6} {entry.rpartition(' ')[2][:12]} {sanitize_line(path)} ({artifact})"


def _format_note(note: Note) -> str:
    return f"{note.location}\n{_quote_text(note.text)}".lstrip("\n")


def _quote_text(text: str) -> str:
    return "> " + sanitize_text(text).strip().replace("\n", "\n> ")
