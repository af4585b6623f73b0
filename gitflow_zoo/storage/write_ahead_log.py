"""A write-ahead log for events that are not yet committed to the ledger.

Writing a commit and updating a ref takes longer than a fast task. Between commits, events are therefore appended to a
file, where they survive a killed process and, after `fsync_log`, a power failure. Only the process that holds the run's
lock uses the file.
"""

import contextlib
import os
from collections.abc import Sequence

import msgspec

from gitflow_zoo.core import events as ev
from gitflow_zoo.git.loose_files import fsync_paths
from gitflow_zoo.git.repository import GitRepository


class WriteAheadLog:
    """A file whose first line is the id of the ledger commit that it follows. Each further line is a batch."""

    def __init__(self, repo: GitRepository, run_id: str) -> None:
        self._path = repo.ensure_state_directory() / f"{run_id}.jotted"
        self._base_commit: str | None = None
        self._is_entry_durable = False
        """Whether the directory entry of the current file has been fsynced."""

    def append_batch(self, base_commit: str, batch: Sequence[ev.AnyEvent]) -> None:
        """Append `batch`. Start a new log if `base_commit` differs from that of the previous call."""
        data = msgspec.json.encode(batch) + b"\n"
        if base_commit != self._base_commit:
            self.delete_log()
            data = f"{base_commit}\n".encode() + data
        descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        try:
            while data:
                data = data[os.write(descriptor, data) :]
        finally:
            os.close(descriptor)
        self._base_commit = base_commit

    def fsync_log(self) -> None:
        """Make the appended batches durable."""
        # `fsync_paths` would evict the last page, which the next append must then read from the disk.
        with open(self._path, "rb", buffering=0) as file:
            os.fsync(file)
        if not self._is_entry_durable:
            fsync_paths([str(self._path.parent)])
            self._is_entry_durable = True

    def read_batches(self, base_commit: str) -> list[list[ev.AnyEvent]]:
        """Return the logged batches if the log follows `base_commit`. A partially written batch is ignored."""
        batches = []
        with contextlib.suppress(FileNotFoundError, ValueError):
            header, *lines = self._path.read_bytes().split(b"\n")
            for line in lines if header == base_commit.encode() else ():
                batches.append(msgspec.json.decode(line, type=list[ev.AnyEvent]))
        return batches

    def delete_log(self) -> None:
        self._base_commit, self._is_entry_durable = None, False
        self._path.unlink(missing_ok=True)
