"""Enables the scheduled sweep of GitHub Actions for runs that need it. The sweep disables itself."""

from datetime import timedelta
from pathlib import Path

from gitflow_zoo.core.actions_names import SWEEP_WORKFLOW_FILE
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.pending_work import has_unfinished_work, is_awaiting_auto_merge
from gitflow_zoo.errors import Refused, ZooError
lazy from gitflow_zoo.engine.run_repository import RunRepository

AUTO_MERGE_RETRY_WINDOW = timedelta(days=3)
"""How long after a run's last event its checks may still be running. A delivery that waits longer needs a person."""

_git_directories_without_sweep: set[Path] = set()
"""The repositories that lack the workflows, or in which the token may not enable it. This process skips them."""


def requires_sweep(context: RunContext) -> bool:
    """Return True if the run may need a sync that no event would start."""
    state = context.state
    if state.next_deadline or has_unfinished_work(state):
        return True
    is_recent = context.clock.now() - state.events[-1].time < AUTO_MERGE_RETRY_WINDOW
    return is_recent and is_awaiting_auto_merge(context, state.delivery)


def enable_sweep_if_required(context: RunContext) -> None:
    """Enable the sweep if no event would wake the run of `context`."""
    if requires_sweep(context):
        enable_sweep(context.run_repository, context.state)


def enable_sweep(run_repository: RunRepository, state: State) -> None:
    """Enable the sweep on the hosted forge of `state`, unless it is enabled. An error is only reported as a notice."""
    git_directory = run_repository.store.repo.common_dir
    if git_directory in _git_directories_without_sweep:
        return
    try:
        provider = run_repository.get_forge_provider(state.start_event.forge)
        if not provider.set_workflow_enabled(SWEEP_WORKFLOW_FILE, True):
            _git_directories_without_sweep.add(git_directory)
    except ZooError as error:
        if isinstance(error, Refused):
            _git_directories_without_sweep.add(git_directory)
        run_repository.listener.notice(
            f"If {SWEEP_WORKFLOW_FILE} is disabled, Actions will not apply timeouts or resume interrupted work. {error}"
        )
