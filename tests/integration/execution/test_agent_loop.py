"""The built-in agent's prompt, and the rules that end its loop."""

import json

import pytest
from jsonschema_rs import validator_for

from gitflow_zoo.core.values import ForeachItem, Note, NoteAnswer
from gitflow_zoo.spec.model import Artifact
from tests.fakes.messages_api import (
    extract_request_text,
    get_tool_names,
    make_edit_call,
    make_model_response,
    make_report_call,
    make_text_block,
    make_tool_call,
    make_write_call,
)

DRAFT_OUTPUTS = {"draft": "out/draft.md"}
NOTES = (Note(text="Name the cat.", by="reviewer", path="out/draft.md", line=1, quote="A cat.", round=1),)
REVISION_FIELDS = {
    "outputs": DRAFT_OUTPUTS,
    "existing_files": {"out/draft.md": "A cat.\nA dog.\n"},
    "is_revision": True,
    "round": 2,
}


def test_single_write_call_completes_stage_with_summary(agent_runner):
    attempt = agent_runner(
        [make_model_response(make_text_block("Writing."), make_write_call("draft", "Hello\n", summary="A greeting."))],
        outputs=DRAFT_OUTPUTS,
    )
    assert (attempt.outcome.status, attempt.outcome.summary, len(attempt.requests)) == ("ok", "A greeting.", 1)
    assert attempt.read_file("out/draft.md") == "Hello\n"
    assert "Writing." in attempt.job.monitor.output_text


def test_first_message_contains_params_small_inputs_outputs_and_task(agent_runner):
    attempt = agent_runner(
        [make_model_response(make_write_call("draft", "x"))],
        params={"topic": '代数 "{{ x }}"'},
        inputs={"small": "a.md", "large": "b.md", "skipped": []},
        existing_files={"a.md": "\ufeffalpha\r\n```\r\n", "b.md": "beta\n" * 50_000},
        outputs=DRAFT_OUTPUTS,
        role_description="A patient tutor",
    )
    prompt = extract_request_text(attempt.requests[0])
    for part in '代数 "{{ x }}"', "````\nalpha\n```\n````", "b.md", "out/draft.md", "Write the draft.", "patient tutor":
        assert part in prompt
    assert "beta" not in prompt


@pytest.mark.parametrize("content", [{"é": [1]}, '{"é":[1]}'])
def test_json_output_is_indented(agent_runner, content):
    attempt = agent_runner([make_model_response(make_write_call("quiz", content))], outputs={"quiz": "quiz.json"})
    assert attempt.read_file("quiz.json") == '{\n  "é": [\n    1\n  ]\n}\n'


@pytest.mark.parametrize("extra_keywords", [{}, {"$id": "urn:example:tree"}])
def test_embedded_schema_validates_like_artifact_schema(agent_runner, extra_keywords):
    properties = {
        "default": {"$ref": "#/$defs/count"},
        "child": {"$ref": "#"},
        "alias": {"$ref": "#/properties/default"},
        "pair": {"items": [{"type": "string"}], "additionalItems": False},
        "fixed": {"const": {"$ref": "#"}},
    }
    schema = {"type": "object", "properties": properties, "$defs": {"count": {"type": "integer"}}} | extra_keywords
    attempt = agent_runner(
        [make_model_response(make_write_call("tree", {}))], outputs={"tree": Artifact(paths=("t.json",), schema=schema)}
    )
    write_tool = next(tool for tool in attempt.requests[0]["tools"] if tool["name"] == "write_tree")
    validator = validator_for(write_tool["input_schema"])
    assert validator.is_valid({"content": {"child": {"default": 1, "alias": 2}, "pair": ["a"], "fixed": {"$ref": "#"}}})
    for invalid_content in {"child": {"default": "1"}}, {"alias": "2"}, {"pair": ["a", "b"]}:
        assert not validator.is_valid({"content": invalid_content})


def test_output_validation_error_is_sent_to_model(agent_runner):
    attempt = agent_runner(
        [make_model_response(make_write_call("quiz", "{oops")), make_model_response(make_write_call("quiz", [1]))],
        outputs={"quiz": "quiz.json"},
    )
    assert "quiz.json is not JSON" in extract_request_text(attempt.requests[1]["messages"][-1])
    assert (attempt.outcome.status, json.loads(attempt.read_file("quiz.json"))) == ("ok", [1])


@pytest.mark.parametrize(
    ("block", "fields"),
    [
        (make_text_block("I wrote it."), {"outputs": DRAFT_OUTPUTS}),
        (make_text_block("I revised it."), REVISION_FIELDS),
        (make_text_block("I revised it."), REVISION_FIELDS | {"notes": NOTES}),
        (make_report_call(done=[1]), REVISION_FIELDS | {"notes": NOTES}),
        (make_report_call(declined={1: " "}, unchanged=True), REVISION_FIELDS | {"notes": NOTES}),
        (make_text_block("I updated it."), REVISION_FIELDS | {"is_revision": False, "inputs": DRAFT_OUTPUTS}),
    ],
)
def test_reply_without_write_fails_after_three_turns(agent_runner, block, fields):
    attempt = agent_runner(lambda _: make_model_response(block), **fields)
    assert (attempt.outcome.status, len(attempt.requests)) == ("failed", 3)


