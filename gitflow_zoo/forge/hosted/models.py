"""Structs for the fields of API responses that the engine reads. They follow GitHub's names and values."""

from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec import Struct

from gitflow_zoo.errors import ZooError


def parse_response[T](response_type: type[T], response: Any) -> T:
    """Convert the decoded JSON `response` to `response_type`. Raise `ZooError` if it does not match."""
    try:
        return msgspec.convert(response, response_type)
    except msgspec.ValidationError as error:
        raise ZooError(f"The forge's reply is not as documented ({error}). Check its URL with `zoo doctor`.") from error


def format_api_timestamp(time: datetime) -> str:
    return time.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class User(Struct, frozen=True):
    login: str
    type: str = "User"


class AuthoredContent(Struct, kw_only=True):
    """The fields shared by issues, pull requests, reviews and comments."""

    user: User | None = None
    """None if the account was deleted."""
    body: str | None = None

    @property
    def author(self) -> str:
        return self.user.login if self.user else ""

    @property
    def is_by_person(self) -> bool:
        return self.user is not None and self.user.type != "Bot"

    @property
    def text(self) -> str:
        return (self.body or "").replace("\r\n", "\n")


class Label(Struct):
    name: str


class IssueBase(AuthoredContent, kw_only=True):
    """The fields shared by issues and pull requests."""

    number: int
    html_url: str
    state: str
    created_at: datetime
    updated_at: datetime
    closed_at: datetime | None = None


class Issue(IssueBase, kw_only=True):
    comments: int
    closed_by: User | None = None
    pull_request: dict[str, Any] | None = None


class Repository(Struct):
    full_name: str
    has_issues: bool = True


class PullRequestRef(Struct):
    ref: str
    sha: str
    repo: Repository | None = None


class PullRequest(IssueBase, kw_only=True):
    head: PullRequestRef
    base: PullRequestRef
    labels: list[Label] = []
    merged_at: datetime | None = None
    merge_commit_sha: str | None = None
    merged_by: User | None = None
    """Omitted from list responses, like `mergeable_state`."""
    mergeable_state: str | None = None

    @property
    def is_from_fork(self) -> bool:
        return self.head.repo is None or self.head.repo != self.base.repo


class IssueEvent(Struct):
    event: str
    commit_id: str | None = None


class Reactions(Struct):
    rocket: int = 0


class IssueComment(AuthoredContent, kw_only=True):
    id: int
    issue_url: str
    created_at: datetime
    updated_at: datetime
    reactions: Reactions | None = None

    @property
    def issue_number(self) -> int:
        return int(self.issue_url.rpartition("/")[2])


class PullRequestReview(AuthoredContent, kw_only=True):
    """One user's review of a pull request. Not to be confused with `GateReview`, the state of a gate."""

    id: int
    state: str
    commit_id: str | None = None
    submitted_at: datetime | None = None
    """None while the review is pending."""


class LineComment(AuthoredContent, kw_only=True):
    """A review comment on a line or a file of a pull request's diff."""

    id: int
    path: str
    original_commit_id: str
    diff_hunk: str
    created_at: datetime
    updated_at: datetime
    pull_request_review_id: int | None = None
    in_reply_to_id: int | None = None
    original_line: int | None = None
    original_start_line: int | None = None
    side: str | None = None
    start_side: str | None = None
    subject_type: str | None = None
