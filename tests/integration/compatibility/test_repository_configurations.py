"""Tests for non-default repository layouts, git settings and locales."""

import subprocess
import sys

import pytest

from tests.support.project import ProjectDriver
from tests.support.unicode_scenario import UNICODE_DRAFT_PATH, UNICODE_PROJECT_FILES, run_unicode_scenario

CUSTOM_GIT_CONFIG = """
[commit]\n gpgSign = true
[push]\n gpgSign = true\n default = nothing
[diff]\n noprefix = true\n external = false\n relative = true
[color]\n ui = always
[log]\n showSignature = true
[fetch]\n prune = true
[core]\n quotePath = true\n autocrlf = true
[init]\n templateDir = /nowhere
[safe]\n bareRepository = explicit
[submodule]\n recurse = true
"""


@pytest.fixture
def source_project(project):
    """A repository that contains the Unicode scenario's files and allows partial clones."""
    project.commit_files(UNICODE_PROJECT_FILES)
    project.run_git("config", "uploadpack.allowFilter", "true")
    return project


def write_custom_git_config(project):
    """Write a global git config with non-default settings and hooks that always fail."""
    hooks_directory = project.home / "hooks"
    hooks_directory.mkdir()
    for hook_name in ("pre-commit", "pre-push", "post-checkout", "reference-transaction"):
        (hooks_directory / hook_name).write_text("#!/bin/sh\nexit 1\n")
        (hooks_directory / hook_name).chmod(0o755)
    (project.home / ".gitconfig").write_text(f"{CUSTOM_GIT_CONFIG}[core]\n hooksPath = {hooks_directory}\n")


@pytest.mark.parametrize("object_filter", ["blob:none", "tree:0"])
def test_stage_sees_files_missing_from_partial_sparse_clone(source_project, object_filter):
    source_url = source_project.root.as_uri()
    clone = source_project.create_clone("clone", f"--filter={object_filter}", "--sparse", source=source_url)
    assert "?" in clone.run_git("rev-list", "--objects", "--missing=print", "HEAD")
    clone.run_cli("run", source_project.root / "specs/flow.yml", "--id", "r1", "-p", "topic=x")
    assert clone.read_file(UNICODE_DRAFT_PATH, "zoo/r1/gate/write") == "A\nx {{.Name}}\n"
    assert not (clone.root / "lib").exists()


def test_run_completes_in_shallow_detached_clone_with_submodule_custom_config_and_ascii_locale(source_project):
    submodule_url = str(source_project.root)
    source_project.run_git("-c", "protocol.file.allow=always", "submodule", "add", "-q", submodule_url, "vendor")
    source_project.run_git("commit", "-q", "-m", "Add a submodule")
    clone = source_project.create_clone("cafe\u0301 文", "--depth=1", source=source_project.root.as_uri())
    clone.run_git("switch", "-q", "--detach")
    write_custom_git_config(clone)
    clone.run_git("config", "--global", "protocol.file.allow", "always")
    clone.environ |= {"LC_ALL": "C", "PYTHONUTF8": "0"}
    run_unicode_scenario(clone)


def test_non_utf8_filesystem_encoding_is_refused_with_remedy(project):
    command = [sys.executable, "-c", "from gitflow_zoo.api import Zoo; Zoo()"]
    environ = project.build_environ() | {"LC_ALL": "C", "PYTHONUTF8": "0"}
    result = subprocess.run(command, cwd=project.root, env=environ, capture_output=True)
    # On macOS, the filesystem encoding is UTF-8 in every locale.
    assert (b"Set PYTHONUTF8=1" in result.stderr) == (sys.platform != "darwin")


def test_linked_worktree_with_custom_config_delivers_to_its_branch_on_github(source_project, fake_github):
    source_project.run_git("remote", "add", "origin", fake_github.git_url)
    source_project.run_git("worktree", "add", "-q", "-b", "feat/日本語", str(source_project.home / "other tree"))
    source_project.run_git("push", "-q", str(fake_github.path), "main", "feat/日本語")
    worktree = ProjectDriver(source_project.home, source_project.home / "other tree")
    worktree.environ |= fake_github.build_environ("alice") | {"LANG": "C"}
    write_custom_git_config(worktree)
    run_unicode_scenario(worktree, "--github")
    assert (fake_github.pulls[-1].base, fake_github.pulls[-1].state) == ("feat/日本語", "open")


def test_bare_repository_runs_spec_given_by_path(source_project):
    bare_clone = source_project.create_clone("bare.git", "--bare")
    bare_clone.run_cli("run", source_project.root / "specs/flow.yml", "--id", "r1", "-p", "topic=x")
    bare_clone.run_git("pack-refs", "--all")
    assert bare_clone.send_command("approve").status == "completed"


@pytest.mark.parametrize(
    ("init_option", "expected_message"), [("-q", "has none. Commit"), ("--object-format=sha256", "needs SHA-1")]
)
def test_empty_and_sha256_repositories_are_refused(project, init_option, expected_message):
    project.run_git("init", init_option, "../new")
    new_project = ProjectDriver(project.home, project.home / "new")
    new_project.write_files(UNICODE_PROJECT_FILES)
    result = new_project.run_cli("run", "flow", "-p", "topic=x", expected_exit_code=2)
    assert expected_message in result.stderr


def test_cli_paths_are_relative_to_working_directory(project):
    project.commit_files({"a b/材料.txt": "one\n"})
    project.write_spec("""
        params: {source: {type: file}}
        artifacts: {copy: a b/copy.md, answer: answer.md}
        roles: {person: human}
        gates: {review: {}}
        stages:
          copy: {outputs: copy, gate: review, run: cat "$ZOO_PARAM_SOURCE" "$ZOO_REVIEW_NOTES" > "$ZOO_OUTPUT_COPY"}
          answer: {role: person, prompt: Answer., outputs: answer}
    """)
    subdirectory = project.root / "a b"
    project.write_files({"a b/mine.md": "Yes.\n"})
    project.run_cli("run", "../specs/flow.yml", "--id", "r1", "-p", "source=材料.txt", cwd=subdirectory)
    project.run_cli("submit", "r1", "answer", "mine.md", cwd=subdirectory)
    project.run_cli("reject", "r1", "-c", "./copy.md:1:near", "-c", "a b/copy.md:1:far", cwd=subdirectory)
    project.run_cli("export", "r1", "out", cwd=subdirectory)
    copy_content = (subdirectory / "out/a b/copy.md").read_text()
    assert copy_content.startswith("one\n") and "near" in copy_content and "far" in copy_content
    assert (subdirectory / "out/answer.md").read_text() == "Yes.\n"
