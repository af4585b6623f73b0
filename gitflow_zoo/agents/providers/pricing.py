"""Computes the cost of a model call."""

from contextlib import suppress

from msgspec.structs import replace
lazy import genai_prices
lazy from genai_prices.types import PriceCalculation

from gitflow_zoo.core.values import Usage
from gitflow_zoo.spec.agent_config import Agent, Price

CHARACTERS_PER_TOKEN = 4
"""Estimates the usage that an API does not report."""
WEB_SEARCH_PRICE_USD = 0.01
"""The price of one web search if no price list applies."""
PROGRAM_PRICE_LIST_IDS = ("anthropic", "openai", "google")
"""A program names only its model, which is looked up in each of these lists."""


def price_usage(usage: Usage, agent: Agent, web_search_count: int = 0) -> Usage:
    """Return `usage` with its cost, from `agent.price` or else from the genai-prices list of its provider.

    The tokens of a model with no known price are counted in `unpriced_tokens`, so that no call is free.
    """
    search_cost = web_search_count * WEB_SEARCH_PRICE_USD
    if agent.price:
        return replace(usage, usd=_compute_token_cost(agent.price, usage) + search_cost)
    total_input_tokens = usage.input_tokens + usage.cache_read_tokens + usage.cache_write_tokens
    billable_usage = genai_prices.Usage(
        input_tokens=total_input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        web_searches=web_search_count,
    )
    if calculation := _calculate_list_price(billable_usage, agent):
        return replace(usage, usd=float(calculation.total_price))
    return replace(usage, usd=search_cost, unpriced_tokens=total_input_tokens + usage.output_tokens)


def find_listed_model(agent: Agent) -> PriceCalculation | None:
    """Return the provider and the model that genai-prices lists for `agent`, or None if it lists none."""
    return _calculate_list_price(genai_prices.Usage(), agent)


def _calculate_list_price(usage: genai_prices.Usage, agent: Agent) -> PriceCalculation | None:
    if agent.is_self_hosted:
        # A vendor with a compatible API has its own prices. Any other address may be a gateway to the provider.
        with suppress(LookupError):
            return genai_prices.calc_price(usage, agent.model, provider_api_url=agent.base_url)
    for price_list_id in PROGRAM_PRICE_LIST_IDS if agent.is_program else (agent.provider_profile.price_list_id,):
        with suppress(LookupError):
            return genai_prices.calc_price(usage, agent.model, provider_id=price_list_id)
    return None


def _compute_token_cost(price: Price, usage: Usage) -> float:
    return (
        usage.input_tokens * price.input
        + usage.output_tokens * price.output
        + usage.cache_read_tokens * (price.input if price.cache_read is None else price.cache_read)
        + usage.cache_write_tokens * (price.input if price.cache_write is None else price.cache_write)
    ) / 1e6
