"""Tests the GitHub Actions workflows that are generated from a repository's specs."""

import re
import tomllib
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gitflow_zoo.engine.operations.dispatch_inputs import UNSET_CHOICE, decode_dispatch_inputs, encode_dispatch_inputs
from gitflow_zoo.errors import Refused
from gitflow_zoo.scaffold.action_source import ACTION_DIRECTORY, ActionSource
from gitflow_zoo.scaffold.workflow_files import (
    WORKFLOWS_DIRECTORY,
    describe_outdated_workflows,
    load_repository_specs,
    read_generated_workflows,
    write_workflow_files,
)
from gitflow_zoo.spec.params import bind_params

DEFAULT_SOURCE = ActionSource("acme/zoo", "v1")
DELIVERY_ENV = {name: f"${{{{ secrets.{name} }}}}" for name in ("ZOO_TOKEN", "ZOO_APP_ID", "ZOO_APP_KEY")}


def generate_workflows(project, source=DEFAULT_SOURCE):
    """Write the workflow files, and return the changes by file name."""
    changes = write_workflow_files(project.path, source, is_source_explicit=False)
    return {Path(path).name: change for path, change in changes.items()}


def read_workflow(project, name):
    document = yaml.safe_load((project.path / WORKFLOWS_DIRECTORY / name).read_text())
    # YAML 1.1 parses the key `on` as True.
    return {"on": document.pop(True), **document}


def generate_dispatch_inputs(project, params):
    project.write_spec(extra_yaml=f"params: {params}")
    generate_workflows(project)
    return read_workflow(project, "zoo-notes.yml")["on"]["workflow_dispatch"]["inputs"]


def read_action_step(project, name):
    return read_workflow(project, name)["jobs"]["zoo"]["steps"][-1]


def test_own_repository_workflows_are_up_to_date():
    root = Path(__file__).parents[3]
    workflows = read_generated_workflows(root)
    assert workflows["zoo-engine.yml"].source == ActionSource(".")
    assert not any(workflow.is_edited for workflow in workflows.values())
    assert describe_outdated_workflows(root) == []


def test_action_pins_every_dependency_within_its_specifier():
    root = Path(__file__).parents[3]
    constraints = (root / ACTION_DIRECTORY / "constraints.txt").read_text()
    pins = dict(re.findall(r"^([\w-]+)==(\S+)", constraints, re.MULTILINE))
    dependencies = tomllib.loads((root / "pyproject.toml").read_text())["project"]["dependencies"]
    for requirement in map(Requirement, dependencies):
        pin = pins.get(canonicalize_name(requirement.name))
        assert pin and pin in requirement.specifier, (
            f"refresh constraints.txt for {requirement}, as its header describes"
        )


def test_regeneration_is_idempotent(project):
    project.write_spec()
    assert describe_outdated_workflows(project.path) == []
    assert generate_workflows(project) == {f"zoo-{name}.yml": "wrote" for name in ("engine", "notes", "relay", "sweep")}
    assert generate_workflows(project) == {}
    assert describe_outdated_workflows(project.path) == []


def test_added_changed_and_deleted_specs_make_workflows_outdated(project):
    project.write_spec("old")
    project.write_spec("notes")
    generate_workflows(project)
    (project.path / "specs/old.yml").unlink()
    project.write_spec("notes", "params: {topic: {default: cats}}")
    project.write_spec("new")
    assert describe_outdated_workflows(project.path) == [
        f"{WORKFLOWS_DIRECTORY}/zoo-new.yml is missing. Run `zoo init`.",
        f"{WORKFLOWS_DIRECTORY}/zoo-notes.yml is out of date. Run `zoo init`.",
        f"{WORKFLOWS_DIRECTORY}/zoo-old.yml has no spec. Run `zoo init`.",
    ]
    assert generate_workflows(project) == {"zoo-new.yml": "wrote", "zoo-notes.yml": "wrote", "zoo-old.yml": "removed"}


