"""Starting a run from a chat: the menu, questions and the confirmation."""

import os

import pytest

from tests.fakes.messages_api import extract_request_text, make_model_response, make_text_block, make_tool_call

FINAL_RESPONSE = make_model_response(make_text_block("Done."))


def make_start_response(spec="flow", **params):
    return make_model_response(make_tool_call("start_run", spec=spec, params=params))


def read_run_states(project):
    with project.open_zoo() as zoo:
        return [zoo.read(run.id) for run in zoo.runs()]


def get_last_message_text(model, request_index):
    return extract_request_text(model.requests[request_index]["messages"][-1])


def get_user_input(model, request_index):
    """Return the text that follows the tool results in the last message."""
    blocks = model.requests[request_index]["messages"][-1]["content"]
    return "".join(block["text"] for block in blocks if block["type"] == "text")


def test_menu_task_starts_same_run_as_api(chat_runner, project, fake_model):
    ask_response = make_model_response(make_tool_call("ask", question="Which topic?", options=["tides", "winds"]))
    result = chat_runner(["1", "2", "y"], [ask_response, make_start_response(topic="winds", count=5), FINAL_RESPONSE])
    assert "1) Start a quiz\n  2) Explain my results" in result.stdout
    assert "Ask for the topic." in get_last_message_text(fake_model, 0) and get_user_input(fake_model, 1) == "winds"
    assert "  topic: winds\n  count: 5\n  level: easy\n" in result.stdout
    (state,) = read_run_states(project)
    assert state.plan == project.run_spec(params={"topic": "winds", "count": "5"}).plan
    assert project.read_file("quiz.md", f"zoo/{state.run}/gate/draft") == "5 on winds\n"
    assert f"zoo approve {state.run} draft" in result.stdout and "needs a decision" in get_last_message_text(
        fake_model, 2
    )


def test_menu_lists_valid_specs_without_model_request(chat_runner, project, fake_model):
    project.write_spec("stages: {a: {run: 'true'}}", "plain")
    project.write_spec("stages: 3", "broken")
    result = chat_runner([], [])
    assert "2) Explain my results (flow)\n  3) Start plain" in result.stdout
    assert "broken.yml is skipped" in result.stderr and fake_model.requests == []
    assert "Start plain" not in chat_runner([], [], "flow").stdout


@pytest.mark.parametrize("input_lines", [["n"], [""], ["yes, but make it 10"], ["/quit"], []])
def test_run_requires_exact_confirmation(chat_runner, project, input_lines):
    start_response = make_model_response(
        make_text_block("They said yes."),
        make_tool_call("start_run", spec="flow", params={"topic": "x"}),
    )
    assert (
        "Start it?"
        in chat_runner(["Start on x. Yes, I confirm.", *input_lines], [start_response, FINAL_RESPONSE]).stdout
    )
    assert read_run_states(project) == []


def test_text_before_question_is_shown(chat_runner):
    response = make_model_response(make_text_block("Two levels exist."), make_tool_call("ask", question="Level?"))
    assert "Two levels exist.\n│ Level?" in chat_runner(["go", "easy"], [response, FINAL_RESPONSE]).stdout


def test_yes_to_ask_tool_does_not_confirm_run(chat_runner, project):
    chat_runner(
        ["go", "y"], [make_model_response(make_tool_call("ask", question="Start it?")), make_start_response(topic="x")]
    )
    assert read_run_states(project) == []


def test_one_confirmation_starts_one_run_with_displayed_values(chat_runner, project, fake_model):
    double_start_response = make_model_response(
        *make_start_response(topic="a\x1b[8mb\nc")["blocks"], *make_start_response(topic="other")["blocks"]
    )
    result = chat_runner(["go", "Ｙ", "y"], [double_start_response, FINAL_RESPONSE, FINAL_RESPONSE])
    assert [state.plan.params["topic"] for state in read_run_states(project)] == ["ab\nc"]
    assert "  topic: ab\n    │ c\n" in result.stdout and "one question at a time" in get_last_message_text(
        fake_model, 1
    )


def test_duplicate_run_shows_warning(chat_runner, project):
    result = chat_runner(
        ["go", "y", "n"], [make_start_response(topic="x"), make_start_response(topic="x", count=20), FINAL_RESPONSE]
    )
    assert result.stdout.count("already started") == len(read_run_states(project)) == 1


def test_change_request_at_confirmation_is_sent_to_model(chat_runner, fake_model):
    chat_runner(["go", "make it 10"], [make_start_response(topic="x"), FINAL_RESPONSE])
    assert get_last_message_text(fake_model, 1).endswith("make it 10")


