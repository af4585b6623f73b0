"""MCP servers that are reached by URL."""

import base64
import random
import socket
import struct
import threading
import zlib
from contextlib import ExitStack, contextmanager

import anyio
import pytest
import uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver import Image
from starlette.responses import JSONResponse, PlainTextResponse, RedirectResponse

from gitflow_zoo.agents import media
from gitflow_zoo.errors import TaskError
from gitflow_zoo.spec.agent_config import McpServer
from tests.fakes.messages_api import (
    extract_request_text,
    get_tool_names,
    make_model_response,
    make_text_block,
    make_tool_call,
)
from tests.support.project import wait_until

SECRET = "swordfish"


def build_noise_png(side_pixels):
    rng = random.Random(0)
    rows = b"".join(b"\0" + rng.randbytes(3 * side_pixels) for _ in range(side_pixels))
    header = struct.pack(">IIBBBBB", side_pixels, side_pixels, 8, 2, 0, 0, 0)
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


def build_sdk_app():
    server = MCPServer("test", log_level="CRITICAL")

    @server.tool()
    async def echo(text: str, delay_seconds: float = 0) -> str:
        await anyio.sleep(delay_seconds)
        return text

    @server.tool()
    def screenshot():
        return ["The screen:", Image(data=build_noise_png(600), format="png")]

    return server.streamable_http_app()


@contextmanager
def serve_app(app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, interface="asgi3", timeout_graceful_shutdown=1))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            wait_until(lambda: server.started)
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def start_server():
    """Return a function that serves the SDK's app, and returns its URL and the headers of the requests.

    `intercept` takes a request's method and headers, and may return an ASGI app that handles it instead.
    """
    with ExitStack() as exit_stack:

        def start_sdk_server(intercept=lambda method, headers: None):
            sdk_app, received_headers = build_sdk_app(), []

            async def handle_request(scope, receive, send):
                app = None
                if scope["type"] == "http":
                    received_headers.append({name.decode(): value.decode() for name, value in scope["headers"]})
                    app = intercept(scope["method"], received_headers[-1])
                await (app or sdk_app)(scope, receive, send)

            return exit_stack.enter_context(serve_app(handle_request)), received_headers

        yield start_sdk_server


@pytest.fixture
def call_tools(agent_runner):
    def run_calls(url, *calls, secret=SECRET, **settings):
        server = McpServer(url=url, headers={"X-Key": "Key ${KEY}"}, secrets=("KEY",), **settings)
        attempt = agent_runner(
            [*map(make_model_response, calls), make_model_response(make_text_block("Done."))],
            agent={"mcp": {"db": server}},
            stage={"requires": ("db",)},
            environ={"KEY": secret},
            secrets=(secret,),
        )
        attempt.results = [request["messages"][-1]["content"][0] for request in attempt.requests[1:]]
        return attempt

    return run_calls


def refuse_discovery(method, headers):
    """Make the client use the older protocol, which has a handshake and sessions."""
    return PlainTextResponse("", 404) if headers.get("mcp-method") == "server/discover" else None


async def wait_for_disconnect(scope, receive, send):
    while (await receive())["type"] != "http.disconnect":
        pass


def test_allowed_tool_is_called_with_headers(start_server, call_tools):
    url, received_headers = start_server()
    calls = make_tool_call("db__echo", text=f"a {SECRET}"), make_tool_call("db__screenshot")
    attempt = call_tools(url, *calls, tools=("echo",), secret=f"{SECRET}\n")
    assert get_tool_names(attempt.requests[0]) == ["report", "db__echo", "read_output"]
    assert (extract_request_text(attempt.results[0]), attempt.results[1]["is_error"]) == ("a ***", True)
    assert {headers["x-key"] for headers in received_headers} == {f"Key {SECRET}"}
    assert not attempt.job.can_run_programs


def test_unknown_allowed_tool_fails_task_and_lists_tools(start_server, call_tools):
    attempt = call_tools(start_server()[0], tools=("echo", "ecco"))
    assert "has no tool 'ecco' (it has: echo, screenshot)" in attempt.outcome.reason and not attempt.requests


@pytest.mark.parametrize("intercept", [lambda method, headers: None, refuse_discovery], ids=["stateless", "sessions"])
def test_call_timeout_is_tool_error_and_next_call_works(start_server, call_tools, intercept):
    calls = make_tool_call("db__echo", text="a", delay_seconds=60), make_tool_call("db__echo", text="b")
    attempt = call_tools(start_server(intercept)[0], *calls, timeout=2)
    assert attempt.results[0]["is_error"] and "timed out after 2 s" in extract_request_text(attempt.results[0])
    assert (attempt.outcome.status, extract_request_text(attempt.results[1])) == ("ok", "b")


