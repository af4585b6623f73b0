"""The launcher of each workspace. It lives as long as the workspace is reused, and so do its sandboxes."""

import threading
from collections.abc import Mapping
from contextlib import suppress

from gitflow_zoo.engine.tasks.sandboxing import build_sandbox_layout
from gitflow_zoo.execution.local_launcher import WorkspaceLauncher
from gitflow_zoo.execution.sandbox.policy import SandboxLayout, WorkspaceLayout
from gitflow_zoo.git.repository import GitRepository
from gitflow_zoo.workspace.base import Workspace
from gitflow_zoo.workspace.filesystem import remove_path
from gitflow_zoo.workspace.pool import WorkspacePool


class LauncherRegistry:
    """Thread-safe, provided that each workspace is used by one thread at a time."""

    def __init__(self, repo: GitRepository, workspace_pool: WorkspacePool, environ: Mapping[str, str]) -> None:
        self._repo, self.workspace_pool, self._environ = repo, workspace_pool, environ
        self._launchers: dict[Workspace, WorkspaceLauncher] = {}
        self._layout: SandboxLayout | None = None
        self._lock = threading.Lock()

    def get_launcher(self, workspace: Workspace) -> WorkspaceLauncher:
        if workspace not in self._launchers:
            with self._lock:
                self._layout = self._layout or build_sandbox_layout(self._repo, self.workspace_pool, self._environ)
            paths = WorkspaceLayout(
                root=workspace.root,
                task_directory=workspace.task_directory,
                auxiliary_directories=(workspace.previous_directory, workspace.scratch_directory),
                private_directory=workspace.container_directory / "private",
            )
            self._launchers[workspace] = WorkspaceLauncher(self._layout, paths)
        return self._launchers[workspace]

    def end_attempt(self, workspace: Workspace) -> None:
        """Delete what the sandboxes of the last attempt in `workspace` have created."""
        for path in self._launchers[workspace].end_attempt():
            remove_path(path)

    def release_launcher(self, workspace: Workspace | None, is_reusable: bool, should_prespawn: bool) -> None:
        if workspace not in self._launchers:
            return
        assert workspace
        if not is_reusable:
            self._launchers.pop(workspace).close()
        elif should_prespawn:
            self._launchers[workspace].prespawn_shell()

    def close(self) -> None:
        while self._launchers:
            workspace, launcher = self._launchers.popitem()
            launcher.close()
            with suppress(OSError):
                remove_path(workspace.container_directory / "private")
