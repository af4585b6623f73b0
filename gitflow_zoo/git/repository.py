"""Locate the user's repository and run git in it with a controlled environment."""

import contextlib
import os
import subprocess
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
lazy import getpass

from gitflow_zoo.errors import Refused, ZooError
from gitflow_zoo.log import DebugLogger

_logger = DebugLogger(__name__)


ENGINE_NAME, ENGINE_EMAIL = "gitflow-zoo", "zoo@gitflow-zoo.invalid"

# Git sets these variables for hooks and aliases, to point them at one repository.
_REPOSITORY_LOCATION_VARIABLES = (
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_PREFIX", "GIT_NAMESPACE"),
    *("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_QUARANTINE_PATH"),
)


class GitError(ZooError):
    """A git operation failed."""


def run_git(
    *args: str, cwd: Path, env: Mapping[str, str], stdin: bytes = b"", allowed_exit_codes: tuple[int, ...] = (0,)
) -> bytes:
    """Run git and return its stdout. Raise `GitError` if its exit code is not in `allowed_exit_codes`."""
    try:
        # A separate process group keeps Ctrl-C from git. The engine handles it, and stops at a safe point.
        with _logger.log_duration("git %s", " ".join(args)):
            result = subprocess.run(["git", *args], cwd=cwd, env=env, input=stdin, capture_output=True, process_group=0)
    except FileNotFoundError as error:
        raise Refused(
            f"{error.filename} was not found. Check that git is installed and that the directory exists."
        ) from None
    if result.returncode not in allowed_exit_codes:
        raise GitError(f"git failed: {result.stderr.decode(errors='replace').strip()}")
    return result.stdout


class GitRepository:
    """The paths, configuration and git environment of one repository."""

    def __init__(self, path: Path, environ: Mapping[str, str]) -> None:
        options = ("--path-format=absolute", "--git-dir", "--git-common-dir", "--show-object-format")
        try:
            output = run_git("rev-parse", *options, "--is-inside-work-tree", "--show-cdup", cwd=path, env=environ)
        except GitError as error:
            if "dubious ownership" in str(error):
                raise Refused(str(error)) from None
            raise Refused(f"{path.resolve()} is not in a Git repository. Go to one, or run `git init`.") from None
        git_dir, common_dir, object_format, inside_work_tree, *cdup_lines = os.fsdecode(output).split("\n")
        if object_format != "sha1":
            raise Refused(f"This repository uses the {object_format} object format. zoo, like GitHub, needs SHA-1.")
        self.git_dir, self.common_dir = Path(git_dir), Path(common_dir)
        self.is_bare = inside_work_tree != "true"
        self.root = self.git_dir if self.is_bare else (path / cdup_lines[0]).resolve()
        self.user_env = {name: value for name, value in environ.items() if name not in _REPOSITORY_LOCATION_VARIABLES}
        self.env = self.user_env | {
            "GIT_COMMITTER_NAME": ENGINE_NAME,
            "GIT_COMMITTER_EMAIL": ENGINE_EMAIL,
            "GIT_NO_REPLACE_OBJECTS": "1",
            "GIT_OPTIONAL_LOCKS": "0",
            "LC_ALL": "C",
        }
        self.git_options = (f"--git-dir={git_dir}", "-c", f"core.hooksPath={os.devnull}", "-c", "gc.auto=0")

    def run_git(self, *args: str, stdin: bytes = b"", allowed_exit_codes: tuple[int, ...] = (0,)) -> str:
        """Run git in this repository, and return stdout without the final newline."""
        stdout = run_git(
            *self.git_options, *args, cwd=self.root, env=self.env, stdin=stdin, allowed_exit_codes=allowed_exit_codes
        )
        return stdout.decode(errors="surrogateescape").removesuffix("\n")

    def spawn_git(self, *args: str) -> subprocess.Popen[bytes]:
        """Start git with piped standard streams. A batch command then serves requests until its stdin is closed."""
        pipe = subprocess.PIPE
        command = ["git", *self.git_options, *args]
        _logger.debug("git %s: started in the background", " ".join(args))
        return subprocess.Popen(
            command, cwd=self.root, env=self.env, stdin=pipe, stdout=pipe, stderr=pipe, process_group=0
        )

    def read_packed_tags(self) -> str:
        """Return the repository's tags in the format of a `packed-refs` file."""
        return "".join(f"{oid} {ref}\n" for ref, oid in self.list_refs("refs/tags/").items())

    @cached_property
    def config(self) -> dict[str, str]:
        settings = (item.partition("\n") for item in self.run_git("config", "--list", "-z").split("\0"))
        return {name: value for name, _, value in settings}

    @property
    def shallow_commits(self) -> bytes | None:
        """The ids of the commits whose parents are missing, one per line, or None if the repository is not shallow."""
        try:
            return (self.common_dir / "shallow").read_bytes()
        except FileNotFoundError:
            return None

    @property
    def origin_url(self) -> str | None:
        return self.config.get("remote.origin.url")

    @property
    def user_identity(self) -> str:
        """The configured `user.email`, or else the operating system's login name."""
        if email := self.config.get("user.email"):
            return email
        return getpass.getuser()

    @property
    def current_branch(self) -> str | None:
        head_ref = self.run_git("symbolic-ref", "-q", "HEAD", allowed_exit_codes=(0, 1))
        return head_ref.removeprefix("refs/heads/") or None

    def ensure_state_directory(self, *path_parts: str) -> Path:
        """Return zoo's state directory inside the Git directory, or its subdirectory `path_parts`.

        If it does not exist, create it with the mode of `objects`, so that every user who may write objects can use it.
        """
        directory = self.common_dir.joinpath("zoo", *path_parts)
        with contextlib.suppress(FileExistsError):
            directory.mkdir()
            directory.chmod((self.common_dir / "objects").stat().st_mode)
        return directory

    def list_refs(self, *patterns: str, field_format: str = "%(objectname)") -> dict[str, str]:
        """Map each ref that matches `patterns` to its `field_format`, which is a `git for-each-ref` format."""
        output = self.run_git("for-each-ref", f"--format=%(refname) {field_format}", *patterns)
        return dict(line.partition(" ")[::2] for line in output.split("\n") if line)
