"""Runs an agent that is an external program, which reads its prompt from standard input."""

import re
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from gitflow_zoo.agents.presets.pricing import price_reported_tokens
from gitflow_zoo.agents.prompt import render_prompt_text
from gitflow_zoo.core.transcripts import TranscriptEntry
from gitflow_zoo.execution.command import run_job_process
from gitflow_zoo.execution.environment import prepare_process_spec
from gitflow_zoo.execution.job import Job, JobOutcome
from gitflow_zoo.execution.process import OutputCapture
from gitflow_zoo.execution.sandbox.policy import REFUSAL_NOTICE_PREFIX
from gitflow_zoo.execution.scratch import write_scratch_file
from gitflow_zoo.spec.agent_config import Agent
lazy from gitflow_zoo.agents.presets.runner import run_preset

FALLBACK_SUMMARY_CHARACTERS = 2_000


def run_command_agent(job: Job, agent: Agent) -> JobOutcome:
    prompt = render_prompt_text(job)
    prompt_path = write_scratch_file(job.scratch_directory, "prompt.md", prompt.encode())
    outcome = run_preset(job, agent, prompt_path) if agent.preset else _run_plain_command(job, agent, prompt_path)
    return replace(outcome, transcript=(TranscriptEntry(kind="user", text=prompt), *outcome.transcript))


def _run_plain_command(job: Job, agent: Agent, prompt_path: str) -> JobOutcome:
    spec = prepare_process_spec(job, agent.command or "", prompt_path)
    merged_capture = OutputCapture((), job.monitor.emit_output)
    stdout_capture, stderr_capture = (_create_stream_capture(job, merged_capture.feed_bytes) for _ in range(2))
    price_tokens = partial(price_reported_tokens, agent=agent)
    outcome = run_job_process(job, spec, price_tokens, stdout_capture, stderr_capture.feed_bytes)
    stdout = outcome.process_output
    stderr_capture.close()
    output = merged_capture.close()
    transcript = (TranscriptEntry(kind="output", text=output, is_error=outcome.status != "ok"),)
    if outcome.status == "ok":
        # Refused telemetry must not become part of the summary or of a printed verdict.
        output = re.sub(rf"{REFUSAL_NOTICE_PREFIX}.*\n", "", output)
    # Coding agents print a summary of their work last, and their warnings on standard error.
    summary = outcome.summary or (stdout.strip() or output)[-FALLBACK_SUMMARY_CHARACTERS:].strip()
    return replace(outcome, process_output=output, summary=summary, transcript=transcript)


def _create_stream_capture(job: Job, on_output: Callable[[bytes], None]) -> OutputCapture:
    """Return a capture that redacts one stream before it is merged, where the other could split a secret."""
    return OutputCapture(job.secrets, lambda text: on_output(text.encode()))
