"""Finds the text that `edit_file` replaces, and explains why it was not found."""

import difflib
import heapq
import re
from collections import Counter

from gitflow_zoo.agents.tools.line_format import (
    LINE_NUMBER_PREFIX_PATTERN,
    format_numbered_line,
    split_lines,
    truncate_line,
)
from gitflow_zoo.core.line_matching import count_common_edge_items
from gitflow_zoo.core.text_file import Replacement, compute_replacements
from gitflow_zoo.errors import TaskError

MAX_SHOWN_LINE_COUNT = 40
MAX_COMPARED_CHARACTERS = 300
MAX_CANDIDATE_COUNT = 20
MAX_ANCHOR_COUNT = 5
MIN_SIMILARITY = 0.5


def find_replacements(
    text: str, old: str, new: str, *, everywhere: bool, secrets: tuple[str, ...]
) -> list[Replacement]:
    """Return the replacements of `old` by `new` in `text`. Raise `TaskError` if `old` is missing or ambiguous."""
    old, new = (fragment.replace("\r\n", "\n") for fragment in (old, new))
    if not old:
        raise TaskError("`old` is empty. Give the text to replace, or a line next to the insertion.")
    offsets = [match.start() for match in re.finditer(re.escape(old), text)]
    if not offsets:
        raise TaskError(f"`old` is not in the file. {_explain_mismatch(text, old, secrets)}")
    if len(offsets) > 1 and not everywhere:
        line_numbers = ", ".join(str(text.count("\n", 0, offset) + 1) for offset in offsets[:10])
        raise TaskError(
            f"`old` occurs {len(offsets)} times, at lines {line_numbers}{', …' * (len(offsets) > 10)}. "
            "Include more around it, or set `everywhere`."
        )
    changes = list(compute_replacements(old, new))
    return [Replacement(offset + start, offset + end, text) for offset in offsets for start, end, text in changes]


def _explain_mismatch(text: str, old: str, secrets: tuple[str, ...]) -> str:
    advice = "Copy it exactly, with its white space."
    if len(LINE_NUMBER_PREFIX_PATTERN.findall(old)) >= max(len(split_lines(old)) - 1, 1):
        unnumbered_old = LINE_NUMBER_PREFIX_PATTERN.sub("", old)
        if unnumbered_old in text or not LINE_NUMBER_PREFIX_PATTERN.search(text):
            old, advice = unnumbered_old, "It contains the line numbers of read_file. Omit them from `old` and `new`."
    lines, old_lines = split_lines(text), split_lines(old)
    if (start := _find_nearest_block(lines, old_lines)) is None:
        return f"{advice} Nothing similar was found, so read the file again."
    block = lines[start : start + len(old_lines)]
    if old not in text and "".join(old.split()) in "".join("".join(block).split()):
        advice += " Only the white space differs."
    # A long block is shown from just before its first difference.
    first_difference = count_common_edge_items(block, old_lines)[0]
    skipped_count = max(min(first_difference - 3, len(block) - MAX_SHOWN_LINE_COUNT), 0)
    rows = (
        format_numbered_line(number, truncate_line(line, secrets, _find_similar_offset(line, old_lines[0])))
        for number, line in enumerate(block[skipped_count:][:MAX_SHOWN_LINE_COUNT], start + skipped_count + 1)
    )
    return "\n".join([f"{advice} The nearest match is:", *rows])


def _find_nearest_block(lines: list[str], old_lines: list[str]) -> int | None:
    """Return the index in `lines` of the block that is most similar to `old_lines`, or None if none is similar."""
    # Comparing every block would take minutes in a large file, so substrings of the longest lines select candidates.
    anchor_indexes = heapq.nlargest(
        MAX_ANCHOR_COUNT, range(len(old_lines)), key=lambda index: len(old_lines[index].strip())
    )
    anchors = [(index, _extract_trigrams(old_lines[index])) for index in anchor_indexes]
    scores = Counter[int]()
    for line_index, line in enumerate(lines):
        for anchor_index, trigrams in anchors:
            if line_index >= anchor_index:
                scores[line_index - anchor_index] += sum(trigram in line for trigram in trigrams)
    similarities = {
        start: _compute_similarity(lines[start : start + len(old_lines)], old_lines)
        for start, _ in scores.most_common(MAX_CANDIDATE_COUNT)
    }
    start = max(similarities, key=similarities.__getitem__, default=None)
    return start if start is not None and similarities[start] >= MIN_SIMILARITY else None


def _extract_trigrams(line: str) -> set[str]:
    """Return up to 16 substrings of `line`, evenly spaced."""
    line = line.strip()
    return {line[offset : offset + 3] for offset in range(0, len(line), max(len(line) // 16 + 1, 2))}


def _compute_similarity(block: list[str], old_lines: list[str]) -> float:
    """Return the share of the start of `old_lines` that `block` contains, ignoring indentation."""
    old_text = " ".join(" ".join(old_lines).split())[:MAX_COMPARED_CHARACTERS]
    text = " ".join(" ".join(block).split())
    offset = _find_similar_offset(text, old_text)
    window = text[max(offset - MAX_COMPARED_CHARACTERS, 0) : offset + MAX_COMPARED_CHARACTERS]
    matches = difflib.SequenceMatcher(None, old_text, window, autojunk=False).get_matching_blocks()
    min_size = min(2, len(old_text))
    return sum(match.size for match in matches if match.size >= min_size) / max(len(old_text), 1)


def _find_similar_offset(line: str, fragment: str) -> int:
    """Return the offset in `line` of the longest word of `fragment` that it contains, or 0."""
    words = sorted(fragment[:MAX_COMPARED_CHARACTERS].split(), key=len, reverse=True)
    return next((offset for word in words if (offset := line.find(word)) >= 0), 0)
