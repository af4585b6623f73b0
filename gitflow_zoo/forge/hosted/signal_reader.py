"""Convert users' comments, reviews, merges, closes and reopenings on a hosted forge to signals."""

from collections.abc import Iterator
from datetime import datetime
from functools import partial

from msgspec.structs import replace

from gitflow_zoo.core.delivery import Delivery
from gitflow_zoo.core.rules.delivery_decisions import find_targeted_delivery
from gitflow_zoo.core.rules.review_authorization import is_authorized_reviewer
from gitflow_zoo.core.rules.review_decisions import find_review_for_signal
from gitflow_zoo.core.signals import DECISION_SIGNAL_KINDS, Signal
from gitflow_zoo.core.state.run_state import GateReview, State
from gitflow_zoo.errors import Refused
from gitflow_zoo.forge.hosted.client import HostedClient
from gitflow_zoo.forge.hosted.close_signals import find_merge_commit, iter_delivery_outcomes, iter_reopen_signals
from gitflow_zoo.forge.hosted.models import (
    IssueComment,
    LineComment,
    PullRequest,
    PullRequestReview,
    User,
)
from gitflow_zoo.forge.hosted.review_comments import (
    RejectionNoteCollector,
    can_have_line_comments,
    parse_comment_command,
)
from gitflow_zoo.forge.hosted.snapshot import ForgeSnapshot
from gitflow_zoo.forge.hosted.source_ids import (
    format_close_signal_id,
    format_source_id,
    is_merged_into_run,
    parse_source_id,
)

_REJECT_ONLY_MESSAGE = (
    "In a line comment, only `/zoo reject` works. Other commands go in the pull request's conversation."
)


