"""The child process of `file_search`. It reads a `SearchRequest`, and prints the result or exits with an error."""

import pickle
import resource
import signal
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

import regex

from gitflow_zoo.agents.tools.file_selection import select_files
from gitflow_zoo.agents.tools.line_format import split_lines, truncate_line
from gitflow_zoo.agents.tools.path_policy import read_file_bytes
from gitflow_zoo.agents.tools.search_request import LineQuery, SearchRequest
from gitflow_zoo.errors import TaskError
from gitflow_zoo.spec.artifact_paths import WHOLE_TREE_PATH
from gitflow_zoo.spec.parsing.file_content import decode_file_content, normalize_line_endings

MAX_LISTED_FILE_COUNT = 500
MAX_MATCH_COUNT = 200
MAX_RESULT_CHARACTERS = 50_000
MAX_MEMORY_BYTES = 1 << 30
_LINE_DEPENDENT_SYNTAX = regex.compile(r"\\[AZzGDW]|\(\?(?!:|i\))|\(\*|\[\^|\[\\[sS]|[*+?}]\+")
"""Syntax with which a pattern can match a line but not its whole file, or take much longer on the file."""


def _format_file_list(request: SearchRequest, paths: list[str]) -> str:
    if len(paths) <= MAX_LISTED_FILE_COUNT:
        return "\n".join(paths) or "No file matches."
    prefix = request.path.removeprefix(WHOLE_TREE_PATH)
    file_counts = Counter(prefix + "".join(path.removeprefix(prefix).partition("/")[:2]) for path in paths)
    rows = [f"{path} ({count} files)" if path.endswith("/") else path for path, count in file_counts.items()]
    notice = f"[There are {len(paths)} files, too many to list. Narrow `path` or `glob`.]"
    return "\n".join([*rows[:MAX_LISTED_FILE_COUNT], notice])


def _search_files(root: str, paths: list[str], query: LineQuery) -> str:
    try:
        pattern = regex.compile(query.pattern, regex.MULTILINE | (regex.IGNORECASE if query.ignore_case else 0))
    except regex.error as error:
        raise TaskError(f"`pattern` is not a valid regular expression: {error}.") from None
    rows: list[str] = []
    notices: list[str] = []
    match_count = character_count = 0
    for path in paths:
        try:
            data = read_file_bytes(f"{root}/{path}")
        except (OSError, TaskError) as error:
            notices.append(f"[{path} was not searched: {getattr(error, 'strerror', error)}.]")
            continue
        for row, is_match in _iter_result_rows(path, data, pattern, query):
            match_count, character_count = match_count + is_match, character_count + len(row) + 1
            if match_count > MAX_MATCH_COUNT or character_count > MAX_RESULT_CHARACTERS:
                return "\n".join([*rows, "[There are more. Narrow the search.]"])
            rows += [row] if rows or row != "--" else []
    return "\n".join([*(rows or ["No line matches." if paths else "No file matches."]), *notices[:10]])


def _iter_result_rows(
    path: str, data: bytes, pattern: regex.Pattern[str], query: LineQuery
) -> Iterator[tuple[str, bool]]:
    """Yield the rows of grep's output format, and for each whether it is a match."""
    if _is_utf8_without_match(data, pattern):
        return
    lines = split_lines(normalize_line_endings(decode_file_content(data).text or ""))
    last_index, context_end = -2, 0
    for match_index, line in enumerate(lines):
        if match := pattern.search(line):
            first_index = max(match_index - query.context_line_count, last_index + 1, 0)
            if query.context_line_count and first_index > last_index + 1:
                yield "--", False
            for index in range(first_index, match_index):
                yield f"{path}-{index + 1}-{truncate_line(lines[index], query.secrets)}", False
            yield f"{path}:{match_index + 1}:{truncate_line(line, query.secrets, match.start())}", True
            last_index, context_end = match_index, match_index + 1 + query.context_line_count
        elif match_index < context_end:
            yield f"{path}-{match_index + 1}-{truncate_line(line, query.secrets)}", False
            last_index = match_index


def _is_utf8_without_match(data: bytes, pattern: regex.Pattern[str]) -> bool:
    """Return True if `data` can be skipped. Detecting the encoding of every file would take most of a search's time."""
    with suppress(UnicodeDecodeError):
        text = normalize_line_endings(data.decode().removeprefix("\ufeff"))
        subjects = split_lines(text) if _LINE_DEPENDENT_SYNTAX.search(pattern.pattern) else [text]
        return "\0" not in text and not any(map(pattern.search, subjects))
    return False


def main() -> None:
    request: SearchRequest = pickle.load(sys.stdin.buffer)
    # SIGALRM ends this process even inside the regular expression engine, and even if the parent has died.
    signal.setitimer(signal.ITIMER_REAL, request.timeout_seconds)
    with suppress(ValueError, OSError):  # macOS may refuse this limit.
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    try:
        paths = select_files(request)
        query = request.query
        result = _search_files(request.root, paths, query) if query else _format_file_list(request, paths)
    except TaskError as error:
        sys.exit(str(error))
    except MemoryError, RecursionError:
        sys.exit("The search ran out of memory. Simplify the pattern.")
    sys.stdout.buffer.write(result.encode(errors="replace"))


if __name__ == "__main__":
    main()
