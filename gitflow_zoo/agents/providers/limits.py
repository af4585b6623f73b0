"""Determines a model's limits: from `zoo.yml`, else from its API, else from offline data, else by default."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence

from gitflow_zoo.agents.providers.base import JsonObject, ModelLimits
from gitflow_zoo.agents.providers.pricing import find_listed_model
from gitflow_zoo.log import DebugLogger
from gitflow_zoo.spec.agent_config import Agent

_logger = DebugLogger(__name__)

LOOKUP_TIMEOUT_SECONDS = 10.0
DEFAULT_CONTEXT_TOKENS = 32_768
DEFAULT_OUTPUT_TOKENS = 8_192
DEFAULT_CLAUDE_LIMITS = ModelLimits(200_000, 32_000)
_CLAUDE_OUTPUT_TOKENS_BY_PATTERN = {
    r"claude-[a-z]+-5|claude-opus-4-[678]": 128_000,
    r"claude-(sonnet|haiku)-4|claude-opus-4-5": 64_000,
    r"claude-3-5": 8_192,
    r"claude-3-[a-z]": 4_096,
}
"""genai-prices lists no output limits, and only Anthropic's own API has a Models endpoint."""

_model_entries: dict[tuple[str, str], JsonObject] = {}
"""The answers of Models endpoints, by base URL and model."""


async def resolve_limits(agent: Agent, base_url: str, fetch_entry: Callable[[], Awaitable[JsonObject]]) -> ModelLimits:
    """Return the limits of the model of `agent`. `fetch_entry` returns its entry at the API, which may be empty."""
    key = (base_url, agent.model)
    if key not in _model_entries and not (agent.context_window and agent.max_tokens):
        try:
            _model_entries[key] = await asyncio.wait_for(fetch_entry(), LOOKUP_TIMEOUT_SECONDS)
        except Exception as error:  # The next model request reports a failure that matters.
            _logger.debug("No limits for %s from its API: %s", agent.model, type(error).__name__)
    entry = _model_entries.get(key, {})
    context_tokens = (
        agent.context_window
        # The fields of Anthropic, vLLM, OpenRouter and llama.cpp.
        or _read_token_count(entry, "max_input_tokens", "max_model_len", "context_length")
        or _read_token_count(entry.get("meta"), "n_ctx")
        or _get_offline_context_tokens(agent)
    )
    output_tokens = _read_token_count(entry, "max_tokens") or _get_offline_output_tokens(agent, context_tokens)
    return ModelLimits(context_tokens, agent.max_tokens or min(output_tokens, context_tokens))


def select_model_entry(entries: Sequence[JsonObject], model: str) -> JsonObject:
    """Return the entry for `model`. A server with one model serves it under any name."""
    return entries[0] if len(entries) == 1 else next((entry for entry in entries if entry.get("id") == model), {})


def clear_limits_cache() -> None:
    _model_entries.clear()


def _read_token_count(entry: object, *fields: str) -> int | None:
    values = map(entry.get, fields) if isinstance(entry, dict) else ()
    return next((value for value in values if isinstance(value, int) and value > 0), None)


def _is_claude(agent: Agent) -> bool:
    # On a cloud platform, the name may be that of a deployment or an inference profile.
    return "claude" in agent.model.lower() or not agent.provider_profile.has_compatible_servers


def _get_offline_context_tokens(agent: Agent) -> int:
    if (listing := find_listed_model(agent)) and listing.model.context_window:
        return listing.model.context_window
    return DEFAULT_CLAUDE_LIMITS.context_tokens if _is_claude(agent) else DEFAULT_CONTEXT_TOKENS


def _get_offline_output_tokens(agent: Agent, context_tokens: int) -> int:
    if not _is_claude(agent):
        # Some servers refuse a request if its prompt and `max_tokens` together exceed the context.
        return max(min(DEFAULT_OUTPUT_TOKENS, context_tokens // 4), 1)
    counts = (count for pattern, count in _CLAUDE_OUTPUT_TOKENS_BY_PATTERN.items() if re.search(pattern, agent.model))
    return next(counts, DEFAULT_CLAUDE_LIMITS.output_tokens)
