"""A file lock that allows only one engine at a time for each run in a repository."""

import contextlib
import fcntl
import os
from collections.abc import Iterator

from gitflow_zoo.git.repository import GitRepository
from gitflow_zoo.log import DebugLogger

_logger = DebugLogger(__name__)


@contextlib.contextmanager
def try_lock_run(repo: GitRepository, run_id: str) -> Iterator[bool]:
    """Try to lock the run without blocking, and yield whether the lock was acquired.

    The operating system releases the lock when the process dies, and child processes do not inherit it.
    """
    descriptor = os.open(repo.ensure_state_directory() / f"{run_id}.lock", os.O_RDONLY | os.O_CREAT, 0o666)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_acquired = True
        except BlockingIOError:
            is_acquired = False
        _logger.debug("Lock %s: %s", run_id, "acquired" if is_acquired else "held by another process")
        yield is_acquired
    finally:
        os.close(descriptor)


def is_run_locked(repo: GitRepository, run_id: str) -> bool:
    """Return True if an engine holds the run's lock, or if the lock file cannot be read. No file is created."""
    try:
        with (repo.common_dir / "zoo" / f"{run_id}.lock").open("rb") as lock_file:
            # With a shared lock, concurrent callers do not take each other for an engine.
            fcntl.flock(lock_file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            fcntl.flock(lock_file, fcntl.LOCK_UN)
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    return False
