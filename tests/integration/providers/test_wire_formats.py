"""What is specific to the Messages API or to Chat Completions: limits, server tools, thinking and deviations."""

import pytest

from gitflow_zoo.agents.providers.base import ContextOverflowError, ModelLimits
from gitflow_zoo.errors import TaskError
from tests.fakes.messages_api import (
    make_error_response,
    make_json_response,
    make_model_response,
    make_progress_update,
    make_text_block,
    make_tool_call,
)
from tests.support.model_apis import QUESTION, build_results_message

TEXT_RESPONSE = make_model_response(make_text_block("Done."))
SAVE_CALL = make_tool_call("save", text="a text that is long enough for several chunks")
SEARCH_CALL = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "owls"}}
SEARCH_RESULT = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}


def test_models_endpoint_is_asked_once_per_process(start_api, open_client):
    api = start_api("anthropic", [TEXT_RESPONSE], context_tokens=50_000, output_tokens=3000)
    assert open_client("anthropic", api.environ).get_limits() == ModelLimits(50_000, 3000)
    open_client("anthropic", api.environ).request_reply()
    assert (api.requests[0]["max_tokens"], [request.method for request in api.http_requests]) == (3000, ["GET", "POST"])


@pytest.mark.parametrize("response", [make_error_response(404), make_error_response(500), make_json_response([1])])
@pytest.mark.parametrize(
    ("model", "limits"), [("claude-haiku-4-5", ModelLimits(200_000, 64_000)), ("home-made", ModelLimits(32_768, 8192))]
)
def test_failed_models_endpoint_yields_offline_limits(start_api, open_client, response, model, limits):
    api = start_api("anthropic")
    api.route_request = lambda _: response
    assert open_client("anthropic", {}, base_url=api.url, model=model).get_limits() == limits


@pytest.mark.parametrize(("platform", "path"), [("anthropic", ""), ("openai", "/v1")])
@pytest.mark.parametrize(
    "entries", [[{"id": "a.gguf", "meta": {"n_ctx": 4096}}], [{"id": "a"}, {"id": "local", "max_model_len": 4096}]]
)
def test_local_server_lists_its_context_size(start_api, open_client, platform, path, entries):
    api = start_api("openai")
    api.model_entries = entries
    assert open_client(platform, {}, base_url=api.url + path, model="local").get_limits() == ModelLimits(4096, 1024)


@pytest.mark.parametrize("platform", ["anthropic", "bedrock", "vertex", "foundry"])
def test_progress_update_is_displayed_and_sent_back_as_thinking(start_api, open_client, platform):
    api = start_api(platform, [make_model_response(make_progress_update("Two specs fit."), SAVE_CALL), TEXT_RESPONSE])
    client = open_client(platform, api.environ, model="claude-opus-5-5")
    reply = client.request_reply()
    assert (reply.text, client.output_text) == ("Two specs fit.", "Two specs fit.\n")
    client.request_reply(QUESTION, reply.message, build_results_message(reply))
    assert [block["type"] for block in api.requests[1]["messages"][1]["content"]] == ["thinking", "tool_use"]


@pytest.mark.parametrize("platform", ["anthropic", "openai"])
def test_reasoning_is_sent_back_but_not_displayed(start_api, open_client, platform):
    thinking = {"type": "thinking", "thinking": "Let me see.", "signature": "c2ln"}
    api = start_api(platform, [make_model_response(thinking, SAVE_CALL), TEXT_RESPONSE])
    client = open_client(platform, api.environ)
    reply = client.request_reply()
    assert (reply.text, client.output_text, "thinking" in api.requests[0]) == ("", "", False)
    client.request_reply(QUESTION, reply.message, build_results_message(reply))
    assert "Let me see." in str(api.requests[1])


