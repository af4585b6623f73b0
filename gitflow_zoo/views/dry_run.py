"""Render the execution plan that `zoo run --dry-run` prints."""

from collections.abc import Iterator, Mapping, Sequence

from gitflow_zoo.core.values import ForeachItem
from gitflow_zoo.spec.agent_config import Agent
from gitflow_zoo.spec.model import Gate, Role, SandboxLevel, Stage, Workflow
from gitflow_zoo.spec.sandbox_levels import list_workflow_levels
from gitflow_zoo.views.escaping import sanitize_line, sanitize_text
from gitflow_zoo.views.formatting import format_count, format_duration, format_list, format_sandbox_levels, format_usd
from gitflow_zoo.views.post_summary import describe_post_destination
from gitflow_zoo.views.terminal import BOLD, DIM, YELLOW, align_columns, colorize_text


def render_dry_run(
    workflow: Workflow,
    agents: Mapping[str, Agent],
    prompts: Mapping[str, str],
    agent_errors: Sequence[str],
    items_by_stage: Mapping[str, Sequence[ForeachItem] | str],
) -> str:
    """Render the agents and stages of `workflow`, and the `agent_errors` that would prevent a real run.

    Stages are numbered by dependency depth, so stages with the same number can run concurrently.
    """
    title = colorize_text(sanitize_line(workflow.title), BOLD)
    limits = f"{workflow.pace} pace · up to {workflow.concurrency} at once · budget {format_usd(workflow.budget.usd)}"
    sections = [f"{title} · {limits}"]
    if agents:
        rows = [[role, agent.name, sanitize_line(describe_agent(agent))] for role, agent in agents.items()]
        sections.append("\n  ".join([colorize_text("Agents", BOLD), *align_columns(rows)]))
    levels_by_stage = list_workflow_levels(workflow, agents)
    depths: dict[str, int] = {}
    for name, stage in workflow.stages.items():
        depths[name] = 1 + max((depths[dependency] for dependency in stage.dependencies), default=0)
    for name in sorted(depths, key=depths.__getitem__):
        stage = workflow.stages[name]
        properties = (
            *_describe_stage(workflow, stage, items_by_stage.get(name)),
            *_describe_sandbox(stage, agents, levels_by_stage.get(name)),
        )
        rows = [[label, sanitize_line(text, 500)] for label, text in properties if text]
        script = sanitize_text(prompts.get(name) or stage.run or stage.prompt).strip()
        script_lines = [colorize_text("│ ", DIM) + line for line in script.split("\n")] if script else []
        heading = colorize_text(f"{depths[name]}. {name}", BOLD)
        sections.append("\n   ".join([heading, *align_columns(rows), *script_lines]))
    if agent_errors:
        heading = colorize_text("A real run would be refused", YELLOW)
        sections.append("\n  ".join([heading, *map(sanitize_text, agent_errors)]))
    return "\n\n".join([*sections, "This was a dry run: nothing was called or written."])


def describe_agent(agent: Agent) -> str:
    """Return what does the work of `agent`: its command, its preset, or its model and those of its fallbacks."""
    if agent.preset:
        return f"preset {agent.preset}" + (f" with {agent.model}" if agent.model else "")
    if agent.command:
        return agent.command
    fallback = f", falling back to {agent.fallback.name}: {describe_agent(agent.fallback)}" if agent.fallback else ""
    return f"{agent.model} through {agent.provider}{fallback}"


def _describe_stage(
    workflow: Workflow, stage: Stage, items: Sequence[ForeachItem] | str | None
) -> Iterator[tuple[str, str | None]]:
    """Yield a (label, text) pair for each property of `stage`. The text is empty or None if it does not apply."""
    tools = f", with {format_list(stage.requires)}" if stage.requires else ""
    executors_by_kind = {
        "command": "a command",
        "agent": f"the agent {stage.role}{tools}",
        "human": f"a person ({stage.role})",
    }
    yield "done by", executors_by_kind.get(stage.kind)
    yield "after", format_list(stage.dependencies, limit=20)
    yield "only if", f"{format_list(stage.compensates, 'or')} fails or is denied" if stage.compensates else None
    yield "when", stage.when
    yield "for each", stage.foreach
    if isinstance(items, str):
        yield "not listed", items
    elif items is not None:
        yield (
            format_count(len(items), "item"),
            format_list([item.key for item in items], limit=10) or "the list is empty",
        )
        if groups := list(dict.fromkeys(item.group for item in items if item.group)):
            yield format_count(len(groups), "group"), format_list(groups, limit=10)
    yield "reads", format_list(stage.inputs, limit=20)
    yield "writes", format_list(stage.outputs, limit=20) if stage.kind != "gate" else None
    if post := stage.post:
        limit_clause = f", at most {post.max}" if post.type in ("labels", "issues") else ""
        label_clause = f" of {format_list(post.allow, limit=20)}" if post.type == "labels" else ""
        yield "posts", f"{post.artifact} as {describe_post_destination(post, None)}{limit_clause}{label_clause}"
    if loop := stage.loop:
        yield "loop", f"back to {loop.to} until {loop.until or 'it exits with 0'}, at most {loop.max} passes"
    yield "may fail", "the run then goes on without it" if stage.allow_failure else None
    yield "once", "it cannot be undone, and is never repeated automatically" if stage.once else None
    if stage.gate:
        yield "gate", f"{stage.gate}: {'; '.join(_describe_gate_rules(workflow, workflow.gates[stage.gate]))}"


def _describe_sandbox(
    stage: Stage, agents: Mapping[str, Agent], levels: Mapping[str, SandboxLevel] | None
) -> Iterator[tuple[str, str | None]]:
    yield "prepare", stage.prepare.run if stage.prepare else None
    if levels:
        yield "sandbox", format_sandbox_levels(levels)
    if levels and levels[""] == "strict":
        sources: list[Stage | Agent] = [stage, *filter(None, [agents.get(stage.role or "")])]
        yield "network", format_list([host for source in sources for host in source.network], limit=20)
        yield "mounts", format_list([path for source in sources for path in source.mounts], limit=20)


def _describe_gate_rules(workflow: Workflow, gate: Gate) -> Iterator[str]:
    role = workflow.roles[gate.approver] if gate.approver else Role(kind="human")
    members = ("a code owner of each file",) if role.uses_codeowners else role.members
    yield f"{gate.approver or 'anyone who may push'}{f' ({format_list(members)})' if members else ''} decides"
    optional_rules = (
        (gate.quorum > 1, f"{gate.quorum} must approve"),
        (gate.per_item, "item by item"),
        (gate.group_by, f"once for each {gate.group_by}"),
        (gate.when, f"only when {gate.when}"),
        (gate.on_reject, f"a rejection goes to {gate.on_reject}"),
        (gate.on_deny != "fail", f"on denial: {gate.on_deny}"),
        (gate.timeout, f"after {format_duration(gate.timeout or 0)}: {gate.on_timeout}"),
        (gate.lock, "then locked"),
    )
    yield from (text for applies, text in optional_rules if applies)
