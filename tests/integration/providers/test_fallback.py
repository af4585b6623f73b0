"""An agent's `fallback` continues the conversation when its API stays unavailable."""

import json

import pytest

from gitflow_zoo.agents.providers.base import ModelUnavailableError
from gitflow_zoo.errors import TaskError
from gitflow_zoo.spec.agent_config import Price
from tests.fakes.messages_api import (
    make_error_response,
    make_model_response,
    make_text_block,
    make_tool_call,
    make_write_call,
)
from tests.support.model_apis import QUESTION, build_agent, build_results_message
from tests.support.project import UNREACHABLE_URL

THINKING = {"type": "thinking", "thinking": "private reasoning", "signature": "private-signature"}
TEXT_RESPONSE = make_model_response(make_text_block("Done."))
OUTAGE = make_error_response(503, retry_after=3600)


@pytest.mark.parametrize(
    ("primary", "secondary"), [("anthropic", "openai"), ("openai", "bedrock"), ("vertex", "anthropic")]
)
def test_fallback_continues_conversation_without_foreign_payloads(start_api, open_client, primary, secondary):
    call = make_tool_call("save", text="first") | {"id": "functions.save:0" if primary == "openai" else "toolu_1"}
    primary_api = start_api(primary, [make_model_response(THINKING, call), OUTAGE])
    secondary_api = start_api(secondary, [make_model_response(make_tool_call("save")), TEXT_RESPONSE])
    fallback = build_agent(secondary, model="spare", price=Price(input=1000, output=0), context_window=5000)
    client = open_client(primary, primary_api.environ | secondary_api.environ, fallback=fallback)
    messages = [QUESTION]
    for _ in range(3):
        reply = client.request_reply(*messages)
        messages += [reply.message, build_results_message(reply)]
    assert (reply.text, reply.model, reply.usage.usd) == ("Done.", "spare", 1.0)
    assert client.models == [build_agent(primary).model, "spare", "spare"]
    assert "private" in json.dumps(primary_api.requests[1]) and "private" not in json.dumps(secondary_api.requests)
    assert "first" in json.dumps(secondary_api.requests[0]) and client.get_limits().context_tokens == 5000
    assert f"Falling back to the agent `{secondary}` (spare)" in client.output_text


@pytest.mark.parametrize(
    ("platform", "response", "request_count"),
    [
        ("anthropic", make_error_response(529), 7),
        ("anthropic", make_error_response(429, error_code="enforced_spend_limit_reached"), 1),
        ("anthropic", make_error_response(429, error_code="ramp_limit_exceeded"), 7),
        ("anthropic", make_error_response(402), 1),
        ("openai", make_error_response(429, error_code="insufficient_quota"), 1),
    ],
)
def test_spend_cap_falls_back_without_retries(start_api, open_client, platform, response, request_count):
    primary_api, secondary_api = start_api(platform, lambda _: response), start_api("foundry", [TEXT_RESPONSE])
    client = open_client(platform, primary_api.environ | secondary_api.environ, fallback=build_agent("foundry"))
    assert (client.request_reply().text, len(primary_api.requests)) == ("Done.", request_count)


@pytest.mark.parametrize("response", [make_error_response(401), make_model_response(stop_reason="refusal")])
def test_permanent_error_does_not_fall_back(start_api, open_client, response):
    primary_api, secondary_api = start_api("anthropic", [response]), start_api("openai")
    client = open_client("anthropic", primary_api.environ | secondary_api.environ, fallback=build_agent("openai"))
    with pytest.raises(TaskError):
        client.request_reply()
    assert secondary_api.http_requests == []


def test_chain_ends_with_error_of_last_fallback(start_api, open_client):
    api = start_api("openai", [make_error_response(503, "Last resort", retry_after=3600)])
    fallback = build_agent("anthropic", name="second", base_url=UNREACHABLE_URL, fallback=build_agent("openai"))
    client = open_client("anthropic", api.environ, base_url=UNREACHABLE_URL, fallback=fallback)
    with pytest.raises(ModelUnavailableError, match="Last resort"):
        client.request_reply()
    assert client.output_text.count("Falling back") == 2


def test_paused_turn_continues_on_fallback_without_web_tools(start_api, open_client):
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "owls"}}
    pause = make_model_response(make_text_block("Searching."), search, stop_reason="pause_turn")
    primary_api, secondary_api = start_api("anthropic", [pause, OUTAGE]), start_api("bedrock", [TEXT_RESPONSE])
    client = open_client("anthropic", primary_api.environ | secondary_api.environ, fallback=build_agent("bedrock"))
    reply = client.request_reply(capabilities=["web_search"])
    assert client.request_reply(QUESTION, reply.message, capabilities=["web_search"]).text == "Done."
    assert "which has no web_search" in client.output_text


def test_run_completes_on_fallback_and_masks_its_key(project, start_api):
    api = start_api("openai")
    key = api.environ["OPENAI_API_KEY"]
    api.script = [make_model_response(make_text_block(f"It is {key}."), make_write_call("note", "Hello"))]
    project.environ |= api.environ | {"ANTHROPIC_API_KEY": "sk-fake-api-key"}
    project.commit_files({"zoo.yml": "agents: {main: {fallback: spare}, spare: {provider: openai, model: gpt-5}}"})
    project.write_spec(
        """
        artifacts: {note: note.md}
        roles: {writer: {kind: agent, capabilities: [file_write]}}
        stages: {write: {role: writer, prompt: Write., outputs: [note]}}
        """
    )
    result = project.run_cli("run", "flow", "--id", "r1")
    output = result.stdout + result.stderr
    assert project.read_file("note.md").strip() == "Hello"
    assert "Falling back to the agent `spare` (gpt-5)" in output and "It is ***." in output
    assert project.read_state().usage.usd == pytest.approx(0.00225)
