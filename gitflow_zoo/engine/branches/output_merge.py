"""Three-way merges of a task's outputs, and the notes that describe their conflicts."""

import re
from collections.abc import Iterable, Mapping
from typing import Literal

from msgspec import Struct

from gitflow_zoo.core.values import ArtifactMap, Note, TreeEntry, find_covering_path, flatten_artifacts
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.git.merge import CONFLICT_HUNK_PATTERN, FileConflict
from gitflow_zoo.git.trees import is_file_entry
from gitflow_zoo.spec.parsing.file_content import decode_file_content

BASE_LABEL = "the base branch"
EDIT_LABEL = "a person's edit"
MAX_CONFLICT_NOTE_CHARACTERS = 6_000
MAX_CONFLICT_NOTE_COUNT = 50


class OutputMerge(Struct, frozen=True):
    """Merged outputs, with conflict markers where possible, and their conflicts by file path."""

    outputs: ArtifactMap
    conflicts: dict[str, FileConflict] = {}


def merge_outputs(
    context: RunContext, ancestor: ArtifactMap, ours: ArtifactMap, theirs: ArtifactMap, their_label: str
) -> OutputMerge:
    """Return `ours` with the changes from `ancestor` to `theirs` applied, at the paths that all three have."""
    trees = context.trees
    conflicts: dict[str, FileConflict] = {}
    merged_outputs = {name: dict(version) for name, version in ours.items()}
    for name, version in merged_outputs.items():
        for path in [path for path in version if path in ancestor.get(name, ()) and path in theirs.get(name, ())]:
            entries = ancestor[name][path], version[path], theirs[name][path]
            if entries[0] != entries[2]:
                # The full path selects the file's merge attributes.
                ancestor_tree, our_tree, their_tree = (trees.edit_tree("", {path: entry}) for entry in entries)
                merge = context.tree_merger.merge_trees(ancestor_tree, our_tree, their_tree, their_label)
                version[path] = trees.get_entry(merge.tree, path)
                conflicts |= merge.conflicts
    return OutputMerge(merged_outputs, conflicts)


def rebase_outputs(
    context: RunContext, outputs: ArtifactMap, old_tree: TreeEntry, new_tree: TreeEntry, label: str = BASE_LABEL
) -> OutputMerge:
    """Return `outputs`, which were made on `old_tree`, with the changes from there to `new_tree` applied."""
    ancestor, theirs = (
        {
            name: {path: context.artifact_tree.extract_artifact(tree, path) for path in version}
            for name, version in outputs.items()
        }
        for tree in (old_tree, new_tree)
    )
    return merge_outputs(context, ancestor, outputs, theirs, label)


def replace_output_files(context: RunContext, outputs: ArtifactMap, entries: Mapping[str, TreeEntry]) -> ArtifactMap:
    """Return `outputs` with the files in `entries` replaced. A file that no output path covers is ignored."""

    def replace_files(path: str, entry: TreeEntry) -> TreeEntry:
        changes = {file_path: file for file_path, file in entries.items() if find_covering_path(file_path, (path,))}
        return context.trees.get_entry(context.trees.edit_tree("", {path: entry} | changes), path) if changes else entry

    return {
        name: {path: replace_files(path, entry) for path, entry in version.items()} for name, version in outputs.items()
    }


def select_conflict_sides(context: RunContext, merge: OutputMerge, side: Literal["ours", "theirs"]) -> ArtifactMap:
    """Return the outputs of `merge` with `side` in each conflict. The caller must report or review the other side."""
    entries = {path: context.tree_merger.select_side(conflict, side) for path, conflict in merge.conflicts.items()}
    return replace_output_files(context, merge.outputs, entries)


def settle_partial_conflicts(context: RunContext, merge: OutputMerge, draft: ArtifactMap) -> ArtifactMap:
    """Return an unfinished attempt's outputs without its changes that conflict with a new base, which it must redo.

    A conflicting file is taken from the task's last whole `draft`, which is already merged, if there is one.
    """
    outputs = select_conflict_sides(context, merge, "theirs")
    tree = context.trees.edit_tree("", flatten_artifacts(outputs | draft)) if merge.conflicts else ""
    return replace_output_files(
        context, outputs, {path: context.trees.get_entry(tree, path) for path in merge.conflicts}
    )


def describe_conflicts(
    context: RunContext, conflicts: Mapping[str, FileConflict], introduction: str, their_label: str
) -> tuple[Note, ...]:
    """Return a note with `introduction` and both sides for each of the first conflicts, and one that lists the rest."""
    paths = list(conflicts)
    texts: dict[str | None, str] = {
        path: _describe_sides(context, conflicts[path], their_label) for path in paths[:MAX_CONFLICT_NOTE_COUNT]
    }
    if omitted_paths := paths[MAX_CONFLICT_NOTE_COUNT:]:
        texts[None] = f"These files conflict too: {', '.join(omitted_paths)}"
    return tuple(build_engine_note(context, f"{introduction}\n{text}", path) for path, text in texts.items())


def build_conflict_notes(
    context: RunContext, conflicts: Mapping[str, FileConflict], problems: list[str], label: str = BASE_LABEL
) -> tuple[Note, ...]:
    """Return the notes that ask a task to resolve `conflicts`, and the validation errors in `problems`."""
    introduction = f"This conflicts with a change from {label}. Keep what both sides intend, and no conflict marker."
    problem_texts = (f"After a merge with the changes from {label}, {problem}." for problem in problems)
    return (
        *describe_conflicts(context, conflicts, introduction, label),
        *(build_engine_note(context, text) for text in problem_texts),
    )


def build_engine_note(context: RunContext, text: str, path: str | None = None) -> Note:
    """Return a note by the engine, with secrets masked and at most `MAX_CONFLICT_NOTE_CHARACTERS` of `text`."""
    text = context.secret_filter.mask_text(text).encode(errors="replace").decode()
    suffix = "\n(truncated)" * (len(text) > MAX_CONFLICT_NOTE_CHARACTERS)
    return Note(text=text[:MAX_CONFLICT_NOTE_CHARACTERS] + suffix, by="zoo", path=path and sanitize_paths([path])[0])


def sanitize_paths(paths: Iterable[str]) -> tuple[str, ...]:
    """Return `paths` without the bytes that are not UTF-8, which Git allows and the ledger cannot store."""
    return tuple(path.encode(errors="replace").decode() for path in paths)


def _describe_sides(context: RunContext, conflict: FileConflict, their_label: str) -> str:
    content = context.trees.read_content(conflict.merged) if is_file_entry(conflict.merged) else b""
    if hunks := re.findall(CONFLICT_HUNK_PATTERN.decode(), decode_file_content(content).text or ""):
        return "...\n".join(hunks).rstrip()
    if conflict.ours and conflict.theirs:
        return f"This run and {their_label} have different versions of it, which cannot be merged line by line."
    changer, deleter = ("this run", their_label) if conflict.ours else (their_label, "this run")
    return f"It was changed or added by {changer}, and deleted or moved by {deleter}."
