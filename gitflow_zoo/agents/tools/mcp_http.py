"""The connection to an MCP server's `url`, over the SDK's Streamable HTTP transport."""

import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

import httpx2
from mcp.client._transport import Transport, TransportStreams
from mcp.client.streamable_http import streamable_http_client

from gitflow_zoo.errors import TaskError
from gitflow_zoo.spec.agent_config import McpServer
from gitflow_zoo.spec.mcp_server_builder import HEADER_VALUE_PATTERN, SECRET_REFERENCE_PATTERN

MAX_EVENT_BYTES = 64 * 1024 * 1024
"""The SDK's default of 1 MB is smaller than many images."""
DISCONNECT_TIMEOUT_SECONDS = 2.0


class HttpConnection:
    """Sends a server's `headers` to its `url`. The SDK follows a redirect only within the origin of `url`."""

    def __init__(self, server: McpServer, environ: Mapping[str, str]) -> None:
        self._server, self._environ = server, environ
        self.error_status = ""
        """The status of the last message's response if it was an error, which the SDK's exceptions omit."""

    def create_transport(self) -> Transport:
        """Raise `TaskError` if a secret cannot be sent in a header."""
        headers = {
            name: SECRET_REFERENCE_PATTERN.sub(self._get_secret, value).strip()
            for name, value in self._server.headers.items()
        }
        return self._open_transport(headers)

    def _get_secret(self, reference: re.Match[str]) -> str:
        value = self._environ.get(reference[1], "").strip()
        if not HEADER_VALUE_PATTERN.fullmatch(value):
            raise TaskError(f"the secret {reference[1]} must be one line of ASCII text to be sent in a header")
        return value

    @asynccontextmanager
    async def _open_transport(self, headers: dict[str, str]) -> AsyncIterator[TransportStreams]:
        assert self._server.url
        async with (
            # The caller limits each whole call, which a timeout for each read would not.
            httpx2.AsyncClient(
                headers=headers,
                timeout=None,
                event_hooks={"request": [self._prepare_request], "response": [self._record_status]},
            ) as http_client,
            streamable_http_client(
                self._server.url,
                http_client=http_client,
                max_sse_event_size=MAX_EVENT_BYTES,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams

    async def _prepare_request(self, request: httpx2.Request) -> None:
        if request.method == "POST":
            self.error_status = ""
        elif request.method == "DELETE":
            request.extensions["timeout"] = httpx2.Timeout(DISCONNECT_TIMEOUT_SECONDS).as_dict()

    async def _record_status(self, response: httpx2.Response) -> None:
        if response.request.method == "POST" and response.is_error:
            self.error_status = f"HTTP {response.status_code}"
