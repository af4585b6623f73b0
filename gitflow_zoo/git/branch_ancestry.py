"""Merge bases of one growing branch with many short side branches, at a cost that does not grow with the branch."""

import contextlib

from gitflow_zoo.git.objects import ObjectDatabase
from gitflow_zoo.git.repository import GitError

MAX_WALK_LENGTH = 64
"""The number of commits to read in this process before git is asked instead."""


class BranchAncestry:
    """Caches the commits that a branch has gained since `root`. `git merge-base` would walk them for each query."""

    def __init__(self, objects: ObjectDatabase, root: str) -> None:
        self._objects, self._root = objects, root
        self._tip: str | None = None
        self._ancestors: set[str] = set()
        """`_tip` and its ancestors, except the proper ancestors of `root`."""

    def find_merge_base(self, tip: str, side_tip: str) -> str | None:
        """Return the merge base of `side_tip` and `tip`, the branch's current commit."""
        with contextlib.suppress(GitError):
            side_commits = self._list_linear_history(side_tip)
            if tip in side_commits:
                return tip
            if not self._extend_ancestors(tip):
                self._load_ancestors(tip)
            if merge_base := next((commit for commit in side_commits if commit in self._ancestors), None):
                return merge_base
        return self._objects.find_merge_base(tip, side_tip)

    def _list_linear_history(self, commit: str) -> list[str]:
        """Return `commit` and its ancestors, newest first, up to the first merge commit or `root`."""
        commits = [commit]
        while commits[-1] != self._root and len(commits) < MAX_WALK_LENGTH:
            if len(parents := self._objects.read_commit(commits[-1]).parents) != 1:
                break
            commits += parents
        return commits

    def _extend_ancestors(self, tip: str) -> bool:
        """Add the commits from `_tip` to `tip`. Return False if `tip` is not one of its near descendants."""
        if self._tip is None:
            return False
        new_commits, known_commits, pending_commits = set[str](), set[str](), [tip]
        while pending_commits:
            if (commit := pending_commits.pop()) in self._ancestors:
                known_commits.add(commit)
            elif commit not in new_commits:
                parents = self._objects.read_commit(commit).parents
                if not parents or len(new_commits) == MAX_WALK_LENGTH:
                    return False
                new_commits.add(commit)
                pending_commits += parents
        if self._tip not in known_commits:
            return False
        self._tip = tip
        self._ancestors |= new_commits
        return True

    def _load_ancestors(self, tip: str) -> None:
        commits = self._objects.repo.run_git("rev-list", tip, "--not", f"{self._root}^@").split()
        self._tip, self._ancestors = tip, set(commits)
