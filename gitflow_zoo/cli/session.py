"""Setup and teardown for commands that work on a run: opening the repository, and printing the final summary."""

import os
import sys
from types import TracebackType
from typing import NoReturn

from gitflow_zoo.api import Zoo
from gitflow_zoo.cli import console
from gitflow_zoo.cli.progress import ActionsProgressPrinter, ProgressPrinter
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.views import terminal
from gitflow_zoo.views.blockers import SuggestedCommand
lazy from gitflow_zoo.views.markdown.tracking_issue import render_tracking_issue_body


def open_zoo() -> Zoo:
    """Open the repository that contains the current directory, with progress printed to standard error."""
    progress_printer = ActionsProgressPrinter() if console.is_github_actions() else ProgressPrinter()

    @console.exit_stack.push
    def close_progress_printer(
        error_type: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        progress_printer.close()
        if isinstance(error, KeyboardInterrupt) and progress_printer.run_id:
            suggestion = SuggestedCommand("resume", "sync")
            if task_id := progress_printer.in_doubt_task_id:
                suggestion = SuggestedCommand("run it again", "resolve", (task_id,), "--retry")
            command_line = suggestion.format_for_shell(console.get_program_invocation(), progress_printer.run_id)
            colored_command = terminal.colorize_text(command_line, terminal.CYAN)
            kept_work = "Only work that was pushed" if console.is_github_actions() else "Finished work"
            console.print_stderr(f"\nInterrupted. {kept_work} is kept. To resume:\n  {colored_command}")

    return Zoo(listener=progress_printer)


def print_run_summary(state: State) -> None:
    """Print the run's status and next steps. In GitHub Actions, also append to the step summary."""
    heading = terminal.format_run_heading(state)
    next_steps = terminal.render_next_steps(state, console.get_program_invocation())
    console.print_stdout(f"{heading}\n\n{next_steps}")
    if console.is_github_actions() and (summary_path := os.environ.get("GITHUB_STEP_SUMMARY")):
        server_url, repository = os.environ.get("GITHUB_SERVER_URL"), os.environ.get("GITHUB_REPOSITORY")
        repository_url = f"{server_url}/{repository}" if server_url and repository else None
        with open(summary_path, "a", encoding="utf-8") as summary_file:
            summary_file.write(render_tracking_issue_body(state, repository_url) + "\n\n")


def exit_with_run_summary(state: State) -> NoReturn:
    """Flush the progress output, print the run summary, and exit with 1 if the run failed or 0 otherwise."""
    console.exit_stack.close()
    print_run_summary(state)
    sys.exit(1 if state.status == "failed" else 0)
