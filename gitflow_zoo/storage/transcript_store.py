"""Stores transcripts on branches of their own, which no fetch of a run includes.

Each repository that runs attempts appends to its own branch, with one commit for each transcript. A writer therefore
never has to fetch earlier transcripts, and never races with another writer. The ledger names those commits, so each is
a root commit that is merged into the branch: one that `origin` refuses can be left out without changing the others.
"""

import os
from collections.abc import Mapping

from gitflow_zoo.core.branch_names import TRANSCRIPT_BRANCH_PREFIX
from gitflow_zoo.errors import ZooError
from gitflow_zoo.git.refs import HEADS_PREFIX, TRACKING_PREFIX
from gitflow_zoo.git.store import GitStore
lazy from gitflow_zoo.git.push_refusal import PushRefusal
lazy from gitflow_zoo.git.remote import REMOTE_RETRY_DELAYS_SECONDS, TRANSIENT_ERROR_PATTERN, OriginRemote
lazy from gitflow_zoo.storage.refused_content import RefusedContent


class TranscriptStore:
    """The transcript branches of one run. `origin` is None if the run is stored in the local repository."""

    def __init__(self, store: GitStore, run_id: str, origin: OriginRemote | None) -> None:
        self._store, self._origin = store, origin
        self._branch_prefix = f"{TRANSCRIPT_BRANCH_PREFIX}{run_id}/"
        self._ref_prefix = "refs/" if origin else HEADS_PREFIX
        """A run on `origin` has no local branches, so its transcripts are under `refs/zoo/`."""
        self._own_tip: tuple[str, str] | None = None

    def append_files(self, files: Mapping[str, bytes], subject: str) -> str:
        """Commit `files` to this repository's branch, and return the commit id. Requires the run's lock."""
        trees = self._store.trees
        new_branch = self._branch_prefix + os.urandom(4).hex()
        branch, parent = self._own_tip or next(iter(self._list_local_tips().items()), (new_branch, None))
        tree = trees.edit_tree("", {path: trees.write_blob(content) for path, content in files.items()})
        message = f"{subject}\n".encode()
        commit = trees.objects.write_commit(trees.ensure_tree_oid(tree), [], message)
        tip = self._attach_commit(parent, commit)
        trees.objects.fsync_objects()
        self._own_tip = None
        if not self._store.refs.update_refs({self._ref_prefix + branch: (parent, tip)}):
            raise ZooError(f"{branch} has just been changed")
        self._own_tip = branch, tip
        return commit

    def push_new_commits(self) -> list[str]:
        """Push the commits that `origin` lacks. Raise `ZooError` if that fails; a later call tries again.

        Transcripts that push protection refuses are removed from the branch. Return a description of each finding.
        """
        findings: list[str] = []
        for branch, tip in self._list_local_tips().items() if self._origin else ():
            pushed_tip = self._store.objects.resolve_commit(TRACKING_PREFIX + branch)
            new_tip: str | None = tip
            while new_tip and new_tip != pushed_tip and (refusal := self._try_push(branch, pushed_tip, new_tip)):
                new_tip = self._remove_refused_transcripts(branch, pushed_tip, new_tip, refusal, findings)
        return findings

    def _try_push(self, branch: str, pushed_tip: str | None, tip: str) -> PushRefusal | None:
        assert self._origin
        delays = iter(REMOTE_RETRY_DELAYS_SECONDS)
        while not (result := self._origin.push_branches({branch: (pushed_tip, tip)}, use_lease=False))[0]:
            if (delay := next(delays, None)) is None or not TRANSIENT_ERROR_PATTERN.search(result[1]):
                return PushRefusal(result[1])
            self._origin.clock.sleep(delay)
        # Git updates the tracking ref only if the remote's refspec covers it.
        if self._store.objects.resolve_commit(TRACKING_PREFIX + branch) != tip:
            self._store.refs.update_refs({TRACKING_PREFIX + branch: (pushed_tip, tip)})
        return None

    def _remove_refused_transcripts(
        self, branch: str, pushed_tip: str | None, tip: str, refusal: PushRefusal, findings: list[str]
    ) -> str | None:
        """Rebuild the unpushed part of `branch` without them, extend `findings`, and return the branch's new tip."""
        trees, ref = self._store.trees, self._ref_prefix + branch
        content, new_tip, initial_count = RefusedContent(trees, refusal.secrets), pushed_tip, len(findings)
        revisions = [tip, f"^{pushed_tip}"] if pushed_tip else [tip]
        for commit in self._store.repo.run_git("rev-list", "--reverse", "--max-parents=0", *revisions).split():
            if finding := next(content.iter_findings(trees.get_commit_tree(commit)), None):
                findings.append(finding)
            else:
                new_tip = self._attach_commit(new_tip, commit)
        if len(findings) == initial_count:
            raise ZooError(f"origin refused the transcripts on {branch}: {refusal.format_cause()}")
        self._own_tip = None
        trees.objects.fsync_objects()
        if new_tip:
            self._store.refs.update_refs({ref: (tip, new_tip)})
        else:
            self._store.refs.delete_refs({ref: tip})
        return new_tip

    def _attach_commit(self, tip: str | None, commit: str) -> str:
        """Return a descendant of `tip` that also reaches the root commit `commit`, and has no files of its own."""
        trees = self._store.trees
        return (
            trees.objects.write_commit(trees.ensure_tree_oid(""), [tip, commit], b"Add a transcript\n")
            if tip
            else commit
        )

    @property
    def branch_pattern(self) -> str:
        return f"{self._branch_prefix}*"

    def delete_branches(self, dry_run: bool) -> list[str]:
        """Delete every transcript of the run, unless `dry_run` is true, and return the names of their branches."""
        local_tips = self._list_local_tips()
        remote_branches = self._origin.list_branches(self.branch_pattern) if self._origin else []
        if self._origin and remote_branches and not dry_run:
            succeeded, output = self._origin.push_branches(dict.fromkeys(remote_branches, (None, "")), use_lease=False)
            if not succeeded:
                raise ZooError(f"origin refused to delete {self.branch_pattern}: {output}")
        if local_tips and not dry_run:
            self._store.refs.delete_refs({self._ref_prefix + branch: tip for branch, tip in local_tips.items()})
        return remote_branches if self._origin else list(local_tips)

    def _list_local_tips(self) -> dict[str, str]:
        refs = self._store.repo.list_refs(self._ref_prefix + self._branch_prefix)
        return {ref.removeprefix(self._ref_prefix): oid for ref, oid in refs.items()}
