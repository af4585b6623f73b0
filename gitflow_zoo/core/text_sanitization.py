"""Make untrusted text safe to display: strip terminal control sequences and build Markdown code fences."""

import re

# The patterns are compiled on first use because most commands need neither.
_ESCAPE_SEQUENCE_PATTERN = r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)"
# Bidirectional overrides are included because they make the displayed order differ from the stored order.
_CONTROL_CHARACTER_PATTERN = r"[\x00-\x08\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
_ZERO_WIDTH_PATTERN = r"[\u200b\u2060-\u2064\U000e0000-\U000e007f]"
"""Invisible characters that no script needs for spelling, unlike joiners and direction marks."""
MAX_ESCAPE_SEQUENCE_CHARS = 2000


def abbreviate_text(text: str, max_characters: int, continuation_hint: str = "") -> str:
    """Return `text` or, if it is longer than `max_characters`, its head and tail with a notice between them.

    In `continuation_hint`, `{offset}` stands for the index of the first omitted character.
    """
    if len(text) <= max_characters:
        return text
    head_length = max_characters // 3
    tail_start = len(text) - (max_characters - head_length)
    notice = f"{tail_start - head_length:,} characters are omitted. {continuation_hint.format(offset=head_length)}"
    return f"{text[:head_length]}\n[{notice.strip()}]\n{text[tail_start:]}"


def build_code_fence(text: str) -> str:
    """Return a Markdown code fence that is longer than any sequence of backticks in `text`."""
    return "`" * max([3, *(len(backticks) + 1 for backticks in re.findall("`+", text))])


def strip_control_sequences(text: str) -> str:
    if text.replace("\n", "").isprintable():
        return text
    return re.sub(f"{_ESCAPE_SEQUENCE_PATTERN}|{_CONTROL_CHARACTER_PATTERN}", "", text)


def reveal_hidden_characters(text: str) -> str:
    """Replace control and zero-width characters with their code points, for content that is under review.

    Stripping an escape sequence would hide the text inside it.
    """
    return re.sub(f"{_CONTROL_CHARACTER_PATTERN}|{_ZERO_WIDTH_PATTERN}", lambda match: f"<U+{ord(match[0]):04X}>", text)


def find_incomplete_escape_sequence(text: str) -> str:
    """Return the suffix of `text` that more input could complete to an escape sequence, or an empty string."""
    if "\x1b" not in (tail := text[-MAX_ESCAPE_SEQUENCE_CHARS:]):
        return ""
    match = re.search(r"\x1b(?:\[[0-?]*[ -/]*|\][^\x07\x1b\n]*\x1b?)?\Z", tail)
    return match[0] if match else ""
