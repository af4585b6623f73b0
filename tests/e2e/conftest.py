"""Fixtures for the tests on a real Gitea, which share one server in each test process."""

import pytest

from tests.e2e.gitea_server import GiteaServer


@pytest.fixture(scope="session")
def gitea():
    with GiteaServer() as server:
        yield server


@pytest.fixture
def repository(gitea, tmp_path):
    """An empty repository. The user `engine` may push to it, but is not its administrator."""
    return gitea.create_repository(tmp_path.name)


@pytest.fixture
def gitea_project(repository, tmp_path):
    return repository.create_project(tmp_path)
