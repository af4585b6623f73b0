"""Comparison of a run's branch tips with the heads that its ledger records."""

from collections.abc import Iterator

from gitflow_zoo.core.branch_names import get_main_branch
from gitflow_zoo.core.state.run_state import GateReview, State
from gitflow_zoo.git.objects import ObjectDatabase
from gitflow_zoo.git.repository import ENGINE_EMAIL
from gitflow_zoo.storage import ledger
from gitflow_zoo.storage.run_branches import RunBranches


class BranchTracker:
    """Finds the branches that are ahead of the ledger or behind it, as of the last fetch. It writes nothing."""

    def __init__(self, objects: ObjectDatabase, branches: RunBranches) -> None:
        self._objects, self.branches = objects, branches
        self._loaded_heads: dict[str, str] = {}

    def record_loaded_heads(self, state: State) -> None:
        """Store the heads in `state`, which has just been loaded, to tell them from those that this engine adds."""
        self._loaded_heads = dict(state.branch_heads)

    def find_external_commit(self, branch: str, recorded_head: str) -> str | None:
        """Return the tip of `branch` if it has commits that are not reachable from `recorded_head`."""
        tip = self.branches.tips.get(branch, recorded_head)
        return None if tip == recorded_head or self._objects.is_ancestor(tip, recorded_head) else tip

    def find_edited_reviews(self, state: State) -> list[GateReview]:
        """Return the open reviews whose branch has commits that are not recorded in the ledger."""
        return [review for review in state.gates.values() if self.find_external_commit(review.branch, review.head)]

    def iter_closed_branch_warnings(self, state: State) -> Iterator[str]:
        """Yield a warning for each earlier branch of a reopened gate that has new commits."""
        for review in state.reviews_by_branch.values():
            open_review = state.gates.get(review.gate, review)
            tip = open_review is not review and self.find_external_commit(review.branch, review.head)
            if tip and not self._objects.is_ancestor(tip, open_review.head):
                yield f"{review.branch} is closed, so its new commits are ignored. Use {open_review.branch}."

    def find_external_main_commit(self, state: State) -> str | None:
        return self.find_external_commit(get_main_branch(state.run), state.main_head)

    def detect_ledger_rewind(self, state: State) -> str | None:
        """Return a description of the evidence that the ledger was rewound, or None.

        The ledger is updated before the other branches, so it records every commit that the engine made on them.
        """
        tip = self.find_external_main_commit(state)
        if not tip:
            return None
        for oid in self._objects.repo.run_git("rev-list", "--first-parent", tip, f"^{state.main_head}").split():
            commit = self._objects.read_commit(oid)
            if commit.committer_email == ENGINE_EMAIL and ledger.parse_trailers(commit.message).get("Run") == state.run:
                return f"it was rewound to before commit {oid[:12]} of {get_main_branch(state.run)}"
        return None

    def find_lagging_branches(self, state: State) -> dict[str, str]:
        """Return the recorded head of each branch that must be fast-forwarded or created, by branch name."""
        heads = state.branch_heads | {review.branch: review.head for review in state.gates.values()}
        return {branch: head for branch, head in heads.items() if self._is_branch_lagging(state, branch, head)}

    def _is_branch_lagging(self, state: State, branch: str, head: str) -> bool:
        if tip := self.branches.tips.get(branch):
            return tip != head and self._objects.is_ancestor(tip, head)
        # Deleting the branch of a pull request is deliberate, so recreate it only if there is new work to deliver.
        if branch not in state.branch_heads:
            return branch not in state.forge_links
        delivery = state.delivery
        is_delivered = (
            state.terminal_status and delivery and (delivery.branch in state.forge_links or not delivery.is_unmerged)
        )
        return not is_delivered or head != self._loaded_heads.get(branch)