def test_listing_timeout_fails_task(start_server, call_tools):
    url, _ = start_server(lambda _, headers: headers.get("mcp-method") == "tools/list" and wait_for_disconnect)
    assert "`db` is unavailable (timed out after 0.5 s)" in call_tools(url, timeout=0.5).outcome.reason


def test_unanswered_disconnect_does_not_block_task(start_server, call_tools):
    url, received_headers = start_server(
        lambda method, headers: wait_for_disconnect if method == "DELETE" else refuse_discovery(method, headers)
    )
    assert call_tools(url).outcome.status == "ok" and "mcp-session-id" in received_headers[-1]


def test_http_error_during_call_is_tool_error(start_server, call_tools):
    url, _ = start_server(lambda _, headers: headers.get("mcp-name") == "screenshot" and PlainTextResponse("", 503))
    attempt = call_tools(url, make_tool_call("db__screenshot"), make_tool_call("db__echo", text="b"))
    first_text, second_text = map(extract_request_text, attempt.results)
    assert (first_text.startswith("The server failed: HTTP 503"), second_text) == (True, "b")


def test_broken_connection_during_call_is_tool_error(start_server, call_tools):
    async def send_partial_response(scope, receive, send):
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", b"application/json")]})
        await send({"type": "http.response.body", "body": b"{", "more_body": True})

    url, _ = start_server(lambda _, headers: headers.get("mcp-name") == "screenshot" and send_partial_response)
    attempt = call_tools(url, make_tool_call("db__screenshot"), make_tool_call("db__echo", text="b"))
    first_text, second_text = map(extract_request_text, attempt.results)
    assert (first_text.startswith("The server failed: HTTP request failed"), second_text) == (True, "b")


def test_stage_timeout_interrupts_call(start_server, agent_runner):
    attempt = agent_runner(
        [make_model_response(make_tool_call("db__echo", text="a", delay_seconds=60))],
        agent={"mcp": {"db": McpServer(url=start_server(refuse_discovery)[0])}},
        stage={"requires": ("db",), "timeout": 2},
    )
    assert (attempt.outcome.status, "timed out" in attempt.outcome.reason) == ("failed", True)


def test_redirect_to_other_origin_is_not_followed(start_server, call_tools):
    other_url, other_headers = start_server()
    attempt = call_tools(start_server(lambda *_: RedirectResponse(f"{other_url}?key={SECRET}", 307))[0])
    assert f"Redirect to {other_url} not followed" in attempt.outcome.reason and other_headers == []


def test_rejected_credential_is_not_in_error(start_server, call_tools):
    def reject_key(method, headers):
        error = {"code": -32000, "message": f"{headers['x-key']} is revoked"}
        return JSONResponse({"jsonrpc": "2.0", "id": None, "error": error}, 401)

    assert "(HTTP 401: *** is revoked)" in call_tools(start_server(reject_key)[0]).outcome.reason.replace("Key ", "")


def test_secret_that_is_not_header_value_is_named(start_server, call_tools):
    reason = call_tools(start_server()[0], secret=f"{SECRET}\né").outcome.reason
    assert "the secret KEY must be one line" in reason and SECRET not in reason


def test_refused_connection_fails_task(call_tools):
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        reason = call_tools(f"http://127.0.0.1:{unused_socket.getsockname()[1]}/mcp?key=hunter2").outcome.reason
    assert "`db` is unavailable (HTTP request failed: ConnectError" in reason and "hunter2" not in reason


def test_image_larger_than_default_event_limit_reaches_model(start_server, call_tools):
    [result] = call_tools(start_server(refuse_discovery)[0], make_tool_call("db__screenshot")).results
    assert base64.b64decode(result["content"][1]["source"]["data"]) == build_noise_png(600)


def test_rejected_image_is_replaced_with_reason(start_server, call_tools, monkeypatch):
    def reject_image(media_type, data):
        raise TaskError("it is too large")

    monkeypatch.setattr(media, "build_media_part", reject_image)
    [result] = call_tools(start_server()[0], make_tool_call("db__screenshot")).results
    assert [part["text"] for part in result["content"]] == [
        "The screen:",
        "[An image that cannot be shown: it is too large]",
    ]
