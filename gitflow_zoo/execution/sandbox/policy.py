"""What a sandboxed program may reach, and where the things that it must not reach are."""

from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from gitflow_zoo.spec.model import SandboxLevel

PROTECTED_REPOSITORY_VARIABLE = "ZOO_PROTECTED_REPOSITORY"
"""Names the Git directory in which zoo refuses to act for a program that has this variable."""
REFUSAL_NOTICE_PREFIX = "zoo: the sandbox refused a connection to "


class SandboxPolicy(Struct, frozen=True, kw_only=True):
    """The rights of one program. All fields but `level` apply only to `strict`."""

    level: SandboxLevel = "none"
    network: tuple[str, ...] = ()
    mounts: tuple[str, ...] = ()
    model_key_names: tuple[str, ...] = ()
    """The secrets for which the program gets a token that only the proxy accepts, if they are known model keys."""
    has_preparation: bool = False
    """True for the programs of a stage with `prepare`, whose package managers keep their stores in the workspace."""
    is_preparation: bool = False
    """A `prepare` command has the machine's network, and installs its own copy of what the repository has installed."""
    settings_location: str = "the stage"
    """Where the user sets `network` for this program."""


class SandboxLayout(Struct, frozen=True, kw_only=True):
    """The paths that are the same for all sandboxes of an engine."""

    repository_root: Path
    git_directory: Path
    repository_paths: tuple[Path, ...]
    """The work trees and Git directories through which a program could change a run."""
    credential_paths: tuple[Path, ...]
    workspaces_directory: Path
    """Contains the workspaces of all of the user's repositories."""
    history_directory: Path
    """Inside `workspaces_directory`. It has the objects of bases' histories, which every sandbox may read."""
    environ: Mapping[str, str]
    """The engine's environment."""


class WorkspaceLayout(Struct, frozen=True, kw_only=True):
    """The paths of one workspace."""

    root: Path
    task_directory: Path
    """Contains `root` and `auxiliary_directories`."""
    auxiliary_directories: tuple[Path, ...]
    private_directory: Path
    """Where the private `HOME` and `/tmp` of `strict` programs are stored. It is outside `task_directory`."""
