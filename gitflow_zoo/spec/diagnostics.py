"""Error messages with source locations, and the formatting of names and values in messages."""

from collections.abc import Collection, Iterable
from typing import Protocol
lazy from difflib import get_close_matches
lazy from unicodedata import normalize

from msgspec import Struct

from gitflow_zoo.errors import Refused

_MAX_LISTED_NAME_COUNT = 12
_MAX_COMPARISON_COUNT = 200_000


class SourceLocation(Protocol):
    """A line and a column in a file, both counted from 1."""

    line: int
    column: int


class Diagnostic(Struct, frozen=True, order=True):
    """An error message with its source location. `line` and `column` count from 1."""

    file: str
    line: int
    column: int
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}: {self.message}"


class SpecError(Refused):
    """A spec or a catalog is invalid. `diagnostics` holds every error, sorted by file and location."""

    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = tuple(sorted(set(diagnostics)))
        super().__init__(self.diagnostics)

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))


class DiagnosticReport:
    """Collects the errors in one file, so that they can all be reported together."""

    def __init__(self, file: str) -> None:
        self.file = file
        self.diagnostics: list[Diagnostic] = []
        self._comparison_count = 0

    def add_error(self, location: SourceLocation, message: str) -> None:
        self.diagnostics.append(Diagnostic(self.file, location.line, location.column, escape_unprintable(message)))

    def add_unknown_name(self, location: SourceLocation, noun: str, name: str, known_names: Collection[str]) -> None:
        """Report that `name` is not in `known_names`, and suggest a fix. `noun` is its category, such as `stage`."""
        # Searching for the closest name for each of thousands of errors would take quadratic time.
        self._comparison_count += len(known_names) if len(known_names) > 100 else 0
        suggestion = (
            format_name_suggestion(name, known_names)
            if self._comparison_count <= _MAX_COMPARISON_COUNT
            else "check its spelling"
        )
        self.add_error(location, f"unknown {noun} {quote_value(name)}; {suggestion}")

    def build_fatal_error(self, line: int, column: int, message: str) -> SpecError:
        """Return a `SpecError` for an error that prevents further checks. It includes the errors reported so far."""
        return SpecError([*self.diagnostics, Diagnostic(self.file, line, column, escape_unprintable(message))])

    def raise_if_errors(self) -> None:
        if self.diagnostics:
            raise SpecError(self.diagnostics)


def find_equivalent_name(name: str, known_names: Iterable[str]) -> str | None:
    """Return the member of `known_names` that equals `name` apart from case and Unicode normalization, as on macOS.

    An exact match takes precedence. Otherwise return None unless there is exactly one match.
    """
    folded_name = normalize("NFD", name).casefold()
    matches = [candidate for candidate in known_names if normalize("NFD", candidate).casefold() == folded_name]
    return name if name in matches else matches[0] if len(matches) == 1 else None


def find_closest_name(name: str, known_names: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Return the member of `known_names` most similar to `name`, or None if no similarity ratio reaches `cutoff`."""
    names_by_casefold = {candidate.casefold(): candidate for candidate in known_names}
    matches = get_close_matches(name[:100].casefold(), names_by_casefold, n=1, cutoff=cutoff)
    return names_by_casefold[matches[0]] if matches else None


def format_name_suggestion(name: str, known_names: Collection[str]) -> str:
    """Return the suggested fix for a `name` that is not in `known_names`."""
    if not known_names:
        return "none is declared, so declare it first"
    if closest_name := find_closest_name(name, known_names):
        return f"did you mean {quote_value(closest_name)}?"
    return f"use one of: {format_name_list(known_names)}"


def format_name_list(names: Collection[str]) -> str:
    """Join `names` with commas. Truncate long names, and replace the end of a long list with a count."""
    joined_names = ", ".join(
        truncate_middle(name) for name, _ in zip(names, range(_MAX_LISTED_NAME_COUNT), strict=False)
    )
    omitted_count = len(names) - _MAX_LISTED_NAME_COUNT
    return f"{joined_names} and {omitted_count:,} more" if omitted_count > 0 else joined_names


def truncate_middle(text: str, limit: int = 80) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[-limit // 2 + 1 :]}"


def quote_value(text: str) -> str:
    """Return `text` truncated, escaped and in single quotes, for use in a message."""
    return f"'{escape_unprintable(truncate_middle(text))}'"


def escape_unprintable(text: str) -> str:
    """Escape the line breaks and control characters in `text`, which may include content from a file."""
    return text if text.isprintable() else "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
