"""Summarise a review round: the files that changed and the answer to each note."""

from collections.abc import Iterator
from functools import cache
from itertools import islice

from msgspec.structs import replace

from gitflow_zoo.core.forge_view import CommentView
from gitflow_zoo.core.line_matching import LineIndex, has_quoted_text_changed
from gitflow_zoo.core.values import NoteAnswer, TreeEntry, compute_digest, find_covering_path, flatten_artifacts
from gitflow_zoo.views.escaping import escape_markdown, escape_markdown_with_code, format_block_quote, format_code_span
from gitflow_zoo.views.formatting import format_count, format_list, punctuate_sentence
from gitflow_zoo.views.markdown.elements import format_bullet_list, format_file_name, format_link
from gitflow_zoo.views.markdown.file_preview import ContentReader, render_file_diff
from gitflow_zoo.views.markdown.review_history import NoteReply, ReviewRound

type RoundChanges = dict[str, tuple[TreeEntry, TreeEntry]]
"""The old and new tree entry of each file that changed since reviewers last saw it, by path."""

_OUTCOME_LABELS = {"done": "✅ **Done.**", "declined": "🚫 **Declined.**", "unanswered": "❔ **Not answered.**"}
_MAX_DIFF_COUNT = 5


def build_round_diff_url(review_round: ReviewRound, repository_url: str | None) -> str | None:
    if not (repository_url and review_round.base_commit):
        return None
    return f"{repository_url}/compare/{review_round.base_commit}...{review_round.head_commit}"


def compute_round_changes(review_round: ReviewRound, content_reader: ContentReader) -> RoundChanges:
    """Return the files that differ between the base outputs and the head outputs of `review_round`."""
    old_entries, new_entries = (
        {path: entry for outputs in outputs_by_task.values() for path, entry in flatten_artifacts(outputs).items()}
        for outputs_by_task in (review_round.base_outputs, review_round.head_outputs)
    )
    changed_paths = (path for path in new_entries | old_entries if old_entries.get(path) != new_entries.get(path))
    changed_files = (
        changed_file
        for path in changed_paths
        for changed_file in content_reader.diff_entries(path, old_entries.get(path, ""), new_entries.get(path, ""))
    )
    return {
        file_path: (old_entry, new_entry)
        for file_path, old_entry, new_entry in changed_files
        if not content_reader.is_base_change(file_path, old_entry, new_entry)
    }


def format_change_summary(review_round: ReviewRound, changes: RoundChanges, repository_url: str | None) -> str:
    """Format the names of the changed files, the users who edited them, and a link to the diff."""
    since_clause = "since the last round" if review_round.is_revision else "since it was proposed"
    editors = escape_markdown(format_list([editor or "someone" for editor in dict.fromkeys(review_round.editors)]))
    if review_round.has_conflict:
        edit_notice = (
            f" ⚠️ An edit by {editors or 'a reviewer'} conflicted with the re-run, which started again from it."
        )
    else:
        edit_notice = f" It was edited by {editors}." if editors else ""
    if not changes:
        return f"**Nothing changed** {since_clause}.{edit_notice * review_round.has_conflict}"
    file_names = format_list([format_file_name(path) for path in changes])
    diff_url = build_round_diff_url(review_round, repository_url)
    diff_link = f" **{format_link('See what changed', diff_url)}**." if diff_url else ""
    return f"Changed {since_clause}: {file_names}.{edit_notice}{diff_link}"


def render_round_diffs(
    review_round: ReviewRound, changes: RoundChanges, repository_url: str | None, content_reader: ContentReader
) -> Iterator[str]:
    """Yield a diff for each modified text file among the first `_MAX_DIFF_COUNT` of `changes`."""
    diff_url = build_round_diff_url(review_round, repository_url)
    for path, (old_entry, new_entry) in islice(changes.items(), _MAX_DIFF_COUNT):
        if not (old_entry and new_entry):
            continue
        old_content, new_content = content_reader.read_blob(old_entry), content_reader.read_blob(new_entry)
        if diff := render_file_diff(path, old_content, new_content, diff_url):
            yield f"{format_code_span(path)}\n\n{diff}"


