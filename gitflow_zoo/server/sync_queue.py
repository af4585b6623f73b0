"""A queue that coalesces sync requests, and runs at most one sync per run at a time."""

import asyncio
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from gitflow_zoo.automation.background_sync import LoggingListener
from gitflow_zoo.engine.sync_control import SyncControl
from gitflow_zoo.errors import ZooError
from gitflow_zoo.log import DebugLogger

_logger = DebugLogger(__name__)


INITIAL_SYNC_RETRY_SECONDS, MAX_SYNC_RETRY_SECONDS = 5.0, 600.0


class SyncQueue:
    """Call `sync_run` on worker threads, and retry failed syncs with exponential backoff.

    Except for `has_run`, the public methods must be called on the event loop.
    """

    def __init__(
        self,
        sync_run: Callable[[LoggingListener, SyncControl], None],
        max_concurrent_syncs: int,
        log: Callable[[str], None],
    ) -> None:
        self._sync_run, self._log = sync_run, log
        self._executor = ThreadPoolExecutor(max_concurrent_syncs)
        self._semaphore = asyncio.Semaphore(max_concurrent_syncs)
        self._pending_runs: set[str] = set()
        self._worker_tasks: dict[str, asyncio.Task[None]] = {}
        self._sync_controls: dict[str, SyncControl] = {}
        self._scheduled_times: dict[str, float] = {}
        self._retry_delays: dict[str, float] = {}
        self._is_closed = False

    def enqueue_run(self, run_id: str) -> None:
        """Ensure that a sync of `run_id` starts after this call, even if one is already running."""
        if self._is_closed:
            return
        self._pending_runs.add(run_id)
        if sync_control := self._sync_controls.get(run_id):
            sync_control.request_poll()
        if run_id not in self._worker_tasks:
            self._worker_tasks[run_id] = asyncio.create_task(self._sync_while_pending(run_id))

    def has_run(self, run_id: str) -> bool:
        """Return True if a sync of `run_id` is queued or running. Any thread may call this."""
        return run_id in self._worker_tasks

    def schedule_run(self, run_id: str, delay_seconds: float) -> None:
        """Have `enqueue_due_runs` enqueue `run_id` once `delay_seconds` have passed."""
        _logger.debug("Run %s: sync scheduled in %s s", run_id, delay_seconds)
        self._scheduled_times[run_id] = time.monotonic() + delay_seconds

    def enqueue_due_runs(self) -> None:
        due_run_ids = [
            run_id for run_id, scheduled_time in self._scheduled_times.items() if scheduled_time <= time.monotonic()
        ]
        for run_id in due_run_ids:
            del self._scheduled_times[run_id]
            self.enqueue_run(run_id)

    async def close(self) -> None:
        """Stop the running syncs and wait for them to exit."""
        self._is_closed = True
        for sync_control in self._sync_controls.values():
            sync_control.request_stop()
        await asyncio.gather(*self._worker_tasks.values())
        self._executor.shutdown()

    async def _sync_while_pending(self, run_id: str) -> None:
        while run_id in self._pending_runs:
            async with self._semaphore:
                if self._is_closed:
                    break
                self._pending_runs.remove(run_id)
                sync_control = self._sync_controls[run_id] = SyncControl()
                future = self._executor.submit(self._try_sync, LoggingListener(run_id, self._log), sync_control)
                succeeded = await asyncio.wrap_future(future)
                del self._sync_controls[run_id]
            retry_delay = self._retry_delays.pop(run_id, INITIAL_SYNC_RETRY_SECONDS)
            if not succeeded:
                self.schedule_run(run_id, retry_delay)
                self._retry_delays[run_id] = min(2 * retry_delay, MAX_SYNC_RETRY_SECONDS)
        del self._worker_tasks[run_id]

    def _try_sync(self, listener: LoggingListener, sync_control: SyncControl) -> bool:
        """Run one sync and return True, or log why it failed and return False."""
        try:
            self._sync_run(listener, sync_control)
        except KeyboardInterrupt:
            listener.notice("stopped; finished work is kept")
        except (ZooError, OSError) as error:
            listener.notice(str(error))
        except Exception:
            # An unexpected error in one run's sync must not stop the other runs.
            self._log(traceback.format_exc())
        else:
            return True
        return False
