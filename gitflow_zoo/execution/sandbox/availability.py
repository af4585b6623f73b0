"""Which sandbox levels this machine can give, and how to get the others."""

import contextlib
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping

from gitflow_zoo.core.actions_detection import is_actions_job
from gitflow_zoo.execution.sandbox.supervised_sandbox import open_process_sandbox
lazy from gitflow_zoo.execution.sandbox.bubblewrap import ISOLATION_OPTIONS, find_bubblewrap
lazy from gitflow_zoo.execution.sandbox.seatbelt import PROCESS_RULES, STRICT_RULES, can_apply_profile

INSTALL_TIMEOUT_SECONDS = 300
_INSTALL_COMMANDS = {
    "apt-get": "apt-get install --yes bubblewrap",
    "dnf": "dnf install --assumeyes bubblewrap",
    "pacman": "pacman -S --noconfirm bubblewrap",
    "apk": "apk add bubblewrap",
    "zypper": "zypper install --no-confirm bubblewrap",
}
_NAMESPACE_ADVICE = (
    "On Ubuntu 24.04, run `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`. "
    "In Docker, add `--security-opt seccomp=unconfined --security-opt apparmor=unconfined "
    "--security-opt systempaths=unconfined`"
)
_working_programs: set[str] = set()
"""The bubblewrap programs that have passed the probe. A failure is not cached, so a server notices a fix."""


def describe_strict_problem(environ: Mapping[str, str]) -> str | None:
    """Return why this machine cannot give the `strict` level and how to fix that, or None if it can."""
    if sys.platform != "linux":
        return None if can_apply_profile(STRICT_RULES) else "sandbox-exec is missing, or zoo runs in another sandbox"
    if (bubblewrap := find_bubblewrap(environ)) is None:
        return f"bubblewrap is not installed. Run `sudo {_find_install_command(environ)}`"
    if bubblewrap not in _working_programs:
        result = subprocess.run(
            [bubblewrap, "--ro-bind", "/", "/", *ISOLATION_OPTIONS, bubblewrap, "--version"],
            capture_output=True,
            env={},
        )
        if result.returncode:
            return (
                f"bubblewrap does not work here ({result.stderr.decode(errors='replace').strip()}). {_NAMESPACE_ADVICE}"
            )
        _working_programs.add(bubblewrap)
    return None


def install_bubblewrap_in_actions(environ: Mapping[str, str]) -> None:
    """In an Actions job that lacks bubblewrap, try to install it. `describe_strict_problem` reports a failure."""
    if sys.platform != "linux" or not is_actions_job(environ) or find_bubblewrap(environ):
        return
    command = _find_install_command(environ)
    script = f"{command} || {{ apt-get update && {command}; }}" if command.startswith("apt-get") else command
    argv = [*(["sudo", "--non-interactive"] if os.geteuid() else []), "/bin/sh", "-c", script]
    env = {name: value for name, value in environ.items() if name == "PATH" or name.lower().endswith("_proxy")}
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=INSTALL_TIMEOUT_SECONDS)


def describe_process_limits() -> str | None:
    """Return what the `process` level cannot enforce on this machine and how to fix that, or None if nothing."""
    file_limits = "read credential files, and write to the repository and to other workspaces"
    if sys.platform != "linux":
        return None if can_apply_profile(PROCESS_RULES) else f"sandbox-exec does not work, so a stage can {file_limits}"
    with contextlib.closing(open_process_sandbox((), (), {})) as sandbox:
        if (confinement := sandbox.wait_until_ready()) == "namespaces":
            return None
        process_limits = "read the environment of your other processes, " * (confinement == "none")
    return f"the kernel refuses namespaces, so a stage can {process_limits}{file_limits}. {_NAMESPACE_ADVICE}"


def _find_install_command(environ: Mapping[str, str]) -> str:
    available_commands = (
        command for program, command in _INSTALL_COMMANDS.items() if shutil.which(program, path=environ.get("PATH"))
    )
    return next(available_commands, _INSTALL_COMMANDS["apt-get"])
