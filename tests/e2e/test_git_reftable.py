"""Tests the reftable ref format, with the recent git that conda-forge installs as a dependency of Gitea."""

import os
import shutil

from tests.support.unicode_scenario import UNICODE_PROJECT_FILES, run_unicode_scenario


def test_run_completes_in_reftable_repository(project):
    conda_bin_directory = os.path.dirname(os.path.realpath(shutil.which("gitea")))
    project.environ["PATH"] = os.pathsep.join([conda_bin_directory, project.environ["PATH"]])
    project.commit_files(UNICODE_PROJECT_FILES)
    clone = project.create_clone("clone", "--ref-format=reftable")
    assert (clone.root / ".git/reftable").is_dir()
    run_unicode_scenario(clone)
