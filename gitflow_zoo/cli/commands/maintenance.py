"""`zoo verify` and `zoo gc`."""

import sys

import click

from gitflow_zoo.cli import console, options
from gitflow_zoo.cli.session import open_zoo
from gitflow_zoo.views.escaping import sanitize_line, sanitize_text
lazy from gitflow_zoo.spec.parsing.durations import parse_duration


@click.command()
@options.run_argument
def verify(run: str) -> None:
    """Audit a run: its ledger must be intact, its branches and its result match it, and the forge confirm each vote.

    It exits with 1 if it finds a problem.
    """
    with open_zoo() as zoo:
        problems = zoo.verify(run)
    lines = problems or [f"{run}: the ledger, the branches and the approvals agree."]
    console.print_stdout_lines(map(sanitize_text, lines))
    sys.exit(1 if problems else 0)


@click.command()
@click.option("--older-than", metavar="DURATION", help="Also remove whole runs that ended this long ago, such as 30d.")
@click.option("--dry-run", is_flag=True, help="Only list what would be removed.")
@click.option("--force", is_flag=True, help="Also remove old runs whose result has not been merged.")
def gc(older_than: str | None, dry_run: bool, force: bool) -> None:
    """Remove the branches of finished gates, and list them. The ledger keeps their content.

    A run whose delivery is open or conflicted is kept, however old it is.
    """
    min_age_seconds = None if older_than is None else parse_duration(older_than)
    with open_zoo() as zoo:
        removed_branches = zoo.gc(older_than=min_age_seconds, dry_run=dry_run, force=force)
    console.print_stdout_lines(map(sanitize_line, removed_branches))
    verb = "Would remove" if dry_run else "Removed"
    console.print_stderr(f"{verb} {len(removed_branches):,}." if removed_branches else "No branch to remove.")
