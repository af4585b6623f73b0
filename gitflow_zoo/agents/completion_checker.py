"""Decides whether the built-in agent has completed its task, and otherwise produces feedback for the model."""

from collections import Counter

from gitflow_zoo.agents.loop import Turn
from gitflow_zoo.agents.providers.base import JsonObject
from gitflow_zoo.agents.tools.outputs import OutputTools
from gitflow_zoo.agents.tools.path_policy import get_single_file_path, walk_workspace_files
from gitflow_zoo.errors import TaskError
from gitflow_zoo.execution.job import Job
from gitflow_zoo.execution.review_notes import ANSWERS_EXAMPLE

MAX_REPEATED_FAILURE_COUNT = 3
"""The task fails when the same error has occurred this many times."""
MAX_REPORTED_ERROR_COUNT = 30
NOTHING_WRITTEN_MESSAGE = "nothing was written"


class CompletionChecker:
    """Tracks the progress of one attempt across its turns."""

    def __init__(self, job: Job, output_tools: OutputTools) -> None:
        self._job, self._output_tools = job, output_tools
        self._feedback_counts = Counter[str]()
        self._last_failures: list[tuple[str, JsonObject, str]] = []
        self._repetition_count = 0
        self._has_requested_answers = False
        self._last_write_count = 0
        self._initial_output_stats = self._stat_output_files() if job.can_run_programs else None
        # Valid outputs do not show that a directory is complete, or that the model has run all its checks.
        self._requires_end_of_turn = (
            "shell" in job.stage.requires or not job.outputs or not all(map(get_single_file_path, job.outputs.values()))
        )

    def evaluate_turn(self, turn: Turn) -> str | None:
        """Return None if the task is complete, or else feedback. Raise `TaskError` if the model repeats an error."""
        self._record_failed_calls(turn)
        has_failed_call = any(result.is_error for result in turn.results)
        if not turn.is_whole:
            self._output_tools.last_report = None if has_failed_call else self._output_tools.last_report
            return ""
        return (
            self._check_after_tool_calls(has_failed_call=has_failed_call) if turn.results else self._check_completion()
        )

    def _record_failed_calls(self, turn: Turn) -> None:
        """Raise `TaskError` if the same calls, and no others, have failed alike in several consecutive turns."""
        failures = [
            (call.name, call.arguments, result.text)
            for call, result in zip(turn.calls, turn.results, strict=True)
            if result.is_error
        ]
        failures = failures if len(failures) == len(turn.calls) else []
        self._repetition_count = self._repetition_count + 1 if failures == self._last_failures else 1
        self._last_failures = failures
        if failures and self._repetition_count >= MAX_REPEATED_FAILURE_COUNT:
            message = "; ".join(error.partition("\n")[0][:300] for _, _, error in failures[:3])
            raise TaskError(
                f"the model's tool calls kept failing: {message} Make the prompt more specific or use another model"
            )

    def _check_after_tool_calls(self, *, has_failed_call: bool) -> str | None:
        output_tools = self._output_tools
        has_new_writes = output_tools.write_count > self._last_write_count
        self._last_write_count = output_tools.write_count
        has_written_all_outputs = output_tools.written_artifacts == self._job.outputs.keys()
        if has_failed_call:
            output_tools.last_report = None  # The model wrote the report assuming that every call would succeed.
        if has_failed_call or self._requires_end_of_turn or not (has_new_writes or output_tools.last_report):
            return ""
        # An existing draft is valid from the start, so only the model can tell when the revision is complete.
        if (self._job.is_revision or self._job.edits_input) and not (
            has_written_all_outputs or output_tools.last_report
        ):
            return ""
        return self._check_completion()

    def _check_completion(self) -> str | None:
        """Return None if the outputs and answers are complete, or else feedback that lists what remains."""
        if errors := self._job.monitor.validate_outputs():
            return self._record_feedback(errors[:MAX_REPORTED_ERROR_COUNT], "Fix this with your tools.")
        if self._is_change_missing():
            alternative = "decline each open note with a reason" if self._output_tools.answers else "set `unchanged`"
            return self._record_feedback(
                [NOTHING_WRITTEN_MESSAGE], f"Make the changes with your tools, or call `report` and {alternative}."
            )
        unanswered_numbers = [
            str(answer.note) for answer in self._output_tools.answers if answer.outcome == "unanswered"
        ]
        if unanswered_numbers and not self._has_requested_answers:
            self._has_requested_answers, self._output_tools.last_report = True, None
            return (
                f"These open notes have no answer: {', '.join(unanswered_numbers)}. Deal with them, and call `report` "
                f"with `answers` like this: {ANSWERS_EXAMPLE}"
            )
        return None

    def _record_feedback(self, errors: list[str], remedy: str) -> str:
        """Return the feedback for `errors`, or raise `TaskError` if they have occurred too often."""
        message = "; ".join(errors)
        self._feedback_counts[message] += 1
        if self._feedback_counts[message] >= MAX_REPEATED_FAILURE_COUNT:
            raise TaskError(
                f"the model did not write valid outputs: {message}; make the prompt more specific or use another model"
            )
        return "\n".join(["The outputs are not ready:", *(f"- {error}" for error in errors), remedy])

    def _is_change_missing(self) -> bool:
        """Return True if the model changed no output, and neither declined every note nor reported `unchanged`."""
        output_tools = self._output_tools
        if output_tools.write_count or self._job.is_resumed or not self._job.outputs:
            return False
        if self._initial_output_stats is not None and self._initial_output_stats != self._stat_output_files():
            return False
        if answers := output_tools.answers:
            return any(answer.outcome != "declined" for answer in answers)
        return not (output_tools.last_report and output_tools.last_report.unchanged)

    def _stat_output_files(self) -> dict[str, tuple[int, int, int]]:
        paths = (path for binding in self._job.outputs.values() for path in binding.paths)
        stats = (
            (file_path, (self._job.workspace / file_path).stat())
            for path in paths
            for file_path in walk_workspace_files(self._job, path)
        )
        return {file_path: (stat.st_ino, stat.st_size, stat.st_ctime_ns) for file_path, stat in stats}
