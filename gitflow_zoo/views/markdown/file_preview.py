"""Render previews and diffs of files as Markdown that is readable on a narrow screen."""

import difflib
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from gitflow_zoo.core.delivery import DeliveredContent
from gitflow_zoo.core.line_matching import count_common_edge_items
from gitflow_zoo.core.text_sanitization import reveal_hidden_characters
from gitflow_zoo.core.values import TreeEntry
from gitflow_zoo.spec.parsing.decoding import decode_json
from gitflow_zoo.spec.parsing.file_content import decode_file_content
from gitflow_zoo.views.escaping import escape_markdown, format_block_quote, format_code_block
from gitflow_zoo.views.formatting import format_value
from gitflow_zoo.views.markdown.elements import format_link

_MAX_PREVIEW_LINE_COUNT = 80
_MAX_PREVIEW_CHARACTER_COUNT = 6000
_MAX_DIFF_LINE_COUNT = 2000
_MAX_DIFF_WORD_COUNT = 300
_PROSE_SUFFIXES = (".md", ".markdown", ".txt", ".rst")


class ContentReader(NamedTuple):
    """Callbacks through which views read the content of tree entries."""

    read_blob: Callable[[TreeEntry], bytes | None]
    """Return a blob's content, or None for a directory or a file that is too large to preview."""
    diff_entries: Callable[[str, TreeEntry | None, TreeEntry], Iterable[tuple[str, TreeEntry, TreeEntry]]]
    """Return (file path, old entry, new entry) for each file that differs between two versions of a path.

    If the old version is None, the comparison is with the run's base commit.
    """
    diff_delivery: Callable[[DeliveredContent], Iterable[tuple[str, TreeEntry, TreeEntry]]]
    """Like `diff_entries`, for the changes that a delivery's content makes to its base."""
    is_base_change: Callable[[str, TreeEntry, TreeEntry], bool]
    """Return True if the old and the new entry of a file path are both versions from bases that the run has had."""


def is_prose_path(path: str) -> bool:
    return path.lower().endswith(_PROSE_SUFFIXES)


def render_file_preview(path: str, content: bytes | None, url: str | None) -> str:
    """Render the start of `content` in a format chosen by the suffix of `path`.

    Return an empty string if `content` is None, binary or blank. A truncated preview links to `url`.
    """
    text = _decode_text(content)
    if not text or not text.strip():
        return ""
    suffix = posixpath.splitext(path)[1].lower()
    if suffix == ".json" and (outline_rows := _render_json_outline(text)):
        preview, is_truncated = _truncate_rows(outline_rows)
        return preview + _format_truncation_notice(is_truncated, url)
    preview, is_truncated = _truncate_rows(iter(text.splitlines()), can_split_row=True)
    if is_prose_path(path):
        return format_block_quote(preview, _MAX_PREVIEW_CHARACTER_COUNT) + _format_truncation_notice(is_truncated, url)
    # For the excluded languages, GitHub renders a graphic or offers to apply the block instead of showing its source.
    is_language_suffix = re.fullmatch(r"\.(?!mermaid|mmd|math|geojson|topojson|stl|suggestion)[a-z]{1,10}", suffix)
    language = suffix[1:] if is_language_suffix else "text"
    return format_code_block(preview, language) + _format_truncation_notice(is_truncated, url)


def render_file_diff(path: str, old_content: bytes | None, new_content: bytes | None, url: str | None) -> str:
    """Render the lines that differ between `old_content` and `new_content`.

    Return an empty string if either version is not text, or if the changed range exceeds `_MAX_DIFF_LINE_COUNT` lines
    and so would be slow to compare. A truncated diff links to `url`.
    """
    old_text, new_text = _decode_text(old_content), _decode_text(new_content)
    if old_text is None or new_text is None:
        return ""
    old_lines, new_lines = old_text.splitlines(), new_text.splitlines()
    prefix_count, suffix_count = count_common_edge_items(old_lines, new_lines)
    # Keep one line of context on each side.
    offset, suffix_count = max(prefix_count - 1, 0), max(suffix_count - 1, 0)
    old_lines, new_lines = (lines[offset : len(lines) - suffix_count] for lines in (old_lines, new_lines))
    if max(len(old_lines), len(new_lines)) > _MAX_DIFF_LINE_COUNT:
        return ""
    is_prose = path.lower().endswith((*_PROSE_SUFFIXES, ".json")) and "<<<<<<< " not in old_text
    if is_prose and old_text.split() != new_text.split():
        diff, is_truncated = _truncate_rows(_render_prose_diff(old_lines, new_lines, offset))
        return diff + _format_truncation_notice(is_truncated, url)
    diff_lines = islice(difflib.unified_diff(old_lines, new_lines, n=1, lineterm=""), 2, None)  # Skip `---` and `+++`.
    diff, is_truncated = _truncate_rows(_shift_hunk_header(line, offset) for line in diff_lines)
    return format_code_block(diff, "diff") + _format_truncation_notice(is_truncated, url) if diff else ""


