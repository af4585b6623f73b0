"""Tests cost accounting and budgets. At the prices of PRICED_AGENT, a default fake model response costs $1."""

import json
import threading

import pytest

from gitflow_zoo.core import events as ev
from gitflow_zoo.errors import Refused
from gitflow_zoo.views import terminal
from tests.fakes.messages_api import (
    FakeMessagesAPI,
    extract_request_text,
    get_tool_names,
    make_edit_call,
    make_error_response,
    make_model_response,
    make_report_call,
    make_text_block,
    make_tool_call,
    make_write_call,
)
from tests.support.project import get_task_statuses

PRICED_AGENT = {"price": {"input": 500, "output": 5000}}
APPROVE_RESPONSE = make_model_response(make_write_call("verdict", {"decision": "approve"}))


def configure_agent(project, model, agent=PRICED_AGENT):
    project.environ |= model.environ
    project.write_files({"zoo.yml": json.dumps({"agents": {"a": agent}})})


def build_spec(budget=None, pace="auto", gate=None, **stages):
    """Return a spec in which each of `stages` outputs, by default, the artifact with the stage's name."""
    return {
        "pace": pace,
        "budget": budget or {},
        "artifacts": {name: f"{name}.txt" for name in "abc"},
        "roles": {"writer": {"kind": "agent"}, "critic": {"kind": "agent"}},
        "gates": {} if gate is None else {"g": gate},
        "stages": {
            name: {"role": "writer", "prompt": "Go.", "outputs": name} | overrides for name, overrides in stages.items()
        },
    }


def respond_with_requested_output(request):
    """Write the output that `request` has a tool for, or approve if that output is a verdict."""
    name = get_tool_names(request)[3].removeprefix("write_")
    return APPROVE_RESPONSE if name == "verdict" else make_model_response(make_write_call(name, "text\n"))


def render_next_steps(state):
    return terminal.render_next_steps(state, "zoo")


def test_every_model_call_is_charged_to_task_round_and_run(github_project):
    first_round_responses = [
        make_model_response(make_text_block("No."), stop_reason="refusal"),
        make_error_response(529),
        make_model_response(make_write_call("a", "one\n")),
    ]
    cached_usage = {"input_tokens": 0, "cache_read_input_tokens": 600, "cache_creation_input_tokens": 400}
    revision_response = make_model_response(
        make_edit_call("a.txt", "one", "two"), make_report_call(done=[1]), usage=cached_usage
    )
    with FakeMessagesAPI(
        [*first_round_responses, revision_response, make_model_response(make_write_call("b", "text\n"))]
    ) as model:
        configure_agent(github_project, model)
        github_project.run_spec(build_spec(gate={}, a={"gate": "g", "retries": 1, "backoff": "1ms"}, b={"inputs": "a"}))
        pull = github_project.github.get_pull("zoo/r1/gate/a")
        assert "$2.00 (2,200 tokens)" in pull.body
        github_project.send_command("reject", text="Two.")
        assert "$3.00 (3,300 tokens)" in pull.body
        state = github_project.send_command("approve")
    charges = [
        (event.task, event.round, event.usage.usd)
        for event in github_project.read_state().events
        if type(event) is ev.UsageRecorded
    ]
    assert charges == [("a", 1, 1), ("a", 1, 1), ("a", 2, 1), ("b", 1, 1)]
    report = github_project.get_status_report()
    assert (report["cost_usd"], report["tokens"], report["usage"]["cache_read_tokens"]) == (4, 4400, 600)
    assert {name: task["cost_usd"] for name, task in report["tasks"].items()} == {"a": 3, "b": 1}
    assert [(entry["round"], entry["cost_usd"]) for entry in report["tasks"]["a"]["rounds"]] == [(1, 2), (2, 1)]
    status_text = terminal.render_run_status(state, "zoo")
    assert "$4.00 (4,400 tokens)" in status_text and "$3.00" in status_text
    result_pull = github_project.github.get_pull(state.result_branch)
    assert "$4.00" in result_pull.body and "$4.00" in github_project.github.issues[0].body


