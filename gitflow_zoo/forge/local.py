"""Use the repository itself as a forge: commands come from the signal queue, and merges from the run's main branch."""

import os
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from functools import cached_property

from msgspec.structs import replace

from gitflow_zoo.core.branch_names import get_main_branch
from gitflow_zoo.core.events import ForgeItemLinked, GateApproved
from gitflow_zoo.core.posts import PostRecord, PostView
from gitflow_zoo.core.signals import Signal
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.forge.base import CommitComparator
from gitflow_zoo.forge.gate_merges import GateMergeFinder
from gitflow_zoo.git.refs import HEADS_PREFIX, TRACKING_PREFIX
from gitflow_zoo.git.repository import ENGINE_EMAIL
from gitflow_zoo.git.store import GitStore
from gitflow_zoo.storage.run_branches import LocalBranches, RunBranches
from gitflow_zoo.storage.signal_queue import SignalQueue
lazy from gitflow_zoo.core.forge_view import StopView, ViewRenderer
lazy from gitflow_zoo.git.merge import TreeMerger


class LocalForge:
    """The `Forge` implementation that needs only a Git repository. It publishes nothing."""

    web_url: str | None = None
    poll_interval_seconds = 0.25
    max_open_gate_count: int | None = None

    def __init__(self, store: GitStore, branches: RunBranches, run_id: str) -> None:
        self.store, self.objects, self.branches = store, store.objects, branches
        self.main_branch = get_main_branch(run_id)
        self.signal_queue = SignalQueue(store.trees, store.refs, run_id)

    def get_current_user(self) -> str:
        return self.store.repo.user_identity

    def estimate_server_time(self, is_upper_bound: bool) -> datetime | None:
        return None

    def read_signals(self, state: State) -> list[Signal]:
        signals = (*self.signal_queue.read_signals(), *self._iter_merge_signals(state))
        return [signal for signal in signals if signal.id not in state.consumed_signal_ids]

    def send_signal(self, state: State, signal: Signal) -> str:
        signal = replace(signal, id=f"command-{os.urandom(8).hex()}")
        self._enqueue_signal(state, signal)
        return signal.id

    def _enqueue_signal(self, state: State, signal: Signal) -> None:
        self.signal_queue.enqueue_signal(signal)

    def publish_view(self, state: State, render_view: ViewRenderer) -> list[ForgeItemLinked]:
        return []

    def publish_posts(
        self, state: State, views: Sequence[PostView], require_lease: Callable[[], None]
    ) -> list[PostRecord]:
        return [view.build_record("printed") for view in views]

    def publish_stop(self, state: State | None, view: StopView) -> bool:
        return False

    def block_stale_gates(self, state: State, render_view: ViewRenderer) -> None:
        pass

    def merge_delivery(self, state: State) -> str | None:
        delivery, trees = state.delivery, self.store.trees
        assert delivery
        if not (delivery.base_branch and (base_tip := self.branches.fetch_base_branch(delivery.base_branch))):
            return "the run has no base branch"
        commit = delivery.head
        if not self.objects.is_ancestor(base_tip, commit):
            if (merge := TreeMerger(trees).merge_commits(base_tip, commit)).conflicts:
                return f"it conflicts with {delivery.base_branch}"
            message = f"Merge branch '{delivery.branch}'\n".encode()
            commit = self.objects.write_commit(trees.ensure_tree_oid(merge.tree), [base_tip, commit], message)
        branches = LocalBranches(self.objects, self.store.refs, state.run)
        reason = branches.try_advance_base_branch(delivery.base_branch, base_tip, commit)
        return reason and f"{delivery.base_branch} cannot be updated: {reason}. Then run `zoo sync {state.run}`"

    def verify_approval(self, state: State, approval: GateApproved, has_same_outputs: CommitComparator) -> str | None:
        main_tip = self.branches.tips.get(self.main_branch)
        for voter, signal_id in approval.votes.items():
            if signal_id.startswith("merge-"):
                merge_commit = self.objects.resolve_commit(signal_id[-40:])
                if not (merge_commit and main_tip and self.objects.is_ancestor(merge_commit, main_tip)):
                    return f"{self.main_branch} does not contain the merge by {voter}"
                if (
                    signal_id.startswith("merge-commit-")
                    and self.objects.read_commit(merge_commit).committer_email != voter
                ):
                    return f"{voter} did not make the merge {merge_commit[:12]}"
            elif not (signal := self._signals_by_id.get(signal_id)) or (signal.kind, signal.by) != ("approve", voter):
                return f"{self.signal_queue.branch} contains no approval by {voter}"
            elif (review := state.reviews_by_branch.get(signal.branch or "")) is None or review.gate != approval.gate:
                return f"the approval by {voter} was for another gate"
            elif signal.head not in (None, state.voted_commits_by_signal.get(signal_id)):
                return f"the approval by {voter} was for another commit"
        return None

    @cached_property
    def _signals_by_id(self) -> dict[str, Signal]:
        signals = self.signal_queue.read_signals(HEADS_PREFIX) or self.signal_queue.read_signals(TRACKING_PREFIX)
        return {signal.id: signal for signal in signals}

    def _iter_merge_signals(self, state: State) -> Iterator[Signal]:
        """Yield a signal for each open gate that was merged into the run's main branch after `state.main_head`."""
        merge_finder = GateMergeFinder(self.store, self.branches.tips, state)
        for review in state.gates.values():
            if merge := merge_finder.find_merge(review):
                head, merge_commit, merge_method = merge
                commit = self.objects.read_commit(merge_commit)
                if merge_method == "forward":
                    merged_by, timestamp = self._find_fast_forward_author(merge_commit, merge_finder.new_commits)
                else:
                    merged_by, timestamp = commit.committer_email, commit.commit_timestamp
                yield Signal(
                    id=f"merge-{merge_method}-{review.first_commit[:12]}-{merge_commit}",
                    kind="merge",
                    by="" if merged_by == ENGINE_EMAIL else merged_by,
                    time=datetime.fromtimestamp(timestamp, UTC),
                    branch=review.branch,
                    head=head,
                    merge_commit=merge_commit,
                )

    def _find_fast_forward_author(self, merge_commit: str, new_commits: list[str]) -> tuple[str, int]:
        """Return the e-mail address of the user who fast-forwarded to `merge_commit`, and the timestamp.

        A fast-forward creates no commit, so only the reflog records this. Without a reflog entry, the address is empty.
        """
        containing_commits = new_commits[: new_commits.index(merge_commit) + 1]
        reflog = self.store.repo.run_git(
            "log", "-g", "--date=unix", "--format=%H %gd %ge", HEADS_PREFIX + self.main_branch, "--"
        )
        for oid, selector, email in (line.split(" ", 2) for line in reversed(reflog.splitlines())):
            if oid in containing_commits:
                return email, int(selector.rpartition("{")[2].rstrip("}"))
        return "", self.objects.read_commit(merge_commit).commit_timestamp
