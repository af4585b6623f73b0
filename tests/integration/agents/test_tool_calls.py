"""Mistakes in a model's tool calls, and the corrections that it gets."""

import json
import re

import pytest

from tests.fakes.messages_api import (
    extract_request_text,
    make_edit_call,
    make_model_response,
    make_report_call,
    make_tool_call,
    make_write_call,
)
from tests.support.agent_specs import (
    FINAL_RESPONSE,
    SHELL_ROLE_KEYS,
    build_agent_spec,
    configure_agent,
    make_create_call,
    read_artifact_files,
)

WRITE_DRAFT = make_model_response(make_write_call("draft", "text\n"))


@pytest.mark.parametrize(
    ("call", "expected_error"),
    [
        (make_tool_call("read_file", file_path="README.md"), "no argument `file_path`; use `path`"),
        (make_tool_call("edit_file", path="draft.md", old_string="a", new_string="b"), "`new_string`; use `new`"),
        (make_tool_call("read_file", path="README.md", offset=3), "The arguments are: path, start"),
        (make_write_call("draft", "text", path="other.md"), "no argument `path`"),
    ],
)
def test_unknown_argument_is_an_error_that_names_the_right_one(project, fake_model, call, expected_error):
    fake_model.script = [make_model_response(call), WRITE_DRAFT]
    project.run_spec(build_agent_spec())
    (result,) = fake_model.requests[1]["messages"][-1]["content"]
    assert result["is_error"] and expected_error in extract_request_text(result)


def test_array_argument_sent_as_string_is_decoded(project, fake_model):
    report = make_tool_call("report", answers=json.dumps([{"note": 1, "outcome": "declined", "text": "[1]"}]))
    fake_model.script = [make_model_response(make_write_call("draft", "[1]")), make_model_response(report)]
    project.run_spec(build_agent_spec())
    (answer,) = project.send_command("reject", text="Change it.").tasks["write"].answers
    assert (answer.outcome, answer.text, read_artifact_files(project)) == ("declined", "[1]", {"draft.md": "[1]"})


def test_whole_call_with_end_turn_is_executed(project, fake_model):
    fake_model.script = [make_model_response(make_write_call("draft", "text\n"), stop_reason="end_turn")]
    assert project.run_spec(build_agent_spec()).status == "waiting_gate"


def test_different_failed_edits_do_not_end_task(project, fake_model):
    failed_edits = [make_model_response(make_edit_call("README.md", f"absent {index}", "x")) for index in range(5)]
    fake_model.script = [*failed_edits, make_model_response(make_create_call("new")), FINAL_RESPONSE]
    assert project.run_spec(build_agent_spec("./")).status == "waiting_gate"


def test_correction_is_user_text_and_not_part_of_a_tool_result(project, fake_model):
    spec = build_agent_spec() | {"artifacts": {"draft": {"path": "draft.json", "schema": {"required": ["title"]}}}}
    fake_model.script = [make_model_response(make_write_call("draft", content)) for content in ({}, {"title": "x"})]
    project.run_spec(spec)
    result, correction = fake_model.requests[1]["messages"][-1]["content"]
    assert extract_request_text(result) == "Wrote draft.json." and "title" in correction["text"]


@pytest.mark.parametrize(
    ("path", "content", "base_bytes"),
    [
        ("prices.csv", "café;2\n", b"caf\xe9;1\r\ncr\xe8me br\xfbl\xe9e, tr\xe8s sucr\xe9e;1\r\n"),
        ("package.json", {"a": [2]}, b'{\r\n\t"a": [\r\n\t\t1\r\n\t]\r\n}'),
    ],
)
def test_rewritten_output_keeps_format_of_base_and_is_readable_in_template(
    project, fake_model, path, content, base_bytes
):
    project.commit_files({path: base_bytes})
    spec = build_agent_spec(path) | {"roles": {"writer": "agent", "editor": "human"}}
    spec["artifacts"]["reply"] = "reply.md"
    spec["stages"]["read"] = {"role": "editor", "prompt": "{{ artifacts.draft }}", "outputs": ["reply"]}
    fake_model.script = [make_model_response(make_write_call("draft", content))]
    project.run_spec(spec)
    prompt = project.send_command("approve").tasks["read"].summary
    assert (json.loads(prompt) if path.endswith(".json") else prompt.strip() + "\n") == content
    with project.open_zoo() as zoo:
        assert zoo.files("r1", "draft")[0].read() == base_bytes.partition(b"cr\xe8")[0].replace(b"1", b"2")


def test_edited_file_keeps_legacy_encoding_of_base_version(project, fake_model):
    project.commit_files({"menu.csv": "nom;prix\r\nCafé crème;3 €\r\nThé à la menthe;2 €\r\n".encode("cp1252")})
    edits = [("Café", "Œuf"), ("Thé", "Cœur")]
    fake_model.script = [*(make_model_response(make_edit_call("menu.csv", *edit)) for edit in edits), FINAL_RESPONSE]
    project.run_spec(build_agent_spec("./"))
    assert "+Œuf crème;3 €\n+Cœur à la menthe;2 €" in project.run_cli("diff", "r1").stdout.replace("\r", "")


def test_file_tools_accept_working_directory_of_shell(project, fake_model):
    def build_response(request):
        if len(request["messages"]) == 1:
            return make_model_response(make_tool_call("shell", command='echo "cwd=$PWD"; echo new > new'))
        if match := re.search(r"cwd=([^\s\\]+)", json.dumps(request["messages"][-1])):
            return make_model_response(make_tool_call("read_file", path=f"{match[1]}/README.md"))
        return FINAL_RESPONSE

    fake_model.script = build_response
    project.run_spec(build_agent_spec("./") | SHELL_ROLE_KEYS)
    assert "A project." in json.dumps(fake_model.requests[-1]["messages"][-1])


@pytest.mark.parametrize("prompt", ["Write.", "Write. {{ review_notes }}"])
def test_long_notes_are_sized_by_context_window(project, fake_model, prompt):
    configure_agent(project, context_window=8000)
    fake_model.script = [
        make_model_response(make_write_call("draft", "1\n")),
        make_model_response(make_write_call("draft", "2\n"), make_report_call(done=[1])),
    ]
    project.run_spec(build_agent_spec(prompt=prompt))
    assert project.send_command("reject", text="A failing line.\n" * 3000).status == "waiting_gate"
    assert 50 < json.dumps(fake_model.requests[-1]).count("A failing line.") < 200
    assert fake_model.requests[-1]["max_tokens"] <= 8000


def test_edit_of_file_that_would_be_dropped_is_refused(project, fake_model):
    project.write_files({"specs/flow/check.sh": "true\n"})
    edit = make_model_response(make_edit_call("specs/flow/check.sh", "true", "false"), make_create_call("new"))
    fake_model.script = [edit, FINAL_RESPONSE]
    project.run_spec(build_agent_spec("./"))
    assert "this task cannot change it" in json.dumps(fake_model.requests[-1]["messages"][-1])
