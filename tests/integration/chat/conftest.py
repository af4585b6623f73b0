"""Fixtures that run `zoo chat` with scripted input and a fake model."""

import io
import sys

import pytest

from tests.integration.cli.conftest import cli_runner  # noqa: F401

QUIZ_SPEC = """
name: Quiz
params:
  topic: {description: What to practise}
  count: {type: integer, default: 20, min: 1, max: 100}
  level: {type: choice, options: [easy, hard], default: easy}
  notes: {type: file, default: null}
chat_tasks:
  start: {label: Start a quiz, prompt: Ask for the topic.}
  explain: {label: Explain my results, prompt: Read the latest quiz.}
artifacts: {quiz: quiz.md}
gates: {review: {}}
stages:
  draft:
    outputs: [quiz]
    gate: review
    run: echo "$ZOO_PARAM_COUNT on $ZOO_PARAM_TOPIC" > quiz.md
"""


class FakeStdin(io.StringIO):
    """Standard input in which the line `\\x03` raises `KeyboardInterrupt`, like Ctrl-C."""

    def readline(self):
        if (line := super().readline()) == "\x03\n":
            raise KeyboardInterrupt
        return line


@pytest.fixture
def chat_runner(cli_runner, project, fake_model, monkeypatch):  # noqa: F811
    """Return a function that runs `zoo chat` on the spec `flow` with `input_lines` and the model's `replies`."""
    project.write_spec(QUIZ_SPEC)

    def run_chat(input_lines, replies, *arguments, **options):
        fake_model.script = replies
        monkeypatch.setattr(sys, "stdin", FakeStdin("".join(line + "\n" for line in input_lines)))
        return cli_runner("chat", *arguments, **fake_model.environ | options)

    return run_chat
