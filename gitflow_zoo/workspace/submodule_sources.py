"""Finding a submodule's commit in the user's repository, or fetching it."""

import fcntl
import os
from pathlib import Path

from gitflow_zoo.core.values import compute_digest
from gitflow_zoo.errors import ZooError
from gitflow_zoo.git.remote import QUIET_FETCH_OPTIONS
from gitflow_zoo.git.repository import GitError
from gitflow_zoo.workspace.content_source import ContentSource

_SAFE_PROTOCOLS = ("https", "http", "ssh", "git")
_INFINITE_DEPTH = 2**31 - 1


def resolve_submodule_source(parent: ContentSource, path: str, commit: str) -> ContentSource | None:
    """Return a source that has `commit` of the submodule at `path`. Raise `ZooError` if it cannot be fetched.

    Return None if `git submodule update` would leave it empty: it is not in `.gitmodules`, or has `update = none`.
    """
    if not parent.run_git("ls-tree", "--full-tree", parent.commit, ".gitmodules"):
        return None
    declarations = parent.read_config(blob=f"{parent.commit}:.gitmodules")
    path_keys = (key for key, value in declarations.items() if key.endswith(".path") and value.rstrip("/") == path)
    if not (section := next(path_keys, "").removesuffix(".path")):
        return None
    config = declarations | parent.read_config()
    if config.get(f"{section}.update") == "none":
        return None
    repo, module_path = parent.user_repo, f"modules/{section.removeprefix('submodule.')}"
    source = parent._replace(commit=commit, path_prefix=f"{parent.path_prefix}{path}/")
    for git_directory in (repo.root / source.path_prefix / ".git", parent.git_directory / module_path):
        if _has_commit(source := source._replace(git_directory=git_directory)):
            # `.git` may be a file that names the directory.
            output = source.run_git("rev-parse", "--path-format=absolute", "--git-common-dir")
            return source._replace(git_directory=Path(output.removesuffix("\n")))
    url = _resolve_url(config.get(f"{section}.url", ""), config.get("remote.origin.url") or str(repo.root))
    repo.ensure_state_directory()
    repo.ensure_state_directory("modules")
    source = source._replace(git_directory=repo.ensure_state_directory("modules", compute_digest(ascii(url))))
    if error := _fetch_commit(source, url):
        raise ZooError(
            f"commit {commit} of the submodule {source.path_prefix[:-1]} is not in this repository, and could not be "
            f"fetched ({error}). Run `git submodule update --init --recursive`, or set `{section}.update` to `none` "
            "to leave it empty"
        )
    return source


def _has_commit(source: ContentSource) -> bool:
    """Return True if `source` has its commit with all of its files. A partial clone fetches those that it lacks."""
    try:
        source.run_git("rev-list", "--objects", "--quiet", "--no-walk", source.commit, "--")
    except GitError:
        return False
    return True


def _resolve_url(url: str, parent_url: str) -> str:
    """Resolve a `url` that starts with `./` or `../` against `parent_url`, which may have the form `host:path`."""
    if not url.startswith(("./", "../")):
        return url
    prefix = parent_url.rstrip("/") + "/"
    while url.startswith(("./", "../")):
        component, _, url = url.partition("/")
        if component == "..":
            prefix = prefix[: (prefix.rfind("/", 0, -1) + 1) or (prefix.rfind(":") + 1)]
    return prefix + url


def _fetch_commit(source: ContentSource, url: str) -> str | None:
    """Fetch the commit of `source` into its Git directory, which is a bare cache of `url`. Return an error, or None."""
    descriptor = os.open(source.git_directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        if _has_commit(source):
            return None
        source.run_git("init", "-q", "--bare", "--template=", "--object-format=sha1")
        source.run_git("config", "--", "remote.origin.url", url)
        fetch_args = (*_build_protocol_options(source), "fetch", *QUIET_FETCH_OPTIONS, "--no-tags", "origin")
        if source.run_remote_git(*fetch_args, "--depth=1", source.commit):
            # Some servers send only the commits that a ref names.
            refspecs = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
            if error := source.run_remote_git(*fetch_args, f"--depth={_INFINITE_DEPTH}", *refspecs):
                return error
            if not _has_commit(source):
                return "no branch or tag of its remote contains it"
        # git-lfs reads `.lfsconfig` from the HEAD of a bare repository.
        source.run_git("update-ref", "--no-deref", "HEAD", source.commit)
        return None
    finally:
        os.close(descriptor)


def _build_protocol_options(source: ContentSource) -> list[str]:
    """Return the options that restrict a URL from `.gitmodules` to the protocols that `git submodule` allows."""
    config = source.user_repo.config
    default_policy = config.get("protocol.allow")
    policies = {f"protocol.{name}.allow": default_policy or "always" for name in _SAFE_PROTOCOLS}
    policies["protocol.allow"] = default_policy or "never"
    policies |= {key: value for key, value in config.items() if key.startswith("protocol.") and key.endswith(".allow")}
    return [
        argument
        for key, policy in policies.items()
        for argument in ("-c", f"{key}={'always' if policy == 'always' else 'never'}")
    ]