def _shift_hunk_header(line: str, offset: int) -> str:
    return re.sub(r"(?<=[-+])\d+", lambda match: str(int(match[0]) + offset), line) if line.startswith("@@") else line


def _render_prose_diff(old_lines: list[str], new_lines: list[str], offset: int) -> Iterator[str]:
    """Yield a word diff for each changed range of lines. `offset` is the number of lines before the first.

    A paragraph is one long line, so in a line diff the change would be off the edge of a narrow screen.
    """
    for operation, old_start, old_end, new_start, new_end in difflib.SequenceMatcher(
        None, old_lines, new_lines
    ).get_opcodes():
        old_words = " ".join(old_lines[old_start:old_end]).split()
        new_words = " ".join(new_lines[new_start:new_end]).split()
        if operation != "equal" and old_words != new_words:
            yield f"- line {offset + new_start + 1}: {' '.join(_render_word_diff(old_words, new_words))}"


def _render_word_diff(old_words: list[str], new_words: list[str]) -> Iterator[str]:
    matcher = difflib.SequenceMatcher(
        None, old_words[:_MAX_DIFF_WORD_COUNT], new_words[:_MAX_DIFF_WORD_COUNT], autojunk=False
    )
    opcodes = matcher.get_opcodes()
    # If most words changed, coincidental matches make the diff harder to read than a whole replacement.
    if max(len(old_words), len(new_words)) > _MAX_DIFF_WORD_COUNT or len(opcodes) > 20 or matcher.ratio() < 0.4:
        opcodes = [("replace", 0, len(old_words), 0, len(new_words))]
    for operation, old_start, old_end, new_start, new_end in opcodes:
        if operation == "equal":
            equal_words = old_words[old_start:old_end]
            context_words = [*equal_words[:6], "…", *equal_words[-6:]] if len(equal_words) > 14 else equal_words
            yield escape_markdown(" ".join(context_words), 200)
            continue
        for tag, words in (("del", old_words[old_start:old_end]), ("ins", new_words[new_start:new_end])):
            if words:
                yield f"<{tag}>{escape_markdown(' '.join(words), 400)}</{tag}>"


def _decode_text(content: bytes | None) -> str | None:
    text = None if content is None else decode_file_content(content).text
    return text and reveal_hidden_characters(text)


def _truncate_rows(rows: Iterator[str], can_split_row: bool = False) -> tuple[str, bool]:
    """Join the leading `rows` that fit the preview limits, and return the text and whether it was truncated.

    With `can_split_row`, an oversized first row is truncated instead of omitted. That is safe only for rows that are
    not yet Markdown.
    """
    included_rows: list[str] = []
    remaining_length = _MAX_PREVIEW_CHARACTER_COUNT
    for row in rows:
        if len(included_rows) == _MAX_PREVIEW_LINE_COUNT or len(row) > remaining_length:
            return "\n".join(included_rows or [row[:remaining_length]] * can_split_row), True
        included_rows.append(row)
        remaining_length -= len(row) + 1
    return "\n".join(included_rows), False


def _format_truncation_notice(is_truncated: bool, url: str | None) -> str:
    return f"\n\n*This is only the start.* {format_link('Read it all.', url) if url else ''}".rstrip() * is_truncated


def _render_json_outline(text: str) -> Iterator[str] | None:
    """Render `text` as a nested list, or return None unless it is a non-empty JSON object or array."""
    try:
        value = decode_json(text, object)
    except msgspec.DecodeError:
        return None
    return _render_json_container(value, "") if isinstance(value, dict | list) and value else None


def _render_json_container(value: dict[str, Any] | list[Any], indent: str) -> Iterator[str]:
    """Yield the rows of a nested list, which wraps on a narrow screen where a table or code block would scroll."""
    if isinstance(value, dict):
        for key, child in value.items():
            label = escape_markdown(reveal_hidden_characters(key), 60) or "…"
            yield from _render_json_item(f"{indent}- **{label}**: ", child, indent + "  ")
        return
    for position, child in enumerate(value, 1):
        marker = f"{position}. " if _has_children(child) else "- "
        child_indent = indent + " " * len(marker)
        if isinstance(child, dict) and child and not _has_children(next(iter(child.values()))):
            # An object's first field is its label, so it goes on the same line as the list marker.
            field_rows = _render_json_container(child, child_indent)
            yield indent + marker + next(field_rows).lstrip().removeprefix("- ")
            yield from field_rows
        else:
            yield from _render_json_item(indent + marker + "…" * _has_children(child), child, child_indent)


def _render_json_item(prefix: str, value: Any, indent: str) -> Iterator[str]:
    if _has_children(value) and len(indent) <= 16:
        yield prefix.rstrip()
        yield from _render_json_container(value, indent)
    else:
        yield prefix + (escape_markdown(reveal_hidden_characters(format_value(value)), 400) or "…")


def _has_children(value: Any) -> bool:
    return isinstance(value, dict | list) and bool(value)
