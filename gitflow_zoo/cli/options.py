"""Arguments and options that several commands share."""

import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from gitflow_zoo.cli import completion
from gitflow_zoo.core.values import FORGE_DISPLAY_NAMES, FORGE_NAMES
from gitflow_zoo.errors import Refused
lazy from gitflow_zoo.spec.parsing.file_content import decode_file_content, normalize_line_endings

_MAX_MESSAGE_BYTES = 5_000_000


def parse_name_value_pairs(ctx: click.Context, param: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    """Return the values of a repeated option by name. Raise `click.BadParameter` for a malformed or duplicate pair."""
    params: dict[str, str] = {}
    for pair in pairs:
        name, separator, value = pair.partition("=")
        if not (name and separator):
            raise click.BadParameter(f"{pair[:80]!r} is not {param.metavar}.")
        if name in params:
            raise click.BadParameter(f"{name[:80]!r} is given twice. Keep one.")
        params[name] = value
    return params


def _validate_usd_amount(ctx: click.Context, param: click.Parameter, amount: float | None) -> float | None:
    """Return `amount`, or raise `click.BadParameter` if it is set and is not positive and finite."""
    if amount is not None and not 0 < amount < math.inf:
        raise click.BadParameter("give an amount of dollars above 0, such as 20.")
    return amount


def create_budget_option[F: Callable[..., Any]](help_text: str, default: float | None = None) -> Callable[[F], F]:
    return click.option(
        "--budget", type=float, default=default, metavar="USD", callback=_validate_usd_amount, help=help_text
    )


run_argument = click.argument("run", shell_complete=completion.complete_run_ids)
spec_argument = click.argument("spec", shell_complete=completion.complete_spec_names)
task_argument = click.argument("task", shell_complete=completion.complete_task_ids)
optional_task_argument = click.argument("task", required=False, shell_complete=completion.complete_task_ids)
artifact_argument = click.argument("artifact", shell_complete=completion.complete_artifact_names)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
forge_option = click.option(
    "--forge",
    type=click.Choice(FORGE_NAMES),
    help="Where the gates are: in this repository, or as pull requests on that forge. Default: local.",
)
github_option = click.option("--github", is_flag=True, help="The same as --forge github.")
origin_forge_option = click.option(
    "--forge",
    "origin_forge",
    type=click.Choice(list(FORGE_DISPLAY_NAMES)),
    help="The forge of origin. Default: gitea if origin is on the host of GITEA_SERVER_URL, and otherwise github.",
)
params_option = click.option(
    "-p",
    "--param",
    "params",
    multiple=True,
    metavar="NAME=VALUE",
    callback=parse_name_value_pairs,
    help="A param of the spec. Repeat it for more.",
)
fixtures_option = click.option(
    "--fixtures",
    type=click.Path(exists=True, file_okay=False),
    metavar="DIR",
    help="Call no agent: take their outputs from this directory, by artifact path.",
)
agent_overrides_option = click.option(
    "--agent",
    "agent_overrides",
    multiple=True,
    metavar="ROLE=AGENT",
    callback=parse_name_value_pairs,
    help="Use this agent of zoo.yml for the role. Repeat it for more roles.",
)


def add_message_options[Function: Callable[..., Any]](help_text: str) -> Callable[[Function], Function]:
    """Return a decorator that adds `-m`, described by `help_text`, and `-F`. `read_message_text` joins their values."""
    message_option = click.option(
        "-m", "--message", multiple=True, metavar="TEXT", help=f"{help_text} `-` reads standard input."
    )
    file_option = click.option(
        "-F",
        "--file",
        type=click.Path(dir_okay=False, exists=True, allow_dash=True),
        help="Read that text from a file.",
    )
    return lambda function: message_option(file_option(function))


def read_message_text(message: tuple[str, ...], file: str | None, allow_empty: bool = True) -> str:
    """Join each `message` and the content of `file` as paragraphs, like `git commit`. `-` reads standard input.

    Unless `allow_empty`, raise `Refused` if one of them is blank.
    """
    paragraphs = [_read_message_file(part) if part == "-" else part.replace("\r\n", "\n") for part in message]
    paragraphs += [_read_message_file(file)] if file else []
    source_names = [*["The text of -m"] * len(message), "Standard input" if file == "-" else file]
    for source_name, paragraph in zip(source_names, paragraphs, strict=False):
        if not (allow_empty or paragraph.strip()):
            raise Refused(f"{source_name} is empty. Write the notes, or omit the option to send none.")
    return "\n\n".join(paragraphs)


def _read_message_file(file: str) -> str:
    source = sys.stdin.fileno() if file == "-" else Path(file)
    display_name = "Standard input" if file == "-" else file
    with open(source, "rb", closefd=file != "-") as stream:
        data = stream.read(_MAX_MESSAGE_BYTES + 1)
    if len(data) > _MAX_MESSAGE_BYTES:
        raise Refused(f"{display_name} has more than {_MAX_MESSAGE_BYTES:,} bytes. Shorten it.")
    if (text := decode_file_content(data).text) is None:
        raise Refused(f"{display_name} is binary. Save the notes as plain text.")
    return normalize_line_endings(text).rstrip("\n")
