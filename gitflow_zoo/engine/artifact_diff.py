"""The unified diff of two versions of artifacts."""

lazy import json

from gitflow_zoo.core.values import ArtifactVersion, TreeEntry
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.git.trees import TreeStore, get_entry_mode, is_file_entry
from gitflow_zoo.spec.parsing.file_content import decode_file_content


def diff_artifact_versions(context: RunContext, old_entries: ArtifactVersion, new_entries: ArtifactVersion) -> str:
    """Return the diff, preceded by a `#` line for each file that is decoded with a guessed encoding."""
    trees = context.trees
    old_tree, new_tree = (trees.edit_tree("", entries) for entries in (old_entries, new_entries))
    old_tree, new_tree, guessed_encodings = _transcode_changed_files(trees, old_tree, new_tree)
    tree_oids = map(trees.ensure_tree_oid, (old_tree, new_tree))
    diff = context.store.repo.run_git("-c", "core.quotePath=false", "diff-tree", "-p", "--no-ext-diff", *tree_oids)
    notices = "".join(
        f"# {json.dumps(path, ensure_ascii=False)} is decoded with the guessed encoding {encoding}.\n"
        for path, encoding in guessed_encodings.items()
    )
    return diff and (notices + diff).encode(errors="surrogateescape").decode(errors="replace") + "\n"


def _transcode_changed_files(
    trees: TreeStore, old_tree: TreeEntry, new_tree: TreeEntry
) -> tuple[TreeEntry, TreeEntry, dict[str, str]]:
    """Return both trees with the text files that differ converted to UTF-8, and the guessed encodings by path.

    Git does not decode files.
    """
    old_changes: dict[str, TreeEntry] = {}
    new_changes: dict[str, TreeEntry] = {}
    guessed_encodings = {}
    for path, *entries in trees.diff_entries(old_tree, new_tree):
        (old_entry, old_guess), (new_entry, new_guess) = (
            _transcode_file(trees, entry, entries[0]) for entry in entries
        )
        if old_entry != new_entry:  # Otherwise only the encoding changed, which the conversion would hide.
            old_changes |= {path: old_entry} if old_entry else {}
            new_changes |= {path: new_entry} if new_entry else {}
            if encoding := new_guess or old_guess:
                guessed_encodings[path] = encoding
    return trees.edit_tree(old_tree, old_changes), trees.edit_tree(new_tree, new_changes), guessed_encodings


def _transcode_file(trees: TreeStore, entry: TreeEntry, old_entry: TreeEntry) -> tuple[TreeEntry, str | None]:
    """Return `entry` converted to UTF-8, and its original encoding if that is a guess."""
    if not is_file_entry(entry):
        return entry, None
    content = decode_file_content(
        trees.read_content(entry), lambda: trees.read_content(old_entry) if is_file_entry(old_entry) else None
    )
    if content.text is None or content.encoding in ("ascii", "utf-8", "utf-8-sig"):
        return entry, None
    guessed_encoding = content.encoding if content.has_legacy_encoding else None
    return trees.write_blob(content.text.encode(), get_entry_mode(entry)), guessed_encoding
