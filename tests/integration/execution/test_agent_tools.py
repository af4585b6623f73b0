"""The built-in agent's file and shell tools, called through the agent loop."""

import asyncio
import re

import pytest

from tests.fakes.messages_api import (
    extract_request_text,
    make_edit_call,
    make_model_response,
    make_report_call,
    make_text_block,
    make_tool_call,
    make_write_call,
)
from tests.support.tool_driver import ToolDriver

SHELL_AGENT_FIELDS = {"capabilities": ("file_read", "file_write", "shell")}


@pytest.fixture
def get_tool_results(agent_runner):
    """Return a function that sends `calls` in one reply and returns their result blocks."""

    def execute_calls(*calls, **fields):
        return agent_runner([make_model_response(*calls)], **fields).requests[1]["messages"][-1]["content"]

    return execute_calls


def test_files_can_be_listed_searched_and_read(get_tool_results):
    existing_files = {
        "src/a b.txt": "one\r\nTwo\r\nthree\r\n",
        "wide.txt": "größer".encode("utf-16"),
        ".git/config": "two",
    }
    calls = make_tool_call("list_files"), make_tool_call("search_files", pattern="t(w)o", ignore_case=True)
    read_calls = (
        make_tool_call("read_file", path="src/a b.txt", start=2, count=1),
        make_tool_call("read_file", path="wide.txt"),
    )
    assert [
        extract_request_text(result) for result in get_tool_results(*calls, *read_calls, existing_files=existing_files)
    ] == [
        "src/a b.txt\nwide.txt",
        "src/a b.txt:2:Two",
        "2\tTwo\n[It has 3 lines. Read on with start=3.]",
        "1\tgrößer\n[Decoded as utf-16.]",
    ]


def test_large_file_can_be_read_completely_in_parts(agent_runner):
    file_text, parts = "short line\n" * 9000 + "x" * 120_000 + "\nend", []

    def respond_to_request(request):
        if len(request["messages"]) == 1:
            return make_model_response(make_tool_call("read_file", path="big"))
        part, _, hint = extract_request_text(request["messages"][-1]).partition("\n[")
        parts.append(re.sub(r"(?m)^\d+\t", "", part) + "\n" * ("column" not in hint))
        next_position = {name: int(number) for name, number in re.findall(r"(\w+)=(\d+)", hint)}
        return make_model_response(
            make_tool_call("read_file", path="big", **next_position) if hint else make_text_block("Read.")
        )

    agent_runner(respond_to_request, existing_files={"big": file_text})
    assert "".join(parts) == file_text + "\n"


def test_tools_read_only_workspace_and_write_only_outputs(get_tool_results, tmp_path):
    private_file = tmp_path / "private.txt"
    private_file.write_text("hidden")

    def create_symlinks(job, _):
        (job.workspace / "out/link").symlink_to(private_file)
        (job.workspace / "out/up").symlink_to(tmp_path)

    forbidden_paths = [
        "../private.txt",
        str(private_file),
        "out/link",
        "out/up/private.txt",
        ".git/config",
        "out/.GIT/x",
        "a\0",
    ]
    calls = [make_tool_call("read_file", path=path) for path in forbidden_paths] + [
        make_tool_call("list_files", path="out/up")
    ]
    calls += [
        make_tool_call("create_file", path=path, content="x") for path in [*forbidden_paths, "outer", "out/../kept"]
    ]
    calls += [
        make_edit_call("kept", "k", "x"),
        make_tool_call("delete_file", path="kept"),
        make_tool_call("read_file"),
        make_tool_call("shell", command="true"),
    ]
    existing_files = {".git/config": "hidden", "kept": "k"}
    *error_results, search_result = get_tool_results(
        *calls,
        make_tool_call("search_files", pattern="hid"),
        outputs={"o": "out/"},
        existing_files=existing_files,
        before_run=create_symlinks,
    )
    assert [result.get("is_error") for result in error_results] == [True] * len(calls)
    assert extract_request_text(search_result) == "No line matches."
    assert (private_file.read_text(), (tmp_path / "workspace/kept").read_text()) == ("hidden", "k")


