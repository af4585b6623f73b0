"""What `ModelClient` guarantees on every provider, tested through each real SDK."""

import base64
import json

import pytest

from gitflow_zoo.agents.providers.base import (
    MAX_CONNECT_ATTEMPT_COUNT,
    MAX_REQUEST_ATTEMPT_COUNT,
    ContextOverflowError,
    DocumentPart,
    ImagePart,
    Message,
    ModelLimits,
    ModelUnavailableError,
    TextPart,
    ToolResult,
)
from gitflow_zoo.errors import TaskError
from gitflow_zoo.spec.agent_config import Price
from tests.fakes.image_headers import build_png
from tests.fakes.messages_api import make_error_response, make_model_response, make_text_block, make_tool_call
from tests.support.model_apis import FAKES_BY_PLATFORM, QUESTION, build_agent, build_results_message
from tests.support.project import UNREACHABLE_URL

TEXT_RESPONSE = make_model_response(make_text_block("Grüße, and a sentence of several chunks."))
SAVE_CALL = make_tool_call("save", text="a text that is long enough for several chunks")
IMAGE = ImagePart("image/png", base64.b64encode(build_png()).decode())
DOCUMENT = DocumentPart("application/pdf", base64.b64encode(b"%PDF-1.7 one page").decode())


@pytest.fixture(params=FAKES_BY_PLATFORM)
def platform(request):
    return request.param


@pytest.fixture
def api(platform, start_api):
    return start_api(platform)


@pytest.fixture
def client(platform, api, open_client):
    return open_client(platform, api.environ)


def test_text_is_streamed_and_returned_with_model_and_request_id(platform, api, client):
    api.script = [TEXT_RESPONSE]
    reply = client.request_reply()
    assert (reply.text, reply.stop_reason) == ("Grüße, and a sentence of several chunks.", "end_turn")
    assert client.output_text == f"{reply.text}\n"
    assert reply.request_id == api.request_ids[-1]
    assert reply.model == api.requests[0]["model"] == client.models[0] == build_agent(platform).model
    assert all(text in json.dumps(api.requests[0]) for text in ("Be brief.", "What now?", "Save text."))


def test_parallel_calls_and_their_results_are_sent_back(api, client):
    api.script = [make_model_response(make_text_block("Both."), SAVE_CALL, make_tool_call("save")), TEXT_RESPONSE]
    reply = client.request_reply()
    assert reply.stop_reason == "tool_calls"
    assert [(call.name, call.arguments) for call in reply.tool_calls] == [("save", SAVE_CALL["input"]), ("save", {})]
    client.request_reply(QUESTION, reply.message, build_results_message(reply))
    sent_text = json.dumps(api.requests[1]["messages"])
    assert all(text in sent_text for text in ("Both.", SAVE_CALL["input"]["text"], "Saved 0.", "Saved 1."))


def test_text_may_follow_results_and_user_messages_may_be_consecutive(api, client):
    api.script = [make_model_response(SAVE_CALL), TEXT_RESPONSE]
    reply = client.request_reply()
    results = build_results_message(reply, TextPart("A correction."))
    client.request_reply(QUESTION, reply.message, results, Message("user", (TextPart("An answer."),)))
    sent_text = json.dumps(api.requests[1]["messages"])
    assert sent_text.index("Saved 0.") < sent_text.index("A correction.") < sent_text.index("An answer.")


@pytest.mark.parametrize("attachment", [IMAGE, DOCUMENT], ids=["image", "pdf"])
def test_attachment_is_sent_in_message_and_in_tool_result(api, client, attachment):
    api.script = [make_model_response(SAVE_CALL), TEXT_RESPONSE]
    first_message = Message("user", (attachment, TextPart("Describe it.")), shared_part_count=1)
    reply = client.request_reply(first_message)
    result = ToolResult(reply.tool_calls[0].id, (attachment,))
    client.request_reply(first_message, reply.message, Message("user", (result,)))
    assert [json.dumps(request).count(attachment.base64_data) for request in api.requests] == [1, 2]


def test_complete_call_that_ends_the_turn_is_a_tool_call(api, client):
    api.script = [make_model_response(SAVE_CALL, stop_reason="end_turn")]
    reply = client.request_reply()
    assert (reply.stop_reason, reply.tool_calls[0].arguments) == ("tool_calls", SAVE_CALL["input"])


