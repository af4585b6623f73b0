"""Where a run posts, and whether a run that only posts needs a tracking issue."""

from gitflow_zoo.core.posts import PostTarget
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.spec.model import Stage, Workflow


def find_post_target(state: State) -> PostTarget | None:
    if pull := state.pull:
        return PostTarget(number=pull.number, url=pull.url, head=pull.head)
    issue = state.start_event.issue
    return PostTarget(number=issue["number"], url=issue.get("url") or "") if issue else None


def is_post_only_workflow(workflow: Workflow) -> bool:
    """Return True if `workflow` posts, delivers nothing, and has no step at which it always waits for a person."""
    stages = workflow.stages.values()
    if not any(stage.post for stage in stages):
        return False
    has_delivered_output = any(workflow.artifacts[name].deliver for stage in stages for name in stage.outputs)
    has_delivery = has_delivered_output and workflow.deliver != "none"
    return not (has_delivery or workflow.pace == "step" or any(_requires_person(workflow, stage) for stage in stages))


def _requires_person(workflow: Workflow, stage: Stage) -> bool:
    if stage.kind == "human" or not stage.gate:
        return stage.kind == "human"
    gate = workflow.gates[stage.gate]
    return not gate.when and (not gate.approver or workflow.roles[gate.approver].kind == "human")


def requires_tracking_issue(state: State) -> bool:
    """Return False for as long as a run that only posts needs nothing from a person."""
    return (
        not is_post_only_workflow(state.workflow)
        or state.status not in ("running", "completed", "cancelled")
        or bool(state.is_stopped or state.reviews_by_branch)
        or bool(state.tasks.paused_tasks or state.tasks.status_counts["in_doubt"])
    )
