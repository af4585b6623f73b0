"""Detection of any change in a directory tree, by comparison with a snapshot of its `lstat` results.

`git status` is not sufficient: it ignores most mode bits, nested repositories and the content of submodules.
"""

import contextlib
import os
import stat
import threading
from collections.abc import Collection
from itertools import filterfalse
from pathlib import Path
from typing import NamedTuple

from gitflow_zoo.core.values import iter_parent_directories
from gitflow_zoo.workspace.filesystem import remove_path

ROOT_PATH = "."
_MAX_MTIME_GRANULARITY_NANOSECONDS = 2 * 10**9
# Threads that call `lstat` concurrently spend most of their time contending for the GIL.
_STAT_LOCK = threading.Lock()
_MAX_UNLOCKED_FILE_COUNT = 100
"""A comparison of this many files does not wait for another thread's scan of a large checkout."""


class SnapshotDiff(NamedTuple):
    """The differences between a `StatSnapshot` and the directory's current content."""

    added: list[str]
    """New files, the topmost new directories, and anything that has replaced a directory."""
    modified: list[str]
    """Files whose signature has changed, even if their content has not."""
    deleted: list[str]
    """Files and directories. Anything that is now at such a path is under a symbolic link, or is in `added`."""
    original_directory_modes: dict[str, int]
    """The original mode of each directory whose mode has changed, in top-down order."""

    def remove_changes(self, root: Path) -> None:
        """Restore the modes of directories under `root`, and remove the added and modified paths."""
        for directory, mode in self.original_directory_modes.items():
            os.chmod(root / directory, mode)
        for path in (*self.added, *self.modified):
            remove_path(f"{root}/{path}")


class StatSnapshot(NamedTuple):
    """The signatures of everything in a directory tree, by relative path. A signature is a hash of `lstat` fields."""

    files: dict[str, int]
    """The signature of each non-directory."""
    directories: dict[str, tuple[int, int]]
    """The mode and signature of each directory, in top-down order."""

    @classmethod
    def scan_directory(cls, root: Path) -> StatSnapshot:
        """Return a snapshot of `root`. This slightly backdates the mtime of the most recently changed paths."""
        snapshot, pending_paths = cls({}, {}), [ROOT_PATH]
        latest_ctime_ns, latest_entries = 0, list[tuple[str, os.stat_result]]()
        with _STAT_LOCK:
            for path in pending_paths:
                snapshot._record_stat(path, stat_result := os.lstat(f"{root}/{path}"))
                if stat.S_ISDIR(stat_result.st_mode):
                    pending_paths += _list_children(root, path)
                if stat_result.st_ctime_ns > latest_ctime_ns:
                    latest_ctime_ns, latest_entries = stat_result.st_ctime_ns, []
                if stat_result.st_ctime_ns == latest_ctime_ns:
                    latest_entries.append((path, stat_result))
        # Only a path that changed in the latest clock tick could change again and keep its timestamps.
        for path, stat_result in latest_entries:
            snapshot._set_mtime_and_record(root, path, stat_result.st_mtime_ns - 1)
        return snapshot

    def add_path(self, root: Path, path: str, mtime_ns: int) -> None:
        """Set the mtime of the newly created `path` to `mtime_ns`, and record it and its parent directories."""
        for directory in reversed([parent.removesuffix("/") for parent in iter_parent_directories(path)]):
            if directory not in self.directories:
                # No real signature is 0, so `compute_diff` always searches this directory for new files.
                self.directories[directory] = os.lstat(f"{root}/{directory}").st_mode, 0
        self._set_mtime_and_record(root, path, mtime_ns)

    def discard_path(self, path: str) -> bool:
        """Remove `path` from the snapshot. Return True if it was present."""
        return self.files.pop(path, None) is not None or self.directories.pop(path, None) is not None

    def compute_diff(self, root: Path, candidate_paths: Collection[str] | None = None) -> SnapshotDiff:
        """Compare `root` with the snapshot, or only `candidate_paths`, which must include their ancestors."""
        files, directories = self
        if candidate_paths is not None:
            files = {path: files[path] for path in candidate_paths if path in files}
            top_down_paths = sorted(candidate_paths, key=lambda path: (path != ROOT_PATH, path))
            directories = {path: directories[path] for path in top_down_paths if path in directories}
        diff = SnapshotDiff([], [], [], {})
        root_fd = os.open(root, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)

        verified_directories = {""}

        def stat_path(path: str) -> os.stat_result | None:
            """Return None if `path` is missing or its parent is unverified, so that no symbolic link is followed."""
            try:
                return os.lstat(path, dir_fd=root_fd) if path.rpartition("/")[0] in verified_directories else None
            except FileNotFoundError:
                return None

        try:
            for directory, (mode, signature) in directories.items():
                if not (stat_result := stat_path(directory)) or not stat.S_ISDIR(stat_result.st_mode):
                    diff.deleted.append(directory)
                    diff.added.extend([directory] if stat_result else [])
                    continue
                verified_directories.add(directory)
                if _compute_signature(stat_result) != signature:
                    if stat_result.st_mode != mode:
                        diff.original_directory_modes[directory] = stat.S_IMODE(mode)
                        os.chmod(f"{root}/{directory}", stat_result.st_mode | stat.S_IRUSR | stat.S_IXUSR)
                    unknown_paths = filterfalse(self.files.__contains__, _list_children(root, directory))
                    diff.added.extend(path for path in unknown_paths if path not in self.directories)
            with _STAT_LOCK if len(files) > _MAX_UNLOCKED_FILE_COUNT else contextlib.nullcontext():
                for path, signature in files.items():
                    if not (stat_result := stat_path(path)):
                        diff.deleted.append(path)
                    elif _compute_signature(stat_result) != signature:
                        diff.modified.append(path)
        finally:
            os.close(root_fd)
        return diff

    def _set_mtime_and_record(self, root: Path, path: str, mtime_ns: int) -> None:
        """Set the mtime of `path` to `mtime_ns`, and record its signature.

        No later write can produce the same mtime, because the file system's clock advances in ticks.
        """
        for timestamp_ns in mtime_ns, mtime_ns - _MAX_MTIME_GRANULARITY_NANOSECONDS:
            os.utime(f"{root}/{path}", ns=(timestamp_ns, timestamp_ns), follow_symlinks=False)
            # Some file systems store only whole seconds, and need the earlier timestamp.
            if mtime_ns - (stat_result := os.lstat(f"{root}/{path}")).st_mtime_ns < 1000:
                break
        self._record_stat(path, stat_result)

    def _record_stat(self, path: str, stat_result: os.stat_result) -> None:
        if stat.S_ISDIR(stat_result.st_mode):
            self.directories[path] = stat_result.st_mode, _compute_signature(stat_result)
        else:
            self.files[path] = _compute_signature(stat_result)


def _compute_signature(stat_result: os.stat_result) -> int:
    return hash(
        (stat_result.st_mtime_ns, stat_result.st_ctime_ns, stat_result.st_mode, stat_result.st_size, stat_result.st_ino)
    )


def _list_children(root: Path, directory: str) -> list[str]:
    names = os.listdir(f"{root}/{directory}")
    return names if directory == ROOT_PATH else [f"{directory}/{name}" for name in names]
