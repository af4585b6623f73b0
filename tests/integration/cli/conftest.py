"""Provides `cli_runner`, which runs the CLI in the test process."""

import gc
import os
import signal
import sys
from subprocess import CompletedProcess
from unittest import mock

import pytest

from gitflow_zoo.cli import main

NOTES_SPEC = r"""
params: {topic: {type: string, default: cats}}
artifacts: {notes: notes.md}
gates: {review: {}}
stages:
  draft:
    outputs: [notes]
    gate: review
    run: |
      echo "writing on $ZOO_PARAM_TOPIC"
      { echo "# $ZOO_PARAM_TOPIC"; echo "round $ZOO_ROUND"; cat "$ZOO_REVIEW_NOTES"; } > notes.md
"""


@pytest.fixture
def cli_runner(project, monkeypatch, capfd):
    """A function that runs `zoo` in-process, in a project whose spec `flow` has one gated stage."""
    project.write_spec(NOTES_SPEC)
    monkeypatch.chdir(project.root)
    monkeypatch.setattr(sys, "argv", [os.path.join(os.path.dirname(sys.executable), "zoo")])

    def run_cli(*arguments, expected_exit_code=0, **environ):
        with (
            mock.patch.dict(os.environ, project.build_environ() | environ, clear=True),
            pytest.raises(SystemExit) as exit_info,
        ):
            main(arguments)
        result = CompletedProcess(arguments, exit_info.value.code, *capfd.readouterr())
        assert result.returncode == expected_exit_code, result
        return result

    sigterm_handler, gc_thresholds = signal.getsignal(signal.SIGTERM), gc.get_threshold()
    yield run_cli
    signal.signal(signal.SIGTERM, sigterm_handler)
    gc.set_threshold(*gc_thresholds)
