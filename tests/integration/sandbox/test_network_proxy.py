"""The network of a `strict` program, and the model keys that the proxy holds for it."""

import json
import ssl

import pytest
import trustme

from tests.fakes.messages_api import extract_request_text, make_model_response, make_text_block, make_tool_call
from tests.support.sandboxes import PYTHON, CanaryServer, requires_bubblewrap
from tests.support.single_stage import run_stage

pytestmark = requires_bubblewrap
FETCH_SCRIPT = """
import os, sys, urllib.request
for name in os.environ.keys() & {"no_proxy", "NO_PROXY"} if "--proxy" in sys.argv else ():
    del os.environ[name]
headers = {"x-api-key": os.environ.get("KEY", "")}
try:
    print(urllib.request.urlopen(urllib.request.Request(sys.argv[1], b"body", headers), timeout=10).read().decode())
except OSError as error:
    print(error, getattr(error, 'read', bytes)().strip())
"""
MODEL_KEY = "sk-canary-model-key"


def commit_fetch_script(project):
    project.commit_files({"fetch.py": FETCH_SCRIPT})
    return f"{PYTHON} fetch.py"


def test_unlisted_host_is_refused_and_named(user_project, canary_server):
    fetch, address = commit_fetch_script(user_project), f"127.0.0.1:{canary_server.port}"
    script = f"{fetch} http://{address}; {fetch} http://{address} --proxy"
    output = user_project.run_probe(script, "strict")
    assert ("Connection refused" in output, "403" in output, canary_server.requests) == (True, True, [])
    assert user_project.run_probe(script, "none").split() == ["canary-response"] * 2
    assert user_project.run_probe(script, "strict", network=[address]).split() == ["canary-response"] * 2


def test_refusal_in_failed_task_names_key_that_allows_host(project, canary_server):
    command = f"{commit_fetch_script(project)} https://localhost:{canary_server.port} --proxy; false"
    output = run_stage(project, command, sandbox="strict").captured_output
    assert f'add `network: ["localhost:{canary_server.port}"]` to the stage' in output


@pytest.mark.parametrize(("entry", "is_allowed"), [("any", False), ("localhost:1", False), ("LOCALHOST", True)])
def test_private_address_must_be_listed(project, canary_server, entry, is_allowed):
    command = f"{commit_fetch_script(project)} http://localhost:{canary_server.port}/path --proxy >out.txt"
    run_stage(project, command, "out.txt", sandbox="strict", network=entry)
    assert [(line, body) for line, _, body in canary_server.requests] == [("POST /path", b"body")] * is_allowed


def test_own_server_is_reached_without_proxy(project):
    command = f"""{PYTHON} -m http.server -b 127.0.0.1 8000 &
        until {commit_fetch_script(project)} http://localhost:8000 | grep 501; do sleep 0.05; done >out.txt"""
    assert run_stage(project, command, "out.txt", sandbox="strict", timeout="30s").status == "done"


@pytest.fixture
def tls_server(project):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("localhost").configure_cert(context)
    authority.cert_pem.write_to_path(project.home / "authority.pem")
    project.environ["SSL_CERT_FILE"] = str(project.home / "authority.pem")
    with CanaryServer(context) as server:
        yield server


def test_https_is_tunneled_to_listed_host(project, tls_server):
    command = f"{commit_fetch_script(project)} https://localhost:{tls_server.port} >out.txt"
    run_stage(project, command, "out.txt", sandbox="strict", network="localhost")
    assert project.read_file("out.txt") == "canary-response\n"


def test_engine_proxy_is_used_and_its_password_stays_outside(project, canary_server):
    proxy_url = f"http://user:proxy-password@127.0.0.1:{canary_server.port}"
    project.environ |= {"HTTP_PROXY": proxy_url, "https_proxy": proxy_url}
    fetch = commit_fetch_script(project)
    command = (
        f"! env | grep password; {fetch} http://listed.test/a; {fetch} https://listed.test; {fetch} http://other.test"
    )
    assert (
        run_stage(project, f"{command} >out.txt", "out.txt", sandbox="strict", network="listed.test").status == "done"
    )
    assert [line for line, _, _ in canary_server.requests] == ["POST http://listed.test/a", "CONNECT listed.test:443"]
    assert all(headers["Proxy-Authorization"] for _, headers, _ in canary_server.requests)


