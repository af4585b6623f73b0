"""A child process of the engine itself, which the watchdog kills if the engine dies."""

import os
import signal
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

lazy import psutil

from gitflow_zoo.execution import watchdog
lazy from gitflow_zoo.execution.process_tree import is_process_running, kill_process_tree, terminate_process_tree


class DirectChild:
    """A `Child` in its own session."""

    def __init__(self, executable: str, argv: list[str], env: Mapping[str, str], descriptors: Sequence[int]) -> None:
        self._attempt_marker, self._is_closed = os.urandom(8).hex(), False
        self.on_close: Callable[[], None] = lambda: None
        self._terminated_processes: set[psutil.Process] = set()
        self._watchdog_pipe = watchdog.get_watchdog_pipe()
        self._popen = subprocess.Popen(
            argv,
            executable=executable,
            stdin=descriptors[0],
            stdout=descriptors[1],
            stderr=descriptors[2],
            cwd="/",
            env={**env, watchdog.ATTEMPT_MARKER_VARIABLE: self._attempt_marker},
            start_new_session=True,
        )
        watchdog.register_process_group(self._watchdog_pipe, self._popen.pid, self._attempt_marker)

    @cached_property
    def exit_descriptor(self) -> int:
        with suppress(AttributeError, OSError):  # There is no pidfd on macOS or in some Linux sandboxes.
            return os.pidfd_open(self._popen.pid)
        read_descriptor, write_descriptor = os.pipe()

        def close_pipe_on_exit() -> None:
            self._popen.wait()
            os.close(write_descriptor)

        threading.Thread(target=close_pipe_on_exit, daemon=True).start()
        return read_descriptor

    def is_ready(self) -> bool:
        return self._popen.poll() is None and self._watchdog_pipe is watchdog.get_watchdog_pipe()

    def is_running(self) -> bool:
        return self._popen.poll() is None or any(map(is_process_running, self._terminated_processes))

    def terminate(self) -> None:
        self._terminated_processes |= terminate_process_tree(self._popen.pid, self._attempt_marker)

    def kill(self) -> None:
        if not self._is_closed:  # After `close`, the pid may belong to another process.
            kill_process_tree(self._popen.pid, self._attempt_marker, self._terminated_processes)

    def close(self) -> int:
        if not self._is_closed:
            self._is_closed = True
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._popen.pid, signal.SIGKILL)
            if "exit_descriptor" in vars(self):
                os.close(self.exit_descriptor)
            self._popen.wait()
            self.on_close()
            watchdog.unregister_process_group(self._watchdog_pipe, self._popen.pid)
        return self._popen.returncode
