"""The `--upload-files` option, and the question that replaces it on a terminal."""

import sys
from collections.abc import Callable
from contextlib import suppress
lazy import termios

import click

from gitflow_zoo.cli import console
from gitflow_zoo.errors import UntrackedUploadError

upload_files_option = click.option(
    "--upload-files", is_flag=True, help="Allow `file` params that Git does not track to be pushed to origin."
)


def call_with_upload_consent[T](operation: Callable[..., T], upload_files: bool) -> T:
    """Call `operation` with the keyword `upload_files`. If it needs consent, ask on a terminal and call it again."""
    try:
        return operation(upload_files=upload_files)
    except UntrackedUploadError as error:
        if not (sys.stdin.isatty() and sys.stderr.isatty() and _confirm_upload(error.description)):
            raise
    return operation(upload_files=True)


def _confirm_upload(description: str) -> bool:
    # Discard type-ahead, which cannot be an answer to this question.
    termios.tcflush(sys.stdin, termios.TCIFLUSH)
    with suppress(click.Abort):
        return click.confirm(f"{console.format_cli_message(description)} Upload?", err=True)
    return False
