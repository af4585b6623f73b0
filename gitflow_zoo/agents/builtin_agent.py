"""Runs an attempt with the built-in agent, and enforces its cancellation and timeout."""

import asyncio
from contextlib import suppress

from msgspec.structs import replace

from gitflow_zoo.agents.agent_session import AgentSession
from gitflow_zoo.core.redaction import redact_secrets
from gitflow_zoo.execution.job import Job, JobOutcome
from gitflow_zoo.execution.process import STOPPED_OUTCOME, format_timeout_reason
from gitflow_zoo.spec.agent_config import Agent

MAX_QUOTED_CHARACTERS = 400


def run_builtin_agent(job: Job, agent: Agent) -> JobOutcome:
    session = AgentSession(job, agent)
    outcome = asyncio.run(_run_with_cancellation(job, session))
    last_words = " ".join(redact_secrets(session.last_reply_text, job.secrets).split())
    if outcome.status == "failed" and last_words and last_words[:100] not in outcome.reason:
        quote = last_words if len(last_words) <= MAX_QUOTED_CHARACTERS else f"…{last_words[-MAX_QUOTED_CHARACTERS:]}"
        outcome = replace(outcome, reason=f"{outcome.reason.removesuffix('.')}. The model's last words: “{quote}”")
    return replace(outcome, transcript=tuple(session.recorder.entries))


async def _run_with_cancellation(job: Job, session: AgentSession) -> JobOutcome:
    """Run `session`, and cancel it, whatever it is awaiting, when `job` is cancelled or times out."""
    event_loop, wakeup_event = asyncio.get_running_loop(), asyncio.Event()

    def set_wakeup_event(*_: object) -> None:
        with suppress(RuntimeError):  # The attempt has just ended and closed its event loop.
            event_loop.call_soon_threadsafe(wakeup_event.set)

    job.cancellation_token.cancel_callback = set_wakeup_event
    if job.cancellation_token.cancelled_event.is_set():
        return STOPPED_OUTCOME
    session_task = asyncio.create_task(session.run_attempt())
    session_task.add_done_callback(set_wakeup_event)
    with suppress(TimeoutError):
        await asyncio.wait_for(wakeup_event.wait(), job.stage.timeout)
    if session_task.done():
        return session_task.result()
    session_task.cancel()
    session.tool_cancellation_token.request_cancellation()
    await asyncio.gather(session_task, return_exceptions=True)
    if job.cancellation_token.cancelled_event.is_set():
        return STOPPED_OUTCOME
    return JobOutcome(status="failed", reason=format_timeout_reason(job.stage.timeout or 0))
