"""The thread pool that runs this engine's attempts."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from functools import partial
from queue import Empty, SimpleQueue
from typing import NamedTuple

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.values import Usage
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.tasks.attempt import Attempt, AttemptRequest, AttemptResult
from gitflow_zoo.engine.tasks.launcher_registry import LauncherRegistry
from gitflow_zoo.errors import ZooError
from gitflow_zoo.log import DebugLogger
from gitflow_zoo.storage.output_pipe import OutputPipeWriter
from gitflow_zoo.workspace.pool import WorkspacePool
lazy from gitflow_zoo.engine.tasks.transcript_writer import store_transcript

_logger = DebugLogger(__name__)


PREWARM_THRESHOLD_TASK_COUNT = 4
"""With this many pending tasks or fewer, prespawned shells cost more time than they save."""


class _AttemptTarget(NamedTuple):
    task_id: str
    """The task under which the transcript is recorded, also if the attempt is cancelled."""
    on_result: Callable[[AttemptResult], None]


class WorkerPool:
    """Run attempts on worker threads. `process_callbacks` handles their results and usage on the engine's thread.

    An attempt's id is the id of its task or agent review.
    """

    def __init__(self, context: RunContext, workspace_pool: WorkspacePool) -> None:
        self.context, self.workspace_pool = context, workspace_pool
        self._launchers = LauncherRegistry(context.store.repo, workspace_pool, workspace_pool.environ)
        self.active_attempts: dict[str, Attempt] = {}
        """The attempts whose results are still expected, by id."""
        self.pending_attempts: dict[str, _AttemptTarget] = {}
        """The attempts that are submitted but not yet launched."""
        self.running_attempt_count = 0
        """The number of launched attempts, including cancelled ones that have not yet stopped."""
        self._callback_queue: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._work_queue: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._usage_lock = threading.Lock()
        self._unrecorded_usage: dict[object, Usage] = {}

    def submit_attempt(
        self,
        attempt_id: str,
        task_id: str,
        round: int,
        request: AttemptRequest,
        on_result: Callable[[AttemptResult], None],
        lease: ev.Lease,
    ) -> None:
        """Register an attempt, and cancel any other with `attempt_id`. Its usage is recorded for `task_id`.

        It does not run before `launch_pending_attempts`, so that its start can be saved durably first.
        """
        self.cancel_attempt(attempt_id)
        context = self.context
        pipe_writer = OutputPipeWriter(context.store.repo, context.run_id, attempt_id, round, context.state.seq)
        emit_output = partial(self._emit_output, attempt_id, pipe_writer)
        report_usage = partial(self._report_usage, task_id, round)
        self.active_attempts[attempt_id] = Attempt(
            request,
            self.context.artifact_tree,
            self._launchers,
            emit_output,
            self._has_budget,
            self._get_remaining_usd,
            report_usage,
            partial(self._has_expired, lease),
            self.context.clock,
            self._callback_queue.put,
        )
        self.pending_attempts[attempt_id] = _AttemptTarget(task_id, on_result)

    def prepare_pending_attempts(self) -> None:
        """Prepare the workspaces and shells of pending attempts while the caller waits for a disk write or a push."""
        self._spawn_threads()
        for attempt_id in self.pending_attempts:
            attempt = self.active_attempts[attempt_id]
            self._work_queue.put(partial(attempt.prepare_workspace, self.workspace_pool, prewarm=True))

    def launch_pending_attempts(self) -> None:
        self._spawn_threads()
        for attempt_id, target in self.pending_attempts.items():
            self.running_attempt_count += 1
            self._work_queue.put(partial(self._run_attempt, attempt_id, self.active_attempts[attempt_id], target))
        self.pending_attempts.clear()

    def cancel_attempt(self, attempt_id: str) -> None:
        """Stop the attempt with `attempt_id`, if there is one, and discard its result."""
        self.pending_attempts.pop(attempt_id, None)
        if attempt := self.active_attempts.pop(attempt_id, None):
            _logger.debug("Run %s: cancelling the attempt at %s", self.context.run_id, attempt_id)
            attempt.cancellation_token.request_cancellation()

    def stop_all_attempts(self) -> None:
        """Request that every active attempt stop. Unlike with `cancel_attempt`, the results are still delivered."""
        for attempt in self.active_attempts.values():
            attempt.cancellation_token.request_cancellation()

    def interrupt_wait(self) -> None:
        """Make `process_callbacks` return. This is safe to call from a signal handler."""
        self._callback_queue.put(lambda: None)

    def process_callbacks(self, timeout_seconds: float) -> None:
        """Wait up to `timeout_seconds` for a callback from a worker thread, then run all queued callbacks."""
        try:
            self._callback_queue.get(timeout=max(timeout_seconds, 0))()
            while True:
                self._callback_queue.get_nowait()()
        except Empty:
            pass

    def drain_attempts(self, is_interrupted: Callable[[], bool]) -> None:
        """Wait for all running attempts. Stop them if `is_interrupted()` returns True.

        `ZooError` is suppressed, because a running attempt may be costly or non-idempotent and must be completed.
        """
        while self.running_attempt_count:
            if is_interrupted():
                self.stop_all_attempts()
            with contextlib.suppress(ZooError):
                self.process_callbacks(1)

    @contextlib.contextmanager
    def handle_interrupts(self, on_interrupt: Callable[[], None]) -> Iterator[None]:
        """Make SIGINT and SIGTERM call `on_interrupt` and `interrupt_wait`, if this is the main thread."""

        def handle_signal(*_: object) -> None:
            on_interrupt()
            self.interrupt_wait()

        with contextlib.ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                for signal_number in signal.SIGINT, signal.SIGTERM:
                    stack.callback(signal.signal, signal_number, signal.signal(signal_number, handle_signal))
            yield

    def close(self) -> None:
        """Stop all attempts, join the threads and close the workspace pool."""
        self.stop_all_attempts()
        for _ in self._threads:
            self._work_queue.put(None)
        for thread in self._threads:
            thread.join()
        self._launchers.close()
        self.workspace_pool.close()

    def _should_prewarm(self) -> bool:
        return self.context.state.tasks.status_counts["pending"] > PREWARM_THRESHOLD_TASK_COUNT

    def _spawn_threads(self) -> None:
        """Ensure a thread per attempt, and a spare one if many tasks are pending.

        The spare thread starts the next attempt while the previous thread resets its workspace.
        """
        while len(self._threads) < self.running_attempt_count + len(self.pending_attempts) + self._should_prewarm():
            self._threads.append(threading.Thread(target=self._process_work_queue, daemon=True))
            self._threads[-1].start()

    def _process_work_queue(self) -> None:
        while work_item := self._work_queue.get():
            work_item()

    def _run_attempt(self, attempt_id: str, attempt: Attempt, target: _AttemptTarget) -> None:
        try:
            with _logger.log_duration("Run %s: attempt at %s", self.context.run_id, attempt_id):
                result = attempt.run_job(self.workspace_pool)
        except BaseException as error:
            self._callback_queue.put(partial(self._handle_crash, error))
            return
        is_reusable = result.outcome.status in ("ok", "exited")
        with self.workspace_pool.release_workspace(attempt.workspace, is_reusable=is_reusable):
            self._callback_queue.put(partial(self._handle_completion, attempt_id, attempt, target, result))
            self._launchers.release_launcher(attempt.workspace, is_reusable, self._should_prewarm())

    def _handle_crash(self, error: BaseException) -> None:
        self.running_attempt_count -= 1
        raise error

    def _handle_completion(
        self, attempt_id: str, attempt: Attempt, target: _AttemptTarget, result: AttemptResult
    ) -> None:
        self.running_attempt_count -= 1
        if result.transcript:
            store_transcript(self.context, target.task_id, result.transcript)
        if self.active_attempts.get(attempt_id) is attempt:
            del self.active_attempts[attempt_id]
            target.on_result(result)

    def _emit_output(self, attempt_id: str, pipe_writer: OutputPipeWriter, text: str) -> None:
        self.context.listener.output(attempt_id, text)
        pipe_writer.write_text(text)

    def _has_expired(self, lease: ev.Lease) -> bool:
        """Return True if another engine may have taken over, as it can after this machine was suspended."""
        return self.context.branches.is_shared and lease.expires_at <= self.context.clock.now()

    def _has_budget(self) -> bool:
        with self._usage_lock:
            return self.context.state.has_remaining_budget(sum(self._unrecorded_usage.values(), Usage()))

    def _get_remaining_usd(self) -> float:
        with self._usage_lock:
            return self.context.state.get_remaining_usd(sum(self._unrecorded_usage.values(), Usage()))

    def _report_usage(self, task_id: str, round: int, usage: Usage, model: str) -> None:
        """Count `usage` against the budget immediately, and queue its event for the engine's thread."""
        usage_key = object()
        with self._usage_lock:
            self._unrecorded_usage[usage_key] = usage
        event = ev.UsageRecorded(task=task_id, round=round, usage=usage, model=model)
        self._callback_queue.put(partial(self._record_usage_event, usage_key, event))

    def _record_usage_event(self, usage_key: object, event: ev.UsageRecorded) -> None:
        with self._usage_lock:
            self.context.journal.record_event(event)
            del self._unrecorded_usage[usage_key]
