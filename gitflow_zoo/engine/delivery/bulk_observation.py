"""Find the deliveries without a pull request that have changed since their ledgers recorded them.

A `git merge` of such a delivery starts no sync, so its ledger says `open` until the run's next one.
"""

import contextlib
from collections import defaultdict
from collections.abc import Mapping

from gitflow_zoo.core.overview.record import OverviewRecord
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.run_index import RunIndex
from gitflow_zoo.errors import ZooError
from gitflow_zoo.git.refs import HEADS_PREFIX, TRACKING_PREFIX
from gitflow_zoo.git.store import GitStore
lazy from gitflow_zoo.engine.delivery.observation import read_delivery

MAX_TRIAL_MERGE_COUNT = 20
"""A squash merge or a conflict is found only by a trial merge, which takes several git processes for each run."""

_REF_PREFIXES = (HEADS_PREFIX, TRACKING_PREFIX)
_DEFAULT_BRANCH_REFS = (f"{TRACKING_PREFIX}HEAD", f"{HEADS_PREFIX}main", f"{HEADS_PREFIX}master")


def find_changed_deliveries(run_index: RunIndex, records: Mapping[str, OverviewRecord]) -> dict[str, str]:
    """Return, by run id, each delivery state that differs from the one in `records`. Nothing is fetched.

    Ancestry and deleted branches are checked for all runs. Only the newest `MAX_TRIAL_MERGE_COUNT` of the remaining
    ones whose base branch has moved get a trial merge.
    """
    store, states = run_index.run_repository.store, {}
    deliveries = [
        (summary, result, run_index.get_tips(summary).get(result.branch))
        for summary in run_index.summaries
        if summary.id in records and (result := records[summary.id].unmerged_result)
    ]
    heads_by_base_branch: dict[str | None, list[str]] = defaultdict(list)
    for _, result, head in deliveries:
        heads_by_base_branch[result.base_branch] += [head] if head else []
    base_tips = {name: _resolve_base_tips(store, name) for name in heads_by_base_branch}
    unmerged_commits = {
        name: _list_unmerged_commits(store, heads, base_tips[name]) for name, heads in heads_by_base_branch.items()
    }
    trial_merge_count = 0
    for summary, result, head in deliveries:
        if head is None:
            states[summary.id] = "closed"
        elif head not in unmerged_commits[result.base_branch]:
            states[summary.id] = "merged"
        elif trial_merge_count < MAX_TRIAL_MERGE_COUNT and set(base_tips[result.base_branch]) - {result.base}:
            trial_merge_count += 1
            with contextlib.suppress(ZooError, OSError):
                context = run_index.open_run(summary)
                states[summary.id] = _read_delivery_state(context, base_tips[result.base_branch])
    return {run_id: state for run_id, state in states.items() if state != records[run_id].delivery_state}


def _resolve_base_tips(store: GitStore, base_branch: str | None) -> list[str]:
    """Return the local and the remote-tracking tip of `base_branch` or, if it has neither, of the default branch."""
    refs = [prefix + base_branch for prefix in _REF_PREFIXES] if base_branch else []
    tips = list(filter(None, map(store.objects.resolve_commit, refs)))
    return tips or list(filter(None, map(store.objects.resolve_commit, _DEFAULT_BRANCH_REFS)))


def _list_unmerged_commits(store: GitStore, heads: list[str], base_tips: list[str]) -> set[str]:
    revisions = "".join(f"{revision}\n" for revision in (*heads, *(f"^{tip}" for tip in base_tips)))
    return set(store.repo.run_git("rev-list", "--stdin", stdin=revisions.encode()).split())


def _read_delivery_state(context: RunContext, base_tips: list[str]) -> str:
    delivery = context.state.delivery
    if delivery is None:
        return ""
    if context.branches.is_shared:
        # Without this entry, `read_delivery` would fetch the base branch for each run.
        context.base_branch_tips[delivery.base_branch or ""] = base_tips[-1]
    return (read_delivery(context) or delivery).state
