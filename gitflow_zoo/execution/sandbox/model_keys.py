"""Replacing model keys with tokens that only one program's proxy accepts."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from msgspec import Struct

from gitflow_zoo.execution.sandbox.network_rules import DEFAULT_PORTS, format_address
from gitflow_zoo.spec.model_vendors import MODEL_VENDORS, list_base_url_variables

_CLIENT_SETTINGS = {
    "openai": (".codex/config.toml", 'openai_base_url = "PROXY_URL/openai"\n'),
    "gemini": (".gemini/settings.json", '{"security": {"auth": {"selectedType": "gemini-api-key"}}}\n'),
}
"""Codex reads its base URL only from a file. With a base URL, Gemini CLI uses its key only if a file says so."""


class ModelRoute(Struct, frozen=True):
    """Where the proxy sends a provider's requests, and the key that it puts in place of each token."""

    base_url: str
    keys_by_token: dict[str, str]

    @property
    def host_pattern(self) -> str:
        url = urlsplit(self.base_url)
        return format_address(url.hostname or "", url.port or DEFAULT_PORTS.get(url.scheme, 0))


def select_base_url_variables(key_names: Iterable[str], environ: Mapping[str, str]) -> dict[str, str]:
    """Return the variables of `environ` that set the base URL for one of the known keys among `key_names`."""
    return {name: environ[name] for name in list_base_url_variables(key_names) if environ.get(name)}


def replace_model_keys(
    env: dict[str, str], key_names: Iterable[str], engine_environ: Mapping[str, str], proxy_url: str
) -> dict[str, ModelRoute]:
    """Replace the known keys among `key_names` in `env`, point their base URLs at `proxy_url`."""
    routes = {}
    for name, provider in MODEL_VENDORS.items():
        keys_by_token = {}
        for variable in set(provider.key_variables).intersection(key_names, env):
            token = f"zoo-{os.urandom(24).hex()}"
            keys_by_token[token], env[variable] = env[variable].strip(), token
        if keys_by_token:
            url_variable = provider.base_url_variable
            base_url = env.get(url_variable) or engine_environ.get(url_variable) or provider.default_base_url
            routes[name] = ModelRoute(base_url.strip().rstrip("/"), keys_by_token)
            env[url_variable] = f"{proxy_url}/{name}"
    return routes


def write_client_settings(home_directory: Path, provider_names: Iterable[str], proxy_url: str) -> None:
    """Write the files that the providers' own programs need in order to use the proxy."""
    for path, content in filter(None, map(_CLIENT_SETTINGS.get, provider_names)):
        # Both calls fail on any existing entry, so neither follows a symbolic link that a program has left there.
        with suppress(FileExistsError):
            (home_directory / path).parent.mkdir()
            with (home_directory / path).open("x") as file:
                file.write(content.replace("PROXY_URL", proxy_url))
