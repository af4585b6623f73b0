"""Formats the lines of a file for a model."""

import re

from gitflow_zoo.core.redaction import redact_secrets

MAX_EXCERPT_CHARACTERS = 500
LINE_NUMBER_PREFIX_PATTERN = re.compile(r"(?m)^ *\d+\t")


def split_lines(text: str) -> list[str]:
    """Split `text` at LF only, so that line numbers agree with Git's."""
    return text.removesuffix("\n").split("\n") if text else []


def format_numbered_line(number: int, line: str) -> str:
    return f"{number}\t{line}"


def truncate_line(line: str, secrets: tuple[str, ...], focus_offset: int = 0) -> str:
    """Return at most `MAX_EXCERPT_CHARACTERS` of `line`, around `focus_offset`."""
    line = redact_secrets(line, secrets)  # A truncated secret could no longer be recognized.
    start = max(min(focus_offset - MAX_EXCERPT_CHARACTERS // 2, len(line) - MAX_EXCERPT_CHARACTERS), 0)
    end = start + MAX_EXCERPT_CHARACTERS
    return "…" * (start > 0) + line[start:end] + "…" * (end < len(line))
