"""Runs the CLI of an agent's preset, and derives the attempt's outcome from its output."""

import shutil
import tempfile
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from gitflow_zoo.agents.presets.base import Preset
from gitflow_zoo.agents.presets.output_reader import CliOutputReader
from gitflow_zoo.agents.presets.pricing import price_reported_tokens
from gitflow_zoo.agents.presets.registry import PRESETS, describe_missing_cli
from gitflow_zoo.core.redaction import redact_secrets
from gitflow_zoo.core.text_sanitization import strip_control_sequences
from gitflow_zoo.core.transcripts import TranscriptEntry
from gitflow_zoo.errors import TaskError
from gitflow_zoo.execution.command import run_job_process
from gitflow_zoo.execution.environment import prepare_process_spec
from gitflow_zoo.execution.job import Job, JobOutcome
from gitflow_zoo.execution.sandbox.model_keys import select_base_url_variables
from gitflow_zoo.spec.agent_config import Agent

MAX_QUOTED_STDERR_CHARACTERS = 500
BUDGET_REASON = "the budget is spent"


def run_preset(job: Job, agent: Agent, prompt_path: str) -> JobOutcome:
    """Run the CLI with `prompt_path` as its input. The outcome's transcript starts after the prompt."""
    assert agent.preset
    preset = PRESETS[agent.preset]
    if message := describe_missing_cli(replace(agent, env=agent.env | job.stage.env), job.environ):
        raise TaskError(message)
    if not job.monitor.has_budget():
        return JobOutcome(status="budget", reason=BUDGET_REASON)
    # The scratch directory is the only one outside the workspace that the engine shares with every kind of sandbox.
    state_directory = Path(tempfile.mkdtemp(prefix="cli-", dir=job.scratch_directory))
    try:
        spec = prepare_process_spec(job, preset.build_script(job, agent, state_directory), prompt_path)
        # A gateway's key must go to that gateway, also where no proxy redirects the requests.
        spec = replace(spec, env=select_base_url_variables(agent.secrets, job.environ) | dict(spec.env))
        reader = CliOutputReader(job, agent, preset, state_directory)
        price_tokens = partial(price_reported_tokens, agent=agent)
        outcome = run_job_process(
            job, spec, price_tokens, reader, reader.stderr_capture.feed_bytes, reader.should_stop_cli
        )
    finally:
        shutil.rmtree(state_directory, ignore_errors=True)
    outcome = _interpret_outcome(job, preset, outcome, reader)
    transcript = reader.conversation.get_transcript(reader.meter.model)
    if outcome.status in ("exited", "failed") and reader.stderr:
        transcript += (TranscriptEntry(kind="output", text=reader.stderr),)
    return replace(outcome, transcript=transcript)


def _interpret_outcome(job: Job, preset: Preset, outcome: JobOutcome, reader: CliOutputReader) -> JobOutcome:
    """Combine the process's `outcome` with what the CLI has reported."""
    report = reader.report
    if outcome.status == "ok" and report and report.is_success:
        message = reader.conversation.final_message if report.message is None else report.message
        message = strip_control_sequences(redact_secrets(message, job.secrets)).strip()
        return replace(outcome, process_output=message, summary=outcome.summary or message)
    if outcome.status == "stopped" and job.cancellation_token.cancelled_event.is_set():
        return outcome
    # The engine restarts the task if budget is left, which would never end for a CLI that stops without spending.
    if reader.is_budget_spent or (report and report.has_reached_budget and reader.meter.recorded_usage.usd):
        return JobOutcome(status="budget", reason=BUDGET_REASON, process_output=outcome.process_output)
    error = (report.error if report else "") or reader.conversation.last_error
    if outcome.status == "failed":
        return replace(outcome, reason=f"{outcome.reason}. The last error was: {error}") if error else outcome
    if not error:
        cause = outcome.reason or "it exited without a result"
        error = f"{cause}: {reader.stderr.strip()[-MAX_QUOTED_STDERR_CHARACTERS:]}".removesuffix(": ")
    status = "failed" if outcome.status == "ok" else outcome.status
    return replace(outcome, status=status, reason=f"{preset.title} failed: {error}")
