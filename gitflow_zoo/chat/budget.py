"""Tracks and limits the cost of a chat. The runs that a chat starts have their own budgets."""

from gitflow_zoo.chat.user_interface import ChatInterface
from gitflow_zoo.core.values import Usage
from gitflow_zoo.views.formatting import format_cost, format_count, format_usd

UNPRICED_TOKENS_PER_USD = 500_000
"""The conversion rate that applies the budget to a model with no known price."""


class ChatBudget:
    """The `ModelCallMonitor` of a chat."""

    def __init__(self, limit_usd: float, interface: ChatInterface) -> None:
        self.limit_usd, self.usage, self._interface = limit_usd, Usage(), interface

    def emit_output(self, text: str) -> None:
        self._interface.write_model_text(text)

    def has_budget(self) -> bool:
        return self.usage.usd + self.usage.unpriced_tokens / UNPRICED_TOKENS_PER_USD < self.limit_usd

    def record_usage(self, usage: Usage, model: str) -> None:
        self.usage += usage

    def __str__(self) -> str:
        token_limit = format_count(round(self.limit_usd * UNPRICED_TOKENS_PER_USD), "token")
        limit = token_limit if self.usage.unpriced_tokens else format_usd(self.limit_usd)
        return f"This chat has used {format_cost(self.usage) or 'nothing'}; its limit is {limit}."
