"""Sit a quiz against the clock in a terminal, and save the answers and times for `zoo submit`."""

from __future__ import annotations

import argparse
import json
import math
import re
import select
import sys
import termios
import time
import unicodedata
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

INPUT_HELP = (
    "Type a letter and Enter. Add ? if you are unsure (b?). s skips a question until the end, and q hands in early."
)


class Question(NamedTuple):
    number: int
    text: str
    options: dict[str, str]
    answer: str
    explanation: str


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("quiz", type=Path, help="the quiz, from `zoo show RUN quiz`")
    parser.add_argument("--minutes", type=float, help="the time limit (default: the quiz's own)")
    parser.add_argument("--out", type=Path, default=Path("learner-state.json"), help="default: %(default)s")
    arguments = parser.parse_args()
    title, minutes, questions = _load_quiz(arguments.quiz)
    minutes = minutes if arguments.minutes is None else arguments.minutes
    if not 0 < minutes <= 1440:
        raise SystemExit("The time limit must be more than 0 minutes, and at most a day.")
    if not sys.stdin.isatty():
        raise SystemExit("The quiz needs a terminal to read your answers from.")

    _print_sanitized(f"{title}\n{len(questions)} questions in {minutes:g} minutes.\n{INPUT_HELP}")
    try:
        input("Press Enter to start the clock. ")
        # Open the file before the first question, so that an invalid path cannot lose a completed quiz.
        arguments.out.parent.mkdir(parents=True, exist_ok=True)
        output_file = arguments.out.open("x", encoding="utf-8")
    except (EOFError, KeyboardInterrupt):
        raise SystemExit("\nNot started.") from None
    except OSError as error:
        raise SystemExit(f"Cannot write {arguments.out}: {error.strerror}. Choose another file with --out.") from None
    with output_file:
        learner_state = _run_quiz(questions, minutes * 60)
        output_file.write(json.dumps(learner_state, indent=2) + "\n")
    _print_results(questions, {answer["number"]: answer["choice"] for answer in learner_state["answers"]})
    _print_sanitized(f"Saved. Hand it in with: zoo submit RUN sitting {arguments.out}")


def _load_quiz(path: Path) -> tuple[str, float, list[Question]]:
    """Return the title, the time limit in minutes and the questions of the quiz at `path`."""
    try:
        quiz = json.loads(path.read_bytes())
        questions = [
            Question(entry["number"], entry["question"], dict(entry["options"]), entry["answer"], entry["explanation"])
            for entry in quiz["questions"]
        ]
        if len({question.number for question in questions}) < len(questions):
            raise SystemExit(f"Two questions in {path} have the same number. Renumber them with `zoo edit RUN quiz`.")
        return quiz["title"], float(quiz["time_limit_minutes"]), questions
    except OSError as error:
        raise SystemExit(f"Cannot read {path}: {error.strerror}. Save it with `zoo show RUN quiz > FILE`.") from None
    except (ValueError, KeyError, TypeError):
        raise SystemExit(f"{path} is not a quiz. Save one with `zoo show RUN quiz > FILE`.") from None


def _run_quiz(questions: list[Question], time_limit_seconds: float) -> dict[str, Any]:
    """Ask `questions` until the time limit, and return the learner state. A skipped question is asked once more."""
    deadline, pending_questions, ending = time.monotonic() + time_limit_seconds, deque(questions), "finished"
    answers: dict[int, dict[str, Any]] = {}
    while pending_questions and ending == "finished":
        question, start_time = pending_questions.popleft(), time.monotonic()
        was_skipped = question.number in answers
        answer = answers.setdefault(question.number, {"number": question.number, "choice": None, "seconds": 0})
        reply = _ask_question(question, deadline)
        answer["seconds"] = round(answer["seconds"] + time.monotonic() - start_time, 1)
        if reply in ("out_of_time", "stopped"):
            ending = reply
        elif reply != "S":
            answer.update(choice=reply[0], unsure=reply.endswith("?"))
        elif not was_skipped:
            pending_questions.append(question)
    with suppress(termios.error):  # Discard unread input, which the shell would otherwise receive.
        termios.tcflush(sys.stdin, termios.TCIFLUSH)
    if ending == "out_of_time":
        _print_sanitized("\nTime is up.")
    return {"ending": ending, "answers": list(answers.values())}


def _ask_question(question: Question, deadline: float) -> str:
    """Prompt for an answer to `question` until `deadline`.

    Return the chosen letter with an optional `?`, `S` for a skip, or `stopped` or `out_of_time` if the quiz ended.
    """
    with suppress(KeyboardInterrupt):
        _print_sanitized(f"\n{question.number}. {question.text}")
        _print_sanitized("\n".join(f"   {letter}) {text}" for letter, text in sorted(question.options.items())))
        while (remaining_seconds := deadline - time.monotonic()) > 0:
            print("[{}:{:02} left] ".format(*divmod(math.ceil(remaining_seconds), 60)), end="", flush=True)
            if not select.select([sys.stdin], [], [], remaining_seconds)[0]:
                break
            input_line = sys.stdin.buffer.readline().decode(errors="replace")
            # NFKC converts the full-width letters of East Asian input methods to ASCII.
            reply = "".join(unicodedata.normalize("NFKC", input_line).upper().split())
            if not input_line or reply == "Q":
                return "stopped"
            if reply == "S" or reply.removesuffix("?") in question.options:
                return reply
            _print_sanitized(INPUT_HELP)
        return "out_of_time"
    return "stopped"


def _print_results(questions: list[Question], choices: dict[int, str | None]) -> None:
    incorrect_questions = [question for question in questions if choices.get(question.number) != question.answer]
    for question in incorrect_questions:
        choice_text = f"you chose {choices[question.number]}" if choices.get(question.number) else "unanswered"
        _print_sanitized(f"\n{question.number}. {question.text}\n   The answer is {question.answer} ({choice_text}).")
        _print_sanitized(f"   {question.explanation}")
    _print_sanitized(f"\n{len(questions) - len(incorrect_questions)} of {len(questions)} right.")


def _print_sanitized(text: str) -> None:
    # A model generated the quiz, so remove control characters before they reach the terminal.
    print(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text))


if __name__ == "__main__":
    main()
