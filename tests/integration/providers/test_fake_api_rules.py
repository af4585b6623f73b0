"""The fake Messages API refuses what the real one does, so that other tests can rely on it."""

import base64

import httpx2
import pytest

from tests.fakes.image_headers import build_png
from tests.fakes.messages_api import FakeMessagesAPI, make_model_response, make_text_block, make_tool_call

TEXT = make_text_block("Hello")
CALL = make_tool_call("save") | {"id": "toolu_1"}
RESULT = {"type": "tool_result", "tool_use_id": "toolu_1", "content": "Saved"}
SERVER_CALL = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
THINKING = {"type": "thinking", "thinking": "", "signature": "c2ln"}


def build_messages(*contents):
    return {"messages": [{"role": ("user", "assistant")[i % 2], "content": item} for i, item in enumerate(contents)]}


def build_images(data, count=1):
    source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(data).decode()}
    return build_messages([{"type": "image", "source": source}] * count)


def build_tools(**schema):
    return {"tools": [{"name": "save", "input_schema": {"type": "object"} | schema}]}


def post_request(api, fields):
    body = {"model": "claude", "max_tokens": 10, "stream": True} | build_messages([TEXT]) | fields
    return httpx2.post(f"{api.url}/v1/messages", json=body)


@pytest.mark.parametrize(
    ("fields", "expected_text"),
    [
        (build_tools(anyOf=[{}]), "at the top level"),
        (build_tools(properties={"a b": {}}), "property keys"),
        (
            build_tools(properties={"a": {"items": [{}]}}, **{"$schema": "http://json-schema.org/draft-07/schema#"}),
            "draft 2020-12",
        ),
        (build_tools(properties={"a": {"$id": "#a"}}), "draft 2020-12"),
        (build_images(build_png(8001, 1)), "image_dimensions_too_large"),
        (build_images(build_png(2001, 1), count=21), "image_dimensions_too_large"),
        (build_images(build_png(2001, 1), count=20), "message_stop"),
        (build_images(build_png() + bytes(8_000_000)), "10 MB"),
        (build_images(b"no image"), "media_processing_failed"),
        (build_images(build_png() + bytes(6_100_000), count=4), "request_too_large"),
        ({"max_tokens": 128_001}, "128001 > 128000"),
        (build_messages("word " * 50_000), "prompt is too long"),
        (build_messages([TEXT], [SERVER_CALL, CALL], [RESULT, TEXT]), "only tool_result blocks"),
        (build_messages([TEXT], [SERVER_CALL, CALL], [RESULT]), "message_stop"),
        ({"thinking": {"type": "adaptive", "display": "updates"}}, "thinking.display"),
    ],
)
def test_request_is_refused_by_documented_rule(fields, expected_text):
    with FakeMessagesAPI([make_model_response(TEXT)], context_tokens=50_000) as api:
        assert expected_text in post_request(api, fields).text


def test_thinking_block_is_bound_to_the_conversation_before_it():
    with FakeMessagesAPI(lambda _: make_model_response(THINKING, CALL)) as api:
        post_request(api, {})
        assert post_request(api, build_messages([TEXT], [THINKING, CALL], [RESULT])).status_code == 200
        assert "has changed" in post_request(api, build_messages("A summary", [THINKING, CALL], [RESULT])).text
