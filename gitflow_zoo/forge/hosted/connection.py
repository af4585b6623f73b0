"""The address of a repository on a hosted forge, and renewable tokens for it."""

import re
from typing import Protocol, runtime_checkable

from msgspec import Struct

"""Holds a GitHub App's private key, which the server withholds from stages on every forge."""

SERVER_URL_PATTERN = re.compile(r"https?://[\w.-]+(:\d{1,5})?(/\S*)?")

_HOST_PATTERN = r"(?:[^/]*@)?(?P<host>[\w.-]+)"
_REPOSITORY_PATTERN = r"(?P<repository>[\w.-]+/[\w.-]+?)(?:\.git)?/?"
_REMOTE_URL_PATTERNS = (
    re.compile(
        rf"(?P<http_scheme>https?)://{_HOST_PATTERN}(?::(?P<port>\d+))?(?P<path_prefix>(?:/[^/]+)*)/{_REPOSITORY_PATTERN}",
        re.IGNORECASE,
    ),
    re.compile(rf"(?:ssh|git|git\+ssh)://{_HOST_PATTERN}(?::\d+)?/{_REPOSITORY_PATTERN}", re.IGNORECASE),
    re.compile(rf"{_HOST_PATTERN}:/?{_REPOSITORY_PATTERN}"),
)


class RemoteUrl(Struct, frozen=True, kw_only=True):
    """The parts of a git remote's URL. `http_scheme`, `port` and `path_prefix` are empty unless it is an HTTP URL."""

    host: str
    repository: str
    http_scheme: str = ""
    port: str = ""
    path_prefix: str = ""
    """The path of a server that is not at the root of its host, such as `/git`."""


def parse_remote_url(remote_url: str) -> RemoteUrl | None:
    """Return the parts of `remote_url`, or None if it does not end in `OWNER/NAME` on a host."""
    for pattern in _REMOTE_URL_PATTERNS:
        if match := pattern.fullmatch(remote_url.strip()):
            parts = match.groupdict("")
            return RemoteUrl(**parts | {name: parts[name].lower() for name in parts.keys() & {"host", "http_scheme"}})
    return None


class RepositoryAddress(Struct, frozen=True):
    """The server and API URLs of a forge, and a repository on it."""

    api_url: str
    server_url: str
    repository: str
    """In the form `owner/name`."""

    @property
    def web_url(self) -> str:
        return f"{self.server_url}/{self.repository}"

    @property
    def host(self) -> str:
        return self.server_url.partition("://")[2]


@runtime_checkable
class RenewableTokenSource(Protocol):
    """A token source that caches its token and can renew it, such as that of a GitHub App."""

    def invalidate_token(self, token: str | None) -> None:
        """Discard `token`, which the forge has rejected."""
