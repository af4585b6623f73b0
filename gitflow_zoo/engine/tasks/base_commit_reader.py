"""Reads the parts of a run's base commit that an agent's prompt and tools need."""

from collections import deque

from gitflow_zoo.core.values import TreeEntry
from gitflow_zoo.git.trees import TreeStore, is_directory_entry, is_file_entry

INSTRUCTION_FILE_NAMES = ("agents.md", "claude.md")
"""In order of preference. One is often a link to the other, or only refers to it."""


class BaseCommitReader:
    """The `RepositoryReader` of a job."""

    def __init__(self, trees: TreeStore, base_tree: TreeEntry) -> None:
        self._trees, self._base_tree = trees, base_tree

    def read_instructions(self) -> tuple[str, bytes] | None:
        root_entries = sorted(self._trees.list_entries(self._base_tree).items())
        files = (
            (name, self._trees.read_content(entry))
            for expected_name in INSTRUCTION_FILE_NAMES
            for name, entry in root_entries
            if name.lower() == expected_name and is_file_entry(entry)
        )
        return next(files, None)

    def read_file(self, path: str) -> bytes | None:
        entry = self._trees.get_entry(self._base_tree, path)
        return self._trees.read_content(entry) if is_file_entry(entry) else None

    def list_paths(self, max_count: int) -> list[str]:
        paths, directories = {""}, deque([("", self._base_tree)])
        while directories and len(paths) < max_count:
            directory, tree = directories.popleft()
            entries = self._trees.list_entries(tree)
            if directory and len(paths) + len(entries) > max_count:
                continue
            children = {directory + name + "/" * is_directory_entry(entry): entry for name, entry in entries.items()}
            paths = (paths - {directory}) | children.keys()
            directories += ((path, entry) for path, entry in children.items() if path.endswith("/"))
        return sorted(paths - {""})[:max_count]
