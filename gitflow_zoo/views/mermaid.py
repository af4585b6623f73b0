"""Render a spec or a run as a Mermaid flowchart that stays within GitHub's size limits."""

from collections import deque
from collections.abc import Iterator, Mapping
from itertools import islice

from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.spec.model import Stage, Workflow
from gitflow_zoo.views.escaping import escape_mermaid_label
from gitflow_zoo.views.formatting import format_count, format_list
from gitflow_zoo.views.queries import format_item_counts, get_aggregate_status, get_latest_round, select_priority_tasks

_MAX_EDGE_COUNT = 300
_NODE_SHAPES_BY_STAGE_KIND = {
    "command": '["{}"]',
    "agent": '("{}")',
    "human": '(["{}"])',
    "gate": '{{{{"{}"}}}}',
    "post": '[/"{}"/]',
}
# Each style sets both fill and text colour, so that nodes are legible in light and dark themes.
_NODE_STYLES_BY_STATUS = {
    "done": "fill:#dafbe1,stroke:#1a7f37,color:#1f2328",
    "running": "fill:#ddf4ff,stroke:#0969da,color:#1f2328",
    "waiting": "fill:#fff8c5,stroke:#9a6700,color:#1f2328,stroke-width:3px",
    "in_doubt": "fill:#fff1e5,stroke:#bc4c00,color:#1f2328,stroke-width:3px",
    "failed": "fill:#ffebe9,stroke:#cf222e,color:#1f2328,stroke-width:3px",
    "pending": "fill:#f6f8fa,stroke:#818b98,color:#1f2328",
    "skipped": "fill:#f6f8fa,stroke:#818b98,color:#59636e,stroke-dasharray:4",
    "cancelled": "fill:#f6f8fa,stroke:#818b98,color:#59636e,stroke-dasharray:4",
}


def render_spec_diagram(workflow: Workflow, limit: int = 100) -> str:
    """Render at most `limit` stages of `workflow`, starting from its first stage."""
    stage_names = _select_nearest_stages(workflow, next(iter(workflow.stages)), limit)
    return _render_flowchart(workflow, {name: _format_stage_caption(workflow, name) for name in stage_names}, {})


def render_run_diagram(state: State, limit: int = 100) -> str:
    """Render the status of at most `limit` stages, centred on the stage that most needs attention."""
    stage_names = _select_nearest_stages(state.workflow, select_priority_tasks(state, 1)[0].stage, limit)
    statuses = {name: get_aggregate_status(state, state.tasks[name]) for name in stage_names}
    captions = {}
    for name, status in statuses.items():
        round_number = get_latest_round(state, state.tasks[name])
        progress = format_item_counts(state, state.tasks[name]) or status.replace("_", " ")
        captions[name] = progress + (f" · round {round_number}" if round_number > 1 else "")
    return _render_flowchart(state.workflow, captions, statuses)


def render_gate_diagram(
    workflow: Workflow, gate_stage: str, statuses: Mapping[str, str] | None = None, limit: int = 20
) -> str:
    """Render at most `limit` stages, centred on `gate_stage`.

    Unless `statuses` says otherwise, `gate_stage` is drawn as waiting and every other stage as pending.
    """
    stage_names = _select_nearest_stages(workflow, gate_stage, limit)
    captions = {name: _format_stage_caption(workflow, name) for name in stage_names} | {gate_stage: "you are here"}
    known_statuses = {gate_stage: "waiting", **(statuses or {})}
    return _render_flowchart(workflow, captions, {name: known_statuses.get(name, "pending") for name in captions})


def format_mermaid_block(diagram: str) -> str:
    return f"```mermaid\n{diagram}\n```"


def _format_stage_caption(workflow: Workflow, stage_name: str) -> str:
    stage = workflow.stages[stage_name]
    gate = workflow.gates[stage.gate] if stage.gate else None
    caption_parts = (
        stage.role,
        f"posts {stage.post.type}" if stage.post else "",
        "for each item" if stage.foreach else "",
        "conditional" if stage.when else "",
        "may fail" if stage.allow_failure else "",
        "irreversible" if stage.once else "",
        f"{gate.approver or 'a person'} {'may be asked' if gate.when else 'approves'}" if gate else "",
    )
    return " · ".join(filter(None, caption_parts))


