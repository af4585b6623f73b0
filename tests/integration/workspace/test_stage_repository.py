"""Tests of the Git repository that a stage finds in its checkout."""

import pytest

from tests.support.single_stage import list_changed_files, run_stage


@pytest.mark.parametrize("has_history", [True, False])
def test_stage_can_commit_and_compare_with_the_base_branch(project, has_history):
    project.write_files({"../.gitconfig": "[commit]\ngpgSign = true\n[user]\nuseConfigOnly = true\n"})
    command = """touch new; git add new; git commit -qm New
        for base in main origin/main; do test "$(git diff --name-only $base)" = new; done"""
    assert run_stage(project, command, history=has_history).status == "done"
    assert list_changed_files(project) == ["new"]


def test_base_branch_has_the_name_and_commit_of_each_run(project):
    run_stage(project, "true")
    project.run_git("switch", "-qc", "release/1")
    base_commit = project.commit_files({"new": ""})
    run_stage(project, "git for-each-ref --format='%(refname) %(objectname)' > refs", run="r2")
    expected_fields = ["refs/heads/release/1", base_commit, "refs/remotes/origin/release/1", base_commit]
    assert project.read_file("refs", "zoo/r2/main").split() == expected_fields
