"""Accumulates the stream events of the Messages API into a `ModelReply` and its usage.

The SDK's own accumulator parses a tool's arguments again at every event, which is quadratic, and it accepts
truncated arguments.
"""

from collections import defaultdict

from gitflow_zoo.agents.providers.anthropic.request import has_progress_updates, is_blank_text
from gitflow_zoo.agents.providers.base import JsonObject, Message, ModelReply, StopReason, TextPart, ToolCall
from gitflow_zoo.agents.providers.pricing import CHARACTERS_PER_TOKEN, price_usage
from gitflow_zoo.agents.providers.tool_arguments import describe_truncated_call, parse_tool_arguments
from gitflow_zoo.core.values import Usage
from gitflow_zoo.spec.agent_config import Agent

STOP_REASONS: dict[str | None, StopReason] = {
    "end_turn": "end_turn",
    "stop_sequence": "end_turn",
    "tool_use": "tool_calls",
    "pause_turn": "paused",
    "max_tokens": "max_tokens",
    "refusal": "refusal",
    "model_context_window_exceeded": "context_overflow",
    "schema_enforcement_failed": "schema_violation",
}


class StreamAccumulator:
    """The state of one streamed reply."""

    def __init__(self, agent: Agent, max_tokens: int) -> None:
        self._agent, self._max_tokens = agent, max_tokens
        self._is_thinking_displayed = has_progress_updates(agent.model)
        """With the display setting `updates`, a thinking block has text only if that text is meant for the user."""
        self.has_started = False
        self.api_stop_reason: str | None = None
        self._refusal_explanation = ""
        self._argument_errors_by_call_id: dict[str, str] = {}
        self._blocks: dict[int, JsonObject] = {}
        self._pending_deltas: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
        self._usage_counts: JsonObject = {}
        self._character_count = 0

    @property
    def has_finished(self) -> bool:
        return self.api_stop_reason is not None

    def apply_event(self, event: JsonObject) -> str:
        """Apply `event`, and return the displayable text that it adds."""
        match event:
            case {"type": "message_start", "message": message}:
                self.has_started = True
                self._update_usage(message.get("usage") or {})
            case {"type": "content_block_start", "index": index, "content_block": block}:
                self._blocks[index] = block
            case {"type": "content_block_delta", "index": index, "delta": delta} if index in self._blocks:
                self._append_delta(index, delta)
                return str(delta.get("text") or (self._is_thinking_displayed and delta.get("thinking")) or "")
            case {"type": "content_block_stop", "index": index} if (index, "thinking") in self._pending_deltas:
                return "\n" if self._is_thinking_displayed else ""
            case {"type": "message_delta", "delta": delta}:
                self._update_usage(event.get("usage") or {})
                self.api_stop_reason = delta.get("stop_reason")
                self._refusal_explanation = (delta.get("stop_details") or {}).get("explanation") or ""
                self._merge_deltas()
                if self.api_stop_reason == "max_tokens":
                    self._mark_truncated_call()
        return ""

    def build_reply(self) -> ModelReply:
        """Return the reply of a stream that has reported its stop reason."""
        stop_reason = STOP_REASONS.get(self.api_stop_reason, "unknown")
        stop_detail = str(self.api_stop_reason) if stop_reason == "unknown" else self._refusal_explanation
        blocks = list(self._blocks.values())
        if stop_reason == "max_tokens":
            blocks = self._remove_unfinished_server_calls(blocks)
        parts = tuple(filter(None, map(self._decode_block, blocks)))
        payload = [block for block in blocks if not is_blank_text(block)]
        # The API refuses a message that ends in thinking, and a block that was cut off has no signature.
        while stop_reason != "paused" and payload and payload[-1]["type"] in ("thinking", "redacted_thinking"):
            payload.pop()
        return ModelReply(
            Message("assistant", parts, provider_payload=payload) if payload else None,
            stop_reason,
            stop_detail,
            server_tool_calls=tuple(self._decode_call(block) for block in blocks if block["type"] == "server_tool_use"),
            has_pending_server_call=bool(_list_pending_server_calls(blocks)),
        )

    def compute_usage(self) -> Usage:
        """Return the priced usage. A broken stream does not report its output tokens, so they are estimated."""
        counts = self._usage_counts
        output_tokens = counts.get("output_tokens", 0)
        if not self.api_stop_reason:
            output_tokens = max(output_tokens, self._character_count // CHARACTERS_PER_TOKEN)
        usage = Usage(
            calls=1,
            input_tokens=counts.get("input_tokens", 0),
            output_tokens=output_tokens,
            cache_read_tokens=counts.get("cache_read_input_tokens", 0),
            cache_write_tokens=counts.get("cache_creation_input_tokens", 0),
        )
        web_search_count = counts.get("server_tool_use", {}).get("web_search_requests") or 0
        return price_usage(usage, self._agent, web_search_count)

    def _remove_unfinished_server_calls(self, blocks: list[JsonObject]) -> list[JsonObject]:
        """Keep a pending call only beside a client call, because only tool results may follow it."""
        has_client_call = any(block["type"] == "tool_use" for block in blocks)
        unfinished_calls = [
            block
            for block in _list_pending_server_calls(blocks)
            if not has_client_call or block["id"] in self._argument_errors_by_call_id
        ]
        return [block for block in blocks if block not in unfinished_calls]

    def _decode_block(self, block: JsonObject) -> TextPart | ToolCall | None:
        match block:
            case {"type": "text", "text": text}:
                return TextPart(text)
            case {"type": "thinking", "thinking": text} if text and self._is_thinking_displayed:
                return TextPart(f"{text}\n")
            case {"type": "tool_use"}:
                return self._decode_call(block)
        return None

    def _decode_call(self, block: JsonObject) -> ToolCall:
        arguments_error = self._argument_errors_by_call_id.get(block["id"])
        return ToolCall(block["id"], block["name"], block.get("input", {}), arguments_error)

    def _update_usage(self, counts: JsonObject) -> None:
        self._usage_counts |= {name: count for name, count in counts.items() if count is not None}

    def _append_delta(self, index: int, delta: JsonObject) -> None:
        if "citation" in delta:
            self._blocks[index]["citations"] = [*(self._blocks[index].get("citations") or ()), delta["citation"]]
        for field in "text", "thinking", "signature", "partial_json":
            if fragment := delta.get(field):
                self._pending_deltas[index, field].append(fragment)
                self._character_count += len(fragment)

    def _mark_truncated_call(self) -> None:
        # Arguments that did not start, or did not parse, leave `input` empty.
        block = next(reversed(self._blocks.values()), {})
        if block.get("type") in ("tool_use", "server_tool_use") and not block.get("input"):
            self._argument_errors_by_call_id[block["id"]] = describe_truncated_call(self._max_tokens)

    def _merge_deltas(self) -> None:
        while self._pending_deltas:
            (index, field), fragments = self._pending_deltas.popitem()
            block, text = self._blocks[index], "".join(fragments)
            if field != "partial_json":
                block[field] = (block.get(field) or "") + text
                continue
            try:
                block["input"] = parse_tool_arguments(text)
            except ValueError as error:
                self._argument_errors_by_call_id[block["id"]] = str(error)


def _list_pending_server_calls(blocks: list[JsonObject]) -> list[JsonObject]:
    answered_ids = {block.get("tool_use_id") for block in blocks}
    return [block for block in blocks if block["type"] == "server_tool_use" and block["id"] not in answered_ids]
