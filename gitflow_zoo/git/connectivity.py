"""Check that objects, and everything that they refer to, are in the repository."""

from collections.abc import Collection

from gitflow_zoo.errors import ZooError
from gitflow_zoo.git.objects import ObjectDatabase
from gitflow_zoo.git.repository import GitError


class PrunedObjectsError(ZooError):
    """A commit refers to objects that were pruned and cannot be restored, so no ref may point to it."""


def find_connectivity_error(objects: ObjectDatabase, oids: Collection[str]) -> str | None:
    """Return git's error if an object that is reachable from `oids`, and from no ref, is missing. Else return None."""
    if not oids:
        return None
    objects.persist_trees(oids)
    objects.flush_unwritten_objects()
    # `--ignore-missing` comes after `--stdin`, so that it applies only to broken refs.
    options = ("--objects", "--quiet", "--missing=allow-promisor", "--stdin", "--ignore-missing", "--not", "--all")
    try:
        objects.repo.run_git("rev-list", *options, stdin="".join(f"{oid}\n" for oid in oids).encode())
    except GitError as error:
        return str(error).splitlines()[-1]
    return None


def require_complete_commits(objects: ObjectDatabase, commits: Collection[str]) -> None:
    """Restore pruned objects, and raise `PrunedObjectsError` if `commits` still lack one.

    This runs git only in a process that has detected a prune.
    """
    objects.flush_unwritten_objects()
    if not (objects.prune_detector.has_detected_prune and find_connectivity_error(objects, commits)):
        return
    # A prune that is still running may have deleted the restored objects again.
    objects.restore_recent_objects()
    if error := find_connectivity_error(objects, commits):
        raise PrunedObjectsError(
            f"`git prune` or `git gc` deleted objects that zoo had not committed yet ({error}). "
            "No branch refers to them, so the repository is intact. Run `zoo sync` to redo the lost work."
        )
