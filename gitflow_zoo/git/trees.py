"""Read, diff and edit Git trees in time proportional to the size of the change."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import lru_cache

from gitflow_zoo.core.values import ArtifactVersion, TreeEntry
from gitflow_zoo.git.objects import ObjectDatabase

DIRECTORY_MODE = "40000"
FILE_MODE = "100644"
EXECUTABLE_MODE = "100755"
SYMLINK_MODE = "120000"
SUBMODULE_MODE = "160000"

_TREE_RECORD_PATTERN = re.compile(rb"0*(\d+) ([^\0]+)\0(.{20})", re.DOTALL)


def get_entry_mode(entry: TreeEntry) -> str:
    return entry[:-41]


def get_entry_oid(entry: TreeEntry) -> str:
    return entry[-40:]


def is_directory_entry(entry: TreeEntry) -> bool:
    return entry.startswith(DIRECTORY_MODE)


def is_file_entry(entry: TreeEntry) -> bool:
    """Return True if `entry` is a regular file.

    A symbolic link's blob is not file content, and a submodule's object is in another repository.
    """
    return get_entry_mode(entry) in (FILE_MODE, EXECUTABLE_MODE)


def _split_path(path: str) -> list[str]:
    return [] if path == "./" else path.removesuffix("/").split("/")


class _EditNode:
    """One path in a tree that is being edited."""

    def __init__(self) -> None:
        self.replacement: TreeEntry | None = None
        """The entry to put at this path, or None to keep the existing one."""
        self.children: dict[str, _EditNode] = defaultdict(_EditNode)
        self.original_entries: Mapping[str, TreeEntry] = {}
        self.result: TreeEntry = ""

    def initialize_result(self, existing_entry: TreeEntry) -> _EditNode:
        self.result = existing_entry if self.replacement is None else self.replacement
        return self


class TreeStore:
    """Reads and writes trees. A tree is passed as its entry, so an absent or empty tree is the empty string.

    An edited tree stays in memory until it is committed. Call `ensure_tree_oid` before passing its id to git.

    No method is recursive, because a user can commit directories nested deeper than Python's recursion limit.
    """

    def __init__(self, objects: ObjectDatabase) -> None:
        self.objects = objects
        self._read_tree_cached = lru_cache(maxsize=2048)(self._read_tree)

    def get_commit_tree(self, commit: str) -> TreeEntry:
        return f"{DIRECTORY_MODE} {self.objects.read_commit(commit).tree}"

    def write_blob(self, data: bytes, mode: str = FILE_MODE) -> TreeEntry:
        return f"{mode} {self.objects.write_object('blob', data)}"

    def read_content(self, entry: TreeEntry) -> bytes:
        return self.objects.read_object(get_entry_oid(entry))

    def ensure_tree_oid(self, tree: TreeEntry) -> str:
        """Write `tree` to disk if it is only in memory, and return its id. The empty entry is the empty tree."""
        oid = get_entry_oid(tree) or self.objects.write_object("tree", b"")
        self.objects.persist_trees([oid])
        return oid

    def list_entries(self, tree: TreeEntry) -> Mapping[str, TreeEntry]:
        return self._read_tree_cached(tree) if is_directory_entry(tree) else {}

    def get_entry(self, tree: TreeEntry, path: str) -> TreeEntry:
        """Return the entry at `path` in `tree`, or the empty entry if there is none."""
        for part in _split_path(path):
            tree = self.list_entries(tree).get(part, "")
        return tree

    def iter_files(self, entry: TreeEntry, path: str = "./") -> Iterator[tuple[str, TreeEntry]]:
        """Yield the path and entry of each regular file in `entry`, which is located at `path`."""
        return (
            (file_path, file_entry)
            for file_path, _, file_entry in self.diff_entries("", entry, path)
            if is_file_entry(file_entry)
        )

    def diff_entries(
        self, old_entry: TreeEntry, new_entry: TreeEntry, path: str = "./"
    ) -> Iterator[tuple[str, TreeEntry, TreeEntry]]:
        """Yield the path, old entry and new entry of each non-directory that differs between two entries at `path`."""
        stack = [] if old_entry == new_entry else [("/".join(_split_path(path)), old_entry, new_entry)]
        while stack:
            current_path, old_entry, new_entry = stack.pop()
            old_leaf, new_leaf = ("" if is_directory_entry(entry) else entry for entry in (old_entry, new_entry))
            if old_leaf or new_leaf:
                yield current_path, old_leaf, new_leaf
            old_children, new_children = self.list_entries(old_entry), self.list_entries(new_entry)
            for name in sorted({name for name, _ in old_children.items() ^ new_children.items()}, reverse=True):
                child_path = f"{current_path}/{name}" if current_path else name
                stack.append((child_path, old_children.get(name, ""), new_children.get(name, "")))

    def edit_tree(self, tree: TreeEntry, changes: ArtifactVersion) -> TreeEntry:
        """Return `tree` with `changes` applied. An empty entry deletes its path.

        A change to a path is applied after any change to its parent directories.
        """
        root = _EditNode()
        for path, entry in changes.items():
            node = root
            for part in _split_path(path):
                node = node.children[part]
            node.replacement = entry
        # The top-down pass reads each directory's entries. The bottom-up pass writes the changed directories.
        nodes = [root.initialize_result(tree)]
        for node in nodes:
            if node.children:
                node.original_entries = self.list_entries(node.result)
                nodes += (
                    child.initialize_result(node.original_entries.get(name, ""))
                    for name, child in node.children.items()
                )
        for node in reversed(nodes):
            if any(node.original_entries.get(name, "") != child.result for name, child in node.children.items()):
                entries = {**node.original_entries, **{name: child.result for name, child in node.children.items()}}
                node.result = self._write_tree({name: entry for name, entry in entries.items() if entry})
        return root.result

    def _read_tree(self, tree: TreeEntry) -> dict[str, TreeEntry]:
        records = _TREE_RECORD_PATTERN.findall(self.read_content(tree))
        return {os.fsdecode(name): f"{mode.decode()} {oid.hex()}" for mode, name, oid in records}

    def _write_tree(self, entries: dict[str, TreeEntry]) -> TreeEntry:
        # Git sorts a directory as if its name ended in a slash.
        records = sorted(
            (
                encoded_name + b"/" * is_directory_entry(entry),
                b"%s %s\0%s" % (get_entry_mode(entry).encode(), encoded_name, bytes.fromhex(get_entry_oid(entry))),
            )
            for name, entry in entries.items()
            for encoded_name in (os.fsencode(name),)
        )
        if not records:
            return ""
        subtree_oids = (record[-20:].hex() for sort_key, record in records if sort_key.endswith(b"/"))
        oid = self.objects.defer_tree(b"".join(record for _, record in records), subtree_oids)
        return f"{DIRECTORY_MODE} {oid}"
