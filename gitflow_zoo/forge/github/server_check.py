"""Detects a Gitea server that is configured as GitHub. Its API is similar enough to fail only partway through a run."""

lazy import httpx2

from gitflow_zoo.forge.github.connection import is_github_hosted
from gitflow_zoo.forge.hosted.connection import RepositoryAddress
from gitflow_zoo.forge.provider import ForgeMismatchError

GITEA_API_PATH = "/api/v1"
PROBE_TIMEOUT_SECONDS = 5


def reject_gitea_server(address: RepositoryAddress) -> None:
    """Raise `ForgeMismatchError` if the API's server answers Gitea's version request, which carries no token."""
    server_url = address.api_url.removesuffix("/api/v3").removesuffix(GITEA_API_PATH)
    if is_github_hosted(server_url.partition("://")[2].removeprefix("api.")):
        return
    try:
        body = httpx2.get(f"{server_url}{GITEA_API_PATH}/version", timeout=PROBE_TIMEOUT_SECONDS).json()
    except httpx2.HTTPError, httpx2.InvalidURL, ValueError:
        return
    # A server that requires signing in responds with an error, which names no version.
    if isinstance(body, dict) and ("version" in body or "Only signed in user" in str(body.get("message"))):
        raise ForgeMismatchError(
            f"The server at {server_url} is Gitea, not GitHub. Set GITEA_SERVER_URL={server_url} and GITEA_TOKEN "
            "in place of the GITHUB_ variables, and start runs with `--forge gitea`."
        )
