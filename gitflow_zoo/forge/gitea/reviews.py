"""Convert Gitea's reviews and their line comments to those of `hosted.models`. This module sends no requests."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from msgspec.structs import replace

from gitflow_zoo.forge.gitea.models import Review, ReviewComment, TimelineEvent
from gitflow_zoo.forge.hosted.models import LineComment, PullRequestReview

REPLY_REVIEW_ID_OFFSET = 10**12
"""Added to a reply's id to form the id of its review. Stored signal ids contain the sum, so it must not change."""
SUBMITTED_REVIEW_STATES = {"APPROVED": "APPROVED", "REQUEST_CHANGES": "CHANGES_REQUESTED", "COMMENT": "COMMENTED"}
"""The shared name of each state. Gitea also lists drafts and review requests as reviews."""


class ReviewListing:
    """The submitted `reviews` of one pull request, with their comments and the pull request's `timeline`.

    Gitea stores a reply in the review that it answers. Here it gets its own review, so that it never has the authority
    of that review's author, and so that it can hold a command after that review has been consumed.
    """

    def __init__(
        self,
        reviews: Sequence[Review],
        comments_by_review_id: Mapping[int, Sequence[ReviewComment]],
        timeline: Sequence[TimelineEvent],
    ) -> None:
        self._reviews = reviews
        self._submit_times = {event.review_id: event.created_at for event in timeline if event.type == "review"}
        self._dismissed_ids = {event.review_id for event in timeline if event.type == "dismiss_review"}
        self._comments = sorted(
            ((comment, review) for review in reviews for comment in comments_by_review_id.get(review.id, ())),
            key=lambda pair: pair[0].id,
        )

    def list_reviews(self) -> list[PullRequestReview]:
        reviews = [self._convert_review(review) for review in self._reviews]
        reviews += [
            PullRequestReview(
                id=REPLY_REVIEW_ID_OFFSET + comment.id,
                user=comment.user,
                state="COMMENTED",
                commit_id=review.commit_id,
                submitted_at=comment.created_at,
            )
            for comment, review in self._comments
            if self._is_reply(comment, review)
        ]
        return sorted(reviews, key=lambda review: (review.submitted_at, review.id))

    def iter_line_comments(self) -> Iterator[LineComment]:
        """Yield the comments in order of creation. Those on one line of one commit form a thread."""
        root_ids: dict[tuple[str, str, int, int], int] = {}
        for comment, review in self._comments:
            location = review.commit_id, comment.path, comment.position, comment.original_position
            root_id = root_ids.setdefault(location, comment.id)
            line_comment = LineComment(
                id=comment.id,
                user=comment.user,
                body=comment.body,
                path=comment.path,
                original_commit_id=review.commit_id,
                diff_hunk=comment.diff_hunk.removesuffix("\n"),
                created_at=comment.created_at,
                updated_at=comment.updated_at,
                pull_request_review_id=review.id,
                in_reply_to_id=None if root_id == comment.id else root_id,
                original_line=comment.position or comment.original_position,
                side="RIGHT" if comment.position else "LEFT",
            )
            if self._is_reply(comment, review):
                line_comment = replace(line_comment, pull_request_review_id=REPLY_REVIEW_ID_OFFSET + comment.id)
            yield line_comment

    def _convert_review(self, review: Review) -> PullRequestReview:
        return PullRequestReview(
            id=review.id,
            user=review.user,
            body=review.body,
            state="DISMISSED" if self._is_dismissed(review) else SUBMITTED_REVIEW_STATES[review.state],
            commit_id=review.commit_id or None,
            submitted_at=self._get_submit_time(review),
        )

    def _get_submit_time(self, review: Review) -> datetime:
        return self._submit_times.get(review.id, review.submitted_at)

    def _is_reply(self, comment: ReviewComment, review: Review) -> bool:
        return comment.author != review.author or comment.created_at > self._get_submit_time(review)

    def _is_dismissed(self, review: Review) -> bool:
        """Return True if someone dismissed `review`. Gitea also sets the flag when its author decides again."""
        is_superseded = any(
            later.id > review.id and later.author == review.author and later.state != "COMMENT" and not later.dismissed
            for later in self._reviews
        )
        return review.dismissed and (review.id in self._dismissed_ids or not is_superseded)