def test_malformed_arguments_are_an_error_of_the_call(api, client):
    api.script = [make_model_response(SAVE_CALL | {"input": '{"text": oops}'}), TEXT_RESPONSE]
    reply = client.request_reply()
    assert "valid JSON" in reply.tool_calls[0].arguments_error
    assert client.request_reply(QUESTION, reply.message, build_results_message(reply)).stop_reason == "end_turn"


def test_usage_counts_each_token_once_and_has_the_configured_price(platform, api, open_client):
    counts = {"cache_read_input_tokens": 2000, "cache_creation_input_tokens": 400}
    api.script = [make_model_response(SAVE_CALL, usage=counts)]
    client = open_client(platform, api.environ, price=Price(input=2, output=3, cache_read=1, cache_write=4))
    usage = client.request_reply().usage
    assert (usage.input_tokens, usage.cache_read_tokens, usage.cache_write_tokens) == (1000, 2000, 400)
    assert usage.usd == pytest.approx((1000 * 2 + 100 * 3 + 2000 * 1 + 400 * 4) / 1e6)
    assert usage == client.usage


def test_listed_model_has_its_list_price(platform, api, open_client):
    model, usd = {
        "bedrock": ("us.anthropic.claude-haiku-4-5-20251001-v1:0", 0.00165),
        "vertex": ("claude-haiku-4-5@20251001", 0.0015),
        "openai": ("gpt-5", 0.00225),
    }.get(platform, ("claude-haiku-4-5", 0.0015))
    api.script = [TEXT_RESPONSE]
    usage = open_client(platform, api.environ, model=model).request_reply().usage
    assert (usage.usd, usage.unpriced_tokens, api.requests[0]["model"]) == (pytest.approx(usd), 0, model)


def test_unlisted_model_counts_as_unpriced(platform, api, open_client):
    api.script = [TEXT_RESPONSE]
    usage = open_client(platform, api.environ, model="home-made").request_reply().usage
    assert (usage.usd, usage.unpriced_tokens) == (0, 1100)


def test_limits_are_those_of_the_model_unless_overridden(platform, api, client, open_client):
    assert client.get_limits().context_tokens == (400_000 if platform == "openai" else 1_000_000)
    overriding_client = open_client(platform, api.environ, max_tokens=500, context_window=9000)
    assert overriding_client.get_limits() == ModelLimits(9000, 500)
    api.script = [TEXT_RESPONSE] * 2
    client.request_reply()
    overriding_client.request_reply()
    expected_limits = [None, 500] if platform == "openai" else [128_000, 500]
    assert [body.get("max_tokens") or body.get("max_completion_tokens") for body in api.requests] == expected_limits


@pytest.mark.parametrize("partial_arguments", ['{"text": "a long te', ""])
def test_truncated_reply_keeps_complete_calls_and_marks_the_last(platform, api, open_client, partial_arguments):
    truncated_call = SAVE_CALL | {"input": partial_arguments}
    api.script = [make_model_response(SAVE_CALL, truncated_call, stop_reason="max_tokens"), TEXT_RESPONSE]
    client = open_client(platform, api.environ, max_tokens=700)
    reply = client.request_reply()
    complete, truncated = reply.tool_calls
    assert (reply.stop_reason, complete.arguments, complete.arguments_error) == ("max_tokens", SAVE_CALL["input"], None)
    assert "cut off at 700 tokens" in truncated.arguments_error and "smaller parts" in truncated.arguments_error
    assert client.request_reply(QUESTION, reply.message, build_results_message(reply)).stop_reason == "end_turn"


def test_reply_that_is_truncated_inside_thinking_can_be_continued(api, client):
    thinking = {"type": "thinking", "thinking": "First I wi", "signature": ""}
    api.script = [
        make_model_response(thinking, stop_reason="max_tokens"),
        make_model_response(make_text_block("Well."), thinking, stop_reason="max_tokens"),
        TEXT_RESPONSE,
    ]
    assert client.request_reply().message is None
    reply = client.request_reply()
    assert (reply.text, reply.stop_reason) == ("Well.", "max_tokens")
    assert client.request_reply(QUESTION, reply.message, QUESTION).stop_reason == "end_turn"


def test_refusal_quotes_last_words_without_secrets(platform, api, open_client):
    api.script = [make_model_response(make_text_block("I will not use swordfish."), stop_reason="refusal")]
    with pytest.raises(TaskError, match=r'refused after writing "I will not use \*\*\*\." \(request req_'):
        open_client(platform, api.environ, secrets=("swordfish",)).request_reply()


