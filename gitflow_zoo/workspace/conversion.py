"""Conversion between blobs and work tree files, as `.gitattributes` specifies it."""

import os
from collections.abc import Iterable
from pathlib import Path

from gitflow_zoo.core.values import ArtifactVersion
from gitflow_zoo.git.attributes import TreeAttributes
from gitflow_zoo.git.objects import compute_blob_id
from gitflow_zoo.git.private_repository import encode_records
from gitflow_zoo.git.trees import get_entry_oid
from gitflow_zoo.workspace.content_source import ContentSource
from gitflow_zoo.workspace.filesystem import write_tree_files
lazy from gitflow_zoo.workspace import lfs

_ENCODING_KEYWORDS = rb"ident|working-tree-encoding"
_CHECKOUT_KEYWORDS = rb"crlf|" + _ENCODING_KEYWORDS
"""`text` alone converts nothing on checkout, because LF is the native line ending."""
_LINE_ENDING_KEYWORDS = rb"text|eol|crlf"
_RAW_ATTRIBUTES = b"* -text -ident -working-tree-encoding\n"


def select_convertible_paths(attributes: TreeAttributes, paths: Iterable[str]) -> list[str]:
    """Return the `paths` whose work tree file may differ from its blob."""
    return attributes.select_candidates(paths, rb"filter|" + _CHECKOUT_KEYWORDS)


def check_out_files(attributes: TreeAttributes, source: ContentSource, files: ArtifactVersion, root: Path) -> list[str]:
    """Write the regular `files` under `root` as `git checkout` would, and return the paths that were written."""
    written_paths = list(write_tree_files(attributes.trees, files.items(), root))
    if paths := attributes.select_candidates(written_paths, _CHECKOUT_KEYWORDS):
        with attributes.open_repository(paths, {path: files[path] for path in paths}) as repository:
            repository.run_git("checkout-index", f"--prefix={root}/", "-fz", "--stdin", stdin=encode_records(paths))
    if lfs_paths := _select_lfs_paths(attributes, written_paths):
        lfs.replace_pointers(source, root, lfs_paths)
    return written_paths


def find_unchanged_files(attributes: TreeAttributes, files: ArtifactVersion, root: Path) -> set[str]:
    """Return the paths of the `files` for which the regular file under `root` has the content that was checked out."""
    unchanged_paths = {
        path for path, entry in files.items() if compute_blob_id(f"{root}/{path}") == get_entry_oid(entry)
    }
    for path in _select_lfs_paths(attributes, files.keys() - unchanged_paths):
        pointer = lfs.parse_pointer(attributes.trees.read_content(files[path]))
        if pointer and pointer.matches_file(root / path):
            unchanged_paths.add(path)
    if paths := attributes.select_candidates(files.keys() - unchanged_paths, _CHECKOUT_KEYWORDS):
        with attributes.open_repository(paths, {path: files[path] for path in paths}) as repository:
            repository.run_git("checkout-index", "-z", "--stdin", stdin=encode_records(paths))
            unchanged_paths.update(
                path
                for path in paths
                if compute_blob_id(f"{repository.work_tree}/{path}") == compute_blob_id(f"{root}/{path}")
            )
    return unchanged_paths


def normalize_changes(attributes: TreeAttributes, changes: ArtifactVersion) -> dict[str, bytes]:
    """Return the content that `git add` would store, for each of `changes` that it might convert.

    `changes` has unconverted blobs, and `attributes` describes the tree before them.
    """
    trees, new_attributes = attributes.trees, attributes.apply_changes(changes)
    file_paths = [path for path, entry in changes.items() if entry]
    text_paths = new_attributes.select_candidates(file_paths, _LINE_ENDING_KEYWORDS)
    paths = {path for path in text_paths if b"\r\n" in trees.read_content(changes[path])}
    paths.update(new_attributes.select_candidates(file_paths, _ENCODING_KEYWORDS))
    if not paths:
        return {}
    # Under `text=auto`, git keeps CRLF in a file whose version in the index has it.
    with new_attributes.open_repository(paths, {path: attributes.get_entry(path) for path in paths}) as repository:
        written_paths = list(write_tree_files(trees, ((path, changes[path]) for path in paths), repository.work_tree))
        stdin = encode_records(sorted(written_paths))
        repository.run_git("update-index", "--add", "--replace", "-z", "--stdin", stdin=stdin)
        (repository.git_directory / "info/attributes").write_bytes(_RAW_ATTRIBUTES)
        os.mkdir(blob_directory := repository.git_directory / "blobs")
        repository.run_git("checkout-index", f"--prefix={blob_directory}/", "-z", "--stdin", stdin=stdin)
        return {path: (blob_directory / path).read_bytes() for path in written_paths}


def _select_lfs_paths(attributes: TreeAttributes, paths: Iterable[str]) -> list[str]:
    return [path for path, name in attributes.find_filters(paths).items() if name == "lfs"]
