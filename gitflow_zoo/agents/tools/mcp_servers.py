"""Connects to MCP servers for the duration of an attempt, and exposes their tools."""

import asyncio
import logging
import shlex
from collections.abc import Mapping
from contextlib import AsyncExitStack
from functools import partial

import mcp
from mcp import types
from mcp.client import Transport
from mcp.client.stdio import get_default_environment

from gitflow_zoo.agents.providers.base import ContentPart, JsonObject, ToolDefinition
from gitflow_zoo.agents.tools.base import Tool, sanitize_tool_name
from gitflow_zoo.agents.tools.mcp_http import HttpConnection
from gitflow_zoo.agents.tools.mcp_listing import ToolLister
from gitflow_zoo.agents.tools.mcp_results import convert_call_result
from gitflow_zoo.agents.tools.mcp_transport import open_stdio_transport
from gitflow_zoo.agents.tools.schema import convert_input_schema
from gitflow_zoo.agents.tools.schema_conversion import SchemaConversionError
from gitflow_zoo.core.redaction import redact_secrets
from gitflow_zoo.errors import TaskError
from gitflow_zoo.execution.environment import select_inherited_variables
from gitflow_zoo.execution.job import CancellationToken, Job
from gitflow_zoo.execution.launcher import Process, ProcessSpec
from gitflow_zoo.execution.sandbox.policy import REFUSAL_NOTICE_PREFIX, SandboxPolicy
from gitflow_zoo.execution.scratch import read_scratch_text, write_scratch_file
from gitflow_zoo.spec.agent_config import McpServer
from gitflow_zoo.spec.diagnostics import escape_unprintable, quote_value, truncate_middle
from gitflow_zoo.spec.sandbox_levels import resolve_server_level

MAX_CAUSE_CHARACTERS = 500

# Without a handler, the SDK's warnings and tracebacks would go to standard error unredacted.
for _logger_name in "mcp", "client":
    logging.getLogger(_logger_name).addHandler(logging.NullHandler())


async def start_mcp_servers(
    job: Job, servers: Mapping[str, McpServer], exit_stack: AsyncExitStack, cancellation_token: CancellationToken
) -> list[Tool]:
    """Connect to `servers` and return their tools. They shut down with `exit_stack`, and are killed on cancellation."""
    sessions = [_ServerSession(job, name, server, exit_stack) for name, server in servers.items()]

    def kill_processes() -> None:
        for session in sessions:
            if session.process:
                session.process.kill()

    cancellation_token.cancel_callback = kill_processes
    return [tool for session in sessions for tool in await session.start_server()]


