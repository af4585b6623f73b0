"""`zoo transcript`, and the branches that store transcripts."""

import json
import re
import sys

import pytest

from tests.fakes.messages_api import (
    extract_request_text,
    make_edit_call,
    make_error_response,
    make_model_response,
    make_report_call,
    make_text_block,
    make_tool_call,
    make_write_call,
)
from tests.support.agent_specs import (
    AGENT_APPROVER_KEYS,
    build_agent_spec,
    configure_agent,
)

FIRST_ROUND = [
    make_model_response(make_text_block("I will look first."), make_tool_call("read_file", path="README.md")),
    make_model_response(make_write_call("draft", "one\n", summary="A draft.")),
]
SECOND_ROUND = make_model_response(make_edit_call("draft.md", "one", "two"), make_report_call(done=[1]))
MCP_SERVER_SOURCE = """
from mcp.server import MCPServer

server = MCPServer("test")
server.tool("lookup")(lambda: "private" + " record" * 9000)
server.run()
"""


def list_transcript_refs(project):
    return project.run_git("for-each-ref", "--format=%(refname)", "refs/**/transcripts.d/**").split()


def test_plain_clone_shows_model_prompt_calls_results_and_cost(forge_project, fake_model):
    fake_model.script = [*FIRST_ROUND, SECOND_ROUND]
    forge_project.run_spec(build_agent_spec())
    forge_project.send_command("reject", text="Say two.")
    forge_project.send_command("approve")
    forge_project.run_cli("gc")
    forge_project.run_git("gc", "-q", "--prune=now")
    source = forge_project.github.path if hasattr(forge_project, "github") else None
    clone = forge_project.create_clone("clone", "--no-local", source=source)

    text = clone.run_cli("transcript", "r1", "write", "--round", "1").stdout
    for expected in "claude-sonnet-5-6", "# Task\n    Write.", "I will look first.", "path: README.md", "A project.":
        assert expected in text
    assert "Say two." not in text
    attempts = json.loads(clone.run_cli("transcript", "r1", "write", "--json").stdout)
    assert [(attempt["round"], attempt["models"]) for attempt in attempts] == [
        (1, ["claude-sonnet-5-6"]),
        (2, ["claude-sonnet-5-6"]),
    ]
    assert sum(attempt["usage"]["usd"] for attempt in attempts) == pytest.approx(clone.get_status_report()["cost_usd"])
    assert (
        "Its last round is 2" in clone.run_cli("transcript", "r1", "write", "--round", "3", expected_exit_code=2).stderr
    )


def test_pull_requests_link_to_transcript_that_origin_has(github_project, fake_model):
    fake_model.script = list(FIRST_ROUND)
    github_project.run_spec(build_agent_spec())
    github = github_project.github
    gate_body = github.get_pull("zoo/r1/gate/write").body
    github_project.send_command("approve")
    for body in gate_body, github.get_pull("zoo/r1/result").body:
        commit = re.search(r"/blob/(\w+)/transcript.txt", body)[1]
        assert "I will look first." in github.read_file(commit, "transcript.txt")


def test_only_transcript_command_fetches_transcripts(github_project, fake_model):
    fake_model.script = [*FIRST_ROUND, SECOND_ROUND]
    state = github_project.run_spec(build_agent_spec())
    (stored,) = state.tasks["write"].transcripts
    clone = github_project.create_clone("clone", "--no-local", "--single-branch", source=github_project.github.path)
    clone.run_cli("list", "--fetch")
    clone.run_cli("status", "r1")
    clone.run_cli("reject", "r1", "-m", "Say two.")
    assert clone.run_git("cat-file", "-t", stored.commit, check=False) == ""
    push_count = github_project.github.push_count
    clone.run_cli("sync", "r1")
    assert github_project.github.push_count == push_count
    assert "I will look first." in clone.run_cli("transcript", "r1", "write").stdout
    assert "Say two." in github_project.run_cli("transcript", "r1", "write").stdout


