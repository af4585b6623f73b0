"""A fixture that imports the stored runs of a ledger format."""

import subprocess
from pathlib import Path

import pytest

from gitflow_zoo.core import events as ev


@pytest.fixture
def snapshot_clone_factory(project):
    """Return a function that imports a format's snapshot into `project` and returns a clone of it."""

    def create_snapshot_clone(snapshot_path=Path(__file__).parent / f"format-{ev.LEDGER_FORMAT_VERSION}.fast-export"):
        command = ["git", "fast-import", "--quiet", "--force"]
        subprocess.run(command, cwd=project.root, input=snapshot_path.read_bytes(), check=True)
        return project.create_clone()

    return create_snapshot_clone
