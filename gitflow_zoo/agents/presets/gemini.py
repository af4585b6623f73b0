"""The preset `gemini`: Gemini CLI's options, its `stream-json` output and its session log."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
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
from gitflow_zoo.execution.usage_report import TokenCount
from gitflow_zoo.spec.agent_config import Agent
from gitflow_zoo.spec.parsing.decoding import decode_json

_WEB_TOOLS = {"web_search": "google_web_search", "web_fetch": "web_fetch"}


class _Tokens(Struct, rename={"total": "total_tokens", "input": "input_tokens", "output": "output_tokens"}):
    """`input` includes `cached`. `output` excludes thinking, which is billed as output and is part of `total`."""

    total: TokenCount = 0
    input: TokenCount = 0
    output: TokenCount = 0
    cached: TokenCount = 0


class _LoggedTokens(Struct):
    """The fields of `_Tokens` under their names in the session log."""

    total: TokenCount = 0
    input: TokenCount = 0
    output: TokenCount = 0
    cached: TokenCount = 0


class _Stats(Struct):
    models: dict[str, _Tokens] = {}


class _Error(Struct):
    message: str = ""


class _Line(Struct):
    type: str
    role: str = ""
    content: str = ""
    tool_id: str = ""
    tool_name: str = ""
    parameters: dict[str, Any] = {}
    status: str = ""
    output: str | None = None
    severity: str = ""
    message: str = ""
    error: _Error | None = None
    stats: _Stats | None = None


class _LogLine(Struct):
    id: str = ""
    model: str = ""
    tokens: _LoggedTokens | None = None


def _build_script(job: Job, agent: Agent, state_directory: Path) -> str:
    settings = {
        # With a base URL, Gemini CLI uses its key only if the settings say so.
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "privacy": {"usageStatisticsEnabled": False},
        "tools": {"exclude": [tool for capability, tool in _WEB_TOOLS.items() if capability not in job.stage.requires]},
    }
    (state_directory / ".gemini").mkdir()
    (state_directory / ".gemini/settings.json").write_bytes(msgspec.json.encode(settings))
    arguments = [
        *("gemini", "--output-format=stream-json", "--skip-trust", "--approval-mode=yolo"),
        *(f"--include-directories={path}" for path in (job.previous_outputs_directory, job.scratch_directory)),
        *([f"--model={agent.model}"] if agent.model else []),
    ]
    return (
        f"export GEMINI_CLI_HOME={shlex.quote(str(state_directory))} GEMINI_TELEMETRY_ENABLED=false\n"
        f"exec {shlex.join(arguments)}"
    )


def _parse_output_line(data: bytes) -> Iterator[CliEvent]:
    line = decode_json(data, _Line)
    error = line.error.message if line.error else ""
    match line.type:
        case "message" if line.role == "assistant":
            yield AssistantText(line.content, is_delta=True)
        case "tool_use":
            yield ToolStarted(line.tool_id, line.tool_name, line.parameters)
        case "tool_result":
            yield ToolFinished(line.tool_id, error or line.output or "", line.status == "error")
        case "error":
            yield Diagnostic(line.message, is_error=line.severity == "error")
        case "result":
            tokens_by_model = line.stats.models if line.stats else {}
            usage_by_model = {model: _convert_usage(tokens) for model, tokens in tokens_by_model.items()}
            yield FinalReport(is_success=line.status == "success", error=error, usage_by_model=usage_by_model)


def _parse_session_log_line(data: bytes) -> Iterator[CallUsage]:
    if (line := decode_json(data, _LogLine)).tokens:
        yield CallUsage(line.id, line.model, _convert_usage(line.tokens))


def _convert_usage(tokens: _Tokens | _LoggedTokens) -> Usage:
    return Usage(
        input_tokens=max(tokens.input - tokens.cached, 0),
        output_tokens=max(tokens.total - tokens.input, tokens.output),
        cache_read_tokens=tokens.cached,
    )


GEMINI = Preset(
    title="Gemini CLI",
    executable="gemini",
    npm_package="@google/gemini-cli",
    build_script=_build_script,
    parse_output_line=_parse_output_line,
    parse_session_log_line=_parse_session_log_line,
)
