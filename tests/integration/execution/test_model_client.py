"""Retries, stop reasons, cancellation and pricing, through the Anthropic provider."""

import socket
import threading

import pytest

from gitflow_zoo.agents import model_client
from gitflow_zoo.agents.providers.base import MAX_REQUEST_ATTEMPT_COUNT
from gitflow_zoo.spec.agent_config import Price
from tests.fakes.messages_api import (
    extract_request_text,
    make_error_response,
    make_model_response,
    make_text_block,
    make_tool_call,
    make_write_call,
)

DRAFT_OUTPUTS = {"draft": "draft.md"}
VALID_RESPONSE = make_model_response(make_write_call("draft", "whole"))
PARTIAL_WRITE_CALL = make_write_call("draft", "half")


@pytest.fixture(autouse=True)
def disable_backoff(monkeypatch):
    monkeypatch.setattr(model_client, "INITIAL_BACKOFF_SECONDS", 0)


@pytest.mark.parametrize("status", [429, 500, 529])
def test_transient_error_is_retried_without_usage(agent_runner, status):
    attempt = agent_runner([make_error_response(status), VALID_RESPONSE], outputs=DRAFT_OUTPUTS)
    assert (attempt.outcome.status, attempt.job.monitor.usage.calls) == ("ok", 1)


@pytest.mark.parametrize("fault", ["cut", "early", "overloaded"])
def test_broken_stream_is_billed_and_retried(agent_runner, fault):
    attempt = agent_runner(
        [make_model_response(make_text_block("word " * 800), PARTIAL_WRITE_CALL, fault=fault), VALID_RESPONSE],
        outputs=DRAFT_OUTPUTS,
    )
    usage = attempt.job.monitor.usage
    assert (attempt.read_file("draft.md"), attempt.requests[0], usage.calls) == ("whole", attempt.requests[1], 2)
    assert usage.output_tokens > 1000


@pytest.mark.parametrize(
    ("response", "cause", "request_count"),
    [
        (make_error_response(529, "Overloaded"), "Overloaded", MAX_REQUEST_ATTEMPT_COUNT),
        (make_error_response(429, retry_after=3600), "3600", 1),
        (make_error_response(401), "ANTHROPIC_API_KEY", 1),
        (make_error_response(404), "claude-sonnet-5-6", 1),
        (make_error_response(413), "too large", 1),
        (make_error_response(400, "prompt is too long: 1000001 tokens"), "too large", 1),
        (make_error_response(400, "Your credit balance is too low"), "credit balance", 1),
        (make_model_response(PARTIAL_WRITE_CALL, stop_reason="refusal"), "refused", 1),
        (make_model_response(PARTIAL_WRITE_CALL, stop_reason="model_context_window_exceeded"), "context", 1),
        (make_model_response(PARTIAL_WRITE_CALL, stop_reason="schema_enforcement_failed"), "schema", 1),
        (make_model_response(PARTIAL_WRITE_CALL, stop_reason="something_new"), "something_new", 1),
        (make_error_response(429, "Spent", error_code="enforced_spend_limit_reached"), "spend limit", 1),
        (make_model_response(), "missing", 3),
    ],
)
def test_permanent_error_fails_with_cause_and_writes_nothing(agent_runner, response, cause, request_count):
    attempt = agent_runner(lambda _: response, outputs=DRAFT_OUTPUTS)
    assert (attempt.outcome.status, cause in attempt.outcome.reason, len(attempt.requests)) == (
        "failed",
        True,
        request_count,
    )
    assert not (attempt.job.workspace / "draft.md").exists()


def test_complete_call_that_ends_the_turn_is_executed(agent_runner):
    response = make_model_response(make_write_call("draft", "whole"), stop_reason="end_turn")
    assert agent_runner([response], outputs=DRAFT_OUTPUTS).read_file("draft.md") == "whole"


def test_connection_error_names_base_url(agent_runner):
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused_socket.getsockname()[1]}"
        assert url in agent_runner([], agent={"base_url": url}).outcome.reason


def test_connection_error_omits_credentials_in_base_url(agent_runner):
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused_socket.getsockname()[1]}"
        attempt = agent_runner([], environ={"ANTHROPIC_BASE_URL": f"http://ann:url-password@{address}"})
    assert f"http://***@{address}" in attempt.outcome.reason
    assert "url-password" not in attempt.outcome.reason + attempt.job.monitor.output_text


