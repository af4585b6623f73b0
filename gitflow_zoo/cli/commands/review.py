"""`zoo approve`, `reject`, `deny`, `answer` and `submit`."""

import os
import re
from pathlib import Path

import click
from msgspec.structs import replace

from gitflow_zoo.cli import options
from gitflow_zoo.cli.session import exit_with_run_summary, open_zoo
from gitflow_zoo.core.values import Note


def _parse_line_comments(ctx: click.Context, param: click.Parameter, comments: tuple[str, ...]) -> list[Note]:
    return [_parse_line_comment(comment) for comment in comments]


def _parse_line_comment(comment: str) -> Note:
    match = re.fullmatch(r"(.+?):([0-9]{1,9})(?:-([0-9]{1,9}))?:\s*(\S.*)", comment, re.DOTALL)
    if not match:
        raise click.BadParameter(f"{comment[:80]!r} is not PATH:LINE:TEXT. For example: 'notes.md:12-14:too vague'.")
    first_line, last_line = int(match[2]), int(match[3] or match[2])
    if not 1 <= first_line <= last_line:
        raise click.BadParameter(f"{comment[:80]!r} has an invalid line range. Count from 1, and put the lower first.")
    return Note(text=match[4], path=match[1], line=last_line, start_line=first_line if first_line < last_line else None)


def _resolve_note_path(note: Note, root: Path) -> Note:
    """Return `note` with its path relative to `root`.

    As in git's `REVISION:PATH`, a path that starts with `./` or `../` is resolved from the current directory, and any
    other relative path from `root`.
    """
    path = note.path or ""
    base_directory = os.curdir if path.startswith(("./", "../")) else root
    return replace(note, path=os.path.relpath(os.path.join(base_directory, path), root))


@click.command()
@options.run_argument
@options.optional_task_argument
@options.add_message_options("A comment for the record.")
@click.option(
    "--all", "all_items", is_flag=True, help="Approve every open gate that you may, of the run or of the stage TASK."
)
def approve(run: str, task: str | None, message: tuple[str, ...], file: str | None, all_items: bool) -> None:
    """Accept the work at a gate, edits included, and continue the run.

    With a single gate waiting, TASK is optional. --all says which gates it did not approve, and never approves one
    that opens as a result.
    """
    with open_zoo() as zoo:
        state = zoo.act(run, "approve", task=task, text=options.read_message_text(message, file), all_items=all_items)
    exit_with_run_summary(state)


@click.command()
@options.run_argument
@options.optional_task_argument
@options.add_message_options("What to change.")
@click.option(
    "-c",
    "--comment",
    "comments",
    multiple=True,
    metavar="PATH:LINE[-LINE]:TEXT",
    callback=_parse_line_comments,
    help="A note on lines of a file. PATH is from the repository root unless it starts with ./ or ../. Repeatable.",
)
def reject(run: str, task: str | None, message: tuple[str, ...], file: str | None, comments: list[Note]) -> None:
    """Have the work at a gate redone with your notes. It comes back to the same gate.

    With a single gate waiting, TASK is optional. Naming one item of a `foreach` redoes that item alone.

    On a completed run this rejects its result. Each line comment goes to the task that wrote the file, and the other
    notes to TASK or else to the last task that wrote delivered files.
    """
    with open_zoo() as zoo:
        comments = [_resolve_note_path(note, zoo.root) for note in comments]
        text = options.read_message_text(message, file, allow_empty=False)
        state = zoo.act(run, "reject", task=task, text=text, comments=comments)
    exit_with_run_summary(state)


@click.command()
@options.run_argument
@options.optional_task_argument
@options.add_message_options("The reason.")
def deny(run: str, task: str | None, message: tuple[str, ...], file: str | None) -> None:
    """Stop the work at a gate. The run fails, unless the gate's `on_deny` says otherwise.

    With a single gate waiting, TASK is optional.
    """
    with open_zoo() as zoo:
        state = zoo.act(run, "deny", task=task, text=options.read_message_text(message, file))
    exit_with_run_summary(state)


@click.command()
@options.run_argument
@options.optional_task_argument
@options.add_message_options("The answer.")
def answer(run: str, task: str | None, message: tuple[str, ...], file: str | None) -> None:
    """Answer an agent's question. Its task continues from its draft, in the same round.

    With a single open question, TASK is optional.
    """
    if not (message or file):
        raise click.UsageError("Give the answer with -m TEXT or -F FILE.")
    with open_zoo() as zoo:
        state = zoo.act(run, "answer", task=task, text=options.read_message_text(message, file))
    exit_with_run_summary(state)


@click.command()
@options.run_argument
@options.task_argument
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
def submit(run: str, task: str, files: tuple[Path, ...]) -> None:
    """Submit the outputs of a human stage, and continue the run."""
    with open_zoo() as zoo:
        state = zoo.submit(run, task, files)
    exit_with_run_summary(state)