def test_whole_tree_output_excludes_run_configuration(get_tool_results):
    calls = [
        make_tool_call("create_file", path=path, content="x")
        for path in ("src/new.py", "zoo.yml", ".github/workflows/x.yml")
    ]
    assert [result.get("is_error") for result in get_tool_results(*calls, outputs={"code": "./"})] == [None, True, True]


def test_edit_preserves_other_bytes_and_rejects_ambiguous_match(agent_runner):
    script = [
        make_model_response(make_edit_call("a.md", "o", "0")),
        make_model_response(make_edit_call("a.md", "one\ntwo", "1\n2"), make_report_call()),
    ]
    attempt = agent_runner(
        script, outputs={"a": "a.md"}, existing_files={"a.md": "\ufeffone\r\ntwo\r\nend"}, is_revision=True
    )
    assert "2 times" in extract_request_text(attempt.requests[1]["messages"][-1])
    assert attempt.read_file("a.md") == "\ufeff1\r\n2\r\nend"


def test_shell_has_command_environment_and_can_write_outputs(agent_runner):
    command = 'echo new >"$ZOO_OUTPUT_A"; echo "key=$ANTHROPIC_API_KEY"; exit 4'
    script = [
        make_model_response(make_tool_call("shell", command=command)),
        make_model_response(make_text_block("Done.")),
    ]
    attempt = agent_runner(
        script, agent=SHELL_AGENT_FIELDS, outputs={"a": "a.md"}, existing_files={"a.md": "older\n"}, is_revision=True
    )
    assert extract_request_text(attempt.requests[1]["messages"][-1]) == "key=\n\n[the command exited with status 4]"
    assert (attempt.outcome.status, attempt.read_file("a.md")) == ("ok", "new\n")


def test_stage_with_shell_continues_after_write(agent_runner):
    attempt = agent_runner(
        [make_model_response(make_write_call("a", "x")), make_model_response(make_text_block("Checked."))],
        agent=SHELL_AGENT_FIELDS,
        outputs={"a": "a.md"},
    )
    assert attempt.outcome.summary == "Checked."


def test_cancellation_kills_shell(agent_runner, wait_for_process_exit):
    def cancel_on_output(job, _):
        job.monitor.emit_output = lambda text: text == "started\n" and job.cancellation_token.request_cancellation()

    script = [make_model_response(make_tool_call("shell", command="echo $$ >pid; echo started; sleep 60"))]
    attempt = agent_runner(script, agent=SHELL_AGENT_FIELDS, before_run=cancel_on_output)
    assert attempt.outcome.status == "stopped" and wait_for_process_exit(attempt.read_file("pid"))


@pytest.mark.parametrize(
    ("command", "expected_output"),
    [
        ("yes | head -n 1; echo next", "y\nnext\n\n[the command succeeded]"),
        ("false\necho $LINENO; false | true", "2\n\n[the command succeeded]"),
        ("# comment\necho a; false", "a\n\n[the command exited with status 1]"),
    ],
)
def test_shell_is_plain_bash(job_factory, command, expected_output):
    assert ToolDriver(job_factory).get_text("shell", command=command) == expected_output


@pytest.mark.parametrize(
    ("character_count", "discarded_count"), [(2_000_000, 0), (9_500_000, 0), (12_000_000, 2_000_009)]
)
def test_shell_returns_head_and_tail_of_any_output(job_factory, character_count, discarded_count):
    command = f"echo first; yes | head -c {character_count}; printf end"
    output = asyncio.run(ToolDriver(job_factory).tools["shell"].handler({"command": command}))
    assert output.startswith("first\n") and output.endswith("y\nend\n[the command succeeded]")
    if discarded_count:
        assert f"[{discarded_count:,} characters were discarded.]" in output
    else:
        assert output.count("y\n") == character_count // 2
