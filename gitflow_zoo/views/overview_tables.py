"""Render the tables of `zoo list` and `zoo stats`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from gitflow_zoo.core.overview.statistics import Statistics, StatisticsRow
from gitflow_zoo.core.overview.waits import Wait, WaitKind
from gitflow_zoo.views import terminal
from gitflow_zoo.views.escaping import sanitize_line
from gitflow_zoo.views.formatting import format_duration, format_list, format_usd

_WAIT_LABELS: dict[WaitKind, str] = {
    "review": "review of",
    "submission": "work on",
    "question": "answer to",
    "in_doubt": "outcome of",
    "paused": "continue",
    "stalled": "fix for",
    "stopped": "zoo sync to resume it",
    "delivery": "merge of the result",
}
STATISTICS_HEADER = ("SPEC, STAGE, MODEL", "RUNS", "ROUNDS", "REUSED", "APPROVED IN FIRST ROUND", "WAITED", "COST")


def format_waits(waits: Sequence[Wait]) -> str:
    """Describe the first of `waits`, and count the others."""
    if not waits:
        return ""
    wait = waits[0]
    people_clause = f"by {format_list(wait.people, 'or', limit=3)}" if wait.people else ""
    text = sanitize_line(" ".join(filter(None, (_WAIT_LABELS[wait.kind], wait.task, people_clause))), 120)
    return f"{text} (+{len(waits) - 1:,} more)" if len(waits) > 1 else text


def render_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    header_line, *lines = terminal.align_columns([header, *rows])
    return [terminal.colorize_text(header_line, terminal.DIM), *lines]


def render_statistics_table(statistics: Statistics) -> list[str]:
    return render_table(STATISTICS_HEADER, format_statistics_rows(statistics))


def format_statistics_rows(statistics: Statistics) -> list[list[str]]:
    """Return the cells of a table in which each spec is followed by its stages, and each stage by its models."""
    rows_by_parent: dict[tuple[str, str | None], list[StatisticsRow]] = defaultdict(list)
    for row in (*statistics.stages, *statistics.models):
        rows_by_parent[row.spec, row.stage if row.model else None].append(row)

    def iter_table_rows() -> Iterator[list[str]]:
        for spec_row in statistics.specs:
            yield _format_statistics_row(spec_row, depth=0)
            for stage_row in rows_by_parent[spec_row.spec, None]:
                yield _format_statistics_row(stage_row, depth=1)
                yield from (_format_statistics_row(row, 2) for row in rows_by_parent[stage_row.spec, stage_row.stage])

    return list(iter_table_rows())


def _format_statistics_row(row: StatisticsRow, depth: int) -> list[str]:
    approval_count, reviewed_count = row.first_round_approvals, row.reviewed
    costs = [format_usd(row.cost_usd)] if row.cost_usd else []
    costs += [f"{row.unpriced_tokens:,} tokens with no known price"] if row.unpriced_tokens else []
    return [
        "  " * depth + sanitize_line(row.model or row.stage or row.spec, 60),
        f"{row.runs:,}",
        f"{row.rounds:,}",
        f"{row.reused:,}" if row.reused else "-",
        f"{approval_count:,} of {reviewed_count:,} ({approval_count / reviewed_count:.0%})" if reviewed_count else "-",
        format_duration(row.waited_seconds) if row.waited_seconds else "-",
        " and ".join(costs) or "-",
    ]
