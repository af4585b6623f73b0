"""The lifecycle and the stdio transport of MCP servers."""

import json
import sys

import pytest

from gitflow_zoo.agents.tools import mcp_transport
from gitflow_zoo.spec.agent_config import McpServer
from tests.fakes.messages_api import (
    extract_request_text,
    get_tool_names,
    make_model_response,
    make_text_block,
    make_tool_call,
)
from tests.support.tool_schemas import assert_api_accepts_schema

SDK_SERVER_SOURCE = '''
import os, time
from mcp.server import MCPServer

server = MCPServer("test")

@server.tool()
def whoami(greeting: str) -> str:
    """Return the greeting, two variables and the pid."""
    return f"{greeting} {os.environ.get('DB_KEY')} {os.environ.get('ANTHROPIC_API_KEY')} {os.getpid()}"

server.run()
'''

# A minimal server without the SDK. Its one tool returns `text` as raw JSON, exits if `text` is "exit", and
# closes its stdout if `text` is "close".
RAW_SERVER_SOURCE = """
import json, os, sys

RESULTS = {
    "tools/list": '{"tools": %s}' % open("tools.json").read(),
    "initialize": '{"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "a", "version": "1"}}',
}
for line in sys.stdin:
    request = json.loads(line)
    result = RESULTS.get(request["method"])
    if request["method"] == "tools/call":
        if (text := request["params"]["arguments"]["text"]) == "exit":
            sys.exit()
        if text == "close":
            os.close(1)
            continue
        result = '{"content": [{"type": "text", "text": "%s"}]}' % text
    body = f'"result": {result}' if result else '"error": {"code": -32601, "message": "Method not found"}'
    if "id" in request:
        print('{"jsonrpc": "2.0", "id": %s, %s}' % (json.dumps(request["id"]), body), flush=True)
"""
ECHO_TOOL = {"name": "echo", "inputSchema": {"type": "object"}}
RAW_SERVER_COMMAND = f"{sys.executable} server.py"


@pytest.fixture
def call_raw_server(agent_runner):
    def call_echo_tool(text, command=RAW_SERVER_COMMAND, other_tools=(), **settings):
        return agent_runner(
            [make_model_response(make_tool_call("db__echo", text=text)), make_model_response(make_text_block("Done."))],
            agent={"mcp": {"db": McpServer(command=command, **settings)}},
            stage={"requires": ("db",)},
            existing_files={"server.py": RAW_SERVER_SOURCE, "tools.json": json.dumps([ECHO_TOOL, *other_tools])},
        )

    return call_echo_tool


def get_last_result_text(attempt):
    return extract_request_text(attempt.requests[-1]["messages"][-1])


def test_required_server_provides_tools_and_exits_with_attempt(agent_runner, wait_for_process_exit):
    servers = {
        "db": McpServer(command=f"{sys.executable} server.py", secrets=("DB_KEY",)),
        "unused": McpServer(command="exit 1"),
    }
    attempt = agent_runner(
        [
            make_model_response(make_tool_call("db__whoami", greeting="hello"), make_tool_call("db__whoami")),
            make_model_response(make_text_block("Done.")),
        ],
        agent={"mcp": servers},
        stage={"requires": ("db",)},
        existing_files={"server.py": SDK_SERVER_SOURCE},
        environ={"DB_KEY": "swordfish"},
        secrets=("swordfish",),
    )
    valid_result, invalid_result = attempt.requests[1]["messages"][-1]["content"]
    *fields, pid = extract_request_text(valid_result).split()
    assert (attempt.outcome.status, fields, invalid_result["is_error"]) == ("ok", ["hello", "***", "None"], True)
    assert get_tool_names(attempt.requests[0]) == ["report", "db__whoami", "read_output"] and wait_for_process_exit(pid)


def test_startup_failure_reports_server_stderr(agent_runner):
    attempt = agent_runner(
        [], agent={"mcp": {"db": McpServer(command="echo no socket >&2")}}, stage={"requires": ("db",)}
    )
    assert (attempt.outcome.status, "no socket" in attempt.outcome.reason, attempt.requests) == ("failed", True, [])


