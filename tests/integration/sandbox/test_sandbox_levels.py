"""The default level of each stage, and where it is shown."""

import json
import shutil
import sys

import pytest

from gitflow_zoo.errors import Refused
from gitflow_zoo.spec.agent_config import Agent
from gitflow_zoo.spec.sandbox_levels import list_workflow_levels
from tests.fakes.messages_api import make_model_response, make_tool_call
from tests.support.sandboxes import requires_bubblewrap


def build_spec(*middle_stages, gate=None, **write_keys):
    """Return a spec in which the command `test` reads what the agent `write` and then `middle_stages` wrote."""
    stages = [{"role": "coder", "prompt": "Write.", "outputs": ["code"]} | write_keys, *middle_stages]
    stages = [
        stage | ({"inputs": ["code"], "depends_on": [f"stage{index - 1}"]} if index else {})
        for index, stage in enumerate(stages)
    ]
    test_stage = {"run": "true", "inputs": ["code"], "depends_on": [f"stage{len(stages) - 1}"]}
    return {
        "artifacts": {"code": "code.txt"},
        "roles": {"coder": "agent", "critic": "agent"},
        "gates": {"review": gate or {}},
        "stages": {f"stage{index}": stage for index, stage in enumerate(stages)} | {"test": test_stage},
    }


FORMAT_STAGE = {"run": "true", "outputs": ["code"]}


@pytest.mark.parametrize(
    ("spec", "expected_level"),
    [
        pytest.param(build_spec(), "strict", id="no gate"),
        pytest.param(build_spec(gate={}) | {"defaults": {"sandbox": "none"}}, "none", id="explicit"),
        pytest.param(build_spec(FORMAT_STAGE), "strict", id="through a command"),
        pytest.param(build_spec({"gate": "review"}), "process", id="gate-only stage"),
        pytest.param(build_spec(FORMAT_STAGE | {"gate": "review"}), "process", id="gated command"),
        pytest.param(build_spec({"gate": "review"}, FORMAT_STAGE), "process", id="command after gate"),
        pytest.param(build_spec({"gate": "review", "when": "round > 1"}), "strict", id="skippable gate stage"),
        pytest.param(build_spec({"gate": "review"}, gate={"when": "round > 1"}), "strict", id="conditional gate"),
        pytest.param(build_spec({"gate": "review"}, gate={"approver": "critic"}), "strict", id="agent approver"),
        pytest.param(
            build_spec({"gate": "review"}, gate={"timeout": "1h", "on_timeout": "approve"}),
            "strict",
            id="approval by timeout",
        ),
    ],
)
def test_command_is_strict_unless_person_approved_its_inputs(project, spec, expected_level):
    project.write_spec(spec)
    with project.open_zoo() as zoo:
        assert list_workflow_levels(zoo.load("flow"), {"coder": Agent(name="coder")})["test"] == {"": expected_level}


@requires_bubblewrap
def test_dry_run_and_ledger_show_levels(project, fake_model):
    project.environ |= fake_model.environ
    fake_model.script = [make_model_response(make_tool_call("write_code", content="text", summary="Done."))]
    spec = build_spec()
    spec["stages"]["test"]["network"] = ["pypi.org"]
    project.write_spec(spec)
    lines = [line.split() for line in project.run_cli("run", "flow", "--dry-run").stdout.splitlines()]
    assert [line for line in lines if line[:1] in (["sandbox"], ["network"])] == [
        ["sandbox", "process"],
        ["sandbox", "strict"],
        ["network", "pypi.org"],
    ]
    project.run_spec()
    log = project.run_cli("log", "r1", "--json").stdout
    assert [event["sandbox"] for event in map(json.loads, log.splitlines()) if event["type"] == "task_started"] == [
        "process",
        "strict",
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux uses bubblewrap")
@pytest.mark.parametrize("is_actions_job", [False, True])
def test_missing_bubblewrap_is_installed_only_in_actions(project, is_actions_job):
    programs = project.home / "programs"
    programs.mkdir()
    (programs / "git").symlink_to(shutil.which("git"))
    for name, script in {"apt-get": f'echo "$@" >>{project.home}/trace', "sudo": 'shift; exec "$@"'}.items():
        (programs / name).write_text(f"#!/bin/sh\n{script}\n")
        (programs / name).chmod(0o755)
    project.environ |= {"PATH": str(programs)} | (
        {"GITHUB_ACTIONS": "true", "GITHUB_RUN_ID": "1"} if is_actions_job else {}
    )
    with pytest.raises(Refused, match="Run `sudo apt-get install --yes bubblewrap`"):
        project.run_spec({"stages": {"work": {"run": "true", "sandbox": "strict"}}})
    assert project.trace == ["install", "--yes", "bubblewrap"] * is_actions_job


@pytest.mark.parametrize("entry", ["https://pypi.org", "pypi.org/simple", "*", "host:70000", "bücher.test"])
def test_malformed_network_entry_is_spec_error(project, entry):
    with pytest.raises(Refused, match="with no scheme or path"):
        project.run_spec({"stages": {"work": {"run": "true", "network": [entry]}}})