class _ServerSession:
    """One attempt's use of one server."""

    def __init__(self, job: Job, name: str, server: McpServer, exit_stack: AsyncExitStack) -> None:
        self._job, self._name, self._server, self._exit_stack = job, name, server, exit_stack
        self._http_connection = HttpConnection(server, job.environ) if server.url else None
        self._stderr_path = ""
        self.process: Process | None = None

    async def start_server(self) -> list[Tool]:
        """Return the server's allowed tools. Raise `TaskError` if it does not start, or lacks one of them."""
        lister = ToolLister()
        try:
            async with asyncio.timeout(self._server.timeout):
                transport = self._http_connection.create_transport() if self._http_connection else self._spawn_process()
                client = mcp.Client(transport, middleware=[lister.intercept_listing])
                server_tools = await lister.list_tools(await self._exit_stack.enter_async_context(client))
        except Exception as error:  # The SDK raises exception groups with its own errors and the transport's.
            raise TaskError(self._describe_startup_error(error)) from None
        tools = (self._convert_tool(client, tool) for tool in self._select_allowed_tools(server_tools))
        return list(filter(None, tools))

    def _spawn_process(self) -> Transport:
        job = self._job
        self._stderr_path = write_scratch_file(job.scratch_directory, f"mcp-{self._name}.log", b"")
        self.process = job.launcher.spawn(_build_process_spec(job, self._name, self._server, self._stderr_path))
        self._exit_stack.callback(_emit_refusal_notices, job, self._stderr_path)
        self._exit_stack.callback(self.process.close)
        self._exit_stack.callback(self.process.kill)
        return open_stdio_transport(self.process)

    def _select_allowed_tools(self, server_tools: dict[str, types.Tool]) -> list[types.Tool]:
        allowed_names = self._server.tools or server_tools
        if missing_names := [name for name in allowed_names if name not in server_tools]:
            available_names = self._sanitize_text(", ".join(server_tools)) or "none"
            raise TaskError(
                f"the MCP server `{self._name}` has no tool {', '.join(map(quote_value, missing_names))} "
                f"(it has: {available_names}); correct its `tools` in zoo.yml"
            )
        return [tool for name, tool in server_tools.items() if name in allowed_names]

    def _convert_tool(self, client: mcp.Client, tool: types.Tool) -> Tool | None:
        """Return `tool` for a model. If its schema would make the API reject the request, warn and return None."""
        try:
            schema = convert_input_schema(tool.input_schema)
        except SchemaConversionError as error:
            warning = f"skipped the tool `{tool.name}` of the MCP server `{self._name}`: unusable input schema: {error}"
            self._job.monitor.emit_output(f"warning: {self._sanitize_text(warning)}\n")
            return None
        name = sanitize_tool_name(f"{self._name}__{tool.name}")
        definition = ToolDefinition(name, tool.description or tool.name, schema)
        return Tool(definition, partial(self._call_tool, client, tool.name), is_external=True)

    async def _call_tool(self, client: mcp.Client, name: str, arguments: JsonObject) -> list[ContentPart]:
        try:
            async with asyncio.timeout(self._server.timeout):
                result = await client.call_tool(name, arguments)
        except TimeoutError:
            raise TaskError(
                f"The call timed out after {self._server.timeout:g} s. It may still take effect on the server."
            ) from None
        except Exception as error:  # Any server failure is a tool error for the model, not an engine error.
            raise TaskError(f"The server failed: {self._describe_error(error)}") from None
        return convert_call_result(result)

    def _describe_startup_error(self, error: Exception) -> str:
        stderr_text = read_scratch_text(self._stderr_path) if self._stderr_path else ""
        cause = redact_secrets(stderr_text, self._job.secrets)[-MAX_CAUSE_CHARACTERS:]
        keys = "`url` and `headers`" if self._server.url else "`command`"
        if isinstance(error, TimeoutError):
            cause = f"timed out after {self._server.timeout:g} s" + (f": {cause}" if cause else "")
            keys = f"`timeout` and its {keys}"
        failure = "is unavailable" if self._server.url else "did not start"
        cause = cause or self._describe_error(error)
        return f"the MCP server `{self._name}` {failure} ({cause}); check its {keys} in zoo.yml"

    def _describe_error(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        status = self._http_connection.error_status if self._http_connection else ""
        parts = status, str(error) or type(error).__name__, str(error.__cause__ or "")
        return truncate_middle(self._sanitize_text(": ".join(filter(None, parts))), MAX_CAUSE_CHARACTERS)

    def _sanitize_text(self, text: str) -> str:
        """Return `text`, which the server may have written, on one line and without credentials."""
        return escape_unprintable(redact_secrets(text, (*self._job.secrets, *self._server.headers.values())))


def _emit_refusal_notices(job: Job, stderr_path: str) -> None:
    for line in read_scratch_text(stderr_path).splitlines():
        if line.startswith(REFUSAL_NOTICE_PREFIX):
            job.monitor.emit_output(redact_secrets(f"{line}\n", job.secrets))


def _build_process_spec(job: Job, name: str, server: McpServer, stderr_path: str) -> ProcessSpec:
    assert job.agent
    return ProcessSpec(
        # The server must replace its shell. Otherwise the shell would hold the pipe open after the server closes it.
        command=f'exec "$BASH" -eo pipefail -c {shlex.quote(server.command)}',
        cwd=job.workspace,
        env=get_default_environment() | select_inherited_variables(job.environ, server.secrets) | server.env,
        scratch_directory=job.scratch_directory,
        stdin_path=None,
        stderr_path=stderr_path,
        sandbox=SandboxPolicy(
            level=resolve_server_level(job.stage, job.agent, server),
            network=server.network,
            mounts=server.mounts,
            settings_location=f"the MCP server `{name}` in zoo.yml",
        ),
    )
