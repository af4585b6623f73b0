"""Show why a run has stopped, using as few endpoints as possible, because any of the others may be the cause."""

from itertools import islice
from typing import Any

from msgspec.structs import replace

from gitflow_zoo.core.branch_names import get_run_branch_prefix
from gitflow_zoo.core.forge_view import StopView
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.core.values import compute_digest
from gitflow_zoo.forge.hosted import markers
from gitflow_zoo.forge.hosted.client import HostedClient
from gitflow_zoo.forge.hosted.models import Issue, IssueComment, PullRequest, Repository, parse_response
from gitflow_zoo.forge.hosted.tracking_issue import TRACKING_ISSUE_LABEL, TrackingIssueWriter
from gitflow_zoo.spec.parsing.decoding import decode_json

MAX_SEARCHED_PAGE_COUNT = 5
"""How many pages of the newest issues or pull requests are searched for a run that the ledger does not link."""


class StopWriter:
    """Publishes one `StopView`. It never marks an event as published, or a command as read."""

    def __init__(self, client: HostedClient, run_id: str, view: StopView) -> None:
        self._client, self._run_id, self._view = client, run_id, view
        self._comment_key = view.key
        self._stop_marker = f"<!-- zoo:stop {view.key} -->"
        # A recorded stop is in every view of the run, so its body must not differ from theirs.
        self._body = view.body if view.is_recorded or not view.is_open else f"{view.body}\n\n{self._stop_marker}"

    def publish_stop(self, state: State | None) -> bool:
        """Update the issue and post the comment, unless that is done. Return False if there is nowhere to post."""
        number = self._update_tracking_issue(state) if state else self._update_issue_without_state()
        if self._view.comment and (number := number or self._find_pull_request(state)):
            self._post_comment_once(number)
        return number is not None

    def _update_tracking_issue(self, state: State) -> int | None:
        writer, view = TrackingIssueWriter(self._client, state), self._view
        self._extend_comment_key(writer.marker if writer.issue else None)
        if writer.issue is None and writer.has_issues_enabled:
            writer.create_issue(state, view.title, self._body)
            self._extend_comment_key(writer.marker)
        if writer.issue is None:
            return None
        if not (writer.is_up_to_date(view.title, self._body, True) or self._stop_marker in writer.issue.text):
            writer.update_issue(view.title, self._body, True, writer.marker)
        return writer.issue.number

    def _extend_comment_key(self, marker: markers.TrackingIssueMarker | None) -> None:
        """Without a ledger, only `marker` shows that a sync has succeeded since the same error was last reported."""
        if marker and not self._view.has_readable_ledger:
            self._comment_key = f"{self._view.key}-{compute_digest((marker.seq, marker.since))[:8]}"

    def _update_issue_without_state(self) -> int | None:
        view, issue = self._view, self._find_issue()
        marker = _parse_tracking_marker(issue) if issue else None
        if marker and (view.is_failed_start or not view.is_open):
            # That issue tracks a run that did start.
            issue = marker = None
        self._extend_comment_key(marker)
        if marker:
            body = markers.format_body_with_markers(self._run_id, self._body, replace(marker, content_digest=""))
        else:
            body = f"<!-- zoo:run {self._run_id} -->\n\n{self._body}"
        if issue and self._stop_marker not in issue.text:
            self._client.patch(f"issues/{issue.number}", {"body": body, "state": "open" if view.is_open else "closed"})
        elif not issue and view.is_failed_start and parse_response(Repository, self._client.get("")).has_issues:
            fields = {"title": view.title, "body": body, "labels": self._client.resolve_labels([TRACKING_ISSUE_LABEL])}
            issue = parse_response(Issue, self._client.post("issues", fields))
        return issue.number if issue else None

    def _list_newest_items(self, path: str, **query: str) -> list[Any]:
        pages = islice(self._client.iter_pages(path, **query), MAX_SEARCHED_PAGE_COUNT)
        return [item for page in pages for item in page.items]

    def _find_issue(self) -> Issue | None:
        issue_state = "open" if self._view.is_failed_start or not self._view.is_open else "all"
        items = self._list_newest_items("issues", labels=TRACKING_ISSUE_LABEL, state=issue_state)
        issues = (
            issue
            for issue in parse_response(list[Issue], items)
            if not issue.pull_request
            and markers.parse_run_marker(issue.text) == self._run_id
            and markers.has_trusted_author(self._client, issue)
        )
        return max(issues, key=lambda issue: issue.number, default=None)

    def _find_pull_request(self, state: State | None) -> int | None:
        """Return the number of the run's newest pull request."""
        if numbers := [link.number for branch, link in (state.forge_links if state else {}).items() if branch]:
            return max(numbers)
        pulls = parse_response(list[PullRequest], self._list_newest_items("pulls", state="all"))
        prefix = get_run_branch_prefix(self._run_id)
        return max(
            (pull.number for pull in pulls if pull.head.ref.startswith(prefix) and not pull.is_from_fork), default=None
        )

    def _post_comment_once(self, number: int) -> None:
        path = f"issues/{number}/comments"
        if not any(
            markers.parse_comment_marker(comment) == self._comment_key
            and markers.has_trusted_author(self._client, comment)
            for comment in parse_response(list[IssueComment], self._client.list_items(path))
        ):
            self._client.post(path, {"body": markers.append_comment_marker(self._view.comment, self._comment_key)})


def _parse_tracking_marker(issue: Issue) -> markers.TrackingIssueMarker | None:
    """Return the state marker of `issue`, whichever run it belongs to."""
    try:
        return decode_json(markers.parse_trailing_marker(issue, "shown") or "", markers.TrackingIssueMarker)
    except ValueError:
        return None
