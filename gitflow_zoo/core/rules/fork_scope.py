"""Rules for which tasks a fork executes, and who decides its gates."""

from msgspec.structs import replace

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.core.state.task_graph import Task
from gitflow_zoo.spec.model import Workflow


def find_affected_stages(workflow: Workflow, first_task_id: str) -> dict[str, bool]:
    """Return the stage of `first_task_id` and its transitive dependents, each with whether all its items are affected.

    Otherwise only the items that match the item or the group `first_task_id` are.
    """
    first_stage, _, item_name = first_task_id.partition("/")
    affected_stages = {first_stage: not item_name}
    for name, stage in workflow.stages.items():
        if dependencies := affected_stages.keys() & stage.dependencies:
            affected_stages[name] = any(
                affected_stages[dependency] or dependency not in stage.pipelined_dependencies
                for dependency in dependencies
            )
    return affected_stages


def is_unrequested_side_effect(state: State, task: Task) -> bool:
    """Return True if `task` is a fork's `once` or `post` task that neither `--from` nor a `rerun` has named."""
    source, stage = state.start_event.forked_from, state.get_stage(task)
    if not (source and (stage.once or stage.post)):
        return False
    task_ids = {task.id, task.stage, task.group_id}
    return source.task not in task_ids and not any(
        isinstance(event, ev.ReworkRequested) and event.cause == "rerun" and not task_ids.isdisjoint(event.tasks)
        for event in state.events
    )


def remove_approver_restrictions(workflow: Workflow) -> Workflow:
    """Return `workflow` with gates that any one person decides, because a local run cannot identify logins."""
    return replace(
        workflow,
        roles={name: replace(role, members=(), uses_codeowners=False) for name, role in workflow.roles.items()},
        gates={name: replace(gate, quorum=1) for name, gate in workflow.gates.items()},
    )
