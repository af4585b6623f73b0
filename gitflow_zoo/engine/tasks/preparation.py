"""A stage's `prepare` command: it runs once for each key, and every task gets a copy of its result."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path, PurePosixPath

from msgspec import Struct
from msgspec.structs import replace

from gitflow_zoo.core.signals import RunPlan
from gitflow_zoo.core.values import ArtifactVersion, TreeEntry, compute_digest
from gitflow_zoo.engine.tasks.launcher_registry import LauncherRegistry
from gitflow_zoo.errors import TaskError
from gitflow_zoo.execution.environment import build_preparation_spec
from gitflow_zoo.execution.job import Job, JobOutcome
from gitflow_zoo.execution.process import STOPPED_OUTCOME, OutputCapture, run_process
from gitflow_zoo.git.trees import TreeStore
from gitflow_zoo.spec.model import Stage
from gitflow_zoo.workspace.base import Workspace
lazy from gitflow_zoo.execution.package_managers import DEPENDENCY_DIRECTORY
lazy from gitflow_zoo.workspace.directory_cache import DirectoryCache
lazy from gitflow_zoo.workspace.prepared_files import PreparedFiles

LOCK_POLL_SECONDS = 0.05


class PreparationRequest(Struct, frozen=True):
    key: str
    overlay_entries: ArtifactVersion
    """What the command sees besides the base: the `file` params and the spec's uncommitted scripts."""


class PreparationStoppedError(Exception):
    """The task cannot start, because its preparation failed or was cancelled."""

    def __init__(self, outcome: JobOutcome) -> None:
        super().__init__(outcome.reason)
        self.outcome = outcome


def compute_preparation_key(trees: TreeStore, plan: RunPlan, stage: Stage, settings: object) -> str:
    """Return a digest of everything that the result of `stage.prepare` depends on, including `settings`."""
    assert stage.prepare
    base_tree = trees.get_commit_tree(plan.base)
    files = _find_key_files(trees, base_tree, stage.prepare.key_files) or base_tree
    return compute_digest((stage.prepare, stage.env, files, plan.attachments, plan.support_files, settings))[:32]


@lru_cache(maxsize=1)
def _find_key_files(trees: TreeStore, tree: TreeEntry, patterns: tuple[str, ...]) -> list[tuple[str, TreeEntry]]:
    globs = [pattern.removeprefix("./") for pattern in patterns if not set("*?[").isdisjoint(pattern)]
    files = {pattern: trees.get_entry(tree, os.path.normpath(pattern)) for pattern in patterns}
    for path, entry in trees.iter_files(tree) if globs else ():
        if any(map(PurePosixPath(path).full_match, globs)):
            files[ascii(path)] = entry
    return [(path, entry) for path, entry in files.items() if entry]


class Preparer:
    """Gives the workspace of one attempt its prepared files."""

    def __init__(self, job: Job, workspace: Workspace, launchers: LauncherRegistry, cache: DirectoryCache) -> None:
        self._job, self._workspace, self._launchers, self._cache = job, workspace, launchers, cache
        self._visible_root = launchers.get_launcher(workspace).get_visible_root(job.sandbox)
        self.notice = ""
        """A line about the changes of the command that are not kept, which may explain why the task fails."""

    def provide_files(
        self, key: str, base_tree: TreeEntry, use_base_files: Callable[[], AbstractContextManager[None]]
    ) -> set[str]:
        """Copy the result for `key` into the workspace, and return the copied paths.

        If there is none, run the command inside `use_base_files`, which switches the workspace to the base and back.
        """
        with self._lock_entry(key, fcntl.LOCK_SH) as directory:
            if prepared_files := PreparedFiles.load_if_complete(directory):
                return self._copy_files(prepared_files, directory)
        with self._lock_entry(key, fcntl.LOCK_EX) as directory:
            if not (prepared_files := PreparedFiles.load_if_complete(directory)):
                with use_base_files():
                    self._run_command()
                    self._launchers.end_attempt(self._workspace)
                    prepared_files = PreparedFiles.move_from_workspace(
                        self._workspace, base_tree, self._visible_root, directory, [DEPENDENCY_DIRECTORY]
                    )
                self._cache.evict_entries()
            return self._copy_files(prepared_files, directory)

    @contextmanager
    def _lock_entry(self, key: str, operation: int) -> Iterator[Path]:
        with ExitStack() as stack:
            while True:
                with suppress(BlockingIOError):
                    directory = stack.enter_context(self._cache.lock_entry(key, operation | fcntl.LOCK_NB))
                    break
                if self._job.cancellation_token.cancelled_event.wait(LOCK_POLL_SECONDS):
                    raise PreparationStoppedError(STOPPED_OUTCOME)
            yield directory

    def _run_command(self) -> None:
        job = self._job
        try:
            outcome = run_process(
                job.launcher,
                build_preparation_spec(job),
                output_capture=OutputCapture(job.secrets, job.monitor.emit_output),
                cancellation_token=job.cancellation_token,
                timeout=job.stage.timeout,
            )
        except (TaskError, ValueError) as error:
            outcome = JobOutcome(status="failed", reason=str(error))
        if outcome.status == "stopped":
            raise PreparationStoppedError(outcome)
        if outcome.status != "ok":
            # The status is not `exited`, which a loop would send to an agent as a failing test.
            raise PreparationStoppedError(
                replace(outcome, status="failed", reason=f"`prepare` failed: {outcome.reason}")
            )

    def _copy_files(self, prepared_files: PreparedFiles, directory: Path) -> set[str]:
        if paths := b", ".join(prepared_files.discarded_paths).decode(errors="replace"):
            self.notice = (
                f"zoo: `prepare` changed {paths}. Only paths that .gitignore ignores are kept, outside submodules.\n"
            )
        output_paths = {path for binding in self._job.outputs.values() for path in binding.paths}
        return prepared_files.copy_to_workspace(directory, self._workspace.root, self._visible_root, output_paths)
