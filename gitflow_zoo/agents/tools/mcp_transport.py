"""MCP's stdio transport over a `Process`.

The SDK's `stdio_client` cannot use a process that a `ProcessLauncher` started. This module replaces only its line
framing and its shutdown sequence; the SDK's client still implements the protocol.
"""

import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp import types
from mcp.shared.message import SessionMessage

from gitflow_zoo.execution.launcher import Process

FLUSH_TIMEOUT_SECONDS = 0.5
EXIT_TIMEOUT_SECONDS = 2.0
"""The time that a server has to exit after its standard input is closed, and again after SIGTERM."""
EXIT_POLL_SECONDS = 0.01
READ_BUFFER_BYTES = 1 << 16

type IncomingMessage = SessionMessage | Exception


@asynccontextmanager
async def open_stdio_transport(
    process: Process,
) -> AsyncIterator[tuple[MemoryObjectReceiveStream[IncomingMessage], MemoryObjectSendStream[SessionMessage]]]:
    """Yield the read and write streams for `mcp.Client`.

    On exit, close the server's standard input, and send SIGTERM if it does not exit. The caller must kill and
    close `process` afterwards.
    """
    incoming_sender, read_stream = anyio.create_memory_object_stream[IncomingMessage]()
    write_stream, outgoing_receiver = anyio.create_memory_object_stream[SessionMessage]()
    writer_scope = anyio.CancelScope()
    os.set_blocking(process.stdin_descriptor, False)
    os.set_blocking(process.stdout_descriptor, False)

    async def write_messages() -> None:
        with writer_scope, outgoing_receiver:
            try:
                async for session_message in outgoing_receiver:
                    line = session_message.message.model_dump_json(by_alias=True, exclude_unset=True) + "\n"
                    await _write_all(process.stdin_descriptor, line.encode())
            except OSError:
                # The server may still be running. Close the read stream so that pending requests fail, not hang.
                incoming_sender.close()
        process.close_stdin()

    async with anyio.create_task_group() as task_group:
        task_group.start_soon(_read_messages, process.stdout_descriptor, incoming_sender)
        task_group.start_soon(write_messages)
        try:
            yield read_stream, write_stream
        finally:
            read_stream.close()
            write_stream.close()
            writer_scope.deadline = anyio.current_time() + FLUSH_TIMEOUT_SECONDS
            with anyio.CancelScope(shield=True):
                if not await _wait_for_exit(process):
                    process.terminate()
                    await _wait_for_exit(process)
            task_group.cancel_scope.cancel()


async def _read_messages(descriptor: int, sender: MemoryObjectSendStream[IncomingMessage]) -> None:
    with sender, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
        buffer = bytearray()
        while chunk := await _read_chunk(descriptor):
            buffer += chunk
            if b"\n" in chunk:  # Splitting after every chunk would be quadratic in the line length.
                *lines, buffer = buffer.split(b"\n")
                for line in lines:
                    await sender.send(_parse_message(line.decode(errors="replace")))
    # Discard the remaining output: a server that is blocked on a full pipe cannot exit.
    while await _read_chunk(descriptor):
        pass


def _parse_message(line: str) -> IncomingMessage:
    """Return the message in `line`, or the parse error, which the SDK's session handles."""
    try:
        return SessionMessage(types.jsonrpc_message_adapter.validate_json(line, by_name=False))
    except ValueError as parse_error:
        # If only an escape sequence is invalid, such as a lone surrogate, fail the request so that it does not hang.
        with suppress(ValueError):
            message = types.jsonrpc_message_adapter.validate_json(re.sub(r"\\.", "", line), by_name=False)
            if isinstance(message, types.JSONRPCResponse | types.JSONRPCError):
                error = types.ErrorData(code=types.PARSE_ERROR, message="Server response contains undecodable text")
                return SessionMessage(types.JSONRPCError(jsonrpc="2.0", id=message.id, error=error))
        return parse_error


async def _read_chunk(descriptor: int) -> bytes:
    while True:
        await anyio.wait_readable(descriptor)
        with suppress(BlockingIOError):
            return os.read(descriptor, READ_BUFFER_BYTES)


async def _write_all(descriptor: int, data: bytes) -> None:
    remaining_data = memoryview(data)
    while remaining_data:
        try:
            remaining_data = remaining_data[os.write(descriptor, remaining_data) :]
        except BlockingIOError:
            await anyio.wait_writable(descriptor)


async def _wait_for_exit(process: Process) -> bool:
    """Return True if `process` exits within `EXIT_TIMEOUT_SECONDS`."""
    with anyio.move_on_after(EXIT_TIMEOUT_SECONDS):
        while process.is_running():
            await anyio.sleep(EXIT_POLL_SECONDS)
        return True
    return False
