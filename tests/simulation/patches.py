"""Patches that replace the threads, the workers and the network in a simulation.

The engine, the store, the forges and local git are real. Each of their writes goes through
`SimulationEnvironment.inject_fault`.
"""

import contextlib
import errno
import fnmatch
import json
import os
from datetime import UTC, datetime
from email.utils import format_datetime
from types import SimpleNamespace
from unittest.mock import patch

from gitflow_zoo.clock import Clock
from gitflow_zoo.engine import reconciler
from gitflow_zoo.engine.tasks import attempt
from gitflow_zoo.engine.tasks.worker_pool import WorkerPool
from gitflow_zoo.forge.hosted import client
from gitflow_zoo.git import objects, refs, remote
from gitflow_zoo.git.repository import GitRepository
from gitflow_zoo.storage.write_ahead_log import WriteAheadLog
from tests.fakes.github import routes
from tests.fakes.github.models import FakeGitHubError, RecordedRequest


class SimulatedClock:
    START_EPOCH_SECONDS = 1_800_000_000

    def __init__(self):
        self.elapsed_seconds = 0.0

    @property
    def epoch_seconds(self):
        return self.START_EPOCH_SECONDS + self.elapsed_seconds

    def now(self):
        return datetime.fromtimestamp(self.epoch_seconds, UTC)

    def sleep(self, seconds):
        self.elapsed_seconds += seconds


class EngineClock(Clock):
    """The simulated time as an engine sees it."""

    def __init__(self, environment):
        self._environment = environment

    def now(self):
        return self._environment.clock.now()

    def monotonic(self):
        return self._environment.clock.elapsed_seconds

    def sleep(self, seconds):
        self._environment.sleep(seconds)


@contextlib.contextmanager
def install_patches(environment):
    clock = environment.clock
    replacements = [
        # Waiting for the API only advances the time. Any other wait lets users and engines act.
        (client.HostedClient, "sleep_seconds", lambda _, seconds: clock.sleep(seconds)),
        (client, "Github", lambda **_: _build_github_client(environment)),
        (remote.OriginRemote, "run_git", _build_git_transport(environment)),
        (reconciler, "WorkerPool", _build_worker_pool_class(environment)),
        (attempt, "execute_job", environment.execute_job),
        (objects, "fsync_paths", lambda _: None),
        (WriteAheadLog, "fsync_log", lambda _: None),
        (GitRepository, "list_refs", _wrap_ref_listing(environment, GitRepository.list_refs)),
        (
            objects.ObjectDatabase,
            "_write_loose_object",
            _wrap_object_write(environment, objects.ObjectDatabase._write_loose_object),
        ),
        *(
            (WriteAheadLog, name, _wrap_log_write(environment, getattr(WriteAheadLog, name)))
            for name in ("append_batch", "delete_log")
        ),
        (objects.ObjectDatabase, "_query_object", _wrap_object_read(environment, objects.ObjectDatabase._query_object)),
        (refs.RefUpdater, "_run_transaction", _wrap_ref_transaction(environment, refs.RefUpdater._run_transaction)),
    ]
    with contextlib.ExitStack() as stack:
        for owner, name, replacement in replacements:
            stack.enter_context(patch.object(owner, name, replacement))
        yield


def _wrap_ref_listing(environment, original):
    def list_refs(self, *patterns, **options):
        """List refs from their files. A git process for each call would be a quarter of a schedule's cost."""
        if options or len(patterns) > 1 or not patterns[0].endswith("/"):
            return original(self, *patterns, **options)
        oids_by_name = environment.clones.get(self.root, environment.origin).list_refs(patterns[0][:-1])
        return {patterns[0] + name: oid for name, oid in oids_by_name.items()}

    return list_refs


def _wrap_object_read(environment, original):
    def query_object(self, mode, revision):
        """Read a loose object directly. On a loaded machine, that is faster than waiting for git's response."""
        if len(revision) == 40 and environment.origin.has_commit(revision):
            return revision, len(data := environment.origin.read_object(revision)), data
        return original(self, mode, revision)

    return query_object


def _wrap_object_write(environment, original):
    def write_object(self, oid, encoded_object):
        if not environment.origin.has_commit(oid):
            environment.checker.check_stored_object(encoded_object)
            with environment.inject_fault("object") as fault:
                if fault == "disk full":
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                original(self, oid, encoded_object)

    return write_object


def _wrap_log_write(environment, original):
    def write_log(*args):
        with environment.inject_fault("log write"):
            original(*args)

    return write_log


def _wrap_ref_transaction(environment, original):
    def run_transaction(self, updates):
        with environment.inject_fault("ref") as fault:
            if fault == "disk full":
                return f"couldn't write a lock: {os.strerror(errno.ENOSPC)}"
            # Git updates the refs of a transaction one at a time, so a crash can leave it partially applied.
            updates = dict(list(updates.items())[:1]) if fault == "torn write" else updates
            if not (error_message := original(self, updates)):
                for ref, (old_oid, new_oid) in updates.items():
                    if ref.startswith("refs/heads/"):
                        branch = ref.removeprefix("refs/heads/")
                        environment.record_branch_update(branch, old_oid, new_oid.strip("0") and new_oid)
            return error_message

    return run_transaction


