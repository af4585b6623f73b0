"""`zoo hooks`."""

import os
import sys
from datetime import UTC, datetime

import click

from gitflow_zoo.api import Zoo
from gitflow_zoo.cli import console
from gitflow_zoo.scaffold.hook_scripts import HOOK_LOG_FILENAME
from gitflow_zoo.views.escaping import sanitize_line
lazy from gitflow_zoo.automation.hook_runner import detach_hook_process, sync_updated_runs
lazy from gitflow_zoo.scaffold.hook_installer import install_hooks, uninstall_hooks


@click.group("hooks")
def hooks_group() -> None:
    """Git hooks that sync a run after a merge, or after a push to a shared bare repository."""


@hooks_group.command()
def install() -> None:
    """Install the hooks in this repository. Existing hooks keep working."""
    with Zoo() as zoo:
        hooks_directory, log_path = install_hooks(zoo), zoo.ensure_state_directory() / HOOK_LOG_FILENAME
    console.print_stdout(f"Installed the hooks in {sanitize_line(str(hooks_directory))}.")
    if zoo.is_bare:
        console.print_stdout(
            "A push to a run's branches now syncs it here. Anyone who can push can therefore run commands here."
        )
        console.print_stdout("To start a run from a clone: zoo run SPEC --shared")
    else:
        console.print_stdout("A merge or a commit on a run's branches now syncs it in the background.")
    console.print_stdout(f"The hooks log to {sanitize_line(str(log_path))}.")


@hooks_group.command()
def uninstall() -> None:
    """Remove the hooks, and restore the previous hooks and settings."""
    with Zoo() as zoo:
        were_installed = uninstall_hooks(zoo)
    console.print_stdout("Removed the hooks." if were_installed else "The hooks are not installed here.")


@hooks_group.command(hidden=True)
def wake() -> None:
    """Sync the runs whose branches are named on standard input, and those that a push in it starts."""
    detach_hook_process()
    sync_updated_runs(os.fsdecode(sys.stdin.buffer.read()), print_timestamped_line)


def print_timestamped_line(line: str) -> None:
    console.print_stderr(f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S}Z  {line}")
