"""Parsing of durations such as `90s` and `1.5h`."""

import re

from gitflow_zoo.errors import Refused
from gitflow_zoo.spec.diagnostics import quote_value

DURATION_PATTERN = r"^([0-9]{1,9}(?:\.[0-9]{1,9})?) ?(ms|s|m|h|d)$"
_SECONDS_PER_UNIT = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_MAX_DURATION_DAYS = 3650


def parse_duration(text: str) -> float:
    """Return the duration `text` in seconds. Raise `Refused` if it is malformed or too long."""
    match = re.match(DURATION_PATTERN, text.strip())
    if not match:
        raise Refused(
            f"{quote_value(text)} is not a duration; write a number and a unit (ms, s, m, h or d), such as 90s"
        )
    seconds = float(match[1]) * _SECONDS_PER_UNIT[match[2]]
    if seconds > _MAX_DURATION_DAYS * _SECONDS_PER_UNIT["d"]:
        raise Refused(f"{quote_value(text)} is too long a duration; use at most {_MAX_DURATION_DAYS}d")
    return seconds
