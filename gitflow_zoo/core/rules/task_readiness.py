"""Task transitions that require neither a worker nor a person: readiness, skips, joins and loops."""

from collections.abc import Iterator

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.effects import (
    ClearDirtyTasks,
    EvaluateGateCondition,
    EvaluateLoopCondition,
    EvaluateTask,
    EventOrEffect,
)
from gitflow_zoo.core.reducers.gate_events import WILDCARD_FINGERPRINT
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.core.state.task_graph import NON_TERMINAL_TASK_STATUSES, TERMINAL_TASK_STATUSES, Task
from gitflow_zoo.core.values import ArtifactMap, Note


def advance_dirty_tasks(state: State) -> Iterator[EventOrEffect]:
    """Drain `state.tasks.dirty_tasks`, yielding the next step of each task that has one."""
    while dirty_task_ids := list(state.tasks.dirty_tasks):
        yield ClearDirtyTasks()
        for task_id in dirty_task_ids:
            task = state.tasks.get(task_id)
            if task and (step := _decide_task_transition(state, task)):
                yield step


def decide_run_or_reuse(
    state: State, task: Task, fingerprint: str, inputs: ArtifactMap
) -> ev.TaskResultReused | ev.TaskBecameReady:
    """Return the event that reuses the result of `task` or makes it ready, once its dependencies have ended.

    A result is reused if it matches `fingerprint` or is final, unless rework was requested.
    """
    is_unchanged = task.result_fingerprint in (fingerprint, WILDCARD_FINGERPRINT)
    if task.result and not task.requires_rerun and (is_unchanged or state.has_final_result(task)):
        return ev.TaskResultReused(task=task.id, outdated=not is_unchanged)
    return ev.TaskBecameReady(task=task.id, fingerprint=fingerprint, inputs=inputs)


def decide_skip_or_reuse(
    state: State, task: Task, reason: str, is_blocked: bool = False
) -> ev.TaskResultReused | ev.TaskSkipped:
    """Return the event that skips `task` or, if its result is final and no rework was requested, reuses the result."""
    if state.has_final_result(task) and not task.requires_rerun:
        return ev.TaskResultReused(task=task.id, outdated=True)
    return ev.TaskSkipped(task=task.id, reason=reason, blocked=is_blocked)


def decide_loop_outcome(state: State, task: Task, feedback: str | None) -> ev.AnyEvent:
    """Return the event that follows one iteration of the loop of `task`.

    `feedback` is None if the iteration met the loop's condition, and otherwise the note for the next iteration.
    """
    loop = state.get_stage(task).loop
    if loop is None or feedback is None:
        return ev.LoopEnded(task=task.id)
    if task.loop_iteration_count >= loop.max:
        if loop.on_max == "continue":
            return ev.LoopEnded(task=task.id, is_condition_met=False)
        cause = f"`{loop.until}` did not hold" if loop.until else "the command did not succeed"
        reason = f"{cause} in {loop.max} pass{'es' * (loop.max > 1)}"
        return ev.TaskFailed(task=task.id, reason=reason, captured_output=task.loop_failure_output or "")
    return ev.ReworkRequested(
        tasks=tuple(target.id for target in find_matching_tasks(state, task, loop.to)),
        cause="loop",
        notes=(Note(text=feedback, by=task.id),),
        origin=(task.id,),
    )


def find_matching_tasks(state: State, task: Task, stage_name: str) -> list[Task]:
    """Return the tasks of the upstream stage `stage_name` that correspond to `task`.

    That is the item with the same name if both stages share a `foreach` list, and otherwise all of its leaf tasks.
    """
    task_stage, upstream_stage = state.get_stage(task), state.workflow.stages[stage_name]
    has_same_list = task.item and (task_stage.foreach, task_stage.key) == (upstream_stage.foreach, upstream_stage.key)
    if task.item and has_same_list and (matching_item := state.tasks.items_by_stage[stage_name].get(task.item.name)):
        return [matching_item]
    return state.tasks.get_leaf_tasks(state.tasks[stage_name])


def describe_writer_conflict(state: State, task: Task) -> str | None:
    """Return an error message if `task` is conditional and a non-ancestor stage also writes one of its outputs."""
    stage = state.get_stage(task)
    for artifact in stage.outputs if stage.when and task.item is None else ():
        last_writer = next(reversed(state.tasks.writer_stages_by_artifact[artifact]), None)
        if (
            last_writer
            and last_writer not in stage.dependencies
            and last_writer not in state.tasks.get_ancestor_stages(task.stage)
        ):
            return f"{last_writer} also writes {artifact}, and the `when` of both is true"
    return None


def _decide_task_transition(state: State, task: Task) -> EventOrEffect | None:
    if task.phase == "produced":
        return _decide_after_execution(state, task)
    if task.phase == "expanded":
        return _join_foreach_items(state, task)
    if task.status != "pending" or task.phase or (dependencies := _get_terminal_dependencies(state, task)) is None:
        return None
    if task.item is None and state.get_stage(task).compensates:
        skip_cause = _find_compensation_skip_reason(state, task)
    else:
        skip_cause = _find_dependency_skip_reason(dependencies)
    return decide_skip_or_reuse(state, task, *skip_cause) if skip_cause else EvaluateTask(task)


