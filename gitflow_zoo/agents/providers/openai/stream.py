"""Accumulates the chunks of the Chat Completions API into a `ModelReply` and its usage."""

import json
import os
from collections import defaultdict

from msgspec import Struct

from gitflow_zoo.agents.providers.base import (
    JsonObject,
    Message,
    MessagePart,
    ModelReply,
    StopReason,
    TextPart,
    ToolCall,
)
from gitflow_zoo.agents.providers.openai.request import encode_assistant_parts
from gitflow_zoo.agents.providers.pricing import CHARACTERS_PER_TOKEN, price_usage
from gitflow_zoo.agents.providers.tool_arguments import describe_truncated_call, parse_tool_arguments
from gitflow_zoo.core.values import Usage
from gitflow_zoo.spec.agent_config import Agent

ESTIMATED_ATTACHMENT_TOKENS = 1_500
STOP_REASONS: dict[str | None, StopReason] = {
    "stop": "end_turn",
    "tool_calls": "tool_calls",
    "length": "max_tokens",
    "content_filter": "refusal",
}


class _PartialCall(Struct):
    id: str
    index: int | None
    name: str = ""
    argument_fragments: list[str] = []
    extra_content: object = None
    """Gemini's signature for the call, which the next request must repeat."""


class StreamAccumulator:
    """The state of one streamed reply to the request `body`."""

    def __init__(self, agent: Agent, body: JsonObject) -> None:
        self._agent, self._body = agent, body
        self.has_started = False
        self.finish_reason: str | None = None
        self._fragments_by_field: defaultdict[str, list[str]] = defaultdict(list)
        self._calls: list[_PartialCall] = []
        self._usage_counts: JsonObject = {}

    @property
    def has_finished(self) -> bool:
        return self.finish_reason is not None

    def apply_event(self, event: JsonObject) -> str:
        """Apply `event`, and return the displayable text that it adds."""
        self._usage_counts = event.get("usage") or self._usage_counts
        if not event.get("choices"):
            return ""
        self.has_started = True
        choice = event["choices"][0]
        self.finish_reason = choice.get("finish_reason") or self.finish_reason
        delta = choice.get("delta") or {}
        for field in "content", "refusal", "reasoning_content":
            if isinstance(fragment := delta.get(field), str):
                self._fragments_by_field[field].append(fragment)
        for call_delta in delta.get("tool_calls") or ():
            self._apply_call_delta(call_delta)
        return delta["content"] if isinstance(delta.get("content"), str) else ""

    def build_reply(self) -> ModelReply:
        """Return the reply of a stream that has reported its finish reason."""
        text, refusal = self._join_fragments("content"), self._join_fragments("refusal")
        stop_reason = "refusal" if refusal else STOP_REASONS.get(self.finish_reason, "unknown")
        stop_detail = str(self.finish_reason) if stop_reason == "unknown" else refusal
        parts: tuple[MessagePart, ...] = (TextPart(text),) if text.strip() else ()
        parts += tuple(map(self._decode_call, self._calls))
        payload = encode_assistant_parts(parts)
        if reasoning := self._join_fragments("reasoning_content"):
            # Servers that return this field need it back while the model calls tools.
            payload["reasoning_content"] = reasoning
        for call, encoded_call in zip(self._calls, payload.get("tool_calls", ()), strict=True):
            if call.extra_content:
                encoded_call["extra_content"] = call.extra_content
        message = Message("assistant", parts, provider_payload=payload) if parts else None
        return ModelReply(message, stop_reason, stop_detail)

    def compute_usage(self) -> Usage:
        """Return the priced usage. It is estimated if the stream broke, or if the server does not report it."""
        counts = self._usage_counts
        details = counts.get("prompt_tokens_details") or {}
        cache_read_tokens = details.get("cached_tokens") or 0
        cache_write_tokens = details.get("cache_write_tokens") or 0
        prompt_tokens = counts.get("prompt_tokens") or _estimate_tokens(self._body)
        usage = Usage(
            calls=1,
            input_tokens=max(prompt_tokens - cache_read_tokens - cache_write_tokens, 0),
            output_tokens=self._count_output_tokens(),
            cache_read_tokens=cache_read_tokens,
            cache_write_tokens=cache_write_tokens,
        )
        return price_usage(usage, self._agent)

    def _count_output_tokens(self) -> int:
        fragment_lists = [*self._fragments_by_field.values(), *(call.argument_fragments for call in self._calls)]
        character_count = sum(len(fragment) for fragments in fragment_lists for fragment in fragments)
        return self._usage_counts.get("completion_tokens") or character_count // CHARACTERS_PER_TOKEN

    def _join_fragments(self, field: str) -> str:
        return "".join(self._fragments_by_field[field])

    def _apply_call_delta(self, delta: JsonObject) -> None:
        # Some servers omit the id, and others give all calls the same index or none.
        index, call_id = delta.get("index"), delta.get("id")
        call = next((call for call in reversed(self._calls) if call.index == index), None)
        if call is None or (call_id and call_id != call.id):
            call = _PartialCall(call_id or f"call_{os.urandom(12).hex()}", index)
            self._calls.append(call)
        function = delta.get("function") or {}
        call.name = call.name or function.get("name") or ""
        call.extra_content = delta.get("extra_content") or call.extra_content
        if arguments := function.get("arguments"):
            call.argument_fragments.append(arguments if isinstance(arguments, str) else json.dumps(arguments))

    def _decode_call(self, call: _PartialCall) -> ToolCall:
        may_be_truncated = self.finish_reason == "length" and call is self._calls[-1]
        text = "".join(call.argument_fragments)
        try:
            return ToolCall(call.id, call.name, parse_tool_arguments(text if text or may_be_truncated else "{}"))
        except ValueError as error:
            output_tokens = self._agent.max_tokens or self._count_output_tokens()
            message = describe_truncated_call(output_tokens) if may_be_truncated else str(error)
            return ToolCall(call.id, call.name, {}, message)


def _estimate_tokens(value: object) -> int:
    match value:
        case {"type": "image_url" | "file"}:
            return ESTIMATED_ATTACHMENT_TOKENS
        case dict():
            return sum(map(_estimate_tokens, value.values()))
        case list():
            return sum(map(_estimate_tokens, value))
    return 1 + len(str(value)) // CHARACTERS_PER_TOKEN