def test_edit_and_report_complete_revision_in_one_turn(agent_runner):
    attempt = agent_runner(
        [make_model_response(make_edit_call("out/draft.md", "A cat", "Tom"), make_report_call("Named.", done=[1]))],
        notes=NOTES,
        **REVISION_FIELDS,
    )
    assert attempt.read_file("out/draft.md") == "Tom.\nA dog.\n"
    assert (attempt.outcome.summary, [answer.outcome for answer in attempt.outcome.answers]) == ("Named.", ["done"])
    for part in "A dog.", "out/draft.md:1", "> A cat.", "Name the cat.":
        assert part in extract_request_text(attempt.requests[0])


def test_revision_continues_until_report(agent_runner):
    edit_responses = [
        make_model_response(make_edit_call("out/draft.md", "cat", "lion")),
        make_model_response(make_edit_call("out/draft.md", "dog", "wolf")),
    ]
    attempt = agent_runner(
        [*edit_responses, make_model_response(make_report_call(done=[1]))], notes=NOTES, **REVISION_FIELDS
    )
    assert (attempt.outcome.status, attempt.read_file("out/draft.md")) == ("ok", "A lion.\nA wolf.\n")


def test_report_with_failed_edit_does_not_complete_task(agent_runner):
    first_response = make_model_response(
        make_edit_call("out/draft.md", "cat", "lion"),
        make_edit_call("out/draft.md", "bird", "owl"),
        make_report_call(done=[1]),
    )
    attempt = agent_runner(
        [first_response, make_model_response(make_edit_call("out/draft.md", "dog", "owl"), make_report_call())],
        notes=NOTES,
        **REVISION_FIELDS,
    )
    assert (attempt.outcome.status, attempt.read_file("out/draft.md")) == ("ok", "A lion.\nA owl.\n")


def test_unanswered_note_gets_one_reminder(agent_runner):
    attempt = agent_runner(
        lambda _: make_model_response(make_write_call("draft", "Tom.\n")),
        notes=NOTES * 2,
        answered_note_count=1,
        **REVISION_FIELDS,
    )
    assert (attempt.outcome.status, len(attempt.requests)) == ("ok", 2)
    assert "no answer: 2" in extract_request_text(attempt.requests[1]["messages"][-1])
    assert attempt.outcome.answers == (NoteAnswer(note=2, outcome="unanswered"),)


@pytest.mark.parametrize(
    ("notes", "report_call"),
    [(NOTES, make_report_call(declined={1: "A stray."})), ((), make_report_call(unchanged=True))],
)
def test_unchanged_draft_is_accepted_with_report(agent_runner, notes, report_call):
    attempt = agent_runner([make_model_response(report_call)], notes=notes, **REVISION_FIELDS)
    assert (attempt.outcome.status, attempt.read_file("out/draft.md")) == ("ok", "A cat.\nA dog.\n")


def test_directory_output_completes_at_end_of_turn(agent_runner):
    create_responses = [
        make_model_response(make_tool_call("create_file", path=f"site/{name}", content=name))
        for name in ("a", "deep/b")
    ]
    attempt = agent_runner(
        [
            *create_responses,
            make_model_response(make_tool_call("delete_file", path="site/a")),
            make_model_response(make_text_block("A page.")),
        ],
        outputs={"s": "site/"},
    )
    assert (attempt.outcome.summary, attempt.read_file("site/deep/b")) == ("A page.", "deep/b")
    assert not (attempt.job.workspace / "site/a").exists()


@pytest.mark.parametrize(
    ("requires", "extra_tool_names"),
    [((), set()), (("file_read",), {"read_file", "list_files", "search_files"})]
    + [((name,), {name}) for name in ("web_search", "web_fetch", "shell")],
)
def test_stage_gets_only_required_tools(agent_runner, requires, extra_tool_names):
    attempt = agent_runner([], stage={"requires": ("file_write", *requires)}, outputs=DRAFT_OUTPUTS)
    assert (
        set(get_tool_names(attempt.requests[0]))
        == {"write_draft", "edit_file", "report", "read_output"} | extra_tool_names
    )


def test_every_file_artifact_gets_unique_write_tool(agent_runner):
    attempt = agent_runner([], outputs={"章": "a", "节": "b", "x" * 80: "c", "file": "d", "directory": "e/"})
    assert sum(name.startswith("write_") for name in get_tool_names(attempt.requests[0])) == 4


def test_items_share_cached_prefix_and_turns_only_append(agent_runner):
    def record_requests(key):
        attempt = agent_runner(
            [make_model_response(make_tool_call("list_files")), make_model_response(make_write_call("draft", key))],
            item=ForeachItem(name=key, key=key, value=key),
            inputs={"part": Artifact(paths=(f"{key}.txt",), per_item=True), "script": "script.md"},
            existing_files={"script.md": "the script", f"{key}.txt": key},
            outputs={"draft": f"{key}.md"},
        )
        return attempt.requests

    (first_request, second_request), (other_item_request, _) = record_requests("intro"), record_requests("outro")
    shared_block = first_request["messages"][0]["content"][0]
    assert "cache_control" in shared_block and "the script" in shared_block["text"]
    assert (first_request["tools"], first_request["system"]) == (
        other_item_request["tools"],
        other_item_request["system"],
    )
    assert shared_block == other_item_request["messages"][0]["content"][0]
    assert "cache_control" in second_request and second_request["messages"][:1] == first_request["messages"]


def test_exceeding_max_turns_pauses_task(agent_runner):
    attempt = agent_runner(
        lambda _: make_model_response(make_tool_call("list_files")), agent={"max_turns": 2}, outputs=DRAFT_OUTPUTS
    )
    assert (attempt.outcome.status, len(attempt.requests)) == ("paused", 2)
    assert "max_turns" in attempt.outcome.reason
