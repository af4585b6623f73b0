"""Scenario fixtures for the local forge and the fake GitHub server."""

import pytest

from gitflow_zoo.forge.hosted import client
from gitflow_zoo.git import remote
from gitflow_zoo.storage import remote_branches
from tests.integration.safety.scenarios import GitHubScenario, LocalScenario


@pytest.fixture
def local_scenario(project):
    return LocalScenario(project)


@pytest.fixture
def github_scenario(project, fake_github, monkeypatch):
    monkeypatch.setattr(client.HostedClient, "sleep_seconds", lambda *_: None)
    for module in remote, remote_branches:
        monkeypatch.setattr(module, "REMOTE_RETRY_DELAYS_SECONDS", (0, 0))
    return GitHubScenario(project, fake_github)


@pytest.fixture(params=["local", "github"])
def forge_scenario(request):
    """Run the requesting test once for each forge."""
    return request.getfixturevalue(f"{request.param}_scenario")