def test_timeout_kills_unresponsive_server(agent_runner, wait_for_process_exit):
    servers = {"db": McpServer(command="echo $$ >pid; sleep 60")}
    attempt = agent_runner([], agent={"mcp": servers}, stage={"requires": ("db",), "timeout": 0.5})
    assert "timed out" in attempt.outcome.reason and wait_for_process_exit(attempt.read_file("pid"))


def test_message_larger_than_pipe_buffer_is_transferred_intact(call_raw_server):
    text = "é漢" * 14_000
    assert get_last_result_text(call_raw_server(text)) == text


def test_other_output_of_server_is_ignored(call_raw_server):
    attempt = call_raw_server("hello", f"echo banner; echo warning >&2; {RAW_SERVER_COMMAND}")
    assert get_last_result_text(attempt) == "hello"
    assert "warning" not in attempt.job.monitor.output_text


@pytest.mark.parametrize("text", ["exit", "close", "\\ud800"], ids=["server exits", "stdout closed", "lone surrogate"])
def test_missing_or_undecodable_response_is_tool_error(call_raw_server, text):
    attempt = call_raw_server(text)
    assert (attempt.outcome.status, get_last_result_text(attempt).startswith("The server failed")) == ("ok", True)


def test_server_can_finish_after_stdin_closes(call_raw_server):
    attempt = call_raw_server("hello", f"{RAW_SERVER_COMMAND}; seq 100000; echo done >marker")
    assert attempt.read_file("marker") == "done\n"


def test_server_that_ignores_eof_gets_sigterm_then_sigkill(call_raw_server, monkeypatch, wait_for_process_exit):
    monkeypatch.setattr(mcp_transport, "EXIT_TIMEOUT_SECONDS", 0.5)
    child_script = "trap 'echo $BASHPID >pid' TERM; while :; do sleep 60 & wait || true; done"
    attempt = call_raw_server("hello", f"({child_script}) & {RAW_SERVER_COMMAND}; wait")
    assert attempt.outcome.status == "ok" and wait_for_process_exit(attempt.read_file("pid"))


def test_each_tool_is_converted_or_skipped_with_warning(call_raw_server):
    schemas = {
        "union": {"anyOf": [{"properties": {"id": {"type": "integer"}}}, {"required": ["name"]}]},
        "untyped": {},
        "absent": None,
        "tuple": {"type": "object", "properties": {"pair": {"items": [{"type": "string"}]}}},
        "text": {"type": "string"},
        "misspelled": {"type": "object", "properties": {"id": "integer"}, "required": "id"},
        "dangling": {"type": "object", "properties": {"id": {"$ref": "#/$defs/id"}}},
    }
    tools = [{"name": name, "inputSchema": schema, "outputSchema": {}} for name, schema in schemas.items()]
    attempt = call_raw_server("hello", other_tools=[*tools, ECHO_TOOL])
    assert get_last_result_text(attempt) == "hello"
    sent_tools = attempt.requests[0]["tools"][1:]
    assert [tool["name"] for tool in sent_tools] == [
        "db__echo",
        "db__union",
        "db__untyped",
        "db__absent",
        "db__tuple",
        "read_output",
    ]
    for tool in sent_tools:
        assert_api_accepts_schema(tool["input_schema"])
    warnings = [line for line in attempt.job.monitor.output_text.splitlines() if line.startswith("warning: ")]
    assert [warning.split("`")[1] for warning in warnings] == ["text", "misspelled", "dangling"]


def test_startup_timeout_fails_task_and_kills_server(agent_runner, wait_for_process_exit, monkeypatch):
    monkeypatch.setattr(mcp_transport, "EXIT_TIMEOUT_SECONDS", 0.1)
    servers = {"db": McpServer(command="echo $$ >pid; echo loading >&2; sleep 60", timeout=1)}
    attempt = agent_runner([], agent={"mcp": servers}, stage={"requires": ("db",)})
    assert "`db` did not start (timed out after 1 s: loading" in attempt.outcome.reason
    assert wait_for_process_exit(attempt.read_file("pid"))
