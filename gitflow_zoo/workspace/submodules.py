"""The submodules of a workspace: writing them, finding a task's changes to them, and reverting those."""

import os
from collections.abc import Iterator
from pathlib import Path
lazy import shutil

from gitflow_zoo.core.values import compute_digest
from gitflow_zoo.git.objects import compute_blob_id
from gitflow_zoo.workspace.content_source import ContentSource
from gitflow_zoo.workspace.filesystem import get_git_file_mode, is_real_directory, read_regular_file, remove_path
from gitflow_zoo.workspace.stat_snapshot import SnapshotDiff, StatSnapshot
lazy from gitflow_zoo.workspace.submodule_template import check_out_submodule

MAX_REF_FILE_BYTES = 4096


class WorkspaceSubmodules:
    """Each submodule is a copy of a template, and has its own snapshot. The engine never runs git in a copy."""

    def __init__(self, root: Path, template_directory: Path) -> None:
        self._root, self._template_directory = root, template_directory
        self.commits: dict[str, str] = {}
        """The commit of each submodule that is in the workspace, by path."""
        self.snapshots: dict[str, StatSnapshot] = {}
        self._template_snapshots: dict[Path, StatSnapshot] = {}

    def write_submodule(self, source: ContentSource, path: str, commit: str) -> None:
        self.commits[path] = commit
        shutil.copytree(self._ensure_template(source, path), self._root / path, symlinks=True, dirs_exist_ok=True)
        self.snapshots[path] = StatSnapshot.scan_directory(self._root / path)

    def discard_submodule(self, path: str) -> None:
        self.commits.pop(path, None)
        self.snapshots.pop(path, None)

    def remove_templates(self) -> None:
        self._template_snapshots.clear()
        remove_path(self._template_directory)

    def compute_diffs(self, workspace_diff: SnapshotDiff) -> dict[str, SnapshotDiff]:
        """Return the diff of each submodule whose directory is not deleted in `workspace_diff`."""
        paths = self.snapshots.keys() - workspace_diff.deleted if self.snapshots else ()
        return {path: self.snapshots[path].compute_diff(self._root / path) for path in paths}

    def has_moved(self, path: str, diff: SnapshotDiff) -> bool:
        """Return True if the HEAD of the submodule at `path` is no longer its recorded commit."""
        if ".git" not in diff.added and ".git/HEAD" not in diff.modified:
            return False
        head = read_regular_file(self._root, f"{path}/.git/HEAD", MAX_REF_FILE_BYTES).strip()
        if head.startswith(b"ref: refs/") and b".." not in head and b"\0" not in head:
            ref_path = f"{path}/.git/{os.fsdecode(head.removeprefix(b'ref: '))}"
            head = read_regular_file(self._root, ref_path, MAX_REF_FILE_BYTES).strip()
        return head != self.commits[path].encode()

    def iter_changed_paths(self, source: ContentSource, path: str, diff: SnapshotDiff) -> Iterator[str]:
        """Yield the workspace paths of the changes in `diff`. A new directory is one path, with a trailing slash."""
        directory, recorded_files = self._root / path, self.snapshots[path].files
        names = [name + "/" * is_real_directory(directory / name) for name in diff.added]
        names += filter(recorded_files.__contains__, diff.deleted)
        if modified_names := [*filter(_is_reportable, diff.modified)]:
            template = self._ensure_template(source, path)
            names += (name for name in modified_names if not _are_files_equal(template / name, directory / name))
        yield from (f"{path}/{name}" for name in names if _is_reportable(name))

    def revert_changes(self, source: ContentSource, path: str, diff: SnapshotDiff) -> None:
        directory = self._root / path
        diff.remove_changes(directory)
        if missing_names := (*diff.deleted, *diff.modified):
            template = self._ensure_template(source, path)
            for name in missing_names:
                if name in self.snapshots[path].directories:
                    os.mkdir(directory / name)
                else:
                    shutil.copy2(template / name, directory / name, follow_symlinks=False)
        if any(diff):
            self.snapshots[path] = StatSnapshot.scan_directory(directory)

    def _ensure_template(self, source: ContentSource, path: str) -> Path:
        """Return the template of the submodule at `path`. Create it if it is missing or any of its files is."""
        template = self._template_directory / compute_digest((ascii(path), self.commits[path]))
        snapshot = self._template_snapshots.get(template)
        if not (snapshot and template.exists()) or any(snapshot.compute_diff(template)):
            remove_path(template)
            template.mkdir(parents=True)
            check_out_submodule(source, path, self.commits[path], template)
            self._template_snapshots[template] = StatSnapshot.scan_directory(template)
        return template


def _is_reportable(path: str) -> bool:
    """Even `git status` writes to `.git`, so only the HEAD of a nested submodule counts as a change there."""
    return "/.git/" not in f"/{path}" or path.endswith("/.git/HEAD")


def _are_files_equal(first_path: Path, second_path: Path) -> bool:
    return _describe_file(first_path) == _describe_file(second_path)


def _describe_file(path: Path) -> tuple[str, str] | None:
    """Return the mode and blob id of a regular file, or "" and the target of a symbolic link."""
    if path.is_symlink():
        return "", os.readlink(path)
    is_readable = path.is_file() and os.access(path, os.R_OK)
    return (get_git_file_mode(path.stat()), compute_blob_id(str(path))) if is_readable else None
