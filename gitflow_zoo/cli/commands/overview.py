"""`zoo list` and `zoo stats`."""

from datetime import UTC

import click

from gitflow_zoo.api import Zoo
from gitflow_zoo.cli import console, options
from gitflow_zoo.engine.listener import Listener
from gitflow_zoo.views.escaping import sanitize_line
lazy from gitflow_zoo.spec.parsing.durations import parse_duration
lazy from gitflow_zoo.views.formatting import format_usd
lazy from gitflow_zoo.views.overview_tables import format_waits, render_statistics_table, render_table

FETCH_TIMEOUT_SECONDS = 10

_fetch_option = click.option(
    "--fetch/--no-fetch", default=None, help="Always fetch from origin, however long it takes; or never."
)


class _NoticePrinter(Listener):
    def notice(self, text: str) -> None:
        console.print_stderr(sanitize_line(text, 500))


def _fetch_runs(zoo: Zoo, fetch: bool | None) -> None:
    """Fetch the runs of origin if `fetch` is true or, if it is None, if origin is likely to have any.

    That is the case if runs were fetched from it before, if zoo's workflows are installed, or if there are no local
    runs.
    """
    if fetch is False or not zoo.has_origin:
        return
    if fetch is None:
        if not (zoo.has_fetched_runs() or any(zoo.root.glob(".github/workflows/zoo-*")) or not zoo.has_local_runs()):
            return
        zoo.set_remote_timeout(FETCH_TIMEOUT_SECONDS)
    zoo.fetch_branches("zoo/*", required=False)


@click.command("list")
@click.option("--waiting", is_flag=True, help="Only runs that wait for a person, including unmerged results.")
@click.option("--mine", is_flag=True, help="Only runs that wait for you.")
@options.json_option
@_fetch_option
def list_(waiting: bool, mine: bool, as_json: bool, fetch: bool | None) -> None:
    """List the runs, newest first, with their cost and what they wait for.

    If origin may have runs, they are fetched first. If it does not respond, those last fetched are listed.
    """
    with Zoo(listener=_NoticePrinter()) as zoo:
        _fetch_runs(zoo, fetch)
        runs = zoo.list_runs(waiting=waiting, mine=mine)
    if as_json:
        console.print_json([runs], indent=2)
    elif runs:
        rows = [
            [
                sanitize_line(run.id),
                sanitize_line(run.spec),
                sanitize_line(run.status),
                f"{run.updated.astimezone(UTC):%Y-%m-%d %H:%M}Z",
                format_usd(run.cost_usd) if run.cost_usd else "-",
                format_waits(run.waiting_for),
            ]
            for run in runs
        ]
        console.print_stdout_lines(render_table(["RUN", "SPEC", "STATUS", "UPDATED", "COST", "WAITING FOR"], rows))
    elif waiting or mine:
        console.print_stderr(f"No run is waiting for {'you' if mine else 'a person'}.")
    else:
        console.print_stderr(f"There are no runs yet. To start one: {console.get_program_invocation()} run SPEC")


@click.command()
@click.option("--since", metavar="DURATION", help="Only runs that started within this time, such as 30d.")
@options.json_option
@_fetch_option
def stats(since: str | None, as_json: bool, fetch: bool | None) -> None:
    """Show runs, rounds, first-round approvals, time waited at gates and cost, by spec, stage and model.

    Forks and runs with fixtures are not counted. Runs are fetched as for `zoo list`.
    """
    since_seconds = None if since is None else parse_duration(since)
    with Zoo(listener=_NoticePrinter()) as zoo:
        _fetch_runs(zoo, fetch)
        statistics = zoo.compute_statistics(since_seconds=since_seconds)
    if as_json:
        console.print_json([statistics], indent=2)
    elif statistics.specs:
        console.print_stdout_lines(render_statistics_table(statistics))
    else:
        console.print_stderr(f"No run to count has started in the last {since}." if since else "No run to count.")
