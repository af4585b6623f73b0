"""Validation of schedules in the syntax that GitHub Actions accepts: five POSIX cron fields."""

import re
from typing import Any
lazy import zoneinfo

from gitflow_zoo.errors import Refused
from gitflow_zoo.spec.diagnostics import quote_value
from gitflow_zoo.spec.parsing.field_types import ScalarType

_MONTH_NAMES = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_WEEKDAY_NAMES = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_CRON_FIELDS = (
    ("minute", 0, 59, ()),
    ("hour", 0, 23, ()),
    ("day", 1, 31, ()),
    ("month", 1, 12, _MONTH_NAMES),
    ("weekday", 0, 6, _WEEKDAY_NAMES),
)
_CRON_RANGE_PATTERN = re.compile(r"(?:\*|(\w{1,3})(?:-(\w{1,3}))?)(?:/0?[1-9][0-9]?)?", re.ASCII)


class CronType(ScalarType):
    """A cron schedule, normalized to single spaces between its fields."""

    expected = 'five cron fields (minute, hour, day, month, weekday), such as "0 6 * * 1"'

    def parse_text(self, text: str) -> str | None:
        fields = text.split()
        if len(fields) != len(_CRON_FIELDS):
            return None
        for field, (field_name, minimum, maximum, names) in zip(fields, _CRON_FIELDS, strict=True):
            if not all(_is_valid_range(part, minimum, maximum, names) for part in field.split(",")):
                raise Refused(
                    f"{quote_value(field)} is not a cron {field_name}; use {minimum} to {maximum}, with * , - and /"
                )
        return " ".join(fields)

    def build_json_schema(self) -> dict[str, Any]:
        return {"type": "string", "pattern": r"^\s*\S+(\s+\S+){4}\s*$"}


class TimezoneType(ScalarType):
    expected = "an IANA time zone, such as Europe/Paris"

    def parse_text(self, text: str) -> str:
        try:
            return zoneinfo.ZoneInfo(text).key
        except zoneinfo.ZoneInfoNotFoundError, ValueError, OSError:
            raise Refused(
                f"unknown time zone {quote_value(text)}; use {self.expected}, or install tzdata if this is one"
            ) from None

    def build_json_schema(self) -> dict[str, Any]:
        return {"type": "string"}


def _is_valid_range(part: str, minimum: int, maximum: int, names: tuple[str, ...]) -> bool:
    match = _CRON_RANGE_PATTERN.fullmatch(part.upper())
    if not match:
        return False
    bounds = [
        names.index(bound) + minimum if bound in names else int(bound) if bound.isdigit() else -1
        for bound in match.groups()
        if bound
    ]
    return bounds == sorted(bounds) and all(minimum <= bound <= maximum for bound in bounds)