class SignalReader:
    """Reads signals from a `ForgeSnapshot`. It fetches a pull request's reviews only if they may have changed."""

    def __init__(self, client: HostedClient, processed_pulls: dict[int, datetime]) -> None:
        self._client = client
        self._review_cache: dict[int, tuple[datetime, set[str]]] = {
            number: (updated_at, set()) for number, updated_at in processed_pulls.items()
        }
        """By pull request number: its `updated_at` when its reviews were last read, and the ids of their signals."""
        self.line_comments: dict[int, list[LineComment]] = {}
        self._known_review_ids: set[int] = set()
        """The ids of the reviews read so far. A new id means that `line_comments` is stale."""

    def read_signals(self, state: State, snapshot: ForgeSnapshot) -> list[Signal]:
        """Return the unconsumed signals in `snapshot`, in chronological order."""
        signals = [
            signal
            for number, branch in snapshot.branches_by_issue_number.items()
            for comment in snapshot.get_comments(number)
            if (signal := self._read_comment_signal(state, comment, branch))
        ]
        signals_by_branch: dict[str | None, list[Signal]] = {}
        for signal in signals:
            target = find_decision_target(state, signal)
            signals_by_branch.setdefault(target.branch if target else None, []).append(signal)
        for branch in list_reviewable_branches(state):
            if pull := snapshot.pulls.get(branch):
                comment_signals = signals_by_branch.get(branch, [])
                signals_by_branch[branch] = self._read_pull_signals(state, branch, pull, comment_signals, snapshot)
        signals = [signal for branch_signals in signals_by_branch.values() for signal in branch_signals]
        signals += [*iter_reopen_signals(state, snapshot), *iter_delivery_outcomes(self._client, state, snapshot)]
        return sorted(signals, key=_get_sort_key)

    def is_pull_processed(self, state: State, pull: PullRequest) -> bool:
        """Return True if `pull` is unchanged since its reviews were read, and all their signals are consumed."""
        updated_at, signal_ids = self._review_cache.get(pull.number, (None, set()))
        return updated_at == pull.updated_at and signal_ids <= state.consumed_signal_ids

    def _read_pull_signals(
        self, state: State, branch: str, pull: PullRequest, comment_signals: list[Signal], snapshot: ForgeSnapshot
    ) -> list[Signal]:
        """Return `comment_signals` and the other signals of `pull`, with comments attached to the rejections."""
        if not comment_signals and pull.state == "open" and self.is_pull_processed(state, pull):
            return []
        pull_reviews = self._client.list_reviews(pull.number)
        review_signals = [
            signal
            for pull_review in pull_reviews
            for signal in self._iter_review_signals(state, branch, pull.number, pull_review)
        ]
        cached_review_ids = {comment.pull_request_review_id for comment in self.line_comments.get(pull.number, ())}
        has_new_review = any(
            pull_review.id not in cached_review_ids and pull_review.id not in self._known_review_ids
            for pull_review in pull_reviews
        )
        if comment_signals or review_signals or has_new_review:
            self.line_comments.pop(pull.number, None)
        self._known_review_ids.update(pull_review.id for pull_review in pull_reviews)
        line_comment_signals = (
            self._read_line_comment_signals(state, branch, pull.number, pull_reviews) if pull.state == "open" else []
        )
        review_signals = list({signal.id: signal for signal in [*line_comment_signals, *review_signals]}.values())
        # `updated_at` has a resolution of one second, so it is a valid cache key only after that second has passed.
        self._review_cache.pop(pull.number, None)
        if pull.updated_at < snapshot.server_time:
            self._review_cache[pull.number] = pull.updated_at, {signal.id for signal in review_signals}
        review = state.reviews_by_branch.get(branch)
        signals = [
            *comment_signals,
            *review_signals,
            *(self._iter_close_signals(state, review, pull) if review else ()),
        ]
        if rejections := [signal for signal in signals if signal.kind == "reject"]:
            has_line_comments = can_have_line_comments(pull.number, rejections, pull_reviews)
            line_comments = self._get_line_comments(pull.number) if has_line_comments else []
            is_approver = partial(self._is_approver, state, review)
            collector = RejectionNoteCollector(state, branch, pull.number, rejections, is_approver)
            rejections = collector.attach_comments(pull_reviews, line_comments, snapshot.get_all_comments(pull))
        return [*rejections, *(signal for signal in signals if signal.kind != "reject")]

    def _is_approver(self, state: State, review: GateReview | None, login: str) -> bool:
        """Return True if `login` may decide on `review` or, if that is None, request changes to the delivery."""
        return (
            bool(login)
            and (review is None or is_authorized_reviewer(state, review, login))
            and self._client.can_push(login)
        )

    def _get_line_comments(self, pull_number: int) -> list[LineComment]:
        if pull_number not in self.line_comments:
            self.line_comments[pull_number] = self._client.list_line_comments(pull_number)
        return self.line_comments[pull_number]

    def _read_line_comment_signals(
        self, state: State, branch: str, pull_number: int, pull_reviews: list[PullRequestReview]
    ) -> list[Signal]:
        """Return the commands in the line comments of reviews that neither approve nor request changes.

        There is such a review for each standalone line comment and each reply.
        """
        submit_times_by_review_id = {
            pull_review.id: pull_review.submitted_at
            for pull_review in pull_reviews
            if pull_review.state == "COMMENTED" and pull_review.submitted_at and pull_review.is_by_person
        }
        signals_by_id = {}
        for comment in self._get_line_comments(pull_number) if submit_times_by_review_id else ():
            review_id = comment.pull_request_review_id or 0
            signal_id = format_source_id("review", pull_number, review_id)
            if review_id in submit_times_by_review_id and signal_id not in state.consumed_signal_ids:
                signal_template = Signal(
                    id=signal_id,
                    kind="help",
                    by=comment.author,
                    time=submit_times_by_review_id[review_id],
                    branch=branch,
                )
                if (signal := parse_comment_command(state, comment, signal_template)) and self._can_push(comment.user):
                    if signal.kind == "reject":
                        # The text is attached later as a line comment, so that the reply goes to its thread.
                        signals_by_id[signal_id] = replace(signal, text="")
                    else:
                        signals_by_id[signal_id] = replace(signal_template, text=_REJECT_ONLY_MESSAGE)
        return list(signals_by_id.values())

    def _read_comment_signal(self, state: State, comment: IssueComment, branch: str | None) -> Signal | None:
        signal_id = format_source_id("comment", comment.issue_number, comment.id)
        if signal_id in state.consumed_signal_ids:
            return None
        signal_template = Signal(id=signal_id, kind="help", by=comment.author, time=comment.created_at, branch=branch)
        signal = parse_comment_command(state, comment, signal_template)
        if signal is None or not self._can_push(comment.user):
            return None
        if signal.kind == "approve" and comment.updated_at != comment.created_at:
            # A user with push access can edit other users' comments, and could thereby vote in their name.
            return replace(signal_template, text="An edited comment cannot approve. Write `/zoo approve` in a new one.")
        return signal

    def _iter_review_signals(
        self, state: State, branch: str, pull_number: int, pull_review: PullRequestReview
    ) -> Iterator[Signal]:
        if pull_review.submitted_at is None:
            return
        signal_id = format_source_id("review", pull_number, pull_review.id)
        signal_template = Signal(
            id=signal_id,
            kind="help",
            by=pull_review.author,
            time=pull_review.submitted_at,
            branch=branch,
            head=pull_review.commit_id,
        )
        review = state.reviews_by_branch.get(branch)
        if pull_review.state == "DISMISSED":
            vote = state.votes.get(review.gate, {}).get(pull_review.author.casefold()) if review else None
            dismissal_id = format_source_id("dismissal", pull_number, pull_review.id)
            if vote and vote.signal == signal_id and dismissal_id not in state.consumed_signal_ids:
                yield replace(signal_template, id=dismissal_id, kind="withdraw")
        elif signal_id not in state.consumed_signal_ids:
            signal = convert_review_to_signal(state, pull_review, signal_template)
            # An approving review of the delivery is for the repository's own rules.
            if signal and (review or signal.kind != "vote") and self._can_push(pull_review.user):
                yield signal

    def _iter_close_signals(self, state: State, review: GateReview, pull: PullRequest) -> Iterator[Signal]:
        time = pull.merged_at or pull.closed_at
        if pull.state == "open" or time is None or format_close_signal_id(state, pull) in state.consumed_signal_ids:
            return
        signal = Signal(
            id=format_close_signal_id(state, pull),
            kind="close",
            by="",
            time=time,
            branch=review.branch,
            head=pull.head.sha,
        )
        if not pull.merged_at:
            issue = self._client.get_closed_issue(pull.number)
            if issue.closed_at == pull.closed_at:
                yield self._attribute_signal(signal, issue.closed_by)
            return
        pull = self._client.get_pull_request(pull.number)
        signal = self._attribute_signal(signal, pull.merged_by)
        if is_merged_into_run(state, pull):
            yield replace(signal, kind="merge", merge_commit=find_merge_commit(self._client, pull))
        else:
            # A merge into another branch is neither an approval nor a denial, regardless of who made it.
            yield replace(signal, may_push=False, text="It was merged into another branch than the run's.")

    def _attribute_signal(self, signal: Signal, user: User | None) -> Signal:
        return replace(signal, by=user.login if user else "", may_push=self._can_push(user))

    def _can_push(self, user: User | None) -> bool:
        return user is not None and user.type != "Bot" and self._client.can_push(user.login)


