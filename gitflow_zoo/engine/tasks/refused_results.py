"""Removes the results that push protection refuses from the unpushed part of the ledger, and fails their tasks."""

from collections.abc import Sequence

from msgspec.structs import replace

from gitflow_zoo.core import events as ev
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.journal import iter_result_events
from gitflow_zoo.engine.tasks.lifecycle import TaskLifecycle
from gitflow_zoo.git.push_refusal import DetectedSecret
from gitflow_zoo.storage.refused_content import RefusedContent

_AttemptEvent = (
    ev.TaskFinished | ev.TaskFailed | ev.TaskPaused | ev.TaskInterrupted | ev.TaskMarkedInDoubt | ev.DraftSaved
)


def remove_refused_results(context: RunContext, lifecycle: TaskLifecycle, secrets: Sequence[DetectedSecret]) -> bool:
    """Rewind the journal to before the first result that has one of `secrets`, and record the later attempts again.

    The rules derive all other events again, and signals are read again. Return False if no result has a secret.
    """
    journal, content = context.journal, RefusedContent(context.trees, secrets)
    original_events = context.state.events
    pushed_seq = journal.read_pushed_state().seq
    events = [*original_events[:pushed_seq], *map(content.replace_event, original_events[pushed_seq:])]
    first_index = next((old.seq - 1 for old, new in zip(original_events, events, strict=True) if old != new), None)
    if first_index is None:
        return False
    journal.rewind_unpushed_events(first_index)
    recorded_seqs = _record_attempts(context, lifecycle, events[first_index:])
    journal.orphaned_events += (
        event for event in iter_result_events(events, first_index) if event.seq not in recorded_seqs
    )
    journal.save_events(durable=False)
    return True


def _record_attempts(context: RunContext, lifecycle: TaskLifecycle, events: Sequence[ev.AnyEvent]) -> set[int]:
    """Record the usage in `events`, and the attempts that depend on no discarded event. Return their former `seq`."""
    recorded_seqs = set()
    outdated_task_ids = set()
    may_have_new_inputs = False
    for event in events:
        task = context.state.tasks.get(getattr(event, "task", ""))
        if isinstance(event, ev.UsageRecorded | ev.TranscriptStored):
            is_valid = True
        elif isinstance(event, ev.TaskStarted):
            is_due = task is not None and task.phase == "due" and task.next_round == event.round
            if not (is_valid := is_due and not may_have_new_inputs):
                outdated_task_ids.add(event.task)
        elif isinstance(event, _AttemptEvent):
            is_valid = task is not None and task.phase == "working" and task.id not in outdated_task_ids
        else:
            is_valid = False
            may_have_new_inputs |= isinstance(event, ev.ActorEvent)
        if not is_valid:
            continue
        recorded_seqs.add(event.seq)
        if task and isinstance(event, ev.TaskFinished):
            lifecycle.finish_task(task, event)
        else:
            context.journal.record_event(replace(event))
    return recorded_seqs
