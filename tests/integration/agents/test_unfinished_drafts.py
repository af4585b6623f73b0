"""What an agent wrote is kept when its attempt ends without a result."""

import re
import signal

import pytest

from gitflow_zoo.errors import Refused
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
    SHELL_ROLE_KEYS,
    build_agent_spec,
    configure_agent,
    get_first_message_text,
    make_create_call,
    read_artifact_files,
)
from tests.support.project import wait_until

WRITE_FIRST_FILE = make_model_response(make_text_block("I wrote the first page."), make_create_call("site/a", "one\n"))
FAILURES = {
    "api error": [make_error_response(400)],
    "refusal": [make_model_response(stop_reason="refusal")],
    "repeated tool error": [make_model_response(make_tool_call("read_file", path="missing"))] * 3,
    "timeout": [make_model_response(fault="hang")],
}


@pytest.mark.parametrize("failure", FAILURES)
def test_rerun_starts_from_draft_of_failed_attempt(project, fake_model, failure):
    fake_model.script = [WRITE_FIRST_FILE, *FAILURES[failure]]
    spec = build_agent_spec("site/", timeout="3s" if failure == "timeout" else "1m")
    project.write_spec(spec)
    state = project.run_spec()
    assert state.status == "failed" and "“I wrote the first page.”" in state.tasks["write"].reason
    assert project.run_cli("show", "r1", "draft").stdout == "one\n"
    assert project.read_file("site/a") is None

    fake_model.script = [make_model_response(make_create_call("site/b", "two\n")), FINAL_RESPONSE]
    project.send_command("rerun", "write")
    assert "Why the previous attempt failed" in get_first_message_text(fake_model.requests[-1])
    assert project.send_command("approve").status == "completed"
    assert read_artifact_files(project) == {"site/a": "one\n", "site/b": "two\n"}
    assert project.verify_run() == []


def test_retry_starts_from_draft_and_sees_its_diff(forge_project, fake_model):
    fake_model.script = [WRITE_FIRST_FILE, make_error_response(400), FINAL_RESPONSE]
    state = forge_project.run_spec(build_agent_spec("./", retries=1, backoff="1ms"))
    assert (state.status, state.tasks["write"].round) == ("waiting_gate", 1)
    assert "+++ b/site/a\n@@ -0,0 +1 @@\n+one" in get_first_message_text(fake_model.requests[-1])
    assert forge_project.read_file("site/a", "zoo/r1/gate/write") == "one\n"


def test_command_agent_starts_from_draft_of_failed_attempt(project):
    configure_agent(project, command="echo line >> draft.md; test $(wc -l < draft.md) = 2", sandbox="process")
    assert project.run_spec(build_agent_spec()).status == "failed"
    assert read_artifact_files(project) == {"draft.md": "line\n"}
    assert project.send_command("rerun", "write").status == "waiting_gate"


def test_invalid_output_is_kept_as_draft(project, fake_model):
    configure_agent(project, command="echo '{broken' > draft.json", sandbox="process")
    assert project.run_spec(build_agent_spec("draft.json")).status == "failed"
    assert read_artifact_files(project) == {"draft.json": "{broken\n"}


def test_file_with_secret_keeps_its_earlier_content_in_draft(project):
    project.environ["KEY"] = "made-up-secret-value"
    configure_agent(project, command='echo "$KEY" >> README.md; echo new > new', secrets=["KEY"], sandbox="process")
    assert project.run_spec(build_agent_spec("./")).status == "failed"
    assert read_artifact_files(project) == {"README.md": "A project.\n", "new": "new\n"}


def test_attempt_that_wrote_nothing_has_no_draft(project, fake_model):
    fake_model.script = [make_error_response(400)]
    project.run_spec(build_agent_spec("./"))
    with pytest.raises(Refused, match="Nothing has written"):
        read_artifact_files(project)


def test_interrupted_attempt_keeps_draft(project, fake_model):
    fake_model.script = [WRITE_FIRST_FILE, make_model_response(fault="hang"), FINAL_RESPONSE]
    project.write_spec(build_agent_spec("site/"))
    with project.spawn_cli("run", "flow", "--id", "r1") as process:
        wait_until(fake_model.stream_stalled.is_set)
        process.send_signal(signal.SIGINT)
        process.communicate()
    assert project.sync_run().status == "waiting_gate"
    assert read_artifact_files(project) == {"site/a": "one\n"}


def test_turn_limit_warns_model_then_pauses_until_continue(forge_project, fake_model):
    configure_agent(forge_project, max_turns=4)
    fake_model.script = [make_model_response(make_create_call(f"site/{index}")) for index in range(4)]
    state = forge_project.run_spec(build_agent_spec("site/"))
    assert (state.status, len(read_artifact_files(forge_project))) == ("created", 4)
    assert ["Turns left: 1" in extract_request_text(request) for request in fake_model.requests] == [False] * 3 + [True]
    assert "zoo continue r1" in forge_project.run_cli("status", "r1").stdout
    assert forge_project.sync_run().seq == state.seq

    fake_model.script = [make_model_response(make_create_call("site/4")), FINAL_RESPONSE]
    state = forge_project.send_command("continue")
    assert (state.status, state.tasks["write"].round, len(read_artifact_files(forge_project))) == ("waiting_gate", 1, 5)


def test_default_turn_limit_allows_more_than_forty_turns(project, fake_model):
    fake_model.script = [
        *(make_model_response(make_create_call(f"site/{index}")) for index in range(45)),
        FINAL_RESPONSE,
    ]
    assert project.run_spec(build_agent_spec("site/")).status == "waiting_gate"


