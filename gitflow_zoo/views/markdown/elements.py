"""Markdown elements shared by pull requests, issues and comments: links, lists, tables and sections."""

from collections.abc import Iterable, Sequence
from urllib.parse import quote

from gitflow_zoo.core.events import TranscriptStored
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.core.state.task_graph import Task
from gitflow_zoo.core.transcripts import TRANSCRIPT_TEXT_PATH
from gitflow_zoo.views.escaping import escape_markdown, format_code_span
from gitflow_zoo.views.formatting import format_value

MAX_MARKDOWN_BYTES = 60_000
"""The maximum size of a body or comment. GitHub accepts 65,536 characters, including the forge's markers."""

MAX_TRANSCRIPT_LINK_COUNT = 8


def format_link(text: str, url: str | None) -> str:
    """Return a link to `url`, or only `text` if there is no URL. `text` must already be escaped Markdown."""
    return f"[{text}]({quote(url, safe='/:%#?=&')})" if url else text


def build_path_url(repository_url: str | None, revision: str | None, path: str, view: str = "blob") -> str | None:
    """Return the URL of the file or directory `path` at `revision`, or None without a repository URL or revision."""
    if not (repository_url and revision):
        return None
    if path in ("./", "*") or path.endswith("/"):
        return f"{repository_url}/tree/{quote(revision)}/{quote('' if path in ('./', '*') else path)}".rstrip("/")
    return f"{repository_url}/{view}/{quote(revision)}/{quote(path)}"


def format_file_name(path: str) -> str:
    """Format `path` as a code span, or describe it if it is one of the special paths `./` and `*`."""
    return {"./": "the repository's files", "*": "an input of many files"}.get(path) or format_code_span(path)


def format_file_link(repository_url: str | None, commit: str | None, path: str) -> str:
    return format_link(format_file_name(path), build_path_url(repository_url, commit, path))


def format_commit_link(repository_url: str | None, commit: str) -> str:
    return format_link(format_code_span(commit[:12]), repository_url and f"{repository_url}/commit/{commit}")


def format_transcript_links(transcripts: Sequence[TranscriptStored], repository_url: str | None) -> str:
    """Return a link to each of the last `MAX_TRANSCRIPT_LINK_COUNT` of `transcripts`."""
    return ", ".join(
        format_link(f"round {stored.round}", build_path_url(repository_url, stored.commit, TRANSCRIPT_TEXT_PATH))
        for stored in transcripts[-MAX_TRANSCRIPT_LINK_COUNT:]
    )


def format_agent_sections(tasks: Sequence[Task], repository_url: str | None) -> list[str]:
    """Return the sections with the questions that `tasks` asked, and with the links to their transcripts."""
    question_rows = [
        f"{escape_markdown(answered.question.text)} **{escape_markdown(answered.by)}:** "
        + escape_markdown(answered.answer)
        for task in tasks
        for answered in task.answered_questions
    ]
    transcript_rows = [
        f"{format_code_span(task.id)}: {format_transcript_links(task.transcripts, repository_url)}"
        for task in tasks
        if task.transcripts
    ]
    return [
        format_section("Questions and answers", format_bullet_list(question_rows, 10)),
        format_section("Transcripts", format_bullet_list(transcript_rows, 10)),
    ]


def format_base_commit_link(state: State, repository_url: str | None) -> str:
    return format_link(format_code_span(state.plan.base[:12]), build_path_url(repository_url, state.plan.base, "./"))


def format_run_params(state: State) -> list[str]:
    return [
        f"{format_code_span(name)}: {escape_markdown(format_value(value))}" for name, value in state.plan.params.items()
    ]


def format_stage_name(state: State, stage_name: str) -> str:
    """Return the stage's display name in quotes or, if it has none, `stage_name` as a code span."""
    stage = state.workflow.stages.get(stage_name)
    return f"“{escape_markdown(stage.name, 80)}”" if stage and stage.name else format_code_span(stage_name)


def format_bullet_list(items: Sequence[str], limit: int = 30) -> str:
    """Format the first `limit` of `items` as a bullet list, with a last bullet that counts the omitted items."""
    footer = [f"and {len(items) - limit:,} more"] if len(items) > limit else []
    return "\n".join(f"- {item}" for item in [*items[:limit], *footer])


def format_markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Format a table, omitting the columns that are empty in all `rows`."""
    used_columns = [column for column in range(len(header)) if any(row[column] for row in rows)]
    lines = [header, ["---"] * len(header), *rows] if used_columns else []
    return "\n".join(f"| {' | '.join(line[column] for column in used_columns)} |" for line in lines)


def format_section(heading: str, *blocks: str) -> str:
    """Join `blocks` under `heading`, or return an empty string if all of them are empty."""
    return "\n\n".join([f"### {heading}", *filter(None, blocks)]) if any(blocks) else ""


def format_collapsible_section(summary: str, body: str, is_open: bool = False) -> str:
    """Wrap `body` in a `<details>` element, unless it is empty. `summary` must already be escaped HTML."""
    return f"<details{' open' * is_open}><summary>{summary}</summary>\n\n{body}\n\n</details>" if body else ""


def format_alert(kind: str, body: str) -> str:
    return f"> [!{kind}]\n> " + body.replace("\n", "\n> ")


def join_blocks_within_limit(blocks: Iterable[str], full_content_url: str | None = None) -> str:
    """Join the `blocks` that fit within `MAX_MARKDOWN_BYTES`, never splitting a block.

    If a block is omitted, append a notice that links to `full_content_url` or, without one, refers to `zoo log`.
    """
    included_blocks, remaining_bytes, is_truncated = [], MAX_MARKDOWN_BYTES - 1000, False
    for block in filter(None, blocks):
        block_bytes = len(block.encode()) + 2
        if block_bytes <= remaining_bytes:
            included_blocks.append(block)
            remaining_bytes -= block_bytes
        else:
            is_truncated = True
    if is_truncated:
        hint = format_link("The rest is here.", full_content_url) if full_content_url else "`zoo log` has the rest."
        included_blocks.append(f"*Cut to fit.* {hint}")
    return "\n\n".join(included_blocks)
