"""Resolve a repository's address on GitHub, and find a token for it."""

import re
import subprocess
from collections.abc import Mapping

from gitflow_zoo.errors import Refused
from gitflow_zoo.forge.hosted.connection import SERVER_URL_PATTERN, RepositoryAddress, parse_remote_url

# Users with several accounts define host aliases such as `github.com-work` in their SSH configuration.
_GITHUB_COM_PATTERN = re.compile(r"(www\.|ssh\.)?github\.com(-\w+)?")


def resolve_repository_address(remote_url: str | None, environ: Mapping[str, str]) -> RepositoryAddress:
    """Return the address given by the GitHub Actions variables in `environ`, with `remote_url` as the fallback."""
    remote_server_url, remote_repository = _locate_remote(remote_url or "")
    server_url = (environ.get("GITHUB_SERVER_URL") or remote_server_url).rstrip("/")
    repository = environ.get("GITHUB_REPOSITORY") or remote_repository
    if not repository:
        cause = "The remote `origin` is not on GitHub" if remote_url else "This repository has no remote `origin`"
        raise Refused(
            f"{cause}. Point it at a GitHub repository, or set GITHUB_REPOSITORY to OWNER/NAME. "
            "For Gitea, set GITEA_SERVER_URL and use `--forge gitea`."
        )
    if not re.fullmatch(r"[\w.-]+/[\w.-]+", repository):
        raise Refused(f"GITHUB_REPOSITORY is {repository[:80]!r}. Set it to OWNER/NAME.")
    api_url = (environ.get("GITHUB_API_URL") or _derive_api_url(server_url)).rstrip("/")
    for name, url in (("GITHUB_SERVER_URL", server_url), ("GITHUB_API_URL", api_url)):
        if not SERVER_URL_PATTERN.fullmatch(url):
            raise Refused(f"{name} is not a URL. Set it to one that starts with https://, or unset it.")
    return RepositoryAddress(api_url, server_url, repository)


def find_github_token(environ: Mapping[str, str], address: RepositoryAddress) -> str | None:
    """Return GITHUB_TOKEN or GH_TOKEN, or else the GitHub CLI's token for `address.host`, or None."""
    for name in ("GITHUB_TOKEN", "GH_TOKEN") if is_host_trusted(environ, address) else ():
        if token := environ.get(name, "").strip():
            return token
    try:
        result = subprocess.run(
            ["gh", "auth", "token", "--hostname", address.host],
            env=environ,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=30,
        )
    except OSError, subprocess.TimeoutExpired:
        return None
    return result.stdout.strip() or None if result.returncode == 0 else None


def is_host_trusted(environ: Mapping[str, str], address: RepositoryAddress) -> bool:
    """Return True if the host may receive a token from `environ`: GitHub operates it, or not only `origin` names it."""
    is_configured = environ.get("GITHUB_SERVER_URL") or environ.get("GITHUB_API_URL")
    return bool(is_configured) or environ.get("GH_HOST") == address.host or is_github_hosted(address.host)


def _locate_remote(remote_url: str) -> tuple[str, str | None]:
    """Return the server URL and `owner/name`, or github.com and None if `remote_url` is not recognized."""
    remote = parse_remote_url(remote_url)
    if remote is None or remote.path_prefix:
        return "https://github.com", None
    if _GITHUB_COM_PATTERN.fullmatch(remote.host):
        return "https://github.com", remote.repository
    return (
        f"{remote.http_scheme or 'https'}://{remote.host}{f':{remote.port}' if remote.port else ''}",
        remote.repository,
    )


def is_github_hosted(host: str) -> bool:
    """Return True if GitHub operates `host`, and False for a GitHub Enterprise Server."""
    return host == "github.com" or host.endswith(".ghe.com")


def _derive_api_url(server_url: str) -> str:
    host = server_url.partition("://")[2]
    return f"https://api.{host}" if is_github_hosted(host) else f"{server_url}/api/v3"
