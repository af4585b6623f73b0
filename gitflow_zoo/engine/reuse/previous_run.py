"""`previous_run`: the last completed run of the same spec on the same forge."""

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.branch_names import get_ledger_branch
from gitflow_zoo.core.reuse import PreviousRun
from gitflow_zoo.core.values import ArtifactMap
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.errors import CorruptLedgerError
from gitflow_zoo.storage import ledger


def record_previous_run(context: RunContext) -> None:
    previous = context.cache_branch.fetch_content().read_previous_run()
    if previous is None or previous.id == context.run_id:
        previous = _search_ledgers(context)
    context.journal.record_event(ev.PreviousRunResolved(previous=previous))


def describe_completed_run(context: RunContext) -> PreviousRun:
    artifacts: ArtifactMap = {}
    for task in context.state.tasks:
        for name, version in task.accepted_outputs.items():
            artifacts.setdefault(name, {}).update(version)
    return PreviousRun(id=context.run_id, artifacts=artifacts)


def _search_ledgers(context: RunContext) -> PreviousRun | None:
    """Find a run from before the spec read `previous_run`. Such a run has left no record in the cache."""
    state, run_repository = context.state, context.run_repository
    if context.branches.is_shared:
        run_repository.fetch_branches(get_ledger_branch("*"), required=True)
    expected_fields = state.workflow.id, state.start_event.forge, "completed"
    for summary in ledger.list_run_summaries(context.store.repo):
        if (summary.spec, summary.forge, summary.status) != expected_fields or summary.id == state.run:
            continue
        try:
            candidate = run_repository.find_run(summary.id)
        except CorruptLedgerError as error:
            context.listener.notice(f"Run {summary.id} cannot be the previous run. {error}")
            continue
        if candidate and not candidate.state.start_event.is_experiment:
            return describe_completed_run(candidate)
    return None
