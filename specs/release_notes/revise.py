"""Apply review notes to a draft. Each line of a note, or each suggestion block, is one request."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial

from sections import LISTED_SECTIONS, format_count

REVISION_HELP = """\
To revise it, request changes with any of these, one a line:

- `drop TEXT` removes the entries that have those words, or the section of that name
- `move TEXT to SECTION`
- `replace OLD with NEW`
- `title: TEXT`
- `intro: TEXT` adds a paragraph under the title
- as a comment on a line: `drop`, `move to SECTION` or `reword: TEXT`

Your own edits to the file are kept."""

SUGGESTION_PATTERN = r"^(?P<fence>`{3,})suggestion *\n(?P<lines>(?s:.*?))^(?P=fence)"
REQUEST_PATTERN = re.compile(rf"{SUGGESTION_PATTERN}|\S.*", re.MULTILINE)
PRONOUN_PATTERN = r"(?: (?:it|this|that|these)(?: (?:one|lines?|entry|entries))?)?"


class RequestDeclinedError(Exception):
    """Raised if a request cannot be applied. The message is the reason that the reviewer sees."""


def apply_note(lines: list[str], note: str, quote: str) -> tuple[list[str], list[str]]:
    """Apply the requests in `note` to `lines`, in place. `quote` is the text that the note comments on.

    Return the confirmations of the applied requests, and the reasons for the declined requests.
    """
    confirmations, decline_reasons = [], []
    requests = [match[0].strip().removeprefix("- ") for match in REQUEST_PATTERN.finditer(note.replace("\r\n", "\n"))]
    for request in requests:
        try:
            confirmations.append(_apply_request(lines, request, quote))
        except RequestDeclinedError as error:
            decline_reasons.append(f"“{request}”: {error}" if len(requests) > 1 else str(error))
    if confirmations:
        _remove_empty_sections(lines)
    return confirmations, decline_reasons


def _apply_request(lines: list[str], request: str, quote: str) -> str:
    """Apply `request` to `lines` and return a confirmation, or raise `RequestDeclinedError`."""
    if suggestion := re.match(SUGGESTION_PATTERN, request, re.MULTILINE):
        return _apply_suggestion(lines, _find_quoted_lines(lines, quote), suggestion["lines"].splitlines())
    find_quoted_lines = partial(_find_quoted_lines, lines, quote)
    handlers_by_pattern: dict[str, Callable[..., str]] = {
        rf"(?:drop|remove|delete){PRONOUN_PATTERN}(?:,? please)?[.!]?": lambda: _drop_lines(lines, find_quoted_lines()),
        r"(?:drop|remove|delete):? (.+)": lambda text: _drop_lines(lines, _find_named_entries(lines, text)),
        rf"move{PRONOUN_PATTERN} to (.+)": lambda section: _move_lines(lines, find_quoted_lines(), section),
        r"move (.+) to (.+)": lambda text, section: _move_lines(lines, _find_named_entries(lines, text), section),
        r"replace (\".+?\"|.+?) with (.+)": lambda *phrases: _replace_phrase(lines, *map(_strip_quotes, phrases)),
        r"reword: *(.+)": lambda text: _reword_line(lines, find_quoted_lines(), text),
        r"title: *(.+)": lambda text: _set_title(lines, _strip_quotes(text)),
        r"intro: *(.+)": lambda text: _add_intro_paragraph(lines, text),
    }
    for pattern, handler in handlers_by_pattern.items():
        if match := re.fullmatch(f"(?:please,? )?{pattern}", " ".join(request.split()), re.IGNORECASE):
            return handler(*match.groups())
    raise RequestDeclinedError(
        "not understood; try `drop TEXT`, `move TEXT to SECTION`, `replace OLD with NEW` or `title: TEXT`"
    )


def _strip_quotes(text: str) -> str:
    match = re.fullmatch(r"[\"'“‘](.+)[\"'”’]\.?", text)
    return match[1] if match else text


def _compile_phrase_pattern(phrase: str) -> re.Pattern[str]:
    """Compile a pattern for `phrase` in Markdown, escaped or not, as whole words: `cat` does not match `catalog`."""
    pattern = "".join(rf"\\?{re.escape(character)}" for character in phrase)
    return re.compile(rf"(?<![a-z0-9]){pattern}(?![a-z0-9])", re.IGNORECASE)


def _find_heading(lines: list[str], section: str) -> int | None:
    return next((index for index, line in enumerate(lines) if line.casefold() == f"## {section}".casefold()), None)


def _find_section_end(lines: list[str], heading_index: int) -> int:
    """Return the index after the last entry of the section at `heading_index`."""
    end_index = heading_index + 1
    for index in range(end_index, len(lines)):
        if lines[index].startswith("#"):
            break
        if lines[index].startswith(("- ", "  ")):
            end_index = index + 1
    return end_index


def _find_named_entries(lines: list[str], text: str) -> list[int]:
    """Return the indexes of the entries in the section named `text` or, if there is none, of those containing it."""
    text = _strip_quotes(text).removesuffix(".") or text
    if (heading_index := _find_heading(lines, text)) is not None:
        return _find_section_entries(lines, heading_index)
    phrase_pattern = _compile_phrase_pattern(text)
    line_indexes = [index for index, line in enumerate(lines) if line.startswith("- ") and phrase_pattern.search(line)]
    if not line_indexes:
        raise RequestDeclinedError("no entry has those words")
    return line_indexes


def _find_section_entries(lines: list[str], heading_index: int) -> list[int]:
    return [index for index in range(heading_index + 1, _find_section_end(lines, heading_index)) if lines[index]]


def _find_quoted_lines(lines: list[str], quote: str) -> list[int]:
    """Return the indexes of the lines in `quote`. Match by text, because earlier requests can shift line numbers."""
    quoted_lines = {line.strip() for line in quote.splitlines()} - {""}
    if not quoted_lines:
        raise RequestDeclinedError("name the entry, or say this as a comment on its line")
    line_indexes = [index for index, line in enumerate(lines) if line.strip() in quoted_lines]
    if not line_indexes:
        raise RequestDeclinedError("that line is no longer there")
    return line_indexes


def _pop_lines(lines: list[str], line_indexes: list[int]) -> list[str]:
    """Remove and return the lines at `line_indexes`.

    The index of a heading selects the section's entries. `_remove_empty_sections` removes the heading later.
    """
    removed_indexes = {
        entry_index
        for index in line_indexes
        for entry_index in (_find_section_entries(lines, index) if lines[index].startswith("## ") else [index])
    }
    removed_lines = [lines[index] for index in sorted(removed_indexes)]
    lines[:] = [line for index, line in enumerate(lines) if index not in removed_indexes]
    return removed_lines


def _drop_lines(lines: list[str], line_indexes: list[int]) -> str:
    return f"Dropped {format_count(len(_pop_lines(lines, line_indexes)), 'line')}."


def _move_lines(lines: list[str], line_indexes: list[int], section: str) -> str:
    name = _strip_quotes(section).removesuffix(".")
    matching_sections = (listed for listed in LISTED_SECTIONS if listed.casefold() == name.casefold())
    name = next(matching_sections, name[:1].upper() + name[1:])
    moved_lines = _pop_lines(lines, line_indexes)
    heading_index = _find_heading(lines, name)
    if heading_index is None:
        intro_end = _find_intro_end(lines)
        lines[intro_end:intro_end] = ["", f"## {name}", "", *moved_lines, ""]
    else:
        end_index = _find_section_end(lines, heading_index)
        if lines[end_index - 1].startswith("- …and"):
            end_index -= 1
        lines[end_index:end_index] = [""] * (end_index == heading_index + 1) + moved_lines
    return f"Moved {format_count(len(moved_lines), 'line')} to {name}."


def _replace_phrase(lines: list[str], old_phrase: str, new_phrase: str) -> str:
    text, replacement_count = _compile_phrase_pattern(old_phrase).subn(lambda _: new_phrase, "\n".join(lines))
    if not replacement_count:
        raise RequestDeclinedError("the notes do not have those words")
    lines[:] = text.split("\n")
    return f"Replaced it in {format_count(replacement_count, 'place')}."


def _reword_line(lines: list[str], line_indexes: list[int], text: str) -> str:
    """Replace the text of one line with `text`, preserving its bullet or heading marker and its commit id."""
    if len(line_indexes) > 1:
        raise RequestDeclinedError("comment on one line to reword it")
    index = line_indexes[0]
    lines[index] = re.sub(r"^(- |#+ )?.*?( \([0-9a-f]{7}\))?$", lambda match: text.join(match.groups("")), lines[index])
    return "Reworded the line."


def _apply_suggestion(lines: list[str], line_indexes: list[int], suggested_lines: list[str]) -> str:
    lines[line_indexes[0] : line_indexes[-1] + 1] = suggested_lines
    return "Took the suggestion."


def _set_title(lines: list[str], title: str) -> str:
    has_title = bool(lines) and lines[0].startswith("# ")
    lines[: int(has_title)] = [f"# {title}", ""]
    return "Changed the title."


def _add_intro_paragraph(lines: list[str], paragraph: str) -> str:
    intro_end = _find_intro_end(lines)
    lines[intro_end:intro_end] = ["", paragraph, ""]
    return "Added the paragraph."


def _find_intro_end(lines: list[str]) -> int:
    return next((index for index, line in enumerate(lines) if line.startswith("## ")), len(lines))


def _remove_empty_sections(lines: list[str]) -> None:
    """Remove the headings that have no entries from `lines`, and collapse consecutive blank lines."""
    text = re.sub(r"^## .*\n+(?=## |Not listed: |\Z)", "", "\n".join([*lines, ""]), flags=re.MULTILINE)
    lines[:] = re.sub(r"\n{3,}", "\n\n", text).split("\n")
