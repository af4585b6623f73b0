"""The JSON that the page loads for one task or gate: its notes, answers, diff, output and transcripts."""

from collections.abc import Iterator, Sequence
from typing import Any

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.rules.rejection_routing import resolve_producer_tasks
from gitflow_zoo.core.rules.run_commands import find_task
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.core.state.task_graph import Task
from gitflow_zoo.core.transcripts import Transcript
from gitflow_zoo.core.values import Note, NoteAnswer
from gitflow_zoo.forge.reading.diffs import list_paths_after_offset
from gitflow_zoo.server.path_lists import build_path_list_json
from gitflow_zoo.views.escaping import sanitize_text
from gitflow_zoo.views.event_log import format_answer_outcome
from gitflow_zoo.views.markdown.review_history import NoteKey, get_note_key
from gitflow_zoo.views.transcript_text import format_transcript
from gitflow_zoo.views.work_description import join_summaries

MAX_NOTE_COUNT = 100
MAX_ANSWER_COUNT = 10
"""For each note. A note on a `foreach` stage is answered by every item."""
MAX_DIFF_CHARACTER_COUNT = 200_000
MAX_TRANSCRIPT_COUNT = 20
MAX_TRANSCRIPT_CHARACTER_COUNT = 500_000


def build_task_details(state: State, task_name: str) -> dict[str, Any]:
    """Describe the task, stage or group `task_name`. Raise `Refused` if there is none."""
    task = find_task(state, task_name)
    leaf_tasks = state.tasks.get_leaf_tasks(task)
    producers = resolve_producer_tasks(state, leaf_tasks)
    notes = _list_notes(state, leaf_tasks)
    return {
        "summary": join_summaries(producers[0], producers[0].summary) if len(producers) == 1 else "",
        "notes": notes[:MAX_NOTE_COUNT],
        "notes_left_out": max(len(notes) - MAX_NOTE_COUNT, 0),
        "questions": [
            {"question": answered.question.text, "answer": answered.answer, "by": answered.by}
            for answered in task.answered_questions
        ],
    }


def _list_notes(state: State, tasks: list[Task]) -> list[dict[str, Any]]:
    """Return the notes on `tasks` with their answers, latest round first."""
    entries: dict[tuple[NoteKey, int], dict[str, Any]] = {}
    loop_events = (event for event in state.events if isinstance(event, ev.ReworkRequested) and event.cause == "loop")
    loop_note_keys = {get_note_key(note) for event in loop_events for note in event.notes}
    for task, note, answer in _iter_answered_notes(state, tasks):
        fields = {"text": note.text, "by": note.by, "location": note.location, "quote": note.quote, "round": note.round}
        fields["is_loop_feedback"] = is_loop_feedback = get_note_key(note) in loop_note_keys
        entry = entries.setdefault((get_note_key(note), note.round), fields | {"answers": [], "answers_left_out": 0})
        if answer is None or (is_loop_feedback and answer.outcome == "unanswered"):
            continue
        if len(entry["answers"]) < MAX_ANSWER_COUNT:
            entry["answers"].append(_build_answer_json(task, answer))
        else:
            entry["answers_left_out"] += 1
    return sorted(entries.values(), key=lambda entry: -entry["round"])


def _build_answer_json(task: Task, answer: NoteAnswer) -> dict[str, Any]:
    text = answer.text
    if answer.outcome == "unanswered" and answer.changed is not None:
        text = f"The content {'changed' if answer.changed else 'did not change'}."
    return {"task": task.id, "outcome": format_answer_outcome(answer), "text": text}


def _iter_answered_notes(state: State, tasks: list[Task]) -> Iterator[tuple[Task, Note, NoteAnswer | None]]:
    """Yield each note of `tasks`, and of the upstream tasks that their rejections went to, with its latest answer."""
    task_ids = dict.fromkeys(task.id for task in tasks)
    recipient_ids = dict(task_ids)
    answers: dict[tuple[str, int], NoteAnswer] = {}
    for event in state.events:
        if isinstance(event, ev.ReworkRequested) and not task_ids.keys().isdisjoint(event.origin):
            recipient_ids |= dict.fromkeys(event.tasks)
        elif isinstance(event, ev.TaskFinished):
            answers |= {(event.task, answer.note): answer for answer in event.answers}
    for task in filter(None, map(state.tasks.get, recipient_ids)):
        for number, note in enumerate(task.notes, 1):
            yield task, note, answers.get((task.id, number))


def build_diff_json(diff: str) -> dict[str, Any]:
    """Return the start of `diff`, and the paths of the files whose changes are not entirely in it."""
    truncated_paths = list_paths_after_offset(diff, MAX_DIFF_CHARACTER_COUNT)
    return {"diff": diff[:MAX_DIFF_CHARACTER_COUNT], "truncated": build_path_list_json(truncated_paths)}


def build_output_json(transcripts: Sequence[Transcript]) -> dict[str, Any]:
    """Return the program output in the last of `transcripts`."""
    entries = transcripts[-1].entries
    return {"text": sanitize_text("".join(entry.text for entry in entries if entry.kind == "output")).rstrip()}


def build_transcripts_json(transcripts: Sequence[Transcript]) -> dict[str, Any]:
    """Return the text of the newest `transcripts`, as `zoo transcript` prints it."""
    parts = (format_transcript(transcript).partition("\n") for transcript in transcripts[-MAX_TRANSCRIPT_COUNT:])
    return {
        "transcripts": [
            {
                "heading": heading.removeprefix("== "),
                "text": text[-MAX_TRANSCRIPT_CHARACTER_COUNT:].strip("\n"),
                "cut": len(text) > MAX_TRANSCRIPT_CHARACTER_COUNT,
            }
            for heading, _, text in parts
        ],
        "left_out": max(len(transcripts) - MAX_TRANSCRIPT_COUNT, 0),
    }
