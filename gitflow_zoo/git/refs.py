"""Update local refs atomically, with compare-and-swap semantics."""

import contextlib
import os
import subprocess
from collections.abc import Mapping

from gitflow_zoo.errors import Refused
from gitflow_zoo.git.connectivity import require_complete_commits
from gitflow_zoo.git.loose_files import fsync_paths
from gitflow_zoo.git.objects import ObjectDatabase
from gitflow_zoo.git.repository import GitError
from gitflow_zoo.log import DebugLogger

_logger = DebugLogger(__name__)


HEADS_PREFIX = "refs/heads/"
TRACKING_PREFIX = "refs/remotes/origin/"
NULL_OID = "0" * 40

RefUpdates = Mapping[str, tuple[str | None, str]]
"""Maps each ref to its expected current id (None if it must not exist) and its new id."""


class RefUpdater:
    """Runs ref transactions through one long-lived `git update-ref --stdin` process."""

    def __init__(self, objects: ObjectDatabase) -> None:
        self._objects, self.repo = objects, objects.repo
        self._updater_process: subprocess.Popen[bytes] | None = None

    def close(self) -> None:
        if self._updater_process:
            self._updater_process.communicate()
            self._updater_process = None

    def update_refs(self, updates: RefUpdates) -> bool:
        """Apply all of `updates` and return True, or apply none and return False if a ref has an unexpected id.

        Raise `PrunedObjectsError` instead of making a ref point to a commit with missing objects.
        """
        if commits := {new_oid for _, new_oid in updates.values()} - {NULL_OID}:
            require_complete_commits(self._objects, commits)
        while error_message := self._run_transaction(updates):
            if any(phrase in error_message for phrase in ("but expected", "already exists", "unable to resolve")):
                return False
            if "exists; cannot create" in error_message:
                raise Refused(
                    f"An existing branch conflicts with a branch of this run: {error_message}. "
                    "Rename it with `git branch -m`."
                )
            # Git has already waited one second for the lock, so a lock that remains was left by a killed process.
            stale_locks = [lock_path for ref in updates if (lock_path := self.repo.common_dir / f"{ref}.lock").exists()]
            if "File exists" not in error_message or not stale_locks:
                raise GitError(
                    f"git could not update a branch: {error_message}. "
                    "Check that the disk has free space and is writable."
                )
            for lock_path in stale_locks:
                lock_path.unlink(missing_ok=True)
        return True

    def fsync_ref(self, ref: str) -> None:
        """Make the current value of `ref` durable."""
        reftable_directory, ref_path = self.repo.common_dir / "reftable", self.repo.common_dir / ref
        if reftable_directory.is_dir():
            paths = [*reftable_directory.iterdir(), reftable_directory]
        else:
            paths = [ref_path, ref_path.parent]
        fsync_paths(list(map(str, paths)))

    def delete_refs(self, refs: Mapping[str, str]) -> None:
        """Delete all of `refs`, or none if one of them does not have the id that it is mapped to."""
        self.update_refs({ref: (oid, NULL_OID) for ref, oid in refs.items()})

    def _ensure_updater_process(self) -> subprocess.Popen[bytes]:
        config_options = ("-c", "core.filesRefLockTimeout=1000", "-c", "core.logAllRefUpdates=false")
        self._updater_process = self._updater_process or self.repo.spawn_git(*config_options, "update-ref", "--stdin")
        return self._updater_process

    def _run_transaction(self, updates: RefUpdates) -> str:
        """Apply `updates` in one transaction. Return git's error message, or an empty string on success."""
        updater = self._ensure_updater_process()
        assert updater.stdin and updater.stdout
        commands = "".join(
            f"update {ref} {new_oid} {old_oid or NULL_OID}\n" for ref, (old_oid, new_oid) in updates.items()
        )
        _logger.debug("git update-ref: %s", commands.rstrip().replace("\n", "; "))
        with contextlib.suppress(BrokenPipeError):
            updater.stdin.write(os.fsencode(f"start\n{commands}commit\n"))
            updater.stdin.flush()
        if updater.stdout.readline() and updater.stdout.readline():
            return ""
        self._updater_process = None
        return updater.communicate()[1].decode(errors="replace").strip().removeprefix("fatal: ") or "it was killed"
