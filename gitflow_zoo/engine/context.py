"""The components through which the engine reads and writes one run."""

import os
from functools import cached_property
lazy from copy import copy

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.branch_names import get_cache_branch
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.core.values import TreeEntry, compute_digest
from gitflow_zoo.engine.branches.tracker import BranchTracker
from gitflow_zoo.engine.journal import Journal
from gitflow_zoo.git.repository import GitRepository
from gitflow_zoo.storage.run_branches import RunBranches
lazy from gitflow_zoo.core.rules.scheduler import find_foreign_lease
lazy from gitflow_zoo.engine.reviews.approver_lookup import ApproverLookup
lazy from gitflow_zoo.engine.run_repository import RunRepository
lazy from gitflow_zoo.engine.secret_filter import SecretFilter
lazy from gitflow_zoo.forge.bare_remote import BareRemoteForge
lazy from gitflow_zoo.forge.base import Forge
lazy from gitflow_zoo.forge.local import LocalForge
lazy from gitflow_zoo.forge.provider import ForgeProvider
lazy from gitflow_zoo.git.branch_ancestry import BranchAncestry
lazy from gitflow_zoo.git.merge import TreeMerger
lazy from gitflow_zoo.git.record_branch import RecordBranch
lazy from gitflow_zoo.storage.artifact_tree import ArtifactTree
lazy from gitflow_zoo.storage.cache_branch import CacheBranch
lazy from gitflow_zoo.storage.transcript_store import TranscriptStore


def compute_clone_lease_owner(repo: GitRepository) -> str:
    """Return the name that the engines of the clone `repo` have in the leases of a run on `origin`."""
    return f"clone-{compute_digest((os.uname().nodename, str(repo.common_dir)))[:8]}"


class RunContext:
    """One run's state, Git storage and forge, and this engine's identity as a lease owner.

    Only `journal` records events. `branch_tracker` compares the branches with the recorded ones.
    """

    def __init__(
        self, run_repository: RunRepository, branches: RunBranches, run_id: str, is_served_by_origin: bool = False
    ) -> None:
        self.run_repository, self.branches, self.run_id = run_repository, branches, run_id
        self.store, self.listener, self.clock = run_repository.store, run_repository.listener, run_repository.clock
        self.objects, self.trees = self.store.objects, self.store.trees
        self.branch_tracker = BranchTracker(self.objects, branches)
        self.journal = Journal(
            self.store, self.branch_tracker, run_id, self.listener, self.clock, self.read_second_clock
        )
        self.is_served_by_origin = is_served_by_origin
        """True if a shared repository executes the run. This clone must then execute no task."""
        self.is_in_actions = branches.is_shared and run_repository.is_in_actions
        self.base_branch_tips: dict[str, str | None] = {}
        """The tips of the base branches that were fetched since this was last cleared. None for a deleted branch."""
        self._secret_filter: SecretFilter | None = None
        self._cached_hosted_forge: tuple[State, Forge] | None = None

    @property
    def state(self) -> State:
        """The current state. It is replaced by a new object when the journal reloads the ledger."""
        return self.journal.state

    def with_state(self, state: State) -> RunContext:
        """Return a copy in which `state` is the current state, for reading an earlier or a possible state."""
        context = copy(self)
        context.journal = copy(self.journal)
        context.journal.state = state
        return context

    @property
    def base_tree(self) -> TreeEntry:
        return self.trees.get_commit_tree(self.state.plan.base)

    @cached_property
    def artifact_tree(self) -> ArtifactTree:
        return ArtifactTree(self.trees)

    @cached_property
    def main_ancestry(self) -> BranchAncestry:
        return BranchAncestry(self.objects, self.state.start_event.plan.base)

    @cached_property
    def tree_merger(self) -> TreeMerger:
        return TreeMerger(self.trees)

    @property
    def secret_filter(self) -> SecretFilter:
        if self._secret_filter is None or self._secret_filter.workflow is not self.state.workflow:
            self._secret_filter = SecretFilter(self.store, self.state.workflow)
        return self._secret_filter

    @cached_property
    def transcript_store(self) -> TranscriptStore:
        return TranscriptStore(self.store, self.run_id, self.run_repository.origin if self.branches.is_shared else None)

    @property
    def cache_branch(self) -> CacheBranch:
        name = get_cache_branch(self.state.start_event.forge, self.state.workflow.id)
        origin = self.run_repository.origin if self.branches.is_shared else None
        return CacheBranch(RecordBranch(self.store, origin, self.clock, name))

    @cached_property
    def approver_lookup(self) -> ApproverLookup:
        return ApproverLookup(self)

    @cached_property
    def local_forge(self) -> LocalForge:
        forge_class = BareRemoteForge if self.is_served_by_origin else LocalForge
        return forge_class(self.store, self.branches, self.run_id)

    @property
    def forge(self) -> Forge:
        state = self.state
        if not state.has_hosted_forge:
            return self.local_forge
        # A new state object means that another engine has written, so the forge's cached data is stale.
        if self._cached_hosted_forge is None or self._cached_hosted_forge[0] is not state:
            self._cached_hosted_forge = state, self.forge_provider.open_forge(self.run_id)
        return self._cached_hosted_forge[1]

    @property
    def forge_provider(self) -> ForgeProvider:
        """The provider of the run's forge, which must be a hosted one."""
        return self.run_repository.get_forge_provider(self.state.start_event.forge)

    @cached_property
    def lease_owner(self) -> str:
        """This engine's name in leases. A lock or a concurrency group serializes engines with the same name."""
        if not self.branches.is_shared:
            return "local"
        if self.is_in_actions:
            return "actions"
        return compute_clone_lease_owner(self.store.repo)

    def read_second_clock(self, is_upper_bound: bool = True) -> ev.ClockReading | None:
        """Return the forge's time or else the uptime, or None if no gate approves automatically."""
        if not any(gate.on_timeout == "approve" for gate in self.state.workflow.gates.values()):
            return None
        if server_time := self.forge.estimate_server_time(is_upper_bound):
            return ev.ClockReading(server_time=server_time)
        uptime = self.clock.read_uptime()
        return ev.ClockReading(boot_id=uptime.boot_id, uptime_seconds=uptime.seconds) if uptime else None

    def find_foreign_lease(self) -> ev.Lease | None:
        """Return an unexpired lease of another engine, or None."""
        return find_foreign_lease(self.state, self.lease_owner, self.clock.now()) if self.branches.is_shared else None
