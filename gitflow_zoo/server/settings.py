"""The server's settings, validated before it starts listening."""

import re
from collections.abc import Callable

from msgspec import Struct

from gitflow_zoo.api import Zoo
from gitflow_zoo.core.values import DEFAULT_HOSTED_FORGE
from gitflow_zoo.errors import Refused
from gitflow_zoo.server.auth import ACCESS_TOKEN_ENV_VAR, is_loopback_host
from gitflow_zoo.server.webhooks import WEBHOOK_SECRET_ENV_VAR

MIN_ACCESS_TOKEN_LENGTH = 16


class ServerSettings(Struct, frozen=True, kw_only=True):
    environ: dict[str, str]
    """The engine's environment. It omits the server's own secrets, so that no stage can request them."""
    webhook_secret: str | None
    access_token: str | None
    app_token_provider: Callable[[], str] | None
    repository: str | None
    """`OWNER/REPO` of the hosted repository whose runs the server syncs, if any."""
    max_concurrent_syncs: int
    watch_only: bool


def load_server_settings(zoo: Zoo, host: str, max_concurrent_syncs: int, watch_only: bool) -> ServerSettings:
    """Build the settings from the arguments and `zoo.environ`.

    Raise `Refused` if the access token is malformed, or is missing while `host` is not a loopback address.
    """
    secret = zoo.environ.get(WEBHOOK_SECRET_ENV_VAR, "").strip() or None
    token = zoo.environ.get(ACCESS_TOKEN_ENV_VAR, "").strip() or None
    token_hint = "Generate one with `openssl rand -hex 32`."
    if token is None and not is_loopback_host(host):
        raise Refused(f"{host} is not a loopback address, so {ACCESS_TOKEN_ENV_VAR} must hold a token. {token_hint}")
    if token and not re.fullmatch(rf"[\w.~-]{{{MIN_ACCESS_TOKEN_LENGTH},}}", token, re.ASCII):
        raise Refused(
            f"{ACCESS_TOKEN_ENV_VAR} must have {MIN_ACCESS_TOKEN_LENGTH} or more characters, "
            f"using only letters, digits and . _ ~ -. {token_hint}"
        )
    secret = None if watch_only else secret
    provider = zoo.forge_provider
    app_token_provider = provider.create_app_token_source()
    repository = _find_hosted_repository(zoo) if secret else None
    if repository and not app_token_provider:
        provider.require_credentials()
    return ServerSettings(
        environ={
            name: value
            for name, value in zoo.environ.items()
            if name not in (WEBHOOK_SECRET_ENV_VAR, ACCESS_TOKEN_ENV_VAR, *provider.app_secret_variables)
        },
        webhook_secret=secret,
        access_token=token,
        app_token_provider=app_token_provider,
        repository=repository,
        max_concurrent_syncs=max_concurrent_syncs,
        watch_only=watch_only,
    )


def _find_hosted_repository(zoo: Zoo) -> str | None:
    try:
        return zoo.forge_provider.get_repository_name() if zoo.has_origin else None
    except Refused:
        if zoo.origin_forge != DEFAULT_HOSTED_FORGE:
            raise
        return None  # Webhooks then sync only local runs.
