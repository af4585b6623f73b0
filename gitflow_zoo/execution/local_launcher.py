"""The `ProcessLauncher` that starts programs on this machine, each in the sandbox that its spec names."""

import os
import shlex
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from gitflow_zoo.errors import TaskError
from gitflow_zoo.execution.launcher import Process, ProcessSpec
from gitflow_zoo.execution.sandbox.clone_paths import redirect_clone_paths
from gitflow_zoo.execution.sandbox.policy import (
    PROTECTED_REPOSITORY_VARIABLE,
    SandboxLayout,
    SandboxPolicy,
    WorkspaceLayout,
)
from gitflow_zoo.execution.sandbox.supervised_sandbox import SupervisedSandbox, open_process_sandbox
from gitflow_zoo.execution.scratch import write_scratch_file
from gitflow_zoo.execution.shell_process import ChildStarter, ShellProcess
from gitflow_zoo.log import DebugLogger
from gitflow_zoo.spec.agent_config import MAX_ENV_VALUE_BYTES
lazy from gitflow_zoo.execution.direct_child import DirectChild
lazy from gitflow_zoo.execution.package_managers import build_store_variables
lazy from gitflow_zoo.execution.sandbox.bubblewrap import BubblewrapSandbox
lazy from gitflow_zoo.execution.sandbox.seatbelt import SeatbeltSandbox
lazy from gitflow_zoo.execution.sandbox.visible_paths import list_readable_paths

_logger = DebugLogger(__name__)


MAX_EXPORTED_BYTES = 500_000
"""The total size of the exported `task_variables`. macOS allows 1 MB for all variables and arguments."""


class UnconfinedLauncher:
    """Starts processes with the engine's rights. A spec must not ask for a sandbox."""

    def spawn(self, spec: ProcessSpec) -> Process:
        assert spec.sandbox.level == "none"
        return _start_script(ShellProcess(DirectChild, spec.env, spec.stderr_path), spec, spec.cwd, {})


class WorkspaceLauncher:
    """Starts the processes of the attempts that use one workspace, one attempt at a time.

    Starting bash takes longer than everything else that the engine does for a quick task, so a launcher can start the
    next one ahead. `open_sandbox` and `prespawn_shell` affect only speed.
    """

    def __init__(self, layout: SandboxLayout, workspace: WorkspaceLayout) -> None:
        self._layout, self._workspace = layout, workspace
        self._process_sandboxes: list[SupervisedSandbox] = []
        self._strict_sandboxes: dict[object, BubblewrapSandbox] = {}
        """Those of this attempt, by policy and readable paths."""
        self._previous_strict_sandboxes: dict[object, BubblewrapSandbox] = {}
        self._idle_shell: ShellProcess | None = None
        self._last_settings: tuple[SandboxPolicy, Mapping[str, str]] | None = None
        """The policy and the environment of `_idle_shell`, or of the last command that could have used one."""

    def get_visible_root(self, policy: SandboxPolicy) -> Path:
        """Return the path at which a program with `policy` sees the workspace."""
        return self._layout.repository_root if _uses_bubblewrap(policy) else self._workspace.root

    def spawn(self, spec: ProcessSpec) -> Process:
        shell, settings = self._idle_shell, (spec.sandbox, spec.env)
        is_command = spec.stdin_path is not None and spec.stderr_path is None
        if not (shell and is_command and settings == self._last_settings and shell.child.is_ready()):
            self._close_idle_shell()
            shell = self._start_shell(spec.sandbox, spec.env, spec.stderr_path)
        self._idle_shell, self._last_settings = None, settings if is_command else None
        root = self.get_visible_root(spec.sandbox)
        variables = (
            {}
            if root == self._layout.repository_root
            else redirect_clone_paths(self._layout, self._workspace, spec.env)
        )
        if spec.sandbox.level == "strict" and spec.sandbox.has_preparation:
            # The stage's own `env` prevails, but not an inherited variable, which names a hidden directory.
            stores = build_store_variables(root).items()
            variables |= {
                name: path
                for name, path in stores
                if spec.env.get(name) == self._layout.environ.get(name) or name not in spec.env
            }
        if spec.sandbox.level != "none":
            variables[PROTECTED_REPOSITORY_VARIABLE] = str(self._layout.git_directory)
        _logger.debug("Starting a process in %s, with the sandbox level %s", spec.cwd, spec.sandbox.level)
        return _start_script(shell, spec, root / spec.cwd.relative_to(self._workspace.root), variables)

    def open_sandbox(self, policy: SandboxPolicy) -> None:
        """Begin the setup of the sandbox for `policy` in the background, unless it depends on the task's files."""
        if policy.level == "process" and sys.platform == "linux" and not self._process_sandboxes:
            with suppress(OSError):  # The command that needs the sandbox reports the error.
                self._acquire_process_sandbox()

    def prespawn_shell(self) -> None:
        """Start an idle shell like that of the last command, unless it is `strict`, whose mounts depend on the task."""
        if self._last_settings and self._last_settings[0].level != "strict" and not self._idle_shell:
            with suppress(OSError, ValueError, TaskError):  # The command that needs a shell reports the error.
                self._idle_shell = self._start_shell(*self._last_settings)

    def end_attempt(self) -> list[Path]:
        """Return the paths that the attempt's sandboxes have left to remove. All their commands must have exited."""
        paths = [path for sandbox in self._previous_strict_sandboxes.values() for path in sandbox.close()]
        paths += (path for sandbox in self._strict_sandboxes.values() for path in sandbox.end_attempt())
        self._previous_strict_sandboxes, self._strict_sandboxes = self._strict_sandboxes, {}
        return paths if sys.platform == "linux" else [self._workspace.private_directory]

    def close(self) -> None:
        self._close_idle_shell()
        for sandbox in self._process_sandboxes:
            sandbox.close()
        for strict_sandbox in (*self._strict_sandboxes.values(), *self._previous_strict_sandboxes.values()):
            strict_sandbox.close()

    def _start_shell(
        self, policy: SandboxPolicy, env: Mapping[str, str], stderr_path: str | None = None
    ) -> ShellProcess:
        return ShellProcess(self._select_child_starter(policy, env), env, stderr_path)

    def _select_child_starter(self, policy: SandboxPolicy, env: Mapping[str, str]) -> ChildStarter:
        if policy.level == "none":
            return DirectChild
        if _uses_bubblewrap(policy):
            return self._acquire_strict_sandbox(policy, env).start_child
        if sys.platform == "linux":
            return self._acquire_process_sandbox().start_child
        return SeatbeltSandbox(self._layout, self._workspace, policy).start_child

    def _acquire_strict_sandbox(self, policy: SandboxPolicy, env: Mapping[str, str]) -> BubblewrapSandbox:
        readable_paths = list_readable_paths(self._layout, policy, env)
        key = policy, tuple(readable_paths)
        sandbox = self._strict_sandboxes.get(key) or self._previous_strict_sandboxes.pop(key, None)
        if not (sandbox and sandbox.is_current()):
            if sandbox:  # It is closed with the others that this attempt has not used.
                self._previous_strict_sandboxes[sandbox] = sandbox
            sandbox = BubblewrapSandbox(self._layout, self._workspace, policy, readable_paths)
        self._strict_sandboxes[key] = sandbox
        return sandbox

    def _acquire_process_sandbox(self) -> SupervisedSandbox:
        self._process_sandboxes = [sandbox for sandbox in self._process_sandboxes if not sandbox.is_closed]
        if sandbox := next((sandbox for sandbox in self._process_sandboxes if not sandbox.is_busy), None):
            return sandbox
        layout = self._layout
        layout.history_directory.mkdir(exist_ok=True)
        hidden_paths = (*layout.credential_paths, layout.workspaces_directory)
        exposed_paths = {self._workspace.task_directory: True, layout.history_directory: False}
        self._process_sandboxes.append(open_process_sandbox(layout.repository_paths, hidden_paths, exposed_paths))
        return self._process_sandboxes[-1]

    def _close_idle_shell(self) -> None:
        shell, self._idle_shell = self._idle_shell, None
        if shell:
            with suppress(OSError):
                shell.close()


