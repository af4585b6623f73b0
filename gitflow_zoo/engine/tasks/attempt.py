"""One attempt at a task, on a worker thread: populate the workspace, run the job, collect and validate the outputs."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
lazy from concurrent import futures

from msgspec.structs import asdict, replace

from gitflow_zoo.clock import Clock
from gitflow_zoo.core.redaction import redact_secrets
from gitflow_zoo.core.transcripts import Transcript
from gitflow_zoo.core.values import MAX_FAILURE_OUTPUT_CHARS, ArtifactVersion, TreeEntry, Usage
from gitflow_zoo.engine.tasks.job_runner import execute_job
from gitflow_zoo.engine.tasks.launcher_registry import LauncherRegistry
from gitflow_zoo.engine.tasks.output_collector import CollectedOutputs, CollectionRequest, OutputCollector
from gitflow_zoo.errors import ZooError
from gitflow_zoo.execution.job import CancellationToken, Job, JobMonitor, JobOutcome
from gitflow_zoo.execution.local_launcher import WorkspaceLauncher
from gitflow_zoo.execution.process import STOPPED_OUTCOME
from gitflow_zoo.execution.sandbox.policy import SandboxPolicy
from gitflow_zoo.git.objects import is_disk_full_error
from gitflow_zoo.git.private_repository import ALTERNATES_PATH
from gitflow_zoo.log import DebugLogger
from gitflow_zoo.spec.model import SandboxLevel
from gitflow_zoo.storage.artifact_tree import ArtifactTree
from gitflow_zoo.workspace.base import GitHistoryFiles, Workspace
from gitflow_zoo.workspace.content_source import RemoteGitRunner
from gitflow_zoo.workspace.filesystem import has_symlink_ancestor
from gitflow_zoo.workspace.pool import WorkspacePool
lazy from gitflow_zoo.engine.tasks.preparation import PreparationRequest, PreparationStoppedError, Preparer
lazy from gitflow_zoo.engine.tasks.transcript_writer import build_transcript
lazy from gitflow_zoo.workspace.directory_cache import DirectoryCache
lazy from gitflow_zoo.workspace.history_store import HistoryStore
lazy from gitflow_zoo.workspace.history_trigger import build_trigger_config, provide_history_on_demand

_logger = DebugLogger(__name__)


class AttemptRequest(CollectionRequest, frozen=True, kw_only=True):
    """The immutable inputs of an attempt, so that its thread never reads the run's state."""

    create_job: Callable[[Workspace, WorkspaceLauncher, CancellationToken, JobMonitor], Job]
    prewarm_worker: Callable[[], None]
    sandbox: SandboxPolicy
    server_levels: dict[str, SandboxLevel]
    preparation: PreparationRequest | None
    requires_checkout: bool
    history: GitHistoryFiles
    fetch_history: Callable[[], GitHistoryFiles] | None
    """Returns the complete replacement for `history`, if that is incomplete. Only the engine's thread may call it."""
    remote_git_runner: RemoteGitRunner
    initial_tree: TreeEntry
    """The workspace's tree before `overlay_entries` are inserted."""
    previous_outputs: ArtifactVersion


class AttemptResult(CollectedOutputs, kw_only=True):
    """The outcome of an attempt's job, with the collected outputs and their validation errors."""

    outcome: JobOutcome
    is_disk_full: bool = False
    """Whether a full disk prevented the job from starting."""
    transcript: Transcript | None = None