@pytest.mark.parametrize(
    ("new_base_text", "expected_text"), [("1\n2\n3\nbase\n", "draft\n2\n3\nbase\n"), ("base\n2\n3\n4\n",) * 2]
)
def test_base_update_merges_unfinished_draft_and_never_reverts_base(project, fake_model, new_base_text, expected_text):
    project.commit_files({"file": "1\n2\n3\n4\n"})
    first_turn = make_model_response(make_edit_call("file", "1", "draft"), make_create_call("new"))
    fake_model.script = [first_turn, make_error_response(400), FINAL_RESPONSE]
    project.run_spec(build_agent_spec("./"))
    project.commit_files({"file": new_base_text})
    project.send_command("rerun", "write", base="main")
    files = read_artifact_files(project)
    assert (files["file"], files["new"]) == (expected_text, "text\n")


def test_unfinished_draft_of_older_input_is_not_reused(project, fake_model):
    spec = build_agent_spec("./", inputs=["draft"])
    spec["stages"] = {"make": {"run": "echo $ZOO_ROUND > made", "outputs": ["draft"]}} | spec["stages"]
    fake_model.script = [
        WRITE_FIRST_FILE,
        make_error_response(400),
        make_model_response(make_create_call("b")),
        FINAL_RESPONSE,
    ]
    project.run_spec(spec)
    project.send_command("rerun", "make")
    assert read_artifact_files(project) == {"README.md": "A project.\n", "b": "text\n", "made": "2\n"}


def test_edit_at_gate_survives_failed_revision(project, fake_model):
    fake_model.script = [
        make_model_response(make_write_call("draft", "1\n2\n3\n4\n5\n")),
        make_model_response(make_edit_call("draft.md", "1", "one")),
        make_error_response(400),
        make_model_response(make_report_call(done=[1])),
    ]
    project.run_spec(build_agent_spec())
    assert project.send_command("reject", text="Spell it.").status == "failed"
    project.commit_files({"draft.md": "1\n2\n3\n4\nfive\n"}, branch="zoo/r1/gate/write")
    project.send_command("rerun", "write")
    assert project.send_command("approve").status == "completed"
    assert project.read_file("draft.md") == "one\n2\n3\n4\nfive\n"


@pytest.mark.parametrize("revision", ["param", "prompt"])
def test_rerun_with_revised_task_keeps_draft_of_whole_repository(project, fake_model, revision):
    spec = build_agent_spec("./") | {"params": {"topic": {"type": "string", "default": "a"}}}
    fake_model.script = [WRITE_FIRST_FILE, make_error_response(400), make_model_response(make_create_call("b"))]
    fake_model.script.append(FINAL_RESPONSE)
    project.run_spec(spec)
    spec["stages"]["write"]["prompt"] = "Be specific."
    project.write_spec(spec)
    project.run_cli("rerun", "r1", "write", *(("-p", "topic=b") if revision == "param" else ("--spec", "flow")))
    assert read_artifact_files(project) == {"README.md": "A project.\n", "b": "text\n", "site/a": "one\n"}


def test_status_and_prompt_name_change_that_conflicted_with_new_base(project, fake_model):
    configure_agent(project, max_turns=1)
    project.commit_files({"file": "1\n"})
    fake_model.script = [make_model_response(make_edit_call("file", "1", "draft"), make_create_call("new"))]
    project.run_spec(build_agent_spec("./"))
    project.commit_files({"file": "base\n"})
    assert "lacks its changes to file." in project.run_cli("update", "r1").stdout
    fake_model.script = [FINAL_RESPONSE]
    assert project.send_command("continue").status == "waiting_gate"
    assert re.search(r"not kept\n.*\n```\nfile\n```", get_first_message_text(fake_model.requests[-1]))
    assert "lacks" not in project.run_cli("status", "r1").stdout


def test_status_names_refused_file_of_draft(project):
    configure_agent(project, command="ln -s README.md link; false", sandbox="process")
    project.run_spec(build_agent_spec("./"))
    assert "lacks its changes to link." in project.run_cli("status", "r1", expected_exit_code=None).stdout


def test_paused_revision_is_diffed_against_last_round_and_cannot_be_edited(project, fake_model):
    question = make_tool_call("ask_user", question="Why?")
    fake_model.script = [
        make_model_response(make_write_call("draft", "1\n2\n")),
        make_model_response(make_edit_call("draft.md", "1", "one"), question),
    ]
    project.run_spec(build_agent_spec())
    project.send_command("reject", text="Spell it.")
    assert project.run_cli("diff", "r1").stdout.endswith("-1\n+one\n 2\n")
    assert project.get_status_report()["artifacts"]["draft"]["status"] == "draft"
    with project.open_zoo() as zoo, pytest.raises(Refused, match="write has an unfinished draft of draft"):
        zoo.edit("r1", "draft", lambda paths: paths[0].write_text("edited\n"))


def test_interrupt_of_agent_with_shell_suggests_resolve(project, fake_model):
    fake_model.script = [WRITE_FIRST_FILE, make_model_response(fault="hang")]
    project.write_spec(build_agent_spec("site/") | SHELL_ROLE_KEYS)
    with project.spawn_cli("run", "flow", "--id", "r1") as process:
        wait_until(fake_model.stream_stalled.is_set)
        process.send_signal(signal.SIGINT)
        assert "resolve r1 write --retry" in "".join(filter(None, process.communicate()))
