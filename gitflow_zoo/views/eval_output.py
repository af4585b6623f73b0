"""Render the plan, the cases and the totals of `zoo eval`, for the terminal and as JSON."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import asdict

from gitflow_zoo.core.eval_report import EvalAgent, EvalCase, EvalReport, EvalResult
from gitflow_zoo.core.values import Usage
from gitflow_zoo.views.escaping import sanitize_line
from gitflow_zoo.views.formatting import format_cost, format_count, format_list, format_usd
from gitflow_zoo.views.terminal import BOLD, DIM, GREEN, RED, YELLOW, align_columns, colorize_text

MAX_NOTE_LENGTH = 600
_VERDICT_STYLES = {
    "met": ("✓ met", GREEN),
    "not_met": ("✗ not met", RED),
    "error": ("? error", YELLOW),
    "not_run": ("- not run", DIM),
}
_STOP_MESSAGES = {
    "budget": "The budget does not cover them. Raise --budget to run more.",
    "errors": "The evaluation stopped after repeated errors. Fix their cause, and run it again.",
    "interrupted": "The evaluation was interrupted.",
}


def render_eval_plan(report: EvalReport) -> Iterator[str]:
    """Yield the lines that precede the first model call."""
    for reason, count in Counter(skipped.reason for skipped in report.skipped).items():
        run_ids = list(dict.fromkeys(skipped.run for skipped in report.skipped if skipped.reason == reason))
        yield sanitize_line(f"Skipped {format_count(count, 'rejection')} in {format_list(run_ids)}: {reason}", 600)
    if not report.cases:
        yield f"No run of {sanitize_line(report.spec)} has a rejection of {report.stage} that can be replayed."
        return
    run_count = len({case.run for case in report.cases})
    yield (
        f"{format_count(len(report.cases), 'case')} from {format_count(run_count, 'run')}. "
        f"Drafts by {format_list([_format_agent(agent) for agent in report.agents])}; "
        f"verdicts by {_format_agent(report.judge)}."
    )
    estimate = format_usd(report.estimated_usd)
    if not report.is_estimate_complete:
        estimate = f"{estimate} or more" if report.estimated_usd else "unknown"
        estimate += ", because a price or a past draft's token count is missing"
    shortfall = ", so not every case may run" if report.estimated_usd > report.budget_usd else ""
    yield f"Estimated cost: {estimate}. Budget: {format_usd(report.budget_usd)}{shortfall}."


def render_eval_case(case: EvalCase) -> Iterator[str]:
    """Yield the lines of `case`. Only its heading starts in the first column, and each text is one line."""
    yield ""
    yield colorize_text(_format_case_title(case), BOLD)
    for note in case.notes:
        source = (note.by or "a reviewer") + (f" on {note.location}" if note.location else "")
        yield f"  {sanitize_line(source)}: {sanitize_line(note.text, MAX_NOTE_LENGTH)}"
    if case.has_started:
        yield from _render_results(case.results)


def _render_results(results: tuple[EvalResult, ...]) -> Iterator[str]:
    rows = [(sanitize_line(result.agent), _format_verdict(result), _format_usage(result.usage)) for result in results]
    for result, line in zip(results, align_columns(rows), strict=True):
        yield f"  → {line}"
        if result.reason:
            yield f"      {sanitize_line(result.reason, MAX_NOTE_LENGTH)}"


def render_eval_totals(report: EvalReport) -> Iterator[str]:
    """Yield a table with a column for each agent. With two agents, it lists the cases on which they differ."""
    totals = report.totals
    if not report.cases:
        return
    if any(case.has_started for case in report.cases):
        rows = [
            ("", *(sanitize_line(total.agent) for total in totals)),
            *(
                (_format_case_title(case), *(_VERDICT_STYLES[result.verdict][0] for result in case.results))
                for case in report.cases
                if len({result.verdict for result in case.results}) > 1
            ),
            ("met", *(f"{total.met:,} of {total.met + total.not_met:,}" for total in totals)),
            *([("errors", *(f"{total.error:,}" for total in totals))] if any(total.error for total in totals) else []),
            ("cost", *(_format_usage(total.usage) for total in totals)),
        ]
        yield from ("", *align_columns(rows), "")
        yield f"The verdicts are model-labelled: {_format_agent(report.judge)} gave them, and no person checked them."
    if report.stop_reason:
        unfinished_count = sum(any(result.verdict == "not_run" for result in case.results) for case in report.cases)
        yield f"Not finished: {unfinished_count:,} of {len(report.cases):,}. {_STOP_MESSAGES[report.stop_reason]}"


def build_eval_json(report: EvalReport) -> dict[str, Any]:
    document: dict[str, Any] = msgspec.to_builtins(report)
    for case, case_document in zip(report.cases, document["cases"], strict=True):
        for result, result_document in zip(case.results, case_document["results"], strict=True):
            result_document |= {"draft_usage": asdict(result.draft_usage), "judge_usage": asdict(result.judge_usage)}
            result_document["cost_usd"] = result.usage.usd
    totals = [asdict(total) | {"usage": asdict(total.usage), "cost_usd": total.usage.usd} for total in report.totals]
    return document | {"totals": totals, "cost_usd": report.usage.usd}


def _format_case_title(case: EvalCase) -> str:
    return sanitize_line(f"{case.run} · {case.task} · round {case.round}")


def _format_agent(agent: EvalAgent) -> str:
    return sanitize_line(f"{agent.name} ({agent.model})" if agent.model else agent.name)


def _format_verdict(result: EvalResult) -> str:
    return colorize_text(*_VERDICT_STYLES[result.verdict])


def _format_usage(usage: Usage) -> str:
    return format_cost(usage) or "no reported cost"
