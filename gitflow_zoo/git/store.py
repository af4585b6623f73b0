"""Open and close a repository's objects, trees and refs as one unit."""

import sys
from collections.abc import Mapping
from pathlib import Path

from gitflow_zoo.clock import Clock
from gitflow_zoo.errors import Refused
from gitflow_zoo.git.objects import ObjectDatabase
from gitflow_zoo.git.refs import RefUpdater
from gitflow_zoo.git.repository import GitRepository
from gitflow_zoo.git.trees import TreeStore


class GitStore:
    """The object database, tree store and ref updater of the repository at `path`."""

    def __init__(self, path: Path, environ: Mapping[str, str], clock: Clock) -> None:
        if (encoding := sys.getfilesystemencoding()) != "utf-8":
            raise Refused(f"Python's filesystem encoding is {encoding}, but zoo needs UTF-8. Set PYTHONUTF8=1.")
        self.repo = GitRepository(path, environ)
        self.objects = ObjectDatabase(self.repo, clock)
        self.trees = TreeStore(self.objects)
        self.refs = RefUpdater(self.objects)

    def close(self) -> None:
        self.objects.finish_writing()
        self.refs.close()
        self.objects.close()
