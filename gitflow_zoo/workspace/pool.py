"""Reuse of workspaces, because the cost of a new checkout is proportional to the size of the repository."""

import contextlib
import hashlib
import os
import threading
from collections import deque
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path

from gitflow_zoo.errors import ZooError
from gitflow_zoo.git.trees import TreeStore
from gitflow_zoo.log import DebugLogger
from gitflow_zoo.workspace.base import Workspace
from gitflow_zoo.workspace.checkout import CHECKOUT_WORKER_COUNT, CheckoutWorkspace
from gitflow_zoo.workspace.filesystem import remove_path
lazy from gitflow_zoo.workspace.directory_cache import DirectoryCache

_logger = DebugLogger(__name__)


MAX_IDLE_CHECKOUT_COUNT = 4
"""The number of checkouts that are kept on disk for later commands."""
MAX_CONCURRENT_CHECKOUT_COUNT = max((os.cpu_count() or 1) // CHECKOUT_WORKER_COUNT, 1)


class WorkspacePool:
    """The reusable workspaces of one repository.

    The pool's directory contains `idle-*` checkouts that any process may acquire, and `PID-*` workspaces in use.
    """

    def __init__(self, trees: TreeStore, environ: Mapping[str, str]) -> None:
        self.trees, self.environ = trees, environ
        self.user_directory = Path(environ.get("TMPDIR") or "/tmp").resolve() / f"gitflow-zoo-{os.getuid()}"
        self._idle_workspaces: dict[bool, deque[Workspace]] = {True: deque(), False: deque()}
        """Keyed by whether the workspaces are checkouts."""
        self._condition = threading.Condition()
        self._resetting_count = self._creating_count = 0
        self._acquired_workspaces: set[Workspace] = set()

    @contextlib.contextmanager
    def acquire_workspace(self, requires_checkout: bool) -> Iterator[Workspace]:
        """Yield a workspace for the block to populate. It stays acquired until `release_workspace`.

        At most `MAX_CONCURRENT_CHECKOUT_COUNT` checkouts are created at once, so short tasks reuse existing ones.
        """
        idle_workspaces = self._idle_workspaces[requires_checkout]
        with self._condition:
            # A checkout that is being reset becomes available sooner than a new one.
            self._condition.wait_for(
                lambda: (
                    idle_workspaces
                    or not requires_checkout
                    or not (self._resetting_count or self._creating_count >= MAX_CONCURRENT_CHECKOUT_COUNT)
                )
            )
            idle_workspace = idle_workspaces.pop() if idle_workspaces else None
            self._creating_count += (is_new_checkout := requires_checkout and not idle_workspace)
        try:
            if idle_workspace and not idle_workspace.is_intact():
                remove_path(idle_workspace.container_directory)
                idle_workspace = None
            self._acquired_workspaces.add(workspace := idle_workspace or self._create_workspace(requires_checkout))
            yield workspace
        finally:
            with self._condition:
                self._creating_count -= is_new_checkout
                self._condition.notify_all()

    def _create_workspace(self, requires_checkout: bool) -> Workspace:
        container_directory = self._pool_directory / f"{os.getpid()}-{os.urandom(4).hex()}"
        if not requires_checkout:
            return Workspace(self.trees, container_directory)
        for idle_directory in self._pool_directory.glob("idle-*"):
            with contextlib.suppress(FileNotFoundError):
                idle_directory.rename(container_directory)
                _logger.debug("Reusing the idle checkout %s as %s", idle_directory.name, container_directory)
                break
        return CheckoutWorkspace(self.trees, container_directory)

    @contextlib.contextmanager
    def release_workspace(self, workspace: Workspace | None, is_reusable: bool) -> Iterator[None]:
        """Reset or delete `workspace` after the block, so that work which the block triggers is not delayed.

        `is_reusable` must be false if the attempt was aborted, because a process may still be writing to it.
        """
        is_checkout = isinstance(workspace, CheckoutWorkspace)
        with self._condition:
            self._resetting_count += is_checkout
            self._acquired_workspaces -= {workspace}
        try:
            yield
            with contextlib.suppress(OSError, ZooError):
                if workspace and is_reusable:
                    workspace.reset_files()
                    self._idle_workspaces[is_checkout].append(workspace)
                elif workspace:
                    remove_path(workspace.container_directory)
        finally:
            with self._condition:
                self._resetting_count -= is_checkout
                self._condition.notify_all()

    def close(self) -> None:
        """Keep up to `MAX_IDLE_CHECKOUT_COUNT` idle checkouts on disk, and delete this pool's other workspaces."""
        with contextlib.suppress(OSError, ZooError):
            while self._acquired_workspaces:  # populated for an attempt that never started
                remove_path(self._acquired_workspaces.pop().container_directory)
            while self._idle_workspaces[False]:
                remove_path(self._idle_workspaces[False].pop().container_directory)
            while self._idle_workspaces[True]:
                workspace = self._idle_workspaces[True].pop()
                if (
                    isinstance(workspace, CheckoutWorkspace)
                    and workspace.is_intact()
                    and len(list(self._pool_directory.glob("idle-*"))) < MAX_IDLE_CHECKOUT_COUNT
                ):
                    workspace.save_idle_state()
                    workspace.container_directory.rename(self._pool_directory / f"idle-{os.urandom(4).hex()}")
                else:
                    remove_path(workspace.container_directory)

    @property
    def history_directory(self) -> Path:
        return self._pool_directory / "history"

    @property
    def prepared_directory(self) -> Path:
        return self._pool_directory / "prepared"

    def get_spill_file_path(self, run_id: str) -> Path:
        return self._pool_directory / f"rescued.{run_id}.msgpack"

    def remove_idle_checkouts(self) -> None:
        """Delete the `idle-*` checkouts and the results of `prepare`, to free disk space."""
        DirectoryCache(self.prepared_directory).evict_entries(kept_count=0)
        for idle_directory in self._pool_directory.glob("idle-*"):
            with contextlib.suppress(OSError):
                remove_path(idle_directory.rename(self._pool_directory / f"{os.getpid()}-{idle_directory.name}"))

    @cached_property
    def _pool_directory(self) -> Path:
        """The repository's pool directory. The first access creates it and deletes the workspaces of dead processes."""
        self.user_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        stat_result = self.user_directory.lstat()
        if stat_result.st_uid != os.getuid() or stat_result.st_mode & 0o077:
            raise ZooError(
                f"Other users can access {self.user_directory}, where zoo keeps workspaces. Remove it, or set TMPDIR."
            )
        repository_digest = hashlib.sha256(os.fsencode(self.trees.objects.repo.common_dir)).hexdigest()[:16]
        directory = self.user_directory / repository_digest
        directory.mkdir(exist_ok=True)
        for name in os.listdir(directory):
            owner_pid = name.partition("-")[0]
            if owner_pid.isdigit() and not _is_process_alive(int(owner_pid)):
                with contextlib.suppress(OSError):
                    remove_path(directory / name)
        return directory


def _is_process_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True
