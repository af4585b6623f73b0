"""Stream task output from any engine in this repository to `zoo serve` through a named pipe. Nothing is stored."""

import contextlib
import os
import select
import threading
from collections.abc import Iterator
from pathlib import Path
lazy import fcntl

import msgspec

from gitflow_zoo.errors import Refused
from gitflow_zoo.git.repository import GitRepository
from gitflow_zoo.storage.run_lock import try_lock_run

OUTPUT_PIPE_CAPACITY_BYTES = 1 << 20
_MAX_ENCODED_CHARACTER_BYTES = 6


class OutputPipeMessage(msgspec.Struct, array_like=True):
    """A chunk of one task's output, sent as one JSON line."""

    run: str
    task: str
    text: str
    round: int = 0
    attempt: int = 0
    """Identifies the attempt: the sequence number of the run's last event when it started."""
    offset: int = 0
    """The number of characters that the attempt printed before `text`. It reveals dropped chunks."""


class OutputPipeReader:
    """The reading end of the pipe. A repository can have only one."""

    def __init__(self, repo: GitRepository) -> None:
        self._repo = repo
        self._pipe_fd = -1
        self._partial_line = b""

    @contextlib.contextmanager
    def open_pipe(self) -> Iterator[int]:
        """Create the pipe and yield its non-blocking descriptor. Raise `Refused` if another reader has it."""
        path = get_output_pipe_path(self._repo)
        with try_lock_run(self._repo, path.name) as is_acquired:
            if not is_acquired:
                raise Refused("Another `zoo serve` is running in this repository. Use that one, or stop it.")
            path.unlink(missing_ok=True)
            os.mkfifo(path, 0o620)
            # O_RDWR keeps one writer open, so reads do not return EOF when the last other writer closes the pipe.
            self._pipe_fd = os.open(path, os.O_RDWR | os.O_NONBLOCK)
            with contextlib.suppress(AttributeError, OSError):
                fcntl.fcntl(self._pipe_fd, fcntl.F_SETPIPE_SZ, OUTPUT_PIPE_CAPACITY_BYTES)
            try:
                yield self._pipe_fd
            finally:
                path.unlink(missing_ok=True)
                os.close(self._pipe_fd)

    def read_messages(self) -> list[OutputPipeMessage]:
        """Return the complete messages from one read of the pipe, which must be readable. Skip malformed lines."""
        *lines, self._partial_line = (self._partial_line + os.read(self._pipe_fd, 1 << 16)).split(b"\n")
        messages = []
        for line in lines:
            with contextlib.suppress(ValueError):
                messages.append(msgspec.json.decode(line, type=OutputPipeMessage))
        return messages


def get_output_pipe_path(repo: GitRepository) -> Path:
    return repo.common_dir / "zoo" / "live.pipe"


class OutputPipeWriter:
    """The writing end of the pipe for one attempt. It is thread-safe."""

    def __init__(self, repo: GitRepository, run_id: str, task_id: str, round: int, start_seq: int) -> None:
        self._repo, self._lock = repo, threading.Lock()
        self._empty_message = OutputPipeMessage(run_id, task_id, "", round, start_seq)
        self._character_count = 0

    def write_text(self, text: str) -> None:
        """Write `text` without blocking. It is dropped if there is no reader or the pipe is full."""
        with self._lock, contextlib.suppress(OSError, UnicodeEncodeError):
            offset, self._character_count = self._character_count, self._character_count + len(text)
            descriptor = os.open(get_output_pipe_path(self._repo), os.O_WRONLY | os.O_NONBLOCK)
            try:
                # Only writes of at most PIPE_BUF bytes are atomic, so longer ones could interleave with others.
                available_bytes = select.PIPE_BUF - len(self._encode_message("", self._character_count))
                chunk_length = max(available_bytes // _MAX_ENCODED_CHARACTER_BYTES, 1)
                for start in range(0, len(text), chunk_length):
                    os.write(descriptor, self._encode_message(text[start : start + chunk_length], offset + start))
            finally:
                os.close(descriptor)

    def _encode_message(self, text: str, offset: int) -> bytes:
        return msgspec.json.encode(msgspec.structs.replace(self._empty_message, text=text, offset=offset)) + b"\n"
