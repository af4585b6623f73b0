"""The client for GitHub's REST API."""

import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any
from urllib.parse import parse_qsl, quote, urlsplit

from gitflow_zoo.clock import SYSTEM_CLOCK, Clock
from gitflow_zoo.core.posts import LineCommentView
from gitflow_zoo.forge.github.error_hints import APP_ERROR_HINTS, DELIVERY_TOKEN_HINTS, ERROR_HINTS
from gitflow_zoo.forge.github.response_cache import Response, ResponseCache
from gitflow_zoo.forge.github.server_check import reject_gitea_server
from gitflow_zoo.forge.hosted.client import HostedClient
from gitflow_zoo.forge.hosted.connection import RenewableTokenSource, RepositoryAddress
from gitflow_zoo.forge.hosted.dialect import ResponsePage
from gitflow_zoo.forge.hosted.errors import ForgeRequestError
from gitflow_zoo.forge.hosted.models import (
    Issue,
    IssueEvent,
    Label,
    LineComment,
    PullRequest,
    PullRequestReview,
    format_api_timestamp,
    parse_response,
)

MAX_WRITES_PER_MINUTE = 75
"""GitHub allows 80."""
PAGE_SIZE = 100
PROPAGATION_RETRY_DELAYS_SECONDS = (0.5, 1, 2, 4, 8)
"""The delays after GitHub reports that a pull request, a branch or a commit that was just created does not exist."""

_PROPAGATION_ERROR_PATTERN = re.compile(
    r"Could not resolve to a node|No commit found for SHA|SHA does not exist|"
    r'"field":\s*"(head|base)",\s*"code":\s*"invalid"'
)
_NEXT_LINK_PATTERN = re.compile(r'<([^>]+)>;\s*rel="next"')


class _LabelEvent(IssueEvent):
    label: Label | None = None


