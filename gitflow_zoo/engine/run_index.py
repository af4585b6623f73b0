"""The branches and summaries of all runs, from one listing of the refs.

Git takes time proportional to the number of runs to list the branches of even one, so a command that visits many runs
must not list them for each.
"""

from collections import defaultdict
from collections.abc import Sequence

from gitflow_zoo.core.branch_names import get_ledger_branch
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.run_repository import RunRepository
from gitflow_zoo.git.ref_files import list_refs_by_name
from gitflow_zoo.git.refs import HEADS_PREFIX, TRACKING_PREFIX
from gitflow_zoo.storage.ledger import RUN_REF_PREFIXES, RunSummary, summarize_ledgers

type BranchTips = dict[str, str]


class RunIndex:
    """A snapshot. `local_tips` and `remote_tips` map a run id to its local and its remote-tracking branches."""

    def __init__(self, run_repository: RunRepository, branch_names: Sequence[str] = ()) -> None:
        """If `branch_names` is given, list only those branches of each run, which is faster. It must have `ledger`."""
        self.run_repository, repo = run_repository, run_repository.store.repo
        self.local_tips: dict[str, BranchTips] = defaultdict(dict)
        self.remote_tips: dict[str, BranchTips] = defaultdict(dict)
        ledger_refs = {}
        refs = (
            list_refs_by_name(repo, RUN_REF_PREFIXES, branch_names)
            if branch_names
            else repo.list_refs(*RUN_REF_PREFIXES)
        )
        for ref, commit in refs.items():
            is_local = ref.startswith(HEADS_PREFIX)
            branch = ref.removeprefix(HEADS_PREFIX if is_local else TRACKING_PREFIX)
            run_id = branch.split("/")[1]
            (self.local_tips if is_local else self.remote_tips)[run_id][branch] = commit
            if branch == get_ledger_branch(run_id):
                ledger_refs[ref] = commit
        self.summaries = summarize_ledgers(repo, ledger_refs)
        self._is_origin_serving = run_repository.is_origin_serving(fetch=False)

    def is_stored_on_origin(self, summary: RunSummary) -> bool:
        """Return True if the run has a hosted forge, or if a shared repository executes it."""
        is_served = self._is_origin_serving and get_ledger_branch(summary.id) in self.remote_tips[summary.id]
        return is_served or summary.has_hosted_forge

    def is_stored_locally(self, summary: RunSummary) -> bool:
        """Return True if this repository executes the run, and its local ledger is the newest one."""
        local_ledger_tip = self.local_tips[summary.id].get(get_ledger_branch(summary.id))
        return local_ledger_tip == summary.commit and not self.is_stored_on_origin(summary)

    def get_tips(self, summary: RunSummary) -> BranchTips:
        return (self.local_tips if self.is_stored_locally(summary) else self.remote_tips)[summary.id]

    def open_run(self, summary: RunSummary) -> RunContext:
        """Return a context with the run's state and its branches in this snapshot. It must not be used for writing."""
        is_served = self.is_stored_on_origin(summary) and not summary.has_hosted_forge
        context = self.run_repository.create_context(summary.id, summary.has_hosted_forge, is_served)
        context.branches.tips = self.get_tips(summary)
        context.journal.refresh_state()
        return context
