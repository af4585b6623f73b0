"""A fake Chat Completions API on loopback. It takes the same scripts as `FakeMessagesAPI`."""

import json
import re

from tests.fakes.messages_api import FakeMessagesAPI, generate_stream_events, make_error_response, make_json_response
from tests.fakes.messages_api_rules import Violation

FINISH_REASONS = {"end_turn": "stop", "tool_use": "tool_calls", "max_tokens": "length", "refusal": "content_filter"}
REQUEST_FIELDS = {"model", "messages", "stream", "stream_options", "tools", "reasoning_effort"}
TOKEN_LIMIT_FIELDS = {"max_tokens", "max_completion_tokens"}


class FakeChatCompletionsAPI(FakeMessagesAPI):
    request_id_header = "x-request-id"

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.model_entries = []
        """What `/v1/models` lists."""
        self.transform_chunk = lambda chunk: chunk
        """Imitates a compatible server's deviations. A result of None omits the chunk."""

    def build_environ(self):
        return {"OPENAI_BASE_URL": f"{self.url}/v1", "OPENAI_API_KEY": "fake-openai-api-key"}

    def route_request(self, http_request):
        if http_request.path == "/v1/chat/completions":
            return self.handle_request(json.loads(http_request.body), http_request.headers)
        if http_request.path == "/v1/models":
            return make_json_response({"object": "list", "data": self.model_entries})
        return make_error_response(404, "Not found")

    def find_violations(self, request, headers):
        for field in request.keys() - REQUEST_FIELDS - TOKEN_LIMIT_FIELDS:
            yield Violation(f"Unknown parameter: {field!r}", "unknown_parameter")
        if request["model"].startswith("gpt-5") and "max_tokens" in request:
            yield Violation("Use 'max_completion_tokens' instead of 'max_tokens'", "unsupported_parameter")
        if request.get("tools") == []:
            yield Violation("Invalid 'tools': empty array", "empty_array")
        for tool in request.get("tools", []):
            if tool["type"] != "function" or not re.fullmatch("[a-zA-Z0-9_-]{1,64}", tool["function"]["name"]):
                yield Violation("Invalid 'tools'", "invalid_value")
        yield from map(Violation, _find_message_errors(request["messages"]))

    def make_overflow_response(self, token_count):
        message = f"Input tokens exceed the configured limit of {self.context_tokens} tokens."
        return make_error_response(400, message, error_code="context_length_exceeded")

    def build_error_body(self, response, request_id):
        error_type = "server_error" if response["status"] >= 500 else "invalid_request_error"
        return {"error": {"message": response["message"], "type": error_type, "code": response["error_code"]}}

    def encode_stream(self, request, response):
        chunks = filter(None, map(self.transform_chunk, _generate_chunks(request, response)))
        lines = [*map(json.dumps, chunks), *([] if response["fault"] else ["[DONE]"])]
        return "".join(f"data: {line}\n\n" for line in lines).encode()


def _generate_chunks(request, response):
    def build_chunk(delta, finish_reason=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return {"id": "chatcmpl-1", "object": "chat.completion.chunk", "model": request["model"], "choices": [choice]}

    call_index = -1
    for event in generate_stream_events(request, response):
        match event:
            case {"type": "message_start"}:
                yield build_chunk({"role": "assistant", "content": ""})
            case {"content_block": {"type": "tool_use", "id": call_id, "name": name}}:
                call_index += 1
                call = {"index": call_index, "id": call_id, "type": "function", "function": {"name": name}}
                yield build_chunk({"tool_calls": [call]})
            case {"delta": {"partial_json": fragment}}:
                yield build_chunk({"tool_calls": [{"index": call_index, "function": {"arguments": fragment}}]})
            case {"delta": {"text": fragment}}:
                yield build_chunk({"content": fragment})
            case {"delta": {"thinking": fragment}}:
                yield build_chunk({"reasoning_content": fragment})
            case {"type": "error", "error": error}:
                yield {"error": {"message": error["message"], "type": "server_error", "code": None}}
            case {"delta": {"stop_reason": stop_reason}, "usage": usage}:
                yield build_chunk({}, FINISH_REASONS.get(stop_reason, stop_reason))
                if request.get("stream_options", {}).get("include_usage"):
                    yield build_chunk({}) | {"choices": [], "usage": _convert_usage(usage)}


def _convert_usage(usage):
    details = {
        "cached_tokens": usage.get("cache_read_input_tokens", 0),
        "cache_write_tokens": usage.get("cache_creation_input_tokens", 0),
    }
    counts = {"prompt_tokens": usage["input_tokens"] + sum(details.values())}
    counts["completion_tokens"] = usage["output_tokens"]
    return counts | {"total_tokens": sum(counts.values()), "prompt_tokens_details": details}


def _find_message_errors(messages):
    pending_call_ids = set()
    for index, message in enumerate(messages):
        role, content = message["role"], message["content"]
        if role == "tool" and message["tool_call_id"] in pending_call_ids:
            pending_call_ids.remove(message["tool_call_id"])
        elif role == "tool" or pending_call_ids:
            yield f"messages[{index}]: a message with 'tool_calls' must be followed by a tool message for each call"
        if content is None and not message.get("tool_calls"):
            yield f"messages[{index}].content: expected a string, got null"
        allowed_types = {"text", "image_url", "file"} if role == "user" else {"text"}
        if isinstance(content, list) and {part["type"] for part in content} - allowed_types:
            yield f"messages[{index}].content: unsupported type for the role {role}"
        for call in message.get("tool_calls", []):
            if not isinstance(json.loads(call["function"]["arguments"]), dict):
                yield f"messages[{index}]: arguments must be a JSON object"
            pending_call_ids.add(call["id"])
    if pending_call_ids:
        yield "the last tool calls have no tool messages"