def _uses_bubblewrap(policy: SandboxPolicy) -> bool:
    return policy.level == "strict" and sys.platform == "linux"


def _start_script(shell: ShellProcess, spec: ProcessSpec, cwd: Path, variables: Mapping[str, str]) -> ShellProcess:
    """Make `shell` run `spec` in `cwd`, with `variables` added. Close it if that fails."""
    try:
        if "\0" in spec.command:
            raise TaskError("a shell cannot run a script that holds a NUL character")
        script = os.fsencode(_build_startup_script(spec, cwd, {**spec.task_variables, **variables}))
        # The descriptor is unique among open shells and is soon reused, so a few files serve all attempts.
        shell.start_script(write_scratch_file(spec.scratch_directory, f"script-{shell.stdout_descriptor}.sh", script))
        if spec.stdin_path is None:
            shell.close_child_descriptors()
    except BaseException:
        shell.close()
        raise
    return shell


def _build_startup_script(spec: ProcessSpec, cwd: Path, variables: Mapping[str, str]) -> str:
    """Return the script that applies `spec` to a shell that was started with only `spec.env`."""
    lines = [] if spec.stdin_path is None else [f"exec <{shlex.quote(spec.stdin_path)}"]
    lines += [f"cd {shlex.quote(str(cwd))}", "unset OLDPWD", f"_zoo_script={shlex.quote(spec.command)}"]
    remaining_bytes, exports, assignments = MAX_EXPORTED_BYTES, [], []
    for name, value in sorted(variables.items(), key=lambda pair: len(pair[1])):
        if "\0" in value:
            continue
        if (size := len(name) + len(os.fsencode(value))) <= min(remaining_bytes, MAX_ENV_VALUE_BYTES):
            remaining_bytes -= size
            exports.append(f"{name}={shlex.quote(value)}")
        else:
            # A shell variable has no size limit, so a loop over a long list does not silently run zero times.
            assignments.append(f"{name}={shlex.quote(value)}")
    if exports:
        lines.append(f"export {' '.join(exports)}")
    return "\n".join([*lines, *assignments, ""])
