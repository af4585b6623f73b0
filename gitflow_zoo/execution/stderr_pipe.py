"""A `Process` whose standard error is read separately from its standard output, while it runs."""

import os
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from gitflow_zoo.execution.launcher import ProcessLauncher, ProcessSpec
from gitflow_zoo.execution.shell_process import READ_BUFFER_BYTES

BUSY_POLL_SECONDS = 0.001
"""The longest wait for standard output while standard error has data, so that a full pipe does not slow the writer."""


class StderrPipeProcess:
    """Starts `spec`, and passes its standard error to `on_stderr` during `poll_output`.

    `ProcessSpec.stderr_path` names a FIFO, because `echo error >/dev/stderr` would truncate a regular file.
    """

    def __init__(self, launcher: ProcessLauncher, spec: ProcessSpec, on_stderr: Callable[[bytes], None]) -> None:
        self._on_stderr = on_stderr
        self._had_stderr_data = False
        path = f"{spec.scratch_directory}/stderr-{os.urandom(8).hex()}"
        os.mkfifo(path, 0o600)
        try:
            self._stderr_descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                self._process = launcher.spawn(replace(spec, stderr_path=path))
            except BaseException:
                os.close(self._stderr_descriptor)
                raise
        finally:
            with suppress(FileNotFoundError):
                os.unlink(path)
        self.stdin_descriptor, self.stdout_descriptor = self._process.stdin_descriptor, self._process.stdout_descriptor

    def poll_output(self, timeout: float, on_output: Callable[[bytes], None]) -> bool:
        stdout_chunks: list[bytes] = []
        timeout = min(timeout, BUSY_POLL_SECONDS) if self._had_stderr_data else timeout
        has_exited = self._process.poll_output(timeout, stdout_chunks.append)
        # Standard error goes first: it does not end the wait, so its data is usually the older.
        self._had_stderr_data = False
        with suppress(BlockingIOError):
            if data := os.read(self._stderr_descriptor, READ_BUFFER_BYTES):
                self._had_stderr_data = True
                self._on_stderr(data)
        for chunk in stdout_chunks:
            on_output(chunk)
        return has_exited

    def is_running(self) -> bool:
        return self._process.is_running()

    def close_stdin(self) -> None:
        self._process.close_stdin()

    def terminate(self) -> None:
        self._process.terminate()

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> int:
        try:
            return self._process.close()
        finally:
            os.close(self._stderr_descriptor)
