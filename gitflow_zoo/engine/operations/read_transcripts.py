"""Reads the transcripts of a task's attempts."""

import msgspec

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.rules.run_commands import find_task
from gitflow_zoo.core.transcripts import TRANSCRIPT_JSON_PATH, Transcript, TranscriptEntry
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.errors import Refused, ZooError
from gitflow_zoo.spec.parsing.decoding import decode_json


def read_transcripts(context: RunContext, task_name: str, round_number: int | None) -> list[Transcript]:
    """Return the transcripts of `task_name` and of its items, oldest first. Raise `Refused` if there are none."""
    state = context.state
    task = find_task(state, task_name)
    task_ids = {task.id, *(leaf.id for leaf in state.tasks.get_leaf_tasks(task))}
    events = [event for event in state.events if getattr(event, "task", None) in task_ids]
    commits = [event.commit for event in events if isinstance(event, ev.TranscriptStored)]
    if context.store.repo.origin_url and not all(map(context.objects.resolve_commit, commits)):
        context.run_repository.fetch_branches(context.transcript_store.branch_pattern, required=False)
    transcripts = []
    unrecorded_rounds: dict[str, int] = {}
    """The round of each task whose latest attempt has no stored transcript."""
    for event in events:
        if isinstance(event, ev.TaskStarted):
            unrecorded_rounds[event.task] = event.round
        elif isinstance(event, ev.TranscriptStored):
            unrecorded_rounds.pop(event.task, None)
            if round_number in (None, event.round):
                transcripts.append(_read_stored_transcript(context, event))
        elif isinstance(event, ev.TaskFailed | ev.TaskFinished) and event.task in unrecorded_rounds:
            transcripts += _build_failure_transcripts(event, unrecorded_rounds.pop(event.task))
    if selected := [transcript for transcript in transcripts if round_number in (None, transcript.round)]:
        return selected
    if round_number and round_number > (last_round := max(state.tasks[task_id].round for task_id in task_ids)):
        raise Refused(f"{task.id} has no round {round_number}. Its last round is {last_round}.")
    raise Refused(
        f"{task.id} has no transcript. One is stored when an agent's attempt ends or a command fails, "
        "unless zoo.yml has `transcripts: none`."
    )


def _read_stored_transcript(context: RunContext, event: ev.TranscriptStored) -> Transcript:
    trees = context.trees
    reason = "it was never pushed, or its branch was deleted"
    if context.objects.resolve_commit(event.commit):
        try:
            entry = trees.get_entry(trees.get_commit_tree(event.commit), TRANSCRIPT_JSON_PATH)
            return decode_json(trees.read_content(entry) if entry else b"", Transcript)
        except (ZooError, msgspec.DecodeError) as error:
            reason = f"it cannot be read ({error})"
    return Transcript(task=event.task, round=event.round, ended=event.time, status="unavailable", reason=reason)


def _build_failure_transcripts(event: ev.TaskFailed | ev.TaskFinished, round_number: int) -> list[Transcript]:
    """Return what the ledger itself holds about a failed attempt, or nothing if the attempt succeeded."""
    reason, output = (
        (event.reason, event.captured_output)
        if isinstance(event, ev.TaskFailed)
        else ("the loop's command failed", event.loop_failure_output)
    )
    if output is None:
        return []
    entries = (TranscriptEntry(kind="output", text=output),) if output else ()
    return [
        Transcript(
            task=event.task, round=round_number, ended=event.time, status="failed", reason=reason, entries=entries
        )
    ]
