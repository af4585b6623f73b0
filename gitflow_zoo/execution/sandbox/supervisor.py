"""The processes that hold sandboxes on Linux.

Setting up namespaces costs several times a quick command, so a sandbox outlives its commands. Its supervisor runs one
command at a time, and kills every descendant when the command exits and when the engine does. Bubblewrap starts the
supervisor of a `strict` sandbox. Those of `process` sandboxes come from a fork server, which has none of the engine's
environment or memory.
"""

import _socket
import os
import select
import signal
import sys
lazy from collections.abc import Sequence
lazy from typing import Any, NoReturn

from gitflow_zoo.execution.sandbox import kernel
from gitflow_zoo.execution.sandbox.messages import receive_message, send_message

_SETUP_FAILED_EXIT_CODE = 77


def run_fork_server() -> None:
    """Fork a supervisor for each message on standard input, which has its mounts and its connection."""
    connection = _socket.socket(fileno=0)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while (request := receive_message(connection))[0] is not None:
        mounts, (descriptor,) = request
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            _run_sandbox(_socket.socket(fileno=descriptor), mounts)
        os.close(descriptor)


def run_strict_supervisor() -> None:
    """Supervise commands inside bubblewrap. The arguments after the first are the ports for the engine's proxy."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    listeners = []
    for port in sys.argv[2:]:
        # A socket stays in the network namespace that created it, so the engine can accept on it with no relay here.
        listener = _socket.socket()
        try:
            listener.bind(("127.0.0.1", int(port)))
        except OSError:  # A privileged port is reached only through the proxy.
            continue
        listener.listen(128)
        listeners.append(listener.detach())
    kernel.drop_privileges()
    _serve_commands(_socket.socket(fileno=0), "namespaces", listeners)


def _run_sandbox(connection: _socket.socket, mounts: dict[str, Any]) -> NoReturn:
    """Supervise commands in new namespaces or, if any step of their setup is refused, without them."""
    # The setup cannot be undone, so a child attempts it.
    if (child_pid := os.fork()) == 0:
        try:
            kernel.unshare_namespaces()
            if init_pid := os.fork():
                os._exit(_wait_for_exit_code(init_pid))
            kernel.apply_mounts(**mounts)
        except OSError:
            os._exit(_SETUP_FAILED_EXIT_CODE)
        kernel.randomize_next_pid()
        kernel.drop_privileges()
        _serve_commands(connection, "namespaces")
    if _wait_for_exit_code(child_pid) == _SETUP_FAILED_EXIT_CODE:
        kernel.drop_privileges()
        _serve_commands(connection, "landlock" if kernel.try_enter_landlock_domain() else "none")
    os._exit(0)


def _wait_for_exit_code(pid: int) -> int:
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) & 0xFF


def _serve_commands(connection: _socket.socket, confinement: str, listeners: Sequence[int] = ()) -> NoReturn:
    """Report `confinement`, then answer each `start` message with the command's exit code or an error message."""
    wakeup_descriptor, signal_descriptor = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(signal_descriptor, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    try:
        send_message(connection, confinement, listeners)
        while (request := receive_message(connection))[0] is not None:
            (kind, *arguments), descriptors = request
            if kind != "start":  # A signal for a command that has already exited.
                continue
            try:
                pid = _spawn_command(descriptors, *arguments)
            except (OSError, ValueError) as error:
                send_message(connection, str(error))
                continue
            exit_code = _supervise_command(connection, wakeup_descriptor, pid)
            _kill_descendants()
            send_message(connection, exit_code)
    finally:
        _kill_descendants()
        os._exit(0)


def _spawn_command(descriptors: list[int], executable: str, argv: list[str], env: dict[str, str]) -> int:
    actions = [(os.POSIX_SPAWN_DUP2, descriptor, index) for index, descriptor in enumerate(descriptors)]
    try:
        # Python ignores these two signals, and the command would inherit that.
        ignored_signals = (signal.SIGPIPE, signal.SIGXFSZ)
        return os.posix_spawn(executable, argv, env, file_actions=actions, setpgroup=0, setsigdef=ignored_signals)
    finally:
        for descriptor in descriptors:
            os.close(descriptor)


def _supervise_command(connection: _socket.socket, wakeup_descriptor: int, pid: int) -> int:
    """Forward the engine's signals and reap orphans until `pid` exits, and return its exit code."""
    while True:
        readable, _, _ = select.select([connection.fileno(), wakeup_descriptor], [], [])
        if wakeup_descriptor not in readable:
            if (message := receive_message(connection)[0]) is None:
                return -signal.SIGKILL
            _signal_descendants(message[1])
            continue
        os.read(wakeup_descriptor, 4096)
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            if child[0] == pid:
                return os.waitstatus_to_exitcode(child[1])


def _kill_descendants() -> None:
    # Every orphan becomes a child of this process, so no child means no descendant.
    try:
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                _signal_descendants(signal.SIGKILL)
                os.waitpid(-1, 0)
    except ChildProcessError:
        pass


def _signal_descendants(signal_number: int) -> None:
    for pid in [-1] if os.getpid() == 1 else _list_descendants():
        try:
            os.kill(pid, signal_number)
        except ProcessLookupError, PermissionError:
            continue


def _list_descendants() -> list[int]:
    children_by_pid: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb") as file:
                children_by_pid.setdefault(int(file.read().rpartition(b")")[2].split()[1]), []).append(int(name))
        except OSError, IndexError:
            continue
    pids = children_by_pid.pop(os.getpid(), [])
    for pid in pids:
        pids += children_by_pid.pop(pid, [])
    return pids
