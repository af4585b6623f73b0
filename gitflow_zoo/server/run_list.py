"""The run list: what `zoo list` shows, with each run's params and whether it has stopped."""

import asyncio
import contextlib
import time
from typing import Any

import msgspec

from gitflow_zoo.api import Zoo
from gitflow_zoo.core.branch_names import RUN_ID_PATTERN
from gitflow_zoo.core.state.run_state import TERMINAL_RUN_STATUSES, State
from gitflow_zoo.errors import ZooError
from gitflow_zoo.server.background_scheduler import BackgroundScheduler
from gitflow_zoo.server.run_snapshot import format_params
from gitflow_zoo.views.formatting import format_usd
from gitflow_zoo.views.overview_tables import format_waits

MAX_PARAM_LENGTH = 120
REPLAY_TIME_LIMIT_SECONDS = 1.0
"""How long one request may replay ledgers to find their params. Later requests continue with the rest."""


class RunListBuilder:
    def __init__(self, scheduler: BackgroundScheduler) -> None:
        self._scheduler = scheduler
        self._params_by_ledger_tip: dict[str, dict[str, str]] = {}
        """The params of ended runs."""

    async def build_run_list(self) -> list[dict[str, Any]]:
        """Return the runs, newest first. The `params` of a run whose ledger has not been replayed yet are None."""
        active_fields = await self._scheduler.run_on_ledger_thread(self._describe_active_runs)
        return [row | active_fields.get(row["id"], {}) for row in await asyncio.to_thread(self._list_runs)]

    def _describe_active_runs(self) -> dict[str, dict[str, Any]]:
        watcher, fields = self._scheduler.ledger_watcher, {}
        for summary in watcher.run_summaries:
            with contextlib.suppress(ZooError):
                if summary.status not in TERMINAL_RUN_STATUSES and (tail := watcher.get_tail(summary.id)):
                    fields[summary.id] = self._describe_state(tail.state)
        return fields

    def _describe_state(self, state: State) -> dict[str, Any]:
        return {
            "params": format_params(state.plan.params, MAX_PARAM_LENGTH),
            "is_stopped": state.is_stopped or self._scheduler.is_run_abandoned(state),
        }

    def _list_runs(self) -> list[dict[str, Any]]:
        with self._scheduler.open_zoo(self._scheduler.zoo.root) as zoo:
            params_by_run = self._read_params_of_ended_runs(zoo)
            return [
                msgspec.structs.asdict(run)
                | {
                    "cost": format_usd(run.cost_usd) if run.cost_usd else "",
                    "waiting_text": format_waits(run.waiting_for),
                    "params": params_by_run.get(run.id),
                    "is_stopped": any(wait.kind == "stopped" for wait in run.waiting_for),
                }
                for run in zoo.list_runs()
                if RUN_ID_PATTERN.fullmatch(run.id)
            ]

    def _read_params_of_ended_runs(self, zoo: Zoo) -> dict[str, dict[str, str]]:
        cache, deadline = self._params_by_ledger_tip, time.monotonic() + REPLAY_TIME_LIMIT_SECONDS
        summaries = self._scheduler.ledger_watcher.run_summaries
        for summary in summaries:
            if summary.status in TERMINAL_RUN_STATUSES and summary.commit not in cache and time.monotonic() < deadline:
                try:
                    params = zoo.read(summary.id, fetch=False).plan.params
                except ZooError:
                    params = {}  # The run's own page reports the error.
                cache[summary.commit] = format_params(params, MAX_PARAM_LENGTH)
        return {summary.id: cache[summary.commit] for summary in summaries if summary.commit in cache}
