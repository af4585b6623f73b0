"""Evaluation of conditions, `foreach` lists and fingerprints, which the rules cannot compute without I/O."""

from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.rules.task_readiness import (
    decide_loop_outcome,
    decide_run_or_reuse,
    decide_skip_or_reuse,
    describe_writer_conflict,
)
from gitflow_zoo.core.state.task_graph import Task
from gitflow_zoo.core.values import ArtifactMap, ArtifactVersion, compute_digest
from gitflow_zoo.engine.catalog_lookup import resolve_catalog_directory
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.input_resolver import ITEM_FILES_INPUT, InputResolver, ResolvedInput, TemplateVariables
from gitflow_zoo.engine.run_variables import build_run_variables
from gitflow_zoo.errors import TaskError
from gitflow_zoo.execution.job import can_stage_run_programs
from gitflow_zoo.spec.agent_catalog import load_catalog, select_agent_for_role
from gitflow_zoo.spec.artifact_content import is_yaml_artifact
from gitflow_zoo.spec.templates.evaluation import evaluate_condition, render_template
lazy from gitflow_zoo.engine.tasks.foreach_expansion import expand_foreach, format_truncated_json
lazy from gitflow_zoo.spec.parsing.file_content import decode_file_content

MAX_LOOP_NOTE_CHARS = 1_000_000


class FingerprintedInputs(NamedTuple):
    fingerprint: str
    inputs: ArtifactMap
    """The input versions, as the ledger records them."""


