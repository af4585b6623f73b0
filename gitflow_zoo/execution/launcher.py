"""The `ProcessLauncher` interface, which starts every program of a run."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from gitflow_zoo.execution.sandbox.policy import SandboxPolicy


class ProcessSpec(Struct, frozen=True, kw_only=True):
    """A description of the process to start."""

    command: str
    """A script for `bash -eo pipefail`."""
    cwd: Path
    env: Mapping[str, str]
    """The variables that all attempts of a stage share. Nothing else is inherited from the engine."""
    task_variables: Mapping[str, str] = {}
    """The variables that differ between attempts. One that is too large to export is a shell variable only."""
    scratch_directory: Path
    """A directory in which the launcher may write files."""
    stdin_path: str | None = os.devnull
    """The file to use as standard input, or None for a pipe."""
    stderr_path: str | None = None
    """The file that receives standard error, or None to merge it into standard output."""
    sandbox: SandboxPolicy


class Process(Protocol):
    """A started process and its descendants, all of which are killed if the engine dies.

    Read a command's output with `poll_output`. Use the descriptors only if `ProcessSpec.stdin_path` is None.
    """

    stdin_descriptor: int
    stdout_descriptor: int

    def poll_output(self, timeout: float, on_output: Callable[[bytes], None]) -> bool:
        """Wait at most `timeout` seconds for output, and pass it to `on_output`. Return True if the process exited."""

    def is_running(self) -> bool:
        """Return True if the process, or a descendant that `terminate` signalled, has not exited."""

    def close_stdin(self) -> None: ...

    def terminate(self) -> None:
        """Send SIGTERM to the process and all its descendants."""

    def kill(self) -> None:
        """Send SIGKILL to the process and all its descendants."""

    def close(self) -> int:
        """Kill the process group, release the descriptors, and return the exit code, which is -N for signal N."""


class ProcessLauncher(Protocol):
    """Starts stage commands, agent shells, command agents, setup scripts and MCP servers."""

    def spawn(self, spec: ProcessSpec) -> Process:
        """Start a process, which the caller must close. Raise `TaskError`, `OSError` or `ValueError` on failure."""
