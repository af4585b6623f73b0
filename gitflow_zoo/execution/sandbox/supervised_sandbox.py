"""The engine's side of a sandbox on Linux. `supervisor.py` is the other side."""

import _socket
import os
import select
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from typing import Literal

from gitflow_zoo.errors import TaskError
from gitflow_zoo.execution.sandbox.messages import receive_message, send_message
from gitflow_zoo.execution.watchdog import get_interpreter_environment
lazy from gitflow_zoo.execution.sandbox import kernel

type Confinement = Literal["namespaces", "landlock", "none"]

PACKAGE_DIRECTORY = Path(__file__).parents[2]

_fork_server_lock = threading.Lock()
_fork_server: tuple[subprocess.Popen[bytes], _socket.socket] | None = None


def build_supervisor_arguments(function_name: str, package_directory: Path) -> list[str]:
    """Return the arguments with which Python calls a function of `supervisor.py`, and loads nothing else."""
    module = "gitflow_zoo.execution.sandbox.supervisor"
    script = f"import sys; sys.path.append(sys.argv[1]); from {module} import {function_name}; {function_name}()"
    return ["-I", "-S", "-c", script, str(package_directory.parent)]


def prestart_fork_server() -> None:
    """Let the fork server's Python start while the caller works, because a task is likely to follow."""
    if sys.platform == "linux":
        with _fork_server_lock, suppress(OSError):  # The task that needs the server reports the error.
            _ensure_fork_server()


def _ensure_fork_server() -> _socket.socket:
    """Return the connection to the fork server, and start it if it is not running. Requires `_fork_server_lock`."""
    global _fork_server
    if _fork_server is None or _fork_server[0].poll() is not None:
        arguments = build_supervisor_arguments("run_fork_server", PACKAGE_DIRECTORY)
        _fork_server = spawn_with_connection([sys.executable, *arguments], subprocess.DEVNULL)
    return _fork_server[1]


def spawn_with_connection(command: list[str], stderr: int) -> tuple[subprocess.Popen[bytes], _socket.socket]:
    """Start `command` with none of the engine's secrets. Return it, and the socket whose peer is its standard input."""
    connection, peer = _socket.socketpair()
    with closing(peer):
        process = subprocess.Popen(
            command,
            stdin=peer.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=stderr,
            cwd="/",
            env=get_interpreter_environment(),
            start_new_session=True,
        )
    return process, connection


@cache
def conceal_engine_environment() -> None:
    kernel.conceal_own_environment()


def open_process_sandbox(
    read_only_paths: Sequence[Path], hidden_paths: Sequence[Path], exposed_paths: Mapping[Path, bool]
) -> SupervisedSandbox:
    """Return a `process` sandbox, whose setup proceeds in the background. `kernel.apply_mounts` has the arguments."""
    mounts = {
        "read_only_paths": list(map(str, read_only_paths)),
        "hidden_paths": list(map(str, hidden_paths)),
        "exposed_paths": {str(path): is_writable for path, is_writable in exposed_paths.items()},
    }
    connection, peer = _socket.socketpair()
    with _fork_server_lock, closing(peer):
        send_message(_ensure_fork_server(), mounts, [peer.fileno()])
    return SupervisedSandbox(connection)


class SupervisedSandbox:
    """The connection to a supervisor, which runs one command at a time."""

    def __init__(self, connection: _socket.socket) -> None:
        self.connection = connection
        self.is_busy = self.is_closed = False
        self.listeners: list[int] = []
        """The descriptors of the sockets that listen in the sandbox's own network namespace."""
        self._confinement: Confinement | None = None

    def wait_until_ready(self) -> Confinement:
        """Return what the kernel allowed. Raise `TaskError` if the supervisor has exited instead."""
        if self._confinement is None:
            self._confinement, self.listeners = receive_message(self.connection)
            if self._confinement is None:
                self.close()
                raise TaskError("the sandbox did not start; `zoo doctor` checks it")
            if self._confinement != "namespaces":
                conceal_engine_environment()
        return self._confinement

    def start_child(
        self, executable: str, argv: list[str], env: Mapping[str, str], descriptors: Sequence[int]
    ) -> SupervisedChild:
        assert not self.is_busy
        self.wait_until_ready()
        send_message(self.connection, ("start", executable, argv, dict(env)), descriptors)
        self.is_busy = True
        return SupervisedChild(self)

    def close(self) -> None:
        self.is_closed = True
        self.connection.close()
        while self.listeners:
            os.close(self.listeners.pop())


class SupervisedChild:
    """The `Child` that a `SupervisedSandbox` runs. It counts as running until all its descendants are gone."""

    def __init__(self, sandbox: SupervisedSandbox) -> None:
        self._sandbox, self.exit_descriptor = sandbox, sandbox.connection.fileno()
        self._result: int | str | None = None
        self._lock = threading.Lock()
        self.on_close: Callable[[], None] = lambda: None

    def is_running(self) -> bool:
        poller = select.poll()
        poller.register(self.exit_descriptor, select.POLLIN)
        return self._result is None and not poller.poll(0)

    is_ready = is_running

    def terminate(self) -> None:
        self._send_signal(signal.SIGTERM)

    def kill(self) -> None:
        self._send_signal(signal.SIGKILL)

    def close(self) -> int:
        if self.is_running():
            self.kill()
        with self._lock:
            if self._result is None:
                if (result := receive_message(self._sandbox.connection)[0]) is None:
                    self._sandbox.close()
                self._result, self._sandbox.is_busy = -signal.SIGKILL if result is None else result, False
        self.on_close()
        if isinstance(self._result, str):
            raise OSError(self._result)
        return self._result

    def _send_signal(self, signal_number: int) -> None:
        with self._lock, suppress(ConnectionError):
            if self._result is None:
                send_message(self._sandbox.connection, ("signal", int(signal_number)))
