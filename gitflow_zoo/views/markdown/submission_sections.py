"""Render the sections of a gate's pull request that show the submission: summaries, checks and files."""

from collections.abc import Iterator
from itertools import islice

from gitflow_zoo.core.state.run_state import GateReview, State
from gitflow_zoo.core.values import TreeEntry, flatten_artifacts
from gitflow_zoo.views.escaping import (
    escape_html,
    escape_markdown,
    format_block_quote,
    format_code_span,
    format_human_prompt,
)
from gitflow_zoo.views.formatting import format_list
from gitflow_zoo.views.markdown import elements
from gitflow_zoo.views.markdown.file_preview import ContentReader, is_prose_path, render_file_diff, render_file_preview
from gitflow_zoo.views.markdown.review_history import ReviewRound
from gitflow_zoo.views.queries import get_tasks_under_review, list_output_paths

_MAX_PREVIEW_COUNT = 10
_MAX_SUMMARY_COUNT = 10
_EDIT_VIEW_BY_FORGE = {"gitea": "_edit"}
"""The editor's path segment, where it is not `edit`. Gitea redirects the other GitHub paths that the views use."""


def render_submission_sections(
    state: State,
    review: GateReview,
    review_round: ReviewRound,
    repository_url: str | None,
    content_reader: ContentReader,
) -> Iterator[str]:
    """Yield the summaries, check results and file list of `review` and, while it is open, file previews."""
    # The summary of a human stage's task is its prompt.
    human_task_ids = {
        task_id
        for task_id in review_round.summaries_by_task
        if (task := state.tasks.get(task_id)) and state.get_stage(task).kind == "human"
    }
    heading = "What was asked" if human_task_ids == review_round.summaries_by_task.keys() else "The author's summary"
    summaries = _render_summaries(review_round, human_task_ids)
    yield elements.format_section("What to do" if review.is_human_submission else heading, *summaries)
    check_rows = list(_render_check_results(state, review, review_round))
    yield elements.format_section("Checks", elements.format_bullet_list(check_rows))

    files = {path: (artifact, entry) for path, artifact, entry in _iter_submitted_files(review, content_reader)}
    file_rows = [
        _format_file_row(state, review, path, artifact, entry, repository_url)
        for path, (artifact, entry) in files.items()
    ]
    files_heading = "Files to edit" if review.is_human_submission else "Files"
    yield elements.format_section(files_heading, elements.format_bullet_list(file_rows))
    tasks = get_tasks_under_review(state, review)
    if dropped_paths := [format_code_span(path) for task in tasks for path in task.dropped_paths[:10]]:
        path_list = format_list(dropped_paths, limit=10)
        yield f"Also written, and not kept because they are ignored or are not outputs: {path_list}."
    submitted_paths = set(list_output_paths(submission.outputs for submission in review.submissions.values()))
    for path, (_, entry) in islice(files.items(), _MAX_PREVIEW_COUNT if review.outcome is None else 0):
        content, url = content_reader.read_blob(entry), elements.build_path_url(repository_url, review.head, path)
        is_code = path not in submitted_paths or not is_prose_path(path)
        base_entries = [old for _, old, _ in content_reader.diff_entries(path, None, entry) if old] if is_code else []
        diff = render_file_diff(path, content_reader.read_blob(base_entries[0]), content, url) if base_entries else ""
        label, preview = (
            ("Changes to", diff) if base_entries else ("Preview of", render_file_preview(path, content, url))
        )
        is_expanded = len(files) == 1 and not review_round.is_revision
        file_name = escape_html(path.rpartition("/")[2])
        yield elements.format_collapsible_section(f"{label} {file_name}", preview, is_expanded)


def _render_summaries(review_round: ReviewRound, human_task_ids: set[str]) -> Iterator[str]:
    summaries = [(task_id, summary) for task_id, summary in review_round.summaries_by_task.items() if summary.strip()]
    summaries = summaries[:_MAX_SUMMARY_COUNT]
    for task_id, summary in summaries:
        if "/" in task_id or len(summaries) > 1:
            yield format_code_span(task_id)
        if task_id in human_task_ids:
            yield format_human_prompt(summary, 20_000 // len(summaries))
        else:
            yield format_block_quote(summary, 4000 // len(summaries))


def _render_check_results(state: State, review: GateReview, review_round: ReviewRound) -> Iterator[str]:
    tasks = get_tasks_under_review(state, review)
    is_edited = any(
        flatten_artifacts(review.submissions[task.id].outputs) != flatten_artifacts(task.inputs)
        for task in tasks
        if task.status == "waiting" or review.outcome
    )
    for stage_name, passed in review_round.check_results.items():
        template = "✅ {} passed" if passed else "❌ {} did not pass"
        stale_notice = ", before the changes that were made here" if is_edited else ""
        yield f"{template.format(elements.format_stage_name(state, stage_name))}{stale_notice}."


def _iter_submitted_files(review: GateReview, content_reader: ContentReader) -> Iterator[tuple[str, str, TreeEntry]]:
    """Yield (path, artifact, entry) for each submitted file.

    A directory under review is expanded to its files that differ from the run's base commit.
    """
    for submission in review.submissions.values():
        for artifact, version in submission.outputs.items():
            for path, entry in version.items():
                should_expand = path.endswith("/") and not review.is_human_submission
                changed_files = list(content_reader.diff_entries(path, None, entry)) if should_expand else []
                yield from ((file_path, artifact, new_entry) for file_path, _, new_entry in changed_files)
                if not changed_files and (entry or review.is_human_submission):
                    yield path, artifact, entry


def _format_file_row(
    state: State, review: GateReview, path: str, artifact_name: str, entry: TreeEntry, repository_url: str | None
) -> str:
    if not (entry or review.is_human_submission):
        return f"{format_code_span(path)} (deleted)"
    row = elements.format_file_link(repository_url, review.head, path)
    if review.is_human_submission and repository_url and review.outcome is None and not path.endswith("/"):
        edit_url = elements.build_path_url(
            repository_url, review.branch, path, _EDIT_VIEW_BY_FORGE.get(state.start_event.forge, "edit")
        )
        row += f" (**{elements.format_link('edit', edit_url)}**)"
    artifact = state.workflow.artifacts.get(artifact_name)
    return row + (f": {escape_markdown(artifact.description, 200)}" if artifact and artifact.description else "")