def _get_terminal_dependencies(state: State, task: Task) -> list[Task] | None:
    """Return the dependencies that determine whether `task` runs, or None while it must wait for any of them."""
    task_graph, stage = state.tasks, state.get_stage(task)
    if task.item is None:
        if task_graph.pending_dependency_counts[task.id]:
            return None
        return [
            _SATISFIED_DEPENDENCY
            if name in stage.pipelined_dependencies and task_graph[name].has_current_items
            else task_graph[name]
            for name in stage.dependencies
        ]
    if task_graph[task.stage].phase != "expanded":
        return None
    matching_items = [
        item for name in stage.pipelined_dependencies if (item := task_graph.items_by_stage[name].get(task.item.name))
    ]
    if any(item.status not in TERMINAL_TASK_STATUSES for item in matching_items):
        return None
    list_sources = {name for artifact in stage.foreach_artifacts for name in stage.sources.get(artifact, ())}
    other_dependencies = [
        task_graph[name]
        for name in stage.dependencies
        if name not in stage.pipelined_dependencies and name not in list_sources
    ]
    unblocked_dependencies = [dependency for dependency in other_dependencies if not dependency.is_blocked]
    return matching_items and matching_items + unblocked_dependencies


_SATISFIED_DEPENDENCY = Task(id="", stage="", status="done")
"""Replaces a pipelined dependency of a `foreach` parent, because each item checks its own matching item instead."""


def _find_dependency_skip_reason(dependencies: list[Task]) -> tuple[str, bool] | None:
    """Return `(reason, is_blocked)` if `dependencies` cause their dependent to be skipped, and None otherwise."""
    blockers = [dependency for dependency in dependencies if dependency.is_blocked]
    # A stage that depends only on completed compensation stages is part of the compensation, so it still runs.
    if blockers and not all(dependency.is_blocked and dependency.status == "done" for dependency in dependencies):
        cause = next((dependency for dependency in blockers if dependency.status == "failed"), blockers[0])
        if cause.status == "failed":
            return f"{cause.id} {'was denied' if cause.result == 'denied' else 'failed'}", True
        return cause.reason or f"{cause.id} follows a failure", True
    if dependencies and all(dependency.counts_as_skipped for dependency in dependencies):
        if failed_task := next((dependency for dependency in dependencies if dependency.status == "failed"), None):
            return f"{failed_task.id} failed", False
        return "all of its dependencies were skipped", False
    return None


def _find_compensation_skip_reason(state: State, task: Task) -> tuple[str, bool] | None:
    """Return `(reason, is_blocked)`, or None if `task` is the `on_failure` or `on_deny` handler of a failed task."""
    for stage_name in state.get_stage(task).compensates:
        stage_task = state.tasks[stage_name]
        leaf_tasks = state.tasks.get_leaf_tasks(stage_task) if stage_task.has_current_items else [stage_task]
        for failed_task in (leaf for leaf in leaf_tasks if leaf.status == "failed"):
            handler: str | None
            if failed_task.result == "denied":
                handler = state.get_gate_rules(stage_name).on_deny
            else:
                handler = state.workflow.stages[stage_name].on_failure
            if task.stage == handler:
                return None
    return "there was nothing to compensate", False


def _decide_after_execution(state: State, task: Task) -> EventOrEffect:
    """Return the next step of a task that has produced outputs: its loop check, its gate or its acceptance."""
    stage = state.get_stage(task)
    if task.template_files is not None:
        return ev.TaskSubmitted(task=task.id)
    if task.has_pending_loop_check:
        if stage.loop and stage.loop.until:
            return EvaluateLoopCondition(task)
        return decide_loop_outcome(state, task, task.loop_failure_output)
    if not stage.gate or state.supersession.can_keep_approval(task):
        return ev.TaskAccepted(task=task.id)
    if state.get_gate_rules(task.stage).when and not task.requires_review:
        return EvaluateGateCondition(task)
    return ev.TaskSubmitted(task=task.id)


def _join_foreach_items(state: State, parent: Task) -> EventOrEffect | None:
    """Return the event that ends the `foreach` stage `parent`, or None until all its items have a terminal status."""
    status_counts = state.tasks.item_status_counts[parent.id]
    if any(status_counts[status] for status in NON_TERMINAL_TASK_STATUSES):
        return None
    items = state.tasks.get_leaf_tasks(parent)
    if failed_items := [item for item in items if item.status == "failed" and item.is_blocked]:
        first_failure = f"{failed_items[0].id}: {failed_items[0].reason}"
        reason = f"{len(failed_items)} of {len(items)} items failed ({first_failure})"
        return ev.TaskFailed(task=parent.id, reason=reason)
    if blocked_item := next((item for item in items if item.is_blocked and item.status == "skipped"), None):
        return ev.TaskSkipped(task=parent.id, reason=blocked_item.reason or "", blocked=True)
    return ev.TaskAccepted(task=parent.id)
