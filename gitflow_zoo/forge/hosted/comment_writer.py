"""Post each comment exactly once, and acknowledge commands with a reaction."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from gitflow_zoo.core.forge_view import CommentView
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.forge.hosted import markers
from gitflow_zoo.forge.hosted.client import HostedClient
from gitflow_zoo.forge.hosted.errors import ForgeRequestError
from gitflow_zoo.forge.hosted.models import AuthoredContent, IssueComment, LineComment, Reactions, parse_response
from gitflow_zoo.forge.hosted.snapshot import ForgeSnapshot
from gitflow_zoo.forge.hosted.source_ids import SourceId, parse_source_id


@contextmanager
def _suppress_unavailable_target() -> Iterator[None]:
    """Suppress the errors for a deleted or locked issue or thread, which must not stop the run."""
    try:
        yield
    except ForgeRequestError as error:
        if not (error.is_not_found or error.status == 422 or "locked" in error.reason):
            raise


class CommentWriter:
    """Posts comments, and adds them to `snapshot` and `line_comments` to keep those caches current."""

    def __init__(
        self, client: HostedClient, snapshot: ForgeSnapshot, line_comments: dict[int, list[LineComment]]
    ) -> None:
        self._client = client
        self._snapshot = snapshot
        self._line_comments = line_comments

    def post_comment(
        self, state: State, comment_view: CommentView, numbers_by_branch: Mapping[str | None, int]
    ) -> int | None:
        """Post `comment_view` in its thread, or else on its pull request, or else on the tracking issue.

        Return the number of the issue or pull request that was written to, or None. `numbers_by_branch` has the numbers
        of the run's pull requests, and that of the tracking issue under None.
        """
        marker_id = markers.format_comment_marker_id(state, comment_view.key)
        thread, source = parse_source_id(comment_view.thread), parse_source_id(comment_view.signal)
        tracking_issue_number = numbers_by_branch.get(None)
        number = (
            comment_view.issue
            or (source and source.issue_number)
            or numbers_by_branch.get(comment_view.branch)
            or tracking_issue_number
        )
        if number and self._is_already_posted(marker_id, self._snapshot.get_comments(number)):
            return None
        if thread:
            with _suppress_unavailable_target():
                reply_body = markers.append_comment_marker(comment_view.text, marker_id)
                return self._post_thread_reply(thread, marker_id, reply_body)
        body = {"body": markers.append_comment_marker(comment_view.standalone_text or comment_view.text, marker_id)}
        for target_number in filter(None, dict.fromkeys([number, comment_view.issue or tracking_issue_number])):
            comments = self._snapshot.get_comments(target_number)
            with _suppress_unavailable_target():
                if not self._is_already_posted(marker_id, comments):
                    response = self._client.post(f"issues/{target_number}/comments", body)
                    comments.append(parse_response(IssueComment, response))
                return target_number
        return None

    def acknowledge_command(self, signal_id: str) -> None:
        """Add a rocket reaction to the comment that `signal_id` came from, unless it already has one."""
        source = parse_source_id(signal_id)
        if source and source.kind == "comment":
            for comment in self._snapshot.get_comments(source.issue_number):
                if comment.id == source.id and not (comment.reactions and comment.reactions.rocket):
                    with suppress(ForgeRequestError):
                        path = f"issues/comments/{comment.id}/reactions"
                        self._client.post(path, {"content": "rocket"}, is_idempotent=True)
                    comment.reactions = Reactions(rocket=1)

    def _post_thread_reply(self, thread: SourceId, marker_id: str, body: str) -> int | None:
        if thread.issue_number not in self._line_comments:
            self._line_comments[thread.issue_number] = self._client.list_line_comments(thread.issue_number)
        comments = self._line_comments[thread.issue_number]
        if self._is_already_posted(marker_id, comments):
            return None
        comments.append(self._client.post_thread_reply(thread.issue_number, thread.id, body))
        return thread.issue_number

    def _is_already_posted(self, marker_id: str, comments: Sequence[AuthoredContent]) -> bool:
        return any(
            markers.parse_comment_marker(comment) == marker_id and markers.has_trusted_author(self._client, comment)
            for comment in comments
        )


def post_comment_once(client: HostedClient, issue_number: int, key: str, body: str) -> None:
    """Post `body`, unless a trusted author has posted a comment with `key` on the issue."""
    path = f"issues/{issue_number}/comments"
    comments = parse_response(list[AuthoredContent], client.list_items(path))
    if not any(
        markers.parse_comment_marker(comment) == key and markers.has_trusted_author(client, comment)
        for comment in comments
    ):
        client.post(path, {"body": markers.append_comment_marker(body, key)})
