"""Create and update pull requests to match their `PullRequestView`.

The state marker is written last, so a step that a crash interrupted is repeated.
"""

from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

from msgspec.structs import replace

from gitflow_zoo.core.events import ForgeItemLinked
from gitflow_zoo.core.forge_view import CommitStatusView, PullRequestView
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.core.values import compute_digest
from gitflow_zoo.forge.hosted import markers
from gitflow_zoo.forge.hosted.client import HostedClient
from gitflow_zoo.forge.hosted.comment_writer import post_comment_once
from gitflow_zoo.forge.hosted.errors import ForgeRequestError
from gitflow_zoo.forge.hosted.markers import PullRequestMarker
from gitflow_zoo.forge.hosted.models import PullRequest, parse_response
from gitflow_zoo.forge.hosted.snapshot import can_adopt_pull_request, find_pull_request, list_branch_pull_requests
from gitflow_zoo.forge.hosted.source_ids import format_close_signal_id

GATE_STATUS_CONTEXT = "zoo/gate"
MAX_STATUS_DESCRIPTION_CHARACTERS = 140
MERGE_POLL_DELAYS_SECONDS = (0.5, 1, 2)
"""The delays between polls, because the forge detects asynchronously that a push has merged a pull request."""
PULL_REQUEST_CACHE_TTL = timedelta(seconds=3)
"""How long a snapshot is trusted to show that a pull request is still open, before reviewers are requested."""


