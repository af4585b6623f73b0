"""The agent of a run with fixtures, which copies them into the workspace instead of calling a model."""

from gitflow_zoo.engine.experiments.fixture_selection import FixtureSelector
from gitflow_zoo.errors import TaskError
from gitflow_zoo.execution.job import Job, JobOutcome
from gitflow_zoo.git.trees import TreeStore
from gitflow_zoo.views.formatting import format_list
from gitflow_zoo.workspace.filesystem import has_symlink_ancestor, remove_path, write_tree_files


def write_fixture_outputs(trees: TreeStore, selector: FixtureSelector, job: Job) -> JobOutcome:
    """Write the fixtures of `job` to its workspace, from which they are collected and validated like any output."""
    files = selector.select_files(job)
    for path in files:
        if has_symlink_ancestor(job.workspace, path):
            raise TaskError(f"the fixture {path} has a symbolic link as a parent directory in the workspace")
        remove_path(job.workspace / path)
    written_paths = list(write_tree_files(trees, files.items(), job.workspace))
    return JobOutcome(status="ok", summary=f"Copied from fixtures: {format_list(written_paths, limit=3)}.")
