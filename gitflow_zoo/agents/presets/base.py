"""The definition of a preset, and the vendor-neutral events that its output is parsed into."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from msgspec import Struct

from gitflow_zoo.core.values import Usage
from gitflow_zoo.execution.job import Job
from gitflow_zoo.spec.agent_config import Agent


class AssistantText(Struct, frozen=True):
    text: str
    is_delta: bool = False
    """Whether `text` is one fragment of a message, which ends at the next event of another kind."""


class ToolStarted(Struct, frozen=True):
    """A repetition with the same `call_id` is ignored."""

    call_id: str
    name: str
    arguments: dict[str, Any]


class ToolFinished(Struct, frozen=True):
    call_id: str
    text: str
    is_error: bool


class Diagnostic(Struct, frozen=True):
    """A warning or an error of the CLI itself, which may continue after it."""

    text: str
    is_error: bool = False


class CallUsage(Struct, frozen=True):
    """The tokens of one model call so far. A later event with the same `call_id` may raise the counts."""

    call_id: str
    model: str
    usage: Usage


class FinalReport(Struct, frozen=True, kw_only=True):
    is_success: bool
    error: str = ""
    has_reached_budget: bool = False
    message: str | None = None
    """The final message, or None if it is the last `AssistantText` after the last tool call."""
    usage_by_model: dict[str, Usage] = {}
    """The token totals of the whole session. The key is empty if the CLI does not name the model."""
    usd: float | None = None


type CliEvent = AssistantText | ToolStarted | ToolFinished | Diagnostic | CallUsage | FinalReport


class Preset(Struct, frozen=True, kw_only=True):
    """One CLI. Its parsers take one line, and raise `msgspec.DecodeError` if it is not in the CLI's format."""

    title: str
    executable: str
    npm_package: str
    build_script: Callable[[Job, Agent, Path], str]
    """Returns the shell script that runs the CLI. The path is an empty directory for the CLI's settings and state."""
    parse_output_line: Callable[[bytes], Iterable[CliEvent]]
    parse_session_log_line: Callable[[bytes], Iterable[CallUsage]] | None = None
    """For a CLI that prints its usage only at the end, but logs that of each call in its state directory."""
    reports_cost: bool = False
