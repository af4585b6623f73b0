"""Encodes a `ModelRequest` in the wire format of the Messages API."""

import re

from gitflow_zoo.agents.providers.base import (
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
from gitflow_zoo.spec.agent_config import Agent

EPHEMERAL_CACHE_CONTROL = {"type": "ephemeral"}
SERVER_TOOL_LIMITS: dict[str, JsonObject] = {
    "web_search": {"max_uses": 10},
    "web_fetch": {"max_uses": 10, "max_content_tokens": 50_000},
}
"""By capability. The API runs these within one call, where the budget is not checked, so their use is capped."""
CLOUD_SERVER_TOOL_TYPES = {"web_search": "web_search_20250305", "web_fetch": "web_fetch_20250910"}
"""Vertex, and Foundry deployments that Azure hosts, have only the basic versions."""
PROGRESS_UPDATES_BETA = "thinking-display-updates-2026-08-18"
_PROGRESS_UPDATE_MODEL_PATTERN = re.compile(r"claude-(fable-5|mythos-5-[12]|opus-5-5|sonnet-5-5)")


def has_progress_updates(model: str) -> bool:
    """Return True if `model` writes its text before a tool call as a thinking block, which is empty by default."""
    return bool(_PROGRESS_UPDATE_MODEL_PATTERN.search(model))


def encode_request(request: ModelRequest, agent: Agent, max_tokens: int) -> JsonObject:
    """Return the arguments of the SDK's `messages.create`, except for `stream`."""
    messages = [_encode_message(message) for message in request.messages]
    body: JsonObject = {
        "model": agent.model,
        "max_tokens": max_tokens,
        "system": [_encode_part(TextPart(request.system_prompt))],
        "messages": messages,
    }
    if agent.provider != "bedrock":
        body["cache_control"] = EPHEMERAL_CACHE_CONTROL
    elif messages[-1]["role"] == "user":
        # Bedrock refuses the top-level field, which stands for this breakpoint.
        messages[-1]["content"][-1]["cache_control"] = EPHEMERAL_CACHE_CONTROL
    if tools := _encode_tools(request, agent):
        body["tools"] = tools
    if agent.effort:
        body["output_config"] = {"effort": agent.effort}
    if has_progress_updates(agent.model):
        body["thinking"] = {"type": "adaptive", "display": "updates"}
        body["extra_headers"] = {"anthropic-beta": PROGRESS_UPDATES_BETA}
    return body


def _encode_tools(request: ModelRequest, agent: Agent) -> list[JsonObject]:
    tools: list[JsonObject] = [
        {"name": tool.name, "description": tool.description, "input_schema": tool.input_schema}
        for tool in request.tools
    ]
    for name in agent.provider_profile.web_capabilities:
        if name in request.capabilities:
            latest_version = {"type": f"{name}_20260318", "allowed_callers": ["direct"]}
            version = latest_version if agent.provider == "anthropic" else {"type": CLOUD_SERVER_TOOL_TYPES[name]}
            tools.append({"name": name, **version, **SERVER_TOOL_LIMITS[name]})
    return tools


def _encode_message(message: Message) -> JsonObject:
    if message.provider_payload is not None:
        # The API requires thinking blocks, server tool blocks and citations unmodified and in their original order.
        return {"role": message.role, "content": message.provider_payload}
    blocks = [_encode_part(part) for part in message.content]
    if message.shared_part_count:
        blocks[message.shared_part_count - 1]["cache_control"] = EPHEMERAL_CACHE_CONTROL
    return {"role": message.role, "content": [block for block in blocks if not is_blank_text(block)]}


def is_blank_text(block: JsonObject) -> bool:
    """Return True for a text block that the API would refuse."""
    return block["type"] == "text" and not block["text"].strip()


def _encode_part(part: MessagePart) -> JsonObject:
    match part:
        case TextPart():
            return {"type": "text", "text": part.text}
        case ImagePart() | DocumentPart():
            source = {"type": "base64", "media_type": part.media_type, "data": part.base64_data}
            return {"type": "image" if isinstance(part, ImagePart) else "document", "source": source}
        case ToolCall():
            return {"type": "tool_use", "id": _encode_call_id(part.id), "name": part.name, "input": part.arguments}
        case ToolResult():
            block: JsonObject = {"type": "tool_result", "tool_use_id": _encode_call_id(part.call_id)}
            if part.is_error:
                block["is_error"] = True
            return block | {"content": [item for item in map(_encode_part, part.content) if not is_blank_text(item)]}


def _encode_call_id(call_id: str) -> str:
    """Return `call_id` with only the characters that the API allows. It may come from another provider."""
    return re.sub(r"[^a-zA-Z0-9_-]", "_", call_id)
