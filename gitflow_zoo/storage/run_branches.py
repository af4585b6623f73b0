"""The interface to a run's branches, and its implementation for the local repository."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from gitflow_zoo.core.branch_names import get_ledger_branch, get_run_branch_prefix
from gitflow_zoo.errors import ZooError
from gitflow_zoo.git.objects import ObjectDatabase
from gitflow_zoo.git.refs import HEADS_PREFIX, TRACKING_PREFIX, RefUpdater
from gitflow_zoo.git.repository import run_git
lazy from gitflow_zoo.git.index_lock import lock_index_on_branch

MAX_RESOLVED_BRANCH_COUNT = 20
"""Resolving up to this many branches individually is no slower than listing them with `git for-each-ref`."""


class ConcurrentUpdateError(ZooError):
    """Another engine has updated the ledger branch."""

    @classmethod
    def for_run(cls, run_id: str) -> ConcurrentUpdateError:
        return cls(f"Another engine has changed run {run_id}. Try `zoo sync {run_id}`.")


class RunBranches(Protocol):
    """The branches of one run, in the local repository or on a remote."""

    tips: dict[str, str]
    """The commit id of each branch, as of the last fetch or update."""
    deferred_reasons: dict[str, str]
    """The reason, by branch, why a branch cannot be updated yet."""
    is_shared: bool
    """True if other machines work on the same branches."""

    def fetch_tips(self) -> None:
        """Update `tips` from the repository that stores the run."""

    def read_cached_tips(self) -> None:
        """Like `fetch_tips`, but contact the remote only for history that is required to read the run."""

    def fetch_history(self) -> None:
        """Fetch the full history of the run's base, if a shallow fetch omitted part of it."""

    def fetch_tips_if_moved(self) -> None:
        """Like `fetch_tips`, but possibly miss a new branch if no known branch has moved."""

    def fetch_revision(self, revision: str) -> str | None:
        """Return the commit that `revision` (an id, a branch or a tag) names, or None if there is none.

        If it is not available locally, fetch it from the repository that stores the run.
        """

    def fetch_base_branch(self, branch: str) -> str | None:
        """Return the tip of `branch` in the repository that stores the run, or None if there is no such branch.

        Its history is fetched at least back to the run's base.
        """

    def get_unpushed_ledger_commit(self) -> str | None:
        """Return the ledger commit that was backed up locally and may never have been pushed, if there is one."""

    def save_branches(
        self, ledger_commit: str, target_tips: Mapping[str, str], durable: bool, approved_commit: str | None = None
    ) -> None:
        """Fast-forward the ledger to `ledger_commit`, then the other branches to `target_tips`.

        Skip a branch that has moved since `tips` was read, but raise `ConcurrentUpdateError` if the ledger has. Only a
        `durable` save is fsynced or pushed. If the result moves to `approved_commit`, its push may start CI.
        """

    def try_advance_branch(self, branch: str, commit: str) -> bool:
        """Fast-forward `branch` to `commit`, as a user would. Return False if it has moved since `tips` was read."""

    def delete_branches(self, branches: Mapping[str, str]) -> None:
        """Delete `branches`, which maps each branch to its expected tip."""


