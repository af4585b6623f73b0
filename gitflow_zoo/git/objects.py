"""Read and write Git objects without starting a process for each one."""

import contextlib
import errno
import hashlib
import os
import subprocess
import threading
from collections import deque
from collections.abc import Iterable, Sequence
from functools import cached_property, partial

from msgspec import Struct

from gitflow_zoo.clock import Clock
from gitflow_zoo.git.loose_files import fsync_paths, write_loose_file
from gitflow_zoo.git.object_cache import DeferredTrees, RecentObjects
from gitflow_zoo.git.prune_detector import PruneDetector
from gitflow_zoo.git.repository import ENGINE_EMAIL, ENGINE_NAME, GitError, GitRepository
from gitflow_zoo.log import DebugLogger

_logger = DebugLogger(__name__)


class Commit(Struct, frozen=True):
    """The parsed fields of a commit object."""

    tree: str
    parents: list[str]
    committer_email: str
    commit_timestamp: int
    message: bytes


class ObjectDatabase:
    """Thread-safe access to a repository's objects: reads use `git cat-file`, and writes create loose objects."""

    def __init__(self, repo: GitRepository, clock: Clock) -> None:
        self.repo = repo
        self._clock = clock
        self._objects_directory = str(repo.common_dir / "objects")
        self._reader_processes: dict[str, subprocess.Popen[bytes]] = {}
        self._lock = threading.Lock()
        self._unsynced_paths: deque[str] = deque()
        self._size_cache: dict[str, int] = {}
        self._recent_objects = RecentObjects()
        self._deferred_trees = DeferredTrees(partial(self.write_object, "tree"))
        self.prune_detector = PruneDetector(self._objects_directory)
        self._commit_cache: dict[str, Commit] = {}
        self.unwritten_objects: dict[str, tuple[str, bytes]] = {}
        """Type and content of the objects that did not fit on the disk. This class can read them, but git cannot."""

    def close(self) -> None:
        """Stop the `git cat-file` processes. The next read starts a new one."""
        with self._lock:
            while self._reader_processes:
                self._reader_processes.popitem()[1].communicate()

    def finish_writing(self) -> None:
        """Restore the objects that a prune has deleted since the last flush, and stop watching for prunes.

        A prune that listed the refs before their last update deletes objects that are reachable by now.
        """
        if self.prune_detector.is_watching:
            with contextlib.suppress(OSError):
                self._restore_pruned_objects()
            self.prune_detector.remove_sentinels()

    def _ensure_reader_process(self, mode: str = "--batch") -> subprocess.Popen[bytes]:
        """Return the `git cat-file` process for `mode`, starting it if necessary."""
        if process := self._reader_processes.get(mode):
            return process
        return self._reader_processes.setdefault(mode, self.repo.spawn_git("cat-file", mode))

    def resolve_commit(self, revision: str) -> str | None:
        """Return the id of the commit that `revision` names, or None if there is no such commit."""
        result = self._query_object("--batch", f"{revision}^{{commit}}")
        return result[0] if result else None

    def read_object(self, oid: str) -> bytes:
        return self._recent_objects.get_content(oid) or self._require_object("--batch", oid)[2]

    def get_object_size(self, oid: str) -> int:
        return self._size_cache[oid] if oid in self._size_cache else self._require_object("--batch-check", oid)[1]

    def has_object(self, oid: str) -> bool:
        return self._query_object("--batch-check", oid) is not None

    def fetch_missing_objects(self, tree: str) -> None:
        """In a partial clone, fetch the missing objects of `tree`.

        A repository that uses this one as an alternate cannot fetch them on demand.
        """
        if not self._promisor_remote:
            return
        config_options = ("-c", "fetch.negotiationAlgorithm=noop")
        fetch_args = (*config_options, "fetch", "-q", "--stdin", "--filter=blob:none", "--no-tags")
        # Repeat, because the missing entries of a missing subtree are listed only after that subtree is fetched.
        list_args, requested = ("rev-list", "--objects", "--quiet", "--missing=print", tree), ""
        while (missing := self.repo.run_git(*list_args)) and missing != requested:
            requested = missing
            missing_oids = missing.replace("?", "").encode() + b"\n"
            self.repo.run_git(
                *fetch_args,
                "--no-write-fetch-head",
                "--no-recurse-submodules",
                self._promisor_remote,
                stdin=missing_oids,
            )

    @cached_property
    def _promisor_remote(self) -> str | None:
        config = self.repo.config
        keys = (key for key, value in config.items() if key.endswith(".promisor") and value == "true")
        remotes = (key.removeprefix("remote.").removesuffix(".promisor") for key in keys)
        return config.get("extensions.partialclone") or next(remotes, None)

    def read_commit(self, oid: str) -> Commit:
        if oid not in self._commit_cache:
            self._commit_cache[oid] = parse_commit(self.read_object(oid))
        return self._commit_cache[oid]

    def write_object(self, object_type: str, data: bytes) -> str:
        """Store `data` as a loose object and return its id. If the disk is full, keep it in `unwritten_objects`.

        The object survives a killed process after `flush_unwritten_objects`, and a power failure after `fsync_objects`.
        """
        encoded_object = _encode_object(object_type, data)
        oid = _compute_oid(encoded_object)
        self._size_cache[oid] = len(data)
        self._recent_objects.add_object(oid, object_type, data)
        if not self.prune_detector.is_watching:
            self.prune_detector.poll_sentinels()
        try:
            self._write_loose_object(oid, encoded_object)
        except OSError as error:
            if not is_disk_full_error(error):
                raise
            self.unwritten_objects[oid] = object_type, data
        return oid

    def defer_tree(self, data: bytes, subtree_oids: Iterable[str]) -> str:
        """Store the tree `data` in memory and return its id. Git can read it only after `persist_trees`."""
        oid = _compute_oid(_encode_object("tree", data))
        self._deferred_trees.add_tree(oid, data, subtree_oids)
        return oid

    def persist_trees(self, oids: Iterable[str]) -> None:
        """Write the deferred trees among `oids`, and their subtrees, as `write_object` does."""
        for oid in oids:
            self._deferred_trees.persist_tree(oid)

    def restore_recent_objects(self) -> None:
        """Write the recently written objects again if their files are missing."""
        for object_type, data in self._recent_objects.list_objects():
            self.write_object(object_type, data)

    def _restore_pruned_objects(self) -> None:
        if self.prune_detector.poll_sentinels():
            self.restore_recent_objects()

    def flush_unwritten_objects(self) -> None:
        """Write `unwritten_objects` and any pruned objects to disk, or raise `OSError` if the disk is still full.

        No ref may be updated until this has returned.
        """
        self._restore_pruned_objects()
        for oid, (object_type, data) in list(self.unwritten_objects.items()):
            self._write_loose_object(oid, _encode_object(object_type, data))
            del self.unwritten_objects[oid]

    def _write_loose_object(self, oid: str, encoded_object: bytes) -> None:
        if write_loose_file(path := f"{self._objects_directory}/{oid[:2]}/{oid[2:]}", encoded_object):
            self._unsynced_paths.append(path)

    def write_commit(self, tree: str, parents: Sequence[str], message: bytes, author: str | None = None) -> str:
        """Write a commit and return its id. Its author and committer are `author`, or the engine by default."""
        self.persist_trees([tree])
        name = "".join(character for character in author or "" if character not in "<>\n\0")
        identity = f"{name} <{name}>" if name else f"{ENGINE_NAME} <{ENGINE_EMAIL}>"
        signature = f"{identity} {int(self._clock.now().timestamp())} +0000"
        lines = [f"tree {tree}", *(f"parent {parent}" for parent in dict.fromkeys(parents)), f"author {signature}"]
        return self.write_object("commit", "\n".join([*lines, f"committer {signature}", "", ""]).encode() + message)

    def fsync_objects(self) -> None:
        """Make every object written so far durable."""
        self.flush_unwritten_objects()
        paths = [self._unsynced_paths.popleft() for _ in range(len(self._unsynced_paths))]
        with _logger.log_duration("fsync of %d objects", len(paths)):
            fsync_paths([*paths, *{os.path.dirname(path) for path in paths}])

    def is_ancestor(self, ancestor: str, descendant: str) -> bool:
        return self.find_merge_base(ancestor, descendant) == ancestor

    def find_merge_base(self, first_commit: str, second_commit: str) -> str | None:
        if self._is_recent_ancestor(first_commit, second_commit):
            return first_commit
        if self._is_recent_ancestor(second_commit, first_commit):
            return second_commit
        return self.repo.run_git("merge-base", first_commit, second_commit, allowed_exit_codes=(0, 1)) or None

    def _is_recent_ancestor(self, ancestor: str, descendant: str) -> bool:
        """Return True if `ancestor` is among the nearest ancestors of `descendant`.

        This is nearly always the case, and saves running `git merge-base`.
        """
        queue = deque([descendant])
        with contextlib.suppress(GitError):
            for _ in range(12):
                if not queue or ancestor in queue:
                    break
                queue.extend(self.read_commit(queue.popleft()).parents)
        return ancestor in queue

    def _require_object(self, mode: str, oid: str) -> tuple[str, int, bytes]:
        if result := self._query_object(mode, oid):
            return result
        raise GitError(
            f"Object {oid} is missing from this repository. "
            "If it is shallow: `git fetch --unshallow`. If `git prune` has just run: `zoo sync`."
        )

    def _query_object(self, mode: str, revision: str) -> tuple[str, int, bytes] | None:
        """Return the id, size and content of `revision`, or None if it does not exist.

        The content is read from git only if `mode` is `--batch`.
        """
        if "\n" in revision:
            return None
        if deferred_tree := self._deferred_trees.get_content(revision):
            return revision, len(deferred_tree), deferred_tree
        if unwritten := self.unwritten_objects.get(revision):
            return revision, len(unwritten[1]), unwritten[1]
        with self._lock:
            reader = self._ensure_reader_process(mode)
            assert reader.stdin and reader.stdout
            reader.stdin.write(os.fsencode(revision) + b"\n")
            reader.stdin.flush()
            header = reader.stdout.readline().split()
            if not header:
                stderr = self._reader_processes.pop(mode).communicate()[1].decode(errors="replace").strip()
                raise GitError(f"git could not read {revision}: {stderr}")
            if not header[-1].isdigit():
                return None
            size, data = int(header[-1]), b""
            if mode == "--batch":
                data = reader.stdout.read(size)
                reader.stdout.read(1)
            return header[0].decode(), size, data


