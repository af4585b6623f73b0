"""The `.gitattributes` files of a tree."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from gitflow_zoo.core.values import ArtifactVersion, TreeEntry, iter_parent_directories
from gitflow_zoo.git.private_repository import PrivateRepository, encode_records, open_temporary_repository
from gitflow_zoo.git.trees import TreeStore, is_file_entry

ATTRIBUTES_FILE_NAME = ".gitattributes"


def is_attributes_file(path: str) -> bool:
    return path.rpartition("/")[2] == ATTRIBUTES_FILE_NAME


class TreeAttributes:
    """Finds the attributes of paths. It runs git only for a path whose attribute files mention a relevant keyword."""

    def __init__(
        self,
        trees: TreeStore,
        layers: Sequence[TreeEntry],
        temporary_directory: Path | None = None,
        changes: ArtifactVersion | None = None,
    ) -> None:
        """A path's entry is the one in `changes`, or else in the first tree of `layers` that has the path."""
        self.trees, self._layers, self._temporary_directory = trees, layers, temporary_directory
        self._changes = changes or {}
        self._content_by_directory: dict[str, bytes] = {}

    def apply_changes(self, changes: ArtifactVersion) -> TreeAttributes:
        """Return a copy in which the attribute files among `changes` replace the current ones."""
        attribute_files = {path: entry for path, entry in changes.items() if is_attributes_file(path)}
        return TreeAttributes(self.trees, self._layers, self._temporary_directory, attribute_files)

    def get_entry(self, path: str) -> TreeEntry:
        if path in self._changes:
            return self._changes[path]
        return next((entry for tree in self._layers if (entry := self.trees.get_entry(tree, path))), "")

    def select_candidates(self, paths: Iterable[str], keyword_pattern: bytes) -> list[str]:
        """Return the `paths` that are under an attribute file whose content matches the regex `keyword_pattern`."""
        paths_by_directory: dict[str, list[str]] = {}
        for path in paths:
            paths_by_directory.setdefault(path.rpartition("/")[0], []).append(path)
        return [
            path
            for siblings in paths_by_directory.values()
            for contents in [filter(None, map(self._read_file, iter_parent_directories(siblings[0])))]
            if any(re.search(keyword_pattern, content) for content in contents)
            for path in siblings
        ]

    def find_filters(self, paths: Iterable[str]) -> dict[str, str]:
        """Map each of `paths` that has a `filter` attribute to its value."""
        if not (candidates := self.select_candidates(paths, b"filter")):
            return {}
        with self.open_repository(candidates, {}) as repository:
            output = repository.run_git(
                "check-attr", "--cached", "--stdin", "-z", "filter", stdin=encode_records(candidates)
            )
        fields = output.split("\0")
        pairs = zip(fields[::3], fields[2::3], strict=False)
        return {path: value for path, value in pairs if value not in ("unspecified", "unset")}

    @contextlib.contextmanager
    def open_repository(self, paths: Iterable[str], entries: ArtifactVersion) -> Iterator[PrivateRepository]:
        """Yield a temporary repository whose index has the files in `entries` and the attribute files of `paths`."""
        directories = {directory for path in paths for directory in iter_parent_directories(path)}
        index_entries = entries | {path: self.get_entry(path) for path in map(_get_file_path, directories)}
        records = (f"{entry}\t{path}" for path, entry in sorted(index_entries.items()) if is_file_entry(entry))
        with open_temporary_repository(self.trees.objects.repo, self._temporary_directory) as repository:
            repository.run_git("update-index", "-z", "--index-info", stdin=encode_records(records))
            yield repository

    def _read_file(self, directory: str) -> bytes:
        if directory not in self._content_by_directory:
            entry = self.get_entry(_get_file_path(directory))
            self._content_by_directory[directory] = self.trees.read_content(entry) if is_file_entry(entry) else b""
        return self._content_by_directory[directory]


def _get_file_path(directory: str) -> str:
    return directory.removeprefix("./") + ATTRIBUTES_FILE_NAME
