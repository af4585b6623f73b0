"""Resolve a repository's address on Gitea. Only GITEA_SERVER_URL decides which server receives the token."""

from collections.abc import Mapping
from urllib.parse import urlsplit

from gitflow_zoo.errors import Refused
from gitflow_zoo.forge.hosted.connection import SERVER_URL_PATTERN, RemoteUrl, RepositoryAddress, parse_remote_url

SERVER_URL_VARIABLE, TOKEN_VARIABLE = "GITEA_SERVER_URL", "GITEA_TOKEN"

_API_PATH = "/api/v1"
_DEFAULT_PORTS = {"http": 80, "https": 443}


def resolve_repository_address(remote_url: str | None, environ: Mapping[str, str]) -> RepositoryAddress:
    """Return the address of the repository that `remote_url` names on the server in `environ`.

    An SSH URL may have another host than the server, such as an alias from the user's SSH configuration.
    """
    server_url = _read_server_url(environ)
    if not remote_url:
        raise Refused("This repository has no remote named origin. Add it with `git remote add origin URL`.")
    remote = parse_remote_url(remote_url)
    if not remote or remote.host == "github.com" or (remote.http_scheme and not _is_on_server(remote, server_url)):
        raise Refused(
            f"The remote `origin` is not a repository on {server_url}. "
            f"Run `git remote set-url origin {server_url}/OWNER/NAME.git`, or correct {SERVER_URL_VARIABLE}."
        )
    return RepositoryAddress(server_url + _API_PATH, server_url, remote.repository)


def is_origin_on_gitea(remote_url: str | None, environ: Mapping[str, str]) -> bool:
    """Return True if `remote_url` is a repository on the host of the server in `environ`."""
    try:
        server_url = _read_server_url(environ)
    except Refused:
        return False
    remote = parse_remote_url(remote_url or "")
    return remote is not None and _is_on_server(remote, server_url)


def _read_server_url(environ: Mapping[str, str]) -> str:
    server_url = environ.get(SERVER_URL_VARIABLE, "").strip().rstrip("/").removesuffix(_API_PATH)
    match = SERVER_URL_PATTERN.fullmatch(server_url)
    if not match or int((match[1] or ":0")[1:]) > 65535:
        cause = "is not a URL" if server_url else "is not set"
        raise Refused(f"{SERVER_URL_VARIABLE} {cause}. Set it to Gitea's address, such as https://gitea.example.com.")
    return server_url


def _is_on_server(remote: RemoteUrl, server_url: str) -> bool:
    server = urlsplit(server_url)
    if not remote.http_scheme:
        return remote.host == server.hostname
    remote_port = int(remote.port or _DEFAULT_PORTS[remote.http_scheme])
    server_location = server.scheme, server.hostname, server.port or _DEFAULT_PORTS[server.scheme], server.path
    return (remote.http_scheme, remote.host, remote_port, remote.path_prefix) == server_location