def test_edited_or_foreign_workflow_is_never_overwritten_or_removed(project):
    for name in "notes", "old":
        project.write_spec(name)
    generate_workflows(project)
    paths = [project.path / WORKFLOWS_DIRECTORY / f"zoo-{name}.yml" for name in ("notes", "old")]
    for path in paths:
        path.write_text("# Ours.\n" + path.read_text())
    assert generate_workflows(project) == {}
    assert describe_outdated_workflows(project.path) == []

    project.write_file(f"{WORKFLOWS_DIRECTORY}/zoo-keeper.yml", "name: feeding time\n")
    paths.append(project.path / WORKFLOWS_DIRECTORY / "zoo-keeper.yml")
    texts_before = [path.read_text() for path in paths]
    project.write_spec("keeper")
    project.write_spec("notes", "params: {topic: {default: cats}}")
    (project.path / "specs/old.yml").unlink()
    assert generate_workflows(project) == {path.name: "kept" for path in paths}
    assert [path.read_text() for path in paths] == texts_before


def test_bom_and_crlf_do_not_count_as_edit(project):
    project.write_spec()
    generate_workflows(project)
    path = project.path / WORKFLOWS_DIRECTORY / "zoo-notes.yml"
    path.write_text(path.read_text(), "utf-8-sig", newline="\r\n")
    assert generate_workflows(project) == {}
    assert generate_workflows(project, ActionSource("acme/zoo", "v2"))["zoo-notes.yml"] == "wrote"


def test_spec_named_engine_relay_or_sweep_gets_distinct_workflow_file(project):
    project.write_spec("engine")
    project.write_spec("Relay")
    project.write_spec("sweep")
    assert set(generate_workflows(project)) == {
        "zoo-engine.yml",
        "zoo-relay.yml",
        "zoo-sweep.yml",
        "zoo-sweep.form.yml",
        "zoo-engine.form.yml",
        "zoo-Relay.form.yml",
    }


def test_params_become_typed_inputs(project):
    dispatch_inputs = generate_dispatch_inputs(
        project,
        """
  topic: {description: What about}
  size: {type: integer, default: 20}
  loud: {type: boolean, default: true}
  tone: {type: choice, options: [dry, "no"], default: "no"}
  draft: {type: boolean, default: null}
""",
    )
    assert dispatch_inputs.pop("zoo_run_id").keys() == {"description", "type"}
    assert dispatch_inputs == {
        "topic": {"description": "What about", "type": "string", "required": True},
        "size": {"description": "size", "type": "number", "default": "20"},
        "loud": {"description": "loud", "type": "boolean", "default": True},
        "tone": {"description": "tone", "type": "choice", "options": ["dry", "no"], "default": "no"},
        "draft": {"description": "draft", "type": "choice", "options": [UNSET_CHOICE, "true", "false"]},
    }


def test_spec_text_never_becomes_actions_expression(project):
    expression = '"${{ github.token }}"'
    dispatch_inputs = generate_dispatch_inputs(
        project,
        f"""
  a: {{description: {expression}, default: {expression}}}
  b: {{type: choice, options: [x, {expression}]}}
  c: {{description: "测验: #1\\nmore", default: "two\\nlines"}}
""",
    )
    assert "${{" not in str(dispatch_inputs)
    assert dispatch_inputs["c"] == {"description": "测验: #1 more", "type": "string"}


def test_empty_dispatch_input_is_omitted():
    dispatch_inputs = {"a": "", "b": UNSET_CHOICE, "c": False, "d": 0, "e": " ", "zoo_run_id": "r"}
    assert decode_dispatch_inputs(dispatch_inputs) == {"c": "false", "d": "0", "e": " "}
    with pytest.raises(Refused, match="not a JSON object"):
        decode_dispatch_inputs({"zoo_params": "a=1"})


def test_many_params_and_secrets_fit_input_limit_and_80_lines(project):
    params = {f"p{index}": {"type": "boolean", "default": False} for index in range(40)} | {"last": {}}
    extra_keys = {"params": params, "defaults": {"secrets": [f"KEY_{index}" for index in range(60)]}}
    project.write_spec(extra_yaml=yaml.safe_dump(extra_keys, sort_keys=False))
    generate_workflows(project, ActionSource("https://example.com/zoo.git", "v1"))
    declared_inputs = read_workflow(project, "zoo-notes.yml")["on"]["workflow_dispatch"]["inputs"]
    assert len(declared_inputs) == 25
    assert declared_inputs["last"]["required"]
    assert len(read_action_step(project, "zoo-notes.yml")["env"]) == 60 + len(DELIVERY_ENV)
    assert max(len(path.read_text().splitlines()) for path in (project.path / WORKFLOWS_DIRECTORY).iterdir()) <= 80

    [workflow] = load_repository_specs(project.path)
    values = bind_params(workflow, {"p0": "yes", "p39": "True", "last": "x"})
    encoded_inputs = encode_dispatch_inputs(workflow, values, "r1")
    assert encoded_inputs.keys() <= declared_inputs.keys()
    assert bind_params(workflow, decode_dispatch_inputs(encoded_inputs)) == values


