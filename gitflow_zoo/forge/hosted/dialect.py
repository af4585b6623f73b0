"""The names and API operations in which hosted forges differ. All other code in this package is the same for each."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, ClassVar, NamedTuple

from gitflow_zoo.core.posts import LineCommentView
from gitflow_zoo.errors import ZooError
from gitflow_zoo.forge.hosted.models import Issue, LineComment, PullRequest, PullRequestReview


class ResponsePage(NamedTuple):
    items: list[Any]
    has_next: bool


class ForgeDialect(ABC):
    """What a subclass of `HostedClient` implements. Results have the fields and values of the structs in `models`."""

    display_name: ClassVar[str]
    url_variable: ClassVar[str]
    """The environment variable that selects the server."""
    no_user_message: ClassVar[str]
    """The error message for a token that may not read its own user."""
    trusts_bots: ClassVar[bool]
    """True if a bot can post in a repository only with an administrator's consent."""
    merge_methods: ClassVar[tuple[str, ...]]
    """In order of preference."""

    # Responses

    @abstractmethod
    def normalize_response(self, response: Any) -> Any:
        """Return the decoded JSON `response` with the fields and values that the structs in `models` expect."""

    @abstractmethod
    def create_request_error(self, request: str, status: int, text: str) -> ZooError:
        """Return the error for a rejected `request`. Unless the server is another forge, a `ForgeRequestError`."""

    @abstractmethod
    def iter_pages(self, path: str, **query: str | int) -> Iterator[ResponsePage]:
        """Yield the pages of the list at `path`, fetching each one lazily."""

    # Users

    @abstractmethod
    def fetch_push_permission(self, login: str) -> bool:
        """Return True if `login` may push, and False if not or if there is no such user."""

    # Issues

    @abstractmethod
    def iter_issue_pages(self, label: str | None, since: datetime) -> Iterator[ResponsePage]:
        """Yield the issues that were updated after `since`, newest first. Those without `label` may be omitted."""

    @abstractmethod
    def get_closed_issue(self, number: int) -> Issue:
        """Return the issue or pull request `number`, with `closed_by`."""

    @abstractmethod
    def resolve_labels(self, names: Sequence[str]) -> Sequence[str | int]:
        """Return the values by which a request refers to the labels `names`, which need not exist yet."""

    @abstractmethod
    def add_labels(self, number: int, names: Sequence[str]) -> None:
        """Add the labels `names`, which need not exist yet, to the issue or pull request `number`."""

    @abstractmethod
    def list_removed_labels(self, number: int) -> list[str]:
        """Return the name of each label that has ever been removed from the issue or pull request `number`."""

    # Pull requests

    @abstractmethod
    def get_pull_request(self, number: int) -> PullRequest:
        """Return the pull request `number`. If it was merged, its head is the commit that was merged."""

    @abstractmethod
    def update_pull_request(self, number: int, fields: dict[str, str]) -> PullRequest:
        """Set `fields` and return the pull request. If it was merged meanwhile, its state is left unchanged."""

    @abstractmethod
    def iter_pull_request_pages(self, base: str, state: str) -> Iterator[ResponsePage]:
        """Yield the pull requests against the branch `base` that have `state`, most recently updated first."""

    @abstractmethod
    def list_pull_requests_by_head(self, branch: str, state: str, since: datetime) -> list[PullRequest]:
        """Return at least the pull requests from `branch` with `state` that are newer than `since`, newest first."""

    @abstractmethod
    def merge_pull_request(self, number: int, head: str, method: str) -> None:
        """Merge exactly the commit `head`. A `ForgeRequestError` with status 405 means: try another `method`."""

    @abstractmethod
    def can_detect_pushed_merge(self) -> bool:
        """Return True if a pull request becomes merged when its head is pushed to its base branch."""

    # Reviews

    @abstractmethod
    def list_reviews(self, pull_number: int) -> list[PullRequestReview]:
        """Return the reviews, oldest first. Each standalone line comment and each reply has its own review."""

    @abstractmethod
    def list_line_comments(self, pull_number: int) -> list[LineComment]:
        """Return the line comments of all reviews, oldest first."""

    @abstractmethod
    def post_thread_reply(self, pull_number: int, root_comment_id: int, body: str) -> LineComment:
        """Reply to a line comment. Raise `ForgeRequestError` with status 404 or 422 if that is impossible."""

    @abstractmethod
    def post_comment_review(self, pull_number: int, head: str, body: str, comments: Sequence[LineCommentView]) -> Any:
        """Submit a review of the commit `head` that neither approves nor requests changes, and return the response."""
