"""A workspace that is a full checkout of the base commit, with its own Git repository."""

import contextlib
import marshal
import os
from collections.abc import Iterator
lazy import shutil

from gitflow_zoo.core.values import ArtifactVersion, TreeEntry
from gitflow_zoo.git.attributes import TreeAttributes, is_attributes_file
from gitflow_zoo.git.private_repository import PrivateRepository, build_alternates_file, create_git_directory
from gitflow_zoo.git.repository import GitError
from gitflow_zoo.git.trees import SYMLINK_MODE, get_entry_mode, get_entry_oid
from gitflow_zoo.workspace.base import GitHistoryFiles, Workspace
from gitflow_zoo.workspace.filesystem import clear_directory, read_regular_file, remove_path
from gitflow_zoo.workspace.stat_snapshot import ROOT_PATH, SnapshotDiff, StatSnapshot
lazy from gitflow_zoo.workspace.lfs import check_out_lfs_files

CHECKOUT_WORKER_COUNT = min(os.cpu_count() or 1, 4)
"""The number of processes that Git uses for a checkout."""
MAX_RESTORED_FILE_COUNT = 500
"""Above this count, a Git checkout restores files faster than writing them from Python."""
MAX_INDEX_BYTES = 2**30


class CheckoutWorkspace(Workspace):
    """A checkout that uses the user's objects as alternates, and shares no configuration, hooks or credentials.

    A stage can modify its repository in `work/.git` freely, so the engine checks out through a second one in `git`.
    """

    _base_commit: str | None = None
    _checkout_time_ns = 0
    """When the checkout of the base finished. Restored base files get this mtime, so that inputs stay newer."""
    _history_files: GitHistoryFiles = {}
    _repository_snapshot: StatSnapshot | None = None
    """The snapshot of `work/.git`, which was created from `_history_files`."""
    _attribute_files: ArtifactVersion = {}
    """The `.gitattributes` files of the base that Git last checked out."""

    def _prepare_base(self, has_new_base: bool, history_files: GitHistoryFiles) -> None:
        if (base_commit := self._source.commit) != self._base_commit:
            self._check_out_base(base_commit)
        if not self._repository_snapshot or self._history_files != history_files:
            index_name = "git/stage-index" if self._attribute_files else "git/index"
            index_content = (self.container_directory / index_name).read_bytes()
            self._create_repository("task/work/.git", base_commit, {**history_files, "index": index_content})
            # Git uses the index's mtime to decide which files it must read, since they could have changed
            # within the same second.
            os.utime(self.root / ".git/index", ns=(self._checkout_time_ns, self._checkout_time_ns))
            self._repository_snapshot = StatSnapshot.scan_directory(self.root / ".git")
            self._history_files = history_files

    def _load_attributes(self, tree: TreeEntry) -> TreeAttributes:
        return TreeAttributes(self.trees, [tree], self.container_directory)

    def _iter_watched_paths(self) -> Iterator[str]:
        yield from super()._iter_watched_paths()
        yield from map(f"{self.container_directory}/git/".__add__, ("", "HEAD", "index", "objects/info", "refs"))
        if self._repository_snapshot:
            yield from map(f"{self.root}/.git/".__add__, self._repository_snapshot.directories)

    def _revert_changes(self) -> None:
        super()._revert_changes()
        self._remove_repository_if_modified()

    def save_idle_state(self) -> None:
        """Remove all of the run's files, and save the snapshots for another process. Call `reset_files` first."""
        remove_path(self.scratch_directory)
        if self._base_commit:
            self._switch_tree(self.trees.get_commit_tree(self._base_commit))
        self._submodules.remove_templates()
        # Slicing converts a named tuple to a plain tuple, which `marshal` requires.
        idle_state = (
            self._base_commit,
            self._checkout_time_ns,
            dict(self._history_files),
            self._snapshot[:],
            StatSnapshot.scan_directory(self.container_directory / "git")[:],
            self._repository_snapshot[:] if self._repository_snapshot else None,
            self._attribute_files,
            self._submodules.commits,
            {path: snapshot[:] for path, snapshot in self._submodules.snapshots.items()},
        )
        (self.container_directory / "known").write_bytes(marshal.dumps(idle_state))

    def _load_snapshot(self) -> StatSnapshot:
        """Restore the state that `save_idle_state` saved.

        Clear the container instead if the umask differs or any file has changed, as after a temporary file cleanup.
        """
        state_path, git_directory = self.container_directory / "known", self.container_directory / "git"
        with contextlib.suppress(OSError, EOFError, ValueError, TypeError, GitError):
            (
                base_commit,
                self._checkout_time_ns,
                self._history_files,
                work_tree_snapshot,
                git_directory_snapshot,
                repository_snapshot,
                self._attribute_files,
                self._submodules.commits,
                submodule_snapshots,
            ) = marshal.loads(state_path.read_bytes())
            os.unlink(state_path)
            self._snapshot = StatSnapshot(*work_tree_snapshot)
            self._submodules.snapshots = {path: StatSnapshot(*fields) for path, fields in submodule_snapshots.items()}
            has_same_umask = self._snapshot.directories[ROOT_PATH][0] == self.scratch_directory.stat().st_mode
            if has_same_umask and not (
                any(StatSnapshot(*git_directory_snapshot).compute_diff(git_directory)) or self._has_changes()
            ):
                is_base_available = base_commit and self.trees.objects.resolve_commit(base_commit)
                self.tree = self.trees.get_commit_tree(base_commit) if is_base_available else ""
                self._base_commit = base_commit if self.tree else None
                self._repository_snapshot = repository_snapshot and StatSnapshot(*repository_snapshot)
                self._remove_repository_if_modified()
                return self._snapshot
        self._submodules.commits, self._submodules.snapshots = {}, {}
        clear_directory(self.container_directory)
        self._create_directories()
        return super()._load_snapshot()

    def _has_changes(self) -> bool:
        diff, submodule_diffs = self._compute_diffs()
        return any(map(any, (diff, *submodule_diffs.values())))

    def _compute_diff(self) -> SnapshotDiff:
        diff = super()._compute_diff()
        return diff._replace(added=[path for path in diff.added if path != ".git"])

    def _find_moved_submodules(self, submodule_diffs: dict[str, SnapshotDiff]) -> set[str]:
        """Also include the submodules whose gitlink was changed only in the stage's index."""
        moved_paths = super()._find_moved_submodules(submodule_diffs)
        # The engine must not run git on the stage's repository. Every index format stores object ids uncompressed.
        if submodule_diffs and (index_content := read_regular_file(self.root, ".git/index", MAX_INDEX_BYTES)):
            base_tree = self.trees.get_commit_tree(self._source.commit)
            base_oids = {path: get_entry_oid(self.trees.get_entry(base_tree, path)) for path in submodule_diffs}
            moved_paths.update(path for path, oid in base_oids.items() if bytes.fromhex(oid) not in index_content)
        return moved_paths

    def _restore_entries(self, missing_entries: ArtifactVersion) -> None:
        if len(missing_entries) > MAX_RESTORED_FILE_COUNT:
            self._delete_files(list(missing_entries))
            self._detach_from_base()
        else:
            self._write_entries(missing_entries)

    def _write_entries(self, entries: ArtifactVersion) -> None:
        base_tree = self.trees.get_commit_tree(self._base_commit) if self._base_commit else ""
        base_entries = {
            path: entry for path, entry in entries.items() if entry and entry == self.trees.get_entry(base_tree, path)
        }
        self._write_entries_with_mtime(base_entries, self._checkout_time_ns)
        super()._write_entries({path: entry for path, entry in entries.items() if path not in base_entries})
        for path, entry in base_entries.items():
            if get_entry_mode(entry) == SYMLINK_MODE:
                (self.root / path).parent.mkdir(parents=True, exist_ok=True)
                os.symlink(self.trees.read_content(entry), os.fsencode(self.root / path))
                self._snapshot.add_path(self.root, path, self._checkout_time_ns)

    def _detach_from_base(self) -> None:
        """Delete the files that differ from the base, so that Git can switch the remaining ones to any commit."""
        if self._base_commit:
            changes = self.trees.diff_entries(self.trees.get_commit_tree(self._base_commit), self.tree)
            self._delete_files([path for path, _, new_entry in changes if new_entry])
        self._delete_files(list(self._submodules.commits))
        self._base_commit, self.tree = None, ""

    def _check_out_base(self, base_commit: str) -> None:
        self._detach_from_base()
        if not (self.container_directory / "git").exists():
            self._create_repository("git", base_commit, {})
        self._repository_snapshot = None
        remove_path(self.root / ".git")
        base_tree = self.trees.get_commit_tree(base_commit)
        self.trees.objects.fetch_missing_objects(self.trees.ensure_tree_oid(base_tree))
        has_old_files = bool(self._snapshot.files)
        attribute_files = self._read_tree(base_tree)
        if has_old_files and attribute_files != self._attribute_files:
            # Git does not convert the files again that are the same in both commits.
            clear_directory(self.root)
            self._read_tree(base_tree)
        self._base_commit, self.tree, self._attribute_files = base_commit, base_tree, attribute_files
        if attribute_files:
            # The engine's index must not have the skip-worktree bits, or `git read-tree` would not restore those files.
            index_path = shutil.copy2(
                self.container_directory / "git/index", self.container_directory / "git/stage-index"
            )
            repository = self._get_repository()._replace(extra_env={"GIT_INDEX_FILE": str(index_path)})
            for path in check_out_lfs_files(self._source, repository):
                self._snapshot.add_path(self.root, path, self._checkout_time_ns)
        # The only empty directories of a checkout are its submodules.
        parents = {path.rpartition("/")[0] for path in (*self._snapshot.files, *self._snapshot.directories)}
        submodule_paths = sorted(self._snapshot.directories.keys() - parents - {ROOT_PATH})
        self._write_entries({path: self.trees.get_entry(base_tree, path) for path in submodule_paths})

    def _read_tree(self, tree: TreeEntry) -> ArtifactVersion:
        """Check out `tree` with Git, take a new snapshot, and return the tree's attribute files."""
        tree_oid = self.trees.ensure_tree_oid(tree)
        self._run_git("-c", f"checkout.workers={CHECKOUT_WORKER_COUNT}", "read-tree", "--reset", "-u", tree_oid)
        self._checkout_time_ns = os.stat(self.container_directory / "git/index").st_mtime_ns - 1
        self._rescan_files()
        return {path: self.trees.get_entry(tree, path) for path in filter(is_attributes_file, self._snapshot.files)}

    def _remove_repository_if_modified(self) -> None:
        with contextlib.suppress(OSError):
            if self._repository_snapshot and not any(self._repository_snapshot.compute_diff(self.root / ".git")):
                return
        self._repository_snapshot = None
        remove_path(self.root / ".git")

    def _create_repository(self, git_directory: str, base_commit: str, extra_files: dict[str, bytes]) -> None:
        """Replace `git_directory`, relative to the container, with a minimal repository detached at `base_commit`."""
        remove_path(self.container_directory / git_directory)
        files = {"HEAD": f"{base_commit}\n".encode()} | build_alternates_file(self.trees.objects.repo) | extra_files
        create_git_directory(self.container_directory / git_directory, files)

    def _get_repository(self) -> PrivateRepository:
        return PrivateRepository(self.trees.objects.repo, self.container_directory / "git", self.root)

    def _run_git(self, *args: str) -> str:
        return self._get_repository().run_git(*args)
