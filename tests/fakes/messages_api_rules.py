"""The rules by which the Messages API refuses a request, from its documentation and its SDK."""

import base64
import itertools
import json
import re
from typing import NamedTuple

from jsonschema_rs import meta

from tests.fakes.image_headers import read_image_header

MAX_REQUEST_BYTES = 32_000_000
MAX_IMAGE_BASE64_BYTES = 10 * 1024 * 1024
MAX_IMAGE_SIDE_PIXELS = 8000
MANY_IMAGES_COUNT, MANY_IMAGES_SIDE_PIXELS = 20, 2000
ATTACHMENT_TOKENS = 1500
DRAFT_2020_12 = "https://json-schema.org/draft/2020-12/schema"
PROGRESS_UPDATES_BETA = "thinking-display-updates-2026-08-18"


class Violation(NamedTuple):
    message: str
    error_code: str | None = None


def count_request_tokens(value):
    """Return the fake's token count of a request or a part of one: 4 characters each, and a constant per file."""
    if isinstance(value, dict):
        is_attachment = value.get("type") in ("base64", "image_url", "file")
        return ATTACHMENT_TOKENS if is_attachment else count_request_tokens(list(value.values()))
    return sum(map(count_request_tokens, value)) if isinstance(value, list) else (len(str(value)) + 3) // 4


def find_violations(request, betas, max_output_tokens):
    missing_keys = [key for key in ("model", "max_tokens", "messages") if not request.get(key)]
    yield from (Violation(f"{key}: Field required") for key in missing_keys)
    yield from map(Violation, _find_parameter_errors(request, betas, max_output_tokens))
    yield from map(Violation, _find_tool_errors(request.get("tools", [])))
    yield from map(Violation, _find_message_errors(request["messages"]))
    yield from _find_media_violations(request["messages"])


def serialize_prefix(request, message_count):
    """Return what a thinking block that follows `message_count` messages is bound to."""

    def remove_cache_control(value):
        if isinstance(value, dict):
            return {key: remove_cache_control(item) for key, item in value.items() if key != "cache_control"}
        return list(map(remove_cache_control, value)) if isinstance(value, list) else value

    prefix = [request.get("system"), request.get("tools"), request["messages"][:message_count]]
    return json.dumps(remove_cache_control(prefix), sort_keys=True)


def get_blocks(message):
    content = message.get("content", [])
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _find_parameter_errors(request, betas, max_output_tokens):
    if not request.get("stream"):
        yield "the fake API supports only streaming requests"
    if request["max_tokens"] > max_output_tokens:
        yield f"max_tokens: {request['max_tokens']} > {max_output_tokens}, the maximum for {request['model']}"
    if json.dumps(request).count('"cache_control": {') > 4:
        yield "A maximum of 4 blocks with cache_control may be provided"
    if request.get("thinking", {}).get("display") == "updates" and PROGRESS_UPDATES_BETA not in betas:
        yield "thinking.display: Input should be 'summarized' or 'omitted'"


def _find_tool_errors(tools):
    if len({tool["name"] for tool in tools}) < len(tools):
        yield "tools: Tool names must be unique"
    for tool in tools:
        name, schema = tool["name"], tool.get("input_schema", {})
        if not re.fullmatch("[a-zA-Z0-9_-]{1,64}", name):
            yield f"tools: the name {name!r} does not match the pattern"
        if tool.get("type", "custom") != "custom":
            continue
        if schema.get("type") != "object" or not meta.is_valid(schema | {"$schema": DRAFT_2020_12}):
            yield f"tools: the input_schema of {name} is invalid. It must match JSON Schema draft 2020-12"
        if schema.keys() & {"oneOf", "anyOf", "allOf"}:
            yield f"tools: the input_schema of {name} does not support oneOf, allOf, or anyOf at the top level"
        if not all(re.fullmatch("[a-zA-Z0-9_.-]{1,64}", key) for key in schema.get("properties", {})):
            yield f"tools: the property keys of {name} should match pattern '^[a-zA-Z0-9_.-]{{1,64}}$'"


def _find_message_errors(messages):
    for index, message in enumerate(messages):
        blocks = get_blocks(message)
        if not blocks or any(block["type"] == "text" and not block["text"].strip() for block in blocks):
            yield f"messages.{index}: content must be non-empty"
        for block in blocks:
            if block.get("is_error") and not block.get("content"):
                yield f"messages.{index}: content cannot be empty if is_error is true"
            if block["type"] == "thinking" and not block.get("signature"):
                yield f"messages.{index}: Invalid `signature` in `thinking` block"
            if block["type"] == "tool_use" and not re.fullmatch("[a-zA-Z0-9_-]+", block["id"]):
                yield f"messages.{index}: tool_use.id should match pattern '^[a-zA-Z0-9_-]+$'"
    yield from _find_turn_errors(messages)


def _find_turn_errors(messages):
    """Check the order of blocks. The API combines consecutive messages of one role into one turn."""
    call_ids, server_call_ids = set(), set()
    for index, (role, group) in enumerate(itertools.groupby(messages, lambda message: message["role"])):
        blocks = [block for message in group for block in get_blocks(message)]
        results = [block for block in blocks if block["type"] == "tool_result"]
        if {block["tool_use_id"] for block in results} != call_ids or results != blocks[: len(results)]:
            yield f"turn {index}: each tool_use must have its tool_result at the start of the next message"
        if role == "user" and server_call_ids and results != blocks:
            yield f"turn {index}: only tool_result blocks may follow a server_tool_use that has no result"
        if role == "assistant" and blocks[-1]["type"] == "thinking":
            yield f"turn {index}: The final block in an assistant message cannot be `thinking`"
        if role == "assistant":
            server_call_ids = {block["id"] for block in blocks if block["type"] == "server_tool_use"}
            server_call_ids -= {block.get("tool_use_id") for block in blocks}
        call_ids = {block["id"] for block in blocks if block["type"] == "tool_use"}
    if role == "assistant" and (call_ids or not any(block["type"] == "server_tool_use" for block in blocks)):
        yield "This model does not support assistant message prefill"


def _find_media_violations(messages):
    blocks = [block for message in messages for block in get_blocks(message)]
    blocks += [item for block in blocks if block["type"] == "tool_result" for item in get_blocks(block)]
    images = [block["source"] for block in blocks if block["type"] == "image"]
    max_side = MANY_IMAGES_SIDE_PIXELS if len(images) > MANY_IMAGES_COUNT else MAX_IMAGE_SIDE_PIXELS
    for source in images:
        if len(source["data"]) > MAX_IMAGE_BASE64_BYTES:
            yield Violation("image exceeds 10 MB maximum")
        media_type, *sides = read_image_header(base64.b64decode(source["data"])) or (None, 0)
        if media_type != source["media_type"] or 0 in sides:
            yield Violation("Could not process image", "media_processing_failed")
        if max(sides) > max_side:
            yield Violation(f"An image dimension exceeds {max_side} pixels", "image_dimensions_too_large")
    for block in blocks:
        if block["type"] == "document" and b"%PDF-" not in base64.b64decode(block["source"]["data"])[:1024]:
            yield Violation("The PDF specified was not valid", "media_processing_failed")
