"""Read and update a run's branches on `origin`. The ledger push decides between concurrent engines."""

from collections.abc import Callable, Mapping

from gitflow_zoo.core.actions_names import DELIVERY_TOKEN_SECRET
from gitflow_zoo.core.branch_names import (
    get_ledger_branch,
    get_main_branch,
    get_result_branch,
    get_run_branch_glob,
    get_run_branch_prefix,
)
from gitflow_zoo.errors import ZooError
from gitflow_zoo.git.objects import ObjectDatabase
from gitflow_zoo.git.refs import TRACKING_PREFIX, RefUpdater
from gitflow_zoo.git.remote import (
    QUIET_FETCH_OPTIONS,
    REMOTE_RETRY_DELAYS_SECONDS,
    TRANSIENT_ERROR_PATTERN,
    OriginRemote,
)
from gitflow_zoo.git.repository import ENGINE_EMAIL
from gitflow_zoo.storage.run_branches import ConcurrentUpdateError
from gitflow_zoo.storage.shallow_history import has_complete_run_history
lazy from gitflow_zoo.git.push_refusal import PushFailedError, PushRefusal


class RemoteBranches:
    """The `RunBranches` implementation for a run that is stored on `origin`."""

    is_shared = True

    def __init__(
        self,
        objects: ObjectDatabase,
        refs: RefUpdater,
        origin: OriginRemote,
        run_id: str,
        set_success_status: Callable[[str], None],
        delivery_origin: OriginRemote | None,
    ) -> None:
        """`set_success_status` gives a commit the status that a ruleset on the run's main branch may require.

        `delivery_origin` has the token that starts the repository's CI, if there is one.
        """
        self._delivery_origin = delivery_origin
        self.objects = objects
        self.refs = refs
        self.origin = origin
        self.run = run_id
        self._set_success_status = set_success_status
        self._is_status_required = False
        self.tips: dict[str, str] = {}
        self.deferred_reasons: dict[str, str] = {}
        self._ledger_branch = get_ledger_branch(run_id)
        self._branch_pattern = get_run_branch_glob(run_id)
        self._backup_ref = f"refs/zoo/kept/{run_id}"
        self._base_ref = f"refs/zoo/bases/{run_id}"
        self._backup_commit = objects.resolve_commit(self._backup_ref)

    def fetch_tips(self) -> None:
        self.origin.fetch_branches(self._branch_pattern)
        self.read_cached_tips()

    fetch_tips_if_moved = fetch_tips

    def read_cached_tips(self) -> None:
        tracking_refs = self.objects.repo.list_refs(TRACKING_PREFIX + get_run_branch_prefix(self.run))
        previous_tips = self.tips
        self.tips = {ref.removeprefix(TRACKING_PREFIX): oid for ref, oid in tracking_refs.items()}
        ledger_tip = self.tips.get(self._ledger_branch) if self.tips != previous_tips else None
        if (
            ledger_tip
            and self.origin.has_unfetched_history
            and not has_complete_run_history(self.objects, ledger_tip, self.tips.values())
        ):
            # The new tips have incomplete history, so they must not be used if the fetch fails.
            self.tips = previous_tips
            self.origin.deepen_history(self._branch_pattern, unshallow=False)
            self.read_cached_tips()

    def fetch_history(self) -> None:
        if self.origin.has_unfetched_history:
            self.origin.deepen_history(self._branch_pattern, unshallow=True)
            # A running `git cat-file` keeps the shallow boundary that it read at startup.
            self.objects.close()

    def fetch_revision(self, revision: str) -> str | None:
        if commit := self.objects.resolve_commit(revision):
            return commit
        ref = "refs/zoo/fetched"
        succeeded, _ = self.origin.run_git("fetch", *QUIET_FETCH_OPTIONS, "--refmap=", "origin", f"+{revision}:{ref}")
        return self.objects.resolve_commit(ref) if succeeded else None

    def fetch_base_branch(self, branch: str) -> str | None:
        while self.origin.fetch_single_branch(branch, self._base_ref):
            tip = self.objects.resolve_commit(self._base_ref)
            assert tip
            # A run that is about to be created has no history to complete.
            if not (self.origin.has_unfetched_history and self._ledger_branch in self.tips):
                return tip
            # A running `git cat-file` keeps the shallow boundary that it read at startup.
            self.objects.close()
            if has_complete_run_history(self.objects, self.tips[self._ledger_branch], [*self.tips.values(), tip]):
                return tip
            self.origin.deepen_history(self._branch_pattern, unshallow=False)
        return None

    def get_unpushed_ledger_commit(self) -> str | None:
        self._backup_commit = self.objects.resolve_commit(self._backup_ref)
        return self._backup_commit

    def save_branches(
        self, ledger_commit: str, target_tips: Mapping[str, str], durable: bool, approved_commit: str | None = None
    ) -> None:
        # A run that is not on origin yet gets no backup ref, so that a failed first push leaves nothing behind.
        if (
            ledger_commit not in (self._backup_commit, self.tips.get(self._ledger_branch))
            and self._ledger_branch in self.tips
        ):
            self.refs.update_refs({self._backup_ref: (self._backup_commit, ledger_commit)})
            self._backup_commit = ledger_commit
        if not durable:
            return
        result_branch, approved_tips = get_result_branch(self.run), {}
        if self._delivery_origin and approved_commit and target_tips.get(result_branch) == approved_commit:
            approved_tips = {result_branch: approved_commit}
            target_tips = {branch: oid for branch, oid in target_tips.items() if branch != result_branch}
        previous_tips = dict(self.tips)
        is_first_push = self._ledger_branch not in previous_tips
        if self._is_status_required and get_main_branch(self.run) in target_tips:
            # Skip the combined push, which origin is known to reject.
            failure_reason: str | None = _STATUS_REQUIRED_REASON
        else:
            failure_reason = self._push_branches({self._ledger_branch: ledger_commit, **target_tips})
        if failure_reason and target_tips and not is_first_push:
            self._is_status_required |= _STATUS_REQUIRED_REASON in failure_reason.lower()
            unmoved_targets = {
                branch: oid for branch, oid in target_tips.items() if self.tips.get(branch) == previous_tips.get(branch)
            }
            # Push the ledger separately, so that a rejected branch cannot cause finished work to be lost.
            ledger_failure_reason = self._push_branches({self._ledger_branch: ledger_commit})
            failure_reason = ledger_failure_reason or self._push_with_status(unmoved_targets)
        if failure_reason and failure_reason != _BRANCH_MOVED_REASON:
            raise _build_push_error(failure_reason, self.run, is_first_push)
        if (reason := self._push_branches(approved_tips, self._delivery_origin)) and reason != _BRANCH_MOVED_REASON:
            refusal = PushRefusal(reason)
            raise PushFailedError(
                refusal,
                f"Then run `zoo sync {self.run}`.",
                _DELIVERY_TOKEN_REMEDY * (not refusal.is_rejected_by_origin),
            )

    def try_advance_branch(self, branch: str, commit: str) -> bool:
        if (failure_reason := self._push_branches({branch: commit})) and failure_reason != _BRANCH_MOVED_REASON:
            raise PushFailedError(PushRefusal(failure_reason))
        return not failure_reason

    def try_push_to_pull_branch(self, branch: str, old_tip: str, commit: str, is_approved: bool) -> bool:
        """Fast-forward `branch`, which is no run's, from `old_tip` to its descendant `commit`.

        Return False if it has moved or was deleted. Only if `is_approved` is the token used that starts CI.
        """
        origin = self._delivery_origin if is_approved and self._delivery_origin else self.origin
        for delay in (*REMOTE_RETRY_DELAYS_SECONDS, None):
            # The lease keeps the push from recreating a deleted branch, or undoing a force-push to an older commit.
            succeeded, output = origin.push_branches({branch: (old_tip, commit)})
            if succeeded or (tip := self.fetch_base_branch(branch)) != old_tip:
                return succeeded or tip == commit
            if delay is None or not TRANSIENT_ERROR_PATTERN.search(output):
                break
            self.origin.clock.sleep(delay)
        refusal = PushRefusal(output)
        remedy = _DELIVERY_TOKEN_REMEDY * (origin is not self.origin and not refusal.is_rejected_by_origin)
        next_step = f"Then run `zoo sync {self.run}`, or merge {get_result_branch(self.run)} into {branch} yourself."
        # The engine responds to a `PushFailedError` by changing the run's own branches, which would not help here.
        raise ZooError(str(PushFailedError(refusal, next_step, remedy)))

    def delete_branches(self, branches: Mapping[str, str]) -> None:
        succeeded, output = self.origin.push_branches({branch: (oid, "") for branch, oid in branches.items()})
        if not succeeded:
            raise ZooError(f"origin refused to delete branches of run {self.run}: {output}")
        if self._ledger_branch in branches:
            private_refs = {ref: self.objects.resolve_commit(ref) for ref in (self._backup_ref, self._base_ref)}
            self.refs.delete_refs({ref: commit for ref, commit in private_refs.items() if commit})
        self.read_cached_tips()

    def _push_with_status(self, target_tips: Mapping[str, str]) -> str | None:
        """Push `target_tips`, first setting the success status on the main branch's commit if origin requires it.

        GitHub accepts a status only for a commit that it has. The preceding ledger push has uploaded this one.
        """
        main_branch = get_main_branch(self.run)
        commit = target_tips.get(main_branch)
        # On a gate's head, or on a user's commit that may become one, the status would enable the merge button.
        other_tips = {oid for branch, oid in (*self.tips.items(), *target_tips.items()) if branch != main_branch}
        if self._is_status_required and commit and commit not in other_tips and self._is_engine_commit(commit):
            self._set_success_status(commit)
        return self._push_branches(target_tips)

    def _is_engine_commit(self, commit: str) -> bool:
        return self.objects.read_commit(commit).committer_email == ENGINE_EMAIL

    def _push_branches(self, target_tips: Mapping[str, str], origin: OriginRemote | None = None) -> str | None:
        """Push `target_tips`. Return None if the branches now have those tips, or else the reason for the failure."""
        updates = {
            branch: (self.tips.get(branch), oid) for branch, oid in target_tips.items() if self.tips.get(branch) != oid
        }
        # `--force-with-lease` would let the push rewind a branch that has advanced since the new commit was created.
        non_fast_forward_branches = [
            branch
            for branch, (old_oid, new_oid) in updates.items()
            if old_oid and not self.objects.is_ancestor(old_oid, new_oid)
        ]
        if non_fast_forward_branches:
            return self._handle_concurrent_update(non_fast_forward_branches)
        for delay in (*REMOTE_RETRY_DELAYS_SECONDS, None) if updates else ():
            succeeded, output = (origin or self.origin).push_branches(updates)
            if succeeded:
                self.tips.update(target_tips)
                return None
            # The push may have succeeded even though its response was lost.
            self.fetch_tips()
            if all(self.tips.get(branch) == new_oid for branch, (_, new_oid) in updates.items()):
                return None
            moved_branches = [branch for branch, (old_oid, _) in updates.items() if self.tips.get(branch) != old_oid]
            if moved_branches:
                return self._handle_concurrent_update(moved_branches)
            if delay is None or not TRANSIENT_ERROR_PATTERN.search(output):
                return output
            self.origin.clock.sleep(delay)
        return None

    def _handle_concurrent_update(self, branches: list[str]) -> str:
        """Raise `ConcurrentUpdateError` if the ledger is among `branches`. Otherwise return the failure reason."""
        if self._ledger_branch in branches:
            raise ConcurrentUpdateError.for_run(self.run)
        return _BRANCH_MOVED_REASON


_DELIVERY_TOKEN_REMEDY = f"Check that {DELIVERY_TOKEN_SECRET}, or the App, may write this repository's contents."
_BRANCH_MOVED_REASON = "somebody has moved the branch"
_STATUS_REQUIRED_REASON = "required status check"


def _build_push_error(output: str, run_id: str, is_first_push: bool) -> PushFailedError:
    refusal, remedy = PushRefusal(output), ""
    if is_first_push and _STATUS_REQUIRED_REASON in output.lower():
        remedy = 'In the ruleset on zoo/*/main, turn on "Do not require status checks on creation".'
    elif is_first_push and refusal.workflow_path:
        remedy = "Start from the tip of the default branch, or with a token that may write workflows."
    return PushFailedError(
        refusal, "Nothing was started." if is_first_push else f"Then run `zoo sync {run_id}`.", remedy
    )
