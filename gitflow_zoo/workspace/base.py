"""The private directory in which an attempt runs."""

import contextlib
import os
import stat
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from gitflow_zoo.core.values import ArtifactVersion, TreeEntry, iter_parent_directories
from gitflow_zoo.git.attributes import TreeAttributes, is_attributes_file
from gitflow_zoo.git.trees import (
    SUBMODULE_MODE,
    SYMLINK_MODE,
    TreeStore,
    get_entry_mode,
    get_entry_oid,
    is_directory_entry,
    is_file_entry,
)
from gitflow_zoo.log import DebugLogger
from gitflow_zoo.workspace.content_source import ContentSource, RemoteGitRunner
from gitflow_zoo.workspace.conversion import check_out_files, find_unchanged_files, select_convertible_paths
from gitflow_zoo.workspace.filesystem import (
    clear_directory,
    get_git_file_mode,
    is_real_directory,
    is_safe_tree_path,
    remove_path,
)
from gitflow_zoo.workspace.stat_snapshot import ROOT_PATH, SnapshotDiff, StatSnapshot
from gitflow_zoo.workspace.submodules import WorkspaceSubmodules
lazy from gitflow_zoo.workspace.access_monitor import AccessMonitor

_logger = DebugLogger(__name__)

GitHistoryFiles = Mapping[str, bytes]
"""The content of `packed-refs` and `shallow`, which define a checkout's refs and where its history ends."""
_RESERVED_DIRECTORY_NAMES = {"work", "previous", "scratch"}
MIN_MONITORED_FILE_COUNT = 500
MAX_UNMONITORED_SCAN_COUNT = 3
"""Starting an `AccessMonitor` costs about as much as this many scans, so a workspace gets one only after them."""


def build_history_files(
    shallow_commits: bytes | None, packed_tags: str, base_commit: str, base_branch: str | None
) -> GitHistoryFiles:
    prefixes = ("refs/heads", "refs/remotes/origin") if base_branch else ()
    packed_refs = "".join(f"{base_commit} {prefix}/{base_branch}\n" for prefix in prefixes) + packed_tags
    return {"packed-refs": os.fsencode(packed_refs)} | ({"shallow": shallow_commits} if shallow_commits else {})


class WorkspaceChanges(NamedTuple):
    """What a task has changed in its workspace."""

    changed_paths: list[str]
    """The modified and deleted entries of the populated tree."""
    added_paths: list[str]
    """New files and the topmost new directories, outside submodules."""
    paths_in_submodules: list[str]
    moved_submodules: list[str]