class TaskEvaluator:
    """Evaluate a task's expressions and return the resulting event, which the caller records."""

    def __init__(self, context: RunContext, input_resolver: InputResolver) -> None:
        self.context, self.input_resolver = context, input_resolver
        self._definition_digests: dict[str, str] = {}
        self._cached_plan: object = None

    def evaluate_task(self, task: Task) -> ev.AnyEvent:
        """Return the event that skips `task`, expands it, reuses its result or makes it ready."""
        state = self.context.state
        stage = state.get_stage(task)
        if task.item is None:
            self.input_resolver.invalidate_stage(task.stage)
        inputs = self.input_resolver.resolve_inputs(task)
        if stage.when and stage.when_per_item == bool(task.item):
            variables = self.input_resolver.build_variables(task, inputs)
            if not evaluate_condition(stage.when, variables):
                return decide_skip_or_reuse(state, task, f"its condition is false: {stage.when}")
        if conflict := describe_writer_conflict(state, task):
            raise TaskError(conflict)
        if state.tasks.is_foreach_parent(task):
            return self._expand_foreach(task, inputs)
        # A gate-only task reviews its inputs, and reads nothing else.
        item_files = {} if stage.kind == "gate" else self.input_resolver.resolve_item_files(task)
        fingerprinted_inputs = self._fingerprint_inputs(task, inputs, self.input_resolver.compact_version(item_files))
        event = decide_run_or_reuse(state, task, *fingerprinted_inputs)
        if isinstance(event, ev.TaskBecameReady):
            self._validate_environment_values(task)
        return event

    def _validate_environment_values(self, task: Task) -> None:
        """Raise `TaskError` if `task` runs commands and its item or key has a NUL. Params never have one."""
        values = {"ZOO_ITEM": task.item.value, "ZOO_KEY": task.item.key} if task.item else {}
        for variable, value in values.items():
            if isinstance(value, str) and "\0" in value and self._can_run_commands(task):
                raise TaskError(
                    f"{variable} would be {format_truncated_json(value)}, but a variable cannot hold a NUL character; "
                    "remove it from the `foreach` list"
                )

    def _can_run_commands(self, task: Task) -> bool:
        state = self.context.state
        stage = state.get_stage(task)
        if stage.kind != "agent" or not stage.role or state.start_event.fixtures:
            return stage.kind == "command"
        catalog = load_catalog(resolve_catalog_directory(self.context.store))
        return can_stage_run_programs(stage, select_agent_for_role(catalog, state.workflow, stage.role))

    def try_fingerprint(self, task: Task) -> FingerprintedInputs | None:
        """Return the fingerprint that `task` would get now, or None if an input is missing or invalid.

        The files of its item count as recorded, so that a base update does not hide their change from an evaluation.
        """
        try:
            inputs = self.input_resolver.resolve_inputs(task)
            return self._fingerprint_inputs(task, inputs, task.inputs.get(ITEM_FILES_INPUT, {}))
        except TaskError:
            return None

    def _fingerprint_inputs(
        self, task: Task, inputs: dict[str, ResolvedInput | None], item_files: ArtifactVersion
    ) -> FingerprintedInputs:
        input_versions = {ITEM_FILES_INPUT: item_files} if item_files else {}
        input_versions |= {name: resolved.recorded_version for name, resolved in inputs.items() if resolved}
        return FingerprintedInputs(self._compute_fingerprint(task, inputs, item_files), input_versions)

    def evaluate_loop_condition(self, task: Task) -> ev.AnyEvent:
        """Evaluate `loop.until`. If it is false, the content of the outputs becomes the next iteration's notes."""
        state, trees = self.context.state, self.context.trees
        loop = state.get_stage(task).loop
        assert loop and loop.until
        if evaluate_condition(loop.until, self.input_resolver.build_output_variables(task)):
            return decide_loop_outcome(state, task, None)
        output_files = (
            file
            for version in task.outputs.values()
            for output_path, output_entry in version.items()
            for file in trees.iter_files(output_entry, output_path)
        )
        notes = f"`{loop.until}` does not hold yet."
        for path, entry in output_files:
            if len(notes) < MAX_LOOP_NOTE_CHARS:
                notes += f"\n\n{path}:\n{decode_file_content(trees.read_content(entry)).text or '(binary)'}"
        return decide_loop_outcome(state, task, self.context.secret_filter.mask_text(notes)[:MAX_LOOP_NOTE_CHARS])

    def evaluate_gate_condition(self, task: Task) -> ev.AnyEvent:
        """Return `TaskSubmitted` if the gate's `when` is true for the outputs of `task`, else `TaskAccepted`."""
        condition = self.context.state.get_gate_rules(task.stage).when
        assert condition
        requires_review = evaluate_condition(condition, self.input_resolver.build_output_variables(task))
        return ev.TaskSubmitted(task=task.id) if requires_review else ev.TaskAccepted(task=task.id)

    def _expand_foreach(self, parent_task: Task, inputs: dict[str, ResolvedInput | None]) -> ev.StageExpanded:
        variables = self.input_resolver.build_variables(parent_task, inputs)
        state = self.context.state
        items, non_list_digests = expand_foreach(state.workflow, state.get_stage(parent_task), variables)
        return ev.StageExpanded(task=parent_task.id, items=items, non_list_digests=non_list_digests)

    def _compute_fingerprint(
        self, task: Task, inputs: dict[str, ResolvedInput | None], item_files: ArtifactVersion
    ) -> str:
        """Return a digest of everything that `task` can read, except the other items of its `foreach` list.

        The task's result stays valid for as long as the fingerprint is unchanged.
        """
        state = self.context.state
        stage = state.get_stage(task)
        non_list_digests = state.tasks[task.stage].non_list_digests if task.item else {}
        input_digests = {
            name: non_list_digests.get(name) or (resolved and resolved.digest) for name, resolved in inputs.items()
        }
        item = replace(task.item, group="") if task.item and task.item.group else task.item
        parts: list[object] = [self._get_definition_digest(task), input_digests, item]
        if stage.post:
            parts += [stage.post, state.pull and state.pull.head]
        if item_files:
            parts.append(item_files)
        if (task.item and stage.prompt) or stage.prompt_lists_files:
            parts.append(self._render_fingerprinted_prompt(task, stage.prompt, inputs))
        return compute_digest(parts)

    def _render_fingerprinted_prompt(self, task: Task, prompt: str, inputs: dict[str, ResolvedInput | None]) -> str:
        """Render `prompt` for round 1, with YAML artifacts as text if it accepts that.

        The fingerprints of stored runs have them as text. The input digests cover those that are not `foreach` lists.
        """
        variables: TemplateVariables = self.input_resolver.build_variables(task, inputs, 1) | {"review_notes": ""}
        stage, artifacts = self.context.state.get_stage(task), self.context.state.workflow.artifacts
        yaml_texts = {
            name: resolved.value_with_yaml_text
            for name in stage.referenced_artifacts
            if name not in stage.foreach_artifacts
            and (resolved := inputs.get(name))
            and is_yaml_artifact(artifacts[name], next(iter(resolved.version), ""))
        }
        if yaml_texts:
            with suppress(TaskError):
                return render_template(prompt, variables | {"artifacts": variables["artifacts"] | yaml_texts})
        return render_template(prompt, variables)

    def _get_definition_digest(self, task: Task) -> str:
        """Return the digest of the definition of the stage of `task`. It is cached until the plan changes."""
        state = self.context.state
        if self._cached_plan is not state.plan:
            self._cached_plan, self._definition_digests = state.plan, {}
        if task.stage not in self._definition_digests:
            stage, plan = state.get_stage(task), state.plan
            artifacts = plan.workflow.artifacts
            outputs = {name: (artifacts[name].paths, artifacts[name].schema) for name in stage.outputs}
            role_description = plan.workflow.roles[stage.role].description if stage.role else ""
            stage_params = build_run_variables(self.context, stage)["params"]
            params = {name: value for name, value in stage_params.items() if name not in stage.foreach_params}
            run_inputs = None if stage.kind == "gate" else (params, plan.attachments)
            definition = (
                stage.kind,
                stage.role,
                role_description,
                stage.prompt,
                stage.run,
                stage.requires,
                stage.checkout,
                stage.env,
            )
            # A key with its default value must add nothing, or the fingerprints of stored runs would change.
            optional_parts = filter(None, (not stage.history and "no history", stage.prepare))
            self._definition_digests[task.stage] = compute_digest(
                (definition, stage.secrets, stage.loop, outputs, run_inputs, *optional_parts)
            )
        return self._definition_digests[task.stage]
