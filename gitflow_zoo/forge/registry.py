"""The hosted forges by name. No other module outside a forge's own package imports that package."""

from collections.abc import Mapping

from gitflow_zoo.clock import Clock
from gitflow_zoo.core.values import DEFAULT_HOSTED_FORGE, ForgeName
from gitflow_zoo.forge.provider import ForgeProvider, TokenSource
lazy from gitflow_zoo.forge.gitea.connection import is_origin_on_gitea
lazy from gitflow_zoo.forge.gitea.provider import GiteaProvider
lazy from gitflow_zoo.forge.github.provider import GitHubProvider


def detect_origin_forge(origin_url: str | None, environ: Mapping[str, str]) -> ForgeName:
    """Return the hosted forge that `origin_url` is taken to be on, without any I/O."""
    return "gitea" if is_origin_on_gitea(origin_url, environ) else DEFAULT_HOSTED_FORGE


def create_forge_provider(
    name: ForgeName, origin_url: str | None, environ: Mapping[str, str], token_source: TokenSource | None, clock: Clock
) -> ForgeProvider:
    """Return the provider of the hosted forge `name`. Without `token_source`, it finds a token using `environ`."""
    match name:
        case "github":
            return GitHubProvider(origin_url, environ, token_source, clock)
        case "gitea":
            return GiteaProvider(origin_url, environ, token_source, clock)
        case "local":
            raise ValueError("The local forge has no provider.")