def run_command_agent(project, command, key_name, **agent_keys):
    agent = {"command": f"{{ {command}; }} | rev >out.txt", "secrets": [key_name]} | agent_keys
    project.write_files({"zoo.yml": json.dumps({"agents": {"coder": agent}})})
    project.environ[key_name] = MODEL_KEY
    stages = {"work": {"role": "coder", "prompt": "Go.", "outputs": ["out"]}}
    state = project.run_spec({"artifacts": {"out": "out.txt"}, "roles": {"coder": "agent"}, "stages": stages})
    assert state.status == "completed"
    return [line[::-1] for line in project.read_file("out.txt").splitlines()]


@pytest.mark.parametrize(
    ("key_name", "url_name"),
    [
        ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"),
        ("CODEX_API_KEY", "OPENAI_BASE_URL"),
        ("GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL"),
    ],
)
def test_command_agent_gets_token_that_proxy_replaces(project, tls_server, key_name, url_name):
    project.environ[url_name], fetch = f"https://localhost:{tls_server.port}/prefix/", commit_fetch_script(project)
    command = (
        f'echo ${key_name}; KEY=${key_name} {fetch} "${url_name}/v1/messages?a=1"; KEY=other {fetch} ${url_name}/v1'
    )
    token, response, refusal = run_command_agent(project, command, key_name)
    assert (token.startswith("zoo-"), response, "401" in refusal) == (True, "canary-response", True)
    [(request_line, headers, body)] = tls_server.requests
    assert (request_line, headers["x-api-key"], body) == ("POST /prefix/v1/messages?a=1", MODEL_KEY, b"body")


def test_command_agent_without_strict_sandbox_gets_key(project):
    assert run_command_agent(project, "echo $ANTHROPIC_API_KEY", "ANTHROPIC_API_KEY", sandbox="none") == [MODEL_KEY]


def test_shell_tool_of_default_agent_is_strict_and_keeps_tmp_between_calls(project, fake_model):
    project.environ |= fake_model.environ
    (project.home / "private").write_text("private text")
    calls = [
        make_tool_call("shell", command=command) for command in ("echo kept >/tmp/file", "cat /tmp/file ~/private")
    ]
    fake_model.script += [make_model_response(*calls), make_model_response(make_text_block("Done."))]
    roles = {"coder": {"kind": "agent", "capabilities": ["shell"]}}
    state = project.run_spec({"roles": roles, "stages": {"work": {"role": "coder", "prompt": "Go."}}})
    results = extract_request_text(fake_model.requests[1])
    assert (state.status, "kept\ncat:" in results, "private text" in results) == ("completed", True, False)


@pytest.mark.parametrize(("level", "expected_text"), [(None, "No such file"), ("process", "private text")])
def test_mcp_server_is_strict_by_default(project, fake_model, level, expected_text):
    project.environ |= fake_model.environ
    (project.home / "private").write_text("private text")
    server = {"command": "cat ~/private >&2"} | ({"sandbox": level} if level else {})
    project.write_files({"zoo.yml": json.dumps({"agents": {"coder": {"mcp": {"db": server}}}})})
    roles = {"coder": {"kind": "agent", "capabilities": ["db"]}}
    state = project.run_spec({"roles": roles, "stages": {"work": {"role": "coder", "prompt": "Go."}}})
    [start_event] = [event for event in state.events if hasattr(event, "server_sandboxes")]
    assert (expected_text in state.tasks["work"].reason, start_event.server_sandboxes) == (
        True,
        {"db": level or "strict"},
    )


def test_error_response_does_not_reveal_key(project, canary_server):
    project.environ["ANTHROPIC_BASE_URL"] = f"http://127.0.0.1:{canary_server.port}"
    command = f"KEY=$ANTHROPIC_API_KEY {commit_fetch_script(project)} $ANTHROPIC_BASE_URL/refuse"
    [response] = run_command_agent(project, command, "ANTHROPIC_API_KEY")
    assert "invalid key zoo-" in response and canary_server.requests[0][1]["x-api-key"] == MODEL_KEY
