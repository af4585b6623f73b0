"""Starting runs from schedules and webhooks on behalf of the server. Not thread-safe."""

import os
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

lazy from cronsim import CronSim, CronSimError

from gitflow_zoo.api import Zoo
from gitflow_zoo.automation import triggers
from gitflow_zoo.engine.committed_specs import load_triggered_specs
from gitflow_zoo.forge.repository_events import RepositoryEvent
from gitflow_zoo.git.refs import TRACKING_PREFIX
from gitflow_zoo.git.repository import run_git
from gitflow_zoo.spec.model import Workflow


class TriggerRunner:
    """Fire the triggers of the specs on the default branch, using a private checkout in the git directory."""

    def __init__(self, zoo: Zoo, open_zoo: Callable[[Path], Zoo], log: Callable[[str], None]) -> None:
        self._repo, self._open_zoo, self._log = zoo.store.repo, open_zoo, log
        self._checkout_directory = zoo.ensure_state_directory() / "triggers"
        self._last_check_file = zoo.ensure_state_directory() / "scheduled-until"
        self._workflows: dict[Path, Workflow] = {}

    def refresh_checkout(self) -> None:
        """Update the checkout to the tip of the default branch, and reload the triggers of its specs."""
        self._checkout_directory.mkdir(exist_ok=True)
        run_git_in_checkout = partial(run_git, cwd=self._checkout_directory, env=self._repo.env)
        run_git_in_checkout("init", "-q", "--template=")
        run_git_in_checkout("config", "remote.origin.url", self._repo.origin_url or "")
        run_git_in_checkout("config", "remote.origin.fetch", f"+refs/heads/*:{TRACKING_PREFIX}*")
        with self._open_zoo(self._checkout_directory) as zoo:
            branch = zoo.forge_provider.get_default_branch()
            zoo.fetch_branches(branch, required=True)
            zoo.store.repo.run_git("checkout", "-q", "--force", "--no-track", "-B", branch, TRACKING_PREFIX + branch)
        specs = load_triggered_specs(self._checkout_directory)
        self._workflows = specs.workflows
        for message in specs.errors:
            self._log(message)

    def fire_webhook_triggers(self, payload: dict[str, Any]) -> list[str]:
        """Fire the triggers that match the webhook's `payload`, and return the ids of the runs to sync."""
        with self._open_zoo(self._repo.root) as zoo:
            events = zoo.forge_provider.list_repository_events(payload)
        if events:
            self.refresh_checkout()
        return [run_id for event in events for run_id in self._fire_triggers(self._workflows, event)]

    def fire_schedule_triggers(self, now: datetime) -> list[str]:
        """Fire the schedules that came due between the last check and `now`, and return the ids of the runs to sync.

        If a spec's schedule came due several times while the server was down, only the latest time fires.
        """
        since = now
        if self._last_check_file.exists():
            since = datetime.fromtimestamp(self._last_check_file.stat().st_mtime, UTC)
        if self._find_due_schedules(since, now):
            self.refresh_checkout()
        run_ids = [
            run_id
            for path, due_time in self._find_due_schedules(since, now).items()
            for run_id in self._fire_triggers({path: self._workflows[path]}, triggers.build_schedule_event(due_time))
        ]
        self._last_check_file.touch()
        os.utime(self._last_check_file, (now.timestamp(), now.timestamp()))
        return run_ids

    def _find_due_schedules(self, since: datetime, now: datetime) -> dict[Path, datetime]:
        """Return each spec's latest scheduled time that is after `since` and not after `now`."""
        # In reverse, CronSim starts one second before its start time, so add a second to include `now`.
        upper_bound = now + timedelta(seconds=1)
        due_times = {}
        for spec_path, workflow in self._workflows.items():
            timezone = workflow.triggers.timezone
            local_bound = upper_bound.astimezone(ZoneInfo(timezone) if timezone else UTC)
            previous_times = (
                _find_previous_cron_time(schedule, local_bound) for schedule in workflow.triggers.schedule
            )
            latest_time = max(filter(None, previous_times), default=None)
            if latest_time and latest_time > since:
                due_times[spec_path] = latest_time
        return due_times

    def _fire_triggers(self, workflows: dict[Path, Workflow], event: RepositoryEvent) -> list[str]:
        with self._open_zoo(self._checkout_directory) as zoo:
            return triggers.fire_matching_triggers(zoo, workflows, event, self._log)


def _find_previous_cron_time(schedule: str, before: datetime) -> datetime | None:
    try:
        return next(CronSim(schedule, before, reverse=True), None)
    except CronSimError:
        return None  # The schedule names a date that does not exist, such as 30 February.
