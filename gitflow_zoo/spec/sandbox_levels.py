"""The sandbox level of each program that a workflow runs."""

from collections.abc import Mapping

from gitflow_zoo.spec.agent_config import Agent, McpServer
from gitflow_zoo.spec.model import SandboxLevel, Stage, Workflow


def find_model_dependent_stages(workflow: Workflow) -> set[str]:
    """Return the stages with an input that may derive from an agent's output which no person has approved."""
    dependent_stages: set[str] = set()
    # Pairs of a stage and one of its outputs. If a stage is skipped, its readers get the version before it.
    unreviewed_outputs: set[tuple[str, str]] = set()
    unreviewed_if_skipped: set[tuple[str, str]] = set()
    for name, stage in workflow.stages.items():
        if any(_has_source_in(stage, artifact, unreviewed_outputs) for artifact in stage.inputs):
            dependent_stages.add(name)
        is_unreviewed = stage.kind == "agent" or (name in dependent_stages and stage.kind != "human")
        is_unreviewed = is_unreviewed and not has_unconditional_human_gate(workflow, stage)
        for artifact in stage.outputs:
            earlier_outputs = unreviewed_outputs if stage.is_optional or stage.compensates else unreviewed_if_skipped
            if _has_source_in(stage, artifact, earlier_outputs):
                unreviewed_if_skipped.add((name, artifact))
            if is_unreviewed or (name, artifact) in unreviewed_if_skipped:
                unreviewed_outputs.add((name, artifact))
    return dependent_stages


def _has_source_in(stage: Stage, artifact: str, outputs: set[tuple[str, str]]) -> bool:
    return any((source, artifact) in outputs for source in stage.sources.get(artifact, ()))


def has_unconditional_human_gate(workflow: Workflow, stage: Stage) -> bool:
    """Return True if only a person can accept the outputs of `stage`."""
    if not stage.gate:
        return False
    gate = workflow.gates[stage.gate]
    has_agent_approver = gate.approver and workflow.roles[gate.approver].kind == "agent"
    return not (gate.when or has_agent_approver or gate.on_timeout == "approve")


def resolve_command_level(stage: Stage, agent: Agent | None, is_model_dependent: bool) -> SandboxLevel:
    """Return the level of the stage's command, command agent or `shell` tool, and of its `prepare`."""
    if agent is None:
        return stage.sandbox or ("strict" if is_model_dependent else "process")
    # Without either, the only program is the engine's own search.
    return stage.sandbox or agent.sandbox or ("strict" if agent.is_program or "shell" in stage.requires else "process")


def select_command_servers(stage: Stage, agent: Agent) -> dict[str, McpServer]:
    """Return the MCP servers that `stage` starts as programs. A server with a `url` runs elsewhere."""
    return {name: server for name, server in agent.mcp.items() if name in stage.requires and not server.url}


def resolve_server_level(stage: Stage, agent: Agent, server: McpServer) -> SandboxLevel:
    return server.sandbox or stage.sandbox or agent.sandbox or "strict"


def list_stage_levels(stage: Stage, agent: Agent | None, is_model_dependent: bool) -> dict[str, SandboxLevel]:
    """Return the level of each MCP command of `stage` by name, and that of its other programs under the empty name."""
    levels = {"": resolve_command_level(stage, agent, is_model_dependent)}
    if agent is None:
        return levels
    servers = select_command_servers(stage, agent)
    return levels | {name: resolve_server_level(stage, agent, server) for name, server in servers.items()}


def list_workflow_levels(workflow: Workflow, agents: Mapping[str, Agent]) -> dict[str, dict[str, SandboxLevel]]:
    """Return `list_stage_levels` for each automated stage and approving agent, given the agent of each role."""
    model_dependent_stages = find_model_dependent_stages(workflow)
    levels_by_name = {
        name: list_stage_levels(stage, agents.get(stage.role or ""), name in model_dependent_stages)
        for name, stage in workflow.stages.items()
        if stage.kind == "command" or stage.role in agents
    }
    for name, stage in workflow.stages.items():
        if stage.gate and (approver := workflow.gates[stage.gate].approver) in agents and approver:
            review_stage = Stage(kind="agent", requires=workflow.roles[approver].capabilities)
            levels_by_name[f"{name}'s approver"] = list_stage_levels(review_stage, agents[approver], False)
    return levels_by_name
