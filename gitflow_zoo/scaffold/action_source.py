"""Resolution of the source from which generated workflows fetch zoo's GitHub Action."""

import json
import os
import re
import subprocess
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from gitflow_zoo.errors import Refused

ACTION_DIRECTORY = ".github/actions/zoo"
SOURCE_OPTION_HINT = "Give --source OWNER/REPO@COMMIT, a git URL, or the path of a clone of gitflow-zoo."

_REPOSITORY_PATTERN = re.compile(r"[A-Za-z0-9][\w-]*/[\w.-]+", re.ASCII)
_REF_PATTERN = re.compile(r"\w[\w./+-]*", re.ASCII)
_SCP_URL_PATTERN = re.compile(r"(?:[\w.-]+@)?([\w.-]+):(?!//)/?(.+)")


class ActionSource(Struct, frozen=True):
    """The location and git ref of zoo's GitHub Action."""

    location: str
    """`OWNER/REPO` on GitHub, a git URL, or a directory in the repository itself (`.` or `./…`)."""
    ref: str = ""

    def __str__(self) -> str:
        return f"{self.location}@{self.ref}" if self.ref else self.location

    @property
    def is_directory(self) -> bool:
        return self.location.startswith(".")

    @property
    def is_url(self) -> bool:
        return "://" in self.location

    @property
    def is_file_url(self) -> bool:
        return self.location.startswith("file:")


def parse_action_source(text: str) -> ActionSource:
    """Parse `text` in the format of `str(source)`."""
    location, separator, ref = text.rpartition("@")
    return ActionSource(location, ref) if separator and not text.startswith(".") else ActionSource(text)


def resolve_action_source(text: str, root: Path) -> ActionSource:
    """Resolve `text`, the value of `--source`, for the repository at `root`. Raise `Refused` if it is unusable."""
    text = text.strip().removeprefix("git+")
    if text and os.path.exists(path := os.path.expanduser(text)):
        return _resolve_directory_source(Path(path), root)
    if re.search(r"\.(whl|zip|tar\.gz)$", text):
        raise Refused(f"A built package does not contain the Action. {SOURCE_OPTION_HINT}")
    # An `@` before the path of a URL or an SSH address ends a user name. Only an `@` in the path starts a ref.
    path_offset = (prefix_match := re.match(r"\w+://[^/]*|[^/:]*:", text)) and prefix_match.end()
    path, separator, ref = text[path_offset or 0 :].partition("@")
    location = text[: path_offset or 0] + path
    if separator and not _REF_PATTERN.fullmatch(ref):
        raise Refused(f"{ref!r} is not a commit, tag or branch. {SOURCE_OPTION_HINT}")
    if os.path.isdir(directory := os.path.expanduser(location)):
        return _resolve_url_source(Path(directory).resolve().as_uri(), ref)
    return _resolve_url_source(location, ref)


def detect_installed_source(root: Path) -> ActionSource:
    """Return the source that this package was installed from, as recorded in its `direct_url.json`."""
    direct_url = json.loads(metadata.distribution("gitflow-zoo").read_text("direct_url.json") or "{}")
    if "vcs_info" in direct_url:
        return _resolve_url_source(direct_url["url"], direct_url["vcs_info"]["commit_id"])
    if "dir_info" in direct_url:
        return _resolve_directory_source(_parse_file_url(direct_url["url"]), root)
    raise Refused(
        f"This copy of zoo came from a built package, which does not say where runners can get it. {SOURCE_OPTION_HINT}"
    )


