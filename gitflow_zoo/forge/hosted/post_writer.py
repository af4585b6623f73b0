"""Publish the posts of a `post` stage. Each write is preceded by a search for an earlier attempt's result."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from gitflow_zoo.core.posts import LineCommentView, PostRecord, PostView
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.errors import TaskError
from gitflow_zoo.forge.hosted import markers
from gitflow_zoo.forge.hosted.client import HostedClient
from gitflow_zoo.forge.hosted.errors import ForgeRequestError
from gitflow_zoo.forge.hosted.models import AuthoredContent, Issue, Label, Repository, parse_response
from gitflow_zoo.forge.hosted.tracking_issue import estimate_earliest_start_time


class _PublishedContent(AuthoredContent, kw_only=True):
    """A comment, an issue or a review."""

    html_url: str


class _LabeledIssue(_PublishedContent, kw_only=True):
    labels: list[Label] | None = None


class PostWriter:
    """Publishes posts of one kind on one target. `require_lease` precedes each write, and raises to prevent it."""

    def __init__(self, client: HostedClient, state: State, require_lease: Callable[[], None]) -> None:
        self._client, self._state, self._require_lease = client, state, require_lease

    def publish_posts(self, views: Sequence[PostView]) -> list[PostRecord]:
        """Publish those of `views` that the forge lacks. Raise `TaskError` if their target does not accept them."""
        try:
            return self._publish_by_kind(views)
        except ForgeRequestError as error:
            if error.is_not_found or error.status == 422 or "locked" in error.reason:
                raise TaskError(str(error)) from error
            raise

    def _publish_by_kind(self, views: Sequence[PostView]) -> list[PostRecord]:
        client, kind = self._client, views[0].kind
        if kind == "issue":
            if not parse_response(Repository, client.get("")).has_issues:
                raise TaskError("the repository has Issues disabled; turn them on in its settings")
            return self._create_missing(views, list(self._iter_recent_issues()), self._create_issue)
        target = views[0].target
        assert target
        if kind == "label":
            return self._add_labels(target.number, views)
        if kind == "review":
            reviews = client.list_items(f"pulls/{target.number}/reviews")
            return self._create_missing(views, reviews, partial(self._create_review, target.number, target.head))
        # Gitea answers a request for the comments of a missing issue with 500, but this one with 404.
        client.get(f"issues/{target.number}")
        path = f"issues/{target.number}/comments"
        return self._create_missing(
            views, client.list_items(path), lambda view: client.post(path, {"body": self._add_marker(view, view.body)})
        )

    def _create_missing(
        self, views: Sequence[PostView], existing_items: list[Any], create_item: Callable[[PostView], Any]
    ) -> list[PostRecord]:
        marker_ids = set(map(self._format_marker_id, views))
        urls_by_marker_id = {
            marker_id: item.html_url
            for item in parse_response(list[_PublishedContent], existing_items)
            if (marker_id := markers.parse_comment_marker(item)) in marker_ids
            and markers.has_trusted_author(self._client, item)
        }
        records = []
        for view in views:
            if (url := urls_by_marker_id.get(self._format_marker_id(view))) is None:
                self._require_lease()
                url = parse_response(_PublishedContent, create_item(view)).html_url
            records.append(view.build_record("posted", url))
        return records

    def _format_marker_id(self, view: PostView) -> str:
        return markers.format_comment_marker_id(self._state, f"post-{view.key}")

    def _add_marker(self, view: PostView, text: str) -> str:
        """Return `text` with the marker of `view`. No run reads a command or a note from text that has a marker."""
        return markers.append_comment_marker(text, self._format_marker_id(view))

    def _iter_recent_issues(self) -> Iterator[Any]:
        """Yield at least the issues that were opened since the run started."""
        start_time = estimate_earliest_start_time(self._client, self._state)
        for page in self._client.iter_issue_pages(None, start_time):
            yield from page.items
            if page.items and parse_response(Issue, page.items[-1]).created_at < start_time:
                return

    def _create_issue(self, view: PostView) -> Any:
        return self._client.post("issues", {"title": view.title, "body": self._add_marker(view, view.body)})

    def _create_review(self, number: int, head: str, view: PostView) -> Any:
        comments = [
            LineCommentView(path=comment.path, line=comment.line, body=self._add_marker(view, comment.body))
            for comment in view.line_comments
        ]
        return self._client.post_comment_review(number, head, self._add_marker(view, view.body), comments)

    def _add_labels(self, number: int, views: Sequence[PostView]) -> list[PostRecord]:
        """Add the labels that the issue has never had. A label cannot hold a marker, so its history serves as one."""
        issue = parse_response(_LabeledIssue, self._client.get(f"issues/{number}"))
        present_names = {label.name.casefold() for label in issue.labels or ()}
        removed_names = {name.casefold() for name in self._client.list_removed_labels(number)} - present_names
        if new_names := [view.title for view in views if view.title.casefold() not in present_names | removed_names]:
            self._require_lease()
            self._client.add_labels(number, new_names)
        return [
            view.build_record("omitted" if view.title.casefold() in removed_names else "posted", issue.html_url)
            for view in views
        ]
