"""The server's background work: polling ledgers, enforcing timeouts and schedules, and recovering lost webhooks."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from gitflow_zoo.api import Zoo
from gitflow_zoo.automation.background_sync import LoggingListener, sync_owned_run
from gitflow_zoo.automation.missed_commands import find_runs_with_missed_commands
from gitflow_zoo.automation.trigger_runner import TriggerRunner
from gitflow_zoo.core.branch_names import get_ledger_branch
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.engine.sync_control import SyncControl
from gitflow_zoo.errors import ZooError
from gitflow_zoo.forge.provider import WebhookEvent
from gitflow_zoo.log import DebugLogger
from gitflow_zoo.server.event_streams import EventBroadcaster
from gitflow_zoo.server.settings import ServerSettings
from gitflow_zoo.server.sync_queue import SyncQueue
from gitflow_zoo.storage.ledger import RunSummary

_logger = DebugLogger(__name__)


LEDGER_POLL_INTERVAL_SECONDS = 0.2
LEDGER_FETCH_INTERVAL_SECONDS = 10.0
SWEEP_INTERVAL_SECONDS = 600.0
WEBHOOK_RESYNC_DELAY_SECONDS = 10.0
"""Delay before a second sync, because a webhook can arrive before the forge's list endpoints show the change."""


