"""Fixtures for the delivery tests: a project with code on each forge."""

import pytest

from tests.support.code_project import CodeProject
from tests.support.hosted_project import HostedProject


@pytest.fixture
def local_code(project):
    return CodeProject(project)


@pytest.fixture
def github_code(tmp_path, fake_github):
    fake_github.client_clock.on_sleep = fake_github.advance_clock
    return CodeProject(HostedProject(tmp_path, fake_github))


@pytest.fixture
def actions_code(tmp_path, fake_github):
    """A project whose engine runs in Actions and pushes over HTTP, so that each push has a user."""
    fake_github.client_clock.on_sleep = fake_github.advance_clock
    hook = fake_github.path / "hooks/post-update"
    hook.write_text('#!/bin/sh\nfor ref; do echo "$ref $REMOTE_USER" >>ref-pushers; done\n')
    hook.chmod(0o755)
    project = HostedProject(tmp_path, fake_github)
    code = CodeProject(project)
    project.run_git("remote", "set-url", "origin", fake_github.git_url)
    project.environ["GITHUB_ACTIONS"] = "true"
    return code


@pytest.fixture(params=["local_code", pytest.param("github_code", marks=pytest.mark.slow)], ids=["local", "github"])
def code(request):
    return request.getfixturevalue(request.param)
