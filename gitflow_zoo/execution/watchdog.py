"""Kills the running attempts when the engine dies, whatever the cause.

Each engine has one watchdog shell, which reads a pipe. An attempt's process group is registered through the pipe
before the attempt runs anything. When the pipe closes, the watchdog kills the groups that are still registered.
"""

import os
import subprocess
import sys
import threading
from contextlib import suppress
from functools import cache
from typing import IO

from gitflow_zoo.errors import TaskError

WATCHDOG_SCRIPT = """
trap '' HUP INT TERM
while read -r group marker; do
  if [ "$marker" ]; then attempts[group]="$group:$marker"; else unset "attempts[$group]"; fi
done
for group in "${!attempts[@]}"; do kill -KILL -- "-$group"; done
[ ${#attempts[@]} = 0 ] || exec "$1" -P -m gitflow_zoo.execution.process_tree "${attempts[@]}"
"""
ATTEMPT_MARKER_VARIABLE = "ZOO_TRY"
"""The variable that identifies an attempt's processes after they have left its process group."""

_watchdog_lock = threading.Lock()
_watchdog_process: subprocess.Popen[bytes] | None = None


def get_watchdog_pipe() -> IO[bytes]:
    """Return the pipe to this process's watchdog, and start the watchdog if it is not running."""
    global _watchdog_process
    with _watchdog_lock:
        if _watchdog_process is None or _watchdog_process.poll() is not None:
            _watchdog_process = subprocess.Popen(
                [find_bash(), "-c", WATCHDOG_SCRIPT, "zoo-watchdog", sys.executable],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env=get_interpreter_environment(),
                start_new_session=True,
            )
        assert _watchdog_process.stdin
        return _watchdog_process.stdin


def register_process_group(watchdog_pipe: IO[bytes], group_id: int, marker: str) -> None:
    watchdog_pipe.write(f"{group_id} {marker}\n".encode())


def unregister_process_group(watchdog_pipe: IO[bytes], group_id: int) -> None:
    """Unregister a finished attempt, because `group_id` may be reused by an unrelated process."""
    with suppress(BrokenPipeError):
        watchdog_pipe.write(b"%d\n" % group_id)


def get_interpreter_environment() -> dict[str, str]:
    """Return the variables that another process of this Python needs, and no secret."""
    return {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "PYTHONPATH") if name in os.environ}


@cache
def find_bash() -> str:
    """Return the absolute path of bash, or raise `TaskError` if it is not installed."""
    for directory in (*os.get_exec_path(), *os.defpath.split(os.pathsep)):
        if os.path.isfile(path := os.path.abspath(os.path.join(directory, "bash"))) and os.access(path, os.X_OK):
            return path
    raise TaskError("commands run in bash, which is not on PATH; install it")
