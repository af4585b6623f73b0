"""The stored record of one attempt. As in the ledger format, fields may only be added, with defaults."""

from datetime import datetime
from typing import Any, Literal

from gitflow_zoo.core.values import Usage
from gitflow_zoo.spec.record import Record

TRANSCRIPT_JSON_PATH = "transcript.json"
TRANSCRIPT_TEXT_PATH = "transcript.txt"
"""The same content as `zoo transcript` prints it, for links from a forge."""


class TranscriptEntry(Record, frozen=True, kw_only=True):
    """One message, tool call or tool result of a conversation, or a program's output."""

    kind: Literal["system", "user", "assistant", "tool_call", "tool_result", "output", "notice"]
    """`notice` is zoo's own remark, such as that the conversation was compacted. It was not sent to the model."""
    text: str = ""
    tool: str = ""
    arguments: dict[str, Any] | None = None
    is_error: bool = False
    model: str = ""
    """For an `assistant` entry, like `usage` and `request_id`."""
    usage: Usage | None = None
    request_id: str = ""


class Transcript(Record, frozen=True, kw_only=True):
    task: str
    """The task's id or, for an approving agent, the id of its review."""
    round: int
    ended: datetime
    status: str
    """A value of `JobOutcome.status`."""
    reason: str = ""
    agent: str = ""
    models: tuple[str, ...] = ()
    """The models that were called, in order. There are several after a fallback."""
    usage: Usage = Usage()
    entries: tuple[TranscriptEntry, ...] = ()
