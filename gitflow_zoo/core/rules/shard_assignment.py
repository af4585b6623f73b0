"""Assign ready tasks to the jobs of a GitHub Actions matrix, and divide the budget among those jobs."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.branch_names import get_run_branch_prefix
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.core.state.task_graph import Task
from gitflow_zoo.spec.model import Budget, Stage

MAX_SHARD_COUNT = 256
"""GitHub's limit on the number of jobs in one matrix."""
MAX_SHARD_LOSS_COUNT = 3
SHARD_LOST_REASON = "its shard stopped early"
"""Part of the ledger format: `count_shard_losses` compares the `reason` of stored events with this text."""


def is_sharded(stage: Stage) -> bool:
    return bool(stage.runs_on) or stage.shards > 1


def get_shard_branch(run_id: str, shard_id: str = "") -> str:
    """Return the branch of the shard or, if `shard_id` is empty, the prefix of all of the run's shard branches."""
    return f"{get_run_branch_prefix(run_id)}shard/{shard_id}"


def parse_shard_assignment_seq(shard_id: str) -> int:
    """Return the `seq` of the last event before the shard's tasks were assigned."""
    return int(shard_id.partition("-")[0])


def iter_ready_sharded_stages(state: State) -> Iterator[str]:
    return (
        stage_name
        for stage_name in list(state.tasks.ready_by_stage)
        if is_sharded(state.workflow.stages[stage_name]) and state.can_start_stage(stage_name)
    )


def assign_tasks_to_shards(state: State) -> Iterator[tuple[str, list[Task]]]:
    """Yield the id and the tasks of each new shard. All tasks of a shard belong to one stage.

    The tasks of stages that do not fit into `MAX_SHARD_COUNT` shards stay ready.
    """
    assignment_seq, assigned_shard_count = state.seq, 0
    for stage_name in iter_ready_sharded_stages(state):
        tasks = list(state.tasks.ready_by_stage[stage_name].values())
        shard_count = min(state.workflow.stages[stage_name].shards, len(tasks), MAX_SHARD_COUNT - assigned_shard_count)
        for shard_index in range(shard_count):
            assigned_shard_count += 1
            yield f"{assignment_seq}-{assigned_shard_count}", tasks[shard_index::shard_count]


def get_assigned_tasks_by_shard(state: State) -> dict[str, list[Task]]:
    """Return the tasks whose results have not been collected yet, by shard id."""
    tasks_by_shard = defaultdict(list)
    for task in state.tasks.executing_tasks.values():
        if task.lease and task.lease.shard:
            tasks_by_shard[task.lease.shard].append(task)
    return dict(tasks_by_shard)


def compute_shard_budget(state: State, shard_id: str) -> Budget:
    """Return the total run usage at which the shard must stop.

    The remaining budget is divided among the shards in proportion to their numbers of agent tasks.
    """
    agent_task_counts = {
        assigned_shard_id: len(tasks)
        for assigned_shard_id, tasks in get_assigned_tasks_by_shard(state).items()
        if state.requires_budget(tasks[0].stage)
    }
    fraction = agent_task_counts[shard_id] / sum(agent_task_counts.values()) if shard_id in agent_task_counts else 0
    spent_usd, spent_tokens = state.usage.usd, state.usage.unpriced_tokens
    return Budget(
        usd=spent_usd + (state.budget.usd - spent_usd) * fraction,
        tokens=spent_tokens + math.ceil((state.budget.tokens - spent_tokens) * fraction),
    )


def count_shard_losses(state: State) -> Counter[str]:
    """Return, by task id, how many times the task's shard was lost since the task last became ready."""
    loss_counts: Counter[str] = Counter()
    for event in state.events:
        if isinstance(event, ev.TaskBecameReady):
            del loss_counts[event.task]
        elif isinstance(event, ev.TaskInterrupted) and event.reason == SHARD_LOST_REASON:
            loss_counts[event.task] += 1
    return loss_counts
