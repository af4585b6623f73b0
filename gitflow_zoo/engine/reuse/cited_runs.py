"""Which runs must be kept, because other runs or a cache rely on their approvals."""

from collections import defaultdict

from gitflow_zoo.core.branch_names import get_cache_branch
from gitflow_zoo.engine.run_repository import RunRepository
from gitflow_zoo.git.record_branch import RecordBranch
from gitflow_zoo.storage.cache_branch import CacheBranch
from gitflow_zoo.storage.ledger import RunSummary


class CitationIndex:
    """The citations of the runs in `summaries`, and of their specs' caches."""

    def __init__(self, run_repository: RunRepository, summaries: list[RunSummary]) -> None:
        self._run_repository = run_repository
        self._citing_ids: dict[str, set[str]] = defaultdict(set)
        self._cited_ids_by_branch: dict[str, set[str]] = {}
        for summary in summaries:
            for run_id in summary.cited_run_ids:
                self._citing_ids[run_id].add(summary.id)

    def remove_run(self, summary: RunSummary) -> None:
        for run_id in summary.cited_run_ids:
            self._citing_ids[run_id].discard(summary.id)

    def has_citing_run(self, summary: RunSummary) -> bool:
        return bool(self._citing_ids[summary.id] - {summary.id})

    def find_citing_name(self, summary: RunSummary) -> str | None:
        """Return a run or a cache branch that cites the run of `summary`, or None."""
        if self.has_citing_run(summary):
            return f"run {min(self._citing_ids[summary.id] - {summary.id})}"
        name, repository = get_cache_branch(summary.forge, summary.spec), self._run_repository
        if name not in self._cited_ids_by_branch:
            origin = repository.origin if summary.has_hosted_forge else None
            content = CacheBranch(RecordBranch(repository.store, origin, repository.clock, name)).fetch_content()
            self._cited_ids_by_branch[name] = {
                entry.approval.run
                for stage_name in content.list_stage_names()
                for slot in content.read_slots(stage_name).values()
                for entry in slot.entries
                if entry.approval
            }
        return name if summary.id in self._cited_ids_by_branch[name] else None