class Workspace:
    """A directory that contains only the files of a given tree. On reuse, only the files that differ are written."""

    def __init__(self, trees: TreeStore, container_directory: Path) -> None:
        self.trees, self.container_directory = trees, container_directory
        self.task_directory = container_directory / "task"
        """The part of the container that a task's programs may write to. The engine trusts only the rest."""
        self.root = self.task_directory / "work"
        self.previous_directory = self.task_directory / "previous"
        self.scratch_directory = self.task_directory / "scratch"
        self._create_directories()
        self.tree: TreeEntry = ""
        self.attributes = TreeAttributes(trees, [])
        """The attributes with which the files of `tree` were written."""
        self._source = ContentSource(trees.objects.repo, None, "", trees.objects.repo.common_dir)
        self._submodules = WorkspaceSubmodules(self.root, container_directory / "submodules")
        self._access_monitor: AccessMonitor | None = None
        self._large_scan_count = 0
        self._snapshot = self._load_snapshot()
        self._cached_diffs: tuple[SnapshotDiff, dict[str, SnapshotDiff]] | None = None
        self._reset_time_ns = 0

    def populate_files(
        self,
        tree: TreeEntry,
        previous_tree: TreeEntry,
        base_commit: str,
        history_files: GitHistoryFiles,
        remote_git_runner: RemoteGitRunner | None = None,
    ) -> None:
        """Write `tree` to `root` and `previous_tree` to `previous_directory`. Only a checkout uses `history_files`.

        Raise `ZooError` if an LFS file or a submodule is missing and `remote_git_runner` cannot fetch it.
        """
        has_new_base = base_commit != self._source.commit
        self._source = self._source._replace(commit=base_commit, remote_git_runner=remote_git_runner)
        self._prepare_base(has_new_base, history_files)
        self._switch_tree(tree)
        if previous_files := dict(self.trees.iter_files(previous_tree)):
            previous_attributes = self.attributes.apply_changes(previous_files)
            check_out_files(previous_attributes, self._source, previous_files, self.previous_directory)

    def get_entry(self, path: str) -> TreeEntry:
        """Return the entry at `path` in the populated tree. Without a checkout, fall back to the base."""
        return self.attributes.get_entry(path)

    def find_changes(self) -> WorkspaceChanges:
        """Return the changes since `populate_files`."""
        diff, submodule_diffs = self._cached_diffs = self._compute_diffs()
        modified_paths = self._select_modified_paths(diff.modified)
        deleted_paths = [path for path in diff.deleted if not is_directory_entry(self.trees.get_entry(self.tree, path))]
        new_directories = [path for path in modified_paths if is_real_directory(f"{self.root}/{path}")]
        paths_in_submodules = [
            changed_path
            for path, submodule_diff in submodule_diffs.items()
            for changed_path in self._submodules.iter_changed_paths(self._source, path, submodule_diff)
        ]
        moved_submodules = sorted(self._find_moved_submodules(submodule_diffs))
        return WorkspaceChanges(
            modified_paths + deleted_paths, diff.added + new_directories, paths_in_submodules, moved_submodules
        )

    def reset_files(self) -> None:
        """Revert the task's file changes so that the workspace can be reused."""
        self._revert_changes()
        # A task can create siblings of `root`, such as the `../build` of an out-of-tree build.
        for name in set(os.listdir(self.task_directory)) - _RESERVED_DIRECTORY_NAMES:
            remove_path(self.task_directory / name)
        for directory in self.previous_directory, self.scratch_directory:
            if not is_real_directory(directory):
                remove_path(directory)
                directory.mkdir()
        clear_directory(self.previous_directory)
        # Read the file system's clock, which can differ from this process's.
        os.utime(self.container_directory)
        self._reset_time_ns = os.stat(self.container_directory).st_ctime_ns

    def is_intact(self) -> bool:
        """Return False if anything has been removed or added since `reset_files`, as by a temporary file cleaner.

        Either changes the ctime of the parent directory, so the files need not be examined.
        """
        try:
            return all(os.lstat(path).st_ctime_ns <= self._reset_time_ns for path in self._iter_watched_paths())
        except OSError:
            return False

    def _iter_watched_paths(self) -> Iterator[str]:
        yield str(self.task_directory)
        monitor = self._access_monitor
        directories = monitor.list_touched_directories() if monitor else self._snapshot.directories
        yield from map(f"{self.root}/".__add__, directories)
        for prefix, snapshot in self._submodules.snapshots.items():
            yield from map(f"{self.root}/{prefix}/".__add__, snapshot.directories)

    def _create_directories(self) -> None:
        for directory in (self.root, self.previous_directory, self.scratch_directory):
            directory.mkdir(parents=True, exist_ok=True)

    def _load_snapshot(self) -> StatSnapshot:
        return StatSnapshot.scan_directory(self.root)

    def _prepare_base(self, has_new_base: bool, history_files: GitHistoryFiles) -> None:
        if has_new_base:  # The base's attributes apply to the files that are already written.
            self._switch_tree("")

    def _load_attributes(self, tree: TreeEntry) -> TreeAttributes:
        layers = [tree, self.trees.get_commit_tree(self._source.commit)]
        return TreeAttributes(self.trees, layers, self.container_directory)

    def _compute_diffs(self) -> tuple[SnapshotDiff, dict[str, SnapshotDiff]]:
        """Return the changes outside submodules, and those in each submodule."""
        diff = self._compute_diff()
        diff.added[:] = [path for path in diff.added if path.rpartition("/")[0] not in self._submodules.commits]
        return diff, self._submodules.compute_diffs(diff)

    def _compute_diff(self) -> SnapshotDiff:
        try:
            if len(self._snapshot.files) >= MIN_MONITORED_FILE_COUNT and not self._access_monitor:
                self._large_scan_count += 1
                if self._large_scan_count == MAX_UNMONITORED_SCAN_COUNT + 1:
                    self._access_monitor = AccessMonitor(self.root, self._snapshot)
            if self._access_monitor:
                return self._access_monitor.compute_diff()
        except OSError as error:
            _logger.debug("Scanning all of %s after each task: %s", self.root, error)
            self._access_monitor = None
        return self._snapshot.compute_diff(self.root)

    def _rescan_files(self) -> None:
        """Replace the snapshot, after something other than this class has written the files."""
        self._snapshot, self._access_monitor, self._large_scan_count = StatSnapshot.scan_directory(self.root), None, 0

    def _find_moved_submodules(self, submodule_diffs: dict[str, SnapshotDiff]) -> set[str]:
        return {path for path, diff in submodule_diffs.items() if self._submodules.has_moved(path, diff)}

    def _select_modified_paths(self, paths: list[str]) -> list[str]:
        """Return the `paths` whose mode or content is not the one that was written."""
        unchanged_paths, files_with_same_mode = set(), {}
        for path in paths:
            full_path, entry = f"{self.root}/{path}", self.trees.get_entry(self.tree, path)
            stat_result, mode = os.lstat(full_path), get_entry_mode(entry)
            if stat.S_ISLNK(stat_result.st_mode):
                if mode == SYMLINK_MODE and self.trees.read_content(entry) == os.fsencode(os.readlink(full_path)):
                    unchanged_paths.add(path)
            elif (
                stat.S_ISREG(stat_result.st_mode)
                and mode == get_git_file_mode(stat_result)
                and os.access(full_path, os.R_OK)
            ):
                files_with_same_mode[path] = entry
        unchanged_paths |= find_unchanged_files(self.attributes, files_with_same_mode, self.root)
        return [path for path in paths if path not in unchanged_paths]

    def _revert_changes(self) -> None:
        diff, submodule_diffs = self._cached_diffs or self._compute_diffs()
        self._cached_diffs = None
        missing_entries = self._remove_changes(diff)
        for path, submodule_diff in submodule_diffs.items():
            self._submodules.revert_changes(self._source, path, submodule_diff)
        if missing_entries:
            self._restore_entries(missing_entries)

    def _remove_changes(self, diff: SnapshotDiff) -> ArtifactVersion:
        """Remove the added and modified paths in `diff`, and return the entries that must be restored."""
        diff.remove_changes(self.root)
        missing_entries = {path: self.trees.get_entry(self.tree, path) for path in (*diff.modified, *diff.deleted)}
        for path in missing_entries:
            self._snapshot.discard_path(path)
            self._submodules.discard_submodule(path)
        return {path: entry for path, entry in missing_entries.items() if not is_directory_entry(entry)}

    def _restore_entries(self, missing_entries: ArtifactVersion) -> None:
        self._write_entries(missing_entries)

    def _switch_tree(self, tree: TreeEntry) -> None:
        changes = {path: (old, new) for path, old, new in self.trees.diff_entries(self.tree, tree)}
        old_attributes, self.attributes = self._load_attributes(self.tree), self._load_attributes(tree)
        # A changed attribute file can change the conversion of the unchanged files under it.
        for directory in (next(iter_parent_directories(path)) for path in list(changes) if is_attributes_file(path)):
            files = dict(self.trees.iter_files(self.trees.get_entry(tree, directory), directory))
            for attributes in old_attributes, self.attributes:
                for path in select_convertible_paths(attributes, files):
                    changes.setdefault(path, (files[path], files[path]))
        self._delete_files([path for path, (old_entry, _) in changes.items() if old_entry])
        self._write_entries({path: new_entry for path, (_, new_entry) in changes.items()})
        self.tree = tree

    def _delete_files(self, paths: list[str]) -> None:
        """Delete the `paths` that are in the snapshot, and any directories that become empty."""
        for path in filter(self._snapshot.discard_path, paths):
            remove_path(f"{self.root}/{path}")
            self._submodules.discard_submodule(path)
        directories = {parent[:-1] for path in paths for parent in iter_parent_directories(path)} - {ROOT_PATH}
        for directory in sorted(directories & self._snapshot.directories.keys(), reverse=True):
            with contextlib.suppress(OSError):
                os.rmdir(f"{self.root}/{directory}")
                self._snapshot.discard_path(directory)

    def _write_entries(self, entries: ArtifactVersion) -> None:
        self._write_entries_with_mtime(entries, time.time_ns())

    def _write_entries_with_mtime(self, entries: ArtifactVersion, mtime_ns: int) -> None:
        """Write the files in `entries` with the same `mtime_ns`, so that the write order does not affect `make`."""
        if self._access_monitor:
            self._access_monitor.mark_touched(entries)
        files = {path: entry for path, entry in entries.items() if is_file_entry(entry)}
        for path in check_out_files(self.attributes, self._source, files, self.root):
            self._snapshot.add_path(self.root, path, mtime_ns)
        for path, entry in entries.items():
            if get_entry_mode(entry) == SUBMODULE_MODE and is_safe_tree_path(path):
                (self.root / path).mkdir(parents=True, exist_ok=True)
                self._snapshot.add_path(self.root, path, mtime_ns)
                self._submodules.write_submodule(self._source, path, get_entry_oid(entry))
