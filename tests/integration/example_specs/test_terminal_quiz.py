"""Tests timed_practice's quiz.py on a real pseudo-terminal."""

import json
import signal
import subprocess
import sys

import jsonschema_rs
import pytest

from tests.integration.example_specs.quiz_session import PRACTICE_SPEC_DIRECTORY, SAMPLE_QUIZ, QuizSession


@pytest.fixture
def quiz_path(tmp_path):
    (tmp_path / "quiz.json").write_text(json.dumps(SAMPLE_QUIZ), "utf-8-sig")
    return tmp_path / "quiz.json"


def read_learner_state(quiz_path):
    """Validate the saved state against its schema. Return its ending and (number, choice, unsure) per answer."""
    state = json.loads(quiz_path.with_name("learner-state.json").read_text())
    jsonschema_rs.validate(json.loads((PRACTICE_SPEC_DIRECTORY / "learner-state.schema.json").read_text()), state)
    return state["ending"], [(answer["number"], answer["choice"], answer.get("unsure")) for answer in state["answers"]]


def test_skipped_question_is_repeated_and_invalid_input_prompts_again(quiz_path):
    with QuizSession(quiz_path) as session:
        session.answer_questions("s", "x", "", "ｂ？", "a", "a")
    assert read_learner_state(quiz_path) == ("finished", [(1, "A", False), (2, "B", True), (3, "A", False)])
    assert "The answer is C (you chose A)." in session.output_text
    assert "2 of 3 right." in session.output_text


def test_time_limit_expires_while_waiting_for_input(quiz_path):
    with QuizSession(quiz_path, "--minutes", "0.002") as session:
        session.expect_output("Time is up.")
    assert read_learner_state(quiz_path) == ("out_of_time", [(1, None, None)])


@pytest.mark.parametrize("stop_input", ["q", "\x04", signal.SIGINT])
def test_stopping_early_saves_partial_answers(quiz_path, stop_input):
    with QuizSession(quiz_path) as session:
        session.answer_questions("a")
        session.expect_output("left] ")
        if stop_input == signal.SIGINT:
            session.process.send_signal(stop_input)
        else:
            session.send_line(stop_input)
    assert read_learner_state(quiz_path) == ("stopped", [(1, "A", False), (2, None, None)])


def test_control_characters_in_quiz_are_stripped(quiz_path):
    quiz_path.write_text(json.dumps(SAMPLE_QUIZ | {"title": "Red\x1b[31m\x9b"}))
    with QuizSession(quiz_path) as session:
        session.answer_questions("q")
    assert session.output_text.startswith("Red[31m\r\n")


def test_existing_learner_state_is_not_overwritten(quiz_path):
    quiz_path.with_name("learner-state.json").write_text("mine")
    with QuizSession(quiz_path) as session:
        session.expect_output("Choose another file with --out.")
    assert quiz_path.with_name("learner-state.json").read_text() == "mine"


@pytest.mark.parametrize(
    ("quiz_text", "expected_error"),
    [
        ("[1]", "is not a quiz"),
        (json.dumps(SAMPLE_QUIZ | {"questions": SAMPLE_QUIZ["questions"] * 2}), "have the same number"),
        (json.dumps(SAMPLE_QUIZ), "needs a terminal"),
    ],
    ids=["not a quiz", "duplicate numbers", "no terminal"],
)
def test_invalid_input_prints_one_error_line(quiz_path, quiz_text, expected_error):
    quiz_path.write_text(quiz_text)
    result = subprocess.run(
        [sys.executable, "-S", PRACTICE_SPEC_DIRECTORY / "quiz.py", quiz_path], input="", capture_output=True, text=True
    )
    assert result.returncode == 1
    assert expected_error in result.stderr
    assert result.stderr.count("\n") == 1
