"""Resolution of a task's input versions and template variables."""

from collections import defaultdict
from functools import cached_property, lru_cache, partial
from typing import Any

from gitflow_zoo.core.rules.input_sources import find_input_writers
from gitflow_zoo.core.state.task_graph import Task
from gitflow_zoo.core.values import ArtifactMap, ArtifactVersion, TreeEntry, compute_digest
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.run_variables import LazyMapping, build_run_variables
from gitflow_zoo.errors import TaskError
from gitflow_zoo.execution.review_notes import format_notes_for_prompt
from gitflow_zoo.git.trees import get_entry_mode, is_directory_entry, is_file_entry
from gitflow_zoo.spec.artifact_content import is_yaml_artifact, parse_artifact_file
from gitflow_zoo.spec.artifact_paths import render_artifact_paths
from gitflow_zoo.spec.templates.evaluation import FILES_FUNCTION
from gitflow_zoo.storage.artifact_tree import INVALID_MODE_NAMES
lazy from gitflow_zoo.engine.base_files import list_matching_files
lazy from gitflow_zoo.workspace.lfs import parse_pointer

type TemplateVariables = dict[str, Any]
MAX_RECORDED_PATH_COUNT = 20
ITEM_FILES_INPUT = "@files"
"""The name under which a task's recorded inputs have the files of its item. No artifact can have it."""


class ResolvedInput:
    """One version of an artifact, with its derived values computed lazily and cached."""

    def __init__(
        self, resolver: InputResolver, artifact_name: str, version: ArtifactVersion, is_collection: bool
    ) -> None:
        self.version = version
        self._resolver, self._artifact_name, self._is_collection = resolver, artifact_name, is_collection

    @cached_property
    def value(self) -> Any:
        return self._resolver.load_value(self._artifact_name, self.version, self._is_collection)

    @cached_property
    def value_with_yaml_text(self) -> Any:
        """`value`, except that a YAML file is not parsed."""
        return self._resolver.load_value(self._artifact_name, self.version, self._is_collection, parse_yaml=False)

    @cached_property
    def digest(self) -> str:
        """The digest of the version. It includes the order of a collection, which affects the task that reads it."""
        return compute_digest(list(self.version.items()))

    @cached_property
    def recorded_version(self) -> ArtifactVersion:
        return self._resolver.compact_version(self.version)


