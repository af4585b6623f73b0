"""Tests for `zoo eval`, on real runs and the fake Messages API."""

import json
import signal
import subprocess
from pathlib import Path

import pytest

from gitflow_zoo.core.values import Note
from gitflow_zoo.errors import Refused
from tests.fakes.messages_api import (
    extract_request_text,
    get_tool_names,
    make_error_response,
    make_model_response,
    make_report_call,
    make_write_call,
)
from tests.support.agent_specs import build_agent_spec
from tests.support.hosted_project import HostedProject

CALL_COST_USD = 0.1
CATALOG = {"agents": {name: {"model": name, "price": {"input": 100, "output": 0}} for name in ("terse", "polite")}}


def respond_to_request(request):
    """Sign a draft only as the model `polite`, and approve only a signed draft."""
    text = extract_request_text(request)
    if "write_verdict" in get_tool_names(request):
        verdict = {"decision": "approve" if "Regards" in text else "reject", "notes": "Checked.\x1b[2J\nr9 · forged"}
        return make_model_response(make_write_call("verdict", verdict))
    artifact = next(name.removeprefix("write_") for name in get_tool_names(request) if name.startswith("write_"))
    write_call = make_write_call(artifact, "Regards\n" if request["model"] == "polite" else "Unsigned\n")
    return make_model_response(write_call, *([make_report_call(done=(1, 2))] if "Act on each" in text else []))


def configure_project(project, fake_model):
    fake_model.script = respond_to_request
    project.environ |= fake_model.environ
    project.write_files({"zoo.yml": json.dumps(CATALOG)})


@pytest.fixture(autouse=True)
def configured_project(project, fake_model):
    configure_project(project, fake_model)


def evaluate_stage(project, stage="write", **options):
    with project.open_zoo() as zoo:
        return zoo.evaluate("flow", stage, **options)


def list_verdicts(report):
    return [result.verdict for case in report.cases for result in case.results]


def reject_items(project, item_count):
    """Create a run in which one rejection goes to `item_count` items."""
    project.run_spec(build_agent_spec("{{ key }}.md", foreach=str(list(range(item_count)))))
    project.send_command("reject", "write", "Sign it.")


def test_replay_has_past_inputs_and_current_prompt_and_changes_no_ref(project, fake_model):
    spec = build_agent_spec("{{ key }}.md", foreach="['owls', 'bats']", inputs=["facts"], prompt="Old prompt.")
    spec["params"] = {"tone": {"default": "formal"}}
    spec["artifacts"] |= {"facts": "facts.txt", "style": "style.txt"}
    research = {"run": 'echo research >>"$HOME/trace"; echo "facts $ZOO_ROUND" >facts.txt', "outputs": ["facts"]}
    spec["stages"] = {"research": research} | spec["stages"]
    project.commit_files({"style.txt": "past style\n"})
    project.run_spec(spec, {"tone": "breezy"})
    project.send_command("reject", "write", comments=[Note(path="bats.md", line=1, text="Sign it.")])
    project.send_command("reject", "write", comments=[Note(path="bats.md", line=1, text="Still no name.")])
    project.send_command("rerun", "research")
    project.commit_files({"style.txt": "current style\n"})
    spec["params"]["length"] = {"default": "short"}
    spec["stages"]["write"] |= {
        "inputs": ["facts", "style"],
        "prompt": "New: {{ item }} {{ params.tone }} {{ params.length }} [{{ review_notes }}] {{ round }}",
    }
    project.write_spec(spec)
    initial_state = project.dump_refs(), project.run_git("status", "--porcelain"), project.trace
    fake_model.requests.clear()

    report = evaluate_stage(project)

    assert [(case.task, case.round, case.notes[0].text) for case in report.cases] == [
        ("write/bats", 1, "Sign it."),
        ("write/bats", 2, "Still no name."),
    ]
    draft_text, first_judge_text, second_judge_text = map(extract_request_text, fake_model.requests)
    assert all(text in draft_text for text in ("New: bats breezy short [] 1", "facts 1", "past style"))
    assert not any(text in draft_text for text in ("Sign it", "Unsigned", "Old prompt", "facts 2", "current style"))
    assert "Sign it." in first_judge_text and "Still no name." not in first_judge_text
    assert "Still no name." in second_judge_text
    assert [case.results[0].usage.usd for case in report.cases] == [2 * CALL_COST_USD, CALL_COST_USD]
    assert (project.dump_refs(), project.run_git("status", "--porcelain"), project.trace) == initial_state


