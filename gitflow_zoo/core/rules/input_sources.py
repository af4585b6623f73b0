"""Determine which version of an artifact a task reads."""

from typing import Literal

from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.core.state.task_graph import Task
from gitflow_zoo.core.values import ForeachItem
from gitflow_zoo.spec.model import Stage


def find_input_writers(
    state: State, task: Task, artifact: str, include_reopened: bool = False
) -> list[Task] | Literal["base"] | None:
    """Return the tasks whose outputs make up the input `artifact` of `task`, in `foreach` list order.

    Return "base" if the artifact is read from the base commit, and None if it is absent. If `include_reopened` is
    True, a writer that has accepted outputs but was reopened since also counts.
    """
    task_graph = state.tasks
    writers_by_item: dict[str | None, Task] = {}
    fallback: list[Task] | Literal["base"] | None = None
    readers: list[tuple[str, ForeachItem | None]] = [(task.stage, task.item)]
    visited_ids = set()
    while readers:
        stage_name, item = readers.pop()
        reader = state.workflow.stages[stage_name]
        if artifact not in reader.sources and artifact in reader.inputs and fallback is None:
            fallback = "base"
        for source in reader.sources.get(artifact, ()):
            if task_graph[source].has_current_items and not (item and source in reader.pipelined_dependencies):
                fallback = []
            for writer in _get_candidate_writers(state, reader, source, item):
                item_name = writer.item.name if writer.item else None
                if artifact in writer.accepted_outputs and (writer.status == "done" or include_reopened):
                    candidates = (writers_by_item.get(item_name, writer), writer)
                    writers_by_item[item_name] = max(candidates, key=lambda task: task_graph.stage_indexes[task.stage])
                elif _should_use_previous_writer(writer) and writer.id not in visited_ids:
                    visited_ids.add(writer.id)
                    pipelined_item = item if source in reader.pipelined_dependencies else None
                    readers.append((source, writer.item or pipelined_item))
    return _order_writers(state, writers_by_item) if writers_by_item else fallback


def _get_candidate_writers(state: State, reader: Stage, source: str, item: ForeachItem | None) -> list[Task]:
    """Return the tasks of the stage `source` whose outputs `item` of the stage `reader` can read."""
    source_task = state.tasks[source]
    if not source_task.has_current_items:
        return [source_task]
    if item and source in reader.pipelined_dependencies:
        matching_item = state.tasks.items_by_stage[source].get(item.name)
        return [matching_item] if matching_item else []
    return state.tasks.get_leaf_tasks(source_task)


def _should_use_previous_writer(writer: Task) -> bool:
    """Return True if `writer` was skipped, which leaves the previous version. A denied or blocked one leaves none."""
    return writer.counts_as_skipped and not writer.is_blocked and writer.result != "denied"


def _order_writers(state: State, writers_by_item: dict[str | None, Task]) -> list[Task]:
    """Return the writer from the latest stage or, if it is an item, the writer of each item in that stage's list."""
    last_writer = max(writers_by_item.values(), key=lambda task: state.tasks.stage_indexes[task.stage])
    if last_writer.item is None or len(writers_by_item) == 1:
        return [last_writer]
    return [writers_by_item[name] for name in state.tasks.items_by_stage[last_writer.stage] if name in writers_by_item]
