"""Finds the merges of gate branches into a run's main branch, using only Git."""

from collections.abc import Mapping

from gitflow_zoo.core.branch_names import get_main_branch
from gitflow_zoo.core.state.run_state import GateReview, State
from gitflow_zoo.core.values import find_covering_path, flatten_artifacts
from gitflow_zoo.git.store import GitStore

MAX_GATE_COMMIT_COUNT = 1000
"""The maximum number of commits on a gate's branch to search for the merged commit."""


class GateMergeFinder:
    """Searches the commits of the run's main branch after `state.main_head`. `tips` maps branch names to commits."""

    def __init__(self, store: GitStore, tips: Mapping[str, str], state: State) -> None:
        self._objects, self._trees, self._tips, self._main_head = store.objects, store.trees, tips, state.main_head
        self.new_commits: list[str] = []
        """Newest first, along first parents, so that a merge as part of another gate's branch does not count."""
        main_tip = tips.get(get_main_branch(state.run))
        if state.gates and main_tip and not store.objects.is_ancestor(main_tip, state.main_head):
            self.new_commits = store.repo.run_git("rev-list", "--first-parent", main_tip, f"^{state.main_head}").split()

    def find_merge(self, review: GateReview) -> tuple[str, str, str] | None:
        """Search `new_commits` for a merge of `review`, and return None if there is none.

        Return the gate's merged commit, the resulting commit on the main branch, and the merge method: "forward" for a
        fast-forward, or "commit" if the merge created a commit.
        """
        if not self.new_commits:
            return None
        gate_commits = self._list_gate_commits(review)
        for oid in self.new_commits:
            if oid in gate_commits:
                return oid, oid, "forward"
            merge_parents = self._objects.read_commit(oid).parents[1:]
            if gate_parents := [parent for parent in merge_parents if parent in gate_commits]:
                return gate_parents[0], oid, "commit"
        # A squash or rebase merge leaves no ancestry, so compare the content.
        trees, head = self._trees, gate_commits[0]
        paths = {path for submission in review.submissions.values() for path in flatten_artifacts(submission.outputs)}
        merge_base = self._objects.find_merge_base(self._main_head, head) or self._main_head
        changes = [
            (path, entry)
            for path, _, entry in trees.diff_entries(trees.get_commit_tree(merge_base), trees.get_commit_tree(head))
            if find_covering_path(path, paths)
        ]

        def has_changes(oid: str) -> bool:
            return all(trees.get_entry(trees.get_commit_tree(oid), path) == entry for path, entry in changes)

        # A commit can also inherit the content, from a refused merge that the engine has not undone on the branch yet.
        for oid in reversed(self.new_commits):
            if changes and has_changes(oid) and not any(map(has_changes, self._objects.read_commit(oid).parents[:1])):
                is_indirect_merge = self._objects.is_ancestor(review.first_commit, oid)
                return None if is_indirect_merge else (head, oid, "commit")
        return None

    def _list_gate_commits(self, review: GateReview) -> list[str]:
        """Return the commits of the gate's branch, newest first, or only its tip if `first_commit` is not found."""
        commits = [self._tips.get(review.branch, review.head)]
        while commits[-1] != review.first_commit:
            parents = self._objects.read_commit(commits[-1]).parents
            if not parents or len(commits) > MAX_GATE_COMMIT_COUNT or not self._objects.has_object(parents[0]):
                return commits[:1]
            commits.append(parents[0])
        return commits
