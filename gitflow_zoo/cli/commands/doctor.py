"""`zoo doctor`."""

import os
import sys

import click

from gitflow_zoo.api import Zoo
from gitflow_zoo.cli import console, options
from gitflow_zoo.core.values import ForgeName
from gitflow_zoo.scaffold.doctor import run_doctor_checks
from gitflow_zoo.views.terminal import STATUS_SYMBOLS, colorize_text

_STATUS_BY_SEVERITY = {"ok": "done", "advice": "waiting", "unknown": "waiting", "problem": "failed"}


@click.command("doctor")
@options.origin_forge_option
def doctor_command(origin_forge: ForgeName | None) -> None:
    """Check the specs, agents, workflows, token, settings, secrets and branch rules, and give the fix for each.

    It changes nothing. What the token cannot read is reported as unknown. It exits with 1 on a problem.
    """
    is_healthy = True
    with Zoo(origin_forge=origin_forge) as zoo:
        for finding in run_doctor_checks(zoo, os.environ):
            _, color = STATUS_SYMBOLS[_STATUS_BY_SEVERITY[finding.severity]]
            label = colorize_text(finding.severity.ljust(7), color)
            text = console.format_cli_message(finding.message).replace("\n", "\n" + " " * 9)
            console.print_stdout(f"{label}  {finding.topic}: {text}")
            is_healthy &= finding.severity != "problem"
    sys.exit(0 if is_healthy else 1)