def _build_worker_pool_class(environment):
    class SequentialWorkerPool(WorkerPool):
        """Run attempts on the engine's thread, in an order that the seed determines."""

        def __init__(self, *args):
            super().__init__(*args)
            self.launched_attempts = []

        def prepare_pending_attempts(self):
            pass

        def launch_pending_attempts(self):
            for attempt_id, on_result in self.pending_attempts.items():
                environment.record_task_launch(attempt_id)
                self.launched_attempts.append((attempt_id, self.active_attempts[attempt_id], on_result))
                self.running_attempt_count += 1
            self.pending_attempts.clear()

        def cancel_attempt(self, attempt_id):
            environment.record_task_end(attempt_id)
            super().cancel_attempt(attempt_id)

        def process_callbacks(self, timeout_seconds):
            if self.launched_attempts and environment.rng.random() < 0.85:
                index = environment.rng.randrange(len(self.launched_attempts))
                attempt_id, launched_attempt, on_result = self.launched_attempts.pop(index)
                self._run_attempt(attempt_id, launched_attempt, on_result)
                if self.active_attempts.get(attempt_id) is launched_attempt:
                    environment.record_task_end(attempt_id)
                environment.clock.sleep(environment.rng.choice([0.01, 0.01, 0.01, max(timeout_seconds, 0)]))
            else:
                environment.clock.sleep(max(timeout_seconds, 0.001))
                with environment.inject_fault("wait"):
                    pass
            super().process_callbacks(0)

    return SequentialWorkerPool


def _build_github_client(environment):
    return SimpleNamespace(requester=SimpleNamespace(requestJson=_build_api_transport(environment)))


def _build_api_transport(environment):
    def send_request(method, url, query, headers, body):
        github = environment.github
        request_user = next(user for user in github.users.values() if headers["Authorization"].endswith(user.token))
        query_strings = {name: str(value) for name, value in query.items()}
        request = RecordedRequest(method=method, path=url, query=query_strings, body=body, headers=headers)
        with environment.inject_fault("read" if method == "GET" else "api") as fault:
            status, response_body = 502, None
            if fault != "rejected":
                posted_text = "\n".join(map(str, body.values())) if body and environment.engines else ""
                environment.checker.check_posted_text(posted_text)
                try:
                    github.process_pushes()
                    status, response_body = routes.dispatch_request(github, request_user, request)
                except FakeGitHubError as error:
                    status, response_body = error.status, error.body
                if method != "GET":
                    environment.record_api_write()
            if fault == "response lost":
                raise ConnectionAbortedError
        return status, {"date": format_datetime(github.get_time(), usegmt=True)}, json.dumps(response_body)

    return send_request


def _build_git_transport(environment):
    def run_git(self, command, *args):
        clone = environment.clones[self.repo.root]
        with environment.inject_fault("push" if command == "push" else "read") as fault:
            if fault == "rejected":
                return False, environment.rng.choice(["error: 502", "error: 403"])
            if command == "ls-remote":
                heads = environment.origin.read_branch_heads()
                ref_lines = (f"{oid}\trefs/heads/{branch}" for branch, oid in heads.items())
                return True, "\n".join(fnmatch.filter(ref_lines, f"*\t{args[-1]}"))
            if command == "fetch" and "--refmap=" in args:
                source_ref, _, destination_ref = args[-1].removeprefix("+").partition(":")
                if not (head := environment.origin.read_branch_heads().get(source_ref.removeprefix("refs/heads/"))):
                    return False, f"fatal: couldn't find remote ref {source_ref}"
                clone.set_ref(destination_ref, head)
            elif command == "fetch":
                pattern = args[-1].partition(":")[0].removeprefix("+refs/heads/")
                remote_heads = environment.origin.read_branch_heads()
                tracking_heads = clone.list_refs("refs/remotes/origin")
                for branch in fnmatch.filter(remote_heads | tracking_heads, pattern):
                    if remote_heads.get(branch) != tracking_heads.get(branch):
                        clone.set_ref(f"refs/remotes/origin/{branch}", remote_heads.get(branch))
                        if environment.engines and branch.endswith("/ledger"):
                            environment.engines[-1].has_stale_ledger = False
            elif command == "push" and not _simulate_push(environment, clone, args):
                return False, "stale info"
            return (False, "the remote end hung up") if fault == "response lost" else (True, "")

    return run_git


def _simulate_push(environment, clone, args):
    origin, heads = environment.origin, environment.origin.read_branch_heads()
    leases = dict(arg.partition("refs/heads/")[2].split(":") for arg in args if arg.startswith("--force-with-lease"))
    if any(heads.get(branch, "") != expected_oid for branch, expected_oid in leases.items()):
        return False
    for new_oid, branch in (arg.split(":refs/heads/") for arg in args[args.index("origin") + 1 :]):
        origin.set_ref(f"refs/heads/{branch}", new_oid)
        clone.set_ref(f"refs/remotes/origin/{branch}", new_oid)
        environment.record_branch_update(branch, heads.get(branch), new_oid)
    origin.pusher_logins.append(environment.github.bot.login)
    environment.github.process_pushes()
    return True
