"""Processing of review notes without a worker: quoting their lines, applying suggestions and verifying answers."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import accumulate

from msgspec.structs import replace

from gitflow_zoo.core.state.run_state import GateReview
from gitflow_zoo.core.state.task_graph import Task
from gitflow_zoo.core.values import ArtifactMap, Note, NoteAnswer, TreeEntry, find_covering_path, flatten_artifacts
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.git.trees import get_entry_mode, is_file_entry
from gitflow_zoo.spec.parsing.decoding import ContentError
lazy from gitflow_zoo.core.line_matching import LineIndex, has_quoted_text_changed
lazy from gitflow_zoo.core.text_file import Replacement, TextFile
lazy from gitflow_zoo.engine.branches.committed_outputs import find_output_problems, read_outputs_from_tree

_SUGGESTION_PATTERN = r"\s*(`{3,})suggestion[ \t]*\n((?:(?!\1).*\n)*)\1\s*"


class _InvalidSuggestionError(Exception):
    """Suggestions cannot be applied. The message gives the reason."""


class ReviewedFileCache:
    """A cache of the files that notes refer to, so that a file with many notes is read only once."""

    def __init__(self, context: RunContext) -> None:
        self._trees = trees = context.trees
        self.load_line_index = cache(lambda entry: LineIndex(trees.read_content(entry)))
        self.is_commit_available = cache(lambda commit: context.branches.fetch_revision(commit) is not None)

    def read_file(self, commit: str | None, path: str | None) -> LineIndex | None:
        """Return the lines of `path` in `commit`, or None if the commit is unavailable or has no such file."""
        entry = (
            self._trees.get_entry(self._trees.get_commit_tree(commit), path)
            if commit and path and self.is_commit_available(commit)
            else ""
        )
        return self.load_line_index(entry) if is_file_entry(entry) else None


def attach_quoted_lines(context: RunContext, head: str, notes: Iterable[Note]) -> Iterator[Note]:
    """Yield `notes`, filling in each missing `quote` with the note's lines in its commit or else in `head`."""
    file_cache = ReviewedFileCache(context)
    for note in notes:
        commit = note.commit or head
        if note.quote or not note.path or not file_cache.is_commit_available(commit):
            yield note
        else:
            line_index = file_cache.read_file(commit, note.path)
            quote = context.secret_filter.mask_text(line_index.get_quoted_text(note)) if line_index else ""
            yield replace(note, quote=quote, commit=commit)


def apply_open_suggestions(context: RunContext, task: Task) -> ArtifactMap | None:
    """Return the outputs of `task` with its unanswered notes applied.

    Return None unless the outputs are up to date, every note is an applicable suggestion, and the result is valid.
    """
    notes = task.notes[task.answered_note_count :]
    if task.result_fingerprint != task.fingerprint or not _has_only_suggestions(notes):
        return None
    try:
        return _apply_suggestions(context, task.outputs, notes)
    except _InvalidSuggestionError:
        return None


def check_suggestions(
    context: RunContext, review: GateReview, notes: tuple[Note, ...]
) -> tuple[bool, tuple[Note, ...]]:
    """Return whether all `notes` are suggestions that apply to the tip of `review.branch`, and the notes.

    If they are all suggestions but cannot be applied, each returned note has the reason in `suggestion_error`.
    """
    if not _has_only_suggestions(notes):
        return False, notes
    tree = context.trees.get_commit_tree(context.branches.tips.get(review.branch, review.head))
    submitted_outputs: ArtifactMap = defaultdict(dict)
    for submission in review.submissions.values():
        for name, version in submission.outputs.items():
            submitted_outputs[name] |= version
    try:
        _apply_suggestions(context, read_outputs_from_tree(context, tree, submitted_outputs), notes)
    except _InvalidSuggestionError as error:
        reason = context.secret_filter.mask_text(str(error))
        return False, tuple(replace(note, suggestion_error=reason) for note in notes)
    return True, notes


def verify_note_answers(
    context: RunContext, task: Task, outputs: ArtifactMap, reported_answers: Iterable[NoteAnswer]
) -> tuple[NoteAnswer, ...]:
    """Return an answer for each note of this round, with `changed` set to whether its lines differ in `outputs`.

    A note that is missing from `reported_answers` gets the outcome "unanswered".
    """
    note_numbers = range(task.answered_note_count + 1, task.shown_note_count + 1)
    if not note_numbers:
        return ()
    answers_by_number = {answer.note: answer for answer in reported_answers}
    old_tree = context.trees.edit_tree("", flatten_artifacts(task.outputs))
    new_tree = context.trees.edit_tree("", flatten_artifacts(outputs))
    answers, file_cache = [], ReviewedFileCache(context)
    for number in note_numbers:
        answer = answers_by_number.get(number) or NoteAnswer(note=number, outcome="unanswered")
        has_changed = _has_note_target_changed(context, file_cache, task.notes[number - 1], old_tree, new_tree)
        answers.append(replace(answer, changed=has_changed))
    return tuple(answers)


