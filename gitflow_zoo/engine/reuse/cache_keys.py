"""What identifies a task's work across runs. A fingerprint alone omits the agent, the paths and the event."""

from functools import cached_property
from typing import Any

from msgspec.structs import replace

from gitflow_zoo.core.reuse import CacheKey
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.core.state.task_graph import Task
from gitflow_zoo.core.values import TreeEntry, compute_digest
from gitflow_zoo.engine.catalog_lookup import resolve_catalog_directory
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.input_resolver import InputResolver, TemplateVariables
from gitflow_zoo.engine.run_variables import build_run_variables
from gitflow_zoo.errors import Refused, TaskError
from gitflow_zoo.spec.agent_catalog import load_catalog, select_agent_for_role
from gitflow_zoo.spec.agent_config import Agent, AgentCatalog
from gitflow_zoo.spec.model import Stage
from gitflow_zoo.spec.templates.evaluation import render_template
from gitflow_zoo.spec.templates.references import list_variable_members

CACHE_KEY_VERSION = 1
"""Raise it when a result that was stored under an equal digest would no longer be the right one."""


def is_event_hidden(state: State, stage: Stage) -> bool:
    """Return True if `stage` is not shown the push that started the run, which would otherwise be part of its key."""
    is_push = state.trigger_event is not None and state.trigger_event.type == "push"
    return stage.cache and is_push and "ZOO_CONTEXT" not in stage.run


class CacheKeyBuilder:
    def __init__(self, context: RunContext, input_resolver: InputResolver) -> None:
        self._context, self._input_resolver = context, input_resolver

    @cached_property
    def _catalog(self) -> AgentCatalog:
        return load_catalog(resolve_catalog_directory(self._context.store))

    def build_key(self, task: Task, fingerprint: str) -> CacheKey | None:
        """Return the key of `task` with `fingerprint`, or None if it cannot start, which its start then reports."""
        state, resolver = self._context.state, self._input_resolver
        stage, approver = state.get_stage(task), state.get_gate_rules(task.stage).approver
        try:
            variables = resolver.build_variables(task, resolver.resolve_inputs(task), 1) | {"review_notes": ""}
            paths = self._resolve_slot_paths(task, variables)
            work = None if stage.kind == "gate" else self._describe_work(stage, variables)
            approving_agent = self._describe_agent(approver)
        except Refused, TaskError:
            return None
        slot = compute_digest((task.item and task.item.key, paths, _get_subject_numbers(state)))
        return CacheKey(
            slot=slot,
            digest=compute_digest((CACHE_KEY_VERSION, slot, fingerprint, work)),
            approving_agent=compute_digest(approving_agent) if approving_agent else "",
        )

    def _resolve_slot_paths(self, task: Task, variables: TemplateVariables) -> dict[str, tuple[str, ...]]:
        """Return the output paths. Those of a whole collection are omitted, so that it keeps its slot as it grows."""
        state, resolver = self._context.state, self._input_resolver
        stage = state.get_stage(task)
        if stage.kind != "gate":
            return {name: resolver.render_artifact_paths(task, name, variables) for name in stage.outputs}
        inputs, artifacts = resolver.resolve_inputs(task), state.workflow.artifacts
        return {
            name: tuple(resolved.version) if (resolved := inputs.get(name)) else ()
            for name in stage.outputs
            if task.item or not artifacts[name].per_item
        }

    def _describe_work(self, stage: Stage, variables: TemplateVariables) -> object:
        """Return what the result of a task of `stage` depends on, besides its fingerprint and its paths."""
        state = self._context.state
        agent, event = self._describe_agent(stage.role), None if is_event_hidden(state, stage) else state.trigger_event
        return {
            "prompt": render_template(stage.prompt, variables),
            "agent": agent,
            "role": stage.role and state.workflow.roles[stage.role],
            "descriptions": [state.workflow.artifacts[name].description for name in (*stage.inputs, *stage.outputs)],
            "access": (stage.sandbox, stage.network, stage.mounts, stage.runs_on),
            "scripts": self._find_script_directories(f"{stage.run} {agent and agent.command} {stage.env}"),
            "event": (event.text, event.paths) if event and (event.text or event.paths) else None,
            "issue": state.start_event.issue,
            "pull": state.pull,
        }

    def _describe_agent(self, role: str | None) -> Agent | None:
        """Return the agent of `role` without the settings that cannot change a result, or None for people."""
        workflow = self._context.state.workflow
        if role is None or workflow.roles[role].kind != "agent":
            return None
        agent = select_agent_for_role(self._catalog, workflow, role)
        return replace(agent, name="", api_key_env=None, federation=False, max_turns=0, price=None)

    def _find_script_directories(self, command: str) -> dict[str, TreeEntry]:
        """Return the versions of the specs' own directories that `command` names."""
        trees, support_files = self._context.trees, self._context.state.plan.support_files
        spec_entries = trees.list_entries(trees.get_entry(self._context.base_tree, "specs/"))
        directories = {f"specs/{name}/": entry for name, entry in spec_entries.items()} | support_files
        return {path: entry for path, entry in directories.items() if path in command}


def compute_path_scope(context: RunContext, stage: Stage) -> str:
    """Return a digest of the params and the fields of `run` that select the output paths of `stage`."""
    variables, artifacts = build_run_variables(context, stage), context.state.workflow.artifacts
    values: list[Any] = [
        variables[name].get(member) if member else variables[name]
        for artifact in stage.outputs
        for path in artifacts[artifact].paths
        for name, member in list_variable_members(path, is_template=True)
        if name in variables
    ]
    return compute_digest((values, _get_subject_numbers(context.state)))


def compute_list_scope(context: RunContext, stage: Stage) -> str:
    """Return a digest of the params that the `foreach` of `stage` reads, and that differ from their defaults."""
    params = build_run_variables(context, stage)["params"]
    declarations = stage.param_scopes[-1].params if stage.param_scopes else context.state.workflow.params
    names = [name for name in stage.foreach_params if params.get(name) != declarations[name].default]
    return compute_digest({name: params.get(name) for name in names})


def _get_subject_numbers(state: State) -> tuple[object, object]:
    return (state.start_event.issue or {}).get("number"), state.pull and state.pull.number
