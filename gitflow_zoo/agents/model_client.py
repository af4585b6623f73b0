"""Requests replies from any `ModelProvider`, with a budget check, retries, fallback and redacted live output."""

import asyncio
import itertools
import random
from collections.abc import Callable, Mapping
from typing import Protocol

from msgspec.structs import replace

from gitflow_zoo.agents.prompt_cache import wait_for_cached_prefix
from gitflow_zoo.agents.providers.base import (
    CONTEXT_OVERFLOW_MESSAGE,
    ContextOverflowError,
    ModelLimits,
    ModelProvider,
    ModelReply,
    ModelRequest,
    ModelUnavailableError,
    TransientModelError,
)
from gitflow_zoo.agents.providers.errors import format_request_id
from gitflow_zoo.agents.providers.factory import create_provider
from gitflow_zoo.agents.providers.history import count_content_characters, remove_foreign_payloads
from gitflow_zoo.core.redaction import StreamRedactor, redact_secrets
from gitflow_zoo.core.values import Usage
from gitflow_zoo.errors import TaskError
from gitflow_zoo.log import DebugLogger
from gitflow_zoo.spec.agent_config import Agent
from gitflow_zoo.spec.model_providers import WEB_CAPABILITIES

_logger = DebugLogger(__name__)


INITIAL_BACKOFF_SECONDS = 0.5
MAX_BACKOFF_SECONDS = 300.0
MAX_REQUEST_BYTES = 32_000_000
MAX_QUOTED_CHARACTERS = 500


class ModelCallMonitor(Protocol):
    """The methods of `JobMonitor` that a model call needs."""

    def emit_output(self, text: str) -> None: ...

    def has_budget(self) -> bool: ...

    def record_usage(self, usage: Usage, model: str) -> None: ...


class BudgetExceededError(Exception):
    """The budget does not allow another model call."""


