"""The size of prompts and conversations, and replies that are not whole."""

import re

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
    FINAL_RESPONSE,
    build_agent_spec,
    configure_agent,
    get_first_message_text,
    make_create_call,
    read_artifact_files,
)

WRITE_DRAFT = make_model_response(make_write_call("draft", "text\n"))
LIST_FILES = make_tool_call("list_files")


def get_last_blocks(request):
    return request["messages"][-1]["content"]


def build_loop_spec(**stage_overrides):
    spec = build_agent_spec(**stage_overrides)
    del spec["stages"]["write"]["gate"], spec["gates"]
    command = "echo FIRST; seq -f 'noise %g' 70000; echo LAST; exit 1"
    spec["stages"]["test"] = {
        "run": command,
        "inputs": ["draft"],
        "loop": {"to": "write", "max": 4},
        "sandbox": "process",
    }
    return spec


@pytest.mark.parametrize("prompt", ["Write.", "Write. {{ review_notes }}"])
def test_noisy_test_output_is_abbreviated_in_every_round(project, fake_model, prompt):
    def respond(request):
        draft = make_write_call("draft", str(len(fake_model.requests)))
        return make_model_response(draft, make_report_call(done=range(1, 5)))

    fake_model.script = respond
    project.run_spec(build_loop_spec(prompt=prompt))
    texts = [get_first_message_text(request) for request in fake_model.requests]
    assert [text.count("FIRST") for text in texts] == [text.count("LAST") for text in texts] == [0, 1, 2, 3]
    assert max(map(len, texts)) < 30_000


def test_agent_reads_omitted_part_of_note(project, fake_model):
    search = make_tool_call("read_output", id="note-1", containing="noise 34567")
    fake_model.script = [
        WRITE_DRAFT,
        make_model_response(search, make_tool_call("read_output", id="note-1", offset=400_000)),
    ]
    project.run_spec(build_loop_spec())
    matching_lines, page = map(extract_request_text, get_last_blocks(fake_model.requests[2]))
    assert re.fullmatch(r"\d+: noise 34567\n", matching_lines)
    assert "noise 34567\n" in page and page.endswith("Continue with offset=430000.]")


def test_later_round_gets_date_instructions_listing_diff_and_summary(project, fake_model):
    project.commit_files({"AGENTS.md": "Use tabs.\n", "CLAUDE.md": "@AGENTS.md\n", "src/app.py": "old = 1\n"})
    project.write_files({"AGENTS.md": "Uncommitted.\n"})
    edits = make_edit_call("src/app.py", "old", "new"), make_edit_call("AGENTS.md", "tabs", "spaces")
    fake_model.script = [make_model_response(*edits), make_model_response(make_text_block("Renamed it."))]
    state = project.run_spec(build_agent_spec("./", prompt="Today: {{ run.date }}."))
    project.send_command("reject", text="Again.")
    text, date = get_first_message_text(fake_model.requests[2]), f"{state.start_event.time:%Y-%m-%d}"
    assert f"Today's date is {date}." in text and f"Today: {date}." in text
    assert "from AGENTS.md\n```\nUse tabs.\n```" in text and "README.md\nsrc/app.py" in text
    assert "-old = 1\n+new = 1" in text and "Renamed it." in text


def test_listing_of_large_repository_omits_content_of_large_directory(project, fake_model):
    project.commit_files({f"data/{index}": "" for index in range(300)} | {"src/a": "", "claude.md": "Be brief."})
    project.run_spec(build_agent_spec())
    text = get_first_message_text(fake_model.requests[0])
    assert "data/\nsrc/a\n" in text and "Be brief." in text


def test_conversation_near_context_size_is_compacted(project, fake_model):
    configure_agent(project, context_window=20_000)
    fake_model.script = [
        make_model_response(make_create_call("site/a")),
        make_model_response(LIST_FILES, usage={"input_tokens": 500, "cache_read_input_tokens": 15_000}),
        make_model_response(make_text_block("Page a is done.")),
        make_model_response(make_create_call("site/b")),
        FINAL_RESPONSE,
    ]
    assert project.run_spec(build_agent_spec("site/")).tasks["write"].summary == "Finished."
    first_request, _, summary_request, next_request, _ = fake_model.requests
    assert "tools" not in summary_request and '"path": "site/a"' in extract_request_text(summary_request)
    ((*task_blocks, summary_block),) = [message["content"] for message in next_request["messages"]]
    assert task_blocks == first_request["messages"][0]["content"] and "Page a is done." in summary_block["text"]
    assert list(read_artifact_files(project)) == ["site/a", "site/b"]


def test_context_overflow_is_recovered_by_compaction(project, fake_model):
    overflow = make_error_response(400, "prompt is too long: 210000 tokens > 200000 maximum")
    fake_model.script = [
        make_model_response(LIST_FILES),
        overflow,
        make_model_response(make_text_block("Summary.")),
        WRITE_DRAFT,
    ]
    assert project.run_spec(build_agent_spec()).status == "waiting_gate"


def test_large_first_message_does_not_cause_compaction_in_every_turn(project, fake_model):
    configure_agent(project, context_window=20_000)
    fake_model.script = [*[make_model_response(LIST_FILES, usage={"input_tokens": 16_000})] * 3, WRITE_DRAFT]
    project.run_spec(build_agent_spec())
    assert [len(request["messages"]) for request in fake_model.requests] == [1, 3, 5, 7]


def test_task_continues_after_truncated_reply(project, fake_model):
    truncated_call = make_create_call("site/b") | {"input": '{"path": "site/b", "content": "tex'}
    fake_model.script = [
        make_model_response(make_text_block("Let me plan"), stop_reason="max_tokens"),
        make_model_response(make_create_call("site/a"), truncated_call, stop_reason="max_tokens"),
        FINAL_RESPONSE,
    ]
    assert project.run_spec(build_agent_spec("site/")).status == "waiting_gate"
    assert list(read_artifact_files(project)) == ["site/a"]
    success, error, feedback = get_last_blocks(fake_model.requests[2])
    assert not success.get("is_error") and error["is_error"] and "cut off" in feedback["text"]


def test_task_fails_after_three_useless_truncated_replies(project, fake_model):
    fake_model.script = lambda _: make_model_response(make_text_block("And so on"), stop_reason="max_tokens")
    assert "max_tokens" in project.run_spec(build_agent_spec()).tasks["write"].reason
    assert len(fake_model.requests) == 3


def test_task_does_not_finish_while_server_tool_is_pending(project, fake_model):
    search = {"type": "server_tool_use", "name": "web_search", "input": {"query": "owls"}}
    fake_model.script = [
        make_model_response(search, make_write_call("draft", "guess\n")),
        make_model_response(make_write_call("draft", "fact\n")),
    ]
    project.run_spec(build_agent_spec() | {"roles": {"writer": {"capabilities": ["file_write", "web_search"]}}})
    assert [block["type"] for block in get_last_blocks(fake_model.requests[1])] == ["tool_result"]
    assert read_artifact_files(project) == {"draft.md": "fact\n"}
