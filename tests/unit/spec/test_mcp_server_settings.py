"""Tests the validation of MCP servers in `zoo.yml`."""

import pytest

from gitflow_zoo.spec.agent_catalog import load_catalog
from gitflow_zoo.spec.agent_config import McpServer
from gitflow_zoo.spec.diagnostics import SpecError
from gitflow_zoo.spec.model import Stage
from gitflow_zoo.spec.sandbox_levels import list_stage_levels

URL_LINE = "url: http://127.0.0.1:1/mcp"


def load_agent(root, *lines):
    """Return an agent whose server `db` is on line 4, with `lines` from line 5 and column 9."""
    (root / "zoo.yml").write_text("agents:\n  a:\n    mcp:\n      db:\n" + "".join(f"        {x}\n" for x in lines))
    return load_catalog(root).agents["a"]


def test_server_with_url_has_no_sandbox(tmp_path):
    agent = load_agent(tmp_path, URL_LINE, "headers: {X-Key: '${KEY}'}", "secrets: KEY", "timeout: 5s", "tools: find")
    assert agent.mcp["db"] == McpServer(
        url="http://127.0.0.1:1/mcp", headers={"X-Key": "${KEY}"}, secrets=("KEY",), timeout=5, tools=("find",)
    )
    assert list_stage_levels(Stage(kind="agent", requires=("db",)), agent, False) == {"": "process"}


@pytest.mark.parametrize(
    ("lines", "expected_prefix"),
    [
        (["timeout: 1s"], "4:7: this MCP server has no `command` or `url`"),
        (["command: x", URL_LINE], "6:9: this MCP server has both"),
        (["command: x", "headers: {A: b}"], "6:9: `headers` applies only to a server with a `url`"),
        (["command: x", "tools: []"], "6:16: `tools` is empty"),
        ([URL_LINE, "env: {A: b}"], "6:9: `env` applies only to a server with a `command`"),
        ([URL_LINE, "sandbox: none"], "6:9: `sandbox` applies only"),
        ([URL_LINE, "network: any"], "6:9: `network` applies only"),
        ([URL_LINE, "mounts: data"], "6:9: `mounts` applies only"),
        ([URL_LINE, "headers: {A: '${KEY}'}"], "6:22: 'KEY' is not in this server's `secrets`"),
        ([URL_LINE, "headers: {A: '${KEY:-x}'}"], "6:22: a reference to a secret has the form"),
        ([URL_LINE, "headers: {A: é}"], "6:22: a header's value must be ASCII"),
        (["url: http://me:swordfish@127.0.0.1/"], "5:14: `url` cannot contain a user name"),
        (["url: http://127.0.0.1/?key=${KEY}"], "5:14: `url` cannot reference a secret"),
        (["url: http://127.0.0.1:port/"], "5:14: `url` has no valid host or port"),
    ],
)
def test_invalid_server_is_one_error_with_location(tmp_path, lines, expected_prefix):
    with pytest.raises(SpecError) as exception_info:
        load_agent(tmp_path, *lines)
    [diagnostic] = exception_info.value.diagnostics
    assert str(diagnostic).startswith(f"zoo.yml:{expected_prefix}") and "swordfish" not in str(diagnostic)
