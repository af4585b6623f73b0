"""Render a run's tracking issue, whose body is also the GitHub Actions step summary."""

from collections.abc import Iterator

from gitflow_zoo.core.branch_names import get_ledger_branch
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.core.state.task_graph import Task
from gitflow_zoo.views import escaping, mermaid, queries
from gitflow_zoo.views.blockers import Blocker, list_blockers
from gitflow_zoo.views.formatting import RUN_STATUS_LABELS, format_cost, format_timestamp, format_usd
from gitflow_zoo.views.markdown import elements
from gitflow_zoo.views.markdown.supersession_comments import describe_superseding_push
from gitflow_zoo.views.post_summary import MAX_LISTED_POST_COUNT, list_post_rows

MAX_ROW_COUNT = 60
STOP_SYMBOL = "🛑"
_STATUS_EMOJI = {
    "pending": "⚪",
    "created": "⏸️",
    "running": "🔵",
    "waiting": "🟡",
    "waiting_gate": "🟡",
    "in_doubt": "🟠",
    "done": "✅",
    "completed": "✅",
    "failed": "❌",
    "skipped": "➖",
    "cancelled": "⛔",
}


def format_tracking_issue_title(state: State) -> str:
    return escaping.escape_title(f"{escaping.sanitize_line(state.workflow.title, 100)} (run {state.run})", 240)


def render_tracking_issue_body(state: State, repository_url: str | None) -> str:
    ledger_url = elements.build_path_url(repository_url, get_ledger_branch(state.run), "./")
    symbol, label = (
        (STOP_SYMBOL, "stopped") if state.is_stopped else (_STATUS_EMOJI[state.status], RUN_STATUS_LABELS[state.status])
    )
    blocks = [
        f"{symbol} **{escaping.escape_markdown(state.workflow.title, 100)}**, "
        f"run {escaping.format_code_span(state.run)}: **{label}**.",
        escaping.escape_markdown(state.workflow.description, 500),
        "### Next step",
        *(format_blocker_markdown(state, blocker) for blocker in list_blockers(state)),
        elements.format_section("Tasks", mermaid.format_mermaid_block(mermaid.render_run_diagram(state, 40))),
        _format_task_table(state),
        elements.format_section("Posts", _format_post_list(state)),
        elements.format_section("Artifacts", _format_artifact_table(state, repository_url)),
        format_metadata_section(state, repository_url),
    ]
    history_url = ledger_url and ledger_url.replace(f"{repository_url}/tree/", f"{repository_url}/commits/", 1)
    return elements.join_blocks_within_limit(blocks, history_url)


def format_blocker_markdown(state: State, blocker: Blocker) -> str:
    return format_blocker_for_run(state.run, blocker, state.has_hosted_forge)


def format_blocker_for_run(run_id: str, blocker: Blocker, has_hosted_forge: bool) -> str:
    """Format `blocker` as Markdown. If it has a pull request, a link to that replaces the suggested commands."""
    blocks = [escaping.escape_markdown_with_code(blocker.headline, 1000)]
    if blocker.url:
        blocks[0] += f" **{elements.format_link('Open the pull request', blocker.url)}**."
    if blocker.details and not (blocker.review and blocker.url):
        blocks.append(escaping.format_block_quote("\n".join(blocker.details), 3000))
    if blocker.output_tail:
        blocks.append(escaping.format_code_block(blocker.output_tail))
    if blocker.log_url:
        blocks.append(elements.format_link("Open the job's log", blocker.log_url))
    command_rows = []
    for command in () if blocker.url else blocker.commands:
        comment = command.comment_text if has_hosted_forge else None
        instruction = (
            f"comment {format_copyable_command(comment)}"
            if comment
            else format_copyable_command(command.format_for_shell("zoo", run_id))
        )
        command_rows.append(
            f"{escaping.escape_markdown(command.purpose[0].upper() + command.purpose[1:])}: {instruction}"
        )
    return "\n\n".join(filter(None, [*blocks, elements.format_bullet_list(command_rows)]))


