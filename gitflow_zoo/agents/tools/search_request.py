"""The request that `file_search` sends to `search_worker`."""

from typing import NamedTuple


class LineQuery(NamedTuple):
    pattern: str
    ignore_case: bool
    context_line_count: int
    secrets: tuple[str, ...]


class SearchRequest(NamedTuple):
    root: str
    """The workspace. Other paths are relative to it. A directory ends in `/`, and the root is `./`."""
    path: str
    glob: str
    include_ignored: bool
    declared_paths: list[str]
    """The task's inputs and outputs, which `.gitignore` must not hide."""
    query: LineQuery | None
    """None to list the files."""
    timeout_seconds: float
