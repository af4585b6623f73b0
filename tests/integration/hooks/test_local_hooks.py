"""Tests for installing, running and uninstalling the git hooks in a local repository."""

import os

import pytest

from gitflow_zoo.core.events import GateApproved
from gitflow_zoo.errors import Refused
from gitflow_zoo.scaffold.hook_installer import install_hooks, uninstall_hooks
from tests.support.project import BOB, wait_until

SPEC = """
artifacts: {draft: draft.md, final: final.md}
gates: {review: {}}
stages:
  write: {run: echo one > "$ZOO_OUTPUT_DRAFT", outputs: [draft], gate: review}
  ship:
    run: until [ -e "$HOME/go" ]; do sleep 0.01; done; echo task-output-marker; cp draft.md "$ZOO_OUTPUT_FINAL"
    inputs: [draft]
    outputs: [final]
"""
TRACING_HOOK_SCRIPT = '#!/bin/sh\n. "$(dirname "$0")/words"\necho "$word-$(basename "$0")" >> "$HOME/trace"\n'


def install_project_hooks(project):
    with project.open_zoo() as zoo:
        return install_hooks(zoo)


def uninstall_project_hooks(project):
    with project.open_zoo() as zoo:
        return uninstall_hooks(zoo)


def write_user_hooks(hooks_directory, *hook_names):
    hooks_directory.mkdir(parents=True, exist_ok=True)
    (hooks_directory / "words").write_text("word=theirs\n")
    for hook_name in hook_names:
        (hooks_directory / hook_name).write_text(TRACING_HOOK_SCRIPT)
        (hooks_directory / hook_name).chmod(0o755)


def take_hooks_snapshot(project):
    """Return the content and mode of every hook file except logs, and the git configuration."""
    paths = (path for path in project.home.rglob("*") if "hooks" in str(path.relative_to(project.home)))
    files = {path: (path.read_bytes(), path.stat().st_mode) for path in paths if path.is_file()}
    non_log_files = {path: entry for path, entry in files.items() if path.suffix != ".log"}
    return non_log_files, project.run_git("config", "--list")


@pytest.mark.parametrize("merge_option", ["--no-ff", "--ff-only", "--squash"])
def test_git_merge_advances_run_without_blocking_git(project, merge_option):
    project.run_spec(SPEC)
    install_project_hooks(project)
    project.merge_gate_branch("zoo/r1/gate/write", merge_option, by=BOB)
    (project.home / "go").touch()
    wait_until(lambda: project.read_file("final.md") == "one\n")
    assert [event.by for event in project.read_state().events if isinstance(event, GateApproved)] == [BOB]
    log = (project.root / ".git/zoo/hooks.log").read_text()
    assert "r1: ship finished" in log
    assert "task-output-marker" not in log


def test_checked_out_run_branch_advances_with_its_work_tree(project):
    (project.home / "go").touch()
    project.run_spec(SPEC)
    install_project_hooks(project)
    project.run_git("switch", "-q", "zoo/r1/main")
    project.run_git("merge", "-q", "zoo/r1/gate/write")
    wait_until(lambda: project.read_file("final.md") and not (project.root / ".git/index.lock").exists())
    assert (project.root / "final.md").read_text() == "one\n"
    assert project.run_git("status", "--porcelain", "-uno") == ""


def test_checked_out_branch_does_not_advance_while_index_is_locked(project):
    (project.home / "go").touch()
    project.run_spec(SPEC)
    project.run_git("switch", "-q", "zoo/r1/main")
    head_before, lock_file = project.run_git("rev-parse", "HEAD"), project.root / ".git/index.lock"
    lock_file.write_text("theirs")
    project.send_command("approve")
    assert (project.run_git("rev-parse", "HEAD"), lock_file.read_text()) == (head_before, "theirs")


