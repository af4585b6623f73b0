"""The `strict` sandbox on Linux: a supervisor inside bubblewrap, with an empty root and no network."""

import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from gitflow_zoo.errors import TaskError
from gitflow_zoo.execution.sandbox.policy import SandboxLayout, SandboxPolicy, WorkspaceLayout
from gitflow_zoo.execution.sandbox.proxy import NetworkProxy
from gitflow_zoo.execution.sandbox.strict_environment import (
    build_network_rules,
    build_strict_environment,
    create_private_directories,
)
from gitflow_zoo.execution.sandbox.supervised_sandbox import (
    PACKAGE_DIRECTORY,
    SupervisedChild,
    SupervisedSandbox,
    build_supervisor_arguments,
    spawn_with_connection,
)

# `--die-with-parent` would follow the starting thread. The supervisor is the first process, and exits with the engine.
ISOLATION_OPTIONS = (
    *("--unshare-all", "--as-pid-1", "--cap-drop", "ALL", "--proc", "/proc", "--dev", "/dev"),
    # Unlike other users, root needs this capability to start a sandbox of its own, as Codex does.
    *(("--cap-add", "CAP_SETFCAP") if os.geteuid() == 0 else ()),
)
PROXY_PORT = 18_473
"""Any port is free in a new network namespace. This one is unlikely to be a test server's."""
_MOUNTED_PACKAGE_DIRECTORY = Path("/.zoo") / PACKAGE_DIRECTORY.name


def find_bubblewrap(environ: Mapping[str, str]) -> str | None:
    return shutil.which("bwrap", path=environ.get("PATH", os.defpath))