def verify_replies(
    review_round: ReviewRound, changes: RoundChanges, content_reader: ContentReader
) -> Iterator[NoteReply]:
    """Yield the replies of `review_round`, with `changed` recomputed for notes that were routed upstream.

    Such a note is checked against the files that returned to the gate, not the outputs of the task that answered it.
    """
    output_paths = {path for outputs in review_round.head_outputs.values() for path in flatten_artifacts(outputs)}
    get_line_index = cache(
        lambda entry: None if (content := content_reader.read_blob(entry)) is None else LineIndex(content)
    )
    for reply in review_round.replies:
        note = reply.note
        if reply.answers_by_task.keys() <= review_round.head_outputs.keys() or (
            note.path and not find_covering_path(note.path, output_paths)
        ):
            yield reply
            continue
        has_changed = note.path in changes if note.path else bool(changes)
        if has_changed and note.path:
            old_index, new_index = map(get_line_index, changes[note.path])
            has_changed = old_index is None or new_index is None or has_quoted_text_changed(note, old_index, new_index)
        answers = {task_id: replace(answer, changed=has_changed) for task_id, answer in reply.answers_by_task.items()}
        yield NoteReply(note, answers)


def build_thread_replies(replies: list[NoteReply], branch: str) -> Iterator[CommentView]:
    """Yield a comment for each of `replies` whose note has a thread. `branch` gets those that the thread refuses."""
    for reply in replies:
        if thread := reply.note.thread:
            yield CommentView(
                key=f"answer-{compute_digest([thread, reply.note.text, reply.note.round])[:16]}",
                standalone_text=format_reply_with_quote(reply),
                text=format_reply(reply),
                thread=thread,
                branch=branch,
            )


def format_outcome_counts(replies: list[NoteReply]) -> str:
    """Format the number of notes by outcome, such as `3 notes: 2 done, 1 declined.`"""
    outcomes = [_select_best_answer(reply).outcome for reply in replies]
    labels = {"done": "done", "declined": "declined", "unanswered": "not answered"}
    counts = [f"{outcomes.count(outcome)} {label}" for outcome, label in labels.items() if outcome in outcomes]
    return f"{format_count(len(outcomes), 'note')}: {', '.join(counts)}." if outcomes else ""


def format_reply(reply: NoteReply) -> str:
    """Format the author's answer to a note, and the engine's check of whether the commented content changed."""
    best_answer = _select_best_answer(reply)
    change_flags = [answer.changed for answer in reply.answers_by_task.values() if answer.changed is not None]
    subject = "These lines" if reply.note.line else "This file" if reply.note.path else "The files"
    if change_flags and not any(change_flags) and best_answer.outcome == "done":
        notice = f" ⚠️ **{subject} did not change.**"
    elif change_flags and (reply.note.path or best_answer.outcome == "unanswered"):
        notice = f" *{subject} {'changed' if any(change_flags) else 'did not change'}.*"
    else:
        notice = ""
    if reply.note.suggestion_error:
        reason = escape_markdown_with_code(punctuate_sentence(reply.note.suggestion_error), 1000)
        notice += f"\n\nThe suggestion went to the author, and was not applied as written, because {reason}"
    outcome_label = _OUTCOME_LABELS[best_answer.outcome]
    answers_with_text = [(task_id, answer) for task_id, answer in reply.answers_by_task.items() if answer.text]
    if len(reply.answers_by_task) > 1 and answers_with_text:
        rows = [
            f"{format_code_span(task_id)} ({answer.outcome}): {escape_markdown(answer.text, 500)}"
            for task_id, answer in answers_with_text
        ]
        return f"{outcome_label}{notice}\n\n{format_bullet_list(rows, 10)}"
    return f"{outcome_label} {escape_markdown(punctuate_sentence(best_answer.text), 3000)}".rstrip() + notice


def format_reply_with_quote(reply: NoteReply) -> str:
    """Format `reply` below a quotation of its note, for posting outside a review thread."""
    location = f"On {format_code_span(reply.note.location)}:\n\n" if reply.note.path else ""
    return f"{location}{format_block_quote(reply.note.text, 400)}\n\n{format_reply(reply)}"


def _select_best_answer(reply: NoteReply) -> NoteAnswer:
    """Return the answer with the best outcome: `done`, then `declined`, then `unanswered`."""
    return min(reply.answers_by_task.values(), key=lambda answer: list(_OUTCOME_LABELS).index(answer.outcome))
