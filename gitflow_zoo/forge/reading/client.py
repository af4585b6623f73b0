"""The API client of one attempt: its limits, and the reads in which hosted forges differ."""

import re
import threading
from abc import abstractmethod
from collections.abc import Callable, Mapping
from itertools import count
from typing import Any, ClassVar

from gitflow_zoo.clock import Clock
from gitflow_zoo.errors import ZooError
from gitflow_zoo.execution.forge_reader import IssueQuery, WorkflowRunQuery
from gitflow_zoo.forge.hosted.client import HostedClient
from gitflow_zoo.forge.hosted.connection import RepositoryAddress
from gitflow_zoo.forge.hosted.errors import ForgeRequestError
from gitflow_zoo.forge.hosted.models import LineComment, PullRequestReview, parse_response
from gitflow_zoo.forge.reading.download import Download, download_text
from gitflow_zoo.forge.reading.models import CheckRun, CommitStatus, IssueDetails, Page, WorkflowRun
from gitflow_zoo.log import DebugLogger

_logger = DebugLogger(__name__)

MAX_REQUEST_COUNT = 100
RESERVED_REQUEST_COUNT = 200
"""The part of the token's rate limit that is left to the engine, however many attempts read."""
MAX_TOTAL_WAIT_SECONDS = 130
"""The sum of an attempt's delays for retries and rate limits. GitHub's limit on searches resets every minute."""
PAGE_SIZE = 30


