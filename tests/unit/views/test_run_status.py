"""Tests the views of a whole run: status JSON, terminal status, tracking issue, delivery, diagrams and event log."""

import typing

import msgspec
import pytest

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.signals import Signal
from gitflow_zoo.core.values import Usage
from gitflow_zoo.forge.slash_commands import parse_slash_command
from gitflow_zoo.views import event_log, mermaid, terminal
from gitflow_zoo.views.blockers import list_blockers
from gitflow_zoo.views.markdown import elements
from gitflow_zoo.views.markdown.tracking_issue import render_tracking_issue_body
from gitflow_zoo.views.status_json import build_status_json
from tests.support.rendered_markdown import INJECTION_PAYLOAD, RenderedMarkdown
from tests.support.run_state_builder import CHAPTERS_SPEC, FIXED_TIME, REPOSITORY_WEB_URL, build_letter_spec


def make_usage_event(task, round_number, usd, **usage_fields):
    return ev.UsageRecorded(
        task=task, round=round_number, usage=Usage(calls=1, input_tokens=100, output_tokens=10, usd=usd, **usage_fields)
    )


def test_status_json_includes_gate_and_cost_per_round(run_builder_factory):
    run = run_builder_factory(build_letter_spec({"timeout": "1h"}, members=["ann"]))
    run.apply_events(make_usage_event("draft", 1, 0.1), make_usage_event("draft", 1, 0.2))
    run.advance_to_gate().reject_gate("draft").apply_events(make_usage_event("draft", 2, 0.5))
    run.finish_task("draft", {"letter.md": "2"}, dropped=("x",))
    run.propose_gate("draft").apply_events(
        ev.ForgeItemLinked(branch="zoo/r1/gate/draft", number=2, url=f"{REPOSITORY_WEB_URL}/pull/2")
    )
    status_json = msgspec.json.decode(msgspec.json.encode(build_status_json(run.state)))
    draft_task = status_json["tasks"]["draft"]
    assert [status_json[key] for key in ("id", "spec", "status", "cost_usd")] == ["r1", "flow", "waiting_gate", 0.8]
    assert [draft_task[key] for key in ("status", "round", "reason", "dropped")] == ["waiting", 2, None, ["x"]]
    round_costs = [(entry["round"], entry["cost_usd"], entry["tokens"]) for entry in draft_task["rounds"]]
    assert round_costs == [(1, 0.3, 220), (2, 0.5, 110)]
    gate_fields = [draft_task["gate"][key] for key in ("url", "deciders", "deadline")]
    assert gate_fields == [f"{REPOSITORY_WEB_URL}/pull/2", ["ann"], "2027-03-01T10:30:00Z"]
    assert status_json["tasks"]["send"]["gate"] is None


@pytest.mark.parametrize(("lock", "expected_status"), [(False, "approved"), (True, "locked")])
def test_artifact_status_goes_from_empty_through_review_to_approved_or_locked(
    run_builder_factory, lock, expected_status
):
    run = run_builder_factory(build_letter_spec({"lock": lock}))
    assert build_status_json(run.state)["artifacts"]["letter"] == {"status": "empty", "paths": []}
    assert build_status_json(run.advance_to_gate().state)["artifacts"] == {
        "facts": {"status": "draft", "paths": ["facts.md"]},
        "letter": {"status": "review", "paths": ["letter.md"]},
    }
    assert build_status_json(run.approve_gate("draft").state)["artifacts"]["letter"]["status"] == expected_status


def test_foreach_stage_aggregates_item_statuses(run_builder_factory):
    run = (
        run_builder_factory(CHAPTERS_SPEC)
        .expand_stage("draft", "ab")
        .finish_task("draft/a", {"a.md": "1"})
        .start_task("draft/b")
    )
    assert build_status_json(run.state)["tasks"]["draft"]["status"] == "running"
    run.apply_events(make_usage_event("draft/b", 1, 1))
    run.apply_events(ev.TaskFinished(task="draft/b", round=1), ev.TaskSubmitted(task="draft/b"))
    tasks = build_status_json(run.propose_gate("draft").state)["tasks"]
    assert [tasks["draft"][key] for key in ("status", "round", "cost_usd")] == ["waiting", 1, 1]
    assert {task["gate"]["branch"] for task in tasks.values()} == {"zoo/r1/gate/draft"}


