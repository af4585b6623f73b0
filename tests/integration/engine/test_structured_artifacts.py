"""Runs with YAML artifacts, schemas in several files, and JSON with comments."""

import pytest

from gitflow_zoo.errors import Refused
from tests.fakes.messages_api import make_model_response, make_write_call
from tests.support.project import get_task_statuses

SCHEMA_FILES = {
    "specs/flow/plan.yaml": "type: object\nproperties: {names: {$ref: 'common.json#/$defs/names'}}\nrequired: [names]",
    "specs/flow/common.json": '{"$defs": {"names": {"type": "array", "items": {"type": "string"}}}}',
}
WRITE_PLAN_STAGE = {"run": "echo 'names: [no, 2027-01-08]' > plan.yaml"}


def run_plan_spec(project, plan_stage):
    project.write_files(SCHEMA_FILES)
    use_stage = {"foreach": "artifacts.plan.names", "run": 'echo "$ZOO_ITEM" >> "$HOME/trace"'}
    spec = {
        "concurrency": 1,
        "artifacts": {"plan": {"path": "plan.yaml", "schema": "flow/plan.yaml"}},
        "roles": {"person": {"kind": "human"}, "writer": {"kind": "agent"}},
        "gates": {"review": {}},
        "stages": {"plan": plan_stage | {"outputs": "plan"}, "use": use_stage | {"sandbox": "process"}},
    }
    return project.run_spec(spec)


@pytest.mark.parametrize("content", ["names: [no, 2027-01-08]", '{"names": ["no", "2027-01-08"]}'])
def test_yaml_output_of_command_is_foreach_list(project, content):
    run_plan_spec(project, {"run": f"echo '{content}' > plan.yaml"})
    assert project.trace == ["no", "2027-01-08"]


def test_yaml_output_that_violates_schema_fails_task(project):
    state = run_plan_spec(project, {"run": "echo 'names: [1]' > plan.yaml"})
    assert (get_task_statuses(state)["plan"], project.trace) == ("failed", [])
    assert "plan.yaml: at /names/0: 1 is not" in project.run_cli("status", "r1", expected_exit_code=None).stdout


def test_yaml_output_of_agent_is_validated(project, fake_model):
    project.environ |= fake_model.environ
    fake_model.script = [make_model_response(make_write_call("plan", {"names": [name]})) for name in (1, "on")]
    run_plan_spec(project, {"role": "writer", "prompt": "Plan."})
    assert (project.trace, len(fake_model.requests)) == (["on"], 2)


def test_yaml_submission_is_validated_against_pinned_files(project):
    run_plan_spec(project, {"role": "person", "prompt": "Plan."})
    project.write_files(dict.fromkeys(SCHEMA_FILES) | {"plan.yaml": "names: [1]"})
    with project.open_zoo() as zoo:
        with pytest.raises(Refused, match="at /names/0"):
            zoo.submit("r1", "plan", [project.root / "plan.yaml"])
        project.write_files({"plan.yaml": "names: [off]"})
        zoo.submit("r1", "plan", [project.root / "plan.yaml"])
    assert project.trace == ["off"]


def test_yaml_edit_at_gate_is_validated(project):
    run_plan_spec(project, WRITE_PLAN_STAGE | {"gate": "review"})
    with project.open_zoo() as zoo:
        with pytest.raises(Refused, match="at /names/0"):
            zoo.edit("r1", "plan", lambda paths: paths[0].write_text("names: [1]"))
        zoo.edit("r1", "plan", lambda paths: paths[0].write_text("names:\n  - yes  # Edited.\n"))
    project.send_command("approve", "plan")
    assert project.trace == ["yes"]


def test_yaml_without_schema_is_text_and_commented_json_is_value(project):
    project.commit_files({"a.yaml": "a: b", "web/tsconfig.json": '{\n  // Why.\n  "include": ["old",],\n}\n'})
    project.run_spec("""
        concurrency: 1
        artifacts: {text: a.yaml, web: web/}
        stages:
          edit: {run: "sed 's/old/new/' web/tsconfig.json > t; mv t web/tsconfig.json", inputs: web, outputs: web}
          use:
            foreach: artifacts.text.split() + artifacts.web['web/tsconfig.json'].include
            run: echo "$ZOO_ITEM" >> "$HOME/trace"
    """)
    assert project.trace == ["a:", "b", "new"]


@pytest.mark.parametrize("artifact_path", ["app/site.json", "app/"])
@pytest.mark.parametrize(("base_content", "expected_status"), [("[1] // Why.", "done"), ("[1]", "failed")])
def test_edited_json_may_have_comments_if_base_version_has(project, artifact_path, base_content, expected_status):
    project.commit_files({"app/site.json": base_content})
    stage = {"run": "echo '[2] // Why.' > app/site.json", "inputs": "app", "outputs": "app"}
    state = project.run_spec({"artifacts": {"app": artifact_path}, "stages": {"edit": stage}})
    assert get_task_statuses(state) == {"edit": expected_status}


def test_parsing_yaml_input_does_not_change_fingerprint_of_item(project, fake_model):
    """Stored runs rendered a YAML artifact with a schema as text, as one without a schema still is."""
    project.environ |= fake_model.environ
    fake_model.script = lambda request: make_model_response(make_write_call("page", "Text."))
    project.commit_files({"style.yaml": '{\n  "tone": "dry"\n}\n'})

    def compute_fingerprint(run, prompt, **schema_keys):
        spec = {
            "artifacts": {"style": {"path": "style.yaml", **schema_keys}, "page": "{{ key }}.md"},
            "roles": {"writer": {"kind": "agent"}},
            "stages": {"write": {"role": "writer", "foreach": ["a"], "prompt": prompt, "outputs": "page"}},
        }
        state = project.run_spec(spec, run=run)
        assert get_task_statuses(state)["write/a"] == "done"
        return state.tasks["write/a"].fingerprint

    fingerprint = compute_fingerprint("r1", "{{ artifacts.style }}")
    assert compute_fingerprint("r2", "{{ artifacts.style }}", schema={"type": "object"}) == fingerprint
    assert compute_fingerprint("r3", "{{ artifacts.style.tone }}", schema={"type": "object"}) != fingerprint
