"""Live progress on standard error: one line per event, and the output of the tasks."""

import os
import threading
from datetime import datetime, timedelta

from gitflow_zoo.cli import console
from gitflow_zoo.core import events as ev
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.engine.listener import Listener
from gitflow_zoo.views.escaping import format_workflow_command, sanitize_line, sanitize_text
from gitflow_zoo.views.event_log import format_event_headline, format_note_answers
from gitflow_zoo.views.formatting import format_cost, format_duration, format_list
from gitflow_zoo.views.terminal import DIM, STATUS_SYMBOLS, colorize_text

_ATTEMPT_END_EVENTS = (ev.TaskFinished, ev.TaskFailed, ev.TaskInterrupted, ev.TaskMarkedInDoubt, ev.TaskPaused)
_ROUTINE_EVENTS = (ev.TaskStarted, ev.TaskFinished, ev.TaskSkipped, ev.TaskResultReused, ev.ResultImported)
_SUPPRESSED_EVENTS = (
    ev.TaskStalled,
    ev.TaskBecameReady,
    ev.TaskSubmitted,
    ev.TaskAccepted,
    ev.UsageRecorded,
    ev.TranscriptStored,
    ev.DraftSaved,
    ev.BranchPublished,
    ev.DeliveryUpdated,
    ev.GateProposed,
    ev.RunEnded,
    ev.CacheUpdated,
)
_STATUS_BY_EVENT_TYPE: dict[type[ev.Event], str] = {
    ev.TaskStarted: "running",
    ev.TaskFinished: "done",
    ev.GateApproved: "done",
    ev.ResultImported: "done",
    ev.TaskFailed: "failed",
    ev.GateDenied: "failed",
    ev.TaskSkipped: "skipped",
    ev.TaskPaused: "waiting",
    ev.TaskMarkedInDoubt: "in_doubt",
}
_MAX_LISTED_TASK_COUNT = 100
"""In a run with more tasks, routine events are counted instead of listed."""
_MAX_PARTIAL_LINE_CHARACTER_COUNT = 8192


class ProgressPrinter(Listener):
    """Print events and task output to a terminal.

    The output of a single running task is streamed as it arrives. The output of parallel tasks is line-buffered, and
    each line is prefixed with its task id.
    """

    def __init__(self) -> None:
        self.run_id: str | None = None
        self.in_doubt_task_id: str | None = None
        self._lock = threading.Lock()
        self._start_time_by_task: dict[str, datetime] = {}
        self._partial_line_by_task: dict[str, str] = {}
        self._open_line_task: str | None = None
        """The task whose last printed line is not yet terminated by a newline."""
        self._last_count_time: datetime | None = None

    def event(self, state: State, event: ev.AnyEvent) -> None:
        self.run_id = state.run
        if isinstance(event, ev.TaskMarkedInDoubt):
            self.in_doubt_task_id = event.task
        if _should_suppress_event(state, event):
            return
        with self._lock:
            start_time = None
            if isinstance(event, ev.TaskStarted):
                self._start_time_by_task[event.task] = event.time
            elif isinstance(event, _ATTEMPT_END_EVENTS):
                start_time = self._start_time_by_task.pop(event.task, None)
                self._flush_task_output(event.task)
            if isinstance(event, _ROUTINE_EVENTS) and len(state.tasks.by_id) > _MAX_LISTED_TASK_COUNT:
                self._print_finished_count(state, event.time)
            else:
                self._print_status_line(_format_progress_line(state, event, start_time))

    def output(self, task: str, text: str) -> None:
        with self._lock:
            self._handle_output(task, text)

    def notice(self, text: str) -> None:
        with self._lock:
            self._print_status_line(f"{colorize_text(*STATUS_SYMBOLS['waiting'])} {console.format_cli_message(text)}")

    def close(self) -> None:
        """Flush partial lines and, if any event was received, print a blank line."""
        with self._lock:
            for task in list(self._partial_line_by_task):
                self._flush_task_output(task)
            self._end_open_line()
            if self.run_id:
                console.print_stderr("")

    def _print_finished_count(self, state: State, now: datetime) -> None:
        """Print the number of finished tasks, at most once per second."""
        if self._last_count_time is None or now - self._last_count_time >= timedelta(seconds=1):
            self._last_count_time = now
            status_counts = state.tasks.status_counts
            finished_count = status_counts.total() - status_counts["pending"] - status_counts["running"]
            symbol = colorize_text(*STATUS_SYMBOLS["running"])
            self._print_status_line(f"{symbol} {finished_count:,} of {status_counts.total():,} tasks finished")

    def _print_status_line(self, text: str) -> None:
        self._end_open_line()
        console.print_stderr(text)

    def _end_open_line(self) -> None:
        if self._open_line_task:
            console.print_stderr("")
            self._open_line_task = None

    def _handle_output(self, task: str, text: str) -> None:
        text = self._partial_line_by_task.pop(task, "") + text
        is_only_task = len(self._start_time_by_task) <= 1 and len(self._partial_line_by_task) == 0
        should_print_partial_line = is_only_task or len(text) > _MAX_PARTIAL_LINE_CHARACTER_COUNT
        # A trailing CR stays buffered because it may be the first half of a CRLF.
        split_index = len(text.removesuffix("\r")) if should_print_partial_line else text.rfind("\n") + 1
        if text[split_index:]:
            self._partial_line_by_task[task] = text[split_index:]
        self._print_task_output(task, text[:split_index], show_task_id=not is_only_task)

    def _print_task_output(self, task: str, text: str, show_task_id: bool) -> None:
        if not (text := sanitize_text(text)):
            return
        if self._open_line_task != task:
            self._end_open_line()
        prefix = colorize_text(f"  {sanitize_line(task, 40)} │ " if show_task_id else "  │ ", DIM)
        ends_with_newline = text.endswith("\n")
        body = text.removesuffix("\n").replace("\n", "\n" + prefix)
        console.print_stderr(("" if self._open_line_task else prefix) + body, end="\n" if ends_with_newline else "")
        self._open_line_task = None if ends_with_newline else task

    def _flush_task_output(self, task: str) -> None:
        partial_line = self._partial_line_by_task.pop(task, "")
        self._print_task_output(task, partial_line, show_task_id=bool(self._start_time_by_task))


