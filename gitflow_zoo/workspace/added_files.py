"""Listing of the files under the paths that a task has added, without walking the directories that are not kept."""

import os
from collections.abc import Callable, Collection, Iterable
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from gitflow_zoo.core.values import iter_parent_directories
from gitflow_zoo.workspace.filesystem import ensure_readable, is_real_directory, walk_files
from gitflow_zoo.workspace.ignore_rules import IGNORE_FILE_NAME, IgnoreRules

MAX_LISTED_FILE_COUNT = 50
"""A new directory outside the outputs is listed as one entry if it has more files."""


class AddedFiles(NamedTuple):
    """In `ignored_paths` and `undeclared_paths`, a path with a trailing slash stands for a whole directory."""

    output_files: list[str]
    ignored_paths: list[str]
    undeclared_paths: list[str]


def classify_added_paths(
    root: Path,
    added_paths: Iterable[str],
    output_paths: Collection[str],
    find_output_path: Callable[[str], str | None],
    rules: IgnoreRules,
) -> AddedFiles:
    """Classify everything under `added_paths`. `find_output_path` returns the output that a path belongs to."""
    result, pending_paths = AddedFiles([], [], []), list(added_paths)
    output_directories = {parent for path in output_paths for parent in (path, *iter_parent_directories(path))}

    def is_walkable(path: str) -> bool:
        return os.path.basename(path) != ".git" and is_real_directory(f"{root}/{path}")

    def is_ignored(path: str, is_directory: bool) -> bool:
        output_path = find_output_path(path) or ""
        return output_path.endswith("/") and rules.is_ignored(path, is_directory, output_path)

    while pending_paths:
        if not is_walkable(path := pending_paths.pop()):
            if not find_output_path(path):
                result.undeclared_paths.append(path)
            else:
                (result.ignored_paths if is_ignored(path, False) else result.output_files).append(path)
            continue
        ensure_readable(f"{root}/{path}")
        children = [f"{path}/{name}" for name in os.listdir(f"{root}/{path}")]
        if not children or f"{path}/" in output_directories:
            pending_paths += children
        elif not find_output_path(path):
            files = [
                name for name, _ in islice(walk_files(root, f"{path}/", make_readable=True), MAX_LISTED_FILE_COUNT + 1)
            ]
            result.undeclared_paths.extend(files if len(files) <= MAX_LISTED_FILE_COUNT else [f"{path}/"])
        elif is_ignored(path, True) or (
            # A virtual environment or a cache often has a `.gitignore` that ignores all of it.
            f"{path}/{IGNORE_FILE_NAME}" in children and all(is_ignored(name, is_walkable(name)) for name in children)
        ):
            result.ignored_paths.append(f"{path}/")
        else:
            pending_paths += children
    return result
