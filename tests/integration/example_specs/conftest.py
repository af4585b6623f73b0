"""Fixtures for running the example specs in specs/."""

import shutil
from pathlib import Path

import pytest

from tests.integration.example_specs.artifact_model import FakeArtifactModel


@pytest.fixture
def project(project):
    """A project with an uncommitted copy of the example specs, as after `zoo init --example`."""
    shutil.copytree(Path(__file__).parents[3] / "specs", project.root / "specs")
    return project


@pytest.fixture
def fake_model(project):
    with FakeArtifactModel() as model:
        project.environ |= model.environ
        yield model
    assert model.validation_errors == []


@pytest.fixture
def fake_github(fake_github, project):
    project.push_to_github(fake_github, "carol")
    return fake_github
