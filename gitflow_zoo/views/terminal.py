"""Render a run for the terminal.

The text always contains ANSI colour codes. The caller strips them if the output stream does not support them.
"""

import shlex
from collections.abc import Iterator, Sequence

from gitflow_zoo.core.branch_names import get_main_branch
from gitflow_zoo.core.state.run_state import GateReview, State
from gitflow_zoo.core.state.task_graph import Task
from gitflow_zoo.core.text_sanitization import reveal_hidden_characters
from gitflow_zoo.views import queries
from gitflow_zoo.views.blockers import Blocker, SuggestedCommand, list_blockers
from gitflow_zoo.views.escaping import sanitize_line, sanitize_text, truncate_text
from gitflow_zoo.views.formatting import (
    RUN_STATUS_LABELS,
    format_cost,
    format_count,
    format_experiment_label,
    format_list,
)
lazy from gitflow_zoo.views.post_summary import list_post_rows

BOLD, DIM, RED, GREEN, YELLOW, CYAN = "1", "2", "31", "32", "33", "36"

STATUS_SYMBOLS = {
    "pending": ("·", DIM),
    "running": ("▸", CYAN),
    "waiting": ("◆", YELLOW),
    "done": ("✓", GREEN),
    "failed": ("✗", RED),
    "skipped": ("-", DIM),
    "cancelled": ("-", DIM),
    "in_doubt": ("?", YELLOW),
}
_RUN_STATUS_COLORS = {"completed": GREEN, "failed": RED, "running": CYAN, "cancelled": DIM}
_MAX_ROW_COUNT = 40


def colorize_text(text: str, color_code: str) -> str:
    return f"\x1b[{color_code}m{text}\x1b[0m" if text else ""


def align_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return one line for each of `rows`, with the columns aligned. Columns that are empty in every row are omitted."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True) if width).rstrip() for row in rows
    ]


def render_run_status(state: State, program: str, show_all: bool = False) -> str:
    """Render the output of `zoo status`. Unless `show_all` is true, each table has at most `_MAX_ROW_COUNT` rows."""
    limit = len(state.tasks.by_id) + len(state.workflow.artifacts) if show_all else _MAX_ROW_COUNT
    sections = (
        format_run_heading(state),
        "\n".join(_render_task_table(state, limit)),
        _format_artifact_table(state, limit),
        _format_post_table(state),
        render_next_steps(state, program),
    )
    return "\n\n".join(filter(None, sections))


def format_run_heading(state: State) -> str:
    fields = (
        colorize_text(state.run, BOLD),
        sanitize_line(state.workflow.title, 60),
        sanitize_line(format_experiment_label(state.start_event)),
        colorize_text("stopped", RED)
        if state.is_stopped or state.is_abandoned
        else colorize_text(RUN_STATUS_LABELS[state.status], _RUN_STATUS_COLORS.get(state.status, YELLOW)),
        format_cost(state.usage),
        sanitize_line(queries.get_forge_url(state, None) or ""),
    )
    return " · ".join(filter(None, fields))


def render_next_steps(state: State, program: str) -> str:
    """Render the run's blockers, with suggested command lines that start with `program`."""
    return "\n\n".join("\n".join(_render_blocker(state, blocker, program)) for blocker in list_blockers(state))


def _render_task_table(state: State, limit: int) -> Iterator[str]:
    tasks = queries.select_priority_tasks(state, limit)
    for task, row in zip(tasks, align_columns([_format_task_row(state, task) for task in tasks]), strict=True):
        yield f"  {colorize_text(*STATUS_SYMBOLS[queries.get_aggregate_status(state, task)])} {row}"
    if omitted_count := len(state.tasks.by_id) - len(tasks):
        yield colorize_text(f"  and {format_count(omitted_count, 'more task')} (--all lists them)", DIM)


