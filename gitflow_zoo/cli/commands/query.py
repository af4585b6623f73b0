"""`zoo status`, `zoo log` and `zoo transcript`."""

import click

from gitflow_zoo.api import Zoo
from gitflow_zoo.cli import console, options
from gitflow_zoo.core.events import AnyEvent
from gitflow_zoo.engine.listener import Listener
lazy from gitflow_zoo.views import terminal
lazy from gitflow_zoo.views.event_log import format_log_entry
lazy from gitflow_zoo.views.status_json import build_status_json
lazy from gitflow_zoo.views.transcript_text import format_transcript


class _FetchFailureListener(Listener):
    def notice(self, text: str) -> None:
        console.print_stderr("origin did not respond, so its runs are shown as last fetched.")


@click.command()
@options.run_argument
@options.json_option
@click.option("--all", "show_all_tasks", is_flag=True, help="List every task of a large run.")
def status(run: str, as_json: bool, show_all_tasks: bool) -> None:
    """Show a run's tasks, artifacts and cost, and what to do next.

    It changes nothing, and exits with 0 whatever it reports.
    """
    with Zoo() as zoo:
        state = zoo.read(run)
    if as_json:
        console.print_json([build_status_json(state)], indent=2)
    else:
        console.print_stdout(terminal.render_run_status(state, console.get_program_invocation(), show_all_tasks))


@click.command()
@options.run_argument
@options.json_option
@click.option("--after", type=click.IntRange(min=0), default=0, metavar="SEQ", help="Start after this event.")
@click.option("-f", "--follow", is_flag=True, help="Print new events as they arrive, until the run ends.")
def log(run: str, as_json: bool, after: int, follow: bool) -> None:
    """Show a run's events: who decided what, when, with which comments and on which inputs.

    With --json, each event is one line with `seq`, `type`, `time` and its own fields.
    """

    def print_events(events: list[AnyEvent]) -> None:
        if as_json:
            console.print_json(events)
        else:
            console.print_stdout_lines(map(format_log_entry, events))

    with Zoo() as zoo:
        if follow:
            for event in zoo.follow(run, after):
                print_events([event])
        else:
            print_events(zoo.read(run).events[after:])


@click.command()
@options.run_argument
@options.task_argument
@click.option("--round", "round_number", type=click.IntRange(min=1), metavar="N", help="Show only this round.")
@options.json_option
def transcript(run: str, task: str, round_number: int | None, as_json: bool) -> None:
    """Show each attempt at a task: the model, its prompt, replies, tool calls and results, and the cost.

    For a command that failed, it shows the output. With --json, it prints a list with one object for each attempt.
    """
    with Zoo(listener=_FetchFailureListener()) as zoo:
        transcripts = zoo.read_transcripts(run, task, round_number)
    if as_json:
        console.print_json([transcripts], indent=2)
    else:
        console.print_stdout_lines(map(format_transcript, transcripts))
