"""Splits a unified diff into files, and converts it to text for a model. This module sends no requests."""

import re
from collections.abc import Iterator

from gitflow_zoo.forge.reading.models import ChangedFile

_FILE_START_PATTERN = re.compile(r"^(?=diff --git )", re.MULTILINE)
_HUNK_HEADER_PATTERN = re.compile(r"@@ -\S+ \+(\d+)")
_FILE_HEADER_PATTERN = re.compile(r'diff --git (?:"a/((?:[^"\\]|\\.)*)"|a/(.*?)) (?:"b/(.*)"|b/(.*))')
_SAME_PATH_HEADER_PATTERN = re.compile(r"diff --git a/(.*) b/\1")


def build_diff_from_patches(files: list[ChangedFile]) -> str:
    return "".join(
        f"diff --git a/{file.previous_filename or file.filename} b/{file.filename}\n"
        f"{file.patch or f'[No patch: {file.status}, +{file.additions} -{file.deletions}.]'}\n"
        for file in files
    )


def select_diff_files(diff: str, path: str) -> str:
    """Return the sections of `diff` whose old or new path is the file `path`, or is in the directory `path`."""
    prefix = path.removeprefix("./").strip("/") + "/"
    if prefix in ("/", "./"):
        return diff
    return "".join(
        section
        for section in _FILE_START_PATTERN.split(diff)
        if any(f"{name}/".startswith(prefix) for name in _parse_file_header(section.partition("\n")[0]))
    )


def list_paths_after_offset(diff: str, offset: int) -> list[str]:
    """Return the paths of the files whose sections in `diff` extend beyond its first `offset` characters."""
    paths, section_end = [], 0
    for section in _FILE_START_PATTERN.split(diff):
        section_end += len(section)
        if section_end > offset:
            paths += _parse_file_header(section.partition("\n")[0])
    return list(dict.fromkeys(paths))


def _parse_file_header(line: str) -> list[str]:
    if match := _SAME_PATH_HEADER_PATTERN.fullmatch(line):
        return [match[1]]
    if not (match := _FILE_HEADER_PATTERN.fullmatch(line)):
        return []
    return [match[2] or _unquote_path(match[1] or ""), match[4] or _unquote_path(match[3] or "")]


def _unquote_path(quoted_path: str) -> str:
    """Decode the C escapes with which git writes a path that has special characters."""
    return quoted_path.encode().decode("unicode_escape").encode("latin-1", "replace").decode(errors="replace")


def number_diff_lines(diff: str) -> str:
    """Return `diff` with each added or unchanged line prefixed by its number in the new file."""
    return "\n".join(_iter_numbered_lines(diff))


def _iter_numbered_lines(diff: str) -> Iterator[str]:
    line_number: int | None = None
    for line in diff.removesuffix("\n").split("\n"):
        if line_number is not None and line.startswith(("+", " ")):
            yield f"{line_number}\t{line}"
            line_number += 1
        elif line_number is not None and line.startswith(("-", "\\")):
            yield f"\t{line}"
        else:
            line_number = int(match[1]) if (match := _HUNK_HEADER_PATTERN.match(line)) else None
            yield line
