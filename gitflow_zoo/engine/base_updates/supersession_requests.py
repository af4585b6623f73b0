"""Recording that a push supersedes the event of a run, while another engine may be syncing that run."""

from typing import Literal

from msgspec.structs import replace

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.supersession import SupersedingPush
from gitflow_zoo.engine.base_updates.base_branch import is_on_base_branch, resolve_base_branch
from gitflow_zoo.engine.base_updates.event_builder import BaseConflictError
from gitflow_zoo.engine.base_updates.supersession import build_cancellation, build_update_to_push, list_pushed_commits
from gitflow_zoo.engine.concurrent_events import append_decided_event
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.delivery.observation import read_delivery

type RequestOutcome = Literal["superseded", "ended", "cancelled"]


def request_supersession(context: RunContext, push: SupersedingPush) -> RequestOutcome:
    """Append the request for `push` to the ledger, or cancel the run if it cannot move there.

    A push that the run already covers is `superseded` too. `ended` means that the run is left as it is.
    """
    return append_decided_event(context, lambda: _decide_request(context, push))


def _decide_request(context: RunContext, push: SupersedingPush) -> tuple[RequestOutcome, ev.AnyEvent | None]:
    state, pending_push = context.state, context.state.supersession.pending_push
    commits = [*list_pushed_commits(state), *([pending_push.commit] if pending_push else [])]
    if push.commit == commits[-1]:
        return "superseded", None
    is_older = _is_older_push(context, push.commit, commits[-1])
    if not _is_run_open(context):
        return "superseded" if is_older or push.commit in commits else "ended", None
    if is_older:
        return "superseded", _build_request_for_late_paths(context, push, commits)
    push = _combine_with_earlier_pushes(context, push, commits[-1])
    try:
        build_update_to_push(context, push)
    except BaseConflictError as error:
        if state.terminal_status and not pending_push:
            return "ended", None
        return "cancelled", build_cancellation(context, push, error, "A new run handles that push.")
    return "superseded", ev.SupersessionRequested(push=push, by=push.event.actor)


def _is_older_push(context: RunContext, commit: str, latest_commit: str) -> bool:
    """Return True if `commit` was pushed before `latest_commit`, or a later force-push has discarded it.

    Only the branch shows whether an ancestor of `latest_commit` is a late event or a force-push back to it.
    """
    is_ancestor = context.objects.is_ancestor
    base_branch = resolve_base_branch(context)
    if base_branch is None or base_branch.name != context.state.start_event.base_branch:
        return is_ancestor(commit, latest_commit)
    if not is_on_base_branch(context, commit):
        return True
    return is_ancestor(commit, latest_commit) and is_on_base_branch(context, latest_commit)


def _is_run_open(context: RunContext) -> bool:
    """Return True if the run has not ended, or has completed and its delivery still waits for a merge."""
    state = context.state
    if state.terminal_status is None or state.supersession.pending_push:
        return True
    if state.terminal_status != "completed" or not ((delivery := read_delivery(context)) and delivery.is_unmerged):
        return False
    link = state.forge_links.get(delivery.branch)
    return link is None or context.forge_provider.is_pull_request_open(link.number)


def _build_request_for_late_paths(
    context: RunContext, push: SupersedingPush, commits: list[str]
) -> ev.SupersessionRequested | None:
    """Return a request that adds the paths of the late event `push` to the latest one, unless that has them."""
    supersession, is_ancestor = context.state.supersession, context.objects.is_ancestor
    latest_push = supersession.pending_push or next(reversed(supersession.applied_pushes), None)
    if latest_push is None or is_ancestor(push.commit, commits[0]) or not is_ancestor(push.commit, commits[-1]):
        return None
    paths = tuple(dict.fromkeys((*latest_push.event.paths, *push.event.paths)))
    if paths == latest_push.event.paths:
        return None
    latest_push = replace(latest_push, event=replace(latest_push.event, paths=paths))
    return ev.SupersessionRequested(push=latest_push, by=push.event.actor)


def _combine_with_earlier_pushes(context: RunContext, push: SupersedingPush, latest_commit: str) -> SupersedingPush:
    """Return `push` with the paths of the earlier events, except the files that only discarded commits had."""
    state, trees, pending_push = context.state, context.trees, context.state.supersession.pending_push
    latest_event = pending_push.event if pending_push else state.trigger_event
    paths = list(dict.fromkeys((*(latest_event.paths if latest_event else ()), *push.event.paths)))
    fork_point = context.objects.find_merge_base(latest_commit, push.commit)
    if fork_point != latest_commit:
        remaining_trees = [trees.get_commit_tree(commit) for commit in (push.commit, fork_point) if commit]
        discarded_tree = trees.get_commit_tree(latest_commit)
        paths = [
            path
            for path in paths
            if not trees.get_entry(discarded_tree, path) or any(trees.get_entry(tree, path) for tree in remaining_trees)
        ]
    is_forced = not context.objects.is_ancestor(list_pushed_commits(state)[-1], push.commit)
    return replace(push, event=replace(push.event, paths=tuple(paths)), is_forced=is_forced)
