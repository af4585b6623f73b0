"""Application of `--agent ROLE=AGENT` to a compiled workflow."""

from collections.abc import Mapping

from msgspec.structs import replace

from gitflow_zoo.errors import Refused
from gitflow_zoo.spec.agent_catalog import CATALOG_FILENAME, select_agent_for_role
from gitflow_zoo.spec.agent_config import AgentCatalog
from gitflow_zoo.spec.diagnostics import format_name_suggestion, quote_value
from gitflow_zoo.spec.model import Workflow


def apply_agent_overrides(workflow: Workflow, agents_by_role: Mapping[str, str], catalog: AgentCatalog) -> Workflow:
    """Return a copy of `workflow` for which `select_agent_for_role` selects the agents in `agents_by_role`.

    Raise `Refused` if a role is not an agent role of `workflow`, or if its agent is not in `catalog` or lacks one of
    its capabilities.
    """
    agent_roles = [name for name, role in workflow.roles.items() if role.kind == "agent"]
    for role, agent in agents_by_role.items():
        if role not in agent_roles:
            suggestion = format_name_suggestion(role, agent_roles) if agent_roles else "it has none, so omit --agent"
            raise Refused(f"The spec {workflow.id} has no agent role {quote_value(role)}; {suggestion}")
        if agent not in catalog.agents:
            suggestion = format_name_suggestion(agent, catalog.agents)
            raise Refused(f"{CATALOG_FILENAME} has no agent {quote_value(agent)}; {suggestion}")
        workflow = replace(workflow, roles=workflow.roles | {role: replace(workflow.roles[role], agent=agent)})
        select_agent_for_role(catalog, workflow, role)
    return workflow


def inherit_agent_overrides(workflow: Workflow, previous_workflow: Workflow) -> Workflow:
    """Return `workflow` with the overrides of `previous_workflow`, for the agent roles that both have."""
    overridden_roles = {
        name: replace(role, agent=previous_role.agent)
        for name, role in workflow.roles.items()
        if role.kind == "agent" and (previous_role := previous_workflow.roles.get(name))
    }
    return replace(workflow, roles=workflow.roles | overridden_roles)
