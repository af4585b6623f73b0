"""Matching a connection's destination against the entries of `network`."""

import re
from collections.abc import Iterable
from typing import Literal

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
DEFAULT_PORTS = {"http": 80, "https": 443}


def format_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def parse_address(address: str) -> tuple[str, int | None]:
    """Split `host`, `host:port` or `[IPv6]:port`, and normalize the host. Raise `ValueError` if it is malformed."""
    match = re.fullmatch(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_*.-]{1,253}?)\.?)(?::(\d{1,5}))?", address.lower())
    if not match or int(match[3] or 0) > 65535:
        raise ValueError(f"{address!r} is not a host")
    return match[1] or match[2], int(match[3]) if match[3] else None


class NetworkRules:
    """The destinations that a program may connect to."""

    def __init__(self, entries: Iterable[str]) -> None:
        self._entries = {parse_address(entry) for entry in entries}

    def match_destination(self, host: str, port: int) -> Literal["listed", "public", "refused"]:
        """Return `listed` if `host` is named, and `public` if a pattern allows it provided its address is public."""
        patterns = {pattern for pattern, allowed_port in self._entries if allowed_port in (None, port)}
        if host in patterns and host != "any":
            return "listed"
        has_domain = any(pattern.startswith("*.") and host.endswith(pattern[1:]) for pattern in patterns)
        return "public" if has_domain or "any" in patterns else "refused"

    def allows_every_port(self, host: str) -> bool:
        return (host, None) in self._entries

    @property
    def loopback_hosts_by_port(self) -> dict[int, str]:
        """The listed ports of this machine, which are forwarded because many clients use no proxy for them."""
        return {port: host for host, port in self._entries if port and host in LOOPBACK_NAMES}