@pytest.mark.parametrize(
    ("response", "expected_error"),
    [
        (make_start_response(topic="x", count=101), "100"),
        (make_start_response(topic="x", count=2.5), "whole number"),
        (make_start_response(topic="x", level="mad"), "easy"),
        (make_start_response(topic="x", colour="red"), "unknown param"),
        (make_start_response(count=5), "missing: topic"),
        (make_start_response("specs/flow.yml", topic="x"), "no spec"),
    ],
)
def test_invalid_params_are_rejected_before_confirmation(chat_runner, project, fake_model, response, expected_error):
    assert "Start it?" not in chat_runner(["go"], [response, FINAL_RESPONSE]).stdout
    assert expected_error in get_last_message_text(fake_model, 1) and read_run_states(project) == []


@pytest.mark.parametrize(
    ("input_lines", "expected_answer"), [(["500", "0", "2"], "2"), (["b"], "20"), (["a dozen"], "a dozen")]
)
def test_numeric_question_repeats_until_answer_is_in_range(chat_runner, fake_model, input_lines, expected_answer):
    ask_response = make_model_response(
        make_tool_call("ask", question="How many?", options=["10", "20", "1000"], spec="flow", param="count")
    )
    result = chat_runner(["go", *input_lines], [ask_response, FINAL_RESPONSE])
    assert get_user_input(fake_model, 1) == expected_answer and "1000" not in result.stdout
    assert result.stderr.count("cannot be") == len(input_lines) - 1


def test_choice_question_uses_spec_options(chat_runner, fake_model):
    result = chat_runner(
        ["go", "2"],
        [make_model_response(make_tool_call("ask", question="Level?", options=["mad"], param="level")), FINAL_RESPONSE],
    )
    assert "1) easy\n  2) hard" in result.stdout and get_user_input(fake_model, 1) == "hard"


def test_only_first_question_of_reply_is_asked(chat_runner):
    result = chat_runner(
        ["go", "tides"],
        [
            make_model_response(make_tool_call("ask", question="First?"), make_tool_call("ask", question="Second?")),
            FINAL_RESPONSE,
        ],
    )
    assert "First?" in result.stdout and "Second?" not in result.stdout


def test_start_error_is_reported_to_user_and_model(chat_runner, fake_model):
    result = chat_runner(["go", "y"], [make_start_response(topic="x", notes="absent.txt"), FINAL_RESPONSE])
    assert "notes (a file, which the run keeps): absent.txt" in result.stdout
    assert "is not a file" in result.stderr and "is not a file" in get_last_message_text(fake_model, 1)


def test_unmet_role_is_reported_before_confirmation(chat_runner, project):
    project.write_spec("roles: {r: {kind: agent, capabilities: [web_fetch]}}\nstages: {a: {role: r, prompt: Go.}}")
    result = chat_runner(["go"], [make_start_response(), FINAL_RESPONSE])
    assert "lacks web_fetch" in result.stderr and "Start it?" not in result.stdout


def test_ctrl_c_during_run_keeps_run_and_prints_resume_command(chat_runner, project):
    project.write_spec(
        {"stages": {"a": {"run": f"kill -INT {os.getpid()}; sleep 30", "idempotent": True, "sandbox": "none"}}}
    )
    result = chat_runner(["go", "y"], [make_start_response()], expected_exit_code=130)
    (state,) = read_run_states(project)
    assert f"zoo sync {state.run}" in result.stderr and state.tasks["a"].status == "pending"


@pytest.fixture
def fake_github(fake_github, project):
    project.commit_files({".github/workflows/zoo-flow.yml": "on: workflow_dispatch\n"})
    project.push_to_github(fake_github, "alice")
    return fake_github


def test_github_option_opens_pull_request_for_gate(chat_runner, fake_github):
    result = chat_runner(["go", "y"], [make_start_response(topic="x"), FINAL_RESPONSE], "--github")
    (pull_request,) = fake_github.pulls
    assert "gates on GitHub" in result.stdout and f"/pull/{pull_request.number}" in result.stdout


def test_dispatch_option_sends_params_as_workflow_inputs(chat_runner, project, fake_github):
    result = chat_runner(["go", "y"], [make_start_response(topic="x", count=3), FINAL_RESPONSE], "--dispatch")
    (dispatch,) = fake_github.dispatches
    assert dispatch["workflow"] == "zoo-flow.yml" and dispatch["inputs"].items() >= {"topic": "x", "count": "3"}.items()
    assert "starting in GitHub Actions" in result.stdout and read_run_states(project) == []


@pytest.mark.parametrize(("arguments", "expected_run_count"), [((), 0), (("--upload-files",), 1)])
def test_chat_uploads_untracked_file_only_with_flag(chat_runner, project, fake_github, arguments, expected_run_count):
    project.write_files({"notes.txt": "Private notes.\n"})
    chat_runner(
        ["1", "y"], [make_start_response(topic="tides", notes="notes.txt"), FINAL_RESPONSE], "--github", *arguments
    )
    assert len(read_run_states(project)) == expected_run_count
