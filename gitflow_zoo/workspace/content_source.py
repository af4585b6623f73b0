"""The origin of the content that a tree only refers to: LFS objects and submodule commits."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from gitflow_zoo.git.repository import GitRepository, run_git

RemoteGitRunner = Callable[..., tuple[bool, str]]
"""Runs git with the engine's credentials, like `OriginRemote.run_git`."""
MAX_GIT_OUTPUT_CHARACTERS = 400


class ContentSource(NamedTuple):
    """A commit of the user's repository or of one of its submodules, and the Git directory that has it."""

    user_repo: GitRepository
    remote_git_runner: RemoteGitRunner | None
    """None if nothing may be fetched."""
    commit: str
    git_directory: Path
    path_prefix: str = ""
    """A submodule's path in the user's repository, with a trailing slash."""

    def run_git(self, *args: str) -> str:
        options = (*self.user_repo.git_options, f"--git-dir={self.git_directory}")
        return os.fsdecode(run_git(*options, *args, cwd=self.user_repo.root, env=self.user_repo.env))

    def run_remote_git(self, *args: str) -> str | None:
        """Run a git command that contacts a remote. Return None on success, or else the end of its output."""
        if not self.remote_git_runner:
            return "there is no remote"
        options = (f"--git-dir={self.git_directory}",) if self.path_prefix else ()
        has_succeeded, output = self.remote_git_runner(*options, *args)
        return None if has_succeeded else " ".join(output.split())[-MAX_GIT_OUTPUT_CHARACTERS:]

    def read_config(self, blob: str | None = None) -> dict[str, str]:
        """Return the repository's configuration, or the one in the object `blob`."""
        if not (blob or self.path_prefix):
            return self.user_repo.config
        output = self.run_git("config", "--list", "-z", *([f"--blob={blob}"] if blob else []))
        return dict(setting.partition("\n")[::2] for setting in output.split("\0"))