def _format_task_row(state: State, task: Task) -> list[str]:
    round_number = queries.get_latest_round(state, task)
    dropped_notice = f"not kept: {format_list(task.dropped_paths, limit=3)}" if task.dropped_paths else ""
    return [
        ("  " if task.item else "") + sanitize_line(task.id),
        queries.get_display_status(state, task).replace("_", " "),
        f"round {round_number}" if round_number > 1 else "",
        format_cost(queries.get_aggregate_usage(state, task)),
        sanitize_line(queries.describe_task_note(state, task) or dropped_notice, 80),
    ]


def _format_artifact_table(state: State, limit: int) -> str:
    summaries = list(queries.summarize_artifacts(state).items())
    rows = [
        [name, summary.status, sanitize_line(format_list(summary.paths, limit=3))]
        for name, summary in summaries[:limit]
    ]
    omitted_count = len(summaries) - limit
    footer = [colorize_text(f"and {omitted_count:,} more (--all lists them)", DIM)] if omitted_count > 0 else []
    return "\n  ".join([colorize_text("Artifacts", BOLD), *align_columns(rows), *footer]) if rows else ""


def _format_post_table(state: State) -> str:
    rows = [[sanitize_line(text), sanitize_line(url)] for text, url in list_post_rows(state)]
    return "\n  ".join([colorize_text("Posts", BOLD), *align_columns(rows)]) if rows else ""


def _render_blocker(state: State, blocker: Blocker, program: str) -> Iterator[str]:
    yield colorize_text(sanitize_line(blocker.headline, 2000), BOLD)
    yield from (f"  {truncate_text(sanitize_text(detail), 2000)}".rstrip() for detail in blocker.details)
    if blocker.output_tail:
        yield from (colorize_text("  │ ", DIM) + line for line in blocker.output_tail.split("\n"))
    if url := blocker.url or blocker.log_url:
        yield "  " + colorize_text(sanitize_line(url), CYAN)
    commands = [
        (sanitize_text(command.format_for_shell(program, state.run)), command.purpose) for command in blocker.commands
    ]
    width = min(max((len(command_line) for command_line, _ in commands), default=0), 72)
    for command_line, purpose in commands:
        padding = " " * (width - len(command_line))
        yield f"  {colorize_text(command_line, CYAN)}{padding}  {colorize_text('# ' + purpose, DIM)}"
    if blocker.merge_command:
        yield colorize_text(f"  Or merge it into your own branch: {blocker.merge_command}", DIM)
    if blocker.review and not state.has_hosted_forge:
        yield from _render_git_instructions(state, blocker.review, program)


def _render_git_instructions(state: State, review: GateReview, program: str) -> Iterator[str]:
    """Yield the git commands that approve `review` by merging its branch."""
    branch = shlex.quote(sanitize_text(review.branch))
    commit_step = f"commit your work to {branch}, then " if review.is_human_submission else ""
    yield colorize_text(f"  Or with git: {commit_step}merge it into the run's branch.", DIM)
    if state.start_event.is_hook_driven:
        update_command = f"git fetch && git switch {get_main_branch(state.run)} && git pull --ff-only"
        yield colorize_text(f"  {update_command} && git merge --no-ff origin/{branch} && git push", DIM)
        return
    merge_command = f"git switch {get_main_branch(state.run)} && git merge {branch} && git switch -"
    sync_command = SuggestedCommand("resume", "sync").format_for_shell(program, state.run)
    yield colorize_text(f"  {merge_command} && {sync_command}", DIM)


def colorize_diff(diff: str) -> str:
    """Sanitise a unified `diff` and colour each line by its first character."""
    colors_by_prefix = {"+": GREEN, "-": RED, "@": CYAN, "d": BOLD}
    diff_lines = reveal_hidden_characters(diff).removesuffix("\n").split("\n")
    lines = (sanitize_text(line.removesuffix("\r")).replace("\n", "␍") for line in diff_lines)
    return "\n".join(
        colorize_text(line, colors_by_prefix[line[0]]) if line[:1] in colors_by_prefix else line for line in lines
    )