class PullRequestWriter:
    """Writes the text, state, commit status, labels and reviewers of a run's pull requests."""

    def __init__(self, client: HostedClient, get_delivery_client: Callable[[], HostedClient]) -> None:
        self._client, self._get_delivery_client = client, get_delivery_client
        self.modified_numbers: set[int] = set()
        """The numbers of the pull requests that were modified after the last snapshot."""
        self.snapshot_time = client.server_time
        """The server time of the last snapshot."""
        self._review_requested_numbers: set[int] = set()
        self._status_cache: dict[str, CommitStatusView] = {}
        """The last status that this writer set on each commit."""

    def publish_pull_request(
        self, state: State, view: PullRequestView, pull: PullRequest | None, link: ForgeItemLinked | None
    ) -> PullRequest | None:
        """Create or update the pull request for `view`, and return it, or None if none was created.

        `pull` is the existing pull request if it has already been fetched, and `link` is the ledger's link to it.
        """
        pull = pull or find_pull_request(self._client, state, view.branch)
        target_marker = PullRequestMarker(
            run_digest=markers.compute_run_digest(state),
            content_digest=compute_digest((view.title, view.body))[:16],
            head=view.head,
            status_digest=compute_digest((view.head, view.commit_status))[:16] if view.commit_status else "",
            review_request_seq=view.review_request_seq,
            open=view.is_open,
        )
        parsed_marker = markers.parse_state_marker(pull, PullRequestMarker, state) if pull else None
        current_marker = parsed_marker or PullRequestMarker(run_digest="")
        if pull is None or _is_superseded_delivery(state, view, pull):
            return self._create_pull_request(state, view, target_marker) if view.is_open else None
        if (link is None or link.number != pull.number) and pull.number not in self._review_requested_numbers:
            current_marker = replace(current_marker, review_request_seq=0)
        return self._update_pull_request(state, view, pull, current_marker, target_marker)

    def _create_pull_request(
        self, state: State, view: PullRequestView, target_marker: PullRequestMarker
    ) -> PullRequest | None:
        fields = _build_text_fields(state, view, target_marker) | {"head": view.branch, "base": view.base}
        is_approved = state.delivery and state.delivery.is_approved and view.branch == state.delivery.branch
        author_client = self._get_delivery_client() if is_approved else self._client
        self.set_status(view)
        try:
            pull = parse_response(PullRequest, author_client.post("pulls", fields))
        except ForgeRequestError as error:
            if "No commits between" in error.reason and view.branch not in state.reviews_by_branch:
                return None
            if "already exists" not in error.reason:
                raise
            # Anyone can open a pull request between two branches of the repository, and could then edit or close it.
            # An existing one is therefore replaced unless its author is trusted.
            for existing_pull in list_branch_pull_requests(self._client, state, view.branch, "open"):
                if can_adopt_pull_request(self._client, state, existing_pull):
                    return self.publish_pull_request(state, view, existing_pull, None)
                self._client.patch(f"pulls/{existing_pull.number}", {"state": "closed"})
            pull = parse_response(PullRequest, author_client.post("pulls", fields))
        self._set_labels_and_reviewers(view, pull)
        return pull

    def _update_pull_request(
        self,
        state: State,
        view: PullRequestView,
        pull: PullRequest,
        current_marker: PullRequestMarker,
        target_marker: PullRequestMarker,
    ) -> PullRequest:
        if target_marker.status_digest != current_marker.status_digest:
            self.set_status(view)
        is_outdated = replace(current_marker, review_request_seq=target_marker.review_request_seq) != target_marker
        fields = _build_text_fields(state, view, target_marker) if is_outdated else {}
        should_request_review = view.is_open and target_marker.review_request_seq != current_marker.review_request_seq
        if (
            should_request_review
            and view.reviewers
            and pull.state == "open"
            and self._client.server_time - self.snapshot_time > PULL_REQUEST_CACHE_TTL
        ):
            self.modified_numbers.add(pull.number)
            pull = self._client.get_pull_request(pull.number)
        if view.is_open and pull.state == "closed":
            pull = self._try_reopen_pull_request(state, pull, current_marker)
        if view.is_open and pull.state == "open":
            if should_request_review:
                self._set_labels_and_reviewers(view, pull)
                fields = _build_text_fields(state, view, target_marker)
            if pull.base.ref != view.base and view.branch in state.reviews_by_branch:
                fields["base"] = view.base
        elif pull.state == "open":
            review = state.reviews_by_branch.get(view.branch)
            if review and review.outcome == "approved" and self._client.can_detect_pushed_merge():
                pull, fields = self._wait_until_merged(self._patch_pull_request(pull, fields)), {}
            fields |= {"state": "closed"} if pull.state == "open" else {}
        elif should_request_review and fields:
            # Leave the review request pending, in case the pull request is reopened.
            pending_marker = replace(target_marker, review_request_seq=current_marker.review_request_seq)
            fields = _build_text_fields(state, view, pending_marker)
        return self._patch_pull_request(pull, fields)

    def _try_reopen_pull_request(
        self, state: State, pull: PullRequest, current_marker: PullRequestMarker
    ) -> PullRequest:
        """Reopen `pull` unless it was merged, and return its current state.

        If a user closed it, reopen it only after the engine has consumed the close signal and kept the gate open.
        """
        if not pull.merged_at and (
            not current_marker.open or format_close_signal_id(state, pull) in state.consumed_signal_ids
        ):
            with suppress(ForgeRequestError):
                return self._patch_pull_request(pull, {"state": "open"})
        return pull

    def _wait_until_merged(self, pull: PullRequest) -> PullRequest:
        """Poll briefly until `pull` is no longer open, and return its current state.

        Closing a pull request that the engine has just merged with a push would make it appear denied.
        """
        for delay in MERGE_POLL_DELAYS_SECONDS:
            if pull.state == "open":
                self._client.sleep_seconds(delay)
                pull = self._client.get_pull_request(pull.number)
        return pull

    def _patch_pull_request(self, pull: PullRequest, fields: dict[str, str]) -> PullRequest:
        if not fields:
            return pull
        self.modified_numbers.add(pull.number)
        return self._client.update_pull_request(pull.number, fields)

    def set_status(self, view: PullRequestView) -> None:
        """Set `view.commit_status` on `view.head`, unless there is none or this writer has already set it."""
        if (status := view.commit_status) and self._status_cache.get(view.head) != status:
            # GitHub rejects a description with characters outside the Basic Multilingual Plane.
            description = "".join(character for character in status.description if ord(character) <= 0xFFFF)
            if len(description) > MAX_STATUS_DESCRIPTION_CHARACTERS:
                description = description[: MAX_STATUS_DESCRIPTION_CHARACTERS - 1] + "…"
            fields = {"state": status.state, "description": description, "context": GATE_STATUS_CONTEXT}
            self._client.post(f"statuses/{view.head}", fields, is_idempotent=True)
            self._status_cache[view.head] = status

    def _set_labels_and_reviewers(self, view: PullRequestView, pull: PullRequest) -> None:
        """Add the labels and request the reviewers. Ignore rejected requests, since the gate requires neither."""
        self.modified_numbers.add(pull.number)
        self._review_requested_numbers.add(pull.number)
        existing_labels = {label.name.casefold() for label in pull.labels}
        if labels := [label for label in view.labels if label.casefold() not in existing_labels]:
            with suppress(ForgeRequestError):
                fields = {"labels": self._client.resolve_labels(labels)}
                self._client.post(f"issues/{pull.number}/labels", fields, is_idempotent=True)
        logins = [login for login in view.reviewers if login.casefold() != pull.author.casefold()]
        errors = [self._request_reviewers(pull, logins)] if logins else [None]
        if errors[0] and len(logins) > 1:
            errors = [self._request_reviewers(pull, [login]) for login in logins]
        is_nobody_eligible = all(error and error.status in (404, 422) for error in errors)
        if view.no_reviewer_comment and is_nobody_eligible and len(logins) == len(view.reviewers):
            post_comment_once(self._client, pull.number, "no-reviewer", view.no_reviewer_comment)

    def _request_reviewers(self, pull: PullRequest, logins: list[str]) -> ForgeRequestError | None:
        """Request reviews from `logins`. Return the error if the forge rejects the request."""
        try:
            self._client.post(f"pulls/{pull.number}/requested_reviewers", {"reviewers": logins}, is_idempotent=True)
        except ForgeRequestError as error:
            return error
        return None


def _is_superseded_delivery(state: State, view: PullRequestView, pull: PullRequest) -> bool:
    """Return True if the run knows that the delivery `pull` was merged or closed, and has more to deliver."""
    is_delivery = view.is_open and view.branch not in state.reviews_by_branch
    return is_delivery and pull.state == "closed" and format_close_signal_id(state, pull) in state.consumed_signal_ids


def _build_text_fields(state: State, view: PullRequestView, marker: PullRequestMarker) -> dict[str, str]:
    return {
        "title": view.title[: markers.MAX_TITLE_CHARACTERS],
        "body": markers.format_body_with_markers(state.run, view.body, marker),
    }