def test_unpriced_tokens_are_not_shown_as_zero_cost(run_builder_factory):
    run = run_builder_factory(build_letter_spec()).apply_events(make_usage_event("draft", 1, 0, unpriced_tokens=110))
    text = terminal.render_run_status(run.state, "zoo")
    assert "110 tokens with no known price" in text
    assert "$0.00" not in text


def test_truncated_status_keeps_failed_tasks(run_builder_factory):
    run = run_builder_factory(CHAPTERS_SPEC).expand_stage("draft", [f"c{number}" for number in range(500)])
    run.start_task("draft/c400").apply_events(ev.TaskFailed(task="draft/c400", reason="broke"))
    text = terminal.render_run_status(run.state, "zoo")
    assert text.count("\n") < 60
    assert "draft/c400  failed" in text
    assert "1 failed, 499 pending" in text
    assert "draft/c499" in terminal.render_run_status(run.state, "zoo", show_all=True)


def generate_stopped_runs(run_builder_factory):
    """Yield a run for each reason to stop, with the command that its status must suggest."""
    ready_event = ev.TaskBecameReady(task="draft", fingerprint="f")
    yield run_builder_factory(build_letter_spec()).advance_to_gate(), "approve r1 draft"

    paused_run = run_builder_factory(build_letter_spec(pace="step")).finish_task("facts")
    yield paused_run.apply_events(ready_event), "continue r1"

    over_budget_run = run_builder_factory(build_letter_spec()).finish_task("facts")
    yield over_budget_run.apply_events(make_usage_event("draft", 1, 10.5), ready_event), "continue r1 --budget 21"

    in_doubt_run = run_builder_factory(build_letter_spec()).start_task("facts")
    yield in_doubt_run.apply_events(ev.TaskMarkedInDoubt(task="facts", reason="x")), "resolve r1 facts --retry"

    failed_run = run_builder_factory(build_letter_spec()).start_task("facts")
    yield failed_run.apply_events(ev.TaskFailed(task="facts", reason=INJECTION_PAYLOAD)), "rerun r1 facts"

    yield run_builder_factory(build_letter_spec()).start_task("facts"), "sync r1"
    yield run_builder_factory(build_letter_spec()).complete_run(), "show r1 letter"
    yield run_builder_factory(build_letter_spec(), run="-x").start_task("facts"), "sync -- -x"


def test_status_of_stopped_run_suggests_next_command(run_builder_factory):
    for run, command in generate_stopped_runs(run_builder_factory):
        text = terminal.render_run_status(run.state, "./zoo")
        assert f"./zoo {command}\x1b" in text
        assert not any(control_sequence in text for control_sequence in ("\x1b[2J", "\x07", "\x9b"))


def test_each_suggested_slash_command_parses(run_builder_factory):
    base_signal = Signal(id="c", kind="help", by="ann", time=FIXED_TIME)
    parsed_commands = [
        (command, parse_slash_command(command.comment_text, run.state, base_signal))
        for run, _ in generate_stopped_runs(run_builder_factory)
        for blocker in list_blockers(run.state)
        for command in blocker.commands
        if command.comment_text
    ]
    assert len({signal.kind for _, signal in parsed_commands}) == 7
    for command, signal in parsed_commands:
        assert (signal.kind, signal.task) == (command.subcommand, next(iter(command.arguments), None))


def test_every_event_type_has_headline_formatter():
    assert set(event_log._HEADLINE_FORMATTERS) == set(typing.get_args(ev.AnyEvent))


