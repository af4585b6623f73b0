"""Fixtures for the forge tests: a fake GitHub with a frozen clock, and a project hosted on it."""

import pytest

from tests.support.gated_specs import GATE_BRANCH, build_gated_spec
from tests.support.hosted_project import HostedProject


@pytest.fixture
def fake_github(fake_github):
    """The fake GitHub with a frozen clock that the client's sleeps advance, so all else happens within one second."""
    fake_github.freeze_clock()
    # Set the clock ahead, so that user actions have later timestamps than the commits that they refer to.
    fake_github.advance_clock(600)
    fake_github.client_clock.on_sleep = fake_github.advance_clock
    return fake_github


@pytest.fixture
def github_project(tmp_path, fake_github):
    return HostedProject(tmp_path, fake_github)


@pytest.fixture
def gate_pull_request(github_project, fake_github):
    """The pull request of a run that is waiting at its `draft` gate."""
    github_project.run_spec(build_gated_spec())
    return fake_github.get_pull(GATE_BRANCH)