class BubblewrapSandbox:
    """Runs commands that have the same policy and mounts, one at a time. An attempt's share `HOME` and `/tmp`."""

    def __init__(
        self, layout: SandboxLayout, workspace: WorkspaceLayout, policy: SandboxPolicy, readable_paths: Sequence[Path]
    ) -> None:
        self._layout, self._workspace, self._policy = layout, workspace, policy
        self._private_directory = workspace.private_directory / os.urandom(4).hex()
        self._home_directory, temporary_directory = create_private_directories(layout, policy, self._private_directory)
        (shared_memory_directory := self._private_directory / "shm").mkdir()
        home = Path(layout.environ.get("HOME") or "/")
        is_usable_home = home.is_absolute() and home not in (Path("/"), Path("/tmp"), layout.repository_root)
        self._visible_home = home if is_usable_home else Path("/home/zoo")
        private_sources = {
            Path("/tmp"): temporary_directory,
            Path("/dev/shm"): shared_memory_directory,
            self._visible_home: self._home_directory,
        }
        self._repository_paths = {
            path: self._can_mount(path) for path in readable_paths if self._is_in_repository(path)
        }
        self._workspace_mount_points = sorted(self._iter_missing_mount_points(), reverse=True)
        mounts = self._plan_mounts([path for path in readable_paths if self._repository_paths.get(path, True)])
        mounts |= {path: ("--bind", str(source)) for path, source in private_sources.items()}
        mounts |= {path: ("--bind", str(path)) for path in workspace.auxiliary_directories}
        mounts[layout.repository_root] = "--bind", str(workspace.root)
        self.supervised_sandbox = self._start_supervisor(mounts)
        self._initial_entries = {
            directory: (os.lstat(directory).st_mode, {*subdirectories, *files})
            for directory, subdirectories, files in os.walk(self._private_directory)
        }
        """The mode and the entries of each private directory. Removing an entry would detach a mount."""

    def start_child(
        self, executable: str, argv: list[str], env: Mapping[str, str], descriptors: Sequence[int]
    ) -> SupervisedChild:
        env, settings = build_strict_environment(self._layout, self._policy, env, self._home_directory, PROXY_PORT)
        env |= {"HOME": str(self._visible_home), "TMPDIR": "/tmp"}
        child = self.supervised_sandbox.start_child(os.path.realpath(executable), argv, env, descriptors)
        listeners = [socket.socket(fileno=os.dup(descriptor)) for descriptor in self.supervised_sandbox.listeners]
        child.on_close = NetworkProxy(settings, listeners, descriptors[2]).close
        return child

    def is_current(self) -> bool:
        """Return True if a command that starts now would see what it sees in a new sandbox."""
        return (
            not self.supervised_sandbox.is_closed
            and self._list_new_private_paths() is not None
            and (
                bool(self._workspace_mount_points)
                or all(self._can_mount(path) == is_mounted for path, is_mounted in self._repository_paths.items())
            )
        )

    def end_attempt(self) -> list[Path]:
        """Return the paths that the caller must remove. Close the sandbox if it cannot serve another attempt."""
        new_paths = None if self._workspace_mount_points else self._list_new_private_paths()
        return self.close() if new_paths is None else new_paths

    def _list_new_private_paths(self) -> list[Path] | None:
        """Return what commands have added to the private directories, or None if a mount point has changed."""
        new_paths: list[Path] = []
        with suppress(OSError):
            for directory, (mode, initial_names) in self._initial_entries.items():
                if os.lstat(directory).st_mode != mode or not (names := set(os.listdir(directory))) >= initial_names:
                    return None
                new_paths += (Path(directory, name) for name in names - initial_names)
            return new_paths
        return None

    def close(self) -> list[Path]:
        """Stop the supervisor, remove the mount points in the workspace, and return the paths left to remove."""
        self.supervised_sandbox.close()
        self._process.wait()
        for path in filter(lambda path: path.resolve() == path, self._workspace_mount_points):
            with suppress(OSError):
                path.rmdir() if path.is_dir() else path.unlink()
        self._workspace_mount_points = []
        return [self._private_directory]

    def _start_supervisor(self, mounts: Mapping[Path, Sequence[str]]) -> SupervisedSandbox:
        if (bubblewrap := find_bubblewrap(self._layout.environ)) is None:
            raise TaskError("the strict sandbox needs bubblewrap, which is not on PATH")
        command = [bubblewrap, *ISOLATION_OPTIONS, *["--share-net"] * self._policy.is_preparation]
        # Parents come first, because a mount covers what is below it.
        command += (option for path in sorted(mounts) for option in (*mounts[path], str(path)))
        command += ["--remount-ro", "/dev", "--remount-ro", "/", os.path.realpath(sys.executable)]
        ports = [PROXY_PORT, *build_network_rules(self._policy, {}).loopback_hosts_by_port]
        command += build_supervisor_arguments("run_strict_supervisor", _MOUNTED_PACKAGE_DIRECTORY)
        command += [] if self._policy.is_preparation else map(str, ports)
        self._process, connection = spawn_with_connection(command, subprocess.PIPE)
        assert self._process.stderr
        sandbox = SupervisedSandbox(connection)
        with self._process.stderr as stderr:
            try:
                sandbox.wait_until_ready()
            except TaskError:
                self._process.wait()
                raise TaskError(f"the strict sandbox did not start: {stderr.read().decode(errors='replace')}") from None
        return sandbox

    def _plan_mounts(self, readable_paths: Sequence[Path]) -> dict[Path, Sequence[str]]:
        layout = self._layout
        mounts: dict[Path, Sequence[str]] = {path: ("--ro-bind", str(path)) for path in readable_paths}
        # A readable directory, such as /usr or one in `mounts`, may contain something that must stay hidden.
        for path in (*layout.credential_paths, *layout.repository_paths, layout.workspaces_directory):
            is_exposed = not mounts.keys().isdisjoint(path.parents) and path.exists()
            if is_exposed and not self._is_in_repository(path):
                mounts.setdefault(path, ("--tmpfs",) if path.is_dir() else ("--ro-bind", os.devnull))
        layout.history_directory.mkdir(exist_ok=True)
        return mounts | {
            layout.history_directory: ("--ro-bind", str(layout.history_directory)),
            _MOUNTED_PACKAGE_DIRECTORY: ("--ro-bind", str(PACKAGE_DIRECTORY)),
        }

    def _is_in_repository(self, path: Path) -> bool:
        return f"{path}/".startswith(f"{self._layout.repository_root}/")

    def _get_mount_point(self, repository_path: Path) -> Path:
        return self._workspace.root / repository_path.relative_to(self._layout.repository_root)

    def _can_mount(self, repository_path: Path) -> bool:
        """Return False if the workspace has its own version of `repository_path`, or a link that would redirect it."""
        mount_point = self._get_mount_point(repository_path)
        return not os.path.lexists(mount_point) and mount_point.resolve() == mount_point

    def _iter_missing_mount_points(self) -> Iterator[Path]:
        for path in (self._get_mount_point(path) for path, is_mounted in self._repository_paths.items() if is_mounted):
            yield from (parent for parent in (path, *path.parents) if not parent.exists())
