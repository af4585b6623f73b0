"""`zoo eval`."""

import sys

import click

from gitflow_zoo.cli import console, options
from gitflow_zoo.cli.session import open_zoo
from gitflow_zoo.core.eval_report import EvalCase, EvalReport
from gitflow_zoo.views.eval_output import build_eval_json, render_eval_case, render_eval_plan, render_eval_totals


@click.command("eval")
@options.spec_argument
@click.argument("stage")
@options.agent_overrides_option
@click.option("--judge", metavar="AGENT", help="The judge. Default: the gate's approving agent, or else the stage's.")
@click.option("--limit", type=click.IntRange(min=1), metavar="N", help="Take only N cases, from the latest runs.")
@options.create_budget_option("The limit for all drafts and verdicts. Default: the spec's budget.")
@click.option("--dry-run", is_flag=True, help="Only list the cases and estimate their cost.")
@options.json_option
def eval_command(
    spec: str,
    stage: str,
    agent_overrides: dict[str, str],
    judge: str | None,
    limit: int | None,
    budget: float | None,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Test the current prompt for STAGE on every draft that reviewers have rejected.

    The stage writes each first draft again, from the past run's inputs and without the notes. A model then judges
    whether it meets the notes. With --agent, that agent is compared with the configured one. No run is changed.

    It exits with 1 if there are cases and none gets a verdict.
    """

    def print_plan(report: EvalReport) -> None:
        for line in render_eval_plan(report):
            console.print_stderr(line)

    def print_case(case: EvalCase) -> None:
        if not as_json:
            console.print_stdout_lines(render_eval_case(case))

    with open_zoo() as zoo:
        report = zoo.evaluate(
            spec,
            stage,
            agents=agent_overrides,
            judge=judge,
            limit=limit,
            budget=budget,
            dry_run=dry_run,
            on_plan=print_plan,
            on_case=print_case,
        )
    if as_json:
        console.print_json([build_eval_json(report)], indent=2)
    elif dry_run:
        console.print_stdout_lines(line for case in report.cases for line in render_eval_case(case))
    else:
        console.print_stdout_lines(render_eval_totals(report))
    if report.stop_reason == "interrupted":
        raise KeyboardInterrupt
    has_verdict = any(total.met or total.not_met for total in report.totals)
    sys.exit(1 if report.cases and not (dry_run or has_verdict) else 0)
