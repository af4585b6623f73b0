"""Tests role assignment, and the built-in agent as author and approver, through the engine."""

import json
import subprocess
import sys

import pytest

from gitflow_zoo.errors import Refused
from tests.fakes.messages_api import (
    extract_request_text,
    get_tool_names,
    make_edit_call,
    make_model_response,
    make_report_call,
    make_text_block,
    make_write_call,
)
from tests.support.project import get_task_statuses

DRAFT_RESPONSE = make_model_response(make_write_call("a", "one\ntwo\nthree\n", summary="Three numbers."))
STAGE_B_RESPONSE = make_model_response(make_write_call("b", "more\n"))


def build_spec(gate=None, capabilities=("file_read", "file_write")):
    return {
        "artifacts": {"a": "a.txt", "b": "b.txt"},
        "roles": {"writer": {"kind": "agent", "capabilities": capabilities}, "critic": {"kind": "agent"}},
        "gates": {"g": gate or {}},
        "stages": {
            "a": {"role": "writer", "prompt": "Count for {{ run.id }}.", "outputs": "a", "gate": "g"},
            "b": {"role": "writer", "prompt": "Go on.", "inputs": "a", "outputs": "b"},
        },
    }


def write_catalog(project, roles=None, **agents):
    project.write_files({"zoo.yml": json.dumps({"agents": agents, "roles": roles or {}})})


def make_verdict_response(decision, notes=""):
    return make_model_response(make_write_call("verdict", {"decision": decision, "notes": notes}))


@pytest.fixture
def project(project, fake_model):
    project.environ |= fake_model.environ
    return project


@pytest.fixture
def github_project(github_project, fake_model):
    github_project.environ |= fake_model.environ
    return github_project


@pytest.mark.parametrize(
    ("spec", "agents", "error_pattern"),
    [
        (build_spec(capabilities=["file_write", "web_fetch"]), {"x": {}}, "x lacks web_fetch"),
        (build_spec(), {"x": {"api_key_env": "OTHER_KEY"}}, "needs OTHER_KEY"),
        (build_spec(), {"x": {"command": "true", "secrets": ["CLI_KEY"]}}, "needs CLI_KEY"),
        (build_spec({"approver": "critic"}), {"x": {}, "y": {"api_key_env": "OTHER_KEY"}}, "critic .* needs OTHER_KEY"),
    ],
)
def test_unassignable_role_is_refused_before_run_starts(project, fake_model, spec, agents, error_pattern):
    write_catalog(project, {"critic": list(agents)[-1]}, **agents)
    with pytest.raises(Refused, match=error_pattern):
        project.run_spec(spec)
    assert "zoo/" not in project.dump_refs() and fake_model.requests == []


@pytest.mark.parametrize(
    ("agent", "error_pattern"),
    [({"api_key_env": "OTHER_KEY"}, "needs OTHER_KEY"), ({"capabilities": []}, "lacks file_read")],
)
def test_engine_without_suitable_agent_leaves_task_pending_for_another_engine(
    github_project, fake_model, agent, error_pattern
):
    fake_model.script = [DRAFT_RESPONSE, STAGE_B_RESPONSE]
    github_project.run_spec(build_spec())
    github_project.github.alice.merge(github_project.github.get_pull("zoo/r1/gate/a"))
    clone = github_project.create_clone(source=github_project.github.path)
    write_catalog(clone, x=agent)
    with pytest.raises(Refused, match=error_pattern):
        clone.sync_run()
    assert get_task_statuses(github_project.read_state()) == {"a": "done", "b": "pending"}
    state = github_project.sync_run()
    assert (state.status, github_project.read_file("b.txt"), github_project.verify_run()) == ("completed", "more\n", [])


def test_approver_without_api_key_decides_once_key_is_set(project, fake_model):
    fake_model.script = [DRAFT_RESPONSE, make_verdict_response("approve"), STAGE_B_RESPONSE]
    project.write_spec(build_spec({"approver": "critic"}))
    with project.open_zoo() as zoo:
        zoo.start("flow", run="r1")
    write_catalog(project, {"critic": "y"}, x={}, y={"api_key_env": "OTHER_KEY"})
    with pytest.raises(Refused, match="needs OTHER_KEY"):
        project.sync_run()
    assert project.read_state().status == "waiting_gate"
    project.environ["OTHER_KEY"] = "sk-other-key"
    assert project.sync_run().status == "completed" and "sk-other-key" in str(fake_model.request_headers[1])


def test_changing_agents_between_syncs_reruns_no_task(project, fake_model):
    fake_model.script = [
        DRAFT_RESPONSE,
        make_model_response(make_edit_call("a.txt", "one", "1"), make_report_call(done=[1])),
    ]
    write_catalog(project, x={"model": "first"})
    project.run_spec(build_spec())
    write_catalog(project, {"writer": "y"}, x={"model": "first"}, y={"model": "second"})
    assert project.sync_run().tasks["a"].round == 1
    project.send_command("reject", text="A digit.")
    write_catalog(project, z={"command": "cp a.txt b.txt", "sandbox": "process"})
    assert project.send_command("approve").status == "completed"
    assert [request["model"] for request in fake_model.requests] == ["first", "second"]
    assert project.read_file("b.txt") == "1\ntwo\nthree\n"


