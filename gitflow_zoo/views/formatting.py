"""Format numbers, costs, times and lists for display."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

import msgspec

from gitflow_zoo.core.events import RunStarted
from gitflow_zoo.core.values import Usage

RUN_STATUS_LABELS = {
    "created": "paused",
    "running": "running",
    "waiting_gate": "waiting for a person",
    "completed": "completed",
    "failed": "failed",
    "cancelled": "cancelled",
}


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, pluralised unless `count` is 1."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_list(names: Sequence[str], conjunction: str = "and", limit: int = 5) -> str:
    """Join `names` as in `a, b and c`. Beyond `limit` entries, the last entry counts the omitted names."""
    if len(names) > limit:
        names = [*names[: limit - 1], f"{len(names) - limit + 1:,} more"]
    return f"{', '.join(names[:-1])} {conjunction} {names[-1]}" if len(names) > 1 else "".join(names)


def format_usd(usd: float) -> str:
    return f"${usd:.4f}" if 0 < usd < 0.01 else f"${usd:,.2f}"


def sum_tokens(usage: Usage) -> int:
    return usage.input_tokens + usage.output_tokens + usage.cache_read_tokens + usage.cache_write_tokens


def format_cost(usage: Usage) -> str:
    """Format the cost and token count of `usage`, or return an empty string if no model was called.

    Tokens with no known price are reported separately, so that they never appear to be free.
    """
    if usage.unpriced_tokens:
        unpriced = f"{usage.unpriced_tokens:,} tokens with no known price"
        return f"{format_usd(usage.usd)} and {unpriced}" if usage.usd else unpriced
    return f"{format_usd(usage.usd)} ({format_count(sum_tokens(usage), 'token')})" if usage.calls or usage.usd else ""


def format_timestamp(time: datetime) -> str:
    return f"{time.astimezone(UTC):%a %d %b %Y, %H:%M} UTC"


def format_duration(seconds: float) -> str:
    for unit, unit_seconds in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= unit_seconds:
            return f"{round(seconds / unit_seconds, 1):g}{unit}"
    return f"{seconds:.1f}s"


def punctuate_sentence(text: str) -> str:
    """Strip `text` and append a full stop, unless it is empty or already ends a sentence."""
    text = text.strip()
    return text if not text or text[-1] in ".!?…" else text + "."


def format_value(value: object) -> str:
    """Return `value` unchanged if it is a non-blank string, and its JSON encoding otherwise."""
    return value if isinstance(value, str) and value.strip() else msgspec.json.encode(value).decode()


def format_sandbox_levels(levels: Mapping[str, str]) -> str:
    """Format the result of `list_stage_levels`."""
    return ", ".join(f"{level} for the MCP server {name}" if name else level for name, level in levels.items())


def format_experiment_label(start_event: RunStarted) -> str:
    """Return the source of a fork and the directory of the fixtures, or "" if the run has neither."""
    source, fixtures = start_event.forked_from, start_event.fixtures
    parts = [f"fork of {source.run} from {source.task}"] if source else []
    return ", ".join(parts + ([f"fixtures from {fixtures.directory}"] if fixtures else []))
