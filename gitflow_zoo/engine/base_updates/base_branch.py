"""Lookup of the branch that a run is delivered to."""

from typing import NamedTuple

from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.git.refs import HEADS_PREFIX, TRACKING_PREFIX


class BaseBranch(NamedTuple):
    name: str
    tip: str


def resolve_base_branch(context: RunContext) -> BaseBranch | None:
    """Return the branch that the run started from or, if that is gone, the default branch. None if neither exists.

    With `deliver: push` it is only ever the pull request's branch. A remote branch is fetched, unless
    `context.base_branch_tips` has it.
    """
    state = context.state
    if state.workflow.deliver == "push" and state.pull:
        return _find_branch(context, state.pull.branch)
    name = state.delivery.base_branch if state.delivery else state.start_event.base_branch
    return _find_branch(context, name) or resolve_default_branch(context)


def is_on_base_branch(context: RunContext, commit: str) -> bool:
    base_branch = resolve_base_branch(context)
    return base_branch is not None and context.objects.is_ancestor(commit, base_branch.tip)


def resolve_default_branch(context: RunContext) -> BaseBranch | None:
    """Return the default branch of the repository that stores the run, or None if it cannot be determined."""
    return next(filter(None, (_find_branch(context, name) for name in _list_default_branch_names(context))), None)


def _find_branch(context: RunContext, name: str | None) -> BaseBranch | None:
    if name is None:
        return None
    if name not in context.base_branch_tips:
        context.base_branch_tips[name] = context.branches.fetch_base_branch(name)
    return BaseBranch(name, tip) if (tip := context.base_branch_tips[name]) else None


def _list_default_branch_names(context: RunContext) -> list[str | None]:
    """Return the names that the default branch may have, in order of preference."""
    if context.branches.is_shared:
        return [context.run_repository.origin.find_default_branch()]
    repo = context.store.repo
    origin_head = repo.run_git("symbolic-ref", "-q", f"{TRACKING_PREFIX}HEAD", allowed_exit_codes=(0, 1))
    if repo.is_bare:
        return [repo.current_branch]
    names = [
        name for ref in repo.list_refs(HEADS_PREFIX) if not (name := ref.removeprefix(HEADS_PREFIX)).startswith("zoo/")
    ]
    return [origin_head.removeprefix(TRACKING_PREFIX) or None, "main", "master", *(names if len(names) == 1 else ())]
