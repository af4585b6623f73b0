"""An agent asks a question with `ask_user`, and a person answers it."""

import json
from datetime import timedelta

import pytest

from gitflow_zoo.errors import Refused
from tests.fakes.messages_api import (
    extract_request_text,
    get_tool_names,
    make_edit_call,
    make_error_response,
    make_model_response,
    make_report_call,
    make_tool_call,
    make_write_call,
)
from tests.support.agent_specs import (
    AGENT_APPROVER_KEYS,
    build_agent_spec,
    get_first_message_text,
    read_artifact_files,
)
from tests.support.project import BOB

QUESTION_CALL = make_tool_call("ask_user", question="Which tone?", options=["Formal", "Casual"])
ASK_WITH_DRAFT = make_model_response(make_write_call("draft", "Hello\n"), QUESTION_CALL)
REVISE_DRAFT = make_model_response(make_edit_call("draft.md", "Hello", "Hi"))


def test_question_pauses_task_until_answer_in_terminal(forge_project, fake_model):
    fake_model.script = [ASK_WITH_DRAFT, REVISE_DRAFT]
    state = forge_project.run_spec(build_agent_spec())
    report = json.loads(forge_project.run_cli("status", "r1", "--json").stdout)
    task = report["tasks"]["write"]
    assert (report["status"], task["status"], task["gate"]) == ("waiting_gate", "waiting", None)
    assert (task["question"], task["question_options"]) == ("Which tone?", ["Formal", "Casual"])
    status_text = forge_project.run_cli("status", "r1").stdout
    assert "Which tone?\n  1. Formal\n  2. Casual" in status_text and "zoo answer r1 write -m" in status_text
    assert read_artifact_files(forge_project) == {"draft.md": "Hello\n"}
    assert (forge_project.sync_run().seq, len(fake_model.requests)) == (state.seq, 1)

    forge_project.run_cli("answer", "r1", "-m", "write it {{ casually }}")
    (message,) = fake_model.requests[1]["messages"]
    assert "> Which tone?" in extract_request_text(message) and "write it {{ casually }}" in extract_request_text(
        message
    )
    task = forge_project.get_status_report()["tasks"]["write"]
    assert (task["round"], task["question"], read_artifact_files(forge_project)) == (1, None, {"draft.md": "Hi\n"})
    assert forge_project.send_command("approve").status == "completed"
    assert forge_project.verify_run() == []


def test_question_is_posted_once_and_answered_by_comment_of_writer(github_project, fake_model):
    github = github_project.github
    fake_model.script = [
        make_model_response(
            make_write_call("draft", "Hello\n"), make_tool_call("ask_user", question="Tone?\n/zoo cancel\n@bob")
        ),
        REVISE_DRAFT,
    ]
    github_project.run_spec(build_agent_spec())
    (issue,) = github.issues
    github.add_user("reader", "read").post_comment(issue, "/zoo answer Rude")
    assert github_project.sync_run().tasks["write"].open_question
    (comment,) = [comment.body for comment in issue.comments if "Tone?" in comment.body]
    assert "@alice" in comment and "`/zoo answer write your answer`" in comment and "@bob" not in comment

    github.bob.post_comment(issue, "/zoo answer write in a casual tone")
    github_project.sync_run()
    assert "bob answered:\n\nwrite in a casual tone" in extract_request_text(fake_model.requests[1])
    assert "write in a casual tone" in github.get_pull("zoo/r1/gate/write").body


def test_answer_stays_in_prompt_of_later_round(project, fake_model):
    revision = make_model_response(make_edit_call("draft.md", "Hi", "Hey"), make_report_call(done=[1]))
    fake_model.script = [ASK_WITH_DRAFT, REVISE_DRAFT, revision]
    project.run_spec(build_agent_spec())
    project.send_command("answer", text="Casual, please.")
    project.send_command("reject", text="More so.")
    assert "Casual, please." in get_first_message_text(fake_model.requests[2])


def test_each_of_several_questions_needs_its_task(project, fake_model):
    fake_model.script = lambda request: (
        make_model_response(make_write_call("draft", "x"))
        if "answered:" in extract_request_text(request)
        else make_model_response(QUESTION_CALL)
    )
    project.run_spec(build_agent_spec("{{ key }}.md", foreach="['a', 'b']"))
    assert project.get_status_report()["tasks"]["write"]["status"] == "waiting"
    with pytest.raises(Refused, match=r"2 tasks have a question \(write/"):
        project.send_command("answer", text="Formal")
    assert project.send_command("answer", "write/b", "Formal").tasks["write/a"].open_question
    assert list(project.send_command("answer", text="Casual").gates) == ["write"]


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        (("answer", "r1"), "Give the answer"),
        (("answer", "r1", "-m", " "), "empty"),
        (("answer", "r1", "wirte", "-m", "x"), "Did you mean write?"),
        (("continue", "r1"), "write waits for an answer"),
    ],
)
def test_invalid_command_leaves_question_open(project, fake_model, arguments, expected_error):
    fake_model.script = [ASK_WITH_DRAFT]
    project.run_spec(build_agent_spec())
    assert expected_error in project.run_cli(*arguments, expected_exit_code=2).stderr
    assert project.read_state().tasks["write"].open_question


def test_second_answer_to_one_question_is_refused(project, fake_model):
    fake_model.script = [ASK_WITH_DRAFT, REVISE_DRAFT]
    project.run_spec(build_agent_spec())
    project.send_command("answer", text="Formal")
    with pytest.raises(Refused, match="no open question"):
        project.send_command("answer", text="Casual", by=BOB)


def test_answer_that_predates_second_question_is_refused(project, fake_model):
    fake_model.script = [ASK_WITH_DRAFT, ASK_WITH_DRAFT]
    project.run_spec(build_agent_spec())
    project.clock.advance(minutes=1)
    project.send_command("answer", text="Formal")
    project.clock.skew = timedelta(seconds=-30)
    with pytest.raises(Refused, match="older than the question"):
        project.send_command("answer", text="Casual", by=BOB)


def test_question_stays_open_when_upstream_rerun_changes_nothing(project, fake_model):
    spec = build_agent_spec(depends_on=["first"])
    spec["stages"] = {"first": {"run": "true"}} | spec["stages"]
    fake_model.script = [ASK_WITH_DRAFT]
    project.run_spec(spec)
    assert project.send_command("rerun", "first").tasks["write"].open_question
    assert len(fake_model.requests) == 1


def test_secret_in_question_or_answer_is_masked(project, fake_model):
    key = fake_model.environ["ANTHROPIC_API_KEY"]
    fake_model.script = [
        make_model_response(make_tool_call("ask_user", question=key, options=[key])),
        make_error_response(400),
    ]
    project.run_spec(build_agent_spec())
    project.send_command("answer", text=key)
    assert key not in project.run_git("log", "--all", "-p")


def test_approving_agent_cannot_ask(project, fake_model):
    spec = build_agent_spec() | AGENT_APPROVER_KEYS
    fake_model.script = [
        make_model_response(make_write_call("draft", "x")),
        make_model_response(make_write_call("verdict", {"decision": "approve"})),
    ]
    assert project.run_spec(spec).status == "completed"
    assert ["ask_user" in get_tool_names(request) for request in fake_model.requests] == [True, False]
