"""The records that the fake GitHub stores, and its error type."""

from datetime import datetime
from typing import Any

from msgspec import Struct

ACTIONS_BOT_LOGIN = "github-actions[bot]"


class FakeGitHubError(Exception):
    """An error response in GitHub's format."""

    def __init__(self, status, message, detail=None, headers=None):
        super().__init__(f"{status} {message} {detail or ''}")
        self.status = status
        self.headers = headers or {}
        self.body = {"message": message, "documentation_url": "https://docs.github.com/rest"}
        if detail:
            self.body["errors"] = [{"code": "custom", "message": detail}]


def make_validation_error(detail):
    return FakeGitHubError(422, "Validation Failed", detail)


class FakeComment(Struct, kw_only=True, eq=False):
    id: int
    number: int
    user: str
    body: str
    created_at: datetime
    updated_at: datetime
    reactions: list[tuple[str, str]] = []
    """Pairs of login and reaction type."""


class FakeLineComment(FakeComment, kw_only=True, eq=False):
    review: int
    path: str
    commit: str
    line: int | None = None
    start_line: int | None = None
    side: str = "RIGHT"
    reply_to: int | None = None


class FakeReview(Struct, kw_only=True, eq=False):
    id: int
    number: int
    user: str
    state: str
    body: str
    commit: str
    submitted_at: datetime


class FakeIssue(Struct, kw_only=True, eq=False):
    number: int
    user: str
    title: str
    body: str
    created_at: datetime
    updated_at: datetime
    state: str = "open"
    closed_at: datetime | None = None
    closed_by: str | None = None
    labels: list[str] = []
    removed_labels: list[str] = []
    comments: list[FakeComment] = []


class FakePullRequest(FakeIssue, kw_only=True, eq=False):
    branch: str
    base: str
    head: str
    fork: str | None = None
    """The owner of the fork that contains `branch`."""
    merged_by: str | None = None
    merge_commit: str | None = None
    requested_reviewers: list[str] = []
    reviews: list[FakeReview] = []
    line_comments: list[FakeLineComment] = []


class RecordedRequest(Struct, kw_only=True, eq=False):
    """An API request and its response."""

    method: str
    path: str
    query: dict[str, str]
    body: Any
    headers: dict[str, str]
    user: str | None = None
    route: str | None = None
    """The path template, as written in GitHub's OpenAPI description."""
    status: int = 0
    response_body: Any = None

    def __repr__(self):
        return f"{self.method} {self.path} {self.status}"
