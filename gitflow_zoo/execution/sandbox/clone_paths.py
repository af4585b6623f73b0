"""Redirecting the variables that lead into the user's clone to a workspace that is not mounted at the clone's path."""

import glob
import os
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path

from gitflow_zoo.execution.sandbox.policy import SandboxLayout, WorkspaceLayout


def redirect_clone_paths(layout: SandboxLayout, workspace: WorkspaceLayout, env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables to override in `env`, so that programs and editable Python packages are the workspace's."""
    variables, clone_prefix, search_path = {}, f"{layout.repository_root}/", env.get("PATH", "")
    if import_roots := _find_import_roots(
        layout.repository_root, f"{search_path}{os.pathsep}{env.get('HOME', '')}/.local/bin"
    ):
        paths = [env.get("PYTHONPATH"), *(str(workspace.root / path) for path in import_roots)]
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    if clone_prefix in search_path:
        variables["PATH"] = os.pathsep.join(
            str(workspace_path)
            if path.startswith(clone_prefix)
            and (workspace_path := workspace.root / path.removeprefix(clone_prefix)).is_dir()
            else path
            for path in search_path.split(os.pathsep)
        )
    if f"{env.get('TMPDIR')}/".startswith(clone_prefix):
        (workspace.task_directory / "tmp").mkdir(exist_ok=True)
        variables["TMPDIR"] = str(workspace.task_directory / "tmp")
    return variables


@lru_cache(maxsize=16)
def _find_import_roots(repository_root: Path, search_path: str) -> tuple[Path, ...]:
    """Return the directories, relative to `repository_root`, from which the Pythons on `search_path` import."""
    prefixes = dict.fromkeys(os.path.dirname(path) for path in search_path.split(os.pathsep) if path.endswith("/bin"))
    roots = (
        Path(path).resolve()
        for prefix in prefixes
        for directory in glob.glob(f"{glob.escape(prefix)}/lib/python3*/*-packages")
        for path in _iter_editable_paths(directory)
        if not path.startswith(directory)
    )
    return tuple(
        dict.fromkeys(root.relative_to(repository_root) for root in roots if root.is_relative_to(repository_root))
    )


def _iter_editable_paths(site_directory: str) -> Iterator[str]:
    """Yield the absolute paths in `.pth` files, and the parents of the packages that a setuptools finder maps."""
    try:
        for name in os.listdir(site_directory):
            if name.endswith(".pth"):
                yield from re.findall(r"(?m)^/.*\S", Path(site_directory, name).read_text(errors="replace"))
            elif name.startswith("__editable__") and name.endswith("_finder.py"):
                mapping = re.findall(r"(?m)^MAPPING.*", Path(site_directory, name).read_text(errors="replace"))
                yield from map(os.path.dirname, re.findall(r"'\w+': '(/[^']+)'", "".join(mapping)))
    except OSError:
        return
