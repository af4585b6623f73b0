"""Locate the lines that a note quotes in a version of its file."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import takewhile
from operator import eq

from gitflow_zoo.core.values import Note
lazy from gitflow_zoo.spec.parsing.file_content import decode_file_content, normalize_line_endings


def count_common_edge_items[Item](items: Sequence[Item], other_items: Sequence[Item]) -> tuple[int, int]:
    """Return the lengths of the common prefix and the common suffix. The two do not overlap."""
    prefix_count = sum(takewhile(bool, map(eq, items, other_items, strict=False)))
    tail, other_tail = items[prefix_count:], other_items[prefix_count:]
    return prefix_count, sum(takewhile(bool, map(eq, reversed(tail), reversed(other_tail), strict=False)))


class LineIndex:
    """One version of a file, split into lines once for all the notes that refer to it."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self._common_line_counts: dict[LineIndex, tuple[int, int]] = {}

    @cached_property
    def lines(self) -> list[str]:
        """The lines without their endings. A binary file has one empty line."""
        return normalize_line_endings(self._text or "").split("\n")

    @property
    def is_binary(self) -> bool:
        return self._text is None

    @cached_property
    def _text(self) -> str | None:
        return decode_file_content(self.data).text

    def get_note_span(self, note: Note) -> slice | None:
        """Return the slice of `lines` that `note` refers to, or None if it has no line or is out of range."""
        first_line, last_line = note.start_line or note.line or 0, note.line or 0
        return slice(first_line - 1, last_line) if 0 < first_line <= last_line <= len(self.lines) else None

    def count_common_edge_lines(self, other: LineIndex) -> tuple[int, int]:
        """Return `count_common_edge_items` for the lines of both files, with the result cached."""
        if other not in self._common_line_counts:
            self._common_line_counts[other] = count_common_edge_items(self.lines, other.lines)
        return self._common_line_counts[other]

    def get_quoted_text(self, note: Note) -> str:
        """Return the text of the lines that `note` refers to, or an empty string if the file has no such lines."""
        span = self.get_note_span(note)
        return "\n".join(self.lines[span]) if span else ""

    def find_occurrences(self, block: list[str]) -> list[int]:
        """Return the index in `lines` at which each occurrence of the consecutive lines `block` starts."""
        # Anchoring the search on the rarest line minimizes the number of candidates to compare.
        anchor = min(range(len(block)), key=lambda offset: len(self._indexes_by_line.get(block[offset], ())))
        starts = (index - anchor for index in self._indexes_by_line.get(block[anchor], ()) if index >= anchor)
        return [start for start in starts if self.lines[start : start + len(block)] == block]

    @cached_property
    def _indexes_by_line(self) -> dict[str, list[int]]:
        indexes_by_line = defaultdict(list)
        for index, line in enumerate(self.lines):
            indexes_by_line[line].append(index)
        return indexes_by_line


def has_quoted_text_changed(note: Note, old_file: LineIndex, new_file: LineIndex) -> bool:
    """Return True if the lines that `note` quotes differ between `old_file` and `new_file`.

    If `note` quotes no lines, any difference between the files counts.
    """
    if old_file is new_file or old_file.data == new_file.data:
        return False
    if old_file.is_binary or new_file.is_binary:
        return True
    if (span := old_file.get_note_span(note)) and old_file.get_quoted_text(note) == note.quote:
        prefix_count, suffix_count = old_file.count_common_edge_lines(new_file)
        if span.stop <= prefix_count or span.start >= len(old_file.lines) - suffix_count:
            return False
        quoted_lines = old_file.lines[span]
    elif note.quote.strip():
        quoted_lines = note.quote.split("\n")
    else:
        return True
    return len(new_file.find_occurrences(quoted_lines)) < max(len(old_file.find_occurrences(quoted_lines)), 1)
