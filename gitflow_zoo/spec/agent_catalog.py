"""Loading of the agent catalog (`zoo.yml`), and selection of an agent for each role."""

from pathlib import Path

from gitflow_zoo.errors import Refused
from gitflow_zoo.spec.agent_config import PROGRAM_FORGE_READ_REASON, Agent, AgentCatalog
from gitflow_zoo.spec.diagnostics import DiagnosticReport, format_name_list, quote_value
from gitflow_zoo.spec.model import Workflow
lazy from gitflow_zoo.spec.agent_builder import build_agents
lazy from gitflow_zoo.spec.parsing.key_definitions import CATALOG_DOCUMENT
lazy from gitflow_zoo.spec.parsing.yaml_document import read_yaml_document

CATALOG_FILENAME = "zoo.yml"
_DEFAULT_AGENT = Agent(name="claude", capabilities=("file_read", "file_write", "web_search", "forge_read", "shell"))


def load_catalog(root: Path) -> AgentCatalog:
    """Load `zoo.yml` from the directory `root`. Raise `SpecError` if it is invalid.

    If the file is missing or declares no agents, the catalog contains only the default agent.
    """
    path = root / CATALOG_FILENAME
    if not path.exists() and not path.is_symlink():
        return AgentCatalog(agents={_DEFAULT_AGENT.name: _DEFAULT_AGENT})
    report = DiagnosticReport(CATALOG_FILENAME)
    root_section = CATALOG_DOCUMENT.parse_node(read_yaml_document(path, report)[1], report)
    sections = root_section.get("agents", {})
    # An agent that is given `shell` explicitly gets the roles that need it, wherever it is in the list.
    claimed = {"shell"} & {name for section in sections.values() for name in section.get("capabilities", ())}
    default_capabilities = tuple(name for name in _DEFAULT_AGENT.capabilities if name not in claimed)
    agents = build_agents(sections, default_capabilities, report) or {_DEFAULT_AGENT.name: _DEFAULT_AGENT}
    roles = root_section.get("roles", {})
    for role in roles:
        roles.resolve_references(role, "agent", agents, report)
    report.raise_if_errors()
    return AgentCatalog(
        agents=agents,
        roles=dict(roles),
        setup=root_section.get("setup", ""),
        transcripts=root_section.get("transcripts", "default"),
    )


def requires_forge_read(workflow: Workflow) -> bool:
    """Return True if a stage or an approving agent of `workflow` has the capability `forge_read`."""
    approver_names = {gate.approver for gate in workflow.gates.values()}
    return any("forge_read" in stage.requires for stage in workflow.stages.values()) or any(
        "forge_read" in role.capabilities for name, role in workflow.roles.items() if name in approver_names
    )


def select_agent_for_role(catalog: AgentCatalog, workflow: Workflow, role: str) -> Agent:
    """Return the agent that `--agent` or `catalog` assigns to `role`, or else the first with the role's capabilities.

    Raise `Refused` if the assigned agent is undefined or lacks a capability, or if none is assigned and all lack one.
    """
    required_capabilities = workflow.roles[role].capabilities
    assigned_name = workflow.roles[role].agent or catalog.roles.get(role)
    if assigned_name and assigned_name not in catalog.agents:
        raise Refused(
            f"--agent assigned {quote_value(assigned_name)} to the role {quote_value(role)}, "
            f"but {CATALOG_FILENAME} no longer defines that agent. Restore its definition"
        )
    candidates = [catalog.agents[assigned_name]] if assigned_name else catalog.agents.values()
    rejection_reasons, explanation = [], ""
    for agent in candidates:
        missing_capabilities = [name for name in required_capabilities if name not in agent.capabilities]
        if not missing_capabilities:
            return agent
        if agent.is_program and "forge_read" in missing_capabilities:
            explanation = f"; {PROGRAM_FORGE_READ_REASON}"
        rejection_reasons.append(f"{agent.name} lacks {', '.join(missing_capabilities)}")
    raise Refused(
        f"no agent can fill the role {quote_value(role)}: {format_name_list(rejection_reasons)}{explanation}. "
        f"In {CATALOG_FILENAME}, give the role an agent that has the capabilities {', '.join(required_capabilities)}"
    )
