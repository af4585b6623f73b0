"""Runs an attempt that consists of one command: a `run` stage or a command agent."""

from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from gitflow_zoo.core.redaction import redact_secrets
from gitflow_zoo.core.values import NoteAnswer
from gitflow_zoo.execution.environment import get_answers_path, get_summary_path, prepare_process_spec
from gitflow_zoo.execution.job import Job, JobOutcome
from gitflow_zoo.execution.launcher import ProcessSpec
from gitflow_zoo.execution.process import OutputCapture, OutputSink, run_process
from gitflow_zoo.execution.review_notes import (
    ANSWERS_EXAMPLE,
    ReportedAnswer,
    build_note_answers,
    get_open_note_numbers,
)
from gitflow_zoo.execution.scratch import read_scratch_text
from gitflow_zoo.execution.usage_report import TokenPricer, count_tokens_as_unpriced, record_reported_usage
from gitflow_zoo.spec.parsing.decoding import decode_json


def run_command_job(job: Job, command: str, price_tokens: TokenPricer = count_tokens_as_unpriced) -> JobOutcome:
    """Run `command` in the workspace, with no input and with its two output streams merged."""
    output_capture = OutputCapture(job.secrets, job.monitor.emit_output)
    return run_job_process(job, prepare_process_spec(job, command), price_tokens, output_capture)


def run_job_process(
    job: Job,
    spec: ProcessSpec,
    price_tokens: TokenPricer,
    output_capture: OutputSink,
    on_stderr: Callable[[bytes], None] | None = None,
    should_stop: Callable[[], bool] = lambda: False,
) -> JobOutcome:
    """Call `run_process`, and record the usage that the command reported. On success, read its summary and answers."""
    try:
        outcome = run_process(
            job.launcher,
            spec,
            output_capture=output_capture,
            cancellation_token=job.cancellation_token,
            timeout=job.stage.timeout,
            on_stderr=on_stderr,
            should_stop=should_stop,
        )
    finally:
        record_reported_usage(job, price_tokens)
    if outcome.status != "ok":
        return outcome
    return replace(outcome, summary=read_scratch_text(get_summary_path(job)), answers=_read_answers(job))


def _read_answers(job: Job) -> tuple[NoteAnswer, ...]:
    note_numbers = get_open_note_numbers(job.notes, job.answered_note_count)
    text = read_scratch_text(get_answers_path(job)) if note_numbers else ""
    try:
        reported_answers = decode_json(text, list[ReportedAnswer], strict=False) if text else []
    except msgspec.DecodeError as error:
        # The command succeeded and may not be idempotent, so invalid answers do not fail the task.
        message = redact_secrets(str(error), job.secrets)
        job.monitor.emit_output(f"ZOO_ANSWERS was ignored: {message}. Write a list like {ANSWERS_EXAMPLE}\n")
        reported_answers = []
    return build_note_answers(note_numbers, reported_answers)
