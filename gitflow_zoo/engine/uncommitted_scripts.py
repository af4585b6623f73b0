"""Find uncommitted changes to the files that a run's stages execute. The stages get the base's versions instead."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from gitflow_zoo.core.signals import RunPlan
from gitflow_zoo.core.values import TreeEntry, find_covering_path, flatten_artifacts
from gitflow_zoo.git.objects import compute_blob_id
from gitflow_zoo.git.repository import GitError
from gitflow_zoo.git.store import GitStore
from gitflow_zoo.git.trees import DIRECTORY_MODE, is_directory_entry, is_file_entry
from gitflow_zoo.workspace.filesystem import get_git_file_mode, walk_files

MAX_HASHED_FILE_BYTES = 2**20
"""A larger file is left to `git status`, which compares only its metadata."""
MAX_LISTED_PATH_COUNT = 5
_WORD_PATTERNS = (r"""[^\s;&|<>()=`'"]+""", r'"([^"\n]+)"', r"'([^'\n]+)'")


def describe_uncommitted_scripts(store: GitStore, plan: RunPlan, support_directory: str | None) -> str | None:
    """Return a notice that names the uncommitted files in `support_directory` or in a `run` command, if there are any.

    The base of `plan` must be `HEAD`.
    """
    paths = [] if store.repo.is_bare else _find_uncommitted_paths(store, plan, support_directory)
    if not paths:
        return None
    omitted_count = len(paths) - MAX_LISTED_PATH_COUNT
    path_list = ", ".join(paths[:MAX_LISTED_PATH_COUNT]) + (f" and {omitted_count} more" if omitted_count > 0 else "")
    return (
        f"This run ignores the uncommitted changes to {path_list}, because stages get the files of HEAD. "
        "Commit them, then start another run or use `zoo update`."
    )


def _find_uncommitted_paths(store: GitStore, plan: RunPlan, support_directory: str | None) -> list[str]:
    root, trees, workflow = store.repo.root, store.trees, plan.workflow
    base_tree = trees.get_commit_tree(plan.base)
    output_paths = (
        path for stage in workflow.stages.values() for name in stage.outputs for path in workflow.artifacts[name].paths
    )
    # The stages write these paths, or get them from the plan.
    supplied_paths = {path for path in output_paths if not path.endswith("/")}
    supplied_paths |= {*plan.support_files, *flatten_artifacts(plan.attachments)}
    candidates = {*_iter_command_paths(plan), *([support_directory] if support_directory else [])}
    # Usually nothing differs, and git, which reads the whole index, need not run.
    pathspecs = [
        f":(literal){path}"
        for path in candidates
        if not find_covering_path(path.removesuffix("/"), supplied_paths)
        and _may_differ(store, path, trees.get_entry(base_tree, path))
    ]
    if not pathspecs:
        return []
    options = ("--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignore-submodules")
    try:
        records = store.repo.run_git("status", *options, "--", *pathspecs).split("\0")[:-1]
    except GitError:  # Such as a failing clean filter. A notice must not prevent the run.
        return []
    # Prompt files and schemas are pinned from the working tree.
    pinned_entries = {entry for _, entry in trees.iter_files(f"{DIRECTORY_MODE} {plan.source}")}
    paths = {record[3:] for record in records} - supplied_paths
    return sorted(path for path in paths if not any(_has_content(root / path, entry) for entry in pinned_entries))


def _iter_command_paths(plan: RunPlan) -> Iterator[str]:
    """Yield each word or quoted string in the `run` commands that could be a path inside the repository."""
    scripts = "\n".join({stage.run for stage in plan.workflow.stages.values()})
    for word in {word for pattern in _WORD_PATTERNS for word in re.findall(pattern, scripts)}:
        if (path := os.path.normpath(word)).partition("/")[0] not in ("", ".", "..", ".git"):
            yield path


def _may_differ(store: GitStore, path: str, base_entry: TreeEntry) -> bool:
    """Return False if `path`, which is a directory only if it ends in `/`, certainly matches `base_entry`."""
    root = store.repo.root
    if not path.endswith("/"):
        return not _has_content(root / path, base_entry) if is_file_entry(base_entry) else os.path.isfile(root / path)
    if not is_directory_entry(base_entry):
        return False
    base_files = dict(store.trees.iter_files(base_entry, path))
    try:
        has_same_files = all(_has_content(root / name, base_files.pop(name, "")) for name, _ in walk_files(root, path))
    except OSError:
        return True
    return bool(base_files) or not has_same_files


def _has_content(path: Path, entry: TreeEntry) -> bool:
    """Return True if `path` is a small regular file with the mode and content of `entry`."""
    try:
        is_small_file = path.is_file() and (file_stat := path.stat()).st_size <= MAX_HASHED_FILE_BYTES
        return is_small_file and entry == f"{get_git_file_mode(file_stat)} {compute_blob_id(str(path))}"
    except OSError:
        return False