def test_revision_takes_one_model_call_and_replies_in_each_note_thread(github_project, fake_model):
    revision_response = make_model_response(
        make_edit_call("a.txt", "one", "1"), make_report_call("One digit.", done=[1, 2], declined={3: "It is needed."})
    )
    fake_model.script = [DRAFT_RESPONSE, revision_response]
    github_project.run_spec(build_spec())
    pull = github_project.github.get_pull("zoo/r1/gate/a")
    assert "Three numbers." in pull.body
    notes = [{"path": "a.txt", "line": 1, "body": "A digit."}, {"path": "a.txt", "line": 3, "body": "Cut this."}]
    github_project.github.bob.request_changes(pull, "Shorten it.", notes)
    github_project.sync_run()
    github_project.sync_run()
    assert len(fake_model.requests) == 2 and github_project.read_file("a.txt", pull.branch) == "1\ntwo\nthree\n"
    revision_prompt = extract_request_text(fake_model.requests[1])
    assert all(text in revision_prompt for text in ("one\ntwo\nthree", "Shorten it.", "A digit.", "Cut this."))
    digit_comment, cut_comment, *replies = pull.line_comments
    assert [reply.reply_to for reply in replies] == [digit_comment.id, cut_comment.id]
    assert "Changed as asked." in replies[0].body and "It is needed." in replies[1].body
    assert github_project.github.pulls == [pull] and "One digit." in pull.body


def test_review_with_only_suggestions_makes_no_model_call(github_project, fake_model):
    fake_model.script = [DRAFT_RESPONSE]
    github_project.run_spec(build_spec())
    pull = github_project.github.get_pull("zoo/r1/gate/a")
    github_project.github.bob.request_changes(pull, "", [{"path": "a.txt", "line": 2, "body": "```suggestion\n2\n```"}])
    del github_project.environ["ANTHROPIC_API_KEY"]
    assert github_project.sync_run().tasks["a"].round == 2
    assert (github_project.read_file("a.txt", pull.branch), len(fake_model.requests)) == ("one\n2\nthree\n", 1)


def test_builtin_approver_can_approve_but_cannot_edit_artifacts(project, fake_model):
    forbidden_edit_response = make_model_response(make_edit_call("a.txt", "two", "mine"))
    revision_response = make_model_response(make_edit_call("a.txt", "one", "1"), make_report_call(done=[1]))
    fake_model.script = [
        DRAFT_RESPONSE,
        forbidden_edit_response,
        make_verdict_response("reject", "Start with a digit."),
        revision_response,
        make_verdict_response("approve"),
        STAGE_B_RESPONSE,
    ]
    state = project.run_spec(build_spec({"approver": "critic"}))
    assert (state.status, project.read_file("a.txt"), project.verify_run()) == ("completed", "1\ntwo\nthree\n", [])
    review_prompt = extract_request_text(fake_model.requests[1])
    revision_prompt = extract_request_text(fake_model.requests[3])
    assert "one\ntwo\nthree" in review_prompt and "Count for r1." in review_prompt
    assert "write_a" not in get_tool_names(fake_model.requests[1]) and "Start with a digit." in revision_prompt
    round_reports = project.get_status_report()["tasks"]["a"]["rounds"]
    assert [report["usage"]["calls"] for report in round_reports] == [3, 2]


@pytest.mark.parametrize(
    "responses",
    [
        [make_model_response(make_text_block("I approve."))] * 3,
        [make_model_response(*make_verdict_response("approve")["blocks"], stop_reason="max_tokens")],
    ],
)
def test_missing_or_truncated_verdict_defers_to_human(project, fake_model, responses):
    fake_model.script = [DRAFT_RESPONSE, *responses]
    state = project.run_spec(build_spec({"approver": "critic"}))
    assert (state.status, project.read_file("a.txt")) == ("waiting_gate", None)
    assert "could not decide" in state.tasks["a"].reason


def test_custom_base_url_disables_stream_idle_timeout_and_connection_reuse(project, fake_model, monkeypatch):
    # By default, the SDK aborts a stream that is idle for longer than this timeout.
    monkeypatch.setattr("anthropic._base_client.DEFAULT_STREAM_IDLE_TIMEOUT", 0)
    fake_model.script = [make_model_response(make_text_block("word " * 50_000), *DRAFT_RESPONSE["blocks"])]
    write_catalog(project, x={"base_url": fake_model.url})
    assert project.run_spec(build_spec()).status == "waiting_gate"
    assert [headers["connection"] for headers in fake_model.request_headers] == ["close"]


def test_dry_run_makes_no_model_call_and_writes_no_file(project, fake_model):
    def get_mtimes():
        return {path: path.stat().st_mtime_ns for path in project.home.rglob("*")}

    project.write_spec(build_spec({"approver": "critic"}))
    initial_mtimes = get_mtimes()
    stdout = project.run_cli("run", "flow", "--dry-run").stdout
    assert all(text in stdout for text in ("Count for RUN.", "claude-sonnet", "critic"))
    assert get_mtimes() == initial_mtimes and fake_model.requests == []


def test_sync_without_agent_task_does_not_import_model_sdk(project, fake_model):
    fake_model.script = [DRAFT_RESPONSE]
    spec = build_spec()
    spec["stages"]["b"] = {"inputs": "a", "outputs": "b", "run": "cp a.txt b.txt", "sandbox": "process"}
    project.run_spec(spec)
    sync_script = """if True:
        import sys
        from gitflow_zoo.api import Zoo
        with Zoo() as zoo:
            print(zoo.sync("r1").status, zoo.act("r1", "approve").status)
        print(*{"anthropic", "genai_prices"} & sys.modules.keys())
    """
    stdout = subprocess.check_output(
        [sys.executable, "-c", sync_script], cwd=project.root, env=project.build_environ(), text=True
    )
    assert stdout.split() == ["waiting_gate", "completed"]
