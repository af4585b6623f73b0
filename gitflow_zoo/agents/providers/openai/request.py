"""Encodes a `ModelRequest` in the wire format of the Chat Completions API."""

import itertools
import json
from collections.abc import Iterator, Sequence

from gitflow_zoo.agents.providers.base import (
    ContentPart,
    DocumentPart,
    ImagePart,
    JsonObject,
    Message,
    MessagePart,
    ModelRequest,
    TextPart,
    ToolCall,
    ToolResult,
)
from gitflow_zoo.agents.providers.pricing import find_listed_model
from gitflow_zoo.spec.agent_config import Agent


def encode_request(request: ModelRequest, agent: Agent) -> JsonObject:
    """Return the request body, except for `stream`. Without `agent.max_tokens`, the server applies its own limit."""
    messages = [{"role": "system", "content": request.system_prompt}]
    # Some chat templates refuse two user messages in a row.
    for role, group in itertools.groupby(request.messages, lambda message: message.role):
        if role == "assistant":
            messages += map(_encode_assistant_message, group)
        else:
            messages += _encode_user_parts([part for message in group for part in message.content])
    body: JsonObject = {"model": agent.model, "messages": messages, "stream_options": {"include_usage": True}}
    if request.tools:
        body["tools"] = [
            {
                "type": "function",
                "function": {"name": tool.name, "description": tool.description, "parameters": tool.input_schema},
            }
            for tool in request.tools
        ]
    if agent.effort:
        body["reasoning_effort"] = agent.effort
    if agent.max_tokens:
        # OpenAI's reasoning models refuse the older name, and some compatible servers ignore the newer one.
        body["max_completion_tokens" if _is_openai_model(agent) else "max_tokens"] = agent.max_tokens
    return body


def encode_assistant_parts(parts: Sequence[MessagePart]) -> JsonObject:
    text = "".join(part.text for part in parts if isinstance(part, TextPart))
    calls = [
        {
            "id": part.id,
            "type": "function",
            "function": {"name": part.name, "arguments": json.dumps(part.arguments, ensure_ascii=False)},
        }
        for part in parts
        if isinstance(part, ToolCall)
    ]
    return {"role": "assistant", "content": text or None} | ({"tool_calls": calls} if calls else {})


def _is_openai_model(agent: Agent) -> bool:
    if not agent.is_self_hosted:
        return True
    listing = find_listed_model(agent)
    return listing is not None and listing.provider.id in ("openai", "azure")


def _encode_assistant_message(message: Message) -> JsonObject:
    payload = message.provider_payload
    return payload if isinstance(payload, dict) else encode_assistant_parts(message.content)


def _encode_user_parts(parts: Sequence[MessagePart]) -> Iterator[JsonObject]:
    """Yield a tool message for each result, then one user message. A tool message can hold only text."""
    user_parts: list[ContentPart] = []
    for part in parts:
        if isinstance(part, ToolResult):
            lines = ["Error:"] * part.is_error + [part.text]
            if attachments := [item for item in part.content if not isinstance(item, TextPart)]:
                lines.append("The file is attached to the next message.")
                user_parts += [TextPart(f"The result of the tool call {part.call_id}:"), *attachments]
            yield {"role": "tool", "tool_call_id": part.call_id, "content": "\n".join(filter(None, lines))}
        elif not isinstance(part, ToolCall):
            user_parts.append(part)
    texts = [part.text for part in user_parts if isinstance(part, TextPart)]
    if len(texts) < len(user_parts):
        yield {"role": "user", "content": [_encode_content_part(part) for part in user_parts]}
    elif texts:
        # Every server accepts a string, but not every server accepts a list of parts.
        yield {"role": "user", "content": "\n\n".join(texts)}


def _encode_content_part(part: ContentPart) -> JsonObject:
    match part:
        case TextPart():
            return {"type": "text", "text": part.text}
        case ImagePart():
            return {"type": "image_url", "image_url": {"url": _build_data_url(part)}}
        case DocumentPart():
            return {"type": "file", "file": {"filename": "document.pdf", "file_data": _build_data_url(part)}}


def _build_data_url(part: ImagePart | DocumentPart) -> str:
    return f"data:{part.media_type};base64,{part.base64_data}"
