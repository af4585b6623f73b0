"""Three-way merges of trees and commits, by `git merge-tree`."""

import re
from pathlib import Path
from typing import Literal
lazy import tempfile

from msgspec import Struct

from gitflow_zoo.core.values import TreeEntry
from gitflow_zoo.errors import ZooError
from gitflow_zoo.git.repository import ENGINE_EMAIL, ENGINE_NAME, GitError
from gitflow_zoo.git.trees import DIRECTORY_MODE, TreeStore, get_entry_mode, is_file_entry

CONFLICT_MARKER = b"<<<<<<< zoo: "
"""Starts each conflict in a merged file. The label distinguishes it from conflict markers in a user's own text."""
CONFLICT_HUNK_PATTERN = rb"(?ms)^<{7} zoo: .*?^>{7} [^\n]*\n"

_MERGE_CONFIG = ("-c", "merge.conflictStyle=diff3", "-c", "core.fsync=loose-object")


class FileConflict(Struct, frozen=True):
    """The entries of a file that could not be merged."""

    ours: TreeEntry
    theirs: TreeEntry
    merged: TreeEntry
    """For a text file that both sides changed, it has conflict markers."""
    ancestor: TreeEntry


class TreeMerge(Struct, frozen=True):
    """A merged tree, and its conflicts by file path."""

    tree: TreeEntry
    conflicts: dict[str, FileConflict] = {}


class TreeMerger:
    """Merges trees and commits without a work tree or an index, and caches the results."""

    def __init__(self, trees: TreeStore) -> None:
        self._trees = trees
        self._merge_cache: dict[tuple[str, str, str], TreeMerge] = {}

    def merge_trees(self, ancestor: TreeEntry, ours: TreeEntry, theirs: TreeEntry, their_label: str = "") -> TreeMerge:
        """Apply the changes from `ancestor` to `theirs` to `ours`. `their_label` names that side in markers."""
        if theirs in (ancestor, ours):
            return TreeMerge(ours)
        if ours == ancestor:
            return TreeMerge(theirs)
        # Before version 2.40, git takes the merge base only from the commit graph.
        parent = self._write_temporary_commit(ancestor)
        return self.merge_commits(
            self._write_temporary_commit(ours, parent), self._write_temporary_commit(theirs, parent), their_label
        )

    def merge_commits(self, ours: str, theirs: str, their_label: str = "") -> TreeMerge:
        """Merge two commits as `git merge` would."""
        if (key := (ours, theirs, their_label)) not in self._merge_cache:
            self._merge_cache[key] = self._run_merge(ours, theirs, their_label)
        return self._merge_cache[key]

    def select_side(self, conflict: FileConflict, side: Literal["ours", "theirs"]) -> TreeEntry:
        """Return the merged file with `side` in each conflicting range or, if it has no markers, that side's file."""
        trees = self._trees
        has_markers = all(map(is_file_entry, (conflict.ours, conflict.theirs, conflict.merged))) and (
            conflict.merged != conflict.ours and CONFLICT_MARKER in trees.read_content(conflict.merged)
        )
        if not has_markers:
            return conflict.ours if side == "ours" else conflict.theirs
        # The markers cannot be parsed instead, because `=======` is also the underline of a heading.
        with tempfile.TemporaryDirectory(prefix="zoo-merge-") as directory:
            paths = [Path(directory, name) for name in ("ours", "ancestor", "theirs")]
            for path, entry in zip(paths, (conflict.ours, conflict.ancestor, conflict.theirs), strict=True):
                path.write_bytes(trees.read_content(entry) if is_file_entry(entry) else b"")
            trees.objects.repo.run_git("merge-file", f"--{side}", *map(str, paths))
            return trees.write_blob(paths[0].read_bytes(), get_entry_mode(conflict.merged))

    def _write_temporary_commit(self, tree: TreeEntry, *parents: str) -> str:
        """Write a commit that no ref will reach. Its id depends only on the arguments, so it is stored once."""
        signature = f"{ENGINE_NAME} <{ENGINE_EMAIL}> 0 +0000"
        lines = [f"tree {self._trees.ensure_tree_oid(tree)}", *(f"parent {parent}" for parent in parents)]
        lines += [f"author {signature}", f"committer {signature}", "", "One side of a merge", ""]
        return self._trees.objects.write_object("commit", "\n".join(lines).encode())

    def _run_merge(self, ours: str, theirs: str, their_label: str) -> TreeMerge:
        trees = self._trees
        trees.objects.flush_unwritten_objects()
        options = ("--write-tree", "-z", "--allow-unrelated-histories")
        # Exit code 129 is a usage error.
        output = trees.objects.repo.run_git(
            *_MERGE_CONFIG, "merge-tree", *options, ours, theirs, allowed_exit_codes=(0, 1, 129)
        )
        if not output:
            if not re.search(r"version (2\.(3[89]|[4-9]\d)|[3-9]\.)", version := trees.objects.repo.run_git("version")):
                raise ZooError(f"Merging needs git 2.38 or later, and this is {version}. Upgrade git.")
            raise GitError(f"git could not merge {ours[:12]} and {theirs[:12]}.")
        file_section, _, messages = output.partition("\0\0")
        tree_oid, *records = file_section.rstrip("\0").split("\0")
        # Each record is `MODE OID STAGE<tab>PATH`, and stage 1 is the ancestor.
        stages = [(path, *fields.rsplit(" ", 1)) for fields, path in (record.split("\t", 1) for record in records)]
        ancestor_entries = {path: entry for path, entry, stage in stages if stage == "1"}
        tree = f"{DIRECTORY_MODE} {tree_oid}"
        # Some conflicts between directory renames belong to no file.
        paths = list(dict.fromkeys(path for path, _, _ in stages)) or ["./"] * bool(messages)
        conflicts = {}
        changes: dict[str, TreeEntry] = {}
        for listed_path in paths:
            # A file that collides with a directory is moved to `PATH~COMMIT`.
            path = listed_path.removesuffix(f"~{ours}").removesuffix(f"~{theirs}")
            merged_entry = self._relabel_markers(trees.get_entry(tree, path), ours, their_label)
            changes |= {listed_path: "", path: merged_entry}
            our_entry, their_entry = (trees.get_entry(trees.get_commit_tree(side), path) for side in (ours, theirs))
            conflicts[path] = FileConflict(our_entry, their_entry, merged_entry, ancestor_entries.get(listed_path, ""))
        return TreeMerge(trees.edit_tree(tree, changes), conflicts)

    def _relabel_markers(self, entry: TreeEntry, ours: str, their_label: str) -> TreeEntry:
        """Return `entry` with descriptions in place of the commit ids in its conflict markers."""
        content = self._trees.read_content(entry) if is_file_entry(entry) else b""
        if f"<<<<<<< {ours}".encode() not in content:
            return entry
        labels = {b"<": CONFLICT_MARKER + b"this run", b"|": b"||||||| before both changes"}
        labels[b">"] = f">>>>>>> {their_label}".encode()
        pattern = rb"(?m)^([<|>])\1{6,} [0-9a-f]{7,40}(?::[^\r\n]*)?(?=\r?$)"
        return self._trees.write_blob(re.sub(pattern, lambda match: labels[match[1]], content), get_entry_mode(entry))