def test_tracking_issue_links_waiting_gate(run_builder_factory):
    run = (
        run_builder_factory(build_letter_spec())
        .advance_to_gate()
        .apply_events(ev.ForgeItemLinked(branch="zoo/r1/gate/draft", number=2, url=f"{REPOSITORY_WEB_URL}/pull/2"))
    )
    view = run.render_forge_view()
    rendered = RenderedMarkdown(view.body)
    assert view.is_open
    assert rendered.links[0] == f"{REPOSITORY_WEB_URL}/pull/2"
    assert rendered.tags.count("table") == 2
    assert "```mermaid" in view.body


def test_completed_run_is_delivered_to_base_branch(run_builder_factory):
    run = run_builder_factory(build_letter_spec()).complete_run()
    delivery = run.latest_pull_request
    assert (delivery.branch, delivery.base, delivery.head, delivery.is_open) == (
        "zoo/r1/result",
        "main",
        "c" * 40,
        True,
    )
    assert "facts.md: not reviewed" in RenderedMarkdown(delivery.body).visible_text
    assert "draft: approved by ann, Mon 01 Mar 2027" in RenderedMarkdown(delivery.body).visible_text
    assert not run.render_forge_view().is_open


def test_no_delivery_if_disabled_unchanged_or_without_base_branch(run_builder_factory):
    unchanged_run = run_builder_factory(build_letter_spec()).complete_run(state="empty")
    for run in (
        run_builder_factory(build_letter_spec(deliver="none")).complete_run(),
        run_builder_factory(build_letter_spec(), base_branch=None).complete_run(),
        unchanged_run,
    ):
        assert not any(pull_request.is_open for pull_request in run.render_forge_view().pull_requests)


def test_spec_diagram_omits_transitive_edges_and_draws_rejection_edge(run_builder_factory):
    spec = build_letter_spec({"on_reject": "facts"}, send={"inputs": ["facts", "letter"]})
    workflow = run_builder_factory(spec).state.workflow
    edges = [line.strip() for line in mermaid.render_spec_diagram(workflow).split("\n") if "->" in line]
    assert edges == ["s0 --> s1", 's1 -. "if rejected" .-> s0', "s1 --> s2"]


def test_truncated_run_diagram_keeps_failed_stage_and_neighbors(run_builder_factory):
    stages = {f"n{index}": {"run": "true", "depends_on": [f"n{index - 1}"] if index else []} for index in range(400)}
    run = run_builder_factory({"stages": stages}).start_task("n300")
    run.apply_events(ev.TaskFailed(task="n300", reason="x"))
    diagram = mermaid.render_run_diagram(run.state)
    expected_fragments = ('"n300<br>failed"', '"n299<br>', '"n301<br>', "300 more stages not drawn")
    assert all(fragment in diagram for fragment in expected_fragments)


@pytest.mark.parametrize(
    ("event_fields", "expected_lines"),
    [
        ({"by": "ann", "reason": "denied by ann"}, ["ann denied draft"]),
        ({"by": "ann", "text": "Unsafe.", "reason": "denied by ann: Unsafe."}, ["ann denied draft", "> Unsafe."]),
        ({"reason": "denied: nobody decided in time"}, ["zoo denied draft: nobody decided in time"]),
    ],
)
def test_denial_log_entry_states_author_and_reason_once(event_fields, expected_lines):
    event = ev.GateDenied(gate="draft", tasks=("draft",), branch=None, time=FIXED_TIME, **event_fields)
    entry_text = event_log.format_log_entry(event).partition("\x1b[0m")[2]
    assert [line.strip() for line in entry_text.split("\n")] == expected_lines


def test_truncated_tracking_issue_links_to_ledger_history_in_repository_named_tree(run_builder_factory, monkeypatch):
    monkeypatch.setattr(elements, "MAX_MARKDOWN_BYTES", 1100)
    body = render_tracking_issue_body(
        run_builder_factory({"stages": {"a": {"run": "true"}}}).state, "https://github.test/acme/tree"
    )
    assert "https://github.test/acme/tree/commits/zoo/r1/ledger" in body
