"""Estimates the cost of a replay from the usage of the rejected draft, at today's prices."""

from collections.abc import Sequence
from typing import NamedTuple

from gitflow_zoo.agents.providers.pricing import price_usage
from gitflow_zoo.core.values import Usage
from gitflow_zoo.engine.replay.rejections import DraftSeries
from gitflow_zoo.spec.agent_config import Agent

JUDGE_OUTPUT_TOKENS = 300


class CostEstimate(NamedTuple):
    usd: float
    is_complete: bool


def estimate_replay_cost(series: DraftSeries, authors: Sequence[Agent], judge: Agent) -> CostEstimate:
    """Return the cost of a new draft by each of `authors`, and of a verdict on it for each rejection in `series`."""
    usage = series.first_draft_usage
    call_count = max(usage.calls, 1)
    # A price can depend on the size of a request, so the mean call is priced instead of the sum.
    mean_call = Usage(
        input_tokens=usage.input_tokens // call_count,
        output_tokens=usage.output_tokens // call_count,
        cache_read_tokens=usage.cache_read_tokens // call_count,
        cache_write_tokens=usage.cache_write_tokens // call_count,
    )
    if mean_call == Usage():
        # A program may report only its cost.
        return CostEstimate(usage.usd * len(authors), is_complete=False)
    # The judge reads about what the author read, and two drafts.
    prompt_tokens = mean_call.input_tokens + mean_call.cache_read_tokens + mean_call.cache_write_tokens
    judge_call = Usage(input_tokens=prompt_tokens + 2 * usage.output_tokens, output_tokens=JUDGE_OUTPUT_TOKENS)
    priced_calls = [
        *((_price_call(mean_call, author), call_count) for author in authors),
        (_price_call(judge_call, judge), len(authors) * len(series.rejections)),
    ]
    return CostEstimate(
        usd=sum(call.usd * count for call, count in priced_calls),
        is_complete=not any(call.unpriced_tokens for call, _ in priced_calls),
    )


def _price_call(call: Usage, agent: Agent) -> Usage:
    """Return `call` with its cost. A `command` agent has no price, because its `model` is only the default."""
    return Usage(unpriced_tokens=call.input_tokens + call.output_tokens) if agent.command else price_usage(call, agent)
