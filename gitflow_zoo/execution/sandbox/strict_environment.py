"""The private directories, the variables and the proxy of a `strict` program, on any operating system."""

from collections.abc import Mapping
from pathlib import Path

from gitflow_zoo.execution.sandbox.model_keys import ModelRoute, replace_model_keys, write_client_settings
from gitflow_zoo.execution.sandbox.network_rules import LOOPBACK_NAMES, NetworkRules
from gitflow_zoo.execution.sandbox.policy import SandboxLayout, SandboxPolicy
from gitflow_zoo.execution.sandbox.proxy import ProxySettings
lazy from gitflow_zoo.execution.package_managers import copy_index_settings

_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")
_HOST_DIRECTORY_VARIABLES = (
    *("TMP", "TEMP", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "CARGO_HOME", "GOPATH"),
)
"""Inherited variables that name writable directories which the sandbox does not have."""


def create_private_directories(layout: SandboxLayout, policy: SandboxPolicy, directory: Path) -> tuple[Path, Path]:
    """Return a `HOME` and a temporary directory inside `directory`."""
    for name in ("home", "tmp"):
        (directory / name).mkdir(parents=True, exist_ok=True)
    if policy.is_preparation:
        copy_index_settings(Path(layout.environ.get("HOME", "/")), directory / "home")
    return directory / "home", directory / "tmp"


def build_network_rules(policy: SandboxPolicy, routes: Mapping[str, ModelRoute]) -> NetworkRules:
    return NetworkRules([*policy.network, *(route.host_pattern for route in routes.values())])


def build_strict_environment(
    layout: SandboxLayout, policy: SandboxPolicy, env: Mapping[str, str], home_directory: Path, proxy_port: int
) -> tuple[dict[str, str], ProxySettings]:
    """Return `env` for a program whose proxy listens on `proxy_port`, and the settings of that proxy."""
    inherited_names = {name for name in _HOST_DIRECTORY_VARIABLES if env.get(name) == layout.environ.get(name)}
    env = {name: value for name, value in env.items() if name not in inherited_names}
    proxy_url = f"http://127.0.0.1:{proxy_port}"
    routes = replace_model_keys(env, policy.model_key_names, layout.environ, proxy_url)
    rules = build_network_rules(policy, routes)
    if not policy.is_preparation:
        # A program's own test servers are on the sandbox's loopback interface, unless `network` names the machine's.
        direct_hosts = ",".join(name for name in LOOPBACK_NAMES if not rules.allows_every_port(name))
        proxy_variables = dict.fromkeys(_PROXY_VARIABLES, proxy_url) | {"NO_PROXY": direct_hosts}
        env |= proxy_variables | {name.lower(): value for name, value in proxy_variables.items()}
        env["NODE_USE_ENV_PROXY"] = "1"
        if not policy.network:  # `uv run` would otherwise rebuild the project, for which it needs the package index.
            env.setdefault("UV_NO_SYNC", "1")
    write_client_settings(home_directory, routes, proxy_url)
    return env, ProxySettings(rules, routes, proxy_port, layout.environ, policy.settings_location)
