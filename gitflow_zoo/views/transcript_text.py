"""Format a transcript as plain text, for `zoo transcript` and for the file that a pull request links to."""

from collections.abc import Iterator

from gitflow_zoo.core.transcripts import Transcript, TranscriptEntry
from gitflow_zoo.core.values import format_as_text
from gitflow_zoo.views.escaping import sanitize_line, sanitize_text
from gitflow_zoo.views.formatting import format_cost, format_count, format_timestamp

_STATUS_LABELS = {"ok": "finished", "exited": "failed", "budget": "paused", "stopped": "interrupted"}
_CONTENT_INDENT = "    "
"""Only zoo's own headings start in the first column, so a model's text cannot pass for one."""


def format_transcript(transcript: Transcript) -> str:
    status = _STATUS_LABELS.get(transcript.status, transcript.status)
    usage = transcript.usage
    properties = {
        "Agent": transcript.agent,
        "Model": ", ".join(transcript.models),
        "Cost": usage.calls and f"{format_cost(usage) or 'nothing'} in {format_count(usage.calls, 'call')}",
        "Reason": transcript.reason,
    }
    lines = [
        sanitize_line(f"== {transcript.task}, round {transcript.round}: {status} {format_timestamp(transcript.ended)}"),
        *(f"{name}: {sanitize_line(value, 2000)}" for name, value in properties.items() if value),
        *(line for entry in transcript.entries for line in _render_entry(entry)),
    ]
    return "\n".join([*lines, ""])


def _render_entry(entry: TranscriptEntry) -> Iterator[str]:
    labels = (
        entry.kind.replace("_", " "),
        entry.tool,
        "error" * entry.is_error,
        entry.model,
        format_cost(entry.usage) if entry.usage else "",
        entry.request_id,
    )
    yield ""
    yield sanitize_line(f"-- {' · '.join(filter(None, labels))}")
    paragraphs = [entry.text]
    for name, value in (entry.arguments or {}).items():
        text = format_as_text(value)
        paragraphs.append(f"{name}:\n{text}" if "\n" in text else f"{name}: {text}")
    for paragraph in filter(None, paragraphs):
        yield from (line and _CONTENT_INDENT + line for line in sanitize_text(paragraph).strip("\n").split("\n"))
