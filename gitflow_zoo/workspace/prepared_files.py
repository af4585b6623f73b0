"""What a `prepare` command left in the ignored paths of a workspace, stored so that each task can get a copy."""

import os
import shutil
import stat
from collections.abc import Container, Iterable
from pathlib import Path

import msgspec

from gitflow_zoo.core.values import TreeEntry
from gitflow_zoo.workspace.added_files import classify_added_paths
from gitflow_zoo.workspace.base import Workspace
from gitflow_zoo.workspace.filesystem import has_symlink_ancestor, is_real_directory, remove_path, walk_files
from gitflow_zoo.workspace.ignore_rules import IgnoreRules

MAX_RELOCATED_FILE_BYTES = 1_000_000


class PreparedFiles(msgspec.Struct):
    """The manifest of a directory that has the files under `files/`. Paths are bytes, as they are in Git."""

    paths: list[bytes]
    """The topmost ignored files and directories."""
    discarded_paths: list[bytes]
    """The changes that were not kept, because they are not ignored or are in a submodule."""
    file_count: int
    visible_root: bytes
    """The path at which the command saw the workspace."""
    relocated_paths: list[bytes]
    """The text files and symbolic links that contain `visible_root`, such as a virtual environment's scripts."""

    @classmethod
    def move_from_workspace(
        cls, workspace: Workspace, base_tree: TreeEntry, visible_root: Path, directory: Path, extra_paths: Iterable[str]
    ) -> PreparedFiles:
        """Move the ignored paths of `workspace`, and the directories `extra_paths`, into `directory`."""
        changes, files_directory = workspace.find_changes(), directory / "files"
        with IgnoreRules(workspace, base_tree, lambda _: True) as rules:
            added_files = classify_added_paths(workspace.root, changes.added_paths, {"./"}, lambda _: "./", rules)
        remove_path(directory)
        files_directory.mkdir(parents=True)
        # Python would take the base's bytecode for that of a draft with the same size and second of modification.
        paths = [
            path.removesuffix("/") for path in added_files.ignored_paths if not path.endswith(("__pycache__/", ".pyc"))
        ]
        paths += [path for path in extra_paths if is_real_directory(workspace.root / path)]
        for path in paths:
            (files_directory / path).parent.mkdir(parents=True, exist_ok=True)
            os.rename(workspace.root / path, files_directory / path)
        file_stats = dict(walk_files(files_directory, make_readable=True))
        for path, file_stat in list(file_stats.items()):
            if stat.S_ISFIFO(file_stat.st_mode) or stat.S_ISSOCK(file_stat.st_mode):
                (files_directory / path).unlink()
                del file_stats[path]
        # A root that is mounted elsewhere is the same for every task.
        candidates = file_stats if visible_root == workspace.root else {}
        prepared_files = cls(
            paths=[os.fsencode(path) for path in paths if os.path.lexists(files_directory / path)],
            discarded_paths=list(
                map(
                    os.fsencode,
                    sorted([*changes.changed_paths, *changes.paths_in_submodules, *added_files.output_files])[:10],
                )
            ),
            file_count=len(file_stats),
            visible_root=bytes(visible_root),
            relocated_paths=[
                os.fsencode(path)
                for path, file_stat in candidates.items()
                if bytes(visible_root) in _read_relocatable_content(files_directory / path, file_stat)
            ],
        )
        (directory / "manifest").write_bytes(msgspec.msgpack.encode(prepared_files))
        return prepared_files

    @classmethod
    def load_if_complete(cls, directory: Path) -> PreparedFiles | None:
        """Return None if `directory` has no manifest or lacks a file, as after a temporary file cleanup."""
        try:
            prepared_files = msgspec.msgpack.decode((directory / "manifest").read_bytes(), type=cls)
            file_count = sum(1 for _ in walk_files(directory / "files"))
        except FileNotFoundError, msgspec.DecodeError:
            return None
        return prepared_files if file_count == prepared_files.file_count else None

    def copy_to_workspace(
        self, directory: Path, root: Path, visible_root: Path, output_paths: Container[str]
    ) -> set[str]:
        """Copy the paths that neither exist in `root` nor are outputs, and return them."""
        copied_paths = set()
        for path in map(os.fsdecode, self.paths):
            source, target = directory / "files" / path, root / path
            has_parent = target.parent.is_dir() or not any(parent.is_file() for parent in target.parents)
            if path in output_paths or os.path.lexists(target) or has_symlink_ancestor(root, path) or not has_parent:
                continue
            target.parent.mkdir(parents=True, exist_ok=True)
            if is_real_directory(source):
                shutil.copytree(source, target, symlinks=True)
            else:
                shutil.copy2(source, target, follow_symlinks=False)
            copied_paths.add(path)
        for path in map(os.fsdecode, self.relocated_paths if self.visible_root != bytes(visible_root) else ()):
            if not copied_paths.isdisjoint((path, *map(str, Path(path).parents))):
                self._relocate_file(root / path, bytes(visible_root))
        return copied_paths

    def _relocate_file(self, path: Path, visible_root: bytes) -> None:
        file_stat = path.lstat()
        content = _read_relocatable_content(path, file_stat).replace(self.visible_root, visible_root)
        path.unlink()
        if stat.S_ISLNK(file_stat.st_mode):
            os.symlink(content, path)
        else:
            path.write_bytes(content)
            path.chmod(stat.S_IMODE(file_stat.st_mode))


def _read_relocatable_content(path: Path, file_stat: os.stat_result) -> bytes:
    """Return a symbolic link's target or a small text file's content, and nothing for any other file."""
    if stat.S_ISLNK(file_stat.st_mode):
        return os.readlink(bytes(path))
    is_small_file = stat.S_ISREG(file_stat.st_mode) and file_stat.st_size <= MAX_RELOCATED_FILE_BYTES
    return content if is_small_file and b"\0" not in (content := path.read_bytes()) else b""
