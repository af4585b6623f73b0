"""Fixtures for runs that post on the fake GitHub."""

import pytest

from tests.integration.forge.conftest import fake_github, github_project  # noqa: F401
from tests.support.post_specs import PULL_BRANCH, push_pull_branch


@pytest.fixture
def issue(fake_github):  # noqa: F811
    return fake_github.bob.open_issue("It crashes", "On start.")


@pytest.fixture
def pull(fake_github, github_project):  # noqa: F811
    push_pull_branch(github_project)
    return fake_github.bob.open_pull(PULL_BRANCH, "main")
