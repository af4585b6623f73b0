"""Console output: results go to standard output, and everything else to standard error."""

import io
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TextIO

lazy from msgspec import json

from gitflow_zoo.core.actions_detection import is_actions_job
from gitflow_zoo.errors import format_os_error
from gitflow_zoo.views.escaping import (
    escape_json_output,
    escape_workflow_commands,
    format_workflow_command,
    sanitize_text,
)

exit_stack = ExitStack()
"""Callbacks that flush pending output before a command prints its summary or error."""

_ANSI_COLOR_PATTERN = re.compile(r"\x1b\[\d+m")


@contextmanager
def configure_standard_streams() -> Iterator[None]:
    """Make the standard streams usable in any locale, and replace closed ones with the null device.

    Standard output is flushed on exit, so that a write error is raised while it can still be reported.
    """
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), "r+"))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        yield
    finally:
        try:
            sys.stdout.flush()
        except OSError:
            _redirect_to_devnull(sys.stdout)
            raise


def _redirect_to_devnull(stream: TextIO) -> None:
    """Discard further output to `stream`. Python flushes it at exit, and would report the same write error again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def is_github_actions() -> bool:
    return is_actions_job(os.environ)


def get_program_invocation() -> str:
    """Return the shell command that runs this program, such as `zoo` or `python -m gitflow_zoo`."""
    if os.path.basename(sys.argv[0]) == "zoo":
        return _format_executable(sys.argv[0], os.path.realpath)
    # Do not resolve symlinks: the interpreters of different virtual environments link to the same file.
    return f"{_format_executable(sys.executable, os.path.abspath)} -m gitflow_zoo"


def _format_executable(executable: str, resolve_path: Callable[[str], str]) -> str:
    """Return `executable` quoted for a shell: its base name if PATH resolves to it, and otherwise its path."""
    name = os.path.basename(executable)
    candidates = (os.path.join(directory, name) for directory in os.get_exec_path())
    first_match = next((path for path in candidates if os.path.isfile(path) and os.access(path, os.X_OK)), None)
    is_same_file = first_match and resolve_path(first_match) == resolve_path(executable)
    # `uv run` extends PATH for this process only, not for the user's shell.
    is_on_path = is_same_file and "UV_RUN_RECURSION_DEPTH" not in os.environ
    return shlex.quote(name if is_on_path else _shorten_path(executable))


def _shorten_path(path: str) -> str:
    """Return `path` relative to the current directory if it is inside it, in a form that bypasses PATH lookup."""
    try:
        short_path = path.removeprefix(os.getcwd() + os.sep)
    except FileNotFoundError:
        return path
    return short_path if os.sep in short_path else os.path.join(os.curdir, short_path)


def format_display_path(path: os.PathLike[str], root: os.PathLike[str]) -> str:
    """Return `path` relative to the current directory, or unchanged if it is outside `root`.

    In GitHub Actions it is relative to `root` instead, as annotations require.
    """
    relative_path = os.path.relpath(path, root if is_github_actions() else os.curdir)
    return os.fspath(path) if os.path.relpath(path, root).startswith(os.pardir + os.sep) else relative_path


def print_stdout(text: str) -> None:
    """Print `text`, which the caller must have sanitized, to standard output."""
    print_stdout_lines([text])


def print_stdout_lines(lines: Iterable[str]) -> None:
    sys.stdout.write(_adapt_to_stream("".join(line + "\n" for line in lines), sys.stdout))
    sys.stdout.flush()


def print_json(values: Iterable[object], indent: int = 0) -> None:
    """Print each of `values` as a JSON document, one per line if `indent` is 0."""
    documents = (json.format(json.encode(value), indent=indent) if indent else json.encode(value) for value in values)
    text = b"".join(document + b"\n" for document in documents).decode()
    sys.stdout.buffer.write(escape_json_output(text).encode())
    sys.stdout.flush()


def print_stderr(text: str, end: str = "\n") -> None:
    """Print `text`, which the caller must have sanitized, to standard error."""
    write_stderr_raw(_adapt_to_stream(text + end, sys.stderr))


def write_stderr_raw(text: str) -> None:
    """Write `text` to standard error without escaping it, and ignore write errors."""
    try:
        sys.stderr.write(text)
        sys.stderr.flush()
    except OSError:
        # Losing the progress output must not abort running tasks, which may cost money.
        _redirect_to_devnull(sys.stderr)


def print_error(error: Exception, subject: str | None = None) -> None:
    """Print `error`, prefixed with `subject` if there is one. In GitHub Actions, emit it as annotations.

    Unless `error` is an `OSError`, its message must already state the cause and the remedy.
    """
    message = format_os_error(error) if isinstance(error, OSError) else str(error)
    message = format_cli_message(f"{subject}: {message}" if subject else message)
    if not is_github_actions():
        print_stderr(message if hasattr(error, "diagnostics") else f"\x1b[31merror:\x1b[0m {message}")
    elif diagnostics := getattr(error, "diagnostics", None):
        print_stderr(message)
        for diagnostic in diagnostics:
            location = {"file": diagnostic.file, "line": diagnostic.line, "col": diagnostic.column}
            write_stderr_raw(format_workflow_command("error", diagnostic.message, **location) + "\n")
    else:
        write_stderr_raw(format_workflow_command("error", message) + "\n")


def print_warning(message: str) -> None:
    if is_github_actions():
        write_stderr_raw(format_workflow_command("warning", message) + "\n")
    else:
        print_stderr(f"\x1b[33mwarning:\x1b[0m {format_cli_message(message)}")


def format_cli_message(message: str) -> str:
    """Sanitize `message`, and replace `zoo` in the commands that it quotes with this program's invocation."""
    return sanitize_text(message).replace("`zoo ", f"`{get_program_invocation()} ")


def _adapt_to_stream(text: str, stream: TextIO) -> str:
    """Strip colors from `text` if `stream` should not get them, and escape workflow commands in GitHub Actions."""
    if not stream.isatty() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        text = _ANSI_COLOR_PATTERN.sub("", text)
    return escape_workflow_commands(text) if is_github_actions() else text
