"""The patterns of a trigger's `branches` and `paths`: the subset `*`, `**` and a leading `!` of GitHub's syntax."""

import re
from collections.abc import Sequence
from functools import cache

_REGEX_BY_WILDCARD = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*"}


def matches_filter(name: str, patterns: Sequence[str]) -> bool:
    """Return True if `patterns` is empty, or if the last pattern that matches `name` has no leading `!`."""
    for pattern in reversed(patterns):
        if _compile_pattern(pattern.removeprefix("!")).fullmatch(name):
            return not pattern.startswith("!")
    return not patterns


@cache
def _compile_pattern(pattern: str) -> re.Pattern[str]:
    parts = re.split(r"((?<![^/])\*\*/|\*\*|\*)", pattern)
    return re.compile("".join(_REGEX_BY_WILDCARD.get(part) or re.escape(part) for part in parts), re.DOTALL)