def _parse_suggestion(note: Note) -> list[str] | None:
    """Return the replacement lines if `note` is a line comment that contains only a suggestion block, or else None."""
    match = re.fullmatch(_SUGGESTION_PATTERN, note.text.replace("\r\n", "\n"))
    return match[2].split("\n")[:-1] if match and note.path and note.line else None


def _has_only_suggestions(notes: Sequence[Note]) -> bool:
    return bool(notes) and all(_parse_suggestion(note) is not None for note in notes)


def _apply_suggestions(context: RunContext, outputs: ArtifactMap, notes: Sequence[Note]) -> ArtifactMap:
    """Return `outputs` with the suggestions in `notes` applied, or raise `_InvalidSuggestionError`."""
    trees, output_entries = context.trees, flatten_artifacts(outputs)
    tree = trees.edit_tree("", output_entries)
    notes_by_path: dict[str, list[Note]] = defaultdict(list)
    for note in notes:
        notes_by_path[note.path or ""].append(note)
    changes = {}
    for path, file_notes in notes_by_path.items():
        entry = trees.get_entry(tree, path)
        if not (is_file_entry(entry) and find_covering_path(path, output_entries)):
            raise _InvalidSuggestionError(f"{path} is not part of the work under review")
        new_content = _apply_suggestions_to_file(context, trees.read_content(entry), file_notes)
        changes[path] = trees.write_blob(new_content, get_entry_mode(entry))
    tree = trees.edit_tree(tree, changes)
    new_outputs = {name: {path: trees.get_entry(tree, path) for path in version} for name, version in outputs.items()}
    if problems := find_output_problems(context, new_outputs):
        raise _InvalidSuggestionError(f"the result would be invalid: {problems[0]}")
    return new_outputs


def _apply_suggestions_to_file(context: RunContext, content: bytes, notes: Sequence[Note]) -> bytes:
    """Return `content` with the suggestions in `notes` applied, preserving its encoding and line endings."""
    if (text_file := TextFile.from_bytes(content)) is None:
        raise _InvalidSuggestionError(f"{notes[0].path} is not a text file")
    line_index, file_cache = LineIndex(content), ReviewedFileCache(context)
    located_notes = [
        (_locate_quoted_lines(line_index, file_cache.read_file(note.commit, note.path), note), note) for note in notes
    ]
    line_offsets = list(accumulate((len(line) + 1 for line in line_index.lines), initial=0))
    replacements: list[Replacement] = []
    for span, note in sorted(located_notes, key=lambda pair: pair[0].start):
        if replacements and line_offsets[span.start] < replacements[-1].end:
            raise _InvalidSuggestionError(f"two suggestions overlap at {note.path}:{note.line}")
        new_text = "".join(f"{line}\n" for line in _parse_suggestion(note) or ())
        replacements.append(Replacement(line_offsets[span.start], line_offsets[span.stop], new_text))
    if replacements[-1].end > len(text_file.text):
        # The last line has no line ending, so neither does the line that becomes the last.
        start, _, new_text = replacements.pop()
        while replacements and replacements[-1].end == start:
            start, _, preceding_text = replacements.pop()
            new_text = preceding_text + new_text
        replacements.append(Replacement(start if new_text else max(start - 1, 0), len(text_file.text), new_text[:-1]))
    try:
        return text_file.apply_replacements(replacements)
    except ContentError as error:
        raise _InvalidSuggestionError(f"{notes[0].path} {error}") from None


def _locate_quoted_lines(current_file: LineIndex, reviewed_file: LineIndex | None, note: Note) -> slice:
    """Return the span of `note.quote` in `current_file`, or raise `_InvalidSuggestionError`.

    The note's line number is valid if no earlier line differs from `reviewed_file`. Otherwise the quoted lines
    must occur exactly once.
    """
    quoted_lines, span = note.quote.split("\n"), current_file.get_note_span(note)
    if (
        span
        and reviewed_file
        and span.start <= current_file.count_common_edge_lines(reviewed_file)[0]
        and current_file.lines[span] == quoted_lines
    ):
        return span
    start_indexes = current_file.find_occurrences(quoted_lines)
    if len(start_indexes) != 1 or not note.quote.strip():
        reason = "can no longer be located unambiguously" if start_indexes else "have changed"
        raise _InvalidSuggestionError(f"the lines at {note.path}:{note.line} {reason}")
    return slice(start_indexes[0], start_indexes[0] + len(quoted_lines))


def _has_note_target_changed(
    context: RunContext, file_cache: ReviewedFileCache, note: Note, old_tree: TreeEntry, new_tree: TreeEntry
) -> bool | None:
    """Return whether what `note` refers to differs between the trees, or None if its path is not a file."""
    if not note.path:
        return old_tree != new_tree
    old_entry, new_entry = context.trees.get_entry(old_tree, note.path), context.trees.get_entry(new_tree, note.path)
    if not is_file_entry(old_entry) or (new_entry and not is_file_entry(new_entry)):
        return None
    if not new_entry:
        return True
    return has_quoted_text_changed(note, file_cache.load_line_index(old_entry), file_cache.load_line_index(new_entry))