def test_failed_task_reports_its_cost(project):
    script = [
        make_model_response(make_tool_call("list_files")),
        make_model_response(make_write_call("a", "cut o"), stop_reason="max_tokens"),
    ]
    with FakeMessagesAPI(script) as model:
        configure_agent(project, model)
        project.run_spec(build_spec(a={}))
    report = project.get_status_report()
    assert (report["status"], report["cost_usd"], report["tasks"]["a"]["tokens"]) == ("failed", 2, 2200)


def test_parallel_tasks_share_one_budget(project):
    barrier = threading.Barrier(2, timeout=30)

    def respond_after_barrier(request):
        if len(model.requests) <= 2:
            barrier.wait()
        if len(request["messages"]) < 5:
            return make_model_response(make_tool_call("list_files"))
        return respond_with_requested_output(request)

    with FakeMessagesAPI(respond_after_barrier) as model:
        configure_agent(project, model)
        state = project.run_spec(build_spec({"usd": 1.5}, a={}, b={}, c={}) | {"concurrency": 2})
        # The task that gets its response first may make one more call.
        # With separate budgets, each would make two calls.
        assert (state.status, set(get_task_statuses(state).values())) == ("created", {"pending"})
        assert state.usage.usd == len(model.requests) <= 3
        initial_refs_and_request_count = project.dump_refs(), len(model.requests)
        project.sync_run()
        assert (project.dump_refs(), len(model.requests)) == initial_refs_and_request_count
        assert project.send_command("continue", budget=20).status == "completed"


def test_exhausted_budget_pauses_only_agent_tasks(project):
    spec = build_spec({"usd": 1}, a={}, b={"inputs": "a"})
    spec["stages"]["c"] = {"inputs": "a", "outputs": "c", "run": "cp a.txt c.txt", "sandbox": "process"}
    with FakeMessagesAPI(respond_with_requested_output) as model:
        configure_agent(project, model)
        state = project.run_spec(spec)
    assert (state.status, get_task_statuses(state)) == ("created", {"a": "done", "b": "pending", "c": "done"})
    assert project.read_file("c.txt") == "text\n" and "zoo continue r1 --budget 2" in render_next_steps(state)
    for budget, error_pattern in (None, "--budget"), (1, "larger"):
        with pytest.raises(Refused, match=error_pattern):
            project.send_command("continue", budget=budget)


@pytest.mark.parametrize(("pace", "dependent_status"), [("auto", "done"), ("step", "pending")])
def test_interrupted_task_resumes_from_its_draft(forge_project, pace, dependent_status):
    script = [
        make_model_response(make_write_call("a", "the paid half\n")),
        make_model_response(make_write_call("b", "the rest\n")),
        make_model_response(make_write_call("c", "text\n")),
    ]
    with FakeMessagesAPI(script) as model:
        configure_agent(forge_project, model)
        state = forge_project.run_spec(build_spec({"usd": 1}, pace, a={"outputs": ["a", "b"]}, c={"inputs": "a"}))
        assert (state.status, forge_project.read_file("a.txt")) == ("created", None)
        state = forge_project.send_command("continue", budget=9)
    assert "the paid half" in extract_request_text(model.requests[1])
    assert (get_task_statuses(state), state.tasks["a"].round) == ({"a": "done", "c": dependent_status}, 1)
    assert (forge_project.read_file("a.txt"), forge_project.read_file("b.txt")) == ("the paid half\n", "the rest\n")
    assert state.tasks["a"].usage.calls == 2 and forge_project.verify_run() == []


