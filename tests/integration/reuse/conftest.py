"""Fixtures for the tests of reuse: a project with pages on each forge."""

import pytest

from tests.support.hosted_project import HostedProject
from tests.support.pages_project import PagesProject


@pytest.fixture
def pages(project):
    return PagesProject(project)


@pytest.fixture
def github_pages(tmp_path, fake_github):
    fake_github.client_clock.on_sleep = fake_github.advance_clock
    return PagesProject(HostedProject(tmp_path, fake_github))


@pytest.fixture(params=["pages", pytest.param("github_pages", marks=pytest.mark.slow)], ids=["local", "github"])
def any_pages(request):
    return request.getfixturevalue(request.param)