class ReadClient(HostedClient):
    """It has its own connection and lock, so the engine's requests never wait for it.

    A subclass lists this class before the forge's client among its bases.
    """

    page_size_parameter: ClassVar[str]
    max_page_size: ClassVar[int]
    permission_hints: ClassVar[tuple[tuple[str, str], ...]]
    """The hints for `ForgeRequestError` that name what the token needs for a read."""

    def __init__(self, address: RepositoryAddress, token_source: Callable[[], str], clock: Clock) -> None:
        super().__init__(address, token_source, clock)
        self.closed_event = threading.Event()
        self.used_tokens: set[str] = set()
        self._request_count = 0
        self._total_wait_seconds = 0.0
        self._reserve_reset_time = 0
        """The Unix time until which only `RESERVED_REQUEST_COUNT` requests remain."""

    @abstractmethod
    def search_issues(self, query: IssueQuery) -> Page[IssueDetails]: ...

    @abstractmethod
    def list_workflow_runs(self, query: WorkflowRunQuery) -> Page[WorkflowRun]: ...

    @abstractmethod
    def list_check_runs(self, commit: str) -> Page[CheckRun]: ...

    @abstractmethod
    def list_statuses(self, commit: str) -> Page[CommitStatus]:
        """Return the latest status of each context."""

    @abstractmethod
    def download_diff(self, number: int) -> Download:
        """Return the diff of a pull request. Raise `ForgeRequestError` with status 406 if it is too large."""

    def get_issue(self, number: int) -> IssueDetails:
        return parse_response(IssueDetails, self.get(f"issues/{number}"))

    def get_workflow_run(self, run_id: int) -> WorkflowRun:
        return parse_response(WorkflowRun, self.get(f"actions/runs/{run_id}"))

    def list_reviews_and_comments(self, number: int) -> tuple[list[PullRequestReview], list[LineComment]]:
        """Return the submitted reviews and their line comments, without the private draft of the token's user."""
        reviews = self.list_reviews(number)
        draft_ids = {review.id for review in reviews if review.submitted_at is None}
        return (
            [review for review in reviews if review.id not in draft_ids],
            [comment for comment in self.list_line_comments(number) if comment.pull_request_review_id not in draft_ids],
        )

    def fetch_page[Item](
        self,
        item_type: type[Item],
        path: str,
        page_number: int,
        query: Mapping[str, str | None] = frozendict(),
        *,
        key: str = "",
        page_size: int = PAGE_SIZE,
    ) -> Page[Item]:
        """Return one page of the list at `path`, which is in the response's field `key` if that is not empty."""
        parameters: dict[str, str | int] = {name: value for name, value in query.items() if value}
        parameters |= {"page": page_number, self.page_size_parameter: page_size}
        response, headers = self._request_with_retries("GET", path, parameters)
        fields = parse_response(dict[str, Any], response) if key else {"": response}
        items = [parse_response(item_type, item) for item in parse_response(list[Any], fields.get(key) or [])]
        total_count = int(headers["x-total-count"]) if "x-total-count" in headers else fields.get("total_count")
        has_next = 'rel="next"' in headers.get("link", "") or (total_count or 0) > page_number * page_size
        return Page(items, has_next and bool(items), total_count)

    def fetch_items[Item](self, item_type: type[Item], path: str, max_count: int = 500, key: str = "") -> Page[Item]:
        """Return the list at `path` as one page. Fetch no more after `max_count` items."""
        items: list[Item] = []
        for page_number in count(1):
            page = self.fetch_page(item_type, path, page_number, key=key, page_size=self.max_page_size)
            items += page.items
            if not page.has_next or len(items) >= max_count:
                break
        return Page(items, page.has_next)

    def download_text(self, path: str, media_type: str, *, keep_end: bool) -> Download:
        self._count_request()
        url, headers = self._resolve_url(path), {"Accept": media_type, "User-Agent": "gitflow-zoo"}
        with _logger.log_duration("GET %s as text", url):
            download = download_text(
                self.address.api_url + url,
                self._load_token(),
                headers,
                keep_end=keep_end,
                closed_event=self.closed_event,
            )
        self._record_rate_limit(download.headers)
        if download.status == 200:
            return download
        if self._get_rate_limit_delay(download.status, download.headers, download.text) is not None:
            raise ZooError(f"{self.display_name}'s rate limit is reached. Continue with what you have read.")
        raise self.create_request_error(f"GET {url}", download.status, download.text)

    def create_request_error(self, request: str, status: int, text: str) -> ForgeRequestError:
        hints = (
            (r"^\S+ \S+ 401\b", "The engine's token is wrong or has expired."),
            (r"^\S+ \S+ 410\b", "It was deleted, has expired or is turned off."),
            *self.permission_hints,
            (r"^\S+ \S+ 5\d\d\b", "Try again."),
            ("", "Check the arguments."),
        )
        return ForgeRequestError(self.display_name, request, status, text, hints)

    def sleep_seconds(self, seconds: float) -> None:
        if self._total_wait_seconds + seconds > MAX_TOTAL_WAIT_SECONDS:
            raise ZooError(
                f"{self.display_name} is unavailable or its rate limit is reached. Continue with what you have read."
            )
        self._total_wait_seconds += seconds
        super().sleep_seconds(seconds)

    def _send_request(
        self, method: str, url: str, query: Mapping[str, str | int], body: object, **extra_headers: str
    ) -> tuple[int, dict[str, str], str]:
        self._count_request()
        response = super()._send_request(method, url, query, body, **extra_headers)
        self._record_rate_limit(response[1])
        return response

    def _load_token(self) -> str:
        token = super()._load_token()
        self.used_tokens.add(token)
        return token

    def _count_request(self) -> None:
        """Count one request, or raise `ZooError` if it must not be sent."""
        if self.closed_event.is_set():
            raise ZooError("The attempt has ended.")
        if self._request_count >= MAX_REQUEST_COUNT:
            raise ZooError(
                f"This attempt has made the {MAX_REQUEST_COUNT} requests to {self.display_name} that it is allowed. "
                "Continue with what you have read."
            )
        if (server_time := self.estimate_server_time(True) or self._clock.now()).timestamp() < self._reserve_reset_time:
            minutes = (self._reserve_reset_time - server_time.timestamp()) // 60 + 1
            raise ZooError(
                f"For {minutes:.0f} min, the rest of {self.display_name}'s rate limit is reserved for the engine. "
                "Continue with what you have read."
            )
        self._request_count += 1

    def _record_rate_limit(self, headers: Mapping[str, str]) -> None:
        remaining, reset_time = headers.get("x-ratelimit-remaining", ""), headers.get("x-ratelimit-reset", "")
        # Searches have a separate limit, which the engine does not use.
        is_shared_limit = headers.get("x-ratelimit-resource") == "core"
        if is_shared_limit and remaining.isdecimal() and reset_time.isdecimal():
            self._reserve_reset_time = int(reset_time) if int(remaining) <= RESERVED_REQUEST_COUNT else 0


def split_keywords(keywords: str) -> list[str]:
    """Return the words of `keywords`, without any character that is syntax in a search expression."""
    words = re.findall(r"\w+(?:[.-]\w+)*", keywords.lower())
    if keywords.strip() and not words:
        raise ZooError("`keywords` has no letters or digits. Search for words, or omit it.")
    return words
