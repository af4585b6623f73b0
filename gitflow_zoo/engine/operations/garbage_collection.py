"""Deletion of the branches and checkouts that runs no longer need."""

from datetime import timedelta

from gitflow_zoo.core.branch_names import extract_run_id, get_ledger_branch
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.delivery.observation import read_delivery
from gitflow_zoo.engine.reuse.cited_runs import CitationIndex
from gitflow_zoo.engine.run_repository import RunRepository
from gitflow_zoo.errors import ZooError
from gitflow_zoo.git.refs import HEADS_PREFIX, TRACKING_PREFIX
from gitflow_zoo.storage import ledger
from gitflow_zoo.storage.run_lock import try_lock_run
from gitflow_zoo.workspace.pool import WorkspacePool


def collect_garbage(run_repository: RunRepository, older_than: float | None, dry_run: bool, force: bool) -> list[str]:
    """Delete finished gates' branches, runs that ended more than `older_than` seconds ago, and idle checkouts.

    Runs that are locked or cited are skipped, and so are those with an unmerged delivery unless `force` is true.
    Return the names of the deleted branches. With `dry_run`, nothing is deleted.
    """
    repo, summaries = run_repository.store.repo, ledger.list_run_summaries(run_repository.store.repo)
    cutoff_time = None if older_than is None else run_repository.clock.now() - timedelta(seconds=older_than)
    if repo.origin_url:
        # A run that this clone has not seen may cite an expired one.
        is_required = any(
            cutoff_time and summary.has_hosted_forge and summary.updated <= cutoff_time for summary in summaries
        )
        run_repository.fetch_branches("zoo/*", required=is_required)
        summaries = ledger.list_run_summaries(repo)
    gate_refs = repo.list_refs(f"{HEADS_PREFIX}zoo/*/gate/**", f"{TRACKING_PREFIX}zoo/*/gate/**")
    run_ids_with_gates = {extract_run_id(ref.removeprefix(TRACKING_PREFIX)) for ref in gate_refs}
    expired_ids = {summary.id for summary in summaries if cutoff_time and summary.updated <= cutoff_time}
    citations = CitationIndex(run_repository, summaries)
    pending_runs = [summary for summary in summaries if summary.id in expired_ids or summary.id in run_ids_with_gates]
    deleted_branches: list[str] = []
    while pending_runs:
        # A cited run waits for those that cite it, which may be deleted.
        batch = [summary for summary in pending_runs if not citations.has_citing_run(summary)] or pending_runs
        batch_ids = {summary.id for summary in batch}
        pending_runs = [summary for summary in pending_runs if summary.id not in batch_ids]
        for summary in batch:
            try:
                is_expired = summary.id in expired_ids and not _is_cited(run_repository, citations, summary)
                branches = _collect_run(run_repository, summary, is_expired, dry_run, force)
            except ZooError as error:
                run_repository.listener.notice(f"Skipped run {summary.id}: {error}")
                continue
            deleted_branches += branches
            if get_ledger_branch(summary.id) in branches:
                citations.remove_run(summary)
    if not dry_run:
        WorkspacePool(run_repository.store.trees, run_repository.environ).remove_idle_checkouts()
    return deleted_branches


def _is_cited(run_repository: RunRepository, citations: CitationIndex, summary: ledger.RunSummary) -> bool:
    if citing_name := citations.find_citing_name(summary):
        run_repository.listener.notice(f"Kept run {summary.id}: {citing_name} cites its approvals.")
    return citing_name is not None


def _collect_run(
    run_repository: RunRepository, summary: ledger.RunSummary, is_expired: bool, dry_run: bool, force: bool
) -> list[str]:
    with try_lock_run(run_repository.store.repo, summary.id) as is_lock_acquired:
        context = run_repository.find_run(summary.id) if is_lock_acquired else None
        # A local run that is opened through remote-tracking branches belongs to another repository.
        if context is None or context.branches.is_shared != summary.has_hosted_forge:
            return []
        return _delete_obsolete_branches(context, is_expired and _can_remove_run(context, force), dry_run)


def _can_remove_run(context: RunContext, force: bool) -> bool:
    """Return True if the run has ended and nothing in it waits for a person. Report a delivery that does."""
    state = context.state
    if not state.terminal_status or state.gates:
        return False
    delivery = None if force else read_delivery(context)
    if not (delivery and delivery.is_unmerged):
        return True
    if state.has_hosted_forge and any(signal.kind == "close" for signal in context.forge.read_signals(state)):
        return True
    context.listener.notice(f"Kept run {state.run}: its delivery is {delivery.state}. Merge it, or use --force.")
    return False


def _delete_obsolete_branches(context: RunContext, should_remove_run: bool, dry_run: bool) -> list[str]:
    state, branches = context.state, context.branches
    if should_remove_run:
        obsolete_tips = dict(branches.tips)
    else:
        # Keep a branch with commits that the ledger does not record: they are a user's work.
        closed_heads = {review.branch: review.head for review in state.reviews_by_branch.values() if review.outcome}
        obsolete_tips = {
            branch: tip
            for branch, tip in branches.tips.items()
            if branch in closed_heads
            and (tip == closed_heads[branch] or context.objects.is_ancestor(tip, state.main_head))
        }
    transcript_branches = context.transcript_store.delete_branches(dry_run) if should_remove_run else []
    if dry_run:
        return [*obsolete_tips, *transcript_branches]
    if obsolete_tips:
        branches.delete_branches(obsolete_tips)
    return [*(branch for branch in obsolete_tips if branch not in branches.tips), *transcript_branches]
