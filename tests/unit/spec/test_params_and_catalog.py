"""Tests parameter binding and the agent catalog in zoo.yml."""

import pytest

from gitflow_zoo.errors import Refused
from gitflow_zoo.spec.agent_catalog import load_catalog, select_agent_for_role
from gitflow_zoo.spec.params import bind_params, find_missing_params

SPEC = """
params:
  topic: string
  n: {type: integer, default: 2, max: 9}
  fast: {type: boolean, default: null}
  tone: {options: [Dry, warm], default: warm}
roles: {writer: {}, clerk: {capabilities: [file_read, tickets]}}
stages: {a: {run: c}}
"""


def test_params_are_converted_and_defaulted(spec_loader):
    workflow = spec_loader(SPEC)
    bound_params = bind_params(workflow, {"topic": "007", "n": "", "fast": "Yes", "tone": "dry"})
    assert bound_params == {"topic": "007", "n": 2, "fast": True, "tone": "Dry"}
    assert bind_params(workflow, {"n": "3"}, bound_params) == bound_params | {"n": 3}
    assert find_missing_params(workflow, {"n": "3"}) == ["topic"]


def test_every_invalid_param_is_reported(spec_loader):
    with pytest.raises(Refused, match=r"did you mean 'topic'.*\n.*required.*\n.*at most 9\n.*true or false"):
        bind_params(spec_loader(SPEC), {"topc": "x", "n": "10", "fast": "maybe"})


def test_role_uses_first_capable_agent_unless_assigned(spec_loader, tmp_path):
    workflow = spec_loader(SPEC)
    with pytest.raises(Refused, match="claude lacks tickets"):
        select_agent_for_role(load_catalog(tmp_path), workflow, "clerk")
    agents_yaml = "agents: {one: {}, two: {mcp: {tickets: serve}, price: {input: 1, output: 2}}}\n"
    (tmp_path / "zoo.yml").write_text(agents_yaml)
    catalog = load_catalog(tmp_path)
    assert [select_agent_for_role(catalog, workflow, role).name for role in workflow.roles] == ["one", "two"]
    (tmp_path / "zoo.yml").write_text(agents_yaml + "roles: {writer: two}")
    assert select_agent_for_role(load_catalog(tmp_path), workflow, "writer").name == "two"


def test_catalog_without_agents_has_default_agent(tmp_path):
    default_agents = load_catalog(tmp_path).agents
    (tmp_path / "zoo.yml").write_text("setup: make")
    assert load_catalog(tmp_path).agents == default_agents


def test_catalog_errors_have_locations(tmp_path):
    (tmp_path / "zoo.yml").write_text("agents: {one: {command: c, model: m}}\nroles: {r: on}")
    expected_pattern = r"zoo.yml:1:28: `model` applies only to a model.*\nzoo.yml:2:12: unknown agent"
    with pytest.raises(Refused, match=expected_pattern):
        load_catalog(tmp_path)
