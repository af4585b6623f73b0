"""The dry run, which previews a run without calling an agent or writing anything."""

import re
from collections.abc import Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from gitflow_zoo.clock import SYSTEM_CLOCK
from gitflow_zoo.core.values import ForeachItem, format_utc_date
from gitflow_zoo.engine.base_files import list_matching_files
from gitflow_zoo.engine.plan_builder import resolve_role_agents
from gitflow_zoo.engine.tasks.foreach_expansion import expand_foreach
from gitflow_zoo.errors import TaskError
from gitflow_zoo.git.store import GitStore
from gitflow_zoo.spec.agent_config import Agent
from gitflow_zoo.spec.loader import load_spec
from gitflow_zoo.spec.model import Stage, Workflow
from gitflow_zoo.spec.params import bind_params, resolve_stage_params
from gitflow_zoo.spec.templates.evaluation import FILES_FUNCTION, render_template


class RunPreview(NamedTuple):
    """The workflow, agents and prompts that a run would use."""

    workflow: Workflow
    agents: dict[str, Agent]
    prompts: dict[str, str]
    """Prompts by stage id. Expressions that depend on run-time values are left unrendered."""
    agent_errors: list[str]
    items: dict[str, tuple[ForeachItem, ...] | str]
    """By stage id, the items of each `foreach` that needs no artifact, or why they cannot be listed."""


def build_run_preview(spec_path: Path, params: Mapping[str, str], root: Path, environ: Mapping[str, str]) -> RunPreview:
    workflow = load_spec(spec_path).workflow
    variables: dict[str, Any] = {
        "params": bind_params(workflow, params),
        "run": {"id": "RUN", "event": None, "issue": None, "pull": None, "date": format_utc_date(SYSTEM_CLOCK.now())},
        "round": 1,
        "review_notes": "",
    }
    prompts: dict[str, str] = {}
    items: dict[str, tuple[ForeachItem, ...] | str] = {}
    with closing(GitStore(root, environ, SYSTEM_CLOCK)) as store:
        variables[FILES_FUNCTION] = partial(_list_head_files, store)
        for stage_id, stage in workflow.stages.items():
            stage_variables = variables | _preview_stage_params(stage, variables)
            if stage.prompt:
                prompts[stage_id] = _render_partially(stage.prompt, stage_variables)
            if stage.foreach and not stage.foreach_artifacts:
                items[stage_id] = _preview_items(workflow, stage, stage_variables)
    agents, agent_errors = resolve_role_agents(workflow, root, environ)
    return RunPreview(workflow, agents, prompts, agent_errors, items)


def _list_head_files(store: GitStore, patterns: tuple[str, ...]) -> list[str]:
    head = store.objects.resolve_commit("HEAD")
    return list_matching_files(store.trees, store.trees.get_commit_tree(head) if head else "", patterns)


def _preview_items(workflow: Workflow, stage: Stage, variables: dict[str, Any]) -> tuple[ForeachItem, ...] | str:
    try:
        return expand_foreach(workflow, stage, variables).items
    except TaskError as error:
        return str(error)


def _preview_stage_params(stage: Stage, variables: Mapping[str, Any]) -> dict[str, Any]:
    try:
        return {"params": resolve_stage_params(stage, variables["params"], variables["run"])}
    except TaskError:
        return {"params": {}}


def _render_partially(template: str, variables: Mapping[str, Any], is_top_level: bool = True) -> str:
    """Render `template`. If that fails, render each `{{ ... }}` separately, and leave those that fail unchanged."""
    try:
        return render_template(template, variables)
    except TaskError:
        if not is_top_level:
            return template
        return re.sub(r"\{\{[^{}]*\}\}", lambda match: _render_partially(match[0], variables, False), template)
