"""Selects the files of a search by its path, its glob and the workspace's `.gitignore` files."""

import os
import tempfile
from bisect import bisect_left
from collections.abc import Iterator
from pathlib import Path

from wcmatch import glob

from gitflow_zoo.agents.tools.path_policy import walk_regular_files
from gitflow_zoo.agents.tools.search_request import SearchRequest
from gitflow_zoo.git.private_repository import build_private_git_env, create_git_directory
from gitflow_zoo.git.repository import run_git
from gitflow_zoo.spec.artifact_paths import WHOLE_TREE_PATH

_GLOB_FLAGS = glob.BRACE | glob.DOTGLOB | glob.GLOBSTAR | glob.MATCHBASE | glob.NEGATE | glob.NEGATEALL | glob.SPLIT


def select_files(request: SearchRequest) -> list[str]:
    """Return the sorted paths of the regular files that `request` selects."""
    if not request.path.endswith("/"):
        return list(walk_regular_files(request.root, request.path))
    prefix = request.path.removeprefix(WHOLE_TREE_PATH)
    paths = [] if request.include_ignored else _list_unignored_files(request.root, prefix)
    # A path that the call or the task names is included even if it is ignored as a whole.
    named_paths = [request.path]
    if paths:
        named_paths = [path for path in request.declared_paths if path.startswith(prefix) and path != WHOLE_TREE_PATH]
    paths = sorted({*paths, *(file for path in named_paths for file in _walk_if_missing(request.root, path, paths))})
    if not request.glob:
        return paths
    matcher = glob.compile(request.glob.removeprefix("./"), flags=_GLOB_FLAGS)
    return [path for path in paths if matcher.match(path.removeprefix(prefix))]


def _walk_if_missing(root: str, path: str, sorted_paths: list[str]) -> Iterator[str]:
    """Yield the files at `path`, unless it is a directory with a file in `sorted_paths`."""
    index = bisect_left(sorted_paths, path)
    is_listed = path.endswith("/") and index < len(sorted_paths) and sorted_paths[index].startswith(path)
    absolute_path = os.path.normpath(f"{root}/{path}")
    if not is_listed and os.path.realpath(absolute_path) == absolute_path:
        yield from walk_regular_files(root, path)


def _list_unignored_files(root: str, prefix: str) -> list[str]:
    # Git runs in an empty repository, so it reads no configuration of the workspace, which need not be a checkout.
    with tempfile.TemporaryDirectory() as directory:
        create_git_directory(git_directory := Path(directory, "git"), {})
        return sorted(_iter_untracked_files(root, "", prefix, build_private_git_env(git_directory, os.environ)))


def _iter_untracked_files(root: str, work_tree: str, prefix: str, env: dict[str, str]) -> Iterator[str]:
    output = run_git("ls-files", "-z", "--others", "--exclude-standard", cwd=Path(root, work_tree), env=env)
    for name in os.fsdecode(output).split("\0")[:-1]:
        path = work_tree + name
        if "/.git/" in f"/{path.lower()}/":
            continue
        if path.endswith("/"):  # Git lists a nested repository, such as a submodule, without its files.
            if path.startswith(prefix) or prefix.startswith(path):
                yield from _iter_untracked_files(root, path, prefix, env)
        elif path.startswith(prefix) and not os.path.islink(f"{root}/{path}"):
            yield path