class LocalBranches:
    """The `RunBranches` implementation for a run that is stored in the local repository."""

    is_shared = False

    def __init__(self, objects: ObjectDatabase, refs: RefUpdater, run_id: str) -> None:
        self.objects, self.refs, self.repo, self.run = objects, refs, objects.repo, run_id
        self.tips: dict[str, str] = {}
        self.deferred_reasons: dict[str, str] = {}

    def fetch_tips(self) -> None:
        branch_refs = self.repo.list_refs(HEADS_PREFIX + get_run_branch_prefix(self.run))
        self.tips = {ref.removeprefix(HEADS_PREFIX): oid for ref, oid in branch_refs.items()}

    read_cached_tips = fetch_tips

    def fetch_tips_if_moved(self) -> None:
        if len(self.tips) > MAX_RESOLVED_BRANCH_COUNT or any(
            self.objects.resolve_commit(HEADS_PREFIX + name) != tip for name, tip in self.tips.items()
        ):
            self.fetch_tips()

    def import_tracking_branches(self) -> None:
        """In a clone, create or fast-forward the run's local branches from its remote-tracking branches."""
        self.fetch_tips()
        tracking_refs = self.repo.list_refs(TRACKING_PREFIX + get_run_branch_prefix(self.run))
        remote_tips = {ref.removeprefix(TRACKING_PREFIX): oid for ref, oid in tracking_refs.items()}
        fast_forward_tips = {
            branch: oid
            for branch, oid in remote_tips.items()
            if self.objects.is_ancestor(self.tips.get(branch, oid), oid)
        }
        self._advance_branches(fast_forward_tips)

    def fetch_revision(self, revision: str) -> str | None:
        return self.objects.resolve_commit(revision)

    def fetch_base_branch(self, branch: str) -> str | None:
        return self.objects.resolve_commit(HEADS_PREFIX + branch)

    def fetch_history(self) -> None:
        pass

    def get_unpushed_ledger_commit(self) -> str | None:
        return None

    def save_branches(
        self, ledger_commit: str, target_tips: Mapping[str, str], durable: bool, approved_commit: str | None = None
    ) -> None:
        branch = get_ledger_branch(self.run)
        if durable:
            self.objects.fsync_objects()
        if ledger_commit != self.tips.get(branch) and not self._update_refs({branch: ledger_commit}):
            raise ConcurrentUpdateError.for_run(self.run)
        if durable:
            self.refs.fsync_ref(HEADS_PREFIX + branch)
        if target_tips:
            self._advance_branches(target_tips)

    def try_advance_branch(self, branch: str, commit: str) -> bool:
        self.objects.fsync_objects()
        self._advance_branches({branch: commit})
        if branch in self.deferred_reasons:
            raise ZooError(self.deferred_reasons[branch])
        return self.tips.get(branch) == commit

    def try_advance_base_branch(self, branch: str, old_tip: str, commit: str) -> str | None:
        """Fast-forward `branch`, which is no run's, from `old_tip` to `commit`. Return why that failed, if so."""
        self.objects.fsync_objects()
        if not self.repo.is_bare and branch in (checked_out := self._find_checked_out_branches(branch)):
            return self._fast_forward_worktree(checked_out[branch], branch, commit)
        return None if self.refs.update_refs({HEADS_PREFIX + branch: (old_tip, commit)}) else "it has just moved"

    def delete_branches(self, branches: Mapping[str, str]) -> None:
        checked_out = self._find_checked_out_branches()
        deletable_refs = {HEADS_PREFIX + branch: oid for branch, oid in branches.items() if branch not in checked_out}
        self.refs.delete_refs(deletable_refs)
        self.fetch_tips()

    def _update_refs(self, target_tips: Mapping[str, str]) -> bool:
        updates = {HEADS_PREFIX + branch: (self.tips.get(branch), oid) for branch, oid in target_tips.items()}
        succeeded = self.refs.update_refs(updates)
        if succeeded:
            self.tips.update(target_tips)
        return succeeded

    def _advance_branches(self, target_tips: Mapping[str, str]) -> None:
        checked_out = self._find_checked_out_branches() if any(branch in self.tips for branch in target_tips) else {}
        direct_updates = {branch: oid for branch, oid in target_tips.items() if branch not in checked_out}
        if direct_updates and not self._update_refs(direct_updates):
            for branch, oid in direct_updates.items():
                self._update_refs({branch: oid})
        for branch, oid in target_tips.items():
            self.deferred_reasons.pop(branch, None)
            if branch not in checked_out:
                continue
            if reason := self._fast_forward_worktree(checked_out[branch], branch, oid):
                self.deferred_reasons[branch] = (
                    f"{branch} cannot be updated yet: {reason}. Then run `zoo sync {self.run}`."
                )
            else:
                self.tips[branch] = oid

    def _find_checked_out_branches(self, branch: str | None = None) -> dict[str, Path | None]:
        """Map `branch`, or by default each branch of the run, to its worktree, or to None while it is being rebased."""
        prefix, common_dir = HEADS_PREFIX + (branch or get_run_branch_prefix(self.run)), self.repo.common_dir
        head_contents = b"".join(
            head_path.read_bytes() for head_path in (common_dir / "HEAD", *common_dir.glob("worktrees/*/HEAD"))
        )
        # With reftable, each HEAD file holds only the placeholder `refs/heads/.invalid`.
        may_be_checked_out = os.fsencode(prefix) in head_contents or b"/.invalid" in head_contents
        worktrees_by_ref = self.repo.list_refs(prefix, field_format="%(worktreepath)") if may_be_checked_out else {}
        worktrees_by_branch: dict[str, Path | None] = {
            ref.removeprefix(HEADS_PREFIX): Path(worktree) for ref, worktree in worktrees_by_ref.items() if worktree
        }
        for pattern in ("rebase-*/head-name", "worktrees/*/rebase-*/head-name"):
            worktrees_by_branch |= {
                path.read_text().strip().removeprefix(HEADS_PREFIX): None for path in common_dir.glob(pattern)
            }
        return worktrees_by_branch

    def _fast_forward_worktree(self, worktree: Path | None, branch: str, oid: str) -> str | None:
        """Fast-forward `branch` and the files in `worktree` to `oid`. Return None, or the reason for the failure.

        If only the ref were updated, the user's next commit would revert the engine's changes.
        """
        if worktree is None:
            return "it is being rebased; finish that"
        if not worktree.is_dir():
            return f"it is checked out in {worktree}, which no longer exists; run `git worktree prune`"
        git_options = ("-c", "core.hooksPath=/dev/null", "-c", "gc.auto=0", "-c", "merge.verifySignatures=false")
        try:
            if run_git(*git_options, "status", "--porcelain", "--untracked-files=no", cwd=worktree, env=self.repo.env):
                return f"it is checked out in {worktree} with uncommitted changes; commit or stash them"
            with lock_index_on_branch(HEADS_PREFIX + branch, worktree, self.repo.env) as env:
                run_git(*git_options, "merge", "--ff-only", "--no-overwrite-ignore", "-q", oid, cwd=worktree, env=env)
        except (ZooError, OSError) as error:
            first_line, *lines = str(error).splitlines()
            cause = " ".join([first_line, *(line.strip() for line in lines[:5] if line.startswith("\t"))])
            return f"it is checked out in {worktree}, where {cause}; fix that, or switch to another branch"
        return None
