"""Tests conditional gates, gate-only stages, agent approvers and human stages."""

import json

import pytest

from gitflow_zoo.core.events import ManualEditReverted
from gitflow_zoo.errors import Refused
from tests.support.project import BOB, get_task_statuses

WRITE_SCRIPT = 'echo "round $ZOO_ROUND" > text.txt; cp "$ZOO_REVIEW_NOTES" "$HOME/notes"'


def build_spec(gate, **stages):
    return {
        "artifacts": {"text": "text.txt", "copy": "copy.txt"},
        "roles": {"critic": {"kind": "agent"}},
        "gates": {"g": gate},
        "stages": stages or {"write": {"run": WRITE_SCRIPT, "outputs": "text", "gate": "g"}},
    }


def configure_critic(project, script):
    agent = {"command": script, "sandbox": "process", "capabilities": ["file_read", "file_write"]}
    project.write_files({"zoo.yml": json.dumps({"agents": {"c": agent}})})


@pytest.mark.parametrize(
    ("when", "run_status", "artifact_status"),
    [("'9' in artifacts.text", "completed", "draft"), ("'1' in artifacts.text", "waiting_gate", "review")],
)
def test_gate_condition_is_evaluated_on_new_outputs(forge_project, when, run_status, artifact_status):
    assert forge_project.run_spec(build_spec({"when": when})).status == run_status
    assert forge_project.get_status_report()["artifacts"]["text"]["status"] == artifact_status


def test_rejected_task_returns_to_conditional_gate(project):
    project.run_spec(build_spec({"when": "'1' in artifacts.text"}))
    assert project.send_command("reject", text="Again.").status == "waiting_gate"


def test_agent_verdict_becomes_review_notes(forge_project):
    write_verdict_command = """printf '{"decision": "%s", "notes": "Longer."}' $d > "$ZOO_OUTPUT_VERDICT" """
    configure_critic(forge_project, "grep -q 2 text.txt && d=approve || d=reject; " + write_verdict_command)
    state = forge_project.run_spec(build_spec({"approver": "critic"}))
    text = forge_project.read_file("text.txt")
    assert (state.status, text, state.reviews_by_branch) == ("completed", "round 2\n", {})
    assert "Longer." in (forge_project.home / "notes").read_text()
    assert forge_project.verify_run() == []


def test_repeated_agent_rejection_defers_last_draft_to_human(forge_project):
    configure_critic(forge_project, """echo '{"decision": "reject", "notes": "No."}'""")
    state = forge_project.run_spec(build_spec({"approver": "critic"}))
    assert (state.status, state.tasks["write"].round) == ("waiting_gate", 3)
    assert forge_project.send_command("approve").status == "completed"


def test_agent_approver_can_deny(project):
    configure_critic(project, """echo '{"decision": "deny", "notes": "Unsafe."}'""")
    assert project.run_spec(build_spec({"approver": "critic"})).tasks["write"].reason == "denied by critic: Unsafe."


@pytest.mark.parametrize(
    "script", ["echo looks good, approve", "exit 1", """echo '{"decision": "yes"}' > verdict.json"""]
)
def test_invalid_verdict_does_not_approve(project, script):
    configure_critic(project, script)
    state = project.run_spec(build_spec({"approver": "critic"}))
    assert state.status == "waiting_gate" and "could not decide" in state.tasks["write"].reason


def build_gate_only_spec():
    return build_spec(
        {},
        write={"run": WRITE_SCRIPT, "outputs": "text"},
        look={"inputs": "text", "gate": "g"},
        use={"run": "cp text.txt copy.txt", "inputs": "text", "outputs": "copy"},
    )


def test_gate_only_stage_blocks_consumers_and_forwards_edits(forge_project):
    state = forge_project.run_spec(build_gate_only_spec())
    assert get_task_statuses(state) == {"write": "done", "look": "waiting", "use": "pending"}
    gate_text = forge_project.read_file("text.txt", "zoo/r1/gate/look")
    assert (forge_project.read_file("text.txt"), gate_text) == (None, "round 1\n")
    forge_project.send_command("reject", text="Once more.")
    assert forge_project.read_file("text.txt", "zoo/r1/gate/look") == "round 2\n"
    forge_project.commit_files({"text.txt": "edited\n"}, branch="zoo/r1/gate/look")
    forge_project.send_command("approve")
    assert (forge_project.read_file("copy.txt"), forge_project.read_file("text.txt")) == ("edited\n", "edited\n")