def test_transient_errors_are_retried_without_usage(api, client):
    api.script = [*map(make_error_response, (429, 500, 503)), TEXT_RESPONSE]
    assert (client.request_reply().stop_reason, client.usage.calls, len(api.requests)) == ("end_turn", 1, 4)


@pytest.mark.parametrize("fault", ["cut", "early", "overloaded"])
def test_broken_stream_is_billed_and_retried(api, client, fault):
    api.script = [make_model_response(make_text_block("word " * 800), fault=fault), TEXT_RESPONSE]
    reply = client.request_reply()
    assert (reply.usage.output_tokens, client.usage.calls, client.usage.output_tokens) == (100, 2, 1100)
    assert client.usage.input_tokens > reply.usage.input_tokens


def test_lasting_outage_makes_the_model_unavailable(api, client):
    api.script = lambda _: make_error_response(503, "Overloaded")
    with pytest.raises(ModelUnavailableError, match=r"Overloaded \(request req_\d+\); gave up"):
        client.request_reply()
    assert len(api.requests) == MAX_REQUEST_ATTEMPT_COUNT


def test_unreachable_server_is_named_and_limits_still_resolve(platform, api, open_client):
    client = open_client(platform, {name: text.replace(api.url, UNREACHABLE_URL) for name, text in api.environ.items()})
    assert client.get_limits().context_tokens >= 400_000
    with pytest.raises(ModelUnavailableError, match=f"{UNREACHABLE_URL}.*after {MAX_CONNECT_ATTEMPT_COUNT} attempts"):
        client.request_reply()


@pytest.mark.parametrize(("status", "remedy"), [(400, "zoo.yml"), (401, "check the credentials in"), (404, "base URL")])
def test_permanent_error_has_message_request_id_and_remedy(api, client, status, remedy):
    api.script = [make_error_response(status, "It is so")]
    with pytest.raises(TaskError, match=remedy) as error_info:
        client.request_reply()
    assert error_info.type is TaskError and f"It is so (request {api.request_ids[-1]})" in str(error_info.value)


def test_request_beyond_context_raises_overflow(api, client):
    api.context_tokens = 1000
    with pytest.raises(ContextOverflowError):
        client.request_reply(Message("user", (TextPart("word " * 1000),)))
    assert len(api.overflow_errors) == 1


def test_request_beyond_size_limit_raises_overflow(api, client):
    with pytest.raises(ContextOverflowError, match="32 MB"):
        client.request_reply(Message("user", (DocumentPart("application/pdf", "A" * 16_000_004),) * 2))
    api.script = [make_error_response(413)]
    with pytest.raises(ContextOverflowError):
        client.request_reply()


@pytest.mark.parametrize("platform", ["bedrock", "vertex", "foundry", "openai"])
def test_anthropic_key_is_not_sent_to_another_provider(platform, api, open_client, monkeypatch):
    keys = {"ANTHROPIC_API_KEY": "sk-ant-private", "ANTHROPIC_AUTH_TOKEN": "sk-ant-private-token"}
    for name, value in keys.items():
        monkeypatch.setenv(name, value)
    api.script = [TEXT_RESPONSE]
    client = open_client(platform, api.environ | keys)
    client.get_limits()
    client.request_reply()
    assert "sk-ant-private" not in str(api.http_requests)


def test_only_supported_web_tools_are_requested(platform, api, client):
    api.script = [TEXT_RESPONSE]
    client.request_reply(capabilities=("web_search", "web_fetch"))
    expected_count = {"bedrock": 0, "openai": 0, "vertex": 1}.get(platform, 2)
    assert len(api.requests[0]["tools"]) == 1 + expected_count


def test_failure_to_display_text_is_not_retried(api, client):
    def fail_to_display(_text):
        raise BrokenPipeError

    api.script, client.emit_output = lambda _: TEXT_RESPONSE, fail_to_display
    with pytest.raises(BrokenPipeError) as error_info:
        client.request_reply()
    assert (error_info.value.__context__, client.usage.calls) == (None, 1)


@pytest.mark.parametrize("port", ["bad", "99999"])
def test_invalid_base_url_is_a_task_error(platform, api, open_client, port):
    with pytest.raises(TaskError, match=r"(?i)port"):
        open_client(platform, api.environ, base_url=f"http://127.0.0.1:{port}/v1").request_reply()
