"""Route the notes of a rejection to the tasks that must address them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.rules.input_sources import find_input_writers
from gitflow_zoo.core.rules.task_readiness import find_matching_tasks
from gitflow_zoo.core.signals import Signal
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.core.state.task_graph import Task
from gitflow_zoo.core.values import Note, find_covering_path, flatten_artifacts
from gitflow_zoo.errors import Refused


def build_rejection_events(
    state: State, gate_id: str, tasks: list[Task], signal: Signal, has_applicable_suggestions: bool = False
) -> Iterator[ev.AnyEvent]:
    """Yield the `GateRejected` event for `signal`, then the `ReworkRequested` events that route its notes.

    If every line comment is on a file of a known producer, only those producers run again. One that cannot be routed,
    or a rejection without any, reruns the producers of all `tasks`. If `has_applicable_suggestions` is True, the
    notes need no producer to apply them, so they go upstream only from a task whose result is final.

    Raise `Refused` if the gate is a human submission, if it has no producer, or if a target must not run again.
    """
    review = state.gates.get(gate_id)
    if review and review.is_human_submission:
        raise Refused(f"{gate_id} is a human stage, so there is nothing to redo. Edit and submit it, or deny it.")
    producers_by_task: dict[str, list[Task]] = {}
    for task in tasks:
        can_apply_suggestions = has_applicable_suggestions and not state.has_final_result(task)
        producers_by_task[task.id] = [task] if can_apply_suggestions else _find_rework_targets(state, task)
    candidates = {producer.id: producer for producers in producers_by_task.values() for producer in producers}
    if not candidates:
        raise Refused(f"No stage wrote what {gate_id} reviews, so none can redo it. Edit it and approve, or deny it.")

    comments_by_producer, unrouted_comments = _group_comments_by_producer(signal.comments, tasks, producers_by_task)
    targets_all_producers = any(comment.path for comment in unrouted_comments) or not comments_by_producer
    target_ids = [task_id for task_id in candidates if task_id in comments_by_producer or targets_all_producers]
    require_repeatable_tasks(state, map(candidates.__getitem__, target_ids), "Approve, edit or deny instead.")

    target_id_set = set(target_ids)
    rejected_tasks = [
        task for task in tasks if any(producer.id in target_id_set for producer in producers_by_task[task.id])
    ]
    max_rounds = state.get_gate_rules(tasks[0].stage).max_rounds
    is_deferred = any(task.status == "waiting" and task.rejection_count + 1 >= max_rounds for task in rejected_tasks)
    rejected_ids = tuple(task.id for task in rejected_tasks)
    yield ev.GateRejected(
        gate=gate_id,
        tasks=rejected_ids,
        branch=review.branch if review else None,
        comments=signal.comments,
        is_deferred=is_deferred,
        by=signal.by,
        signal=signal.id or None,
        text=signal.text,
    )
    general_notes = (*([Note(text=signal.text, by=signal.by)] if signal.text else []), *unrouted_comments)
    build_rework_event = partial(ev.ReworkRequested, cause="rejection", origin=rejected_ids, is_deferred=is_deferred)
    for task_id, notes in comments_by_producer.items():
        yield build_rework_event(tasks=(task_id,), notes=(*general_notes, *notes))
    if remaining_ids := tuple(task_id for task_id in target_ids if task_id not in comments_by_producer):
        yield build_rework_event(tasks=remaining_ids, notes=general_notes)


def require_repeatable_tasks(state: State, tasks: Iterable[Task], remedy: str) -> None:
    """Raise `Refused`, ending with `remedy`, if one of `tasks` is locked or has run its only time."""
    if final_task := next(filter(state.has_final_result, tasks), None):
        cause = "is locked" if state.is_locked(final_task) else "runs only once"
        raise Refused(f"{final_task.id} {cause}, so it cannot be redone. {remedy}")


def _group_comments_by_producer(
    comments: tuple[Note, ...], tasks: list[Task], producers_by_task: dict[str, list[Task]]
) -> tuple[dict[str, list[Note]], list[Note]]:
    """Return the comments on files that have a single producer, by producer id, and the list of all other comments."""
    producer_id_by_path = {
        path: producers[0].id
        for task in tasks
        if len(producers := producers_by_task[task.id]) == 1
        for path in flatten_artifacts(task.outputs)
    }
    for producer in dict.fromkeys(producer for producers in producers_by_task.values() for producer in producers):
        producer_id_by_path |= dict.fromkeys(flatten_artifacts(producer.outputs), producer.id)
    comments_by_producer: dict[str, list[Note]] = defaultdict(list)
    unrouted_comments = []
    for comment in comments:
        if path := comment.path and find_covering_path(comment.path, producer_id_by_path):
            comments_by_producer[producer_id_by_path[path]].append(comment)
        else:
            unrouted_comments.append(comment)
    return comments_by_producer, unrouted_comments


def _find_rework_targets(state: State, task: Task) -> list[Task]:
    """Return the tasks that must run again when `task` is rejected, following its gate's `on_reject`."""
    target_stage = state.get_gate_rules(task.stage).on_reject or task.stage
    targets = [task] if target_stage == task.stage else find_matching_tasks(state, task, target_stage)
    return resolve_producer_tasks(state, targets)


def resolve_producer_tasks(state: State, tasks: list[Task]) -> list[Task]:
    """Return `tasks` with each gate-only task replaced, recursively, by the writers of its inputs."""
    queue = list(tasks)
    producers: dict[str, Task] = {}
    for task in queue:
        if state.get_stage(task).kind != "gate":
            producers[task.id] = task
            continue
        # A gate-only stage passes on the outputs of other tasks, which this loop visits in turn.
        for artifact in state.get_stage(task).inputs:
            writers = find_input_writers(state, task, artifact, include_reopened=True)
            queue.extend(writers if isinstance(writers, list) else ())
    return list(producers.values())