def convert_review_to_signal(state: State, pull_review: PullRequestReview, signal_template: Signal) -> Signal | None:
    """Return the signal for `pull_review`, if any. A command in its body is used unless it contradicts its state."""
    command = parse_comment_command(state, pull_review, signal_template)
    if pull_review.state == "CHANGES_REQUESTED":
        if command and command.kind == "reject":
            return command
        return replace(signal_template, kind="reject", text=pull_review.text)
    if pull_review.state != "APPROVED":
        return command
    if pull_review.commit_id is None:
        return None
    if command and command.kind == "approve":
        return command
    return replace(signal_template, kind="vote", text=pull_review.text)


def list_reviewable_branches(state: State) -> list[str]:
    """Return the branches of the open gates, and that of an unmerged delivery."""
    delivery_branches = [state.delivery.branch] if state.delivery and state.delivery.is_unmerged else []
    return [*(review.branch for review in state.gates.values()), *delivery_branches]


def find_decision_target(state: State, signal: Signal) -> GateReview | Delivery | None:
    """Return the open gate or the delivery that `signal` decides on, or None if that cannot be determined."""
    if signal.kind not in DECISION_SIGNAL_KINDS:
        return None
    try:
        return find_targeted_delivery(state, signal) or find_review_for_signal(state, signal)
    except Refused:
        return None


def _get_sort_key(signal: Signal) -> tuple[datetime, int]:
    source = parse_source_id(signal.id)
    return signal.time, source.id if source else 0