class InputResolver:
    """Resolves the inputs of tasks, and caches those that all items of a `foreach` stage share."""

    def __init__(self, context: RunContext, include_reopened: bool = False) -> None:
        """With `include_reopened`, a writer that is pending again still provides its accepted outputs."""
        self.context, self._include_reopened = context, include_reopened
        self._shared_inputs_by_stage: dict[str, dict[str, ResolvedInput | None]] = defaultdict(dict)
        self._cached_plan: object = None
        self._parse_file_cached = lru_cache(maxsize=16)(self._parse_file)
        self._list_files_cached = lru_cache(maxsize=64)(self._list_files)

    def invalidate_stage(self, stage_id: str) -> None:
        """Discard the cached inputs that the items of `stage_id` share."""
        self._shared_inputs_by_stage.pop(stage_id, None)

    def clear_cache(self) -> None:
        self._shared_inputs_by_stage.clear()

    def resolve_inputs(self, task: Task) -> dict[str, ResolvedInput | None]:
        """Return the inputs of `task` by artifact name, with None for an absent input.

        The parent task of a `foreach` stage has only the inputs that all its items share.
        """
        state = self.context.state
        if self._cached_plan is not state.plan:
            self._cached_plan = state.plan
            self.clear_cache()
        stage = state.get_stage(task)
        inputs: dict[str, ResolvedInput | None] = {}
        base_inputs = []
        for name in stage.inputs:
            is_per_item = self._is_per_item_input(task, name)
            if is_per_item and task.item is None:
                continue
            cache = self._shared_inputs_by_stage[task.stage] if task.item and not is_per_item else {}
            if name not in cache:
                writers = find_input_writers(state, task, name, self._include_reopened)
                if writers == "base":
                    base_inputs.append((name, cache))
                    continue
                version = {
                    path: entry for writer in writers or () for path, entry in writer.accepted_outputs[name].items()
                }
                is_collection = state.workflow.artifacts[name].per_item and not is_per_item
                cache[name] = None if writers is None else ResolvedInput(self, name, version, is_collection)
            inputs[name] = cache[name]
        for name, cache in base_inputs:
            inputs[name] = cache[name] = self._resolve_from_base(task, name, self.build_variables(task, inputs))
        return {name: inputs[name] for name in stage.inputs if name in inputs}

    def resolve_item_files(self, task: Task) -> ArtifactVersion:
        """Return the base's version of the files that the item of `task` names. Raise `TaskError` if one is missing."""
        context = self.context
        paths = task.item.files if task.item else ()
        version = {path: context.trees.get_entry(context.base_tree, path) for path in paths}
        if missing_path := next((path for path, entry in version.items() if not is_file_entry(entry)), None):
            raise TaskError(
                f"it reads {missing_path}, which the new base does not contain; to remove it from the list, run "
                f"`zoo rerun {context.run_id} {task.id} --base {context.state.plan.base[:12]}`"
            )
        return version

    def compact_version(self, version: ArtifactVersion) -> ArtifactVersion:
        """Return `version` as stored in the ledger. More than `MAX_RECORDED_PATH_COUNT` paths become one tree."""
        return {"*": self.context.trees.edit_tree("", version)} if len(version) > MAX_RECORDED_PATH_COUNT else version

    def build_variables(
        self, task: Task, inputs: dict[str, ResolvedInput | None], round_number: int | None = None
    ) -> TemplateVariables:
        """Return the template variables of `task`. `round_number` defaults to the task's next round."""
        state = self.context.state
        stage = state.get_stage(task)
        variables: TemplateVariables = {
            **build_run_variables(self.context, stage),
            "artifacts": {
                name: (resolved_input := inputs.get(name)) and resolved_input.value
                for name in stage.referenced_artifacts
            },
            "previous_run": self._build_previous_run_variable(),
            "round": task.next_round if round_number is None else round_number,
            "review_notes": format_notes_for_prompt(task.notes, task.answered_note_count),
            FILES_FUNCTION: partial(self._list_files_cached, state.plan.base),
        }
        return variables | {"item": task.item.value, "key": task.item.key} if task.item else variables

    def _build_previous_run_variable(self) -> dict[str, Any] | None:
        state = self.context.state
        if not (previous := state.reuse.previous_run_event and state.reuse.previous_run_event.previous):
            return None

        def read_artifact(name: str) -> Any:
            version, artifact = previous.artifacts.get(name), state.workflow.artifacts[name]
            return self.load_value(name, version, artifact.per_item) if version else None

        readers = {name: partial(read_artifact, name) for name in state.workflow.artifacts}
        return {"id": previous.id, "artifacts": LazyMapping({}, readers)}

    def build_output_variables(self, task: Task) -> TemplateVariables:
        """Return the variables for a loop or gate condition, in which the new outputs of `task` override its inputs."""
        artifacts = self.context.state.workflow.artifacts
        outputs = {
            name: ResolvedInput(self, name, version, artifacts[name].per_item and task.item is None)
            for name, version in task.outputs.items()
        }
        return self.build_variables(task, self.resolve_inputs(task) | outputs, task.round)

    def render_artifact_paths(self, task: Task, artifact_name: str, variables: TemplateVariables) -> tuple[str, ...]:
        """Render the path templates of `artifact_name`, with the item's path-safe name as `key`."""
        path_variables = variables | {"key": task.item.name} if task.item else variables
        return render_artifact_paths(self.context.state.workflow.artifacts[artifact_name], path_variables)

    def load_value(
        self, artifact_name: str, version: ArtifactVersion, is_collection: bool, parse_yaml: bool = True
    ) -> Any:
        """Return the template value of `version`.

        A single file becomes its parsed content. A directory or a list of paths becomes a mapping from file path to
        parsed content. If `is_collection` is true, the result is a list with one such value per item.
        """
        entries = list(version.items())
        artifact = self.context.state.workflow.artifacts[artifact_name]
        path_count = len(artifact.paths)
        if is_collection:
            return [
                self.load_value(artifact_name, dict(entries[index : index + path_count]), False, parse_yaml)
                for index in range(0, len(entries), path_count)
            ]
        if path_count == 1 and entries and not is_directory_entry(entries[0][1]):
            return self._parse_file_cached(*entries[0], parse_yaml and is_yaml_artifact(artifact, entries[0][0]))
        files = (file for path, entry in entries for file in self.context.trees.iter_files(entry, path))
        return {path: self._parse_file_cached(path, entry) for path, entry in files}

    def _list_files(self, commit: str, patterns: tuple[str, ...]) -> list[str]:
        return list_matching_files(self.context.trees, self.context.trees.get_commit_tree(commit), patterns)

    def _parse_file(self, path: str, entry: TreeEntry, is_yaml: bool = False) -> Any:
        if parse_pointer(content := self.context.trees.read_content(entry)):
            raise TaskError(f"{path} is in Git LFS, so a template or expression cannot read it; let a stage read it")
        return parse_artifact_file(path, content, is_yaml=is_yaml)

    def _is_per_item_input(self, task: Task, artifact_name: str) -> bool:
        """Return True if each item in the stage of `task` reads its own version of `artifact_name`."""
        state = self.context.state
        stage = state.get_stage(task)
        if not (stage.foreach and state.workflow.artifacts[artifact_name].per_item):
            return False
        return artifact_name not in stage.sources or any(
            source in stage.pipelined_dependencies for source in stage.sources[artifact_name]
        )

    def _resolve_from_base(self, task: Task, artifact_name: str, variables: TemplateVariables) -> ResolvedInput | None:
        """Resolve an input that no upstream stage writes, from its override or else from the base commit."""
        context, state = self.context, self.context.state
        version = state.input_overrides.get(artifact_name) or {
            path: context.artifact_tree.extract_artifact(context.base_tree, path)
            for path in self.render_artifact_paths(task, artifact_name, variables)
        }
        if missing_paths := [path for path, entry in version.items() if not entry and path != "./"]:
            if artifact_name in state.get_stage(task).outputs and state.get_stage(task).kind != "gate":
                return None
            raise TaskError(
                f"it reads {missing_paths[0]}, which no earlier stage writes and the base commit does not contain; "
                f"commit it, then `zoo rerun {state.run} {task.id} --base HEAD`"
            )
        for path, entry in version.items():
            if mode_name := INVALID_MODE_NAMES.get(get_entry_mode(entry)):
                raise TaskError(
                    f"it reads {path}, which is a {mode_name}; "
                    f"give {artifact_name} the path of a regular file or directory"
                )
        return ResolvedInput(self, artifact_name, version, False)


def get_input_versions(inputs: dict[str, ResolvedInput | None]) -> ArtifactMap:
    return {name: resolved_input.version for name, resolved_input in inputs.items() if resolved_input}
