"""Prices the tokens that an external program has reported."""

from msgspec.structs import replace

from gitflow_zoo.core.values import Usage
from gitflow_zoo.spec.agent_config import Agent
lazy from gitflow_zoo.agents.providers.pricing import price_usage


def price_reported_tokens(usage: Usage, model: str, agent: Agent | None = None) -> Usage:
    """Return `usage` with its cost, from the `price` of the program agent `agent` or else from the price lists."""
    program = Agent(name="", command="program", model=model, price=agent.price if agent else None)
    return price_usage(replace(usage, unpriced_tokens=0), program)