def format_copyable_command(command: str) -> str:
    """Format `command` as a code span without word joiners, so that users can copy it.

    Task and run ids need no escaping. A command that could break out of the span is escaped as usual.
    """
    if set(command) & set("`<\n"):
        return escaping.format_code_span(command, 1000)
    return f"`{escaping.sanitize_text(command)}`"


def _format_task_table(state: State) -> str:
    tasks = queries.select_priority_tasks(state, MAX_ROW_COUNT)
    rows = [_format_task_row(state, task) for task in tasks]
    table = elements.format_markdown_table(["Task", "Status", "Round", "Cost", "Note"], rows)
    omitted_count = len(state.tasks.by_id) - len(tasks)
    return table + (
        f"\n\nAnd {omitted_count:,} more: `zoo status {state.run} --all` lists them." if omitted_count else ""
    )


def _format_task_row(state: State, task: Task) -> list[str]:
    status, review = queries.get_aggregate_status(state, task), queries.find_open_review(state, task)
    url = queries.get_forge_url(state, review.branch) if review else None
    return [
        escaping.format_code_span(task.id),
        f"{_STATUS_EMOJI[status]} {elements.format_link(status.replace('_', ' '), url)}",
        str(queries.get_latest_round(state, task) or ""),
        format_cost(queries.get_aggregate_usage(state, task)),
        escaping.escape_markdown(queries.describe_task_note(state, task), 150),
    ]


def _format_post_list(state: State) -> str:
    rows = [elements.format_link(escaping.escape_markdown(text), url) for text, url in list_post_rows(state)]
    return elements.format_bullet_list(rows, MAX_LISTED_POST_COUNT + 1)


def _format_artifact_table(state: State, repository_url: str | None) -> str:
    review_heads = {
        path: review.head
        for review in state.gates.values()
        for path in queries.list_output_paths(submission.outputs for submission in review.submissions.values())
    }
    rows = []
    for name, artifact in list(queries.summarize_artifacts(state).items())[:MAX_ROW_COUNT]:
        links = [
            elements.format_file_link(
                repository_url, review_heads.get(path) or _get_published_commit(state, path), path
            )
            for path in artifact.paths[:3]
        ]
        omitted_notice = f" and {len(artifact.paths) - 3:,} more" if len(artifact.paths) > 3 else ""
        rows.append([escaping.format_code_span(name), artifact.status, ", ".join(links) + omitted_notice])
    return elements.format_markdown_table(["Artifact", "Status", "Files"], rows)


def _get_published_commit(state: State, path: str) -> str | None:
    """Return the head of the run's main branch if `path` has an accepted version there, or else None."""
    return state.main_head if state.artifact_index.get_visible_entry(path, state.tasks) else None


def format_metadata_section(state: State, repository_url: str | None) -> str:
    rows = list(_render_run_metadata(state, repository_url))
    return elements.format_section("About this run", elements.format_bullet_list(rows))


def _render_run_metadata(state: State, repository_url: str | None) -> Iterator[str]:
    start_event, base_link = state.start_event, elements.format_base_commit_link(state, repository_url)
    trigger_clause = {"schedule": " on a schedule", "issue": " from an issue"}.get(start_event.trigger, "")
    actor_clause = f" by {escaping.escape_markdown(start_event.by)}" if start_event.by else ""
    base_clause = "and is now based on" if state.base_moves else "from"
    yield f"Started{trigger_clause}{actor_clause} on {format_timestamp(start_event.time)}, {base_clause} {base_link}."
    yield from (describe_superseding_push(push, repository_url) for push in state.supersession.applied_pushes[-1:])
    yield f"Cost: {format_cost(state.usage) or 'none so far'}. Budget: {format_usd(state.budget.usd)}."
    yield from elements.format_run_params(state)
