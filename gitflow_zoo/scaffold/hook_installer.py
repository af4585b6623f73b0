"""Installation of zoo's git hooks alongside existing hooks, and their removal."""

import os
import shutil
from itertools import filterfalse
from pathlib import Path

import msgspec
from msgspec import field

from gitflow_zoo.api import Zoo
from gitflow_zoo.core.branch_names import HOOKS_INSTALLED_BRANCH
from gitflow_zoo.errors import Refused
from gitflow_zoo.git.refs import HEADS_PREFIX
from gitflow_zoo.git.repository import GitRepository, run_git
from gitflow_zoo.scaffold.hook_scripts import (
    BACKUP_HOOK_LOOKUP_TEMPLATE,
    GENERATED_HOOK_HEADER,
    HOOK_BACKUP_DIRECTORY_NAME,
    HOOK_LOG_FILENAME,
    HOOKS_PATH_LOOKUP_TEMPLATE,
    SYNC_HOOKS,
    has_valid_hook_checksum,
    render_hook_script,
)

_CONFIG_CHANGES_FILENAME = "hooks.json"
_HOOKS_PATH_KEY, _REFLOG_KEY = "core.hooksPath", "core.logAllRefUpdates"
_INCLUDE_PATH_KEY, _INCLUDED_CONFIG_FILENAME = "include.path", "hooks.config"
_FORWARDED_HOOKS = """
    applypatch-msg pre-applypatch post-applypatch pre-commit pre-merge-commit prepare-commit-msg commit-msg pre-rebase
    post-checkout pre-push pre-receive update post-update pre-auto-gc post-rewrite sendemail-validate
"""
_HOOKS_FORWARDED_IF_PRESENT = """
    push-to-checkout proc-receive reference-transaction post-index-change
    p4-changelist p4-prepare-changelist p4-post-changelist p4-pre-submit
"""
"""Forwarded only if the user has them: by existing, the first two change git's behavior and the next two slow it."""


class _ConfigChange(msgspec.Struct):
    """A setting that `install_hooks` changed in the repository's local git config."""

    previous_value: str | None = field(name="before")
    installed_value: str = field(name="ours")


def install_hooks(zoo: Zoo) -> Path:
    """Install or refresh the hooks, and return the directory that contains them."""
    store, repo = zoo.store, zoo.store.repo
    _remove_generated_hooks(repo)
    log_path = repo.ensure_state_directory() / HOOK_LOG_FILENAME
    if not log_path.exists():
        log_path.touch()
        log_path.chmod(log_path.parent.stat().st_mode & 0o666)
    user_hooks_path, hooks_directory = _get_hooks_path(repo), repo.common_dir / "hooks"
    if user_hooks_path is None and not hooks_directory.is_symlink():
        _install_in_place(hooks_directory)
    else:
        target_path = str(hooks_directory) if user_hooks_path is None else user_hooks_path
        hooks_directory = _install_via_hooks_path(repo, target_path)
    if repo.is_bare:
        # Only the reflog records who pushed a fast-forward.
        _apply_config_change(repo, _REFLOG_KEY, "true")
        if not store.objects.resolve_commit(HEADS_PREFIX + HOOKS_INSTALLED_BRANCH):
            message = b"The hook of this repository runs the engine\n\nClones leave its runs to it.\n"
            marker_commit = store.objects.write_commit(store.trees.ensure_tree_oid(""), [], message)
            store.objects.fsync_objects()
            store.refs.update_refs({HEADS_PREFIX + HOOKS_INSTALLED_BRANCH: (None, marker_commit)})
    return hooks_directory


def uninstall_hooks(zoo: Zoo) -> bool:
    """Remove the hooks and restore the previous hooks and settings. Return True if any were installed."""
    store = zoo.store
    if marker_commit := store.objects.resolve_commit(HEADS_PREFIX + HOOKS_INSTALLED_BRANCH):
        store.refs.delete_refs({HEADS_PREFIX + HOOKS_INSTALLED_BRANCH: marker_commit})
    return _remove_generated_hooks(store.repo)


def _install_in_place(hooks_directory: Path) -> None:
    """Write the sync hooks into `hooks_directory`, and move conflicting hooks to the backup directory.

    Hook scripts rely on their name, their directory depth and their sibling files. The backup directory therefore has
    the same parent, and contains symlinks to the other entries.
    """
    hooks_directory.mkdir(exist_ok=True)
    backup_directory = hooks_directory.with_name(HOOK_BACKUP_DIRECTORY_NAME)
    has_conflict = any(os.path.lexists(hooks_directory / name) for name in SYNC_HOOKS)
    for entry in list(hooks_directory.iterdir()) if has_conflict else ():
        backup_directory.mkdir(exist_ok=True)
        if entry.name not in SYNC_HOOKS:
            (backup_directory / entry.name).symlink_to(Path("..", hooks_directory.name, entry.name))
        elif not os.path.lexists(backup_directory / entry.name):
            entry.rename(backup_directory / entry.name)
    for name in SYNC_HOOKS:
        _write_executable(hooks_directory / name, render_hook_script(name, BACKUP_HOOK_LOOKUP_TEMPLATE))


