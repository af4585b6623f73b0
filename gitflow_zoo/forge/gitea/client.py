"""The client for Gitea's REST API."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import count
from typing import Any

from msgspec.structs import replace

from gitflow_zoo.core.posts import LineCommentView
from gitflow_zoo.errors import TaskError
from gitflow_zoo.forge.gitea.connection import SERVER_URL_VARIABLE, TOKEN_VARIABLE
from gitflow_zoo.forge.gitea.models import Review, ReviewComment, TimelineEvent, normalize_item
from gitflow_zoo.forge.gitea.permissions import PermissionResolver
from gitflow_zoo.forge.gitea.reviews import SUBMITTED_REVIEW_STATES, ReviewListing
from gitflow_zoo.forge.hosted.client import HostedClient
from gitflow_zoo.forge.hosted.delivery_merge import MERGEABILITY_POLL_DELAYS_SECONDS
from gitflow_zoo.forge.hosted.dialect import ResponsePage
from gitflow_zoo.forge.hosted.errors import ForgeRequestError
from gitflow_zoo.forge.hosted.markers import parse_comment_marker
from gitflow_zoo.forge.hosted.models import (
    Issue,
    Label,
    LineComment,
    PullRequest,
    PullRequestReview,
    format_api_timestamp,
    parse_response,
)

PAGE_SIZE = 100
"""The requested size. The server reduces it to its own maximum, which is 50 by default."""
LABEL_COLOR = "#ededed"

_TOKEN_SCOPES = "write:repository, write:issue, read:user and read:organization"
_ERROR_HINTS = (
    (r" 401\b", f"The token is wrong or was deleted. Set {TOKEN_VARIABLE} to a new one from Settings > Applications."),
    (r" 403\b.*scope", f"Set {TOKEN_VARIABLE} to a token with the scopes {_TOKEN_SCOPES}."),
    (r" 403\b", "Give the token's user write access to the repository's code, issues and pull requests."),
    (r"/pulls 404\b", "Turn on pull requests in the repository's settings. `zoo doctor` checks the set-up."),
    (r" 404\b", f"Check {SERVER_URL_VARIABLE}, the repository's name in `origin`, and that the token may see it."),
    (r" 423\b", "The repository is archived. Unarchive it in its settings."),
)


class GiteaClient(HostedClient):
    """`ForgeDialect` documents the methods."""

    display_name = "Gitea"
    url_variable = SERVER_URL_VARIABLE
    no_user_message = (
        f"This Gitea token may not read its own user. Set {TOKEN_VARIABLE} to one with the scopes {_TOKEN_SCOPES}."
    )
    # A bot is an account of the whole server, and has permissions like any user.
    trusts_bots = False
    merge_methods = ("merge", "squash", "rebase", "rebase-merge", "fast-forward-only")

    def normalize_response(self, response: Any) -> Any:
        return [normalize_item(item) for item in response] if isinstance(response, list) else normalize_item(response)

    def create_request_error(self, request: str, status: int, text: str) -> ForgeRequestError:
        return ForgeRequestError(self.display_name, request, status, text, _ERROR_HINTS)

    def iter_pages(self, path: str, **query: str | int) -> Iterator[ResponsePage]:
        # Most lists have no Link header. Some ignore `page`, and some count items that they hide, such as draft
        # reviews. The timeline's count is correct only without `page`.
        seen_ids: set[int] = set()
        for page_number in count(1):
            page_query = {"limit": PAGE_SIZE, **query} | ({"page": page_number} if page_number > 1 else {})
            response, headers = self._request_with_retries("GET", path, page_query)
            items = [
                item for item in parse_response(list[dict[str, Any]], response or []) if item["id"] not in seen_ids
            ]
            seen_ids.update(item["id"] for item in items)
            has_next = bool(items) and len(seen_ids) < int(headers.get("x-total-count", 0))
            yield ResponsePage(items, has_next)
            if not has_next:
                return

    def fetch_push_permission(self, login: str) -> bool:
        return PermissionResolver(self).can_push(login)

    def iter_issue_pages(self, label: str | None, since: datetime) -> Iterator[ResponsePage]:
        # Label names are not unique, and a filter by name matches only issues that have every label of that name.
        return self.iter_pages("issues", type="issues", state="all", since=format_api_timestamp(since))

    def get_closed_issue(self, number: int) -> Issue:
        issue = parse_response(Issue, self.get(f"issues/{number}"))
        closing_users = [event.user for event in self.list_timeline_events(number) if event.type == "close"]
        return replace(issue, closed_by=closing_users[-1] if closing_users else None)

    def list_timeline_events(self, number: int) -> list[TimelineEvent]:
        return parse_response(list[TimelineEvent], self.list_items(f"issues/{number}/timeline"))

    def resolve_labels(self, names: Sequence[str]) -> Sequence[int]:
        ids_by_name = {label["name"].casefold(): label["id"] for label in self.list_items("labels")}
        return [
            ids_by_name.get(name.casefold()) or self.post("labels", {"name": name, "color": LABEL_COLOR})["id"]
            for name in names
        ]

    def add_labels(self, number: int, names: Sequence[str]) -> None:
        # A name also selects a label of the organization, but Gitea ignores a name that does not exist.
        path = f"issues/{number}/labels"
        labels = parse_response(list[Label], self.post(path, {"labels": list(names)}) or [])
        if missing_names := [name for name in names if name not in {label.name for label in labels}]:
            self.post(path, {"labels": self.resolve_labels(missing_names)})

    def list_removed_labels(self, number: int) -> list[str]:
        # The body of a label event is "1" for an addition, and empty for a removal.
        events = self.list_timeline_events(number)
        return [event.label.name for event in events if event.type == "label" and event.label and not event.body]

    def get_pull_request(self, number: int) -> PullRequest:
        return self._parse_pull_request(self.get(f"pulls/{number}"))

    def update_pull_request(self, number: int, fields: dict[str, str]) -> PullRequest:
        try:
            return self._parse_pull_request(self.patch(f"pulls/{number}", fields))
        except ForgeRequestError as error:
            # Gitea has then already stored the title and the body.
            if "already merged" not in error.reason:
                raise
            return self.get_pull_request(number)

    def _parse_pull_request(self, response: Any) -> PullRequest:
        """Parse a single pull request. Its head follows the branch even after a merge, unlike that in a list."""
        pull = parse_response(PullRequest, response)
        if pull.merged_at:
            pull.head.sha = self.get(f"git/refs/pull/{pull.number}/head")[0]["object"]["sha"]
        return pull

    def iter_pull_request_pages(self, base: str, state: str) -> Iterator[ResponsePage]:
        return self.iter_pages("pulls", base_branch=base, state=state, sort="recentupdate")

    def list_pull_requests_by_head(self, branch: str, state: str, since: datetime) -> list[PullRequest]:
        pulls: list[PullRequest] = []
        # There is no filter for the head.
        for page in self.iter_pages("pulls", state=state):
            pulls += parse_response(list[PullRequest], page.items)
            if pulls and pulls[-1].created_at < since:
                break
        return pulls

    def merge_pull_request(self, number: int, head: str, method: str) -> None:
        for delay in (*MERGEABILITY_POLL_DELAYS_SECONDS, None):
            try:
                self.post(f"pulls/{number}/merge", {"Do": method, "head_commit_id": head})
            except ForgeRequestError as error:
                # A push has restarted the check for conflicts.
                if "try again later" not in error.reason:
                    raise
                if delay is None:
                    # With status 405, the caller would use another method although this one is allowed.
                    error.status = 409
                    raise
                self.sleep_seconds(delay)
            else:
                return

    def can_detect_pushed_merge(self) -> bool:
        return bool(self.get("").get("autodetect_manual_merge"))

    def list_reviews(self, pull_number: int) -> list[PullRequestReview]:
        return self._fetch_review_listing(pull_number, self._fetch_reviews(pull_number)).list_reviews()

    def list_line_comments(self, pull_number: int) -> list[LineComment]:
        return list(self._fetch_review_listing(pull_number, self._fetch_reviews(pull_number)).iter_line_comments())

    def post_thread_reply(self, pull_number: int, root_comment_id: int, body: str) -> LineComment:
        """Submit a review with one comment on the same line, because the API has no replies."""
        path, reviews = f"pulls/{pull_number}/reviews", self._fetch_reviews(pull_number)
        comments = self._fetch_review_listing(pull_number, reviews).iter_line_comments()
        root = next((comment for comment in comments if comment.id == root_comment_id), None)
        # Submitting a review would also publish the draft that the token's user is writing.
        if root is None or self._find_own_draft(reviews):
            raise self.create_request_error(f"POST {path}", 422, "")
        position_field = "old_position" if root.side == "LEFT" else "new_position"
        comment_fields = {"path": root.path, position_field: root.original_line, "body": body}
        fields = {"event": "COMMENT", "commit_id": root.original_commit_id, "comments": [comment_fields]}
        review = parse_response(Review, self.post(path, fields))
        reply = self._fetch_review_comments(pull_number, review.id)[0]
        return replace(
            root,
            id=reply.id,
            user=reply.user,
            body=reply.body,
            created_at=reply.created_at,
            updated_at=reply.updated_at,
            pull_request_review_id=review.id,
            in_reply_to_id=root.id,
        )

    def post_comment_review(self, pull_number: int, head: str, body: str, comments: Sequence[LineCommentView]) -> Any:
        path = f"pulls/{pull_number}/reviews"
        # Gitea adds the comments to a draft one by one, so an interrupted request can leave some of them there.
        if draft := self._find_own_draft(self._fetch_reviews(pull_number)):
            if not all(map(parse_comment_marker, self._fetch_review_comments(pull_number, draft.id))):
                raise TaskError(
                    f"{draft.author} has a draft review on pull request {pull_number}, which posting would publish; "
                    "submit or delete the draft"
                )
            self._request_with_retries("DELETE", f"{path}/{draft.id}", {}, is_idempotent=False)
        line_comments = [
            {"path": comment.path, "new_position": comment.line, "body": comment.body} for comment in comments
        ]
        return self.post(path, {"event": "COMMENT", "commit_id": head, "body": body, "comments": line_comments})

    def _find_own_draft(self, reviews: Sequence[Review]) -> Review | None:
        drafts = (review for review in reviews if review.state == "PENDING")
        return next((draft for draft in drafts if draft.author == self.get_current_user()), None)

    def _fetch_reviews(self, pull_number: int) -> list[Review]:
        return parse_response(list[Review], self.list_items(f"pulls/{pull_number}/reviews"))

    def _fetch_review_comments(self, pull_number: int, review_id: int) -> list[ReviewComment]:
        return parse_response(list[ReviewComment], self.list_items(f"pulls/{pull_number}/reviews/{review_id}/comments"))

    def _fetch_review_listing(self, pull_number: int, reviews: Sequence[Review]) -> ReviewListing:
        submitted_reviews = [review for review in reviews if review.state in SUBMITTED_REVIEW_STATES]
        comments_by_review_id = {
            review.id: self._fetch_review_comments(pull_number, review.id)
            for review in submitted_reviews
            if review.comments_count
        }
        timeline = self.list_timeline_events(pull_number) if submitted_reviews else []
        return ReviewListing(submitted_reviews, comments_by_review_id, timeline)