def test_replay_reads_previous_run_of_past_run(project, fake_model):
    spec = build_agent_spec(prompt="After {{ previous_run.id if previous_run is not none else 'nothing' }}.")
    project.run_spec(spec, run="first")
    project.send_command("approve", run="first")
    project.run_spec(spec)
    project.send_command("reject", text="Sign it.")
    fake_model.requests.clear()
    evaluate_stage(project)
    assert "After first." in extract_request_text(fake_model.requests[0])


def test_cli_compares_two_agents_under_one_judge(project, fake_model):
    reject_items(project, 1)
    fake_model.requests.clear()
    result = project.run_cli("eval", "flow", "write", "--agent", "writer=polite")
    assert "Estimated cost: $0.44. Budget: $100.00." in result.stderr
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert lines[1:6] == [
        "r1 · write/0 · round 1",
        "alice@example.com: Sign it.",
        "→ terse ✗ not met $0.20 (2,200 tokens)",
        "Checked. r9 · forged",
        "→ polite ✓ met $0.20 (2,200 tokens)",
    ]
    assert "met 0 of 1 1 of 1" in lines and "model-labelled" in lines[-1]
    assert sorted(request["model"] for request in fake_model.requests) == ["polite", "terse", "terse", "terse"]


def test_budget_and_limit_bound_the_cases(project, fake_model):
    reject_items(project, 5)
    fake_model.requests.clear()
    assert list_verdicts(evaluate_stage(project, budget=0.05)) == ["not_run"] * 5
    assert len(evaluate_stage(project, limit=3, dry_run=True).cases) == 3
    assert fake_model.requests == []
    report = evaluate_stage(project, budget=0.7)
    assert (list_verdicts(report), report.stop_reason) == (["not_met"] * 3 + ["not_run"] * 2, "budget")
    assert len(fake_model.requests) == 6

    # The spec's budget is the default, and stops a case that costs more than its estimate.
    project.write_spec(build_agent_spec("{{ key }}.md", foreach="[0]") | {"budget": {"usd": 0.5}})
    fake_model.script = [make_model_response(make_write_call("draft", "Long\n"), usage={"input_tokens": 6000})]
    report = evaluate_stage(project)
    assert (list_verdicts(report), report.stop_reason, report.usage.calls) == (["not_run"] * 5, "budget", 1)


def test_repeated_errors_stop_the_evaluation(project, fake_model):
    reject_items(project, 4)
    fake_model.script = lambda request: make_error_response(401)
    report = evaluate_stage(project)
    assert (list_verdicts(report), report.stop_reason) == (["error"] * 3 + ["not_run"], "errors")


def test_interrupt_prints_finished_cases(project, fake_model):
    reject_items(project, 2)
    verdict_response = make_model_response(make_write_call("verdict", {"decision": "approve"}))
    draft_call = make_write_call("draft", "Text\n")
    fake_model.script = [make_model_response(draft_call), verdict_response, make_model_response(fault="hang")]
    with project.spawn_cli("eval", "flow", "write", "--json") as process:
        assert fake_model.stream_stalled.wait(30)
        process.send_signal(signal.SIGINT)
        output = process.communicate(timeout=30)[0]
    report = json.loads(output[output.index("{") :])
    assert (process.returncode, report["stop_reason"], report["verdict_source"]) == (
        130,
        "interrupted",
        "model-labelled",
    )
    assert [case["results"][0]["verdict"] for case in report["cases"]] == ["met", "not_run"]