def _install_via_hooks_path(repo: GitRepository, user_hooks_path: str) -> Path:
    """Point `core.hooksPath` at a new directory of hooks that forward to `user_hooks_path`, and return it.

    The user's directory is not modified, because it may be tracked or shared with other repositories.
    """
    hooks_directory = repo.ensure_state_directory("hooks")
    optional_hooks = [
        name for name in _HOOKS_FORWARDED_IF_PRESENT.split() if (repo.root / user_hooks_path / name).exists()
    ]
    for name in (*SYNC_HOOKS, *_FORWARDED_HOOKS.split(), *optional_hooks):
        _write_executable(hooks_directory / name, render_hook_script(name, HOOKS_PATH_LOOKUP_TEMPLATE))
    # Git ignores a missing include file, so the user's setting applies again if the repository is moved.
    included_config_path = str(hooks_directory.with_name(_INCLUDED_CONFIG_FILENAME))
    _run_git_config(repo, "--file", included_config_path, _HOOKS_PATH_KEY, str(hooks_directory))
    _run_git_config(repo, "--local", "--add", _INCLUDE_PATH_KEY, included_config_path)
    if _get_hooks_path(repo) != str(hooks_directory):
        _remove_generated_hooks(repo)
        raise Refused(
            f"Another {_HOOKS_PATH_KEY} setting overrides the one in this repository's config. "
            f"Find it with `git config --show-origin {_HOOKS_PATH_KEY}`, "
            "and move it to the top of the repository's config file."
        )
    return hooks_directory


def _remove_generated_hooks(repo: GitRepository) -> bool:
    """Remove zoo's hooks and config changes, restore the backups, and return True if anything was installed.

    Raise `Refused` before changing anything if a generated hook was edited, or was replaced while it has a backup.
    """
    hooks_directory, backup_directory = repo.common_dir / "hooks", repo.common_dir / HOOK_BACKUP_DIRECTORY_NAME
    generated_hooks = [hooks_directory / name for name in SYNC_HOOKS if _is_generated_hook(hooks_directory / name)]
    backup_names = [name for name in SYNC_HOOKS if os.path.lexists(backup_directory / name)]
    conflicts = [
        name
        for name in backup_names
        if os.path.lexists(hooks_directory / name) and hooks_directory / name not in generated_hooks
    ]
    if conflicts:
        hook, backup = hooks_directory / conflicts[0], backup_directory / conflicts[0]
        raise Refused(f"{hook} has been replaced, so the backup {backup} cannot be restored. Delete one.")
    forwarding_hooks = list((repo.common_dir / "zoo" / "hooks").glob("*"))
    for hook in filterfalse(_is_unmodified_hook, (*generated_hooks, *forwarding_hooks)):
        destination = (
            backup_directory / hook.name if hook in generated_hooks else f"{hook.name} in your own hooks directory"
        )
        raise Refused(f"{hook} has lines that zoo did not write. Move them to {destination}, delete it, and try again.")
    for hook in generated_hooks:
        hook.unlink()
    for name in backup_names:
        (backup_directory / name).rename(hooks_directory / name)
    if backup_directory.is_dir():
        for link in filter(Path.is_symlink, list(backup_directory.iterdir())):
            link.unlink()
        if not any(backup_directory.iterdir()):
            backup_directory.rmdir()
    changes = _read_config_changes(repo)
    for name, change in changes.items():
        if _run_git_config(repo, "--local", name) == change.installed_value:
            restore_args = ("--unset", name) if change.previous_value is None else (name, change.previous_value)
            _run_git_config(repo, "--local", *restore_args)
    _run_git_config(repo, "--local", "--unset-all", _INCLUDE_PATH_KEY, f"/zoo/{_INCLUDED_CONFIG_FILENAME}$")
    (repo.common_dir / "zoo" / _INCLUDED_CONFIG_FILENAME).unlink(missing_ok=True)
    shutil.rmtree(repo.common_dir / "zoo" / "hooks", ignore_errors=True)
    (repo.common_dir / "zoo" / _CONFIG_CHANGES_FILENAME).unlink(missing_ok=True)
    return bool(generated_hooks or forwarding_hooks or changes)


def _is_generated_hook(hook: Path) -> bool:
    return hook.is_file() and GENERATED_HOOK_HEADER.encode() in hook.read_bytes()[:200]


def _is_unmodified_hook(hook: Path) -> bool:
    return hook.is_file() and has_valid_hook_checksum(hook.read_bytes())


def _write_executable(path: Path, content: bytes) -> None:
    path.write_bytes(content)
    path.chmod(0o755)


def _get_hooks_path(repo: GitRepository) -> str | None:
    return _run_git_config(repo, "--type=path", _HOOKS_PATH_KEY)


def _run_git_config(repo: GitRepository, *args: str) -> str | None:
    """Run `git config` in the user's environment, because the engine's disables hooks. Return its output, if any."""
    output = run_git("config", *args, cwd=repo.root, env=repo.user_env, allowed_exit_codes=(0, 1, 5))
    return os.fsdecode(output).removesuffix("\n") if output else None


def _read_config_changes(repo: GitRepository) -> dict[str, _ConfigChange]:
    path = repo.common_dir / "zoo" / _CONFIG_CHANGES_FILENAME
    return msgspec.json.decode(path.read_bytes(), type=dict[str, _ConfigChange]) if path.exists() else {}


def _apply_config_change(repo: GitRepository, name: str, value: str) -> None:
    """Set the local git setting `name` to `value`, and record its previous value for `uninstall_hooks`."""
    changes = _read_config_changes(repo) | {name: _ConfigChange(_run_git_config(repo, "--local", name), value)}
    (repo.ensure_state_directory() / _CONFIG_CHANGES_FILENAME).write_bytes(msgspec.json.encode(changes))
    _run_git_config(repo, "--local", name, value)
