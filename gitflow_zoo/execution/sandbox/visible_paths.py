"""The paths outside its workspace that a `strict` program may read: the system, installations and its `mounts`."""

import glob
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from gitflow_zoo.errors import TaskError
from gitflow_zoo.execution.sandbox.policy import SandboxLayout, SandboxPolicy

_SYSTEM_DIRECTORIES = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store")
_SYSTEM_SETTINGS = """
    alternatives ld.so.cache passwd group hosts nsswitch.conf localtime timezone os-release mime.types protocols
    services fonts ssl/certs ssl/cert.pem ssl/openssl.cnf pki/tls/certs pki/tls/openssl.cnf pki/ca-trust/extracted
    ca-certificates/extracted crypto-policies java* maven/*.conf maven/logging python3* perl php R
"""
"""The patterns of the files in /etc that programs need. The rest can hold passwords and private keys."""
_INSTALLATION_PARTS = """
    lib lib64 libexec include share ssl conf versions version installs Cellar opt
"""
"""What is mounted beside a `bin` directory. Its other siblings, such as ~/.cargo/credentials.toml, are not."""
_SELF_CONTAINED_MARKERS = ("pyvenv.cfg", "conda-meta", "pkg/tool")
"""Identify a virtual environment, a conda environment and a Go toolchain, which are mounted whole."""
_INSTALLATION_VARIABLES = (
    *("JAVA_HOME", "GOROOT", "RUSTUP_HOME", "DOTNET_ROOT", "DEVELOPER_DIR", "SDKROOT", "LD_LIBRARY_PATH"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"),
    *("GIT_SSL_CAINFO", "PIP_CERT"),
)
_MAX_SYMLINK_COUNT = 40


def list_readable_paths(layout: SandboxLayout, policy: SandboxPolicy, env: Mapping[str, str]) -> list[Path]:
    """Return the existing paths that a program with `policy` and `env` may read."""
    home = layout.environ.get("HOME", "/")
    named_paths = os.pathsep.join(env.get(name, "") for name in _INSTALLATION_VARIABLES)
    paths = list(_find_installations(env.get("PATH", ""), named_paths, home, layout.repository_root))
    if policy.is_preparation:
        paths = [path for path in paths if not path.is_relative_to(layout.repository_root)]
        paths += filter(Path.exists, [Path("/etc/resolv.conf")])
    for mount in policy.mounts:
        expanded_mount = home + mount[1:] if mount == "~" or mount.startswith("~/") else mount
        if not (path := Path(os.path.normpath(layout.repository_root / expanded_mount))).exists():
            raise TaskError(f"{mount} does not exist on this machine; create it, or remove it from `mounts`")
        paths.append(path)
    return paths


@lru_cache(maxsize=16)
def _find_installations(search_path: str, named_paths: str, home: str, repository_root: Path) -> tuple[Path, ...]:
    settings = (path for pattern in _SYSTEM_SETTINGS.split() for path in glob.glob(f"/etc/{pattern}"))
    candidates = {*_SYSTEM_DIRECTORIES, *settings, sys.base_prefix, os.path.realpath(sys.base_prefix)}
    candidates.update(filter(os.path.isabs, named_paths.split(os.pathsep)))
    directories = [os.path.normpath(path) for path in search_path.split(os.pathsep) if os.path.isabs(path)]
    # The list grows by the `bin` directories that symbolic links lead to, such as that of a virtual environment's base.
    for directory in directories:
        candidates.update(_list_installation_parts(directory, home))
        for target in _iter_symlink_targets(directory):
            candidates.add(target)
            if os.path.basename(parent := os.path.dirname(target)) == "bin" and parent not in directories:
                directories.append(parent)
    private_paths = [Path(os.path.realpath(path)) for path in (home, repository_root, "/tmp")]
    paths: list[Path] = []
    for path in sorted(map(Path, candidates)):
        is_covered = paths and path.is_relative_to(paths[-1])
        if is_covered or not path.exists():
            continue
        # A system directory may contain the repository, which the workspace then covers.
        if str(path) in _SYSTEM_DIRECTORIES or not any(
            private.is_relative_to(path.resolve()) for private in private_paths
        ):
            paths.append(path)
    return tuple(paths)


def _list_installation_parts(directory: str, home: str) -> list[str]:
    """Return `directory`, which is on `PATH`, and the other paths that its programs need."""
    prefix, name = os.path.split(directory)
    if name == ".bin" or any(os.path.exists(f"{prefix}/{marker}") for marker in _SELF_CONTAINED_MARKERS):
        return [prefix, directory]
    if name not in ("bin", "shims") or prefix in ("/", home):
        return [directory]
    if prefix == f"{home}/.local":  # Its `share` has keyrings and applications' data.
        return [directory, f"{prefix}/lib"]
    toolchains = [f"{home}/.rustup"] if prefix == f"{home}/.cargo" else []
    parts = ("bin", "plugins", *_INSTALLATION_PARTS.split()) if name == "shims" else _INSTALLATION_PARTS.split()
    return [directory, *toolchains, *(f"{prefix}/{part}" for part in parts)]


def _iter_symlink_targets(directory: str) -> Iterator[str]:
    """Yield every path on the way from each symbolic link in `directory` to its file."""
    if os.path.realpath(directory) in ("/usr/bin", "/usr/sbin", "/bin", "/sbin"):
        return
    with suppress(OSError), os.scandir(directory) as entries:
        for path in (entry.path for entry in entries if entry.is_symlink() and entry.is_file()):
            for _ in range(_MAX_SYMLINK_COUNT):
                yield (path := os.path.normpath(os.path.join(os.path.dirname(path), os.readlink(path))))
                if not os.path.islink(path):
                    break
            yield os.path.realpath(path)
