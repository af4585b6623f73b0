"""Tests that files which disappear from an idle workspace do not affect the next task."""

import time

import pytest

from gitflow_zoo.workspace.filesystem import remove_path
from gitflow_zoo.workspace.pool import WorkspacePool
from tests.support.single_stage import list_changed_files, run_stage

TIMESTAMP_TICK_SECONDS = 0.02


@pytest.mark.parametrize("should_close_pool", [False, True])
@pytest.mark.parametrize(
    "removed_path",
    ["task/work/src/deep/a", "task/work/src", "task/work/.git/HEAD", "task/scratch", "git/index", "git/refs", ""],
)
def test_path_removed_between_two_tasks_is_restored(project, has_checkout, removed_path, should_close_pool):
    base_commit = project.commit_files({"src/deep/a": "a"})
    with project.open_zoo() as zoo:
        pool, tree = WorkspacePool(zoo.store.trees, project.environ), zoo.store.trees.get_commit_tree(base_commit)
        for _ in range(2):
            with pool.acquire_workspace(has_checkout) as workspace:
                workspace.populate_files(tree, "", base_commit, {})
            assert (workspace.root / "src/deep/a").exists() and workspace.scratch_directory.exists()
            for path in "task/work/.git/HEAD", "git/index", "git/refs":
                assert (workspace.container_directory / path).exists() == has_checkout
            with pool.release_workspace(workspace, is_reusable=True):
                pass
            time.sleep(TIMESTAMP_TICK_SECONDS)
            remove_path(workspace.container_directory / removed_path)
            if should_close_pool:
                pool.close()


def test_stale_idle_container_is_cleared_with_its_unknown_entries(project):
    run_stage(project, "true")
    (container,) = project.home.glob("gitflow-zoo-*/*/idle-*")
    (container / "task/work/README.md").unlink()
    for path in "unknown", "task/unknown":
        (container / path).mkdir()
    task = run_stage(project, "test ! -e ../unknown", run="r2")
    assert (task.status, list_changed_files(project, "r2")) == ("done", [])
    assert not list(project.home.glob("gitflow-zoo-*/**/unknown"))


def test_reset_does_not_follow_a_link_that_replaces_the_previous_directory(project):
    project.write_files({"../outside/canary": ""})
    run_stage(project, 'rmdir "$ZOO_PREVIOUS"; ln -s "$HOME/outside" "$ZOO_PREVIOUS"')
    assert (project.home / "outside/canary").exists()
