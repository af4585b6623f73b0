"""Executes a model's tool calls."""

from collections.abc import Mapping, Sequence
from inspect import isawaitable

import msgspec

from gitflow_zoo.agents.providers.base import ContentPart, TextPart, ToolCall, ToolDefinition, ToolResult
from gitflow_zoo.agents.tools.arguments import decode_stringified_arguments, require_known_arguments
from gitflow_zoo.agents.tools.base import Tool, ToolOutput
from gitflow_zoo.agents.tools.long_text import LongTextStore
from gitflow_zoo.core.redaction import redact_secrets
from gitflow_zoo.errors import TaskError, ZooError
from gitflow_zoo.log import DebugLogger

_logger = DebugLogger(__name__)


class ToolExecutor:
    """Calls `tools`, and adds `read_output` for the results that it abbreviates and for `long_texts`."""

    def __init__(
        self,
        tools: Sequence[Tool],
        secrets: tuple[str, ...],
        context_tokens: int,
        long_texts: Mapping[str, str] = frozendict(),
    ) -> None:
        self._secrets = secrets
        self._long_texts = LongTextStore(long_texts, context_tokens)
        read_output_tool = self._long_texts.build_tool(is_external=any(tool.is_external for tool in tools))
        self._tools = {tool.definition.name: tool for tool in (*tools, read_output_tool)}

    @property
    def definitions(self) -> list[ToolDefinition]:
        return [tool.definition for tool in self._tools.values()]

    def is_external_tool(self, name: str) -> bool:
        return name in self._tools and self._tools[name].is_external

    async def execute_call(self, call: ToolCall) -> ToolResult:
        """Execute `call`, and return its redacted result. An invalid or failed call gives an error result."""
        try:
            is_error, output = False, await self._call_tool(call)
        except (ZooError, OSError, ValueError, msgspec.ValidationError) as error:
            is_error, output = True, str(error)
        parts: list[ContentPart] = [TextPart(output)] if isinstance(output, str) else output or [TextPart("")]
        is_page = not is_error and self._tools[call.name].is_paginated
        content = (self._normalize_text(part, is_page) if isinstance(part, TextPart) else part for part in parts)
        return ToolResult(call.id, tuple(content), is_error)

    async def _call_tool(self, call: ToolCall) -> ToolOutput:
        if (tool := self._tools.get(call.name)) is None:
            raise TaskError(f"There is no such tool. You have: {', '.join(self._tools)}.")
        if call.arguments_error:
            raise TaskError(call.arguments_error)
        schema = tool.definition.input_schema
        require_known_arguments(call.arguments, schema)
        arguments = call.arguments if tool.accepts_json_text else decode_stringified_arguments(call.arguments, schema)
        with _logger.log_duration("Tool %s", call.name):
            return_value = tool.handler(arguments)
            return await return_value if isawaitable(return_value) else return_value

    def _normalize_text(self, part: TextPart, is_page: bool) -> TextPart:
        """Return `part` redacted, encodable as UTF-8 and not blank."""
        # A request must be valid UTF-8, and a file name need not be.
        text = redact_secrets(part.text, self._secrets).encode(errors="replace").decode()
        text = self._long_texts.abbreviate_text(text, is_page)
        return TextPart(text if text.strip() else "[Nothing.]")
