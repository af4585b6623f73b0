"""Fetch a run's pull requests and comments in as few requests as possible."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime

from gitflow_zoo.core.branch_names import get_main_branch
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.forge.hosted import markers
from gitflow_zoo.forge.hosted.client import HostedClient
from gitflow_zoo.forge.hosted.errors import ForgeRequestError
from gitflow_zoo.forge.hosted.models import IssueComment, PullRequest, format_api_timestamp, parse_response
from gitflow_zoo.forge.hosted.source_ids import format_close_signal_id
from gitflow_zoo.forge.hosted.tracking_issue import estimate_earliest_start_time

MAX_POLLED_ISSUE_COUNT = 10


class ForgeSnapshot:
    """A run's pull requests, and the comments that were created or edited after `since`."""

    def __init__(
        self,
        client: HostedClient,
        state: State,
        tracking_issue_number: int | None,
        since: datetime,
        is_issue_uncommented: bool,
        is_repeated: bool,
    ) -> None:
        """Pass `is_issue_uncommented` if the tracking issue is known to have no comments, which saves a request.

        Pass `is_repeated` for a poll. Its requests for single issues are free until one of those changes, whereas the
        request for the whole repository counts after any comment.
        """
        self._client = client
        self._since = since
        self.pulls: dict[str, PullRequest] = {}
        """By branch: the pull requests of the delivery, the open gates, and other gates that were updated recently."""
        if state.reviews_by_branch:
            self._fetch_pull_requests(state)
        delivery = state.delivery
        has_delivery_pull = delivery and (delivery.is_unmerged or delivery.branch in state.forge_links)
        if delivery and has_delivery_pull and (pull := find_pull_request(client, state, delivery.branch)):
            self.pulls[delivery.branch] = pull
        self.server_time = client.server_time
        """The forge's time before any review or comment was requested."""
        self.branches_by_issue_number: dict[int, str | None] = (
            {tracking_issue_number: None} if tracking_issue_number else {}
        )
        """The issues and pull requests that may have new commands, each with its branch or None."""
        self.branches_by_issue_number |= {
            link.number: None
            for branch, link in state.forge_links.items()
            if branch and branch not in state.reviews_by_branch and branch not in self.pulls
        }
        self.branches_by_issue_number |= {
            pull.number: branch for branch, pull in self.pulls.items() if pull.updated_at >= since
        }
        self._comments: dict[int, list[IssueComment]] = defaultdict(
            list, {tracking_issue_number: []} if tracking_issue_number and is_issue_uncommented else {}
        )
        unread_count = len(self.branches_by_issue_number) - len(self._comments)
        max_request_count = MAX_POLLED_ISSUE_COUNT if is_repeated else 1
        self._has_all_comments = unread_count > max_request_count and self._try_fetch_all_comments()

    def get_comments(self, number: int) -> list[IssueComment]:
        """Return the comments on the issue or pull request `number` that were created or edited after `since`."""
        if not self._has_all_comments and number not in self._comments:
            try:
                since = format_api_timestamp(self._since)
                response = self._client.list_items(f"issues/{number}/comments", since=since)
            except ForgeRequestError as error:
                if not error.is_not_found:
                    raise
                response = []
            self._comments[number] = parse_response(list[IssueComment], response)
        return self._comments[number]

    def get_all_comments(self, pull: PullRequest) -> list[IssueComment]:
        """Return the whole conversation of `pull`."""
        if pull.created_at >= self._since:
            return self.get_comments(pull.number)
        return parse_response(list[IssueComment], self._client.list_items(f"issues/{pull.number}/comments"))

    def _try_fetch_all_comments(self) -> bool:
        """Fetch the recent comments of the whole repository in one request.

        Return False if they exceed one page, in which case one request per issue is cheaper.
        """
        page = next(self._client.iter_pages("issues/comments", since=format_api_timestamp(self._since)))
        if not page.has_next:
            for comment in parse_response(list[IssueComment], page.items):
                self._comments[comment.issue_number].append(comment)
        return not page.has_next

    def _fetch_pull_requests(self, state: State) -> None:
        base, has_more_pages = get_main_branch(state.run), False
        for page in self._client.iter_pull_request_pages(base, "all"):
            pulls, has_more_pages = parse_response(list[PullRequest], page.items), page.has_next
            self._add_pull_requests(state, pulls)
            if pulls and pulls[-1].updated_at < self._since:
                break
        if has_more_pages and self._list_branches_without_pull_request(state):
            for page in self._client.iter_pull_request_pages(base, "open"):
                self._add_pull_requests(state, parse_response(list[PullRequest], page.items))
        for branch in self._list_branches_without_pull_request(state):
            if pull := _find_linked_pull_request(self._client, state, branch):
                self.pulls[branch] = pull

    def _list_branches_without_pull_request(self, state: State) -> list[str]:
        return [review.branch for review in state.gates.values() if review.branch not in self.pulls]

    def _add_pull_requests(self, state: State, pulls: Iterable[PullRequest]) -> None:
        for pull in pulls:
            branch = pull.head.ref
            if branch in state.reviews_by_branch and branch not in self.pulls:
                link = state.forge_links.get(branch)
                if link.number == pull.number if link else can_adopt_pull_request(self._client, state, pull):
                    self.pulls[branch] = pull


def find_pull_request(client: HostedClient, state: State, branch: str) -> PullRequest | None:
    """Return the pull request of `branch`. A delivery can have a newer one than the ledger knows, after a crash."""
    is_gate = branch in state.reviews_by_branch
    if linked_pull := _find_linked_pull_request(client, state, branch):
        is_delivering_again = state.delivery and state.delivery.is_unmerged and linked_pull.state == "closed"
        if not (is_delivering_again and format_close_signal_id(state, linked_pull) in state.consumed_signal_ids):
            return linked_pull
    candidates = [] if is_gate else list_branch_pull_requests(client, state, branch, "all")
    return next((pull for pull in candidates if can_adopt_pull_request(client, state, pull)), linked_pull)


def _find_linked_pull_request(client: HostedClient, state: State, branch: str) -> PullRequest | None:
    """Return the pull request of `branch` that the ledger names, unless an administrator has deleted it."""
    try:
        return client.get_pull_request(link.number) if (link := state.forge_links.get(branch)) else None
    except ForgeRequestError as error:
        if not error.is_not_found:
            raise
        return None


def list_branch_pull_requests(client: HostedClient, state: State, branch: str, pull_state: str) -> list[PullRequest]:
    """Return the pull requests from this repository's `branch` that have `pull_state`, newest first."""
    pulls = client.list_pull_requests_by_head(branch, pull_state, estimate_earliest_start_time(client, state))
    return [pull for pull in pulls if pull.head.ref == branch and not pull.is_from_fork]


def can_adopt_pull_request(client: HostedClient, state: State, pull: PullRequest) -> bool:
    """Return True if the run may use `pull`, which its ledger lacks: it was created before a crash, or manually."""
    if pull.is_from_fork or not (
        pull.state == "open" or markers.parse_state_marker(pull, markers.PullRequestMarker, state)
    ):
        return False
    return markers.has_trusted_author(client, pull)
