"""The `Process` of the local launcher: a bash process that is started before its script is known."""

import os
import select
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Protocol

from gitflow_zoo.execution.watchdog import find_bash

READ_BUFFER_BYTES = 1 << 16
# A single line, so that bash reports the script's own line numbers.
_BOOTSTRAP_SCRIPT = 'read -r _zoo_file || exit; . "$_zoo_file"; eval "$_zoo_script"'


class Child(Protocol):
    """A started program, at any sandbox level. Its other methods are those of `Process`."""

    @property
    def exit_descriptor(self) -> int:
        """A descriptor that becomes readable when the program exits."""

    def is_ready(self) -> bool:
        """Return True if the program is alive, and would be killed if the engine died."""

    def is_running(self) -> bool: ...

    def terminate(self) -> None: ...

    def kill(self) -> None: ...

    def close(self) -> int: ...


type ChildStarter = Callable[[str, list[str], Mapping[str, str], Sequence[int]], Child]
"""Starts an executable with the given arguments, environment and standard streams."""


class ShellProcess:
    """A shell that runs nothing until `start_script`."""

    def __init__(self, start_child: ChildStarter, env: Mapping[str, str], stderr_path: str | None = None) -> None:
        self._owned_descriptors: list[int] = []
        try:
            # Output goes to a pipe because `echo error >/dev/stderr` would truncate a file.
            self.stdout_descriptor, self._child_stdout = self._open_pipe()
            self._child_stdin, self.stdin_descriptor = self._open_pipe()
            os.set_blocking(self.stdout_descriptor, False)
            child_stderr = self._child_stdout
            if stderr_path is not None:
                child_stderr = os.open(stderr_path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o600)
                self._owned_descriptors.append(child_stderr)
            argv = ["bash", "-eo", "pipefail", "-c", _BOOTSTRAP_SCRIPT]
            self.child = start_child(find_bash(), argv, env, (self._child_stdin, self._child_stdout, child_stderr))
        except BaseException:
            self._close_all_descriptors()
            raise

    def start_script(self, path: str) -> None:
        """Make the shell source `path`, which must set `_zoo_script`, and evaluate that variable."""
        os.write(self.stdin_descriptor, os.fsencode(path) + b"\n")

    def close_child_descriptors(self) -> None:
        """Close this process's copies of the shell's pipe ends, so that its exit causes EOF and EPIPE."""
        self._close_descriptor(self._child_stdin)
        self._close_descriptor(self._child_stdout)

    def poll_output(self, timeout: float, on_output: Callable[[bytes], None]) -> bool:
        # Poll for the exit, not for EOF: a background child may keep the pipe open.
        poller = select.poll()
        poller.register(self.child.exit_descriptor, select.POLLIN)
        poller.register(self.stdout_descriptor, select.POLLIN)
        if ready_descriptors := dict(poller.poll(max(timeout, 0) * 1000)):
            with suppress(BlockingIOError):
                on_output(os.read(self.stdout_descriptor, READ_BUFFER_BYTES))
        return self.child.exit_descriptor in ready_descriptors

    def is_running(self) -> bool:
        return self.child.is_running()

    def close_stdin(self) -> None:
        self._close_descriptor(self.stdin_descriptor)

    def terminate(self) -> None:
        self.child.terminate()

    def kill(self) -> None:
        self.child.kill()

    def close(self) -> int:
        self._close_all_descriptors()
        return self.child.close()

    def _open_pipe(self) -> tuple[int, int]:
        descriptors = os.pipe()
        self._owned_descriptors += descriptors
        return descriptors

    def _close_descriptor(self, descriptor: int) -> None:
        if descriptor in self._owned_descriptors:
            self._owned_descriptors.remove(descriptor)
            os.close(descriptor)

    def _close_all_descriptors(self) -> None:
        while self._owned_descriptors:
            os.close(self._owned_descriptors.pop())
