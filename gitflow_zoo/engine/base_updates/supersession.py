"""Moving a run to the push that has superseded its event."""

from msgspec.structs import replace

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.core.supersession import SupersedingPush
from gitflow_zoo.engine.base_updates.base_branch import is_on_base_branch
from gitflow_zoo.engine.base_updates.event_builder import BaseConflictError
from gitflow_zoo.engine.base_updates.outdated_tasks import OutdatedTaskFinder
from gitflow_zoo.engine.base_updates.update_requests import build_base_update
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.tasks.lifecycle import TaskLifecycle


def list_pushed_commits(state: State) -> list[str]:
    """Return the commits of the events that the run has been based on, oldest first."""
    return [state.start_event.plan.base, *(push.commit for push in state.supersession.applied_pushes)]


def apply_pending_push(context: RunContext, lifecycle: TaskLifecycle) -> None:
    """Move the run to its pending push or, if it cannot be moved there, cancel it."""
    state, push = context.state, context.state.supersession.pending_push
    assert push
    try:
        update = build_update_to_push(context, push)
    except BaseConflictError as error:
        context.journal.record_event(build_cancellation(context, push, error, "Start a new run for that push."))
        return
    supersession = OutdatedTaskFinder(context, list_pushed_commits(state)[-1], push, update).build_supersession()
    context.journal.record_event(replace(update, supersession=supersession, by=push.event.actor))
    current_task_ids = state.tasks.by_id.keys() - supersession.outdated_tasks
    lifecycle.recovered_results = {
        key: result for key, result in lifecycle.recovered_results.items() if result.task in current_task_ids
    }


def build_update_to_push(context: RunContext, push: SupersedingPush) -> ev.BaseUpdated:
    """Return the base update for `push`, which reverts the commits that a force-push has discarded.

    Raise `BaseConflictError` for a conflict that no task can resolve.
    """
    base = context.state.plan.base
    # `zoo update` may already have moved the run past the push.
    is_ahead = context.objects.is_ancestor(push.commit, base) and is_on_base_branch(context, base)
    return build_base_update(context, base if is_ahead else push.commit)[0]


def build_cancellation(
    context: RunContext, push: SupersedingPush, error: BaseConflictError, next_step: str
) -> ev.RunCancelled:
    text = f"The run cannot move to the push of {push.commit[:12]}: {error.cause}. {next_step}"
    return ev.RunCancelled(by="zoo", text=context.secret_filter.mask_text(text))
