"""Selection of the tasks whose results a superseding push makes invalid."""

from collections.abc import Iterable
from functools import cached_property

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.reducers.supersession import copy_with_push
from gitflow_zoo.core.state.task_graph import Task
from gitflow_zoo.core.supersession import SupersedingPush
from gitflow_zoo.core.values import Note, find_covering_path, flatten_artifacts
from gitflow_zoo.engine.branches.output_merge import build_engine_note, sanitize_paths
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.input_resolver import InputResolver
from gitflow_zoo.engine.run_variables import build_run_variables
from gitflow_zoo.errors import TaskError
from gitflow_zoo.git.trees import is_file_entry
from gitflow_zoo.spec.templates.evaluation import render_template
from gitflow_zoo.views.formatting import format_list

MAX_LISTED_PATH_COUNT = 30


class OutdatedTaskFinder:
    """Compares the run before and after `update`, which moves it from the pushed commit `previous_commit` to `push`."""

    def __init__(
        self, context: RunContext, previous_commit: str, push: SupersedingPush, update: ev.BaseUpdated
    ) -> None:
        self._context, self._push, self._update = context, push, update
        self._input_resolver = InputResolver(context, include_reopened=True)
        self._new_context = context.with_state(copy_with_push(context.state, push))
        self._new_tree = context.trees.get_commit_tree(update.base)
        # A `zoo update` since the previous push has kept the results of the tasks that read these paths.
        self._merged_paths = self._diff_commits(previous_commit, context.state.plan.base)
        self._changed_paths = self._merged_paths | self._diff_commits(context.state.plan.base, update.base)

    def build_supersession(self) -> ev.Supersession:
        state = self._context.state
        removed_tasks = (task for task in state.tasks.removed_tasks.values() if task.stage in state.workflow.stages)
        current_tasks = [
            task
            for task in state.tasks
            if not state.tasks.is_foreach_parent(task)
            and (task.status == "failed" or self._reads_changed_files(task) or self._has_changed_templates(task))
        ]
        return ev.Supersession(
            push=self._push,
            outdated_tasks=tuple(
                task.id for task in (*current_tasks, *filter(self._reads_changed_files, removed_tasks))
            ),
            notes={task.id: self._build_note(task) for task in current_tasks if self._requires_note(task)},
        )

    def _diff_commits(self, old_commit: str, new_commit: str) -> set[str]:
        trees = self._context.trees
        changes = trees.diff_entries(trees.get_commit_tree(old_commit), trees.get_commit_tree(new_commit))
        return {path for path, _, _ in changes}

    def _reads_changed_files(self, task: Task) -> bool:
        stage, rebased = self._context.state.get_stage(task), self._update.tasks.get(task.id)
        input_paths = flatten_artifacts(task.inputs)
        if (rebased and rebased.fingerprints) or any(
            "*" in input_paths or find_covering_path(path, input_paths) for path in self._merged_paths
        ):
            return True
        if item_paths := self._list_item_paths(task):
            return not self._changed_paths.isdisjoint(item_paths)
        if not self._changed_paths or stage.kind not in ("agent", "command"):
            return False
        return self._push.pull is not None or (
            stage.checkout and not stage.cache and (stage.kind == "agent" or not stage.inputs)
        )

    def _list_item_paths(self, task: Task) -> list[str]:
        """Return the files that the item of `task` is, or has as fields."""
        value = task.item.value if task.item else None
        values: Iterable[object] = value.values() if isinstance(value, dict) else [value]
        return [path for path in values if isinstance(path, str) and self._is_file_path(path)]

    def _is_file_path(self, path: str) -> bool:
        if path in self._changed_paths or path in self._event_paths:
            return True
        return path.isprintable() and is_file_entry(self._context.trees.get_entry(self._new_tree, path))

    @cached_property
    def _event_paths(self) -> frozenset[str]:
        return frozenset(self._push.event.paths)

    def _has_changed_templates(self, task: Task) -> bool:
        """Return True if the new `run.event` or `run.pull` changes the params, prompt or output paths of `task`."""
        if not task.fingerprint:
            return False
        stage, resolver = self._context.state.get_stage(task), self._input_resolver
        try:
            old_variables = resolver.build_variables(task, resolver.resolve_inputs(task))
            old_values, new_values = (
                (
                    variables["params"],
                    render_template(stage.prompt, variables),
                    [
                        resolver.render_artifact_paths(task, name, variables)
                        for name in stage.outputs
                        if stage.kind != "gate"
                    ],
                )
                for variables in (old_variables, old_variables | build_run_variables(self._new_context, stage))
            )
        except TaskError:
            return True
        return old_values != new_values

    def _requires_note(self, task: Task) -> bool:
        """Return True if an agent revises a draft, or if open suggestions alone would otherwise end the next round."""
        state = self._context.state
        stage = state.get_stage(task)
        has_draft = bool(task.outputs or task.partial_outputs) or task.phase == "working"
        is_redone = stage.kind in ("agent", "command") and not (stage.once or state.is_locked(task))
        return is_redone and has_draft and (stage.kind == "agent" or len(task.notes) > task.answered_note_count)

    def _build_note(self, task: Task) -> Note:
        paths = sanitize_paths(
            sorted(self._changed_paths.intersection(self._list_item_paths(task)) or self._changed_paths)
        )
        path_clause = f", which changes {format_list(paths, limit=MAX_LISTED_PATH_COUNT)}" if paths else ""
        text = (
            f"The draft was made before the push of {self._push.commit[:12]}{path_clause}. Update it where necessary."
        )
        return build_engine_note(self._context, text)