def test_interrupted_revision_keeps_edits_and_open_notes(project):
    script = [
        make_model_response(make_write_call("a", "one two\n")),
        make_model_response(make_edit_call("a.txt", "one", "1")),
        make_model_response(make_edit_call("a.txt", "two", "2"), make_report_call(done=[1])),
    ]
    with FakeMessagesAPI(script) as model:
        configure_agent(project, model)
        project.run_spec(build_spec({"usd": 2}, gate={}, a={"gate": "g"}))
        assert project.send_command("reject", text="Digits.").status == "created"
        assert project.read_file("a.txt", "zoo/r1/gate/a") == "one two\n"
        state = project.send_command("continue", budget=9)
    assert (project.read_file("a.txt", "zoo/r1/gate/a"), state.tasks["a"].round) == ("1 2\n", 2)
    assert [(answer.outcome, answer.changed) for answer in state.tasks["a"].answers] == [("done", True)]


def test_revision_interrupted_before_report_completes_with_report_only(project):
    script = [
        make_model_response(make_write_call("a", "one\n")),
        make_model_response(make_edit_call("a.txt", "one", "1")),
        make_model_response(make_report_call(done=[1])),
    ]
    with FakeMessagesAPI(script) as model:
        configure_agent(project, model)
        project.run_spec(build_spec({"usd": 2}, gate={}, a={"gate": "g"}))
        project.send_command("reject", text="Digits.")
        state = project.send_command("continue", budget=9)
    assert (state.status, project.read_file("a.txt", "zoo/r1/gate/a")) == ("waiting_gate", "1\n")
    assert [(answer.outcome, answer.changed) for answer in state.tasks["a"].answers] == [("done", True)]


def test_exhausted_budget_pauses_items_before_shared_gate_opens(project):
    spec = build_spec({"usd": 1}, gate={}, a={"foreach": "[1, 2]", "gate": "g"}) | {"concurrency": 1}
    spec["artifacts"]["a"] = "{{ key }}.txt"
    with FakeMessagesAPI(respond_with_requested_output) as model:
        configure_agent(project, model)
        assert project.run_spec(spec).status == "created"
        assert (project.send_command("continue", budget=9).status, len(model.requests)) == ("waiting_gate", 2)


def test_budget_increase_at_step_pace_runs_one_stage(project):
    with FakeMessagesAPI(respond_with_requested_output) as model:
        configure_agent(project, model)
        project.run_spec(build_spec({"usd": 1}, "step", a={}, b={"inputs": "a"}, c={"inputs": "b"}))
        state = project.send_command("continue", budget=9)
        assert get_task_statuses(state) == {"a": "done", "b": "done", "c": "pending"}


@pytest.mark.parametrize(("pace", "independent_status"), [("auto", "done"), ("step", "pending")])
def test_exhausted_budget_pauses_approving_agent(project, pace, independent_status):
    spec = build_spec({"usd": 1}, pace, {"approver": "critic"}, a={"gate": "g"})
    spec["stages"]["b"] = {"run": "true"}
    with FakeMessagesAPI(respond_with_requested_output) as model:
        configure_agent(project, model)
        state = project.run_spec(spec)
        assert (state.status, len(model.requests)) == ("created", 1) and "--budget 2" in render_next_steps(state)
        with pytest.raises(Refused, match="budget is spent"):
            project.send_command("continue")
        state = project.send_command("continue", budget=9)
    assert (get_task_statuses(state), state.tasks["a"].usage.usd) == ({"a": "done", "b": independent_status}, 2)


def test_unpriced_model_uses_token_budget(project):
    with FakeMessagesAPI(respond_with_requested_output) as model:
        configure_agent(project, model, {"model": "unheard-of"})
        state = project.run_spec(build_spec({"tokens": 1000}, a={}, b={"inputs": "a"}, c={"inputs": "b"}))
        assert state.status == "created" and "1,100 tokens with no known price" in terminal.format_run_heading(state)
        assert "--budget 10" in render_next_steps(state) and "allow 1,000 more tokens" in render_next_steps(state)
        state = project.send_command("continue", budget=10)
        assert get_task_statuses(state) == {"a": "done", "b": "done", "c": "pending"}
