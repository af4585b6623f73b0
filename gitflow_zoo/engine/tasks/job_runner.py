"""The entry point of a worker: dispatches an attempt to a command, a command agent or the built-in agent."""

from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
lazy from tempfile import TemporaryDirectory

from msgspec.structs import replace

from gitflow_zoo.agents.presets.pricing import price_reported_tokens
from gitflow_zoo.core.redaction import redact_secrets
from gitflow_zoo.core.values import Question
from gitflow_zoo.engine.tasks.agent_requirements import describe_missing_requirement
from gitflow_zoo.errors import TaskError
from gitflow_zoo.execution.command import run_command_job
from gitflow_zoo.execution.environment import select_inherited_variables
from gitflow_zoo.execution.job import CancellationToken, Job, JobOutcome, build_system_error_outcome
from gitflow_zoo.execution.launcher import ProcessSpec
from gitflow_zoo.execution.local_launcher import UnconfinedLauncher
from gitflow_zoo.execution.process import OutputCapture, run_process
from gitflow_zoo.execution.sandbox.policy import SandboxPolicy
from gitflow_zoo.spec.agent_config import Agent
lazy from gitflow_zoo.agents.builtin_agent import run_builtin_agent
lazy from gitflow_zoo.agents.command_agent import run_command_agent

MAX_REASON_CHARACTERS = 2_000
MAX_SUMMARY_CHARACTERS = 20_000
SETUP_TIMEOUT_SECONDS = 1800.0


def execute_job(job: Job) -> JobOutcome:
    """Run one attempt and return its redacted outcome. A task's failure is an outcome, never an exception."""
    try:
        outcome = _dispatch_job(job)
    except TaskError as error:
        outcome = JobOutcome(status="failed", reason=str(error))
    except (OSError, ValueError) as error:
        outcome = build_system_error_outcome(error)
    return replace(
        outcome,
        reason=" ".join(redact_secrets(outcome.reason, job.secrets).split())[:MAX_REASON_CHARACTERS],
        question=outcome.question and _sanitize_question(outcome.question, job.secrets),
        summary=redact_secrets(outcome.summary, job.secrets)[:MAX_SUMMARY_CHARACTERS],
        answers=tuple(
            replace(answer, text=redact_secrets(answer.text, job.secrets)[:MAX_SUMMARY_CHARACTERS])
            for answer in outcome.answers
        ),
    )


def _sanitize_question(question: Question, secrets: tuple[str, ...]) -> Question:
    return Question(
        text=redact_secrets(question.text, secrets),
        options=tuple(redact_secrets(option, secrets) for option in question.options),
    )


def prewarm_worker(agent: Agent | None) -> None:
    """Do the preparation that has no side effects for an attempt that is not allowed to start yet."""
    if agent and not agent.is_program:
        import_module("gitflow_zoo.agents.builtin_agent")


def run_setup_script(
    script: str,
    cwd: Path,
    environ: Mapping[str, str],
    emit_output: Callable[[str], None],
) -> JobOutcome:
    """Run the catalog's `setup` script, with no sandbox. It inherits only the allowlisted variables of `environ`."""
    env = select_inherited_variables(environ, ())
    with TemporaryDirectory() as scratch_directory:
        return run_process(
            UnconfinedLauncher(),
            ProcessSpec(
                command=script, cwd=cwd, env=env, scratch_directory=Path(scratch_directory), sandbox=SandboxPolicy()
            ),
            output_capture=OutputCapture((), emit_output),
            cancellation_token=CancellationToken(),
            timeout=SETUP_TIMEOUT_SECONDS,
        )


def _dispatch_job(job: Job) -> JobOutcome:
    if job.agent is None:
        return run_command_job(job, job.stage.run, price_reported_tokens)
    if job.write_fixtures:
        return job.write_fixtures(job)
    if message := describe_missing_requirement(job.agent, job.environ):
        raise TaskError(message)
    if job.agent.is_program:
        return run_command_agent(job, job.agent)
    return run_builtin_agent(job, job.agent)