class Attempt:
    """Run one job in a workspace, and act as its `JobMonitor`."""

    def __init__(
        self,
        request: AttemptRequest,
        artifact_tree: ArtifactTree,
        launchers: LauncherRegistry,
        emit_output: Callable[[str], None],
        has_budget: Callable[[], bool],
        get_remaining_usd: Callable[[], float],
        record_usage: Callable[[Usage, str], None],
        has_lease_expired: Callable[[], bool],
        clock: Clock,
        queue_engine_callback: Callable[[Callable[[], None]], None],
    ) -> None:
        self.request, self.artifact_tree, self.trees = request, artifact_tree, artifact_tree.trees
        self.emit_output, self.has_budget, self._report_usage = emit_output, has_budget, record_usage
        self._clock, self._queue_engine_callback = clock, queue_engine_callback
        self._usage_by_model: list[tuple[str, Usage]] = []
        self.get_remaining_usd = get_remaining_usd
        self.cancellation_token, self._has_lease_expired = CancellationToken(), has_lease_expired
        self.workspace: Workspace | None = None
        self._launchers = launchers
        self._prepared_paths: set[str] = set()
        self._prepare_lock = threading.Lock()
        self._job: Job | None = None
        self._prepare_error: Exception | None = None

    def prepare_workspace(self, workspace_pool: WorkspacePool, prewarm: bool = False) -> None:
        """Acquire and populate the workspace, at most once. If `prewarm` is true, also prewarm the worker.

        An exception is stored for `run_job` to report.
        """
        with self._prepare_lock:
            if self.workspace or self._prepare_error:
                return
            try:
                if prewarm:
                    self.request.prewarm_worker()
                with workspace_pool.acquire_workspace(self.request.requires_checkout) as self.workspace:
                    self._populate_workspace(self.workspace)
            except Exception as error:
                self._prepare_error = error

    def _populate_workspace(self, workspace: Workspace) -> None:
        request = self.request
        launcher = self._launchers.get_launcher(workspace)
        self._job = request.create_job(workspace, launcher, self.cancellation_token, self)
        if self.cancellation_token.cancelled_event.is_set():
            return
        if self._job.can_run_programs:
            launcher.open_sandbox(request.sandbox)
        self._write_task_files(workspace)

    def _write_task_files(self, workspace: Workspace) -> None:
        self._write_files(workspace, self.request.overlay_entries, self.request.previous_outputs)
        for path in self.request.output_paths:
            _create_output_directory(workspace.root, path)

    def _write_files(
        self, workspace: Workspace, overlay_entries: ArtifactVersion, previous_outputs: ArtifactVersion
    ) -> None:
        request = self.request
        history, store = self._isolate_history(request.history)
        if request.fetch_history:
            history = {**history, **build_trigger_config(workspace)}
        tree = self.artifact_tree.insert_artifacts(request.initial_tree, overlay_entries)
        previous_tree = self.trees.edit_tree("", previous_outputs)
        with _logger.log_duration("Populating %s", workspace.root):
            workspace.populate_files(tree, previous_tree, request.base_commit, history, request.remote_git_runner)
            if store:  # In a partial clone, the base's files exist only now.
                store.add_history(request.base_commit)

    def _isolate_history(self, history: GitHistoryFiles) -> tuple[GitHistoryFiles, HistoryStore | None]:
        """For a `strict` checkout, return `history` redirected to a store that the caller must fill, and that store."""
        request = self.request
        if not (request.requires_checkout and "strict" in (request.sandbox.level, *request.server_levels.values())):
            return history, None
        store = HistoryStore(self.trees.objects, self._launchers.workspace_pool.history_directory, history)
        return {**history, ALTERNATES_PATH: bytes(store.objects_directory)}, store

    def _execute_with_deferred_history(
        self, job: Job, workspace: Workspace, fetch_history: Callable[[], GitHistoryFiles]
    ) -> JobOutcome:
        """Run `job`, and let the engine's thread call `fetch_history` if it runs git."""
        history_future: futures.Future[GitHistoryFiles] = futures.Future()

        def fetch_on_engine_thread() -> None:
            try:
                history_future.set_result(fetch_history())
            except (OSError, ZooError) as error:
                history_future.set_exception(error)

        def load_history() -> GitHistoryFiles:
            self._queue_engine_callback(fetch_on_engine_thread)
            # An engine that is shutting down cancels its attempts, and runs no more callbacks.
            while not futures.wait([history_future], timeout=0.1).done:
                if self.cancellation_token.cancelled_event.is_set():
                    raise futures.CancelledError
            history, store = self._isolate_history(history_future.result())
            if store:
                store.add_history(self.request.base_commit)
            return history

        outcome = STOPPED_OUTCOME
        try:
            with provide_history_on_demand(workspace, load_history, self.cancellation_token.request_cancellation):
                outcome = execute_job(job)
        except futures.CancelledError:
            pass
        except (OSError, ZooError) as error:
            reason = redact_secrets(f"it ran git, but the base's history is unavailable: {error}", job.secrets)
            return replace(outcome, status="failed", reason=" ".join(reason.split()))
        return outcome

    def _execute_job(self, job: Job, workspace: Workspace) -> JobOutcome:
        """Run `job`, after its stage's `prepare` command if it has one."""
        if fetch_history := self.request.fetch_history:
            return self._execute_with_deferred_history(job, workspace, fetch_history)
        if not (preparation := self.request.preparation):
            return execute_job(job)

        @contextlib.contextmanager
        def use_base_files() -> Iterator[None]:
            workspace.reset_files()
            self._write_files(workspace, preparation.overlay_entries, {})
            yield
            workspace.reset_files()
            self._write_task_files(workspace)

        cache = DirectoryCache(self._launchers.workspace_pool.prepared_directory)
        preparer = Preparer(job, workspace, self._launchers, cache)
        try:
            self._prepared_paths = preparer.provide_files(preparation.key, self.request.initial_tree, use_base_files)
        except PreparationStoppedError as error:
            return error.outcome
        outcome = execute_job(job)
        return (
            outcome
            if outcome.status == "ok"
            else replace(outcome, process_output=preparer.notice + outcome.process_output)
        )

    def run_job(self, workspace_pool: WorkspacePool) -> AttemptResult:
        """Run the job and collect its outputs. Return a failed result on `OSError` or `ZooError`."""
        request, has_started, transcript = self.request, False, None
        self.prepare_workspace(workspace_pool)
        try:
            if self._prepare_error:
                raise self._prepare_error
            # The job refers to this attempt. Break the cycle, or both would wait for the garbage collector.
            job, self._job, has_started = self._job, None, True
            assert job and self.workspace
            should_stop = self.cancellation_token.cancelled_event.is_set() or self._has_lease_expired()
            outcome = STOPPED_OUTCOME if should_stop else self._execute_job(job, self.workspace)
            self._launchers.end_attempt(self.workspace)
            transcript = self._build_transcript(job, outcome)
            if outcome.status in ("failed", "stopped") and (should_stop or not job.agent):
                return AttemptResult(outcome=outcome, transcript=transcript)
            return AttemptResult(outcome=outcome, transcript=transcript, **asdict(self._collect_outputs()))
        except (OSError, ZooError) as error:
            reason = redact_secrets(f"its workspace failed: {error}", request.secrets)
            is_disk_full = not has_started and (is_disk_full_error(error) or bool(self.trees.objects.unwritten_objects))
            outcome = JobOutcome(status="failed", reason=reason)
            return AttemptResult(outcome=outcome, is_disk_full=is_disk_full, transcript=transcript)

    def _build_transcript(self, job: Job, outcome: JobOutcome) -> Transcript | None:
        """Return the transcript of an agent, or of a failed command whose output the ledger would truncate."""
        is_truncated = outcome.status != "ok" and len(outcome.process_output) > MAX_FAILURE_OUTPUT_CHARS
        if job.transcript_mode == "none" or not (outcome.transcript or is_truncated):
            return None
        return build_transcript(job, outcome, self._usage_by_model, self._clock.now())

    def record_usage(self, usage: Usage, model: str) -> None:
        self._usage_by_model.append((model, usage))
        self._report_usage(usage, model)

    def validate_outputs(self) -> list[str]:
        """Return the validation errors of the outputs that are currently in the workspace."""
        return self._collect_outputs().problems

    def _collect_outputs(self) -> CollectedOutputs:
        assert self.workspace
        return OutputCollector(self.request, self.workspace, self.artifact_tree, self._prepared_paths).collect_outputs()


def _create_output_directory(root: Path, output_path: str) -> None:
    directory = root / output_path.rpartition("/")[0]
    if has_symlink_ancestor(root, output_path) or directory.is_symlink():
        raise ZooError(f"a directory in the output path {output_path} is a symbolic link")
    directory.mkdir(parents=True, exist_ok=True)
