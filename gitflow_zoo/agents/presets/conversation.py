"""Turns a CLI's events into a transcript, readable output and the final message."""

from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from gitflow_zoo.agents.presets.base import AssistantText, Diagnostic, ToolFinished, ToolStarted
from gitflow_zoo.core.redaction import redact_secrets
from gitflow_zoo.core.transcripts import TranscriptEntry
from gitflow_zoo.core.values import Usage, format_as_text

MAX_DISPLAYED_LINE_CHARACTERS = 200
MAX_TRANSCRIPT_BYTES = 50_000_000
_SUBJECT_ARGUMENTS = ("command", "pattern", "file_path", "path", "query", "url", "description", "changes")
_TRUNCATION_NOTICE = TranscriptEntry(kind="notice", text="The transcript reached its size limit, and ends here.")


class ConversationRecorder:
    """`display_text` gets whole messages and lines, which it must redact."""

    def __init__(self, secrets: tuple[str, ...], display_text: Callable[[str], None]) -> None:
        self._secrets, self._display_text = secrets, display_text
        self._entries: list[TranscriptEntry] = []
        self._transcript_bytes = 0
        self._reply_index: int | None = None
        """The index of the last `assistant` entry."""
        self._text_fragments: list[str] = []
        self._tool_names: dict[str, str] = {}
        self._is_awaiting_reply = True
        self.final_message = ""
        """The last message, unless a tool call followed it."""
        self.last_error = ""

    def add_event(self, event: AssistantText | ToolStarted | ToolFinished | Diagnostic, model: str) -> None:
        if not (isinstance(event, AssistantText) and event.is_delta):
            self.end_message(model)
        match event:
            case AssistantText():
                self._text_fragments.append(event.text)
                if not event.is_delta:
                    self.end_message(model)
            case ToolStarted() if event.call_id not in self._tool_names:
                self._add_tool_call(event, model)
            case ToolFinished():
                name, self._is_awaiting_reply = self._tool_names.get(event.call_id, ""), True
                self._add_entry(
                    TranscriptEntry(kind="tool_result", tool=name, text=event.text, is_error=event.is_error)
                )
                if event.is_error:
                    self._display_first_line(f"[{name} failed] {event.text}")
            case Diagnostic():
                self.last_error = event.text if event.is_error else self.last_error
                self._add_entry(TranscriptEntry(kind="output", text=event.text, is_error=event.is_error))
                self._display_text(f"{event.text}\n")

    def end_message(self, model: str) -> None:
        """Complete the message whose fragments have been added, if there is one."""
        text, self._text_fragments = "".join(self._text_fragments).strip(), []
        if text:
            self.final_message = text
            self._add_reply(text, model)
            self._display_text(f"{text}\n")

    def attribute_usage(self, usage: Usage, model: str) -> None:
        """Add `usage` to the last reply, whose call was to `model`."""
        if usage == Usage():
            return
        if self._reply_index is None:
            self._add_reply("", model)
        if self._reply_index is not None:
            entry = self._entries[self._reply_index]
            self._entries[self._reply_index] = replace(entry, model=model, usage=(entry.usage or Usage()) + usage)

    def get_transcript(self, default_model: str) -> tuple[TranscriptEntry, ...]:
        return tuple(
            replace(entry, model=default_model) if entry.kind == "assistant" and not entry.model else entry
            for entry in self._entries
        )

    def _add_tool_call(self, event: ToolStarted, model: str) -> None:
        if self._is_awaiting_reply:  # A reply with no text still needs an entry for its model and usage.
            self._add_reply("", model)
        self._tool_names[event.call_id], self.final_message = event.name, ""
        self._add_entry(TranscriptEntry(kind="tool_call", tool=event.name, arguments=event.arguments))
        subject = next(filter(None, map(event.arguments.get, _SUBJECT_ARGUMENTS)), "")
        self._display_first_line(f"[{event.name}] {format_as_text(subject)}")

    def _add_reply(self, text: str, model: str) -> None:
        self._is_awaiting_reply = False
        if self._add_entry(TranscriptEntry(kind="assistant", text=text, model=model)):
            self._reply_index = len(self._entries) - 1

    def _add_entry(self, entry: TranscriptEntry) -> bool:
        """Append `entry` and return True, unless the transcript has reached `MAX_TRANSCRIPT_BYTES`."""
        if self._transcript_bytes > MAX_TRANSCRIPT_BYTES:
            return False
        self._transcript_bytes += len(msgspec.json.encode(entry))
        has_space = self._transcript_bytes <= MAX_TRANSCRIPT_BYTES
        self._entries.append(entry if has_space else _TRUNCATION_NOTICE)
        return has_space

    def _display_first_line(self, text: str) -> None:
        # Redaction comes first, because it would not recognize a truncated secret.
        first_line = redact_secrets(text, self._secrets).partition("\n")[0]
        self._display_text(f"{first_line[:MAX_DISPLAYED_LINE_CHARACTERS].rstrip()}\n")
