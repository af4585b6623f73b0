"""Authenticate as a GitHub App."""

import threading
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path

from github.Auth import AppAuth

from gitflow_zoo.clock import SYSTEM_CLOCK, Clock
from gitflow_zoo.core.actions_names import APP_ID_VARIABLE, APP_KEY_VARIABLE
from gitflow_zoo.errors import Refused
from gitflow_zoo.forge.github.client import GitHubClient
from gitflow_zoo.forge.hosted.connection import RepositoryAddress
from gitflow_zoo.forge.hosted.errors import ForgeRequestError
from gitflow_zoo.log import DebugLogger

_logger = DebugLogger(__name__)


TOKEN_RENEWAL_MARGIN_SECONDS = 15 * 60
"""A token is valid for one hour. It is renewed this long before its expiry, so that it cannot expire during a push."""


class AppTokenSource:
    """A thread-safe callable that returns an installation token scoped to the repository at `address`."""

    def __init__(self, address: RepositoryAddress, environ: Mapping[str, str], clock: Clock = SYSTEM_CLOCK) -> None:
        app_id, private_key = environ.get(APP_ID_VARIABLE, "").strip(), environ.get(APP_KEY_VARIABLE, "").strip()
        if not (app_id and private_key):
            raise Refused(f"A GitHub App needs both {APP_ID_VARIABLE} and {APP_KEY_VARIABLE}. Set both, or neither.")
        self._address, self._clock = address, clock
        self._auth = _load_app_auth(app_id, private_key)
        self._lock = threading.Lock()
        self._token, self._renew_at = "", 0.0

    def __call__(self) -> str:
        with self._lock:
            # Use the wall clock, because the monotonic clock stops while the machine is suspended.
            if self._clock.now().timestamp() >= self._renew_at:
                self._renew_token()
            return self._token

    def invalidate_token(self, token: str | None) -> None:
        """Make the next call renew the token, unless `token` has already been replaced."""
        with self._lock:
            if token == self._token:
                self._renew_at = 0.0

    def _renew_token(self) -> None:
        client = GitHubClient(self._address, self._auth.create_jwt, self._clock)
        repository = self._address.repository
        try:
            path = f"/app/installations/{client.get('installation')['id']}/access_tokens"
            response = client.post(path, {"repositories": [repository.partition("/")[2]]}, is_idempotent=True)
        except ForgeRequestError as error:
            remedy = (
                f"Install the App on {repository}."
                if error.status == 404
                else f"Check {APP_ID_VARIABLE}, {APP_KEY_VARIABLE} and this machine's clock."
            )
            raise Refused(f"GitHub gave the App no token ({error.status} {error.reason}). {remedy}") from None
        lifetime = (datetime.fromisoformat(response["expires_at"]) - client.server_time).total_seconds()
        _logger.debug("Renewed the App's installation token, valid for %.0f s", lifetime)
        self._token = response["token"]
        self._renew_at = self._clock.now().timestamp() + lifetime - TOKEN_RENEWAL_MARGIN_SECONDS


def _load_app_auth(app_id: str, private_key: str) -> AppAuth:
    """Load `private_key`, which is the content or the path of a PEM file. Error messages never include it."""
    try:
        if "-----BEGIN" not in private_key:
            private_key = Path(private_key).expanduser().read_text(encoding="utf-8-sig")
        auth = AppAuth(app_id, private_key)
        auth.create_jwt()
    except Exception:
        raise Refused(
            f"{APP_KEY_VARIABLE} is not a readable RSA private key. "
            "Set it to the path or the content of the App's .pem file."
        ) from None
    return auth
