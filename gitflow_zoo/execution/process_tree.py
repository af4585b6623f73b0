"""Finds and kills all processes of an attempt, including those that left its process group.

The watchdog runs this module with one `GROUP_ID:MARKER` argument for each attempt.
"""

import os
import sys
from contextlib import suppress

import psutil

from gitflow_zoo.execution.watchdog import ATTEMPT_MARKER_VARIABLE

MAX_KILL_PASS_COUNT = 5


def find_process_tree(leader_pid: int, marker: str) -> set[psutil.Process]:
    """Return the processes in the session of `leader_pid` or with the attempt's `marker`, and their descendants."""
    processes, children_by_pid = [], dict[int, list[psutil.Process]]()
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if process.status() != psutil.STATUS_ZOMBIE:
                children_by_pid.setdefault(process.ppid(), []).append(process)
                if os.getsid(pid) == leader_pid or process.environ().get(ATTEMPT_MARKER_VARIABLE) == marker:
                    processes.append(process)
    for process in processes:
        processes += children_by_pid.pop(process.pid, [])
    return set(processes)


def is_process_running(process: psutil.Process) -> bool:
    """Return True if `process` exists and is not a zombie."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def terminate_process_tree(leader_pid: int, marker: str) -> set[psutil.Process]:
    """Send SIGTERM to the attempt's processes, and return them.

    Pass the result to `kill_process_tree`, which cannot find an unmarked process once its parent has exited.
    """
    processes = find_process_tree(leader_pid, marker)
    for process in processes:
        with suppress(psutil.Error):
            process.terminate()
    return processes


def kill_process_tree(leader_pid: int, marker: str, known_processes: set[psutil.Process]) -> None:
    """Send SIGKILL to the attempt's processes and to `known_processes`."""
    killed_processes: set[psutil.Process] = set()
    # Scan again after each pass, because a process can fork just before it is killed.
    for _ in range(MAX_KILL_PASS_COUNT):
        remaining_processes = (known_processes | find_process_tree(leader_pid, marker)) - killed_processes
        if not remaining_processes:
            return
        for process in remaining_processes:
            with suppress(psutil.Error):
                process.kill()
        killed_processes |= remaining_processes


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        group_id, _, attempt_marker = argument.partition(":")
        kill_process_tree(int(group_id), attempt_marker, set())
