"""Follows the JSON Lines files that a CLI writes in its state directory."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gitflow_zoo.agents.presets.line_buffer import LineBuffer

READ_BUFFER_BYTES = 1 << 20
MAX_LOG_BYTES = 1 << 30
"""The limit on all bytes that are read, because a sparse file can have any size."""


class SessionLogReader:
    """Reads only regular files and follows no symbolic link, because untrusted code can write to the directory."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._offsets: dict[str, int] = {}
        self._line_buffers: dict[str, LineBuffer] = {}
        self._remaining_bytes = MAX_LOG_BYTES

    def iter_new_lines(self) -> Iterator[bytes]:
        """Yield the lines that have been completed since the last call."""
        with suppress(OSError):
            for directory, _, names, directory_descriptor in os.fwalk(self._directory):
                for name in (name for name in names if name.endswith(".jsonl")):
                    with suppress(OSError):
                        yield from self._read_file(f"{directory}/{name}", name, directory_descriptor)

    def _read_file(self, path: str, name: str, directory_descriptor: int) -> Iterator[bytes]:
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=directory_descriptor)
        try:
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                return
            line_buffer, offset = self._line_buffers.setdefault(path, LineBuffer()), self._offsets.get(path, 0)
            while data := os.pread(descriptor, min(READ_BUFFER_BYTES, self._remaining_bytes), offset):
                self._offsets[path] = offset = offset + len(data)
                self._remaining_bytes -= len(data)
                yield from line_buffer.split_lines(data)
        finally:
            os.close(descriptor)
