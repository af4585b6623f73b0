"""The `ForgeProvider` for GitHub. PyGithub is slow to import, so it is loaded only for the first API request."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from gitflow_zoo.core.actions_names import DELIVERY_APP_SECRETS, DELIVERY_SECRETS, DELIVERY_TOKEN_SECRET
from gitflow_zoo.errors import Refused
from gitflow_zoo.forge.github.connection import (
    find_github_token,
    is_host_trusted,
    resolve_repository_address,
)
from gitflow_zoo.forge.hosted.connection import RenewableTokenSource, RepositoryAddress
from gitflow_zoo.forge.hosted.provider import HostedProvider
from gitflow_zoo.forge.provider import DoctorFinding, TokenSource
from gitflow_zoo.log import register_secrets
lazy from gitflow_zoo.forge.github.app_auth import AppTokenSource
lazy from gitflow_zoo.forge.github.client import GitHubClient
lazy from gitflow_zoo.forge.github.commit_signing import create_signed_commit, is_branch_protected
lazy from gitflow_zoo.forge.github.read_client import GitHubReadClient
lazy from gitflow_zoo.forge.github.server_check import GITEA_API_PATH, reject_gitea_server
lazy from gitflow_zoo.forge.github.settings_checker import SettingsChecker
lazy from gitflow_zoo.forge.github.teams import list_team_members
lazy from gitflow_zoo.forge.github.workflows import dispatch_workflow, set_workflow_enabled
lazy from gitflow_zoo.forge.hosted.client import HostedClient
lazy from gitflow_zoo.forge.hosted.forge import HostedForge
lazy from gitflow_zoo.forge.reading.reader import HostedReader


class GitHubProvider(HostedProvider):
    """One repository on GitHub or GitHub Enterprise Server. `ForgeProvider` documents the methods."""

    display_name = "GitHub"
    supports_actions = True

    @cached_property
    def client(self) -> GitHubClient:
        try:
            # Fail here, not at the first request, if there is no token.
            self._token_source()
        except Refused:
            if self._origin_url:
                reject_gitea_server(self._address)
            raise
        if self._address.api_url.endswith(GITEA_API_PATH):
            reject_gitea_server(self._address)
        return GitHubClient(self._address, self._token_source, self._clock)

    @cached_property
    def _address(self) -> RepositoryAddress:
        return resolve_repository_address(self._origin_url, self._environ)

    @property
    def has_delivery_token(self) -> bool:
        # A server that runs as the App has no second token.
        return not self._has_given_token_source and any(
            self._environ.get(name, "").strip() for name in DELIVERY_SECRETS
        )

    @cached_property
    def _delivery_token_source(self) -> TokenSource | None:
        if not (self.has_delivery_token and is_host_trusted(self._environ, self._address)):
            return None
        return self.create_app_token_source() or self._environ[DELIVERY_TOKEN_SECRET].strip

    @cached_property
    def _delivery_client(self) -> GitHubClient:
        """The client with the second token or, without one, `client`."""
        if token_source := self._delivery_token_source:
            return GitHubClient(self._address, token_source, self._clock, is_for_delivery=True)
        return self.client

    def get_delivery_git_credentials(self) -> tuple[str, str] | None:
        if not (token_source := self._delivery_token_source):
            return None
        register_secrets([token := token_source()])
        return self._address.server_url, token

    def invalidate_token(self, token: str) -> None:
        super().invalidate_token(token)
        if isinstance(token_source := vars(self).get("_delivery_token_source"), RenewableTokenSource):
            token_source.invalidate_token(token)

    def open_forge(self, run_id: str) -> HostedForge:
        return HostedForge(self.client, run_id, lambda: self._delivery_client)

    def create_reader(self) -> HostedReader:
        return HostedReader(GitHubReadClient(self._address, self._token_source, self._clock))

    def should_sign_commits(self, base_branch: str) -> bool:
        return is_branch_protected(self.client, base_branch)

    def create_signed_commit(self, tree: str, parents: Sequence[str], message: str) -> str | None:
        return create_signed_commit(self.client, tree, parents, message)

    def create_app_token_source(self) -> TokenSource | None:
        is_configured = any(self._environ.get(name) for name in DELIVERY_APP_SECRETS)
        return AppTokenSource(self._address, self._environ, self._clock) if is_configured else None

    def list_team_members(self, organization: str, team: str) -> list[str]:
        return list_team_members(self._delivery_client, organization, team)

    def dispatch_workflow(self, workflow_file: str, inputs: Mapping[str, str], ref: str | None = None) -> None:
        dispatch_workflow(self.client, workflow_file, inputs, ref)

    def set_workflow_enabled(self, workflow_file: str, is_enabled: bool) -> bool:
        return set_workflow_enabled(self.client, workflow_file, is_enabled)

    def get_workflow_url(self, workflow_file: str) -> str:
        return f"{self._address.web_url}/actions/workflows/{workflow_file}"

    def _list_clients(self) -> list[HostedClient]:
        return list(dict.fromkeys([self.client, self._delivery_client]))

    def check_settings(
        self, uses_actions: bool, workflow_files: Sequence[str], secret_names: Sequence[str], uses_teams: bool
    ) -> Iterator[DoctorFinding]:
        return SettingsChecker(self.client).run_checks(uses_actions, workflow_files, secret_names, uses_teams)

    def _find_token(self) -> str:
        if token := find_github_token(self._environ, self._address):
            return token
        raise Refused("There is no GitHub token. Export GITHUB_TOKEN, or sign in with `gh auth login`.")