@pytest.mark.parametrize(
    ("blocks", "stop_reason", "call_count", "is_pending"),
    [
        ([SEARCH_CALL, SEARCH_RESULT, SAVE_CALL], "tool_use", 1, False),
        ([SEARCH_CALL, SAVE_CALL], "tool_use", 1, True),
        ([SEARCH_CALL, SAVE_CALL], "max_tokens", 1, True),
        ([SAVE_CALL, SEARCH_CALL | {"input": '{"que'}], "max_tokens", 0, False),
        ([make_text_block("Searching."), SEARCH_CALL], "max_tokens", 0, False),
    ],
)
def test_server_call_is_pending_until_its_result(start_api, open_client, blocks, stop_reason, call_count, is_pending):
    api = start_api("anthropic", [make_model_response(*blocks, stop_reason=stop_reason)])
    reply = open_client("anthropic", api.environ).request_reply(capabilities=["web_search"])
    assert [call.arguments for call in reply.server_tool_calls] == [{"query": "owls"}] * call_count
    assert reply.has_pending_server_call is is_pending


@pytest.mark.parametrize(
    ("response", "error_type"),
    [
        (make_error_response(400, "Zu viel Text", error_code="document_text_limit_exceeded"), ContextOverflowError),
        (make_error_response(400, "Not for this context window", error_code="inference_geo_required"), TaskError),
        (make_error_response(400, "tools.0.name: String too long"), TaskError),
        (make_json_response({"error": {"code": 400, "type": "exceed_context_size_error"}}, 400), ContextOverflowError),
        (make_json_response("Bad request", 400), TaskError),
        (make_model_response(SAVE_CALL, stop_reason="model_context_window_exceeded"), ContextOverflowError),
    ],
)
def test_error_code_takes_precedence_over_wording(start_api, open_client, response, error_type):
    with pytest.raises(TaskError) as error_info:
        open_client("anthropic", start_api("anthropic", [response]).environ).request_reply()
    assert error_info.type is error_type


@pytest.mark.parametrize("omitted_field", ["id", "index"])
def test_calls_without_id_or_index_stay_separate(start_api, open_client, omitted_field):
    def omit_field(chunk):
        for choice in chunk["choices"]:
            for call in choice["delta"].get("tool_calls", []):
                call.pop(omitted_field, None)
        return chunk

    api = start_api("openai", [make_model_response(SAVE_CALL, SAVE_CALL)])
    api.transform_chunk = omit_field
    first, second = open_client("openai", api.environ).request_reply().tool_calls
    assert first.arguments == second.arguments == SAVE_CALL["input"] and first.id != second.id


def test_usage_is_estimated_if_server_reports_none(start_api, open_client):
    api = start_api("openai", [make_model_response(make_text_block("word " * 80))])
    api.transform_chunk = lambda chunk: None if "usage" in chunk else chunk
    usage = open_client("openai", api.environ).request_reply().usage
    assert usage.output_tokens == 100 and usage.input_tokens > 0


def test_refusal_field_is_a_refusal(start_api, open_client):
    def move_content_to_refusal(chunk):
        for choice in chunk["choices"]:
            choice["delta"] = {"refusal": choice["delta"].get("content")}
        return chunk

    api = start_api("openai", [make_model_response(make_text_block("I cannot help."))])
    api.transform_chunk = move_content_to_refusal
    with pytest.raises(TaskError, match=r"refused \(I cannot help.\)"):
        open_client("openai", api.environ).request_reply()


@pytest.mark.parametrize(("model", "field"), [("local", "max_tokens"), ("gpt-5", "max_completion_tokens")])
def test_compatible_server_gets_token_limit_in_field_that_its_model_takes(start_api, open_client, model, field):
    api = start_api("openai", [TEXT_RESPONSE])
    open_client("openai", {}, base_url=f"{api.url}/v1", model=model, max_tokens=9, effort="low").request_reply()
    assert (api.requests[0][field], api.requests[0]["reasoning_effort"]) == (9, "low")


def test_base_url_without_version_gets_hint(start_api, open_client):
    with pytest.raises(TaskError, match="usually ends in /v1"):
        open_client("openai", {}, base_url=start_api("openai").url).request_reply()
