"""Identity federation: exchanges an OIDC token for an Anthropic access token, through the SDK."""

import threading
import time
from collections.abc import Mapping

import anthropic
import httpx2

from gitflow_zoo.spec.model_providers import OPTIONAL_FEDERATION_VARIABLES, read_variable

OIDC_AUDIENCE = "https://api.anthropic.com"
OIDC_TIMEOUT_SECONDS = 30.0
REFRESH_MARGIN_SECONDS = 120


class FederatedCredentials:
    """An access token provider that all clients of a process share, because an identity token may be single-use."""

    def __init__(self, variables: Mapping[str, str], base_url: str) -> None:
        self._variables, self._base_url = variables, base_url
        self._lock = threading.Lock()
        self._access_token: anthropic.AccessToken | None = None

    def __call__(self, *, force_refresh: bool = False) -> anthropic.AccessToken:
        with self._lock:
            token = self._access_token
            if force_refresh or token is None or (token.expires_at or 0) < time.time() + REFRESH_MARGIN_SECONDS:
                token = self._access_token = anthropic.exchange_federation_assertion(
                    assertion=self._read_identity_token(),
                    federation_rule_id=self._variables["ANTHROPIC_FEDERATION_RULE_ID"],
                    organization_id=self._variables["ANTHROPIC_ORGANIZATION_ID"],
                    service_account_id=self._variables.get("ANTHROPIC_SERVICE_ACCOUNT_ID"),
                    workspace_id=self._variables.get("ANTHROPIC_WORKSPACE_ID"),
                    base_url=self._base_url,
                )
            return token

    def _read_identity_token(self) -> str:
        variables = self._variables
        if path := variables.get("ANTHROPIC_IDENTITY_TOKEN_FILE"):
            return anthropic.IdentityTokenFile(path)()
        if token := variables.get("ANTHROPIC_IDENTITY_TOKEN"):
            return token
        # GitHub's tokens expire within minutes, so each exchange requests a new one.
        response = httpx2.get(
            httpx2.URL(variables["ACTIONS_ID_TOKEN_REQUEST_URL"]).copy_add_param("audience", OIDC_AUDIENCE),
            headers={"Authorization": f"Bearer {variables['ACTIONS_ID_TOKEN_REQUEST_TOKEN']}"},
            timeout=OIDC_TIMEOUT_SECONDS,
        )
        if not response.is_success:
            message = f"GitHub's OIDC endpoint returned status {response.status_code}"
            raise anthropic.WorkloadIdentityError(message, status_code=response.status_code)
        return str(response.json()["value"])


_credentials_by_settings: dict[tuple[object, ...], FederatedCredentials] = {}


def get_federated_credentials(
    credentials: Mapping[str, str], environ: Mapping[str, str], base_url: str
) -> FederatedCredentials:
    """Return the process's token provider for `credentials`, which is one of `FEDERATION_CREDENTIAL_SETS`."""
    variables = {name: value for name in OPTIONAL_FEDERATION_VARIABLES if (value := read_variable(environ, name))}
    variables |= credentials
    key = (base_url, *variables.items())
    return _credentials_by_settings.setdefault(key, FederatedCredentials(variables, base_url))
