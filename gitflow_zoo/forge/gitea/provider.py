"""The `ForgeProvider` for Gitea."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NoReturn

from gitflow_zoo.errors import Refused
from gitflow_zoo.forge.gitea.connection import TOKEN_VARIABLE, resolve_repository_address
from gitflow_zoo.forge.hosted.connection import RepositoryAddress
from gitflow_zoo.forge.hosted.provider import HostedProvider
from gitflow_zoo.forge.provider import DoctorFinding
lazy from gitflow_zoo.forge.gitea.client import GiteaClient
lazy from gitflow_zoo.forge.gitea.permissions import list_team_members
lazy from gitflow_zoo.forge.gitea.read_client import GiteaReadClient
lazy from gitflow_zoo.forge.gitea.settings_checker import SettingsChecker
lazy from gitflow_zoo.forge.gitea.webhooks import normalize_payload
lazy from gitflow_zoo.forge.reading.reader import HostedReader


class GiteaProvider(HostedProvider):
    """One repository on a Gitea server. `ForgeProvider` documents the methods."""

    display_name = "Gitea"
    supports_actions = False

    @cached_property
    def client(self) -> GiteaClient:
        address = self._address
        # Fail here, not at the first request, if there is no token.
        self._token_source()
        return GiteaClient(address, self._token_source, self._clock)

    @cached_property
    def _address(self) -> RepositoryAddress:
        return resolve_repository_address(self._origin_url, self._environ)

    def create_reader(self) -> HostedReader:
        return HostedReader(GiteaReadClient(self._address, self._token_source, self._clock))

    def create_app_token_source(self) -> None:
        """Return None, because Gitea has no apps."""

    def list_team_members(self, organization: str, team: str) -> list[str]:
        return list_team_members(self.client, organization, team)

    def dispatch_workflow(self, workflow_file: str, inputs: Mapping[str, str], ref: str | None = None) -> None:
        _refuse_workflows()

    def set_workflow_enabled(self, workflow_file: str, is_enabled: bool) -> bool:
        return False

    def get_workflow_url(self, workflow_file: str) -> str:
        _refuse_workflows()

    def _normalize_payload(self, payload: Mapping[str, Any]) -> list[Mapping[str, Any]]:
        return normalize_payload(self.client, payload)

    def check_settings(
        self, uses_actions: bool, workflow_files: Sequence[str], secret_names: Sequence[str], uses_teams: bool
    ) -> Iterator[DoctorFinding]:
        return SettingsChecker(self.client).run_checks()

    def _find_token(self) -> str:
        if token := self._environ.get(TOKEN_VARIABLE, "").strip():
            return token
        raise Refused(
            f"There is no Gitea token. Create one at {self._address.server_url}/user/settings/applications, "
            f"and export it as {TOKEN_VARIABLE}."
        )


def _refuse_workflows() -> NoReturn:
    raise Refused(
        "Only GitHub Actions can execute a dispatched run, and `origin` is on Gitea. "
        "Start the run with `zoo run SPEC --forge gitea`, and let `zoo serve` continue it."
    )
