"""Tests that docs/commands.md is up to date."""

from tests.unit.cli.generate_command_reference import REFERENCE_PATH, render_command_reference


def test_command_reference_matches_cli_help():
    assert REFERENCE_PATH.read_text() == render_command_reference(), (
        "docs/commands.md is out of date; run: python -m tests.unit.cli.generate_command_reference"
    )