def is_disk_full_error(error: Exception) -> bool:
    """Return True if `error`, from Python or from git, reports a full disk, a quota or a file size limit."""
    return any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG))


def _encode_header(object_type: str, size: int) -> bytes:
    return b"%s %d\0" % (object_type.encode(), size)


def _encode_object(object_type: str, data: bytes) -> bytes:
    return _encode_header(object_type, len(data)) + data


def _compute_oid(encoded_object: bytes) -> str:
    return hashlib.sha1(encoded_object, usedforsecurity=False).hexdigest()


def compute_blob_id(path: str) -> str:
    """Return the blob id of the content of the file at `path`, without storing it."""
    with open(path, "rb", buffering=0) as file:
        digest = hashlib.sha1(_encode_header("blob", os.fstat(file.fileno()).st_size), usedforsecurity=False)
        while chunk := file.read(1 << 16):
            digest.update(chunk)
    return digest.hexdigest()


def parse_commit(data: bytes) -> Commit:
    header, _, message = data.partition(b"\n\n")
    fields = [line.partition(" ")[::2] for line in header.decode(errors="replace").split("\n")]
    email, _, date = dict(fields).get("committer", "").partition("<")[2].partition(">")
    seconds = next(iter(date.split()), "")
    parents = [value for name, value in fields if name == "parent"]
    return Commit(fields[0][1], parents, email, int(seconds) if seconds.isdigit() else 0, message)
