"""Import of the results that a fork keeps, as its tasks become ready."""

from functools import cached_property

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.rules.fork_scope import find_affected_stages, is_unrequested_side_effect
from gitflow_zoo.core.state.task_graph import Task
from gitflow_zoo.core.values import ArtifactMap
from gitflow_zoo.engine.branches.committed_outputs import find_output_problems
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.experiments.fork_source import find_inherited_approval, open_fork_source, strip_artifact_paths
from gitflow_zoo.engine.input_resolver import InputResolver, get_input_versions
from gitflow_zoo.engine.reuse.cache_writer import list_carried_notes
from gitflow_zoo.errors import TaskError
from gitflow_zoo.spec.model import Workflow


class ForkImporter:
    """Reads the source of a fork once. It never writes to it."""

    def __init__(self, context: RunContext, input_resolver: InputResolver) -> None:
        fork_source = context.state.start_event.forked_from
        assert fork_source
        self._context, self._input_resolver, self._fork_source = context, input_resolver, fork_source
        self._reported_notices: set[str] = set()
        self._workflow: Workflow | None = None
        self._affected_stages: dict[str, bool] = {}

    @cached_property
    def _source(self) -> RunContext | None:
        return open_fork_source(self._context)

    @cached_property
    def _source_resolver(self) -> InputResolver:
        assert self._source
        return InputResolver(self._source)

    @cached_property
    def _affected_item_names(self) -> set[str]:
        """The names of the items that `--from` names, directly or as a group."""
        assert self._source
        tasks = self._source.state.tasks
        first_task = tasks.get(self._fork_source.task) or tasks.groups.get(self._fork_source.task)
        return {task.item.name for task in tasks.get_leaf_tasks(first_task) if task.item} if first_task else set()

    def extend_evaluation(self, task: Task, event: ev.AnyEvent) -> list[ev.AnyEvent]:
        """Return the events that replace `event`, the evaluation of `task`."""
        if isinstance(event, ev.StageExpanded):
            event.removed_paths = self._find_removed_paths(event)
        if not isinstance(event, ev.TaskBecameReady):
            return [event]
        state, source_run = self._context.state, self._fork_source.run
        is_blocked = is_unrequested_side_effect(state, task)
        if source_task := self._find_source_task(task, is_blocked):
            if source_task.counts_as_skipped:
                outcome = "was denied" if source_task.result == "denied" else "failed"
                return [ev.TaskSkipped(task=task.id, reason=f"it {outcome} in {source_run}")]
            if imported_event := self._build_import_event(task, source_task, is_blocked):
                return [event, imported_event]
        if is_blocked:
            reason = f"a fork runs it only on request: zoo rerun {state.run} {task.id}"
            return [ev.TaskSkipped(task=task.id, reason=reason)]
        return [event]

    def _find_removed_paths(self, event: ev.StageExpanded) -> dict[str, str]:
        """Return the paths that the source removed with items of earlier runs, if its list had the same items."""
        if not (self._context.state.workflow.stages[event.task].cache and self._source):
            return {}
        for source_event in reversed(self._source.state.events):
            if isinstance(source_event, ev.StageExpanded) and source_event.task == event.task:
                return source_event.removed_paths if source_event.items == event.items else {}
        return {}

    def _find_source_task(self, task: Task, is_blocked: bool) -> Task | None:
        """Return the source's task whose outcome `task` may take, or None. With `is_blocked`, `task` cannot run."""
        if task.round or task.requires_rerun:
            return None
        if self._source is None:
            self._report_once(f"Run {self._fork_source.run} no longer exists, so its results cannot be kept.")
            return None
        source_task = self._source.state.tasks.get(task.id)
        if source_task is None or source_task.template_files is not None:
            return None
        if self._is_affected(task):
            # Its readers need the outputs of a `once` task, as after a `rerun`.
            return source_task if is_blocked and source_task.status == "done" and source_task.outputs else None
        has_result = source_task.result == "outputs" and source_task.status in ("done", "waiting")
        has_tolerated_failure = source_task.result in ("failed", "denied") and source_task.counts_as_skipped
        return source_task if has_result or (has_tolerated_failure and not source_task.is_blocked) else None

    def _is_affected(self, task: Task) -> bool:
        """Return True if `task` is the one that `--from` names, or depends on it."""
        if (workflow := self._context.state.workflow) is not self._workflow:
            self._workflow, self._affected_stages = workflow, find_affected_stages(workflow, self._fork_source.task)
        if (affects_all_items := self._affected_stages.get(task.stage)) is None:
            return False
        return affects_all_items or task.item is None or task.item.name in self._affected_item_names

    def _build_import_event(self, task: Task, source_task: Task, is_blocked: bool) -> ev.ResultImported | None:
        """Return the event that gives `task` the result of `source_task`, or report why it cannot and return None."""
        assert self._source
        source_state = self._source.state
        has_same_inputs = self._has_same_inputs(task, source_task)
        outputs = self._relocate_outputs(task, source_task.outputs)
        if not (has_same_inputs or is_blocked):
            reason = "its inputs have changed"
        elif outputs is None:
            reason = "the spec gives it other outputs"
        else:
            reason = next(iter(find_output_problems(self._context, outputs)), "")
        if reason or outputs is None:
            self._report_once(f"{task.stage} cannot keep its result from {source_state.run}: {reason}.")
            return None
        if not has_same_inputs:
            self._report_once(f"{task.stage} has new inputs, but keeps its result, because it runs only once.")
        generated_outputs = self._relocate_outputs(task, source_task.generated_outputs) or outputs
        return ev.ResultImported(
            task=task.id,
            source_run=source_state.run,
            outputs=outputs,
            generated_outputs={} if generated_outputs == outputs else generated_outputs,
            approval=find_inherited_approval(
                source_state, task.id, self._context.state.compute_rules_digest(task.stage)
            ),
            summary=source_task.summary,
            notes=list_carried_notes(source_state, source_task),
            answered_questions=source_task.answered_questions,
        )

    def _has_same_inputs(self, task: Task, source_task: Task) -> bool:
        """Compare the bases, the items and the content of the inputs. The params and the definition may differ."""
        assert self._source
        if self._source.state.plan.base != self._context.state.plan.base:
            return False
        try:
            source_inputs = get_input_versions(self._source_resolver.resolve_inputs(source_task))
        except TaskError:
            return False
        inputs = get_input_versions(self._input_resolver.resolve_inputs(task))
        has_same_item = (task.item and task.item.value) == (source_task.item and source_task.item.value)
        return has_same_item and strip_artifact_paths(inputs) == strip_artifact_paths(source_inputs)

    def _relocate_outputs(self, task: Task, outputs: ArtifactMap) -> ArtifactMap | None:
        """Return `outputs` at the paths that they have in the fork, or None if `task` has other outputs there."""
        resolver, stage = self._input_resolver, self._context.state.get_stage(task)
        inputs = resolver.resolve_inputs(task)
        if stage.kind == "gate":
            paths_by_name = {name: tuple(version) for name, version in get_input_versions(inputs).items()}
        else:
            variables = resolver.build_variables(task, inputs)
            paths_by_name = {name: resolver.render_artifact_paths(task, name, variables) for name in stage.outputs}
        if any(len(outputs.get(name, ())) != len(paths_by_name.get(name, ())) for name in (*outputs, *paths_by_name)):
            return None
        return {
            name: dict(zip(paths, outputs.get(name, {}).values(), strict=True)) for name, paths in paths_by_name.items()
        }

    def _report_once(self, notice: str) -> None:
        if notice not in self._reported_notices:
            self._reported_notices.add(notice)
            self._context.listener.notice(self._context.secret_filter.mask_text(notice))
