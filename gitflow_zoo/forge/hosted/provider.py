"""The methods of `ForgeProvider` that are the same for every hosted forge."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any
lazy from importlib import import_module

from gitflow_zoo.clock import Clock
from gitflow_zoo.core.actions_names import APP_KEY_VARIABLE
from gitflow_zoo.errors import Refused
from gitflow_zoo.forge.hosted.connection import RenewableTokenSource, RepositoryAddress
from gitflow_zoo.forge.provider import CommandComment, ForgeActivity, TokenSource, WebhookEvent
from gitflow_zoo.log import register_secrets
lazy from gitflow_zoo.forge.hosted import markers, webhooks
lazy from gitflow_zoo.forge.hosted.activity import list_repository_activity
lazy from gitflow_zoo.forge.hosted.client import HostedClient
lazy from gitflow_zoo.forge.hosted.close_signals import find_merge_commit
lazy from gitflow_zoo.forge.hosted.comment_writer import post_comment_once
lazy from gitflow_zoo.forge.hosted.errors import ForgeRequestError
lazy from gitflow_zoo.forge.hosted.event_payloads import IssueContent, PullRequestContent, parse_repository_event
lazy from gitflow_zoo.forge.hosted.forge import HostedForge
lazy from gitflow_zoo.forge.hosted.models import (
    AuthoredContent,
    IssueComment,
    PullRequest,
    format_api_timestamp,
    parse_response,
)
lazy from gitflow_zoo.forge.hosted.pull_request_writer import GATE_STATUS_CONTEXT
lazy from gitflow_zoo.forge.hosted.source_ids import format_source_id
lazy from gitflow_zoo.forge.repository_events import PullRequestSnapshot, RepositoryEvent, is_engine_branch


class HostedProvider(ABC):
    """The base class of the providers. The HTTP library is slow to import, so only `client` loads it."""

    webhook_signature_header = "X-Hub-Signature-256"
    app_secret_variables: tuple[str, ...] = (APP_KEY_VARIABLE,)

    def __init__(
        self, origin_url: str | None, environ: Mapping[str, str], token_source: TokenSource | None, clock: Clock
    ) -> None:
        self._origin_url, self._environ, self._clock = origin_url, environ, clock
        self._token_source = token_source or self._find_token
        self._has_given_token_source = token_source is not None

    @property
    @abstractmethod
    def client(self) -> HostedClient:
        """The API client, which is created once. Raise `Refused` if there is no token."""

    @property
    @abstractmethod
    def _address(self) -> RepositoryAddress: ...

    @abstractmethod
    def _find_token(self) -> str:
        """Return the token that the environment provides for `_address`, or raise `Refused`."""

    def get_repository_name(self) -> str:
        return self._address.repository

    def require_credentials(self) -> None:
        _ = self.client

    def get_git_credentials(self) -> tuple[str, str] | None:
        if not (self._origin_url or "").startswith(("http://", "https://")):
            return None
        try:
            server_url, token = self._address.server_url, self._token_source()
        except Refused:
            return None
        register_secrets([token])
        return server_url, token

    def invalidate_token(self, token: str) -> None:
        if isinstance(self._token_source, RenewableTokenSource):
            self._token_source.invalidate_token(token)

    @property
    def has_delivery_token(self) -> bool:
        return False

    def get_delivery_git_credentials(self) -> tuple[str, str] | None:
        return None

    def should_sign_commits(self, base_branch: str) -> bool:
        return False

    def create_signed_commit(self, tree: str, parents: Sequence[str], message: str) -> str | None:
        return None

    def get_current_user(self) -> str:
        return self.client.get_current_user()

    def is_token_user(self, login: str) -> bool:
        for client in self._list_clients():
            with suppress(Refused):  # The token of a bot or an app has no user.
                if client.get_current_user().casefold() == login.casefold():
                    return True
        return False

    def _list_clients(self) -> list[HostedClient]:
        return [self.client]

    def can_push(self, login: str) -> bool:
        return self.client.can_push(login)

    def open_forge(self, run_id: str) -> HostedForge:
        return HostedForge(self.client, run_id)

    def get_default_branch(self) -> str:
        return self.client.get_default_branch()

    def is_pull_request_open(self, number: int) -> bool:
        return bool(self.client.get(f"pulls/{number}")["state"] == "open")

    def find_pull_request_target(self, number: int, branch: str) -> str | None:
        pull = self.client.get_pull_request(number)
        return pull.base.ref if pull.state == "open" and pull.head.ref == branch and not pull.is_from_fork else None

    def fetch_pull_request_snapshot(self, number: int) -> PullRequestSnapshot:
        response = self._get_numbered_item("pulls", "pull request", number)
        return parse_response(PullRequestContent, response).build_snapshot()

    def find_open_pull_request(self, branch: str) -> PullRequestSnapshot | None:
        pulls = self.client.list_pull_requests_by_head(branch, "open", datetime.min.replace(tzinfo=UTC))
        numbers = [pull.number for pull in pulls if pull.head.ref == branch and not pull.is_from_fork]
        return self.fetch_pull_request_snapshot(min(numbers)) if numbers else None

    def find_merged_branch(self, base_branch: str, commit: str, parents: Sequence[str]) -> str | None:
        # The push can be reported before the pull request is marked as merged.
        recent_page = next(self.client.iter_pull_request_pages(base_branch, "all"))
        for pull in parse_response(list[PullRequest], recent_page.items):
            if (
                is_engine_branch(pull.head.ref)
                and not pull.is_from_fork
                and (
                    pull.head.sha in (commit, *parents[1:])
                    or (pull.merged_at and find_merge_commit(self.client, pull) == commit)
                )
            ):
                return pull.head.ref
        return None

    def fetch_issue_snapshot(self, number: int) -> dict[str, Any]:
        issue = parse_response(IssueContent, self._get_numbered_item("issues", "issue", number))
        if issue.pull_request is not None:
            raise Refused(f"{number} is a pull request, not an issue. Use --pull {number}.")
        return issue.build_snapshot()

    def set_gate_success_status(self, commit: str) -> None:
        description = "Holds only work that the run has accepted."
        status = {"state": "success", "description": description, "context": GATE_STATUS_CONTEXT}
        self.client.post(f"statuses/{commit}", status, is_idempotent=True)

    def post_comment_once(self, issue_number: int, key: str, body: str) -> None:
        post_comment_once(self.client, issue_number, key, body)

    def list_command_comments(self, since: datetime) -> list[CommandComment]:
        items = self.client.list_items("issues/comments", since=format_api_timestamp(since))
        return [
            CommandComment(
                format_source_id("comment", comment.issue_number, comment.id), comment.issue_number, comment.author
            )
            for comment in parse_response(list[IssueComment], items)
            if "/zoo" in comment.text.lower() and not markers.parse_comment_marker(comment) and comment.author
        ]

    def list_activity(self, since: datetime) -> ForgeActivity:
        return list_repository_activity(self.client, since)

    def find_run_of_issue(self, issue_number: int) -> str | None:
        issue = parse_response(AuthoredContent, self.client.get(f"issues/{issue_number}"))
        return markers.parse_run_marker(issue.text)

    def parse_webhook(self, body: bytes) -> WebhookEvent:
        return webhooks.parse_webhook(body)

    def list_repository_events(self, payload: Mapping[str, Any]) -> list[RepositoryEvent]:
        return list(filter(None, map(parse_repository_event, self._normalize_payload(payload))))

    def _normalize_payload(self, payload: Mapping[str, Any]) -> list[Mapping[str, Any]]:
        """Return the payloads that GitHub would send for the same change."""
        return [payload]

    def _get_numbered_item(self, collection: str, noun: str, number: int) -> Any:
        try:
            return self.client.get(f"{collection}/{number}")
        except ForgeRequestError as error:
            if not error.is_not_found:
                raise
            raise Refused(
                f"{self.get_repository_name()} has no {noun} {number}. Check the number, and that the token may see it."
            ) from error

    def preload_modules(self) -> None:
        import_module("gitflow_zoo.forge.hosted.forge")
