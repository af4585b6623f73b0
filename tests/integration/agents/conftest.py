"""Fixtures for whole runs with the built-in agent."""

import pytest

from tests.integration.engine.conftest import forge_project, github_project  # noqa: F401


@pytest.fixture(autouse=True)
def use_fake_model(request, fake_model):
    """Point the test's project at `fake_model`."""
    for name in {"project", "github_project", "forge_project"}.intersection(request.fixturenames):
        request.getfixturevalue(name).environ |= fake_model.environ
