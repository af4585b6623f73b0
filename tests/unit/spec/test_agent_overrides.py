"""Tests for applying `--agent ROLE=AGENT` to a workflow."""

import pytest

from gitflow_zoo.errors import Refused
from gitflow_zoo.spec.agent_catalog import load_catalog, select_agent_for_role
from gitflow_zoo.spec.agent_overrides import apply_agent_overrides

SPEC = "roles: {writer: {capabilities: [web_search]}, editor: {kind: human}}\nstages: {a: {run: c}}"
CATALOG = "agents: {one: {}, two: {}, offline: {capabilities: [file_write]}}\nroles: {writer: one}"


@pytest.fixture
def catalog(tmp_path):
    (tmp_path / "zoo.yml").write_text(CATALOG)
    return load_catalog(tmp_path)


def test_override_takes_precedence_over_catalog_assignment(spec_loader, catalog):
    workflow = apply_agent_overrides(spec_loader(SPEC), {"writer": "two"}, catalog)
    assert select_agent_for_role(catalog, workflow, "writer").name == "two"
    del catalog.agents["two"]
    with pytest.raises(Refused, match="no longer defines that agent"):
        select_agent_for_role(catalog, workflow, "writer")


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"writr": "two"}, "no agent role 'writr'; did you mean 'writer'"),
        ({"editor": "two"}, "no agent role 'editor'"),
        ({"writer": "three"}, "no agent 'three'; use one of: one, two, offline"),
        ({"writer": "offline"}, "offline lacks web_search"),
    ],
)
def test_invalid_override_is_refused(spec_loader, catalog, overrides, expected_message):
    with pytest.raises(Refused, match=expected_message):
        apply_agent_overrides(spec_loader(SPEC), overrides, catalog)
