"""An object directory with only the history of bases, for checkouts that must not read other runs' drafts."""

import fcntl
import json
from pathlib import Path

import msgspec

from gitflow_zoo.core.values import compute_digest
from gitflow_zoo.git.objects import ObjectDatabase
from gitflow_zoo.git.repository import run_git
from gitflow_zoo.workspace.base import GitHistoryFiles
from gitflow_zoo.workspace.directory_cache import DirectoryCache
from gitflow_zoo.workspace.filesystem import remove_path

MIN_LIFETIME_SECONDS = 86_400


class _Manifest(msgspec.Struct):
    tips: set[str] = set()
    """The commits and tags whose objects are all in the packs."""
    pack_files: list[str] = []


class HistoryStore:
    """Each new base adds a pack with only its new objects. Histories that end at different commits are kept apart."""

    def __init__(self, objects: ObjectDatabase, directory: Path, history_files: GitHistoryFiles) -> None:
        self._objects, self._cache = objects, DirectoryCache(directory, MIN_LIFETIME_SECONDS)
        self._shallow_commits = history_files.get("shallow", b"").decode().split()
        self._ref_targets = {line[:40].decode() for line in history_files["packed-refs"].splitlines()}
        self.objects_directory = directory / compute_digest(self._shallow_commits)[:16]

    def add_history(self, base_commit: str) -> None:
        """Ensure that `objects_directory` has everything that `base_commit` and the checkout's refs reach."""
        with self._cache.lock_entry(self.objects_directory.name, fcntl.LOCK_EX) as directory:
            manifest = _read_manifest(directory)
            if not (new_tips := {base_commit, *self._ref_targets} - manifest.tips):
                return
            (directory / "pack").mkdir(parents=True, exist_ok=True)
            lines = [*(f"--shallow {commit}" for commit in self._shallow_commits), *new_tips]
            lines += (f"^{tip}" for tip in manifest.tips if self._objects.has_object(tip))
            revisions = "".join(f"{line}\n" for line in lines).encode()
            self._write_pack(directory, revisions)
            manifest.tips |= new_tips
            manifest.pack_files = [path.name for path in (directory / "pack").glob("pack-*")]
            (directory / "manifest").write_bytes(msgspec.json.encode(manifest))
        self._cache.evict_entries()

    def _write_pack(self, directory: Path, revisions: bytes) -> None:
        # Git writes a pack in its object directory and then renames it, which fails across file systems.
        repo = self._objects.repo
        env = repo.env | {"GIT_OBJECT_DIRECTORY": str(directory)}
        env["GIT_ALTERNATE_OBJECT_DIRECTORIES"] = json.dumps(str(repo.common_dir / "objects"), ensure_ascii=False)
        # Existing deltas are reused. Searching for more would take most of the time.
        options = ("-q", "--revs", "--window=0", "--delta-base-offset", "--missing=allow-any")
        run_git(
            *repo.git_options,
            "pack-objects",
            *options,
            f"{directory}/pack/pack",
            cwd=repo.root,
            env=env,
            stdin=revisions,
        )


def _read_manifest(directory: Path) -> _Manifest:
    """Return the manifest of `directory`. Remove the directory if a temporary file cleaner has deleted a file."""
    try:
        manifest = msgspec.json.decode((directory / "manifest").read_bytes(), type=_Manifest)
        if all((directory / "pack" / name).exists() for name in manifest.pack_files):
            return manifest
    except FileNotFoundError, msgspec.DecodeError:
        pass
    remove_path(directory)
    return _Manifest()
