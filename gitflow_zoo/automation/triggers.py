"""Decides whether an event starts a run of a spec, and starts it. The Actions job, the server and the hook share it."""

import contextlib
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from gitflow_zoo.api import Zoo
from gitflow_zoo.automation.daily_limit import reserve_daily_run
from gitflow_zoo.automation.event_resolver import EventResolver, IgnoredEventError
from gitflow_zoo.automation.run_series import get_run_id_prefix, get_series_prefix, list_run_by_id, list_series_runs
from gitflow_zoo.automation.supersession import supersede_open_run
from gitflow_zoo.core import events as ev
from gitflow_zoo.core.delivery import UNMERGED_DELIVERY_STATES
from gitflow_zoo.core.state.run_state import TERMINAL_RUN_STATUSES
from gitflow_zoo.engine.concurrent_events import append_decided_event
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.run_cause import RunCause
from gitflow_zoo.engine.secret_filter import SecretFilter
from gitflow_zoo.errors import Refused, ZooError
from gitflow_zoo.forge.repository_events import RepositoryEvent
from gitflow_zoo.git.commit_ranges import CommitRangeReader
from gitflow_zoo.spec.event_requirements import find_unmet_requirement
from gitflow_zoo.spec.filter_patterns import matches_filter
from gitflow_zoo.spec.model import Workflow
from gitflow_zoo.storage.ledger import RunSummary
lazy from gitflow_zoo.views.escaping import escape_markdown_with_code, format_code_span, sanitize_line

_RETRY_HINTS_BY_TRIGGER = {
    "issue_label": "Then label this issue again.",
    "issue_opened": "Then start it by hand with this issue's number.",
    "command": "Then repeat the command.",
    "pull_request": "Then push again.",
    "workflow_failed": "Then run the workflow again.",
}


class TriggerResult(Struct, frozen=True):
    """The outcome of handling a trigger event."""

    message: str
    """A description of the outcome, for the log."""
    run_id: str | None = None
    """The run that the caller must now sync, if any."""


def build_schedule_event(scheduled_time: datetime) -> RepositoryEvent:
    key = f"{scheduled_time.astimezone(UTC):%Y%m%d-%H%M}"
    return RepositoryEvent(type="schedule", key=key, sender="schedule", is_authorized=True)


def matches_trigger(workflow: Workflow, event: RepositoryEvent) -> bool:
    """Return True if `event` passes the filters of a trigger of `workflow` that need no I/O."""
    if (rule := workflow.triggers.rules.get(event.type)) is None:
        return False
    has_name = not rule.names or not {*map(str.casefold, rule.names)}.isdisjoint(map(str.casefold, event.names))
    return has_name and matches_filter(event.pull.base_branch if event.pull else event.branch, rule.branches)


def fire_matching_triggers(
    zoo: Zoo,
    workflows: Mapping[Path, Workflow],
    event: RepositoryEvent,
    log: Callable[[str], None],
    spec_root: Path | None = None,
) -> list[str]:
    """Handle `event` for each of `workflows` that it matches, log each outcome, and return the runs to sync."""
    run_ids = []
    for spec_path, workflow in workflows.items():
        if matches_trigger(workflow, event):
            try:
                result = TriggerHandler(zoo, spec_path, workflow, event, spec_root).handle_event()
            except ZooError as error:
                result = TriggerResult(f"The run could not be started: {error}")
            log(sanitize_line(f"{workflow.id}: {result.message}", 2000))
            run_ids += [result.run_id] if result.run_id else []
    return run_ids