class ActionsProgressPrinter(ProgressPrinter):
    """Print each task's output as a collapsed GitHub Actions log group, with workflow commands disabled inside it.

    Groups cannot interleave, so one task streams at a time and all other output is buffered.
    """

    _MAX_BUFFERED_CHARACTER_COUNT = 1_000_000

    def __init__(self) -> None:
        super().__init__()
        self._stop_commands_token = os.urandom(16).hex()
        self._streaming_task: str | None = None
        self._buffered_output_by_task: dict[str, list[str]] = {}
        self._buffered_character_count = 0
        self._buffered_status_lines: list[str] = []

    def close(self) -> None:
        with self._lock:
            self._flush_buffers()

    def _print_status_line(self, text: str) -> None:
        if self._streaming_task:
            self._buffered_status_lines.append(text)
        else:
            console.print_stderr(text)

    def _handle_output(self, task: str, text: str) -> None:
        if self._streaming_task in (None, task):
            self._write_to_group(task, text)
            return
        self._buffered_output_by_task.setdefault(task, []).append(text)
        self._buffered_character_count += len(text)
        if self._buffered_character_count > self._MAX_BUFFERED_CHARACTER_COUNT:
            self._flush_buffers()

    def _flush_task_output(self, task: str) -> None:
        if self._streaming_task == task:
            self._flush_buffers()

    def _write_to_group(self, task: str, text: str) -> None:
        if not self._streaming_task:
            group_command = format_workflow_command("group", task)
            console.write_stderr_raw(f"{group_command}\n::stop-commands::{self._stop_commands_token}\n")
            self._streaming_task = task
        if text := sanitize_text(text):
            console.write_stderr_raw(text)
            self._open_line_task = None if text.endswith("\n") else task

    def _end_group(self) -> None:
        if self._streaming_task:
            self._end_open_line()
            console.write_stderr_raw(f"::{self._stop_commands_token}::\n::endgroup::\n")
            self._streaming_task = None

    def _flush_buffers(self) -> None:
        self._end_group()
        for task, chunks in self._buffered_output_by_task.items():
            self._write_to_group(task, "".join(chunks))
            self._end_group()
        for line in self._buffered_status_lines:
            console.print_stderr(line)
        self._buffered_output_by_task, self._buffered_character_count, self._buffered_status_lines = {}, 0, []


def _should_suppress_event(state: State, event: ev.AnyEvent) -> bool:
    """Return True if `event` is internal bookkeeping, or repeats what an adjacent progress line reports."""
    match event:
        case ev.SignalIgnored():
            return not event.reason
        case ev.VoteCast():
            return event.requests_release and state.get_gate_rules(event.gate.partition("/")[0]).quorum == 1
        case ev.TaskStarted() | ev.TaskFinished():
            return state.get_stage(state.tasks[event.task]).kind in ("gate", "human")
        case ev.ReworkRequested():
            return event.cause == "rejection"
    return isinstance(event, _SUPPRESSED_EVENTS)


def _format_progress_line(state: State, event: ev.AnyEvent, start_time: datetime | None) -> str:
    has_loop_failure = isinstance(event, ev.TaskFinished) and event.loop_failure_output is not None
    status = "failed" if has_loop_failure else _STATUS_BY_EVENT_TYPE.get(type(event), "pending")
    headline = f"{colorize_text(*STATUS_SYMBOLS[status])} {format_event_headline(event)}"
    if not isinstance(event, ev.TaskFinished):
        return headline
    task = state.tasks[event.task]
    cost = format_cost(task.usage)
    details = (
        format_duration((event.time - start_time).total_seconds()) if start_time else "",
        cost and cost + " in total" * (task.round > 1),
    )
    lines = [f"{headline}  {colorize_text(' · '.join(filter(None, details)), DIM)}"]
    # Only agents are expected to answer review notes.
    answers = [
        answer for answer in event.answers if answer.outcome != "unanswered" or state.get_stage(task).kind == "agent"
    ]
    lines += [f"  {sanitize_line(line)}" for line in format_note_answers(task.notes, answers)]
    lines += [
        f"  an edit of {sanitize_line(note.path or 'it')} conflicts, and is left out" for note in event.edit_conflicts
    ]
    if event.dropped and event.outputs:
        lines.append(f"  not kept, as they are ignored or are not outputs: {sanitize_line(format_list(event.dropped))}")
    return "\n".join(lines)
