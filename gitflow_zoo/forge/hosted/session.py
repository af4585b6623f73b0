"""Read and publish one run on a hosted forge, caching what is known between calls."""

from collections.abc import Callable
from datetime import timedelta

from msgspec.structs import replace

from gitflow_zoo.core.events import ForgeItemLinked
from gitflow_zoo.core.forge_view import ForgeView, PullRequestView, ViewRenderer
from gitflow_zoo.core.reducers.transient_state import copy_with_forge_links
from gitflow_zoo.core.rules.posting import is_post_only_workflow, requires_tracking_issue
from gitflow_zoo.core.signals import Signal
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.forge.hosted.client import HostedClient
from gitflow_zoo.forge.hosted.comment_writer import CommentWriter
from gitflow_zoo.forge.hosted.models import IssueBase, PullRequest
from gitflow_zoo.forge.hosted.pull_request_writer import PullRequestWriter
from gitflow_zoo.forge.hosted.signal_reader import SignalReader, list_reviewable_branches
from gitflow_zoo.forge.hosted.snapshot import ForgeSnapshot
from gitflow_zoo.forge.hosted.source_ids import format_close_signal_id
from gitflow_zoo.forge.hosted.tracking_issue import TrackingIssueWriter

MAX_COMMENT_LISTING_DELAY = timedelta(minutes=1)
"""The maximum delay between a comment's timestamp and its first appearance in a list response."""
MAX_UNPROCESSED_PULL_COUNT = 2
"""The maximum number of pull requests that an idle sync should have to read again."""