class TriggerHandler:
    """Handles one event that `matches_trigger` for one spec. `zoo` must have the default branch as `HEAD`.

    `spec_root` is given in a shared repository, and is the directory that its specs were exported to.
    """

    def __init__(
        self, zoo: Zoo, spec_path: Path, workflow: Workflow, event: RepositoryEvent, spec_root: Path | None = None
    ) -> None:
        self._zoo, self._spec_path, self._workflow, self._event = zoo, spec_path, workflow, event
        self._spec_root, self._rule = spec_root, workflow.triggers.rules[event.type]
        self._origin = None if spec_root else zoo.run_repository.origin
        self._reader = CommitRangeReader(zoo.store, self._origin)
        self._series_prefix = get_series_prefix(workflow.id, event)
        self._run_id = self._series_prefix + event.key
        self._issue_number: int | None = event.issue["number"] if event.issue else event.pull_number
        self._is_from_writer = False

    def handle_event(self) -> TriggerResult:
        """Start, supersede or cancel a run. Report a failure on the issue or pull request, and raise it."""
        event = self._event
        if event.action == "closed":
            return self._cancel_open_run()
        self._is_from_writer = event.is_authorized or (
            not event.is_sender_bot and self._zoo.forge_provider.can_push(event.sender)
        )
        if not (self._is_from_writer or self._rule.allows_outsiders):
            return TriggerResult(f"Ignored the event: {event.sender} is a bot or has no push access.")
        try:
            if event.key:
                return self._find_blocking_run() or self._start_run(self._resolve_cause()) or self._describe_race()
            return self._handle_new_commit(self._resolve_cause())
        except IgnoredEventError as reason:
            moved_run = reason.cause and not event.key and self._follow_ignored_push(reason.cause)
            return moved_run or TriggerResult(f"Ignored the event: {reason}.")
        except ZooError as error:
            # The daily limit also bounds the comments that outsiders can cause.
            with contextlib.suppress(ZooError):
                if self._is_from_writer or self._reserve_run():
                    self._report_failure(str(error))
            raise

    def _resolve_cause(self) -> RunCause:
        provider = self._zoo.forge_provider if self._origin else None
        cause = EventResolver(self._zoo, provider, self._reader).resolve_cause(self._event)
        assert cause.event
        if self._rule.paths and not any(matches_filter(path, self._rule.paths) for path in cause.event.paths):
            raise IgnoredEventError("no changed file matches `paths`", cause)
        self._issue_number = cause.pull.number if cause.pull else self._issue_number
        if requirement := find_unmet_requirement(self._workflow, cause.supplied_fields):
            if self._event.type == "workflow_failed" and not cause.pull:
                raise IgnoredEventError(f"the spec {requirement}")
            raise Refused(f"The spec {requirement}, and this event has none. Use it on one, or add a guard to it.")
        return replace(cause, spec_root=self._spec_root)

    def _find_blocking_run(self) -> TriggerResult | None:
        """Return a result if the event's run exists or, for a schedule or a label, the previous one is still open."""
        if self._event.type in ("schedule", "issue_label"):
            summaries = self._list_series_runs(r"\d+-\d+")
        else:
            summaries = list_run_by_id(self._zoo, self._run_id)
        if own_run := next((summary for summary in summaries if summary.id == self._run_id), None):
            return _build_skipped_result(own_run, "has been started already")
        for latest_run in summaries[-1:]:
            if latest_run.status not in TERMINAL_RUN_STATUSES:
                return _build_skipped_result(latest_run, "is still open")
            state = self._zoo.read(latest_run.id)
            result_link = state.forge_links.get(state.result_branch)
            if result_link and self._zoo.forge_provider.is_pull_request_open(result_link.number):
                return _build_skipped_result(latest_run, f"waits for {result_link.url} to be merged or closed")
        return None

    def _handle_new_commit(self, cause: RunCause) -> TriggerResult:
        """Supersede the latest run of the series or start the next. After losing a race, examine the winner's run."""
        while True:
            sequence_number = 1
            for latest_run in self._list_series_runs(r"\d+")[-1:]:
                sequence_number += int(latest_run.id.removeprefix(self._series_prefix))
                if self._has_handled_commit(latest_run):
                    return _build_skipped_result(latest_run, "has this commit already")
                if self._supersede_run(latest_run, cause):
                    return self._describe_move(latest_run)
                if cause.pull and latest_run.status == "completed" and self._has_same_files(latest_run):
                    return _build_skipped_result(latest_run, "had the same files")
            self._run_id = f"{self._series_prefix}{sequence_number}"
            if result := self._start_run(cause):
                return result

    def _follow_ignored_push(self, cause: RunCause) -> TriggerResult | None:
        """Move the series' open run to a push that starts none, if it changes a pull request or discards the base."""
        for summary in self._list_series_runs(r"\d+")[-1:]:
            base = self._zoo.read(summary.id).plan.base
            is_outdated = cause.pull or not self._reader.is_ancestor(base, self._event.commit)
            if is_outdated and not self._has_handled_commit(summary) and self._supersede_run(summary, cause):
                return self._describe_move(summary)
        return None

    def _describe_move(self, summary: RunSummary) -> TriggerResult:
        return TriggerResult(f"Moved run {summary.id} to {self._event.commit[:12]}.", summary.id)

    def _has_same_files(self, summary: RunSummary) -> bool:
        base, trees = self._zoo.read(summary.id, fetch=False).plan.base, self._zoo.store.trees
        return trees.get_commit_tree(base) == trees.get_commit_tree(self._event.commit)

    def _has_handled_commit(self, summary: RunSummary) -> bool:
        """Return True if the run is on the event's commit or, unless the branch was reset to that, a later one."""
        commit, base = self._event.commit, self._zoo.read(summary.id, fetch=False).plan.base
        if base == commit:
            return not (self._event.action == "reopened" and summary.status == "cancelled")
        return self._reader.fetch_branch_tip(self._event.branch) != commit and self._reader.is_ancestor(commit, base)

    def _supersede_run(self, summary: RunSummary, cause: RunCause) -> bool:
        if summary.status in TERMINAL_RUN_STATUSES and summary.delivery_state not in UNMERGED_DELIVERY_STATES:
            return False
        store = self._zoo.store
        cause = cause.mask_and_store(store.trees, SecretFilter(store, self._workflow))
        assert cause.event
        return supersede_open_run(self._zoo, summary.id, self._event.commit, cause.event, cause.pull)

    def _start_run(self, cause: RunCause) -> TriggerResult | None:
        """Start the run. Return None if another process has just created it."""
        zoo, event = self._zoo, self._event
        if not self._reserve_run():
            reason = f"The trigger has started its {self._rule.max_runs_per_day} runs for today"
            if self._is_from_writer and event.type in ("command", "issue_label"):
                self._report_failure(f"{reason}. Wait for midnight UTC, or raise `max_runs_per_day`.")
            return TriggerResult(f"{reason}, so nothing new is started.")
        try:
            zoo.start(
                str(self._spec_path),
                run=self._run_id,
                forge=zoo.origin_forge if self._origin else "local",
                trigger="schedule" if event.type == "schedule" else "issue" if event.type == "issue_label" else "event",
                # Whoever started a run is asked to decide and to fix, which an outsider cannot.
                by=event.sender if self._is_from_writer else None,
                cause=cause,
            )
        except ZooError:
            if not zoo.exists(self._run_id):
                raise
            return None
        return TriggerResult(f"Started run {self._run_id}.", self._run_id)

    def _describe_race(self) -> TriggerResult:
        return TriggerResult(f"Nothing new is started: run {self._run_id} has been started already.", self._run_id)

    def _reserve_run(self) -> bool:
        max_count, counter_name = (
            self._rule.max_runs_per_day,
            f"{get_run_id_prefix(self._workflow.id)}/{self._event.type}",
        )
        return max_count is None or reserve_daily_run(self._zoo, self._origin, counter_name, self._run_id, max_count)

    def _cancel_open_run(self) -> TriggerResult:
        """Cancel the latest run of a closed pull request, unless it has ended."""
        zoo, number = self._zoo, self._event.pull_number
        assert number
        cancellation = ev.RunCancelled(by=self._event.sender, text=f"Pull request {number} was closed.")

        def decide_cancellation(context: RunContext) -> tuple[bool, ev.RunCancelled | None]:
            is_due = not (context.state.terminal_status or zoo.forge_provider.is_pull_request_open(number))
            return is_due, replace(cancellation) if is_due else None

        for summary in self._list_series_runs(r"\d+")[-1:]:
            context = zoo.run_repository.find_run(summary.id, for_write=True)
            if context and append_decided_event(context, partial(decide_cancellation, context)):
                return TriggerResult(f"Cancelled run {summary.id}. {cancellation.text}", summary.id)
        return TriggerResult(f"Pull request {number} has no open run to cancel.")

    def _list_series_runs(self, suffix_pattern: str) -> list[RunSummary]:
        return list_series_runs(self._zoo, self._series_prefix, suffix_pattern, should_fetch=self._origin is not None)

    def _report_failure(self, reason: str) -> None:
        """Post `reason` once for this run id. No ledger records it, and the user does not see the log."""
        if self._issue_number:
            reason = escape_markdown_with_code(SecretFilter(self._zoo.store, self._workflow).mask_text(reason), 2000)
            headline = f"❌ **{format_code_span(self._workflow.id)} could not be started.**"
            body = f"{headline} {reason}\n\n{_RETRY_HINTS_BY_TRIGGER[self._event.type]}"
            self._zoo.forge_provider.post_comment_once(self._issue_number, f"unstarted-{self._run_id}", body)


def _build_skipped_result(blocking_run: RunSummary, reason: str) -> TriggerResult:
    # The process that started the blocking run may have crashed before syncing it.
    run_id_to_sync = blocking_run.id if blocking_run.status == "running" else None
    return TriggerResult(f"Nothing new is started: run {blocking_run.id} {reason}.", run_id_to_sync)