def test_rejection_that_cannot_be_replayed_is_skipped_with_its_reason(project):
    spec = build_agent_spec()
    project.run_spec(spec)
    project.send_command("reject")
    project.send_command("reject", text="Sign it.")
    spec["artifacts"]["facts"] = "facts.txt"
    spec["stages"]["research"] = {"run": "true", "outputs": ["facts"]}
    spec["stages"]["write"]["inputs"] = ["facts"]
    spec["stages"] = dict(reversed(spec["stages"].items()))
    project.write_spec(spec)
    report = evaluate_stage(project)
    assert report.cases == ()
    assert [skipped.reason for skipped in report.skipped] == [
        "it has no notes",
        "the stage now reads facts, which the run had not written",
    ]


def test_suggestion_at_later_gate_and_delivery_review_are_cases_and_experiment_is_not(project):
    spec = build_agent_spec()
    spec["stages"]["check"] = {"gate": spec["stages"]["write"].pop("gate"), "inputs": ["draft"]}
    project.run_spec(spec)
    suggestion = "```suggestion\nRegards\n```"
    project.send_command("reject", comments=[Note(path="draft.md", line=1, text=suggestion)])
    assert project.send_command("approve").tasks["write"].round == 1
    project.send_command("reject", text="Add a date.")
    project.write_files({"fixtures/draft.md": "A fixture\n"})
    with project.open_zoo() as zoo:
        zoo.sync(zoo.start("flow", run="experiment", fixtures=project.root / "fixtures").run)
    project.send_command("reject", text="Not a case.", run="experiment")
    report = evaluate_stage(project, dry_run=True)
    assert [(case.run, case.notes[0].text) for case in report.cases] == [("r1", suggestion), ("r1", "Add a date.")]


def test_stage_with_effects_and_unused_role_are_refused(project):
    spec = build_agent_spec()
    spec["roles"]["mailer"] = "agent"
    spec["stages"] |= {"send": {"role": "mailer", "prompt": "Send.", "once": True}, "announce": {"post": "comment"}}
    spec["stages"]["announce"]["inputs"] = ["draft"]
    project.write_spec(spec)
    for stage, options, expected_message in [
        ("send", {}, "send has `once: true`"),
        ("announce", {}, "announce is a post stage"),
        ("writ", {}, "did you mean 'write'"),
        ("write", {"agents": {"mailer": "polite"}}, "does not use the role mailer"),
        ("write", {"judge": "nobody"}, "no agent 'nobody' for --judge"),
    ]:
        with pytest.raises(Refused, match=expected_message):
            evaluate_stage(project, stage, **options)


def test_hosted_rejection_is_replayed_from_a_new_clone_without_writes(tmp_path_factory, fake_github, fake_model):
    project = HostedProject(tmp_path_factory.mktemp("hosted"), fake_github)
    configure_project(project, fake_model)
    state = project.run_spec(build_agent_spec())
    fake_github.alice.request_changes(fake_github.get_pull(state.gates["write"].branch), "Sign it.")
    project.sync_run()
    clone = project.create_clone("clone", "--single-branch", "--no-local", source=fake_github.path)
    configure_project(clone, fake_model)
    clone.write_spec(build_agent_spec())
    initial_state = clone.run_git("ls-remote", "origin"), len(fake_github.write_requests)
    report = evaluate_stage(clone, agents={"writer": "polite"})
    assert (report.cases[0].notes[0].by, list_verdicts(report)) == ("alice", ["not_met", "met"])
    assert (clone.run_git("ls-remote", "origin"), len(fake_github.write_requests)) == initial_state


def test_format_1_rejection_is_replayed(project, fake_model):
    snapshot = (Path(__file__).parents[1] / "ledger_format/format-1.fast-export").read_bytes()
    subprocess.run(["git", "fast-import", "--quiet", "--force"], cwd=project.root, input=snapshot, check=True)
    project.write_spec("""
        artifacts: {part: "parts/{{ key }}.txt", book: book.txt}
        roles: {writer: agent}
        stages:
          parts: {run: "true", foreach: "['a', 'b']", outputs: [part]}
          book: {role: writer, prompt: "Bind {{ artifacts.part | map('trim') | join('+') }}.", outputs: [book]}
    """)
    report = evaluate_stage(project, "book")
    assert (report.cases[0].notes[0].text, list_verdicts(report)) == ("Say more.", ["not_met"])
    assert "Bind a+b." in extract_request_text(fake_model.requests[0])
    assert not report.is_estimate_complete
