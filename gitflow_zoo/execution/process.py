"""Runs a process to completion: captures its output, and enforces cancellation and the timeout."""

import codecs
import io
import math
import time
from collections import deque
from collections.abc import Callable
from typing import Literal, Protocol

from gitflow_zoo.core.redaction import StreamRedactor
from gitflow_zoo.execution.job import CancellationToken, JobOutcome
from gitflow_zoo.execution.launcher import Process, ProcessLauncher, ProcessSpec
lazy from gitflow_zoo.execution.stderr_pipe import StderrPipeProcess

MAX_CAPTURED_CHARACTERS = 1_000_000
CANCELLATION_POLL_SECONDS = 0.125
"""The interval between checks of the cancellation token. Output and the exit are detected immediately."""
TERMINATION_GRACE_SECONDS = 0.4
"""The time between SIGTERM and SIGKILL, short enough that a cancellation takes less than a second."""

STOPPED_OUTCOME = JobOutcome(status="stopped", reason="stopped")


class OutputSink(Protocol):
    """Consumes a process's output."""

    def feed_bytes(self, data: bytes) -> None: ...

    def close(self) -> str:
        """Return the redacted text for `JobOutcome.process_output`."""


class OutputCapture:
    """Decodes and redacts a process's output, passes it to `emit_output`, and retains its head and tail."""

    def __init__(
        self,
        secrets: tuple[str, ...],
        emit_output: Callable[[str], None],
        max_characters: int = MAX_CAPTURED_CHARACTERS,
    ) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._redactor = StreamRedactor(secrets)
        self._emit_output = emit_output
        self._max_head_characters = max_characters // 5
        self._max_tail_characters = max_characters - self._max_head_characters
        self._head = io.StringIO()
        self._tail_chunks: deque[str] = deque()
        self._tail_character_count = self._total_character_count = 0

    def feed_bytes(self, data: bytes) -> None:
        self._append_text(self._redactor.feed(self._decoder.decode(data)))

    def close(self) -> str:
        """Flush the buffered output, and return it. Beyond `max_characters`, a notice replaces its middle."""
        if remaining_text := self._decoder.decode(b"", final=True):
            self._append_text(self._redactor.feed(remaining_text))
        self._append_text(self._redactor.flush())
        head, tail = self._head.getvalue(), "".join(self._tail_chunks)[-self._max_tail_characters :]
        discarded_count = self._total_character_count - len(head) - len(tail)
        return f"{head}\n[{discarded_count:,} characters were discarded.]\n{tail}" if discarded_count else head + tail

    def _append_text(self, text: str) -> None:
        if text:
            self._emit_output(text)
            head_length = self._head.write(text[: max(self._max_head_characters - self._total_character_count, 0)])
            self._total_character_count += len(text)
            self._tail_chunks.append(text[head_length:])
            self._tail_character_count += len(text) - head_length
            while self._tail_character_count - len(self._tail_chunks[0]) >= self._max_tail_characters:
                self._tail_character_count -= len(self._tail_chunks.popleft())


def run_process(
    launcher: ProcessLauncher,
    spec: ProcessSpec,
    *,
    output_capture: OutputSink,
    cancellation_token: CancellationToken,
    timeout: float | None,
    on_stderr: Callable[[bytes], None] | None = None,
    should_stop: Callable[[], bool] = lambda: False,
) -> JobOutcome:
    """Run `spec` for at most `timeout` seconds, and then kill whatever remains of its process group.

    With `on_stderr`, `output_capture` gets only standard output. If `should_stop` returns True, the process is stopped
    as by a cancellation.
    """
    if cancellation_token.cancelled_event.is_set():
        return STOPPED_OUTCOME
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    process = StderrPipeProcess(launcher, spec, on_stderr) if on_stderr else launcher.spawn(spec)
    try:
        exit_cause = _supervise_process(
            process,
            output_capture.feed_bytes,
            lambda: cancellation_token.cancelled_event.is_set() or should_stop(),
            deadline,
        )
    finally:
        exit_code = process.close()
    output = output_capture.close()
    if exit_cause == "cancelled":
        return JobOutcome(status="stopped", reason=STOPPED_OUTCOME.reason, process_output=output)
    if exit_cause == "timed_out":
        return JobOutcome(status="failed", reason=format_timeout_reason(timeout or 0), process_output=output)
    if exit_code:
        reason = f"exited with status {exit_code}" if exit_code > 0 else f"was ended by signal {-exit_code}"
        return JobOutcome(status="exited", reason=f"the command {reason}", process_output=output)
    return JobOutcome(status="ok", process_output=output)


def format_timeout_reason(timeout: float) -> str:
    return f"timed out after {timeout:g}s; raise `timeout` if it needs longer"


def _supervise_process(
    process: Process, on_output: Callable[[bytes], None], is_cancelled: Callable[[], bool], deadline: float
) -> Literal["exited", "cancelled", "timed_out"]:
    """Forward output until `process` exits. Stop it on cancellation or at `deadline`."""
    while not process.poll_output(min(deadline - time.monotonic(), CANCELLATION_POLL_SECONDS), on_output):
        if is_cancelled() or time.monotonic() >= deadline:
            _stop_process(process, on_output)
            return "cancelled" if is_cancelled() else "timed_out"
    return "exited"


def _stop_process(process: Process, on_output: Callable[[bytes], None]) -> None:
    process.terminate()
    deadline = time.monotonic() + TERMINATION_GRACE_SECONDS
    while (timeout := deadline - time.monotonic()) > 0 and not process.poll_output(timeout, on_output):
        pass
    process.kill()