def _resolve_directory_source(directory: Path, root: Path) -> ActionSource:
    directory = directory.resolve()
    if not (directory / ACTION_DIRECTORY / "action.yml").is_file():
        raise Refused(f"{directory} does not contain zoo's Action, {ACTION_DIRECTORY}/action.yml. {SOURCE_OPTION_HINT}")
    work_tree_root = _try_git(directory, "rev-parse", "--show-toplevel")
    if work_tree_root and Path(work_tree_root).resolve() == root.resolve():
        relative_path = directory.relative_to(root.resolve()).as_posix()
        return _validate_source(ActionSource("." if relative_path == "." else f"./{relative_path}"))
    commit = _try_git(directory, "rev-parse", "--verify", "--quiet", "HEAD")
    if not commit or Path(work_tree_root).resolve() != directory:
        raise Refused(
            f"{directory} is not a git clone with a commit, so a runner cannot fetch it. {SOURCE_OPTION_HINT}"
        )
    return _resolve_url_source(directory.as_uri(), commit)


def _resolve_url_source(url: str, ref: str) -> ActionSource:
    if url.startswith("file:"):
        return _resolve_clone_source(_parse_file_url(url), ref)
    location = _normalize_remote_url(url)
    if not ref:
        if "://" not in location:
            raise Refused(f"Specify the version for the workflows to run: --source {location}@COMMIT, or @TAG.")
        ref = "HEAD"
    return _validate_source(ActionSource(location, ref))


def _resolve_clone_source(clone_directory: Path, ref: str) -> ActionSource:
    """Return `ref`'s commit at the origin of `clone_directory`, or in the clone itself if it has no network origin."""
    revision = f"{ref or 'HEAD'}^{{commit}}"
    commit = _try_git(clone_directory, "rev-parse", "--verify", "--quiet", "--end-of-options", revision)
    if not commit:
        raise Refused(f"{clone_directory} is not a git repository that has {ref or 'a commit'}. {SOURCE_OPTION_HINT}")
    origin_url = _try_git(clone_directory, "config", "--get", "remote.origin.url")
    if origin_url.startswith("file:") or not ("://" in origin_url or _SCP_URL_PATTERN.fullmatch(origin_url)):
        return ActionSource(clone_directory.as_uri(), commit)
    if _try_git(clone_directory, "rev-list", "-1", commit, "--not", "--remotes=origin", "--tags"):
        raise Refused(
            f"{clone_directory} is at a commit that its origin lacks, so a runner cannot fetch it. "
            f"Push it, or give --source {_normalize_remote_url(origin_url)}@COMMIT."
        )
    return _validate_source(ActionSource(_normalize_remote_url(origin_url), commit))


def _normalize_remote_url(url: str) -> str:
    """Return `url` as `OWNER/REPO` or as a URL without credentials. SSH becomes HTTPS, as runners have no SSH key."""
    if _REPOSITORY_PATTERN.fullmatch(url):
        return url
    if scp_match := _SCP_URL_PATTERN.fullmatch(url):
        url = f"ssh://{scp_match[1]}/{scp_match[2]}"
    try:
        parts = urlsplit(url)
    except ValueError:
        parts = urlsplit("")
    if parts.scheme not in ("https", "http", "git", "ssh") or not parts.hostname:
        raise Refused(
            f"The source is neither a local directory, nor a repository on GitHub, nor a git URL. {SOURCE_OPTION_HINT}"
        )
    repository = parts.path.strip("/").removesuffix(".git")
    if parts.hostname in ("github.com", "www.github.com") and _REPOSITORY_PATTERN.fullmatch(repository):
        return repository
    if parts.scheme == "ssh":
        return f"https://{parts.hostname}{parts.path}"
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def _validate_source(source: ActionSource) -> ActionSource:
    if not re.fullmatch(r"[\w.:/%~+\[\]-]+", source.location):
        raise Refused(
            f"A workflow cannot name {source.location!r}: it has a space or a special character. {SOURCE_OPTION_HINT}"
        )
    return source


def _parse_file_url(url: str) -> Path:
    return Path(unquote(urlsplit(url).path))


def _try_git(directory: Path, *arguments: str) -> str:
    """Run git in `directory`, and return its stripped output, or an empty string if it fails."""
    result = subprocess.run(["git", "-C", directory, *arguments], capture_output=True, check=False)
    return "" if result.returncode else os.fsdecode(result.stdout).strip()
