"""Creation of a self-contained checkout of a submodule, which workspaces copy and are restored from."""

from pathlib import Path

from gitflow_zoo.git.private_repository import ALTERNATES_PATH, GIT_CONFIG, PrivateRepository, create_git_directory
from gitflow_zoo.git.trees import SUBMODULE_MODE
from gitflow_zoo.workspace.content_source import ContentSource
from gitflow_zoo.workspace.lfs import check_out_lfs_files
from gitflow_zoo.workspace.submodule_sources import resolve_submodule_source

# A copy has other inodes and ctimes, and its index must stay valid.
_SUBMODULE_CONFIG = GIT_CONFIG + b"[core]\n\tcheckStat = minimal\n\ttrustctime = false\n"


def check_out_submodule(parent: ContentSource, path: str, commit: str, directory: Path) -> None:
    """Make the empty `directory` a clone of depth 1 of the submodule at `path`, with its LFS files and submodules."""
    if not (source := resolve_submodule_source(parent, path, commit)):
        return
    repository, commit_line = PrivateRepository(source.user_repo, directory / ".git", directory), f"{commit}\n".encode()
    create_git_directory(
        repository.git_directory, {"HEAD": commit_line, "shallow": commit_line, "config": _SUBMODULE_CONFIG}
    )
    alternates_path = repository.git_directory / ALTERNATES_PATH
    alternates_path.write_bytes(bytes(source.git_directory / "objects"))
    repository.run_git("pack-objects", "-q", "--revs", "--window=0", ".git/objects/pack/pack", stdin=commit_line)
    alternates_path.unlink()
    repository.run_git("read-tree", "--reset", "-u", commit)
    check_out_lfs_files(source, repository)
    for record in repository.run_git("ls-files", "-z", "--stage").split("\0"):
        if record.startswith(SUBMODULE_MODE):
            entry, _, nested_path = record.partition("\t")
            check_out_submodule(source, nested_path, entry.split()[1], directory / nested_path)
