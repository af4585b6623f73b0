"""Builds, stores and uploads the transcripts of attempts. Their loss never stops a run."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

import msgspec

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.redaction import redact_secrets
from gitflow_zoo.core.transcripts import TRANSCRIPT_JSON_PATH, TRANSCRIPT_TEXT_PATH, Transcript, TranscriptEntry
from gitflow_zoo.core.values import Usage
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.errors import ZooError
from gitflow_zoo.execution.job import Job, JobOutcome
from gitflow_zoo.views.transcript_text import format_transcript


def build_transcript(
    job: Job, outcome: JobOutcome, usage_by_model: Sequence[tuple[str, Usage]], now: datetime
) -> Transcript:
    """Return the transcript of `job` with secrets masked."""
    entries = list(_iter_entries(outcome))
    return Transcript(
        task=job.task,
        round=job.round,
        ended=now,
        status=outcome.status,
        reason=outcome.reason,
        agent=job.agent.name if job.agent else "",
        models=tuple(dict.fromkeys(_redact_strings(model, job.secrets) for model, _ in usage_by_model if model)),
        usage=sum((usage for _, usage in usage_by_model), Usage()),
        entries=msgspec.convert(
            _redact_strings(msgspec.to_builtins(entries), job.secrets), tuple[TranscriptEntry, ...]
        ),
    )


def _iter_entries(outcome: JobOutcome) -> Iterator[TranscriptEntry]:
    yield from outcome.transcript
    if outcome.process_output and not outcome.transcript:
        yield TranscriptEntry(kind="output", text=outcome.process_output)


def _redact_strings(value: Any, secrets: tuple[str, ...]) -> Any:
    if isinstance(value, str):
        return redact_secrets(value, secrets).encode(errors="replace").decode()
    if isinstance(value, dict):
        return {_redact_strings(key, secrets): _redact_strings(child, secrets) for key, child in value.items()}
    return [_redact_strings(child, secrets) for child in value] if isinstance(value, list | tuple) else value


def store_transcript(context: RunContext, task_id: str, transcript: Transcript) -> None:
    """Commit `transcript`, and record it for `task_id`."""
    files = {
        TRANSCRIPT_JSON_PATH: msgspec.json.encode(transcript),
        TRANSCRIPT_TEXT_PATH: format_transcript(transcript).encode(),
    }
    try:
        commit = context.transcript_store.append_files(files, f"Transcript of {task_id}, round {transcript.round}")
    except (ZooError, OSError) as error:
        context.listener.notice(f"The transcript of {task_id} could not be stored: {error}")
    else:
        context.journal.record_event(ev.TranscriptStored(task=task_id, round=transcript.round, commit=commit))


def upload_transcripts(context: RunContext) -> None:
    try:
        for finding in context.transcript_store.push_new_commits():
            context.listener.notice(f"A transcript was not pushed, because {finding}")
    except ZooError as error:
        context.listener.notice(str(error))
