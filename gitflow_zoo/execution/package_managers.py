"""The settings with which package managers install into a workspace, from the user's own package indexes."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

DEPENDENCY_DIRECTORY = ".git/dependencies"
"""Where a `strict` workspace keeps what would be installed under `HOME`. No tool or output treats it as source."""
_STORE_VARIABLES = (
    *("CARGO_HOME", "GOMODCACHE", "GRADLE_USER_HOME", "NUGET_PACKAGES", "COREPACK_HOME"),
    *("UV_PYTHON_INSTALL_DIR", "PLAYWRIGHT_BROWSERS_PATH"),
)
_INDEX_VARIABLES = (
    *("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL"),
    *("NPM_CONFIG_REGISTRY", "npm_config_registry", "GOPROXY", "GOPRIVATE"),
)
_SETTINGS_PATHS = (".npmrc", ".yarnrc.yml", ".pip/pip.conf", ".config/pip/pip.conf", ".config/uv/uv.toml")
_CREDENTIAL_PATTERN = re.compile(r"(?im)(?<=://)[^/\s]+@|^[^=\n]*(auth\w*|password|token|key)\s*(=|: ).*\n?")


def build_store_variables(workspace_root: Path) -> dict[str, str]:
    """Return the variables that move the package managers' stores into the workspace."""
    directory = workspace_root / DEPENDENCY_DIRECTORY
    variables = {name: str(directory / name.lower()) for name in _STORE_VARIABLES}
    # Maven's launcher splits its options at white space.
    return variables | (
        {} if re.search(r"\s", str(directory)) else {"MAVEN_OPTS": f"-Dmaven.repo.local={directory}/maven"}
    )


def select_index_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that name package indexes, without their credentials."""
    return {name: re.sub(r"(?<=://)[^/\s]+@", "", environ[name]) for name in _INDEX_VARIABLES if name in environ}


def copy_index_settings(user_home: Path, private_home: Path) -> None:
    """Copy the package managers' settings, without their credentials, into the new directory `private_home`.

    Without them, a private package's name would be looked up in the public index, where anyone can register it.
    """
    sources = [(Path("/etc/pip.conf"), ".pip/pip.conf"), *((user_home / path, path) for path in _SETTINGS_PATHS)]
    for source, path in sources:
        with suppress(OSError):
            content = _CREDENTIAL_PATTERN.sub("", source.read_text("utf-8-sig", "replace"))
            (private_home / path).parent.mkdir(parents=True, exist_ok=True)
            (private_home / path).write_text(content)
