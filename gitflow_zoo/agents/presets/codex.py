"""The preset `codex`: the options of `codex exec`, its JSON output and its session log."""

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
from gitflow_zoo.core.values import Usage, format_as_text
from gitflow_zoo.execution.job import Job
from gitflow_zoo.execution.usage_report import TokenCount
from gitflow_zoo.spec.agent_config import Agent
from gitflow_zoo.spec.parsing.decoding import decode_json

_SETTINGS = """\
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features.statsig_gates = false
features.plugins = false
features.unbounded_connection_retries = false
"""
"""Feature gates and plugins are downloaded at startup. With unbounded retries, only the timeout would end an outage."""
_RESULT_FIELDS = ("aggregated_output", "error", "result")
_STATUS_FIELDS = ("id", "type", "status", "exit_code")


class _TokenUsage(Struct):
    """`input_tokens` includes both cache counts, and `output_tokens` includes reasoning."""

    input_tokens: TokenCount = 0
    cached_input_tokens: TokenCount = 0
    cache_write_input_tokens: TokenCount = 0
    output_tokens: TokenCount = 0


class _Error(Struct):
    message: str = ""


class _Line(Struct):
    type: str
    item: dict[str, Any] = {}
    message: str = ""
    error: _Error | None = None
    usage: _TokenUsage | None = None


class _LogLine(Struct):
    type: str = ""
    payload: msgspec.Raw = msgspec.Raw()


class _UsageRecord(Struct):
    response_id: str
    usage: _TokenUsage
    model: str = ""


def _build_script(job: Job, agent: Agent, state_directory: Path) -> str:
    (state_directory / "config.toml").write_text(_SETTINGS)
    arguments = [
        *("codex", "exec", "--json", "--skip-git-repo-check"),
        # The stage's sandbox applies. Codex's own would also block the hosts in `network`.
        "--dangerously-bypass-approvals-and-sandbox",
        f"--web-search={'live' if 'web_search' in job.stage.requires else 'disabled'}",
        *([f"--model={agent.model}"] if agent.model else []),
        "-",
    ]
    # Codex reads its base URL only from its settings, and the strict sandbox sets the variable when the shell starts.
    return (
        f"export CODEX_HOME={shlex.quote(str(state_directory))}\n"
        """[ -z "$OPENAI_BASE_URL" ] || echo "openai_base_url = '$OPENAI_BASE_URL'" >>"$CODEX_HOME/config.toml"\n"""
        f"exec {shlex.join(arguments)}"
    )


def _parse_output_line(data: bytes) -> Iterator[CliEvent]:
    match line := decode_json(data, _Line):
        case _Line(type="item.completed", item={"type": "agent_message", "text": str(text)}):
            yield AssistantText(text)
        case _Line(type="item.completed", item={"type": "error", "message": str(text)}):
            yield Diagnostic(text)
        case _Line(item={"type": "agent_message" | "error" | "reasoning" | "todo_list"}):
            pass
        case _Line(type="item.started" | "item.completed", item={"id": str(call_id), "type": item_type} as item):
            arguments = {key: value for key, value in item.items() if key not in _RESULT_FIELDS + _STATUS_FIELDS}
            yield ToolStarted(call_id, str(item.get("tool") or item_type), arguments)
            if line.type == "item.completed":
                result = next(filter(None, map(item.get, _RESULT_FIELDS)), "")
                yield ToolFinished(call_id, format_as_text(result), item.get("status") in ("failed", "declined"))
        case _Line(type="error"):
            yield Diagnostic(line.message, is_error=True)
        case _Line(type="turn.failed"):
            yield FinalReport(is_success=False, error=line.error.message if line.error else "")
        case _Line(type="turn.completed"):
            yield FinalReport(is_success=True, usage_by_model={"": _convert_usage(line.usage)} if line.usage else {})


def _parse_session_log_line(data: bytes) -> Iterator[CallUsage]:
    if (line := decode_json(data, _LogLine)).type == "token_usage_record":
        record = decode_json(bytes(line.payload), _UsageRecord)
        yield CallUsage(record.response_id, record.model, _convert_usage(record.usage))


def _convert_usage(usage: _TokenUsage) -> Usage:
    return Usage(
        input_tokens=max(usage.input_tokens - usage.cached_input_tokens - usage.cache_write_input_tokens, 0),
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cached_input_tokens,
        cache_write_tokens=usage.cache_write_input_tokens,
    )


CODEX = Preset(
    title="Codex",
    executable="codex",
    npm_package="@openai/codex",
    build_script=_build_script,
    parse_output_line=_parse_output_line,
    parse_session_log_line=_parse_session_log_line,
)
