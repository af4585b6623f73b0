"""Tests tree entries that users can commit but stages must not write: deep directories, symlinks and submodules."""

import subprocess

import pytest

from gitflow_zoo.errors import Refused
from tests.support.gated_specs import build_line_comment

GATE_BRANCH, MAIN_BRANCH = "zoo/r1/gate/write", "zoo/r1/main"
DEEP_PATH = "a/" * 1200 + "file"
SUBMODULE_ENTRY = f"160000 {'1' * 40}"
GATED_SPEC = {
    "artifacts": {"site": "site/"},
    "gates": {"g": {}},
    "stages": {"write": {"run": 'echo "$ZOO_ROUND" > site/index', "outputs": "site", "gate": "g"}},
}


def commit_entry(project, branch, path, entry=None, root=None):
    """Commit `entry` at `path` on `branch` without a work tree. The default entry is a regular file."""
    env = project.build_environ() | {"GIT_INDEX_FILE": str(project.home / "index")}

    def run_git(*args):
        command = ["git", "-C", root or project.root, *args]
        return subprocess.run(command, env=env, input="x\n", capture_output=True, text=True, check=True).stdout.strip()

    run_git("read-tree", branch)
    mode, oid = (entry or f"100644 {run_git('hash-object', '-w', '--stdin')}").split()
    run_git("update-index", "--add", "--cacheinfo", mode, oid, path)
    commit = run_git("commit-tree", "-p", branch, "-m", "Plant", run_git("write-tree"))
    run_git("update-ref", f"refs/heads/{branch}", commit)


def build_reader_spec(path):
    return {
        "artifacts": {"source": path, "out": "out.txt"},
        "stages": {
            "read": {
                "when": "artifacts.source | length == 1",
                "run": "ls > out.txt",
                "outputs": "out",
                "checkout": False,
            }
        },
    }


def test_deep_directory_in_gate_edit_is_validation_error(project):
    project.run_spec(GATED_SPEC)
    commit_entry(project, GATE_BRANCH, f"site/{DEEP_PATH}")
    [error] = project.sync_run().gates["write"].validation_errors
    assert "more than 100 directories deep" in error
    assert project.send_command("deny").status == "failed"


def test_deep_directory_outside_artifacts_is_preserved(project):
    project.run_spec(GATED_SPEC)
    commit_entry(project, GATE_BRANCH, DEEP_PATH)
    commit_entry(project, MAIN_BRANCH, "other")
    assert project.send_command("approve").status == "completed"
    assert (project.read_file(DEEP_PATH), project.verify_run()) == ("x\n", [])


def test_deep_directory_in_base_is_readable(project):
    commit_entry(project, "main", f"src/{DEEP_PATH}")
    assert project.run_spec(build_reader_spec("src/")).tasks["read"].status == "done"


def test_submodule_in_input_directory_is_excluded_from_its_files(project):
    project.commit_files({"src/code.py": "pass\n"})
    commit_entry(project, "main", "src/vendored", SUBMODULE_ENTRY)
    assert project.run_spec(build_reader_spec("src/")).tasks["read"].status == "done"


@pytest.mark.parametrize("kind", ["symbolic link", "nested repository"])
def test_input_from_base_must_be_regular_file(project, kind):
    symlink_entry = f"120000 {project.run_git('rev-parse', 'HEAD:README.md')}"
    commit_entry(project, "main", "guide.md", symlink_entry if kind == "symbolic link" else SUBMODULE_ENTRY)
    task = project.run_spec(build_reader_spec("guide.md")).tasks["read"]
    assert task.status == "failed" and f"guide.md, which is a {kind}" in task.reason


def test_review_comment_on_committed_submodule_does_not_block_rerun(github_project):
    github_project.run_spec(GATED_SPEC)
    commit_entry(github_project, GATE_BRANCH, "site/vendored", SUBMODULE_ENTRY, root=github_project.github.path)
    assert github_project.sync_run().gates["write"].validation_errors == ("site/vendored is a nested repository",)
    line_comment = build_line_comment(1, "Not this.", path="site/vendored")
    github_project.github.bob.request_changes(github_project.github.get_pull(GATE_BRANCH), "", [line_comment])
    assert github_project.sync_run().gates["write"].round == 2


def test_submit_refuses_symlink_in_directory(project):
    human_stage = {"role": "author", "prompt": "Write it.", "outputs": "site"}
    roles = {"author": {"kind": "human"}}
    project.run_spec({"artifacts": {"site": "site/"}, "roles": roles, "stages": {"fill": human_stage}})
    project.write_files({"mine/index": "Hello.\n", "private": "Not for the run.\n"})
    (project.root / "mine/link").symlink_to("../private")
    with project.open_zoo() as zoo, pytest.raises(Refused, match="link is a symbolic link"):
        zoo.submit("r1", "fill", [project.root / "mine"])


def test_invalid_edit_error_reports_where_edit_is_saved(project):
    project.run_spec(GATED_SPEC)
    with project.open_zoo() as zoo, pytest.raises(Refused, match=r"(?s)Your edit is kept in .*symbolic link"):
        zoo.edit("r1", "site", lambda files: files[0].with_name("link").symlink_to("nowhere"))
