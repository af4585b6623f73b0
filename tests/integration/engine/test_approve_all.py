"""Tests `zoo approve RUN --all`."""

import pytest

from gitflow_zoo.errors import Refused
from tests.support.gated_specs import build_per_item_gate_spec
from tests.support.project import ALICE, BOB


def build_spec(gates, **inputs_by_stage):
    """Return a spec with a stage, an artifact and a gate for each key of `gates`."""
    stages = {
        name: {"run": f"echo x >{name}", "outputs": [name], "gate": name, "inputs": inputs_by_stage.get(name, [])}
        for name in gates
    }
    roles = {"bob": {"kind": "human", "members": [BOB]}, "both": {"kind": "human", "members": [ALICE, BOB]}}
    return {"artifacts": {name: name for name in gates}, "roles": roles, "gates": gates, "stages": stages}


def test_command_reports_each_gate(project):
    spec = build_spec({"one": {}, "two": {}, "other": {"approver": "bob"}, "pair": {"approver": "both", "quorum": 2}})
    spec["artifacts"]["form"] = "form"
    spec["stages"]["form"] = {"role": "both", "prompt": "Fill it in.", "outputs": ["form"]}
    project.run_spec(spec | {"concurrency": 1})
    report = project.run_cli("approve", "r1", "--all").stderr
    assert "Approved: one and two." in report
    assert f"Voted, and still needs 1 approval from {BOB}: pair." in report
    assert f"other was not approved: {ALICE} may not decide on other." in report
    assert "form was not approved: It needs a person's work." in report
    assert sorted(project.read_state().gates) == ["form", "other", "pair"]


def test_gate_that_opens_as_result_stays_open(forge_project):
    forge_project.run_spec(build_spec({"first": {}, "second": {}}, second=["first"]))
    forge_project.send_command("approve", all_items=True)
    state = forge_project.sync_run()
    assert (list(state.gates), state.votes.get("second", {})) == (["second"], {})


def test_gate_that_opens_after_timeout_during_command_stays_open(project):
    gates = {"first": {"timeout": "1h", "on_timeout": "approve"}, "second": {}, "third": {}}
    project.run_spec(build_spec(gates, second=["first"]))
    project.clock.advance(minutes=61)
    assert list(project.send_command("approve", all_items=True).gates) == ["second"]


def test_command_that_can_approve_nothing_changes_nothing(project):
    project.run_spec(build_spec({"other": {"approver": "bob"}}))
    refs = project.dump_refs()
    assert "No gate was approved" in project.run_cli("approve", "r1", "--all", expected_exit_code=2).stderr
    with pytest.raises(Refused, match="cannot apply to all gates"):
        project.send_command("deny", all_items=True, by=BOB)
    assert project.dump_refs() == refs
    project.send_command("approve", all_items=True, by=BOB)
    with pytest.raises(Refused, match="No gate of run r1 waits"):
        project.send_command("approve", all_items=True)


def test_all_gates_share_one_sync_on_hosted_forge(github_project, fake_github):
    github_project.run_spec(build_per_item_gate_spec(10))
    fake_github.requests.clear()
    initial_push_count = fake_github.push_count
    assert github_project.send_command("approve", all_items=True).status == "completed"
    assert len(fake_github.requests) <= 15 + 4 * 10 and fake_github.push_count - initial_push_count <= 2
    assert github_project.verify_run() == []


def test_comment_with_all_is_answered_with_command(github_project, fake_github):
    github_project.run_spec(build_per_item_gate_spec(2))
    fake_github.bob.post_comment(fake_github.issues[0], "/zoo approve --all")
    assert len(github_project.sync_run().gates) == 2
    assert "A comment approves one gate" in fake_github.issues[0].comments[-1].body
