"""The lines of a unified diff on which a review can comment."""

import codecs
import json
import re
from collections.abc import Iterable

type DiffLines = dict[str, list[range]]
"""By path, the line numbers that each hunk covers in the new version of the file."""

MAX_DESCRIPTION_CHARS = 8000

_HUNK_HEADER_PATTERN = rb"@@ -\d{1,9}(?:,\d{1,9})? \+(\d{1,9})(?:,(\d{1,9}))? @@"


def parse_diff_lines(diff: bytes) -> DiffLines:
    """Return the added and context lines of `diff`, which is in the format of `git diff`."""
    diff_lines: DiffLines = {}
    path, remaining_line_count = "", 0
    for line in diff.split(b"\n"):
        if line.startswith(b"diff "):
            path, remaining_line_count = "", 0
        elif line.startswith(b"@@") and path and (header := re.match(_HUNK_HEADER_PATTERN, line)):
            start, remaining_line_count = int(header[1]), int(header[2] or 1)
            if remaining_line_count:
                diff_lines.setdefault(path, []).append(range(start, start + remaining_line_count))
        elif remaining_line_count:
            # Inside a hunk, `+++ ` starts an added line and not a file header.
            remaining_line_count -= not line.startswith((b"-", b"\\"))
        elif line.startswith(b"+++ "):
            path = _parse_header_path(line[4:])
    return diff_lines


def _parse_header_path(name: bytes) -> str:
    name = name.partition(b"\t")[0]
    if name.startswith(b'"'):
        name = codecs.decode(name[1:-1], "unicode_escape", "replace").encode("latin-1", "replace")
    return name.removeprefix(b"b/").decode(errors="replace")


def format_line_ranges(line_ranges: Iterable[range]) -> str:
    ordered_ranges = sorted(line_ranges, key=lambda line_range: line_range.start)
    return ", ".join(f"{lines[0]}-{lines[-1]}" if len(lines) > 1 else str(lines[0]) for lines in ordered_ranges)


def describe_diff_lines(diff_lines: DiffLines) -> str:
    """Return the sentence that tells a review's author which lines can have comments."""
    if not diff_lines:
        return "The diff has no lines that can have comments."
    text = "; ".join(
        f"{json.dumps(path, ensure_ascii=False)} {format_line_ranges(line_ranges)}"
        for path, line_ranges in diff_lines.items()
    )
    if len(text) > MAX_DESCRIPTION_CHARS:
        text = text[:MAX_DESCRIPTION_CHARS].rpartition("; ")[0] + "; and the lines of the diff's other hunks"
    return f"Comments may be only on these lines of the new files: {text}."