def test_call_with_deeply_nested_arguments_gets_error_that_names_limit(agent_runner):
    deep_call = PARTIAL_WRITE_CALL | {"input": '{"content": ' + "[" * 150 + "]" * 150 + "}"}
    attempt = agent_runner([make_model_response(deep_call), VALID_RESPONSE], outputs=DRAFT_OUTPUTS)
    assert "nested more than 100 deep" in extract_request_text(attempt.requests[1]["messages"][-1])
    assert attempt.read_file("draft.md") == "whole"


def test_call_with_truncated_arguments_is_not_executed(agent_runner):
    attempt = agent_runner(
        [make_model_response(PARTIAL_WRITE_CALL | {"input": '{"content": "half", "summ'}), VALID_RESPONSE],
        outputs=DRAFT_OUTPUTS,
    )
    assert attempt.read_file("draft.md") == "whole"
    assert "valid JSON" in extract_request_text(attempt.requests[1]["messages"][-1])


def test_repeated_tool_error_fails_after_three_turns(agent_runner):
    attempt = agent_runner(
        [make_model_response(PARTIAL_WRITE_CALL | {"input": '{"content": oops}'})] * 10, outputs=DRAFT_OUTPUTS
    )
    assert (len(attempt.requests), "valid JSON" in attempt.outcome.reason) == (3, True)


def test_paused_turn_is_sent_back_unmodified(agent_runner):
    thinking = {"type": "thinking", "thinking": "Search first, then write it all down.", "signature": "c2ln"}
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "cats"}}
    search_result = {"type": "web_search_result", "url": "u", "title": "t", "encrypted_content": "e", "page_age": None}
    search_results = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": [search_result]}
    attempt = agent_runner(
        [make_model_response(thinking, search, search_results, stop_reason="pause_turn"), VALID_RESPONSE],
        outputs=DRAFT_OUTPUTS,
        agent={"effort": "low"},
    )
    assert attempt.requests[1]["messages"][-1] == {"role": "assistant", "content": [thinking, search, search_results]}
    assert attempt.requests[1]["output_config"] == {"effort": "low"}


def test_cancellation_aborts_stalled_stream(agent_runner):
    def cancel_when_stalled(job, api):
        threading.Thread(
            target=lambda: api.stream_stalled.wait(20) and job.cancellation_token.request_cancellation()
        ).start()

    assert agent_runner([make_model_response(fault="hang")], before_run=cancel_when_stalled).outcome.status == "stopped"


def test_timeout_aborts_stalled_stream(agent_runner):
    assert "timed out" in agent_runner([make_model_response(fault="hang")], stage={"timeout": 0.1}).outcome.reason


def test_budget_is_checked_before_each_call(agent_runner):
    def limit_to_two_calls(job, _):
        job.monitor.max_call_count = 2

    attempt = agent_runner(
        [make_model_response(make_tool_call("list_files")), make_model_response(fault="cut"), VALID_RESPONSE],
        outputs=DRAFT_OUTPUTS,
        before_run=limit_to_two_calls,
    )
    assert (attempt.outcome.status, len(attempt.requests)) == ("budget", 2)


@pytest.mark.parametrize(
    ("agent", "usd", "unpriced_tokens"),
    [
        ({"model": "claude-haiku-4-5"}, (1000 * 1 + 100 * 5 + 2000 * 0.1 + 400 * 1.25) / 1e6 + 0.02, 0),
        ({"price": Price(input=2, output=3, cache_read=1)}, (1400 * 2 + 100 * 3 + 2000) / 1e6 + 0.02, 0),
        ({"model": "home-made"}, 0.02, 3500),
    ],
)
def test_usage_is_priced_or_counted_as_unpriced(agent_runner, agent, usd, unpriced_tokens):
    searches = {"web_search_requests": 2, "web_fetch_requests": 0}
    counts = {"cache_read_input_tokens": 2000, "cache_creation_input_tokens": 400, "server_tool_use": searches}
    usage = agent_runner(
        [make_model_response(PARTIAL_WRITE_CALL, usage=counts)], outputs=DRAFT_OUTPUTS, agent=agent
    ).job.monitor.usage
    assert (usage.usd, usage.unpriced_tokens) == (pytest.approx(usd), unpriced_tokens)


def test_secrets_are_redacted_from_model_text(agent_runner):
    secret = "a secret that spans several events"
    attempt = agent_runner([make_model_response(make_text_block(f"It is {secret}."))], secrets=(secret,))
    assert (attempt.job.monitor.output_text, attempt.outcome.summary) == ("It is ***.\n", "It is ***.")
