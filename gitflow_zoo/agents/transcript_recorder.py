"""Records a conversation with a model as transcript entries."""

import hashlib
from collections.abc import Iterable

from gitflow_zoo.agents.providers.base import ContentPart, Message, ModelReply, TextPart, ToolCall, ToolResult
from gitflow_zoo.core.transcripts import TranscriptEntry


class TranscriptRecorder:
    """Collects `entries`. Unless `keep_external_results`, an external tool's result is only its size and hash."""

    def __init__(self, keep_external_results: bool = False) -> None:
        self.entries: list[TranscriptEntry] = []
        self._keep_external_results = keep_external_results

    def record_system_prompt(self, text: str, tool_names: Iterable[str]) -> None:
        self.entries.append(TranscriptEntry(kind="system", text=text))
        self.record_notice(f"Tools: {', '.join(tool_names)}")

    def record_notice(self, text: str) -> None:
        self.entries.append(TranscriptEntry(kind="notice", text=text))

    def record_user_message(self, message: Message) -> None:
        """Record the parts of `message` other than tool results, which are recorded as they arrive."""
        if parts := [part for part in message.content if not isinstance(part, ToolCall | ToolResult)]:
            self.entries.append(TranscriptEntry(kind="user", text=describe_content(parts)))

    def record_reply(self, reply: ModelReply) -> None:
        self.entries.append(
            TranscriptEntry(
                kind="assistant", text=reply.text, model=reply.model, usage=reply.usage, request_id=reply.request_id
            )
        )
        for call in reply.server_tool_calls:
            self.record_call(call)
        if reply.stop_reason == "max_tokens":
            self.record_notice("The reply was cut off at `max_tokens`.")

    def record_call(self, call: ToolCall) -> None:
        self.entries.append(TranscriptEntry(kind="tool_call", tool=call.name, arguments=call.arguments))

    def record_result(self, call: ToolCall, result: ToolResult, is_external: bool) -> None:
        text = describe_content(result.content)
        if is_external and not self._keep_external_results:
            text = _describe_omitted_data("not stored", text.encode())
        self.entries.append(TranscriptEntry(kind="tool_result", tool=call.name, text=text, is_error=result.is_error))


def describe_content(parts: Iterable[ContentPart]) -> str:
    """Return the text of `parts`, with the size and hash of each image and document."""
    return "\n".join(
        part.text
        if isinstance(part, TextPart)
        else _describe_omitted_data(f"{part.media_type} in base64", part.base64_data.encode())
        for part in parts
    )


def _describe_omitted_data(label: str, data: bytes) -> str:
    return f"[{label}: {len(data):,} bytes, sha256 {hashlib.sha256(data).hexdigest()}]"
