"""Handles a push that is refused because the token may not create or update a workflow file.

A forge can compare a new branch with the default branch, so that an edit of a workflow there blocks every older run.
"""

from gitflow_zoo.core.values import TreeEntry
from gitflow_zoo.engine.base_updates.base_branch import resolve_base_branch
from gitflow_zoo.engine.base_updates.update_requests import build_clean_update
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.git.push_refusal import WORKFLOW_DIRECTORY, PushFailedError, PushRefusal


def follow_workflow_change(context: RunContext, refusal: PushRefusal) -> None:
    """Move the run to the tip of its base branch, if that has other workflow files and no task must be redone.

    Otherwise raise `PushFailedError` with the cause and the command that continues the run.
    """
    state, path = context.state, refusal.workflow_path
    assert path

    def get_workflows(commit: str) -> TreeEntry:
        return context.trees.get_entry(context.trees.get_commit_tree(commit), WORKFLOW_DIRECTORY)

    token_advice = f"run `zoo sync {state.run}` in a clone, with a token that may write workflows."
    context.base_branch_tips.clear()
    if not (base := resolve_base_branch(context)) or get_workflows(base.tip) == get_workflows(state.plan.base):
        remedy = f"This token may not push the run's version of {path}. Check that file, then {token_advice}"
    elif event := build_clean_update(context, base.tip):
        context.listener.notice(f"The workflow files on {base.name} have changed, so the run moves to its tip.")
        context.journal.record_event(event)
        context.journal.save_events(durable=False)
        return
    else:
        remedy = (
            f"The workflow files on {base.name} have changed, and the run's work conflicts with that branch. "
            f"Have the conflict resolved with `zoo update {state.run}`, or {token_advice}"
        )
    raise PushFailedError(refusal, remedy=remedy)
