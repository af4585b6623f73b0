"""File paths as JSON for the live page."""

from collections.abc import Sequence
from typing import Any

MAX_LISTED_PATH_COUNT = 1000


def format_file_path(path: str) -> str:
    """Return `path` with bytes that are not UTF-8 escaped, because JSON cannot hold them."""
    return path.encode(errors="surrogateescape").decode(errors="backslashreplace")


def build_path_list_json(paths: Sequence[str]) -> dict[str, Any]:
    listed_paths = list(map(format_file_path, paths[:MAX_LISTED_PATH_COUNT]))
    return {"paths": listed_paths, "left_out": len(paths) - len(listed_paths)}
