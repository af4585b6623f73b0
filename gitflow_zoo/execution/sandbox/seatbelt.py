"""Both sandbox levels on macOS, as profiles for `sandbox-exec`. It has no mounts, so paths keep their places."""

import json
import os
import socket
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path

from gitflow_zoo.core.values import compute_digest
from gitflow_zoo.execution.direct_child import DirectChild
from gitflow_zoo.execution.sandbox.policy import SandboxLayout, SandboxPolicy, WorkspaceLayout
from gitflow_zoo.execution.sandbox.proxy import NetworkProxy
from gitflow_zoo.execution.sandbox.strict_environment import build_strict_environment, create_private_directories
from gitflow_zoo.execution.sandbox.supervised_sandbox import conceal_engine_environment
from gitflow_zoo.execution.sandbox.visible_paths import list_readable_paths

SANDBOX_EXEC = "/usr/bin/sandbox-exec"
# In a profile, the last rule that matches decides.
_OWN_PROCESS_RULES = """
(deny process-info*)
(allow process-info* (target same-sandbox))
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
"""
PROCESS_RULES = f"(version 1)\n(allow default){_OWN_PROCESS_RULES}"
STRICT_RULES = f"""(version 1)
(deny default)
(allow process-exec process-fork sysctl-read file-read-metadata ipc-posix-sem ipc-posix-shm pseudo-tty)
(allow signal (target same-sandbox))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo") (global-name "com.apple.trustd.agent"))
(allow file-read* (literal "/") (subpath "/usr") (subpath "/bin") (subpath "/System/Library") (subpath "/Library/Apple")
  (subpath "/System/Volumes/Preboot/Cryptexes") (subpath "/Library/Developer") (subpath "/Applications/Xcode.app")
  (subpath "/private/var/db/timezone") (subpath "/private/var/select") (subpath "/dev"))
(allow file-write* (literal "/dev/null") (literal "/dev/zero") (subpath "/dev/fd")){_OWN_PROCESS_RULES}"""


@cache
def can_apply_profile(rules: str) -> bool:
    """Return False if this system refuses `rules`, as it does inside another sandbox."""
    try:
        return subprocess.run([SANDBOX_EXEC, "-p", rules, "/usr/bin/true"], capture_output=True).returncode == 0
    except OSError:
        return False


class SeatbeltSandbox:
    """Starts commands under the profile for `policy`."""

    def __init__(self, layout: SandboxLayout, workspace: WorkspaceLayout, policy: SandboxPolicy) -> None:
        self._layout, self._workspace, self._policy = layout, workspace, policy

    def start_child(
        self, executable: str, argv: list[str], env: Mapping[str, str], descriptors: Sequence[int]
    ) -> DirectChild:
        conceal_engine_environment()
        if self._policy.level == "strict":
            return self._start_strict_child([executable, *argv[1:]], env, descriptors)
        if not can_apply_profile(PROCESS_RULES):
            return DirectChild(executable, argv, env, descriptors)
        command = [SANDBOX_EXEC, "-p", self.build_process_profile(), executable, *argv[1:]]
        return DirectChild(SANDBOX_EXEC, command, env, descriptors)

    def build_process_profile(self) -> str:
        return (
            PROCESS_RULES
            + _format_rule("deny file-write*", self._layout.repository_paths)
            + self._format_common_rules()
        )

    def build_strict_profile(self, env: Mapping[str, str], private_paths: Sequence[Path], ports: Iterable[int]) -> str:
        addresses = " ".join(f'(remote ip "localhost:{port}")' for port in ports)
        network_rule = (
            "(allow network* system-socket mach-lookup)"
            if self._policy.is_preparation
            else f"(allow network-outbound {addresses})"
        )
        return "".join(
            [
                STRICT_RULES,
                _format_rule("allow file-read*", list_readable_paths(self._layout, self._policy, env)),
                _format_rule("deny file-read*", [self._layout.git_directory]),
                self._format_common_rules(),
                _format_rule("allow file-read* file-read-data file-write*", private_paths),
                network_rule,
            ]
        )

    def _format_common_rules(self) -> str:
        layout = self._layout
        return "".join(
            [
                _format_rule(
                    "deny file-read-data file-write*", [*layout.credential_paths, layout.workspaces_directory]
                ),
                _format_rule("allow file-read-data", [layout.history_directory]),
                _format_rule("allow file-read* file-read-data file-write*", [self._workspace.task_directory]),
            ]
        )

    def _start_strict_child(self, argv: list[str], env: Mapping[str, str], descriptors: Sequence[int]) -> DirectChild:
        home, temporary_directory = create_private_directories(
            self._layout,
            self._policy,
            self._workspace.private_directory / compute_digest(self._policy.settings_location)[:8],
        )
        listener = socket.create_server(("127.0.0.1", 0))
        env, settings = build_strict_environment(self._layout, self._policy, env, home, listener.getsockname()[1])
        ports = [settings.port, *settings.rules.loopback_hosts_by_port]
        command = [SANDBOX_EXEC, "-p", self.build_strict_profile(env, (home, temporary_directory), ports), *argv]
        env |= {"HOME": str(home), "TMPDIR": str(temporary_directory)}
        child = DirectChild(SANDBOX_EXEC, command, env, descriptors)
        child.on_close = NetworkProxy(settings, [listener], descriptors[2]).close
        return child


def _format_rule(action: str, paths: Iterable[Path]) -> str:
    """Return the rule for `paths`. Without any, there is none, because a rule with no filter matches everything."""
    filters = " ".join(f"(subpath {json.dumps(os.path.realpath(path), ensure_ascii=False)})" for path in paths)
    return f"({action} {filters})\n" if filters else ""
