"""Reducers for a push that supersedes a run's event: its request, the move to it, and the approvals that it keeps."""

lazy from copy import copy

from msgspec.structs import replace

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.reducers.task_events import reopen_tasks
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.core.state.task_graph import Task
from gitflow_zoo.core.supersession import SupersedingPush
from gitflow_zoo.spec.model import Stage

_SUPERSEDED_FINGERPRINT = "superseded"
"""The fingerprint of a submission that a push has outdated. No task has it, so its commit cannot be approved."""


def apply_supersession_requested(state: State, event: ev.SupersessionRequested) -> None:
    state.supersession.pending_push = event.push


def apply_supersession(state: State, supersession: ev.Supersession) -> None:
    """Replace the run's event and have every task evaluated again. The base update must already be applied."""
    push = supersession.push
    state.trigger_event, state.pull = push.event, push.pull
    # The engine caches values that depend on the event for as long as the plan is the same object.
    state.plan = replace(state.plan)
    state.supersession.pending_push = None
    state.supersession.applied_pushes.append(push)
    state.supersession.approved_task_ids.update(
        task.id for task in state.tasks if task.is_approved and _reviews_own_work(state.get_stage(task))
    )
    for task_id in supersession.outdated_tasks:
        _discard_result(state, state.tasks.get(task_id) or state.tasks.removed_tasks[task_id])
    for task_id, note in supersession.notes.items():
        state.tasks[task_id].notes.append(replace(note, round=state.tasks[task_id].round))
    reopen_tasks(state, state.tasks)


def resolve_inherited_approval(state: State, event: ev.TaskAccepted | ev.TaskSubmitted | ev.TaskResultReused) -> None:
    """Restore the approval that the task had before a push, or forget it if the task goes to its gate."""
    task, supersession = state.tasks[event.task], state.supersession
    if isinstance(event, ev.TaskAccepted):
        task.is_approved |= supersession.can_keep_approval(task)
    elif isinstance(event, ev.TaskResultReused) and not task.is_approved:
        # Its next event decides.
        return
    supersession.approved_task_ids.discard(task.id)


def copy_with_push(state: State, push: SupersedingPush) -> State:
    """Return a shallow copy of `state` with the event and the pull request of `push`, for rendering templates."""
    updated_state = copy(state)
    updated_state.trigger_event, updated_state.pull = push.event, push.pull
    return updated_state


def _reviews_own_work(stage: Stage) -> bool:
    """Return False if the gate of `stage` decides on the base's files, which the push has replaced."""
    return stage.kind != "gate" or all(name in stage.sources for name in stage.outputs)


def _discard_result(state: State, task: Task) -> None:
    """Have `task` redone from its draft, unless its result is final, and prevent the approval of its last round."""
    stage = state.get_stage(task)
    task.result_fingerprint = ""
    if not stage.once and (task.phase == "working" or task.status == "in_doubt"):
        task.requires_rerun = True
    if task.status == "failed":
        task.rejection_count = 0
    for review in state.gates.values():
        if submission := review.submissions.get(task.id):
            review.submissions[task.id] = replace(submission, fingerprint=_SUPERSEDED_FINGERPRINT)
            if not _reviews_own_work(stage):
                state.votes.pop(review.gate, None)
