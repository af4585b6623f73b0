"""Repositories that the engine creates, in which git reads none of the user's or a stage's configuration."""

import contextlib
import os
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple
lazy import tempfile

from gitflow_zoo.git.repository import ENGINE_EMAIL, ENGINE_NAME, GitRepository, run_git

ALTERNATES_PATH = "objects/info/alternates"
GIT_CONFIG = f"""\
[core]
\trepositoryformatversion = 0
\tfilemode = true
\tautocrlf = false
\tsplitIndex = false
[gc]
\tauto = 0
[user]
\tname = {ENGINE_NAME}
\temail = {ENGINE_EMAIL}
[commit]
\tgpgSign = false
[tag]
\tgpgSign = false
""".encode()
"""A stage's own git also reads the user's global configuration, which these values override."""


def create_git_directory(git_directory: Path, files: Mapping[str, bytes]) -> None:
    """Create a minimal repository with `files`, which map relative paths to content and override the defaults."""
    for subdirectory in ("", "objects", "objects/info", "refs", "info"):
        os.mkdir(f"{git_directory}/{subdirectory}")
    for name, content in {"HEAD": b"ref: refs/heads/main\n", "config": GIT_CONFIG, **files}.items():
        with open(f"{git_directory}/{name}", "wb") as file:
            file.write(content)


def build_alternates_file(repo: GitRepository) -> dict[str, bytes]:
    return {ALTERNATES_PATH: os.fsencode(repo.common_dir / "objects")}


def encode_records(records: Iterable[str]) -> bytes:
    """Return `records` as the standard input of a git command with `-z`."""
    return os.fsencode("".join(f"{record}\0" for record in records))


class PrivateRepository(NamedTuple):
    """Runs git in `git_directory`, which no stage may have written. No filter driver is defined there."""

    user_repo: GitRepository
    git_directory: Path
    work_tree: Path
    extra_env: Mapping[str, str] = {}

    def run_git(self, *args: str, stdin: bytes = b"") -> str:
        return os.fsdecode(run_git(*args, cwd=self.work_tree, env=self._build_env(), stdin=stdin))

    def spawn_git(self, *args: str) -> subprocess.Popen[bytes]:
        pipe, env = subprocess.PIPE, self._build_env()
        return subprocess.Popen(
            ["git", *args], cwd=self.work_tree, env=env, stdin=pipe, stdout=pipe, stderr=pipe, process_group=0
        )

    def _build_env(self) -> dict[str, str]:
        return build_private_git_env(self.git_directory, self.user_repo.env) | dict(self.extra_env)


def build_private_git_env(git_directory: Path, environ: Mapping[str, str]) -> dict[str, str]:
    """Return the environment in which git uses `git_directory`, and its current directory as the work tree."""
    # Without HOME, git reads no global configuration, attributes or ignore rules.
    return {
        "PATH": environ.get("PATH", os.defpath),
        "GIT_DIR": str(git_directory),
        "GIT_WORK_TREE": ".",
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_ATTR_NOSYSTEM": "1",
        "LC_ALL": "C",
    }


@contextlib.contextmanager
def open_temporary_repository(user_repo: GitRepository, parent_directory: Path | None) -> Iterator[PrivateRepository]:
    """Yield an empty repository that can read the objects of `user_repo`, under `parent_directory` or in TMPDIR."""
    with tempfile.TemporaryDirectory(dir=parent_directory) as directory:
        repository = PrivateRepository(user_repo, Path(directory, "git"), Path(directory, "work"))
        create_git_directory(repository.git_directory, build_alternates_file(user_repo))
        repository.work_tree.mkdir()
        yield repository
