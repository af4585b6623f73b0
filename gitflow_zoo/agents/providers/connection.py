"""The connection settings that the SDK clients of all providers share."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

import httpx2

from gitflow_zoo.spec.agent_config import Agent

_SELF_HOSTED_OPTIONS: dict[str, Any] = {
    # llama.cpp closes a connection just after a stream, when the next request may already be using it.
    "default_headers": {"Connection": "close"},
    # It also sends nothing while it processes a prompt, which on a CPU can exceed the SDK's read timeout.
    "timeout": httpx2.Timeout(None, connect=5.0),
}


def build_client_options(agent: Agent, base_url: str | None) -> dict[str, Any]:
    """Return an SDK client's keyword arguments, except for its credentials. `ModelClient` does the retries."""
    # This raises `ValueError` for a port above 65535, which the HTTP client accepts.
    _ = urlsplit(base_url or "").port
    return {"base_url": base_url, "max_retries": 0} | (_SELF_HOSTED_OPTIONS if agent.is_self_hosted else {})


def get_api_key(credentials: Mapping[str, str]) -> str:
    """Return the only value of `credentials`, or a placeholder that keeps the SDK from searching for a key."""
    return next(iter(credentials.values()), "none")
