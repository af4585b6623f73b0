"""Writing, listing and removing files at any depth, without following symbolic links."""

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator
from itertools import takewhile
from pathlib import Path

from gitflow_zoo.core.values import TreeEntry, iter_parent_directories
from gitflow_zoo.git.trees import EXECUTABLE_MODE, FILE_MODE, TreeStore, get_entry_mode


def remove_path(path: str | Path) -> None:
    """Delete `path` recursively if it exists, including directories that a stage has made read-only."""
    pending_paths, directories = [path], []
    while pending_paths:
        try:
            mode = os.lstat(path := pending_paths.pop()).st_mode
        except FileNotFoundError:
            continue
        if not stat.S_ISDIR(mode):
            os.unlink(path)
            continue
        if mode & 0o700 != 0o700:
            os.chmod(path, 0o700)
        directories.append(path)
        pending_paths += (f"{path}/{name}" for name in os.listdir(path))
    for directory in reversed(directories):
        os.rmdir(directory)


def clear_directory(directory: Path) -> None:
    for name in os.listdir(directory):
        remove_path(directory / name)


def is_real_directory(path: str | Path) -> bool:
    """Return True if `path` is a directory, and not a symbolic link to one."""
    try:
        return stat.S_ISDIR(os.lstat(path).st_mode)
    except FileNotFoundError, NotADirectoryError:
        return False


def ensure_readable(directory: str) -> None:
    if not os.access(directory, os.R_OK | os.X_OK):
        os.chmod(directory, 0o700)


def read_regular_file(root: Path, path: str, max_bytes: int) -> bytes:
    """Return the content of a regular file of at most `max_bytes`, or else b"". No symbolic link is followed."""
    with contextlib.suppress(OSError):
        stat_result = os.lstat(root / path)
        if (
            stat.S_ISREG(stat_result.st_mode)
            and stat_result.st_size <= max_bytes
            and not has_symlink_ancestor(root, path)
        ):
            return (root / path).read_bytes()
    return b""


def walk_files(
    root: str | Path, directory: str = "", make_readable: bool = False
) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the path, relative to `root`, and the `lstat` result of each non-directory under `directory`.

    A nested repository's `.git` is yielded as one entry. If `make_readable` is true, a directory that its owner
    cannot read is made readable.
    """
    pending_directories = [directory]
    while pending_directories:
        path = os.path.join(root, directory := pending_directories.pop())
        if make_readable:
            ensure_readable(path)
        with os.scandir(path) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False) and entry.name != ".git":
                    pending_directories.append(f"{directory}{entry.name}/")
                else:
                    yield directory + entry.name, entry.stat(follow_symlinks=False)


def has_symlink_ancestor(root: Path, path: str) -> bool:
    """Return True if any directory from `root` down to the parent of `path` is a symbolic link."""
    return any(os.path.islink(root / parent) for parent in iter_parent_directories(path))


def is_safe_tree_path(path: str) -> bool:
    """Return False if `path` leaves the work tree. A manually constructed tree can contain any name."""
    return {"..", ".git"}.isdisjoint(path.lower().split("/"))


def write_tree_files(trees: TreeStore, files: Iterable[tuple[str, TreeEntry]], root: Path) -> Iterator[str]:
    """Write `files` under `root`, and yield each relative path after its file is written."""
    seen_directories = set()
    for path, entry in files:
        if not is_safe_tree_path(path):
            continue
        if (directory := os.path.dirname(path)) not in seen_directories:
            seen_directories.add(directory)
            # Create them top-down, because `makedirs` recurses once per missing directory.
            parents = iter_parent_directories(path)
            missing_parents = takewhile(lambda parent: not os.path.isdir(f"{root}/{parent}"), parents)
            for parent in reversed(list(missing_parents)):
                os.makedirs(root / parent, exist_ok=True)
        with open(f"{root}/{path}", "wb") as file:
            file.write(trees.read_content(entry))
            os.fchmod(file.fileno(), 0o755 if get_entry_mode(entry) == EXECUTABLE_MODE else 0o644)
        yield path


def get_git_file_mode(stat_result: os.stat_result) -> str:
    return EXECUTABLE_MODE if stat_result.st_mode & stat.S_IXUSR else FILE_MODE
