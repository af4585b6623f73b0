"""Publish a run on a hosted forge, with a pull request for each gate and a tracking issue."""

from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial

from msgspec.structs import replace

from gitflow_zoo.core.events import ForgeItemLinked, GateApproved
from gitflow_zoo.core.forge_view import StopView, ViewRenderer
from gitflow_zoo.core.posts import PostRecord, PostView
from gitflow_zoo.core.rules.run_commands import find_task
from gitflow_zoo.core.signals import Signal
from gitflow_zoo.core.state.run_state import GateReview, State
from gitflow_zoo.errors import Refused
from gitflow_zoo.forge.base import CommitComparator
from gitflow_zoo.forge.hosted import markers
from gitflow_zoo.forge.hosted.approval_audit import verify_hosted_approval
from gitflow_zoo.forge.hosted.client import API_RETRY_DELAYS_SECONDS, HostedClient
from gitflow_zoo.forge.hosted.delivery_merge import merge_delivery_pull_request
from gitflow_zoo.forge.hosted.errors import UnconfirmedRequestError
from gitflow_zoo.forge.hosted.models import IssueComment, format_api_timestamp, parse_response
from gitflow_zoo.forge.hosted.session import MAX_COMMENT_LISTING_DELAY, ForgeSession
from gitflow_zoo.forge.hosted.signal_reader import find_decision_target
from gitflow_zoo.forge.hosted.source_ids import format_source_id
from gitflow_zoo.forge.hosted.tracking_issue import TrackingIssueWriter
from gitflow_zoo.forge.slash_commands import format_slash_command
lazy from gitflow_zoo.forge.hosted.post_writer import PostWriter
lazy from gitflow_zoo.forge.hosted.stop_writer import StopWriter


class HostedForge:
    """The `Forge` implementation for every hosted forge."""

    poll_interval_seconds: float = 20
    max_open_gate_count: int | None = 50

    def __init__(
        self, client: HostedClient, run_id: str, get_delivery_client: Callable[[], HostedClient] | None = None
    ) -> None:
        """The delivery client opens and merges a delivery that people approved, so that workflows run for it.

        It is created only then, so that wrong credentials stop nothing else.
        """
        self._get_delivery_client = get_delivery_client or (lambda: client)
        self.web_url: str | None = client.address.web_url
        self._client = client
        self._run = run_id
        self._session: ForgeSession | None = None

    def get_current_user(self) -> str:
        return self._client.get_current_user()

    def estimate_server_time(self, is_upper_bound: bool) -> datetime | None:
        return self._client.estimate_server_time(is_upper_bound)

    def read_signals(self, state: State) -> list[Signal]:
        return self._call_with_session(state, lambda session: session.read_signals(state))

    def send_signal(self, state: State, signal: Signal) -> str:
        login = self.get_current_user()
        if not self._client.can_push(login):
            raise Refused(f"{login} may not push to {self._client.address.repository}. Ask for write access to it.")
        target = find_decision_target(state, signal)
        if target and signal.kind == "approve":
            signal = replace(signal, head=signal.head or target.head)
        if target:
            gate_id = target.gate if isinstance(target, GateReview) else None
            signal = replace(signal, task=find_task(state, signal.task).id if signal.task else gate_id)
        link = state.forge_links.get(target.branch) if target else None
        body = format_slash_command(signal)
        if len(body) > markers.MAX_BODY_CHARACTERS:
            raise Refused(
                f"A command on {self._client.display_name} holds at most {markers.MAX_BODY_CHARACTERS:,} characters. "
                "Shorten the notes."
            )
        number = link.number if link else self._retry_unconfirmed_request(lambda: self._ensure_command_issue(state))
        return self._post_command_comment(state, number, body)

    def publish_view(self, state: State, render_view: ViewRenderer) -> list[ForgeItemLinked]:
        return self._call_with_session(state, lambda session: session.publish_view(state, render_view))

    def publish_posts(
        self, state: State, views: Sequence[PostView], require_lease: Callable[[], None]
    ) -> list[PostRecord]:
        return self._retry_unconfirmed_request(
            lambda: PostWriter(self._client, state, require_lease).publish_posts(views)
        )

    def publish_stop(self, state: State | None, view: StopView) -> bool:
        return self._retry_unconfirmed_request(lambda: StopWriter(self._client, self._run, view).publish_stop(state))

    def block_stale_gates(self, state: State, render_view: ViewRenderer) -> None:
        self._call_with_session(state, lambda session: session.block_stale_gates(state, render_view))

    def merge_delivery(self, state: State) -> str | None:
        assert state.delivery
        if (link := state.forge_links.get(state.delivery.branch)) is None:
            return "it has no pull request"
        return self._retry_unconfirmed_request(
            partial(merge_delivery_pull_request, self._get_delivery_client(), link.number, state.delivery)
        )

    def verify_approval(self, state: State, approval: GateApproved, has_same_outputs: CommitComparator) -> str | None:
        return verify_hosted_approval(self._client, state, approval, has_same_outputs)

    def _ensure_command_issue(self, state: State) -> int:
        """Return the number of the issue that takes commands for the whole run.

        This is the tracking issue, which is created if necessary, or the newest pull request if Issues are disabled.
        """
        issue_writer = TrackingIssueWriter(self._client, state)
        self._session = None
        if issue_writer.issue is None and issue_writer.has_issues_enabled:
            issue_writer.create_issue(state, f"Run {self._run}", "")
        if issue_writer.issue:
            return issue_writer.issue.number
        if pull_numbers := [link.number for branch, link in state.forge_links.items() if branch]:
            return max(pull_numbers)
        raise Refused(
            "Commands reach a run as comments, but this run has no pull request yet "
            "and the repository has Issues disabled. "
            "Turn on Issues in the repository's settings."
        )

    def _post_command_comment(self, state: State, number: int, body: str) -> str:
        """Post `body` exactly once on the issue or pull request `number`, and return the comment's signal id."""
        path = f"issues/{number}/comments"
        since = format_api_timestamp(self._client.server_time - MAX_COMMENT_LISTING_DELAY)
        is_retry = False

        def find_or_post_comment() -> str:
            nonlocal is_retry
            recent_comments = self._client.list_items(path, since=since) if is_retry else []
            for comment in parse_response(list[IssueComment], recent_comments):
                signal_id = format_source_id("comment", number, comment.id)
                is_same_command = (comment.author, comment.text) == (self.get_current_user(), body)
                if is_same_command and signal_id not in state.consumed_signal_ids:
                    return signal_id
            is_retry = True
            comment = parse_response(IssueComment, self._client.post(path, {"body": body}))
            return format_source_id("comment", number, comment.id)

        return self._retry_unconfirmed_request(find_or_post_comment)

    def _call_with_session[T](self, state: State, operation: Callable[[ForgeSession], T]) -> T:
        """Call `operation` with the cached session. If it raises, discard the session, which may be stale."""

        def run_operation() -> T:
            session = self._session or ForgeSession(self._client, self._get_delivery_client, state)
            self._session = None
            result = operation(session)
            self._session = session
            return result

        return self._retry_unconfirmed_request(run_operation)

    def _retry_unconfirmed_request[T](self, operation: Callable[[], T]) -> T:
        """Call `operation`, and retry on `UnconfirmedRequestError`.

        Before each write, `operation` must check whether an earlier attempt has already made it.
        """
        for delay in API_RETRY_DELAYS_SECONDS:
            try:
                return operation()
            except UnconfirmedRequestError:
                self._client.sleep_seconds(delay)
        return operation()