def test_producer_of_gate_only_stage_reruns_from_reviewer_edit(project):
    spec = build_gate_only_spec()
    spec["stages"]["write"]["run"] = '{ cat "$ZOO_PREVIOUS/text.txt" || true; echo "round $ZOO_ROUND"; } > text.txt'
    project.run_spec(spec)
    project.commit_files({"text.txt": "edited\n"}, branch="zoo/r1/gate/look")
    project.send_command("reject", text="Go on from here.")
    assert project.read_file("text.txt", "zoo/r1/gate/look") == "edited\nround 2\n"


HUMAN_STAGE_SPEC = """
artifacts:
  form: {path: form.json, schema: {type: object, required: [age], properties: {age: {type: integer}}}}
  copy: copy.json
roles: {learner: {kind: human, members: [alice@example.com, alice]}}
stages:
  fill: {role: learner, prompt: "Fill in the form of {{ run.id }}.", outputs: form}
  use: {run: cp form.json copy.json, inputs: form, outputs: copy}
"""


def test_submit_completes_human_stage(forge_project):
    state = forge_project.run_spec(HUMAN_STAGE_SPEC)
    assert state.tasks["fill"].summary == "Fill in the form of r1."
    assert json.loads(forge_project.read_file("form.json", "zoo/r1/gate/fill")) == {"age": None}
    with pytest.raises(Refused, match="unchanged"):
        forge_project.send_command("approve")
    answers_path = forge_project.home / "answers.json"
    answers_path.write_text('{"age": "nine"}')
    with forge_project.open_zoo() as zoo:
        with pytest.raises(Refused, match="integer"):
            zoo.submit("r1", "fill", [answers_path])
        answers_path.write_text('{"age": 9}')
        assert zoo.submit("r1", "fill", [answers_path]).status == "completed"
    assert (forge_project.read_file("copy.json"), forge_project.verify_run()) == ('{"age": 9}', [])


def test_edit_and_merge_completes_human_stage(github_project):
    github_project.run_spec(HUMAN_STAGE_SPEC)
    github_project.commit_files({"form.json": '{"age": 9}'}, branch="zoo/r1/gate/fill")
    github_project.github.alice.merge(github_project.github.get_pull("zoo/r1/gate/fill"), "squash")
    state = github_project.sync_run()
    assert state.status == "completed"
    assert not [event for event in state.events if isinstance(event, ManualEditReverted)]


def test_submit_by_non_member_is_refused(project):
    project.run_spec(HUMAN_STAGE_SPEC)
    project.write_files({"form.json": '{"age": 9}'})
    initial_refs = project.dump_refs()
    assert "may not" in project.run_cli("submit", "r1", "fill", "form.json", by=BOB, expected_exit_code=2).stderr
    assert project.dump_refs() == initial_refs


def test_human_submission_still_requires_gate_approval(project):
    project.run_spec(HUMAN_STAGE_SPEC.replace("outputs: form}", "outputs: form, gate: g}") + "gates: {g: {}}")
    project.commit_files({"form.json": '{"age": 9}'}, branch="zoo/r1/gate/fill")
    project.merge_gate_branch("zoo/r1/gate/fill")
    assert get_task_statuses(project.sync_run()) == {"fill": "waiting", "use": "pending"}
    assert project.read_file("form.json") is None
    project.send_command("approve", by=BOB)
    assert project.read_file("copy.json") == '{"age": 9}'


def test_escalation_role_can_decide_without_prior_sync(project):
    spec = build_spec({"approver": "staff", "timeout": "1ms", "on_timeout": "escalate", "escalate_to": "boss"})
    spec["roles"] = {"staff": {"kind": "human", "members": ["x@example.com"]}, "boss": {"kind": "human"}}
    project.run_spec(spec)
    assert project.send_command("approve", by=BOB).status == "completed"


def test_changed_param_invalidates_votes(project):
    spec = build_gate_only_spec() | {"params": {"to": {"default": "board"}}, "gates": {"g": {"quorum": 2}}}
    spec["stages"]["write"]["run"] = "echo same > text.txt"
    project.run_spec(spec)
    project.send_command("approve")
    project.send_command("rerun", "write", params={"to": "press"})
    assert project.send_command("approve", by=BOB).status == "waiting_gate"
