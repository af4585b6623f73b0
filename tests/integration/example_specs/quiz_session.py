"""A sample quiz, and a driver that runs timed_practice's quiz.py on a pseudo-terminal."""

import os
import pty
import select
import subprocess
import sys
from pathlib import Path

PRACTICE_SPEC_DIRECTORY = Path(__file__).parents[3] / "specs/timed_practice"

SAMPLE_QUIZ = {
    "title": "Fractions",
    "time_limit_minutes": 5,
    "questions": [
        {
            "number": number,
            "area": "Adding fractions",
            "difficulty": number,
            "question": f"What is {expression}?",
            "options": {"A": "1/2", "B": "3/4", "C": "5/6", "D": "2/5"},
            "explanation": f"Over a common denominator it is {solution}.",
            "answer": answer,
        }
        for number, expression, solution, answer in [
            (1, "1/4 + 1/4", "2/4", "A"),
            (2, "1/2 + 1/4", "2/4 + 1/4", "B"),
            (3, "1/2 + 1/3", "3/6 + 2/6", "C"),
        ]
    ],
}


class QuizSession:
    """A context manager for a quiz.py process. Entry starts the quiz timer; exit waits for the process to end."""

    def __init__(self, quiz_path, *options):
        self.master_fd, slave_fd = pty.openpty()
        command = [sys.executable, "-S", PRACTICE_SPEC_DIRECTORY / "quiz.py", quiz_path, *options]
        self.process = subprocess.Popen(command, cwd=quiz_path.parent, stdin=slave_fd, stdout=slave_fd, stderr=slave_fd)
        os.close(slave_fd)
        self.output_bytes, self.match_offset = b"", 0

    def __enter__(self):
        self.expect_output("start the clock. ")
        self.send_line("")
        return self

    def __exit__(self, exception_type, *_):
        try:
            while exception_type is None and self._read_output():
                pass
        finally:
            self.process.kill()
            self.process.wait()
            os.close(self.master_fd)

    @property
    def output_text(self):
        return self.output_bytes.decode()

    def send_line(self, line):
        os.write(self.master_fd, f"{line}\n".encode())

    def expect_output(self, text):
        while (match_index := self.output_bytes.find(text.encode(), self.match_offset)) < 0:
            assert self._read_output(), self.output_text
        self.match_offset = match_index + len(text)

    def answer_questions(self, *replies):
        for reply in replies:
            self.expect_output("left] ")
            self.send_line(reply)

    def _read_output(self):
        assert select.select([self.master_fd], [], [], 30)[0], self.output_text
        try:
            chunk = os.read(self.master_fd, 4096)
        except OSError:  # Linux raises EIO after the process has closed the terminal.
            return False
        self.output_bytes += chunk
        return bool(chunk)