@pytest.mark.parametrize("hooks_location", ["default", "tracked", "global"])
def test_existing_hooks_keep_running_and_are_restored_on_uninstall(project, hooks_location):
    directories_by_location = {"default": project.root / ".git/hooks", "tracked": project.root / ".githooks"}
    hooks_directory = directories_by_location.get(hooks_location, project.home / "my hooks")
    write_user_hooks(hooks_directory, "pre-commit", "post-commit")
    if hooks_location == "tracked":
        project.run_git("config", "core.hooksPath", ".githooks")
    if hooks_location == "global":
        project.run_git("config", "--global", "core.hooksPath", "~/my hooks")
    snapshot_before = take_hooks_snapshot(project)

    install_project_hooks(project)
    installed_directory = install_project_hooks(project)
    project.commit_files({"a": "a"})
    assert project.trace == ["theirs-pre-commit", "theirs-post-commit"]
    assert os.path.samefile(project.root / project.run_git("rev-parse", "--git-path", "hooks"), installed_directory)
    assert hooks_location == "default" or sorted(os.listdir(hooks_directory)) == ["post-commit", "pre-commit", "words"]

    assert uninstall_project_hooks(project)
    assert take_hooks_snapshot(project) == snapshot_before
    assert not uninstall_project_hooks(project)


def test_hook_added_after_install_can_abort_commit(project):
    project.run_git("config", "core.hooksPath", ".githooks")
    install_project_hooks(project)
    project.write_files({".githooks/pre-commit": "#!/bin/sh\nexit 1\n"})
    (project.root / ".githooks/pre-commit").chmod(0o755)
    refs_before = project.dump_refs()
    project.run_git("commit", "--allow-empty", "-m", "No", check=False)
    assert project.dump_refs() == refs_before


def test_uninstall_keeps_hooks_path_set_after_install(project):
    project.run_git("config", "core.hooksPath", "old")
    install_project_hooks(project)
    project.run_git("config", "core.hooksPath", "new")
    uninstall_project_hooks(project)
    assert project.run_git("config", "core.hooksPath") == "new"


def test_user_hooks_run_after_hooks_path_change_in_linked_work_tree_and_after_move(project):
    project.run_git("config", "core.hooksPath", "old")
    install_project_hooks(project)
    write_user_hooks(project.root / "new", "pre-commit")
    project.run_git("config", "core.hooksPath", "new")
    project.run_git("add", "new")
    project.commit_files({"a": "a"})
    project.run_git("worktree", "add", "-q", "../linked")
    project.run_git("-C", "../linked", "commit", "--allow-empty", "-m", "Linked")
    project.root = project.root.rename(project.home / "moved")
    project.commit_files({"b": "b"})
    assert project.trace == ["theirs-pre-commit"] * 3
    assert os.path.samefile(install_project_hooks(project), project.run_git("config", "core.hooksPath"))
    assert len(project.run_git("config", "--get-all", "include.path").splitlines()) == 1


@pytest.mark.parametrize("hooks_path", [None, "own"])
def test_lines_added_to_installed_hook_are_never_deleted(project, hooks_path):
    if hooks_path:
        project.run_git("config", "core.hooksPath", hooks_path)
    hook = install_project_hooks(project) / "post-commit"
    hook.write_text(hook.read_text() + "echo mine\n")
    snapshot_before = take_hooks_snapshot(project)
    for operation in install_project_hooks, uninstall_project_hooks:
        with pytest.raises(Refused, match="lines that zoo did not write"):
            operation(project)
    assert take_hooks_snapshot(project) == snapshot_before


def test_work_tree_that_triggered_sync_can_be_removed(project):
    (project.home / "go").touch()
    project.run_spec(SPEC)
    install_project_hooks(project)
    project.run_git("worktree", "add", "-q", "../brief", "zoo/r1/main")
    project.run_git("-C", "../brief", "merge", "-q", "zoo/r1/gate/write")
    project.run_git("worktree", "remove", "--force", "../brief")
    wait_until(lambda: project.read_file("final.md") == "one\n")


def test_deleted_current_directory_is_reported(project):
    (deleted_directory := project.home / "gone").mkdir()
    result = project.run_cli("list", cwd=deleted_directory, preexec_fn=deleted_directory.rmdir, expected_exit_code=2)
    assert "The current directory no longer exists" in result.stderr


def test_uninstall_overwrites_neither_replaced_hook_nor_its_backup(project):
    write_user_hooks(project.root / ".git/hooks", "post-merge")
    install_project_hooks(project)
    (project.root / ".git/hooks/post-merge").write_text("newer")
    snapshot_before = take_hooks_snapshot(project)
    with pytest.raises(Refused, match="Delete one"):
        uninstall_project_hooks(project)
    assert take_hooks_snapshot(project) == snapshot_before
