"""Records a CLI's spending call by call, and then whatever its final totals add."""

from collections.abc import Callable

from msgspec.structs import astuple, replace

from gitflow_zoo.agents.presets.base import CallUsage, FinalReport
from gitflow_zoo.agents.presets.pricing import price_reported_tokens
from gitflow_zoo.core.values import Usage
from gitflow_zoo.execution.job import Job
from gitflow_zoo.execution.usage_report import sanitize_model_name
from gitflow_zoo.spec.agent_config import Agent


class UsageMeter:
    """Counts each token once, whichever events repeat it. Recorded usage is never reduced."""

    def __init__(self, job: Job, agent: Agent, reports_cost: bool) -> None:
        self._job, self._agent = job, agent
        self._uses_reported_cost = reports_cost and not agent.price
        self._calls: dict[str, CallUsage] = {}
        self._unrecorded_usage: dict[str, Usage] = {}
        """By call id. Each call is priced separately, because a price can depend on the size of the request."""
        self.model = agent.model
        """The model of the latest call."""
        self.recorded_usage = Usage()

    def update_call(self, call: CallUsage) -> None:
        previous = self._calls.get(call.call_id, CallUsage(call.call_id, self.model, Usage()))
        self.model = sanitize_model_name(call.model, self._job.secrets) or previous.model
        increase = _subtract_usage(replace(call.usage, calls=1), previous.usage)
        self._calls[call.call_id] = CallUsage(call.call_id, self.model, previous.usage + increase)
        if increase != Usage():
            self._unrecorded_usage[call.call_id] = self._unrecorded_usage.get(call.call_id, Usage()) + increase

    def record_calls(self) -> Usage:
        """Record the calls so far, and return the usage that this adds."""
        added_usage = Usage()
        for call_id, tokens in list(self._unrecorded_usage.items()):
            model = self._calls[call_id].model
            usage = price_reported_tokens(tokens, model, self._agent)
            # Unpriced tokens would be counted a second time by the cost in the final report.
            if not (usage.unpriced_tokens and self._uses_reported_cost):
                del self._unrecorded_usage[call_id]
                added_usage += self._record_usage(usage, model)
        return added_usage

    def record_remainder(self, report: FinalReport | None) -> Usage:
        """Record the remaining calls and what `report` has beyond all calls. Return the usage that this adds."""
        items = [(self._calls[call_id].model, tokens) for call_id, tokens in self._unrecorded_usage.items()]
        items += self._list_unattributed_tokens(report.usage_by_model) if report else []
        self._unrecorded_usage = {}
        if self._uses_reported_cost and report and report.usd is not None:
            # The tolerance ignores the rounding error between two sums of the same prices.
            remaining_usd = round(max(report.usd - self.recorded_usage.usd, 0.0), 12)
            model, tokens = items.pop() if items else (self.model, Usage())
            items.append((model, replace(tokens, usd=remaining_usd)))
        else:
            items = [(model, price_reported_tokens(tokens, model, self._agent)) for model, tokens in items]
        return sum((self._record_usage(usage, model) for model, usage in items if usage != Usage()), Usage())

    def _list_unattributed_tokens(self, usage_by_model: dict[str, Usage]) -> list[tuple[str, Usage]]:
        """Return the tokens in the totals that no known call accounts for, such as those of a routing model."""
        calls = self._calls.values()
        # The overall difference is the limit, because the totals may use another name for a call's model.
        remainder = _subtract_usage(sum(usage_by_model.values(), Usage()), sum((call.usage for call in calls), Usage()))
        items = []
        for name, total in usage_by_model.items():
            model = sanitize_model_name(name, self._job.secrets) or self.model
            attributed_usage = sum((call.usage for call in calls if call.model == model), Usage())
            tokens = _combine_usage(min, _subtract_usage(total, attributed_usage), remainder)
            remainder = _subtract_usage(remainder, tokens)
            if tokens != Usage():
                items.append((model, replace(tokens, calls=1)))
        return items

    def _record_usage(self, usage: Usage, model: str) -> Usage:
        self._job.monitor.record_usage(usage, model)
        self.recorded_usage += usage
        return usage


def _subtract_usage(minuend: Usage, subtrahend: Usage) -> Usage:
    """Return the difference of each field, or zero where it would be negative."""
    return _combine_usage(lambda left, right: left - min(left, right), minuend, subtrahend)


def _combine_usage(operation: Callable[[int, int], int], left: Usage, right: Usage) -> Usage:
    values = map(operation, astuple(left), astuple(right), strict=True)
    return Usage(**dict(zip(Usage.__struct_fields__, values, strict=True)))
