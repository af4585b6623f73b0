"""Prepares a conversation for the provider that receives it next."""

from collections.abc import Iterable

from msgspec.structs import replace

from gitflow_zoo.agents.providers.base import Message, MessagePart, ModelRequest, TextPart, ToolCall, ToolResult

CONTINUE_MESSAGE = Message("user", (TextPart("Continue."),))


def remove_foreign_payloads(request: ModelRequest, agent_name: str) -> ModelRequest:
    """Return `request` without the provider payloads that the models of agents other than `agent_name` wrote."""
    messages = []
    for index, message in enumerate(request.messages, 1):
        if message.agent_name in ("", agent_name):
            messages.append(message)
            continue
        if any(not isinstance(part, TextPart) or part.text.strip() for part in message.content):
            messages.append(replace(message, provider_payload=None))
        if index == len(request.messages):
            # Only the model that paused a turn can resume it.
            messages.append(CONTINUE_MESSAGE)
    return replace(request, messages=tuple(messages))


def count_content_characters(parts: Iterable[MessagePart]) -> int:
    """Return a lower bound of the bytes that `parts` take in a request."""
    character_count = 0
    for part in parts:
        if isinstance(part, ToolResult):
            character_count += count_content_characters(part.content)
        elif not isinstance(part, ToolCall):
            character_count += len(part.text if isinstance(part, TextPart) else part.base64_data)
    return character_count
