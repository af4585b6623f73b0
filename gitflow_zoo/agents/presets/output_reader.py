"""Reads the output of a running CLI, and passes its events to the conversation and the usage meter."""

from contextlib import suppress
from pathlib import Path

from gitflow_zoo.agents.presets.base import CallUsage, CliEvent, Diagnostic, FinalReport, Preset, ToolFinished
from gitflow_zoo.agents.presets.conversation import ConversationRecorder
from gitflow_zoo.agents.presets.line_buffer import LineBuffer
from gitflow_zoo.agents.presets.session_logs import SessionLogReader
from gitflow_zoo.agents.presets.usage_meter import UsageMeter
from gitflow_zoo.core.redaction import redact_secrets
from gitflow_zoo.execution.job import Job
from gitflow_zoo.execution.process import OutputCapture
from gitflow_zoo.spec.agent_config import Agent


class CliOutputReader:
    """The `OutputSink` of a preset. It redacts after parsing, because a short secret can match JSON syntax."""

    def __init__(self, job: Job, agent: Agent, preset: Preset, state_directory: Path) -> None:
        self._job, self._preset = job, preset
        self._line_buffer = LineBuffer()
        self._session_logs = SessionLogReader(state_directory)
        self._readable_capture = OutputCapture((), job.monitor.emit_output)
        self.stderr_capture = OutputCapture(job.secrets, lambda text: self._readable_capture.feed_bytes(text.encode()))
        self.conversation = ConversationRecorder(job.secrets, self._display_text)
        self.meter = UsageMeter(job, agent, preset.reports_cost)
        self.report: FinalReport | None = None
        self.is_budget_spent = False
        """Whether a tool call has ended with no budget left for the model call that follows it."""
        self.stderr = ""
        """The redacted end of standard error, once the reader is closed."""

    def feed_bytes(self, data: bytes) -> None:
        for line in self._line_buffer.split_lines(data):
            for event in self._parse_line(line):
                self._handle_event(event)

    def should_stop_cli(self) -> bool:
        # The session log can be ahead of the output, so the CLI may have finished by the time the budget is checked.
        return self.is_budget_spent and self.report is None

    def close(self) -> str:
        """Record the remaining usage, and return the end of the readable output."""
        self.feed_bytes(b"\n")
        self._read_session_logs()
        self.conversation.end_message(self.meter.model)
        self.conversation.attribute_usage(self.meter.record_remainder(self.report), self.meter.model)
        self.stderr = self.stderr_capture.close()
        return self._readable_capture.close()

    def _parse_line(self, line: bytes) -> list[CliEvent]:
        try:
            return list(self._preset.parse_output_line(line))
        except ValueError as error:  # Invalid JSON, an unexpected type or invalid UTF-8.
            if line.startswith(b"{"):
                return [Diagnostic(f"zoo ignored an event of {self._preset.title} that it cannot read: {error}")]
            return [Diagnostic(line.decode(errors="replace"))]

    def _handle_event(self, event: CliEvent) -> None:
        if isinstance(event, FinalReport):
            self.report = event
        elif isinstance(event, CallUsage):
            self.meter.update_call(event)
        else:
            self.conversation.add_event(event, self.meter.model)
        if isinstance(event, ToolFinished):
            self._read_session_logs()
            self.conversation.attribute_usage(self.meter.record_calls(), self.meter.model)
            self.is_budget_spent = self.is_budget_spent or not self._job.monitor.has_budget()

    def _read_session_logs(self) -> None:
        if parse_line := self._preset.parse_session_log_line:
            for line in self._session_logs.iter_new_lines():
                # The log's format is not a public interface. The final report covers the calls that are missed here.
                with suppress(ValueError):
                    for call in parse_line(line):
                        self.meter.update_call(call)

    def _display_text(self, text: str) -> None:
        self._readable_capture.feed_bytes(redact_secrets(text, self._job.secrets).encode())
