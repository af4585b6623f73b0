"""Restricts the paths that an agent's file tools can read and write."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gitflow_zoo.core.values import find_covering_path
from gitflow_zoo.errors import TaskError
from gitflow_zoo.spec.artifact_paths import WHOLE_TREE_PATH, get_forbidden_path_reason
lazy from gitflow_zoo.execution.job import ArtifactBinding, Job

MAX_READABLE_FILE_BYTES = 100_000_000


def resolve_readable_path(job: Job, path: str) -> Path:
    """Return `path` with symlinks resolved, or raise `TaskError` if it is outside the workspace or inside `.git`."""
    root = os.path.realpath(job.workspace)
    real_path = Path(os.path.realpath(os.path.join(root, _translate_shell_path(job, path))))
    if not real_path.is_relative_to(root) or any(part.lower() == ".git" for part in real_path.relative_to(root).parts):
        raise TaskError(f"{path} is outside the workspace.")
    return real_path


def _translate_shell_path(job: Job, path: str) -> str | Path:
    """Return `path` relative to the workspace if it is an absolute path to it inside the sandbox of the shell."""
    if job.visible_workspace:
        with suppress(ValueError):
            return Path(path).relative_to(job.visible_workspace)
    return path


def resolve_writable_path(job: Job, path: str) -> Path:
    """Return `path` with symlinks resolved, or raise `TaskError` if it is not a permitted output."""
    real_path = resolve_readable_path(job, path)
    relative_path = get_workspace_relative_path(job, real_path)
    output_paths = [output_path for binding in job.outputs.values() for output_path in binding.paths]
    if not any(_contains_path(output_path, relative_path) for output_path in output_paths):
        raise TaskError(f"{path} is not an output. You may write only: {', '.join(output_paths) or 'nothing'}.")
    if find_covering_path(relative_path, {*output_paths, *job.read_only_paths}) in job.read_only_paths:
        raise TaskError(f"{path} is an input or a file of the workflow itself, so this task cannot change it.")
    if reason := get_forbidden_path_reason(relative_path):
        raise TaskError(f"{path} may not be written: {reason}.")
    return real_path


def _contains_path(output_path: str, path: str) -> bool:
    return output_path in (path, WHOLE_TREE_PATH) or (output_path.endswith("/") and path.startswith(output_path))


def get_workspace_relative_path(job: Job, real_path: Path) -> str:
    return real_path.relative_to(os.path.realpath(job.workspace)).as_posix()


def read_base_version(job: Job, real_path: Path) -> bytes | None:
    """Return the content that the workspace's file `real_path` has in the run's base, or None."""
    return job.repository.read_file(get_workspace_relative_path(job, real_path)) if job.repository else None


def read_file_bytes(file: Path | str) -> bytes:
    """Return the content of `file`, which must not be a symlink. Raise `TaskError` if it is too large."""
    with open(os.open(file, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", buffering=0) as stream:
        if (size := os.fstat(stream.fileno()).st_size) > MAX_READABLE_FILE_BYTES:
            raise TaskError(f"the file has {size:,} bytes, and the limit is {MAX_READABLE_FILE_BYTES:,}; split it")
        return stream.readall() or b""


def walk_workspace_files(job: Job, path: str) -> Iterator[str]:
    return walk_regular_files(job.workspace, path)


def walk_regular_files(root: Path | str, path: str) -> Iterator[str]:
    """Yield `path` if it is a file or, if it ends in `/`, the files under it in sorted order, without symlinks."""
    if not path.endswith("/"):
        if os.path.isfile(f"{root}/{path}"):
            yield path
    elif os.path.isdir(f"{root}/{path}"):
        prefix = "" if path == WHOLE_TREE_PATH else path
        for entry in sorted(os.scandir(f"{root}/{path}"), key=lambda entry: entry.name):
            if entry.name.lower() != ".git" and not entry.is_symlink():
                yield from walk_regular_files(root, prefix + entry.name + ("/" if entry.is_dir() else ""))


def get_single_file_path(binding: ArtifactBinding) -> str | None:
    """Return the path of `binding` if it is exactly one file, or else None."""
    return binding.paths[0] if len(binding.paths) == 1 and not binding.paths[0].endswith("/") else None