class ForgeSession:
    """One engine's cached state of a run. `HostedForge` discards and rebuilds it after a failed request."""

    def __init__(self, client: HostedClient, get_delivery_client: Callable[[], HostedClient], state: State) -> None:
        self._client = client
        self._issue_writer = TrackingIssueWriter(client, state)
        self._signal_reader = SignalReader(client, self._issue_writer.marker.processed_pulls)
        self._pull_request_writer = PullRequestWriter(client, get_delivery_client)
        self._published_seq = self._issue_writer.marker.seq
        self._snapshot: ForgeSnapshot | None = None
        self._reported_signals: list[Signal] = []

    def read_signals(self, state: State) -> list[Signal]:
        if self._snapshot and self._issue_writer.issue is None and is_post_only_workflow(state.workflow):
            # A command from a terminal opens the tracking issue that this run has not needed so far.
            self._issue_writer = TrackingIssueWriter(self._client, state)
        self._refresh_snapshot(state)
        return list(self._reported_signals)

    def _refresh_snapshot(self, state: State) -> ForgeSnapshot:
        issue = self._issue_writer.issue
        is_issue_uncommented = self._snapshot is None and issue is not None and not issue.comments
        self._snapshot = ForgeSnapshot(
            self._client,
            state,
            issue.number if issue else None,
            self._issue_writer.marker.since,
            is_issue_uncommented,
            is_repeated=self._snapshot is not None,
        )
        self._reported_signals = self._signal_reader.read_signals(state, self._snapshot)
        self._pull_request_writer.modified_numbers.clear()
        self._pull_request_writer.snapshot_time = self._snapshot.server_time
        return self._snapshot

    def block_stale_gates(self, state: State, render_view: ViewRenderer) -> None:
        snapshot = self._snapshot or self._refresh_snapshot(state)
        stale_branches = {
            branch
            for branch in list_reviewable_branches(state)
            if not (review := state.reviews_by_branch.get(branch)) or not state.has_all_tasks_waiting(review)
        }
        for pull_view in render_view(state, state.seq).pull_requests if stale_branches else ():
            review, pull = state.reviews_by_branch.get(pull_view.branch), snapshot.pulls.get(pull_view.branch)
            if not (pull_view.branch in stale_branches and pull and pull.head.sha == pull_view.head):
                continue
            if not review and pull.state == "closed":
                continue
            if review and review.is_rejected:
                self._pull_request_writer.set_status(pull_view)
            # Without a rejection the same commit may be proposed again, so the marker must record the new status.
            else:
                self._publish_pull_request(state, pull_view, snapshot)

    def publish_view(self, state: State, render_view: ViewRenderer) -> list[ForgeItemLinked]:
        snapshot = self._snapshot or self._refresh_snapshot(state)
        recorded_links = state.forge_links
        if (
            self._issue_writer.issue is None
            and self._issue_writer.has_issues_enabled
            and requires_tracking_issue(state)
        ):
            initial_view = render_view(state, self._published_seq)
            self._issue_writer.create_issue(state, initial_view.title, initial_view.body)
        # Render as if the new links were already in the ledger. Otherwise the text would be outdated immediately.
        links = recorded_links | self._find_new_links(recorded_links, snapshot)
        view = render_view(copy_with_forge_links(state, links), self._published_seq)
        # The delivery links the gates, so it is published after them.
        for is_gate in (True, False):
            for pull_view in view.pull_requests:
                if (pull_view.branch in state.reviews_by_branch) == is_gate:
                    self._publish_pull_request(state, pull_view, snapshot)
            if links != (links := recorded_links | self._find_new_links(recorded_links, snapshot)):
                view = render_view(copy_with_forge_links(state, links), self._published_seq)
        if not self._has_unconsumed_close(state, snapshot):
            self._post_comments(state, snapshot, view, {branch: link.number for branch, link in links.items()})
            if self._issue_writer.issue:
                self._update_tracking_issue(state, snapshot, view)
            self._published_seq = state.seq
        return [link for branch, link in links.items() if link is not recorded_links.get(branch)]

    def _publish_pull_request(self, state: State, view: PullRequestView, snapshot: ForgeSnapshot) -> None:
        pull, link = snapshot.pulls.get(view.branch), state.forge_links.get(view.branch)
        if pull := self._pull_request_writer.publish_pull_request(state, view, pull, link):
            snapshot.pulls[view.branch] = pull

    def _has_unconsumed_close(self, state: State, snapshot: ForgeSnapshot) -> bool:
        """Return True if a write has revealed a merge or a close whose signal is not yet consumed.

        The comments and the tracking issue depend on that signal, so their update is deferred.
        """
        closed_pulls = (pull for pull in self._list_reviewable_pulls(state, snapshot) if pull.state == "closed")
        return any(
            pull.number in self._pull_request_writer.modified_numbers
            and format_close_signal_id(state, pull) not in state.consumed_signal_ids
            for pull in closed_pulls
        )

    def _find_new_links(
        self, recorded_links: dict[str | None, ForgeItemLinked], snapshot: ForgeSnapshot
    ) -> dict[str | None, ForgeItemLinked]:
        """Return links for the tracking issue and the pull requests that `recorded_links` does not point to."""
        items: list[tuple[str | None, IssueBase | None]] = [(None, self._issue_writer.issue), *snapshot.pulls.items()]
        return {
            branch: ForgeItemLinked(branch=branch, number=item.number, url=item.html_url, author=item.author)
            for branch, item in items
            if item and (branch not in recorded_links or recorded_links[branch].number != item.number)
        }

    def _post_comments(
        self, state: State, snapshot: ForgeSnapshot, view: ForgeView, numbers_by_branch: dict[str | None, int]
    ) -> None:
        comment_writer = CommentWriter(self._client, snapshot, self._signal_reader.line_comments)
        for comment_view in view.comments:
            if number := comment_writer.post_comment(state, comment_view, numbers_by_branch):
                self._pull_request_writer.modified_numbers.add(number)
        for signal_id in view.acknowledged_signal_ids:
            comment_writer.acknowledge_command(signal_id)

    def _update_tracking_issue(self, state: State, snapshot: ForgeSnapshot, view: ForgeView) -> None:
        """Update the tracking issue if its content has changed, or if a new marker saves later syncs from rereading."""
        issue_writer = self._issue_writer
        has_closed_gate = any(
            not pull_view.is_open and pull_view.branch in state.reviews_by_branch for pull_view in view.pull_requests
        )
        should_update = bool(view.comments or view.acknowledged_signal_ids or has_closed_gate)
        if not state.tasks.executing_tasks and self._exceeds_unprocessed_limit(state, snapshot):
            # The engine's own writes change `updated_at`, which has a resolution of one second.
            # A snapshot taken after that second has passed can mark those pull requests as processed.
            self._client.sleep_seconds(1)
            should_update |= bool(self._pull_request_writer.modified_numbers)
            snapshot = self._refresh_snapshot(state)
        processed_pulls = {pull.number: pull.updated_at for pull in self._list_processed_pulls(state, snapshot)}
        pull_count = len(self._list_reviewable_pulls(state, snapshot))
        recorded_count = len(processed_pulls.items() & issue_writer.marker.processed_pulls.items())
        reread_count = pull_count - recorded_count + len(self._signal_reader.line_comments)
        should_update |= (
            reread_count > MAX_UNPROCESSED_PULL_COUNT
            and processed_pulls != issue_writer.marker.processed_pulls
            and not state.tasks.executing_tasks
        )
        if should_update or not issue_writer.is_up_to_date(view.title, view.body, view.is_open):
            unconsumed_times = [
                signal.time for signal in self._reported_signals if signal.id not in state.consumed_signal_ids
            ]
            earliest_time = min([snapshot.server_time, *unconsumed_times])
            since = max(earliest_time - MAX_COMMENT_LISTING_DELAY, issue_writer.marker.since)
            marker = replace(issue_writer.marker, seq=state.seq, since=since, processed_pulls=processed_pulls)
            issue_writer.update_issue(view.title, view.body, view.is_open, marker)

    def _exceeds_unprocessed_limit(self, state: State, snapshot: ForgeSnapshot) -> bool:
        pull_numbers = {pull.number for pull in self._list_reviewable_pulls(state, snapshot)}
        return (
            len(pull_numbers & self._pull_request_writer.modified_numbers) > 1
            or len(pull_numbers) - len(self._list_processed_pulls(state, snapshot)) > MAX_UNPROCESSED_PULL_COUNT
        )

    def _list_reviewable_pulls(self, state: State, snapshot: ForgeSnapshot) -> list[PullRequest]:
        return [pull for branch in list_reviewable_branches(state) if (pull := snapshot.pulls.get(branch))]

    def _list_processed_pulls(self, state: State, snapshot: ForgeSnapshot) -> list[PullRequest]:
        unmodified_pulls = [
            pull
            for pull in self._list_reviewable_pulls(state, snapshot)
            if pull.number not in self._pull_request_writer.modified_numbers
        ]
        return [pull for pull in unmodified_pulls if self._signal_reader.is_pull_processed(state, pull)]