class GitHubClient(HostedClient):
    """`ForgeDialect` documents the methods.

    A request names no API version, so that it gets the oldest one that is supported and never a 410.
    """

    display_name = "GitHub"
    url_variable = "GITHUB_API_URL"
    no_user_message = (
        "This GitHub token belongs to no person, and only a person can do this. "
        "Set GITHUB_TOKEN to your own token, or run `gh auth login`."
    )
    # An app can post only if an administrator has installed it, and the permission endpoint omits apps.
    trusts_bots = True
    merge_methods = ("merge", "squash", "rebase")

    def __init__(
        self,
        address: RepositoryAddress,
        token_source: Callable[[], str],
        clock: Clock = SYSTEM_CLOCK,
        *,
        is_for_delivery: bool = False,
    ) -> None:
        super().__init__(address, token_source, clock)
        is_app = isinstance(token_source, RenewableTokenSource)
        self._token_hints = APP_ERROR_HINTS if is_app else DELIVERY_TOKEN_HINTS if is_for_delivery else ()
        self._response_cache = ResponseCache()
        self._write_times: deque[datetime] = deque(maxlen=MAX_WRITES_PER_MINUTE)

    def _send_request(
        self, method: str, url: str, query: Mapping[str, str | int], body: object, **extra_headers: str
    ) -> Response:
        """Make a read conditional. Pace a write, and repeat it while its subject has not propagated."""
        with self._lock:
            if method == "GET":
                cache_key = url, *query.items()
                headers = self._response_cache.get_conditional_headers(cache_key)
                response = super()._send_request(method, url, query, body, **headers)
                return self._response_cache.resolve_response(cache_key, response)
            for delay_seconds in (*PROPAGATION_RETRY_DELAYS_SECONDS, None):
                self._wait_for_write_slot()
                response = super()._send_request(method, url, query, body)
                self._write_times.append(self.server_time)
                if not (delay_seconds and response[0] == 422 and _PROPAGATION_ERROR_PATTERN.search(response[2])):
                    break
                self.sleep_seconds(delay_seconds)
            return response

    def _wait_for_write_slot(self) -> None:
        if len(self._write_times) == self._write_times.maxlen and (now := self.estimate_server_time(True)):
            # The margin covers the Date header's resolution of one second.
            delay_seconds = 62 - (now - self._write_times[0]).total_seconds()
            if delay_seconds > 0:
                self.sleep_seconds(delay_seconds)

    def normalize_response(self, response: Any) -> Any:
        return response

    def create_request_error(self, request: str, status: int, text: str) -> ForgeRequestError:
        error = ForgeRequestError(self.display_name, request, status, text, (*self._token_hints, *ERROR_HINTS))
        # GitHub's own errors have a JSON message.
        if status < 405 and not error.reason:
            reject_gitea_server(self.address)
        return error

    def iter_pages(self, path: str, **query: str | int) -> Iterator[ResponsePage]:
        page_query: Mapping[str, str | int] | None = {"per_page": PAGE_SIZE, **query}
        while page_query:
            items, headers = self._request_with_retries("GET", path, page_query)
            link = _NEXT_LINK_PATTERN.search(headers.get("link", ""))
            if not link and len(items) >= PAGE_SIZE:
                # The ETag of a full page does not change when another page is added.
                self._response_cache.discard_response((self._resolve_url(path), *page_query.items()))
            page_query = dict(parse_qsl(urlsplit(link[1]).query)) if link else None
            yield ResponsePage(items, bool(page_query))

    def fetch_push_permission(self, login: str) -> bool:
        try:
            return self.get(f"collaborators/{quote(login, safe='')}/permission")["permission"] in ("admin", "write")
        except ForgeRequestError as error:
            if error.status != 404:
                raise
            return False

    def iter_issue_pages(self, label: str | None, since: datetime) -> Iterator[ResponsePage]:
        label_filter = {"labels": label} if label else {}
        return self.iter_pages("issues", **label_filter, state="all", since=format_api_timestamp(since))

    def get_closed_issue(self, number: int) -> Issue:
        return parse_response(Issue, self.get(f"issues/{number}"))

    def resolve_labels(self, names: Sequence[str]) -> Sequence[str]:
        return names

    def add_labels(self, number: int, names: Sequence[str]) -> None:
        self.post(f"issues/{number}/labels", {"labels": list(names)})

    def list_removed_labels(self, number: int) -> list[str]:
        events = parse_response(list[_LabelEvent], self.list_items(f"issues/{number}/events"))
        return [event.label.name for event in events if event.event == "unlabeled" and event.label]

    def get_pull_request(self, number: int) -> PullRequest:
        return parse_response(PullRequest, self.get(f"pulls/{number}"))

    def update_pull_request(self, number: int, fields: dict[str, str]) -> PullRequest:
        return parse_response(PullRequest, self.patch(f"pulls/{number}", fields))

    def iter_pull_request_pages(self, base: str, state: str) -> Iterator[ResponsePage]:
        return self.iter_pages("pulls", base=base, state=state, sort="updated", direction="desc")

    def list_pull_requests_by_head(self, branch: str, state: str, since: datetime) -> list[PullRequest]:
        head = f"{self.address.repository.partition('/')[0]}:{branch}"
        return parse_response(list[PullRequest], self.list_items("pulls", head=head, state=state))

    def merge_pull_request(self, number: int, head: str, method: str) -> None:
        self.put(f"pulls/{number}/merge", {"sha": head, "merge_method": method})

    def can_detect_pushed_merge(self) -> bool:
        return True

    def list_reviews(self, pull_number: int) -> list[PullRequestReview]:
        return parse_response(list[PullRequestReview], self.list_items(f"pulls/{pull_number}/reviews"))

    def list_line_comments(self, pull_number: int) -> list[LineComment]:
        return parse_response(list[LineComment], self.list_items(f"pulls/{pull_number}/comments"))

    def post_thread_reply(self, pull_number: int, root_comment_id: int, body: str) -> LineComment:
        path = f"pulls/{pull_number}/comments/{root_comment_id}/replies"
        return parse_response(LineComment, self.post(path, {"body": body}))

    def post_comment_review(self, pull_number: int, head: str, body: str, comments: Sequence[LineCommentView]) -> Any:
        line_comments = [
            {"path": comment.path, "line": comment.line, "side": "RIGHT", "body": comment.body} for comment in comments
        ]
        fields = {"event": "COMMENT", "commit_id": head, "body": body, "comments": line_comments}
        return self.post(f"pulls/{pull_number}/reviews", fields)