class ModelClient:
    """Calls the model of `agent` or, once its API has stayed unavailable, the model of its fallback.

    Cancelling a call aborts its stream and still records its usage.
    """

    def __init__(
        self, agent: Agent, environ: Mapping[str, str], monitor: ModelCallMonitor, secrets: tuple[str, ...]
    ) -> None:
        self._agent = agent
        self._environ = environ
        self._monitor = monitor
        self._secrets = secrets
        self._provider: ModelProvider | None = None

    async def close(self) -> None:
        provider, self._provider = self._provider, None
        if provider:
            await provider.close()

    async def get_limits(self) -> ModelLimits:
        """Return the limits of the model that the next request goes to. Raise `TaskError` for invalid settings."""
        return await self._get_provider().get_limits()

    async def request_reply(self, request: ModelRequest) -> ModelReply:
        """Return a reply that ended its turn, called tools, paused or was cut off at `max_tokens`.

        Raise `ContextOverflowError` if a shorter request may succeed, and else `TaskError` or `BudgetExceededError`.
        """
        # A server may close the connection during such an upload, which would look like an outage.
        if sum(count_content_characters(message.content) for message in request.messages) > MAX_REQUEST_BYTES:
            raise ContextOverflowError(f"the input {CONTEXT_OVERFLOW_MESSAGE} (over {MAX_REQUEST_BYTES // 10**6} MB)")
        while True:
            try:
                reply = await self._request_with_retries(remove_foreign_payloads(request, self._agent.name))
                return self._check_stop_reason(reply)
            except ModelUnavailableError as error:
                if self._agent.fallback is None:
                    raise
                await self._switch_to_fallback(self._agent.fallback, error, request)

    def _get_provider(self) -> ModelProvider:
        self._provider = self._provider or create_provider(self._agent, self._environ)
        return self._provider

    async def _switch_to_fallback(self, fallback: Agent, error: ModelUnavailableError, request: ModelRequest) -> None:
        lost_capabilities = [
            name
            for name in WEB_CAPABILITIES
            if name in request.capabilities and name not in fallback.provider_profile.web_capabilities
        ]
        suffix = f", which has no {' or '.join(lost_capabilities)}" if lost_capabilities else ""
        self._emit_line(f"{self._agent.model} is unavailable: {error}")
        self._emit_line(f"Falling back to the agent `{fallback.name}` ({fallback.model}){suffix}")
        await self.close()
        self._agent = fallback

    async def _request_with_retries(self, request: ModelRequest) -> ModelReply:
        attempt_numbers = itertools.count(1)
        while True:
            try:
                async with wait_for_cached_prefix(self._agent, request) as on_start:
                    if not self._monitor.has_budget():
                        raise BudgetExceededError
                    return await self._stream_reply(request, on_start)
            except TransientModelError as error:
                await self._wait_before_retry(error, next(attempt_numbers))

    async def _stream_reply(self, request: ModelRequest, on_start: Callable[[], None]) -> ModelReply:
        agent, redactor, has_open_line, reply_usage = self._agent, StreamRedactor(self._secrets), False, Usage()

        def emit_text(text: str) -> None:
            nonlocal has_open_line
            if redacted_text := redactor.feed(text):
                self._monitor.emit_output(redacted_text)
                has_open_line = not redacted_text.endswith("\n")

        def record_usage(usage: Usage) -> None:
            nonlocal reply_usage
            reply_usage = usage
            self._monitor.record_usage(usage, agent.model)

        try:
            with _logger.log_duration("Request to %s with %d messages", agent.model, len(request.messages)):
                reply = await self._get_provider().stream_reply(request, on_start, emit_text, record_usage)
        finally:
            if (remaining_text := redactor.flush()) or has_open_line:
                self._monitor.emit_output(remaining_text + "\n")
        message = reply.message and replace(reply.message, agent_name=agent.name)
        return replace(reply, message=message, model=agent.model, usage=reply_usage)

    async def _wait_before_retry(self, error: TransientModelError, attempt_count: int) -> None:
        if attempt_count >= error.max_attempt_count:
            raise ModelUnavailableError(f"{error}; gave up after {attempt_count} attempts, so try again later")
        delay = error.retry_after_seconds
        if delay is None:
            delay = INITIAL_BACKOFF_SECONDS * 2 ** (attempt_count - 1) * random.uniform(0.75, 1.25)
        if delay > MAX_BACKOFF_SECONDS:
            raise ModelUnavailableError(
                f"{error}; the server requests a delay of {delay:.0f}s, so try again after that"
            )
        self._emit_line(f"{error}; retrying in {delay:.1f}s")
        await asyncio.sleep(delay)

    def _emit_line(self, text: str) -> None:
        self._monitor.emit_output(redact_secrets(f"{text}\n", self._secrets))

    def _check_stop_reason(self, reply: ModelReply) -> ModelReply:
        _logger.debug("Reply from %s: %s, %d tool calls", reply.model, reply.stop_reason, len(reply.tool_calls))
        request_id = format_request_id(reply.request_id)
        match reply.stop_reason:
            case "end_turn" | "tool_calls":
                # Servers end a turn that has calls with either reason, and some report calls that they could not parse.
                return replace(reply, stop_reason="tool_calls" if reply.tool_calls else "end_turn")
            case "paused" | "max_tokens":
                return reply
            case "refusal":
                explanation = f" ({reply.stop_detail})" if reply.stop_detail else ""
                # Redact first, because truncation could split a secret.
                last_words = redact_secrets(reply.text, self._secrets)[-MAX_QUOTED_CHARACTERS:]
                quote = f' after writing "{last_words}"' if last_words else ""
                raise TaskError(
                    f"the model refused{explanation}{quote}{request_id}; "
                    "change the prompt or the inputs, or use another model"
                )
            case "context_overflow":
                raise ContextOverflowError(
                    f"the answer was cut off{request_id}: the conversation {CONTEXT_OVERFLOW_MESSAGE}"
                )
            case "schema_violation":
                raise TaskError(
                    f"the API could not enforce the schema of the model's answer{request_id}; simplify the schema"
                )
            case "unknown":
                raise TaskError(
                    f"the model stopped for an unknown reason, `{reply.stop_detail}`{request_id}; try again"
                )
