"""Project fixtures for the engine's integration tests."""

import pytest

from tests.support.hosted_project import HostedProject


@pytest.fixture
def github_project(tmp_path, fake_github):
    """A project whose gates are pull requests on the fake GitHub server. The engine uses Alice's token."""
    return HostedProject(tmp_path, fake_github, engine_login="alice")


@pytest.fixture(params=["project", pytest.param("github_project", marks=pytest.mark.slow)], ids=["local", "github"])
def forge_project(request):
    """A project that is parametrized over the local forge and the GitHub forge."""
    return request.getfixturevalue(request.param)
