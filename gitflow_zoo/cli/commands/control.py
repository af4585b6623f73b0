"""`zoo sync`, `continue`, `rerun`, `update`, `resolve` and `cancel`."""

import sys
from functools import partial

import click

from gitflow_zoo.api import Zoo
from gitflow_zoo.cli import completion, console, options
from gitflow_zoo.cli.session import exit_with_run_summary, open_zoo, print_run_summary
from gitflow_zoo.cli.upload_consent import call_with_upload_consent, upload_files_option
from gitflow_zoo.views.formatting import format_count


@click.command()
@click.argument("run", required=False, shell_complete=completion.complete_run_ids)
def sync(run: str | None) -> None:
    """Poll the forge and do a run's pending work. It is safe at any time, and resumes after a crash.

    Without RUN it syncs every run that is unfinished or whose delivery is open, and skips those with nothing to do. An
    error in one run does not stop the others.
    """
    with open_zoo() as zoo:
        if run is None:
            sys.exit(_sync_all_runs(zoo))
        state = zoo.sync(run)
    exit_with_run_summary(state)


def _sync_all_runs(zoo: Zoo) -> int:
    """Sync the runs that have work, print their summaries and the number of others, and return the exit code."""
    exit_code = run_count = idle_count = 0
    for outcome in zoo.sync_all():
        run_count += 1
        if outcome.error:
            console.print_error(outcome.error, outcome.run)
            exit_code = 2
        elif outcome.state:
            print_run_summary(outcome.state)
            console.print_stdout("")
            exit_code = max(exit_code, int(outcome.state.status == "failed"))
        else:
            idle_count += 1
    program = console.get_program_invocation()
    if idle_count:
        idle_runs = format_count(idle_count, "waiting run")
        console.print_stderr(f"Nothing to do for {idle_runs}. To list them: {program} list --waiting")
    elif not run_count:
        console.print_stderr(f"No run is unfinished. To see them all: {program} list")
    return exit_code


@click.command("continue")
@options.run_argument
@options.create_budget_option("The run's total spending limit, including what it has already spent.")
def continue_(run: str, budget: float | None) -> None:
    """Resume a run that is paused by its step pace, its budget or an agent's turn limit."""
    with open_zoo() as zoo:
        state = zoo.act(run, "continue", budget=budget)
    exit_with_run_summary(state)


@click.command()
@options.run_argument
@options.task_argument
@options.add_message_options("Notes for the task.")
@click.option(
    "--spec", metavar="SPEC", shell_complete=completion.complete_spec_names, help="Continue with this corrected spec."
)
@options.params_option
@click.option("--base", metavar="REF", help="Move the run onto this commit first, as `zoo update` does.")
@upload_files_option
def rerun(
    run: str,
    task: str,
    message: tuple[str, ...],
    file: str | None,
    spec: str | None,
    params: dict[str, str],
    base: str | None,
    upload_files: bool,
) -> None:
    """Run a failed or finished task again, along with the work that this affects.

    Tasks whose definition and inputs stay the same keep their results and approvals.
    """
    with open_zoo() as zoo:
        text = options.read_message_text(message, file)
        send_rerun = partial(zoo.act, run, "rerun", task=task, text=text, spec=spec, params=params, base=base)
        state = call_with_upload_consent(send_rerun, upload_files)
    exit_with_run_summary(state)


@click.command()
@options.run_argument
def update(run: str) -> None:
    """Move a run onto the current tip of its base branch, also while its delivery is open.

    Work that merges cleanly keeps its approval, and only checks run again. A conflict goes to the task that wrote the
    file, and then to its gate.
    """
    with open_zoo() as zoo:
        state = zoo.act(run, "update")
    exit_with_run_summary(state)


@click.command()
@options.run_argument
@options.task_argument
@click.option("--done", is_flag=True, help="The task completed: continue the run.")
@click.option("--retry", is_flag=True, help="The task did not complete: run it again.")
@click.option("--fail", is_flag=True, help="Mark the task as failed.")
def resolve(run: str, task: str, done: bool, retry: bool, fail: bool) -> None:
    """Record the outcome of a task in doubt after a crash, once you know whether it took effect."""
    if done + retry + fail != 1:
        raise click.UsageError("Give exactly one of --done, --retry and --fail.")
    with open_zoo() as zoo:
        state = zoo.act(run, "resolve", task=task, outcome="done" if done else "retry" if retry else "fail")
    exit_with_run_summary(state)


@click.command()
@options.run_argument
@options.add_message_options("The reason.")
def cancel(run: str, message: tuple[str, ...], file: str | None) -> None:
    """Stop a run's processes and close its gates."""
    with open_zoo() as zoo:
        state = zoo.act(run, "cancel", text=options.read_message_text(message, file))
    exit_with_run_summary(state)