class BackgroundScheduler:
    """Run the server's periodic tasks, and turn webhooks, deadlines and triggers into queued syncs."""

    def __init__(self, zoo: Zoo, settings: ServerSettings, log: Callable[[str], None]) -> None:
        self.zoo, self.settings, self.log = zoo, settings, log
        self.ledger_watcher, self.broadcaster = zoo.create_ledger_watcher(), EventBroadcaster()
        self.sync_queue = SyncQueue(self._sync_run, settings.max_concurrent_syncs, log)
        self.last_viewed_at = 0.0
        """The monotonic time of the last request from a page."""
        self._trigger_runner = TriggerRunner(zoo, self.open_zoo, log) if settings.repository else None
        self._ledger_executor, self._trigger_executor = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._background_tasks: set[asyncio.Task[Any]] = set()
        self._handled_deadlines: Mapping[str, datetime] = {}

    def open_zoo(
        self, path: Path, listener: LoggingListener | None = None, sync_control: SyncControl | None = None
    ) -> Zoo:
        return Zoo(
            path,
            environ=self.settings.environ,
            listener=listener,
            token=self.settings.app_token_provider,
            sync_control=sync_control,
            clock=self.zoo.clock,
            origin_forge=self.zoo.origin_forge,
        )

    async def run_on_ledger_thread[T](self, function: Callable[[], T]) -> T:
        """Call `function` on the single thread that owns `ledger_watcher`, and return its result."""
        return await asyncio.wrap_future(self._ledger_executor.submit(function))

    def is_run_abandoned(self, state: State) -> bool:
        """Return True if no engine is working on the run, and this server is not about to. Use the ledger thread."""
        return not self.sync_queue.has_run(state.run) and self.ledger_watcher.is_run_abandoned(state)

    async def start_background_tasks(self) -> None:
        await self._poll_and_enqueue_due_runs()
        self._spawn_task(self._run_periodically(self._poll_and_enqueue_due_runs, LEDGER_POLL_INTERVAL_SECONDS))
        self._spawn_task(self._run_periodically(self._fetch_for_viewers, LEDGER_FETCH_INTERVAL_SECONDS))
        if not self.settings.watch_only:
            self._enqueue_active_runs(lambda summary: summary.forge == "local")
        if self._trigger_runner:
            self._spawn_task(self._run_periodically(self._sweep_hosted_runs, SWEEP_INTERVAL_SECONDS))
            self._spawn_task(self._run_schedule_loop(self._trigger_runner))

    async def close(self) -> None:
        """Stop the background work. The ledger thread stays until exit, because requests in flight still use it."""
        for task in self._background_tasks:
            task.cancel()
        await self.sync_queue.close()
        self._trigger_executor.shutdown(cancel_futures=True)

    def handle_webhook(self, event: WebhookEvent, body: bytes) -> str:
        """Queue the work that `event` calls for without waiting for it, and return a message for the sender's log."""
        _logger.debug("Received %s", event)
        expected_name, repository_name = self.settings.repository, event.repository_name
        if expected_name and repository_name is not None and repository_name.casefold() != expected_name.casefold():
            return "Ignored: the webhook is for another repository."
        messages = []
        if run_id := event.run_id:
            self.sync_queue.enqueue_run(run_id)
            if not event.is_push:
                self.sync_queue.schedule_run(run_id, WEBHOOK_RESYNC_DELAY_SECONDS)
            messages.append(f"Queued a sync of {run_id}.")
        if event.may_fire_trigger and (trigger_runner := self._trigger_runner):

            def fire_triggers() -> list[str]:
                return trigger_runner.fire_webhook_triggers(msgspec.json.decode(body))

            self._spawn_task(self._run_and_log_errors(lambda: self._run_triggers_and_enqueue(fire_triggers)))
            messages.append("Checking the triggers.")
        return " ".join(messages) or "Ignored: the webhook concerns no run."

    def _sync_run(self, listener: LoggingListener, sync_control: SyncControl) -> None:
        with self.open_zoo(self.zoo.root, listener, sync_control) as zoo:
            sync_owned_run(zoo, listener.run_id, include_hosted=self.settings.repository is not None)

    async def poll_ledgers(self) -> None:
        """Read new ledger events and notify their subscribers."""
        subscribed_run_ids = set(self.broadcaster.subscribers)
        await self.run_on_ledger_thread(lambda: self.ledger_watcher.poll_refs(subscribed_run_ids))
        self.broadcaster.notify_subscribers()

    async def _poll_and_enqueue_due_runs(self) -> None:
        await self.poll_ledgers()
        expired_deadlines = {
            run_id: deadline
            for run_id, deadline in self.ledger_watcher.deadlines.items()
            if deadline <= self.zoo.clock.now()
        }
        if not self.settings.watch_only:
            for run_id, _ in expired_deadlines.items() - self._handled_deadlines.items():
                self.sync_queue.enqueue_run(run_id)
        self._handled_deadlines = expired_deadlines
        self.sync_queue.enqueue_due_runs()

    async def _fetch_for_viewers(self) -> None:
        """Fetch the ledgers while a client is watching, so that runs driven by other machines are shown too."""
        if self.broadcaster.subscribers or time.monotonic() < self.last_viewed_at + 2 * LEDGER_FETCH_INTERVAL_SECONDS:
            await asyncio.to_thread(self._fetch_ledgers, required=False)

    def _fetch_ledgers(self, required: bool) -> None:
        with self.open_zoo(self.zoo.root) as zoo:
            if required or zoo.has_fetched_runs():
                zoo.fetch_branches(get_ledger_branch("*"), required)

    async def _sweep_hosted_runs(self) -> None:
        """Enqueue each hosted run that is active or has a missed command, in case a webhook was lost."""
        await asyncio.to_thread(self._fetch_ledgers, required=True)
        await self.poll_ledgers()
        self._enqueue_active_runs(lambda summary: summary.has_hosted_forge)
        for run_id in await asyncio.to_thread(self._find_runs_with_missed_commands):
            self.sync_queue.enqueue_run(run_id)

    def _find_runs_with_missed_commands(self) -> list[str]:
        timestamp_file = self.zoo.ensure_state_directory() / "swept"
        if timestamp_file.exists():
            last_sweep_time = datetime.fromtimestamp(timestamp_file.stat().st_mtime, UTC)
        else:
            last_sweep_time = self.zoo.clock.now()
        with self.open_zoo(self.zoo.root) as zoo:
            run_ids = find_runs_with_missed_commands(zoo, last_sweep_time)
        timestamp_file.touch()
        return run_ids

    def _enqueue_active_runs(self, is_selected: Callable[[RunSummary], bool]) -> None:
        for summary in self.ledger_watcher.run_summaries:
            if is_selected(summary) and summary.is_active:
                self.sync_queue.enqueue_run(summary.id)

    async def _run_schedule_loop(self, trigger_runner: TriggerRunner) -> None:
        """Fire the due schedule triggers now, and then at the start of every minute."""
        last_refresh_time = None

        def fire_due_schedules() -> list[str]:
            nonlocal last_refresh_time
            if last_refresh_time is None or time.monotonic() > last_refresh_time + SWEEP_INTERVAL_SECONDS:
                trigger_runner.refresh_checkout()
                last_refresh_time = time.monotonic()
            return trigger_runner.fire_schedule_triggers(self.zoo.clock.now())

        while True:
            await self._run_and_log_errors(lambda: self._run_triggers_and_enqueue(fire_due_schedules))
            await asyncio.sleep(60 - time.time() % 60)

    async def _run_triggers_and_enqueue(self, fire_triggers: Callable[[], list[str]]) -> None:
        """Call `fire_triggers` on the trigger thread, and enqueue the run ids that it returns."""
        for run_id in await asyncio.wrap_future(self._trigger_executor.submit(fire_triggers)):
            self.sync_queue.enqueue_run(run_id)

    async def _run_periodically(self, job: Callable[[], Awaitable[None]], interval_seconds: float) -> None:
        """Run `job` every `interval_seconds`, with exponential backoff after failures."""
        failure_count = 0
        while True:
            failure_count = 0 if await self._run_and_log_errors(job) else failure_count + 1
            backoff_seconds = min(2.0 ** min(failure_count, 16), SWEEP_INTERVAL_SECONDS)
            await asyncio.sleep(backoff_seconds if failure_count else interval_seconds)

    async def _run_and_log_errors(self, job: Callable[[], Awaitable[None]]) -> bool:
        """Run `job` and return True, or log its exception and return False."""
        try:
            await job()
        except Exception as error:
            self.log(str(error) if isinstance(error, ZooError | OSError) else repr(error))
            return False
        return True

    def _spawn_task(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        task = asyncio.create_task(coroutine)
        self._background_tasks.add(task)
        task.add_done_callback(self._background_tasks.discard)
