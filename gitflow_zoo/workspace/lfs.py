"""Replacement of Git LFS pointers by their content.

The content is copied from the LFS store without git-lfs, whose smudge filter obeys the work tree's `.lfsconfig` and
deletes a stored object if a pointer gives it another size. Only a download needs git-lfs.
"""

import hashlib
import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from gitflow_zoo.errors import TaskError, ZooError
from gitflow_zoo.git.private_repository import PrivateRepository, encode_records
from gitflow_zoo.workspace.content_source import ContentSource
from gitflow_zoo.workspace.filesystem import read_regular_file

MAX_POINTER_BYTES = 1024
MAX_INCLUDED_PATH_COUNT = 100
"""If more files are missing, all of the commit's LFS objects are fetched, to keep the command line short."""
_POINTER_PATTERN = re.compile(rb"version https://\S+\s+oid sha256:([0-9a-f]{64})\s+size (\d+)\s*")
_EXTENDED_POINTER_PATTERN = re.compile(rb"version https://\S+\s+ext-\d+-\S+ sha256:")


class LfsPointer(NamedTuple):
    oid: str
    size_bytes: int

    def get_object_path(self, store_directory: Path) -> Path:
        return store_directory / self.oid[:2] / self.oid[2:4] / self.oid

    def is_stored(self, store_directory: Path) -> bool:
        path = self.get_object_path(store_directory)
        return path.is_file() and path.stat().st_size == self.size_bytes

    def matches_file(self, path: Path) -> bool:
        if path.stat().st_size != self.size_bytes:
            return False
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == self.oid


def parse_pointer(content: bytes) -> LfsPointer | None:
    if _EXTENDED_POINTER_PATTERN.match(content):
        raise TaskError("a Git LFS file was stored through an LFS extension, which zoo cannot apply")
    match = _POINTER_PATTERN.fullmatch(content)
    return LfsPointer(match[1].decode(), int(match[2])) if match else None


def replace_pointers(source: ContentSource, root: Path, paths: Iterable[str]) -> list[str]:
    """Overwrite each pointer among `paths` with its content, and return the paths that were overwritten.

    Raise `ZooError` if an object is not in the LFS store of `source` and cannot be fetched.
    """
    pointers = {
        path: pointer for path in paths if (pointer := parse_pointer(read_regular_file(root, path, MAX_POINTER_BYTES)))
    }
    if pointers:
        store_directory = source.git_directory / (source.read_config().get("lfs.storage") or "lfs") / "objects"
        _fetch_missing_objects(source, store_directory, pointers)
        for path, pointer in pointers.items():
            shutil.copyfile(pointer.get_object_path(store_directory), root / path)
    return list(pointers)


def check_out_lfs_files(source: ContentSource, repository: PrivateRepository) -> list[str]:
    """Call `replace_pointers` on a new checkout.

    The files get the skip-worktree bit, so that a stage's git needs no LFS filter to leave them unchanged.
    """
    lfs_paths = repository.run_git("ls-files", "-z", ":(attr:filter=lfs)").split("\0")[:-1]
    if replaced_paths := replace_pointers(source, repository.work_tree, lfs_paths):
        repository.run_git("update-index", "--skip-worktree", "-z", "--stdin", stdin=encode_records(replaced_paths))
    return replaced_paths


def _fetch_missing_objects(source: ContentSource, store_directory: Path, pointers: dict[str, LfsPointer]) -> None:
    missing_paths = [path for path, pointer in pointers.items() if not pointer.is_stored(store_directory)]
    if not missing_paths:
        return
    # The list has no escape syntax, so a wildcard stands for each special character.
    patterns = ("/" + re.sub(r"[][,*\\\s]", "?", path) for path in missing_paths)
    included_paths = ",".join(patterns) if len(missing_paths) <= MAX_INCLUDED_PATH_COUNT else ""
    error = source.run_remote_git("lfs", "fetch", f"--include={included_paths}", "--exclude=", "origin", source.commit)
    for path in missing_paths:
        if not pointers[path].is_stored(store_directory):
            location = f" in {source.path_prefix}" if source.path_prefix else ""
            raise ZooError(
                f"the content of the Git LFS file {source.path_prefix}{path} is not in this repository, and could not "
                f"be fetched ({error or 'origin did not send it'}). Install git-lfs and run "
                f"`git lfs fetch origin {source.commit}`{location}, or set `checkout: false` if it is not an input"
            )