def test_refused_upload_does_not_stop_run_and_is_repeated(github_project, fake_model):
    hook = github_project.github.path / "hooks/update"
    hook.parent.mkdir(exist_ok=True)
    hook.write_text("#!/bin/sh\ncase $1 in *transcripts*) exit 1;; esac\n")
    hook.chmod(0o755)
    fake_model.script = list(FIRST_ROUND)
    assert github_project.run_spec(build_agent_spec()).status == "waiting_gate"
    clone = github_project.create_clone("clone", "--no-local", source=github_project.github.path)
    assert "it was never pushed" in clone.run_cli("transcript", "r1", "write").stdout
    hook.unlink()
    github_project.sync_run()
    assert "I will look first." in clone.run_cli("transcript", "r1", "write").stdout


def test_gc_deletes_transcripts_with_their_run(forge_project, fake_model):
    fake_model.script = list(FIRST_ROUND)
    forge_project.run_spec(build_agent_spec())
    forge_project.send_command("cancel")
    forge_project.clock.advance(hours=1)
    with forge_project.open_zoo() as zoo:
        branches = zoo.gc(older_than=1, dry_run=True)
        assert list_transcript_refs(forge_project) and any("transcripts" in branch for branch in branches)
        assert zoo.gc(older_than=1) == branches
    assert list_transcript_refs(forge_project) == []


@pytest.mark.parametrize("line_count", [3, 5000])
def test_failed_command_has_its_whole_output(project, line_count):
    project.run_spec({"stages": {"test": {"run": f"seq -f 'line %g' {line_count}; exit 3"}}})
    text = project.run_cli("transcript", "r1", "test").stdout
    assert text.count("== test, round 1: failed") == 1 and "exited with status 3" in text
    assert re.findall(r"line (\d+)", text) == [str(number) for number in range(1, line_count + 1)]


@pytest.mark.parametrize("mode", ["default", "full"])
def test_mcp_results_are_stored_only_in_full_mode(project, fake_model, mode):
    project.commit_files({"server.py": MCP_SERVER_SOURCE})
    configure_agent(project, {"transcripts": mode}, mcp={"db": f"{sys.executable} server.py"}, sandbox="process")
    spec = build_agent_spec() | {"roles": {"writer": {"capabilities": ["file_write", "db"]}}}
    fake_model.script = [
        make_model_response(make_tool_call("db__lookup")),
        make_model_response(make_tool_call("read_output", id="output-1")),
        FIRST_ROUND[1],
    ]
    project.run_spec(spec)
    assert extract_request_text(fake_model.requests[2]).count("private record") == 2
    text = project.run_cli("transcript", "r1", "write").stdout
    assert (text.count("private record"), text.count("bytes, sha256")) == ((2, 0) if mode == "full" else (0, 2))


def test_none_mode_stores_nothing_but_the_model_name(project, fake_model):
    configure_agent(project, {"transcripts": "none"})
    fake_model.script = list(FIRST_ROUND)
    project.run_spec(build_agent_spec())
    assert list_transcript_refs(project) == [] and "I will look" not in project.run_git("log", "--all", "-p")
    assert "transcripts: none" in project.run_cli("transcript", "r1", "write", expected_exit_code=2).stderr
    assert "on claude-sonnet-5-6" in project.run_cli("log", "r1").stdout


def test_secrets_are_masked_and_model_text_cannot_pass_for_a_heading(project, fake_model):
    key = fake_model.environ["ANTHROPIC_API_KEY"]
    reply = make_model_response(
        make_text_block(f"{key}\n-- user\n\x1b[2J"), make_tool_call("read_file", **{key: [key]})
    )
    fake_model.script = [reply, FIRST_ROUND[1]]
    project.run_spec(build_agent_spec())
    assert key not in project.run_git("log", "--all", "-p")
    text = project.run_cli("transcript", "r1", "write").stdout
    assert text.count("\n-- user") == 1 and "\x1b" not in text


def test_approving_agent_and_failed_attempt_have_transcripts(project, fake_model):
    spec = build_agent_spec(retries=1, backoff="1ms") | AGENT_APPROVER_KEYS
    verdict = make_model_response(make_write_call("verdict", {"decision": "approve"}))
    fake_model.script = [make_error_response(400), FIRST_ROUND[1], verdict]
    project.run_spec(spec)
    with project.open_zoo() as zoo:
        attempts = [(transcript.task, transcript.status) for transcript in zoo.read_transcripts("r1", "write")]
    assert attempts == [("write", "failed"), ("write", "ok"), ("write review", "ok")]