def test_job_receives_only_secrets_of_its_specs_and_agents(project):
    project.write_spec("plain")
    project.write_spec("mail", "defaults: {secrets: [SMTP_PASSWORD]}")
    project.write_file("specs/ask.yml", "roles: {tutor: {kind: agent}}\nstages: {ask: {role: tutor, prompt: Hello}}")
    project.write_file(
        "zoo.yml", "agents: {first: {command: cat, secrets: [USED]}, other: {command: cat, secrets: [SPARE]}}"
    )
    generate_workflows(project)
    assert read_action_step(project, "zoo-plain.yml")["env"] == DELIVERY_ENV
    mail_env = read_action_step(project, "zoo-mail.yml")["env"]
    assert mail_env == {"SMTP_PASSWORD": "${{ secrets.SMTP_PASSWORD }}", **DELIVERY_ENV}
    assert read_action_step(project, "zoo-engine.yml")["env"].keys() == {"SMTP_PASSWORD", "USED", *DELIVERY_ENV}
    for name in "zoo-relay.yml", "zoo-sweep.yml":
        assert "secrets." not in (project.path / WORKFLOWS_DIRECTORY / name).read_text()


@pytest.mark.parametrize("secret_count", [4, 8, 60])
def test_only_sharded_stage_adds_matrix_job_with_only_its_secrets(project, secret_count):
    secret_names = [f"KEY_{index}" for index in range(secret_count)]
    project.write_spec("mail", "defaults: {secrets: [SMTP_PASSWORD]}" if secret_count > 4 else "")
    generate_workflows(project)
    assert read_workflow(project, "zoo-engine.yml")["jobs"].keys() == {"zoo"}
    project.write_spec("render", f"defaults: {{runs_on: gpu, secrets: {secret_names}}}")
    path = project.path / "specs/render.yml"
    path.write_text(path.read_text().replace("approver: editor", "approver: editor, timeout: 8h"))
    generate_workflows(project, ActionSource("https://example.com/zoo.git", "v1"))
    shard_job = read_workflow(project, "zoo-engine.yml")["jobs"]["shard"]
    assert (shard_job["strategy"]["fail-fast"], shard_job["steps"][-1]["env"].keys()) == (False, set(secret_names))
    assert read_workflow(project, "zoo-render.yml")["jobs"].keys() == {"zoo"}
    engine_lines = (project.path / WORKFLOWS_DIRECTORY / "zoo-engine.yml").read_text().splitlines()
    assert len(engine_lines) <= 78, "2 of the 80 lines are reserved for `extras`"


def test_spec_and_engine_workflows_share_run_concurrency_group(project):
    project.write_spec()
    generate_workflows(project)
    for name in "zoo-notes.yml", "zoo-engine.yml":
        concurrency = read_workflow(project, name)["concurrency"]
        assert concurrency == {"group": "zoo-run-" + read_action_step(project, name)["with"]["run"]}


@pytest.mark.parametrize(
    ("timeout", "deliver", "expected_cron"),
    [
        (None, "", "17 * * * *"),
        ("30m", "", "2,17,32,47 * * * *"),
        ("8h", "", "17 * * * *"),
        ("2d", "", "17 */6 * * *"),
        ("2d", "deliver: merge", "17 * * * *"),
    ],
)
def test_only_sweep_has_schedule_and_its_interval_suits_shortest_timeout(project, timeout, deliver, expected_cron):
    project.write_spec(extra_yaml=deliver)
    if timeout:
        path = project.path / "specs/notes.yml"
        path.write_text(path.read_text().replace("approver: editor", f"approver: editor, timeout: {timeout}"))
    generate_workflows(project)
    assert "schedule" not in read_workflow(project, "zoo-engine.yml")["on"]
    assert read_workflow(project, "zoo-sweep.yml")["on"] == {"schedule": [{"cron": expected_cron}]}
