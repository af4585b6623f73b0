"""Runs a gated spec, including one rejection, on a real model served by llama.cpp, once through each protocol.

Started by `.ci/local-model`.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from msgspec.structs import replace

from gitflow_zoo.agents.providers.base import ContextOverflowError, Message, TextPart
from gitflow_zoo.spec.agent_catalog import load_catalog
from tests.support.model_apis import ClientDriver
from tests.support.project import ProjectDriver, wait_until

CONTEXT_TOKENS = 4096
SPEC = """
params:
  animal: {}
artifacts: {fact: fact.txt, loud: loud.txt}
roles:
  writer: {kind: agent, capabilities: [file_write]}
gates: {review: {}}
stages:
  write:
    role: writer
    outputs: [fact]
    gate: review
    prompt: Call write_fact with one short sentence about the {{ params.animal }} as its content.
  shout: {inputs: [fact], outputs: [loud], run: tr a-z A-Z < fact.txt > loud.txt}
"""
CATALOG_TEMPLATE = """
agents:
  local:
    provider: {provider}
    model: smollm2
    base_url: {url}
    capabilities: [file_read, file_write]
    max_turns: 6
"""


def is_server_ready(server_process, url):
    assert server_process.poll() is None, "llama-server exited; see its log above"
    try:
        return urllib.request.urlopen(f"{url}/health").status == 200
    except OSError:
        return False


@contextmanager
def serve_model(executable, model_path):
    with socket.create_server(("127.0.0.1", 0)) as probe_socket:
        port = probe_socket.getsockname()[1]
    command = [executable, "--model", model_path, "--chat-template-file", Path(__file__).with_name("tools.jinja")]
    command += ["--host", "127.0.0.1", "--port", str(port), "--offline", "--log-verbosity", "1"]
    command += ["--ctx-size", str(CONTEXT_TOKENS), "--parallel", "1"]
    command += ["--temp", "0", "--threads", os.environ.get("THREADS", "1")]
    with subprocess.Popen(command) as server_process:
        try:
            wait_until(lambda: is_server_ready(server_process, f"http://127.0.0.1:{port}"), timeout_seconds=120)
            yield f"http://127.0.0.1:{port}"
        finally:
            server_process.terminate()


def check_limits(agent):
    """Check the context size that the server lists, its error for a longer request, and a truncated reply."""
    with closing(ClientDriver(replace(agent, max_tokens=2), {})) as client:
        assert client.get_limits().context_tokens == CONTEXT_TOKENS
        with pytest.raises(ContextOverflowError):
            client.request_reply(Message("user", (TextPart("word " * CONTEXT_TOKENS),)))
        assert client.request_reply().stop_reason == "max_tokens"


def run_smoke_check(project, provider, url):
    def run_zoo(*arguments):
        result = project.run_cli(*arguments)
        print(f"$ zoo {' '.join(arguments)}\n{result.stderr}{result.stdout}", flush=True)
        return result.stdout

    project.write_spec(SPEC)
    project.write_files({"zoo.yml": CATALOG_TEMPLATE.format(provider=provider, url=url)})
    check_limits(load_catalog(project.root).agents["local"])
    start_time = time.monotonic()
    run_zoo("run", "flow", "-p", "animal=owl", "--id", "r1")
    first_draft = run_zoo("show", "r1", "fact")
    assert project.read_file("fact.txt") is None, "fact.txt reached the run's main branch before approval"
    run_zoo("reject", "r1", "-m", "The sentence must say that owls eat mice.")
    second_draft = run_zoo("show", "r1", "fact")
    assert "mice" in second_draft and "mice" not in first_draft, "the rejection message did not change the draft"
    run_zoo("approve", "r1")
    run_zoo("verify", "r1")
    status_report = json.loads(project.run_cli("status", "r1", "--json").stdout)
    rounds = status_report["tasks"]["write"]["rounds"]
    assert status_report["status"] == "completed"
    assert project.read_file("loud.txt").strip() == second_draft.upper().strip()
    assert [round_report["round"] for round_report in rounds] == [1, 2]
    assert status_report["usage"]["unpriced_tokens"] == status_report["tokens"] > 0
    for round_report in rounds:
        print(f"round {round_report['round']}: {round_report['usage']}")
    print(f"{provider}: {status_report['usage']} in {time.monotonic() - start_time:.0f} s", flush=True)


if __name__ == "__main__":
    # Each protocol gets a new server, so that neither reads the other's prompt cache.
    for provider_name, url_path in ("anthropic", ""), ("openai", "/v1"):
        with tempfile.TemporaryDirectory() as home_directory, serve_model(*sys.argv[1:]) as server_url:
            run_smoke_check(ProjectDriver(Path(home_directory)), provider_name, server_url + url_path)
    print("The smoke check passed.")
