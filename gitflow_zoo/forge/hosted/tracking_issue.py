"""Maintain the run's tracking issue, whose marker also records how much of the run has been published and read."""

from contextlib import suppress
from datetime import datetime, timedelta

from msgspec.structs import replace

from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.core.values import compute_digest
from gitflow_zoo.forge.hosted import markers
from gitflow_zoo.forge.hosted.client import HostedClient
from gitflow_zoo.forge.hosted.errors import ForgeRequestError
from gitflow_zoo.forge.hosted.markers import TrackingIssueMarker
from gitflow_zoo.forge.hosted.models import (
    Issue,
    Repository,
    parse_response,
)

TRACKING_ISSUE_LABEL = "zoo"
MAX_CLOCK_SKEW = timedelta(minutes=5)
"""The tolerance for the run's start time, which may come from another machine's clock."""


def estimate_earliest_start_time(client: HostedClient, state: State) -> datetime:
    """Return a time on the forge's clock before which the run cannot have created anything."""
    return client.to_server_time(state.start_event.time) - MAX_CLOCK_SKEW


class TrackingIssueWriter:
    """Finds, creates and updates the tracking issue of one run."""

    def __init__(self, client: HostedClient, state: State) -> None:
        self._client = client
        self._run = state.run
        self.issue: Issue | None = None
        self.has_issues_enabled = True
        """False if Issues are disabled in the repository's settings."""
        if link := state.forge_links.get(None):
            self.issue = self._fetch_issue(link.number)
        if self.issue is None:
            self.has_issues_enabled = parse_response(Repository, client.get("")).has_issues
        self._earliest_start_time = estimate_earliest_start_time(client, state)
        if self.issue is None and self.has_issues_enabled:
            self.issue = self._find_oldest_issue(state)
        marker = markers.parse_state_marker(self.issue, TrackingIssueMarker, state) if self.issue else None
        self.marker = marker or TrackingIssueMarker(
            run_digest=markers.compute_run_digest(state), since=self._earliest_start_time
        )

    def _fetch_issue(self, number: int) -> Issue | None:
        try:
            return parse_response(Issue, self._client.get(f"issues/{number}"))
        except ForgeRequestError as error:
            if error.is_not_found:
                return None
            raise

    def _find_oldest_issue(self, state: State) -> Issue | None:
        """Return the run's oldest tracking issue, which its ledger may lack. Issues of earlier runs are never read."""
        oldest_issue = None
        for page in self._client.iter_issue_pages(TRACKING_ISSUE_LABEL, self._earliest_start_time):
            for issue in parse_response(list[Issue], page.items):
                if issue.created_at < self._earliest_start_time:
                    return oldest_issue
                has_marker = not issue.pull_request and markers.parse_state_marker(issue, TrackingIssueMarker, state)
                is_tracking_issue = has_marker and markers.has_trusted_author(self._client, issue)
                if is_tracking_issue and (oldest_issue is None or issue.number < oldest_issue.number):
                    oldest_issue = issue
        return oldest_issue

    def is_up_to_date(self, title: str, body: str, is_open: bool) -> bool:
        return self.marker.content_digest == _compute_content_digest(title, body, is_open)

    def create_issue(self, state: State, title: str, body: str) -> None:
        """Create the tracking issue.

        A forge has no conditional create, so if two engines both create one, the later engine closes its own and uses
        the older one.
        """
        marker = replace(self.marker, content_digest=_compute_content_digest(title, body, True))
        fields = {
            "title": title[: markers.MAX_TITLE_CHARACTERS],
            "body": markers.format_body_with_markers(self._run, body, marker),
            "labels": self._client.resolve_labels([TRACKING_ISSUE_LABEL]),
        }
        self.issue = parse_response(Issue, self._client.post("issues", fields))
        self.marker = marker
        if (oldest_issue := self._find_oldest_issue(state)) and oldest_issue.number < self.issue.number:
            close_fields = {"state": "closed", "body": f"This run is tracked in #{oldest_issue.number}."}
            with suppress(ForgeRequestError):
                self._client.patch(f"issues/{self.issue.number}", close_fields)
            self.issue = oldest_issue
            self.marker = markers.parse_state_marker(oldest_issue, TrackingIssueMarker, state) or marker

    def update_issue(self, title: str, body: str, is_open: bool, marker: TrackingIssueMarker) -> None:
        assert self.issue
        marker = replace(marker, content_digest=_compute_content_digest(title, body, is_open))
        fields = {
            "title": title[: markers.MAX_TITLE_CHARACTERS],
            "body": markers.format_body_with_markers(self._run, body, marker),
            "state": "open" if is_open else "closed",
        }
        self.issue = parse_response(Issue, self._client.patch(f"issues/{self.issue.number}", fields))
        self.marker = marker


def _compute_content_digest(title: str, body: str, is_open: bool) -> str:
    return compute_digest((title, body, is_open))[:16]
