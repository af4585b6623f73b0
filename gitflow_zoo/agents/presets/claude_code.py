"""The preset `claude-code`: Claude Code's options and its `stream-json` output."""

import math
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct

from gitflow_zoo.agents.presets.base import (
    AssistantText,
    CallUsage,
    CliEvent,
    Diagnostic,
    FinalReport,
    Preset,
    ToolFinished,
    ToolStarted,
)
from gitflow_zoo.core.values import Usage
from gitflow_zoo.execution.job import Job
from gitflow_zoo.execution.usage_report import TokenCount, UsdAmount
from gitflow_zoo.spec.agent_config import Agent
from gitflow_zoo.spec.parsing.decoding import decode_json

_WEB_TOOLS = {"web_search": "WebSearch", "web_fetch": "WebFetch"}


class _Block(Struct):
    type: str
    text: str = ""
    id: str = ""
    name: str = ""
    input: dict[str, Any] = {}
    tool_use_id: str = ""
    content: Any = ""
    is_error: bool = False


class _MessageUsage(Struct):
    input_tokens: TokenCount | None = None
    output_tokens: TokenCount | None = None
    cache_read_input_tokens: TokenCount | None = None
    cache_creation_input_tokens: TokenCount | None = None


class _Message(Struct):
    id: str = ""
    model: str = ""
    content: str | list[_Block] = ""
    usage: _MessageUsage | None = None


class _ApiEvent(Struct):
    message: _Message | None = None
    usage: _MessageUsage | None = None


class _ModelUsage(Struct, rename="camel"):
    input_tokens: TokenCount = 0
    output_tokens: TokenCount = 0
    cache_read_input_tokens: TokenCount = 0
    cache_creation_input_tokens: TokenCount = 0


class _Line(Struct, rename={"model_usage": "modelUsage"}):
    type: str
    subtype: str = ""
    message: _Message | str | None = None
    is_api_error_message: bool = False
    event: _ApiEvent | None = None
    api_message_id: str = ""
    error: Any = None
    error_status: int | None = None
    is_error: bool = False
    result: str | None = None
    errors: list[str] = []
    total_cost_usd: UsdAmount | None = None
    model_usage: dict[str, _ModelUsage] = {}


def _build_script(job: Job, agent: Agent, state_directory: Path) -> str:
    allowed_tools = ["Bash", *(tool for capability, tool in _WEB_TOOLS.items() if capability in job.stage.requires)]
    arguments = [
        *("claude", "--print", "--output-format", "stream-json", "--verbose", "--no-session-persistence"),
        # Only the API's own events have the final output token count of each call.
        "--include-partial-messages",
        *("--permission-mode", "acceptEdits", "--allowedTools", ",".join(allowed_tools)),
        *("--add-dir", str(job.previous_outputs_directory), str(job.scratch_directory)),
    ]
    if agent.model:
        arguments.append(f"--model={agent.model}")
    if not agent.price:  # Claude Code applies the limit at its own prices.
        # Rounded up, so that the budget is spent whenever the limit is reached. Zero is not a valid limit.
        limit_usd = max(math.ceil(job.monitor.get_remaining_usd() * 10_000), 1) / 10_000
        arguments.append(f"--max-budget-usd={limit_usd:.4f}")
    return (
        f"export CLAUDE_CONFIG_DIR={shlex.quote(str(state_directory))}\n"
        "export CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1 DISABLE_AUTOUPDATER=1\n"
        f"exec {shlex.join(arguments)}"
    )


def _parse_output_line(data: bytes) -> Iterator[CliEvent]:
    match line := decode_json(data, _Line):
        case _Line(type="assistant", message=_Message(content=list(blocks)), is_api_error_message=True):
            yield Diagnostic("".join(block.text for block in blocks), is_error=True)
        case _Line(type="assistant" | "user", message=_Message(content=list(blocks)) as message):
            if message.usage:
                yield CallUsage(message.id, message.model, _convert_usage(message.usage))
            yield from _parse_blocks(blocks, is_assistant=line.type == "assistant")
        case _Line(type="stream_event", event=_ApiEvent(message=_Message(usage=_MessageUsage() as usage) as message)):
            yield CallUsage(message.id, message.model, _convert_usage(usage))
        case _Line(type="stream_event", event=_ApiEvent(usage=_MessageUsage() as usage)) if line.api_message_id:
            yield CallUsage(line.api_message_id, "", _convert_usage(usage))
        case _Line(type="system", subtype="api_retry"):
            yield Diagnostic(f"API error, retrying: {line.error_status or 'no response'} ({line.error})", is_error=True)
        case _Line(type="result"):
            yield FinalReport(
                is_success=not line.is_error,
                error=("; ".join(line.errors) or line.result or line.subtype) if line.is_error else "",
                has_reached_budget=line.subtype == "error_max_budget_usd",
                message=line.result,
                usage_by_model={model: _convert_usage(usage) for model, usage in line.model_usage.items()},
                usd=line.total_cost_usd,
            )


def _parse_blocks(blocks: list[_Block], is_assistant: bool) -> Iterator[CliEvent]:
    for block in blocks:
        if block.type == "text" and is_assistant:
            yield AssistantText(block.text)
        elif block.type == "tool_use":
            yield ToolStarted(block.id, block.name, block.input)
        elif block.type == "tool_result":
            parts = block.content if isinstance(block.content, list) else [block.content or ""]
            yield ToolFinished(block.tool_use_id, "\n".join(map(_format_result_part, parts)), block.is_error)


def _format_result_part(part: object) -> str:
    """Return the text of `part`, or only its type if it is an image or a document."""
    return str(part.get("text", f"[{part.get('type')}]") if isinstance(part, dict) else part)


def _convert_usage(usage: _MessageUsage | _ModelUsage) -> Usage:
    return Usage(
        input_tokens=usage.input_tokens or 0,
        output_tokens=usage.output_tokens or 0,
        cache_read_tokens=usage.cache_read_input_tokens or 0,
        cache_write_tokens=usage.cache_creation_input_tokens or 0,
    )


CLAUDE_CODE = Preset(
    title="Claude Code",
    executable="claude",
    npm_package="@anthropic-ai/claude-code",
    build_script=_build_script,
    parse_output_line=_parse_output_line,
    reports_cost=True,
)
