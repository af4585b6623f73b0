"""Fetching the commits that an event names, and comparing them."""

import re

from gitflow_zoo.core.values import TreeEntry
from gitflow_zoo.git.refs import HEADS_PREFIX
from gitflow_zoo.git.remote import QUIET_FETCH_OPTIONS, OriginRemote
from gitflow_zoo.git.store import GitStore

_FETCHED_REF = "refs/zoo/fetched"


class CommitRangeReader:
    """Reads the branches of `origin` or, if that is None, those of `store`. It deepens a shallow clone as needed."""

    def __init__(self, store: GitStore, origin: OriginRemote | None) -> None:
        self._store, self._origin = store, origin
        self._fetched_branches: dict[str, None] = {}

    def fetch_branch_tip(self, branch: str) -> str | None:
        """Return the current tip of `branch`, or None if it does not exist."""
        objects = self._store.objects
        if self._origin is None:
            return objects.resolve_commit(HEADS_PREFIX + branch)
        if not self._origin.fetch_single_branch(branch, _FETCHED_REF):
            return None
        self._fetched_branches[branch] = None
        # A running `git cat-file` keeps the shallow boundary that it read at startup.
        objects.close()
        return objects.resolve_commit(_FETCHED_REF)

    def fetch_commit(self, commit: str) -> bool:
        """Return True if the full id `commit` is available. A forced push may have left it on no branch."""
        objects = self._store.objects
        if self._origin and not objects.resolve_commit(commit):
            depth_options = ["--depth=1"] * self._origin.has_unfetched_history
            self._origin.run_git("fetch", *QUIET_FETCH_OPTIONS, *depth_options, "--end-of-options", "origin", commit)
        return objects.resolve_commit(commit) is not None

    def find_merge_base(self, first_commit: str, second_commit: str) -> str | None:
        """Return the merge base of two commits of the fetched branches, or None if there is none."""
        while True:
            # Exit code 128 means that a commit is missing.
            merge_base = self._store.repo.run_git(
                "merge-base", "--end-of-options", first_commit, second_commit, allowed_exit_codes=(0, 1, 128)
            )
            if merge_base or not (self._origin and self._origin.has_unfetched_history and self._fetched_branches):
                return merge_base or None
            first_branch, *other_branches = self._fetched_branches
            self._origin.deepen_history(first_branch, unshallow=False)
            for branch in other_branches:
                self.fetch_branch_tip(branch)
            self._store.objects.close()

    def is_ancestor(self, ancestor: str, descendant: str) -> bool:
        return ancestor == descendant or self.find_merge_base(ancestor, descendant) == ancestor

    def list_changed_paths(self, old_commit: str | None, new_commit: str) -> tuple[str, ...]:
        """Return the files that differ between the commits: all of `new_commit` if `old_commit` is None."""
        output = self._diff_commits(old_commit, new_commit, "--name-only", "-z")
        return tuple(output.split("\0")[:-1])

    def list_file_versions(self, old_commit: str, new_commit: str) -> set[tuple[str, TreeEntry]]:
        """Return the path and entry of each version that a commit in the range wrote. A deletion's entry is empty."""
        run_git = self._store.repo.run_git
        commits = run_git("rev-list", "--end-of-options", f"{old_commit}..{new_commit}")
        options = ("--stdin", "--no-commit-id", "-r", "-m", "-z", "--no-renames")
        output = run_git("diff-tree", *options, stdin=f"{commits}\n".encode()) if commits else ""
        records = re.findall(r":\d+ (\d+) \w+ (\w+) (\w)\0([^\0]+)\0", output)
        return {(path, "" if status == "D" else f"{mode} {oid}") for mode, oid, status, path in records}

    def read_diff(self, old_commit: str | None, new_commit: str) -> str:
        diff = self._diff_commits(old_commit, new_commit, "--patch", "--find-renames")
        return diff and f"{diff}\n"

    def _diff_commits(self, old_commit: str | None, new_commit: str, *options: str) -> str:
        old_tree = old_commit or self._store.repo.run_git("hash-object", "-t", "tree", "--stdin")
        arguments = ("-c", "core.quotePath=false", "diff-tree", "-r", *options, old_tree, new_commit)
        return self._store.repo.run_git(*arguments).encode(errors="surrogateescape").decode(errors="replace")
