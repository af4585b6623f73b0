"""`zoo show`, `diff`, `edit` and `export`, which use the newest version of an artifact, under review or accepted."""

import os
import subprocess
import sys
from pathlib import Path

import click

from gitflow_zoo.cli import console, options
from gitflow_zoo.cli.session import exit_with_run_summary, open_zoo
from gitflow_zoo.core.text_sanitization import reveal_hidden_characters
from gitflow_zoo.errors import Refused
from gitflow_zoo.spec.parsing.file_content import decode_file_content
from gitflow_zoo.views import terminal
from gitflow_zoo.views.escaping import sanitize_line, sanitize_text


@click.command()
@options.run_argument
@options.artifact_argument
def show(run: str, artifact: str) -> None:
    """Print the newest version of an artifact, under review or accepted.

    A pipe or a file receives the exact bytes. Several files are concatenated, with their names on
    standard error. A denied draft is marked there too. On a terminal, control characters are shown as code points.
    """
    with open_zoo() as zoo:
        files = zoo.files(run, artifact)
        for file in files:
            if len(files) > 1:
                console.print_stderr(terminal.colorize_text(f"==> {sanitize_line(file.path)} <==", terminal.BOLD))
            if file.is_denied:
                notice = f"This draft of {sanitize_line(file.path)} was denied."
                console.print_stderr(terminal.colorize_text(notice, terminal.RED))
            _print_file_content(file.read())


def _print_file_content(content: bytes) -> None:
    """Write `content` unchanged to a pipe or a file, or as sanitized text to a terminal."""
    if not sys.stdout.isatty():
        sys.stdout.buffer.write(content)
        sys.stdout.flush()
    elif (text := decode_file_content(content).text) is None:
        console.print_stderr(f"This is a binary file of {len(content):,} bytes. Redirect it into a file with >.")
    else:
        console.print_stdout(sanitize_text(reveal_hidden_characters(text)).removesuffix("\n"))


@click.command()
@options.run_argument
@options.optional_task_argument
@click.option("--full", "is_full", is_flag=True, help="Show all that an approval would merge, reviewed or not.")
def diff(run: str, task: str | None, is_full: bool) -> None:
    """Show what changed since the last review.

    The comparison is with the last round that a person rejected or approved. If there is none, or after a
    denial, it is with the run's base. A task without a gate is compared with its previous round.
    """
    with open_zoo() as zoo:
        patch = zoo.diff(run, task, full=is_full)
    if not patch:
        console.print_stderr("Nothing changed.")
    elif sys.stdout.isatty():
        console.print_stdout(terminal.colorize_diff(patch))
    else:
        sys.stdout.buffer.write(patch.encode())


@click.command()
@options.run_argument
@options.artifact_argument
def edit(run: str, artifact: str) -> None:
    """Change an artifact in the editor that git uses, and commit the change.

    If the artifact is under review, the edit is committed to the gate's branch and still needs approval.
    If it was already accepted, the tasks that depend on it run again.
    """
    with open_zoo() as zoo:
        state = zoo.edit(run, artifact, _open_editor)
    exit_with_run_summary(state)


def _open_editor(paths: list[Path]) -> None:
    editor = subprocess.run(["git", "var", "GIT_EDITOR"], capture_output=True, check=False).stdout.strip()
    if not editor:
        raise Refused("No editor is set. Set EDITOR or git's core.editor.")
    # As in git, the setting is a shell command, and the paths are appended as its arguments.
    if exit_code := subprocess.run([b"sh", b"-c", editor + b' "$@"', editor, *paths], check=False).returncode:
        raise Refused(f"The editor ({os.fsdecode(editor)}) exited with {exit_code}, so nothing was changed.")


@click.command()
@options.run_argument
@click.argument("output_directory", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
def export(run: str, output_directory: Path) -> None:
    """Copy the newest version of every artifact into DIR, and list the files."""
    with open_zoo() as zoo:
        paths = zoo.export(run, output_directory)
    console.print_stdout_lines(sanitize_line(str(output_directory / path), 4096) for path in paths)
    if not paths:
        console.print_stderr("The run has no files yet.")
