"""The checks of `zoo doctor` on a repository's Actions secrets: those that specs name, and those for deliveries."""

from collections.abc import Iterator, Sequence

from gitflow_zoo.core.actions_names import DELIVERY_APP_SECRETS, DELIVERY_TOKEN_SECRET
from gitflow_zoo.forge.github.settings_reader import SettingsReader
from gitflow_zoo.forge.provider import DoctorFinding


class SecretChecker:
    """Creating one lists the secrets of the repository, and those that its organization shares with it."""

    def __init__(self, reader: SettingsReader) -> None:
        self._repository_name = reader.repository_name
        repository_secrets = reader.fetch_counted_list("actions/secrets", "secrets")
        organization_secrets = reader.fetch_counted_list("actions/organization-secrets", "secrets")
        self._can_list_secrets = repository_secrets is not None
        self._secret_names = {
            secret["name"].upper() for secret in (*(repository_secrets or ()), *(organization_secrets or ()))
        }

    def check_required_secrets(self, names: Sequence[str]) -> Iterator[DoctorFinding]:
        for name in names:
            fix = self._format_set_command(name)
            if name.upper() in self._secret_names:
                yield DoctorFinding("ok", "secrets", f"{name} is set")
            elif self._can_list_secrets:
                yield DoctorFinding("problem", "secrets", f"{name} is not set. Run {fix}.")
            else:
                message = f"The token cannot list them. If {name} is not set, run {fix}."
                yield DoctorFinding("unknown", "secrets", message)

    def check_delivery_secrets(self, default_branch: str, requires_checks: bool, uses_teams: bool) -> DoctorFinding:
        app_secrets = " and ".join(DELIVERY_APP_SECRETS)
        missing_app_secrets = [name for name in DELIVERY_APP_SECRETS if name not in self._secret_names]
        if len(missing_app_secrets) == 1 and self._can_list_secrets:
            fix = f"Delete the other, or run {self._format_set_command(missing_app_secrets[0])}."
            message = f"An App needs {app_secrets}, and {missing_app_secrets[0]} is not set. {fix}"
            return DoctorFinding("problem", "deliveries", message)
        if not missing_app_secrets or DELIVERY_TOKEN_SECRET in self._secret_names:
            names = DELIVERY_TOKEN_SECRET if missing_app_secrets else app_secrets
            return DoctorFinding("ok", "deliveries", f"with {names}, the repository's CI runs on approved deliveries")
        consequence = "the repository's CI does not start by itself on a delivery"
        if requires_checks:
            consequence += f", and {default_branch} requires checks"
        if uses_teams:
            consequence += ", and a run whose `members` name a team is refused"
        fix = f"Set {app_secrets} for an App, or run {self._format_set_command(DELIVERY_TOKEN_SECRET)}."
        if not self._can_list_secrets:
            message = f"The token cannot list secrets. Without a token or an App for deliveries, {consequence}. {fix}"
            return DoctorFinding("unknown", "deliveries", message)
        message = f"They use the Actions token, so {consequence}. {fix}"
        return DoctorFinding("problem" if requires_checks or uses_teams else "advice", "deliveries", message)

    def _format_set_command(self, name: str) -> str:
        return f"`gh secret set {name} --repo {self._repository_name}`"
