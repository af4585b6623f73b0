"""Directories that threads and processes share by key, with a lock for each and a limit on their number."""

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator
from pathlib import Path

from gitflow_zoo.workspace.filesystem import remove_path

MAX_ENTRY_COUNT = 4


class DirectoryCache:
    def __init__(self, directory: Path, min_lifetime_seconds: float = 0) -> None:
        """An entry stays for `min_lifetime_seconds` after its last use, so that it can be read without its lock."""
        self._directory, self._min_lifetime_seconds = directory, min_lifetime_seconds

    @contextlib.contextmanager
    def lock_entry(self, key: str, operation: int) -> Iterator[Path]:
        """Yield the directory of `key`, which may not exist, after `fcntl.flock` with `operation`."""
        self._directory.mkdir(exist_ok=True)
        with open(self._directory / f"{key}.lock", "ab") as lock_file:
            fcntl.flock(lock_file, operation)
            os.utime(lock_file.fileno())
            yield self._directory / key

    def evict_entries(self, kept_count: int = MAX_ENTRY_COUNT) -> None:
        """Remove the unlocked entries that are not among the `kept_count` most recently used."""
        with contextlib.suppress(FileNotFoundError):
            paths = filter(Path.is_dir, self._directory.iterdir())
            uses = sorted(((path.with_suffix(".lock").stat().st_mtime, path.name) for path in paths), reverse=True)
            for last_use_time, key in uses[kept_count:]:
                if time.time() - last_use_time >= self._min_lifetime_seconds:
                    with (
                        contextlib.suppress(BlockingIOError),
                        self.lock_entry(key, fcntl.LOCK_EX | fcntl.LOCK_NB) as path,
                    ):
                        remove_path(path)