def _select_nearest_stages(workflow: Workflow, start_stage: str, limit: int) -> list[str]:
    """Return the `limit` stages nearest to `start_stage` in the dependency graph, in workflow order."""
    if len(workflow.stages) <= limit:
        return list(workflow.stages)
    neighbours = {name: list(stage.dependencies) for name, stage in workflow.stages.items()}
    for name, stage in workflow.stages.items():
        for dependency in stage.dependencies:
            neighbours[dependency].append(name)
    visited, queue = {start_stage: None}, deque([start_stage])
    while queue and len(visited) < limit:
        unvisited = [name for name in neighbours[queue.popleft()] if name not in visited]
        visited.update(dict.fromkeys(unvisited))
        queue.extend(unvisited)
    selected = set(islice(visited | dict.fromkeys(workflow.stages), limit))
    return [name for name in workflow.stages if name in selected]


def _render_flowchart(workflow: Workflow, captions: Mapping[str, str], statuses: Mapping[str, str]) -> str:
    """Render one node for each stage in `captions`, styled by `statuses` unless that is empty."""
    node_ids = {name: f"s{index}" for index, name in enumerate(captions)}
    lines = []
    for name, caption in captions.items():
        stage = workflow.stages[name]
        label = escape_mermaid_label(stage.name or name)
        if caption:
            label += f"<br>{escape_mermaid_label(caption, 60)}"
        shape = _NODE_SHAPES_BY_STAGE_KIND[stage.kind].format(label)
        style_class = f":::{statuses[name]}" if statuses else ""
        lines.append(node_ids[name] + shape + style_class)
    edges = [
        f"{node_ids[source]} {arrow} {node_ids[target]}" for source, arrow, target in _iter_edges(workflow, node_ids)
    ]
    lines += edges[:_MAX_EDGE_COUNT]
    omitted_counts = {"more stage": len(workflow.stages) - len(node_ids), "more arrow": len(edges) - _MAX_EDGE_COUNT}
    if notice := format_list([format_count(count, noun) for noun, count in omitted_counts.items() if count > 0]):
        lines.append(f'more[/"{notice} not drawn"/]')
    lines += [
        f"classDef {status} {style}" for status, style in _NODE_STYLES_BY_STATUS.items() if status in statuses.values()
    ]
    return "\n  ".join(["flowchart TD", *lines])


def _iter_edges(workflow: Workflow, node_ids: Mapping[str, str]) -> Iterator[tuple[str, str, str]]:
    """Yield (source, arrow, target) for the stages in `node_ids`, omitting transitively implied dependencies."""
    ancestors: dict[str, set[str]] = {}
    for name in node_ids:
        stage = workflow.stages[name]
        dependencies = [dependency for dependency in stage.dependencies if dependency in node_ids]
        transitive_dependencies = set().union(*(ancestors[dependency] for dependency in dependencies))
        ancestors[name] = transitive_dependencies.union(dependencies)
        for dependency in dependencies:
            if dependency in stage.compensates:
                condition = "if it fails" if workflow.stages[dependency].on_failure == name else "if denied"
                yield dependency, f'-. "{condition}" .->', name
            elif dependency not in transitive_dependencies:
                yield dependency, "-->", name
        for label, target in _iter_back_edges(workflow, name, stage):
            if target in node_ids:
                yield name, f'-. "{label}" .->', target


def _iter_back_edges(workflow: Workflow, stage_name: str, stage: Stage) -> Iterator[tuple[str, str]]:
    """Yield (label, target) for the loop of `stage` and for the `on_reject` target of its gate."""
    if stage.loop:
        yield f"up to {stage.loop.max} passes", stage.loop.to
    if stage.gate and (target := workflow.gates[stage.gate].on_reject) and target != stage_name:
        yield "if rejected", target
