"""Fixtures that start fake model APIs and connect clients to them."""

import os
from contextlib import ExitStack, closing

import pytest

from gitflow_zoo.agents import model_client
from gitflow_zoo.agents.providers.anthropic import federation
from tests.support.model_apis import FAKES_BY_PLATFORM, ClientDriver, build_agent
from tests.support.project import UNREACHABLE_URL

SDK_VARIABLE_PREFIXES = ("ANTHROPIC_", "AWS_", "CLOUD", "GOOGLE_", "OPENAI_")


@pytest.fixture(autouse=True)
def isolate_sdks(monkeypatch, tmp_path):
    """Hide the machine's credentials and metadata services from the SDKs, and disable the backoff."""
    for name in [name for name in os.environ if name.startswith(SDK_VARIABLE_PREFIXES)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "aws-config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "aws-credentials"))
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", UNREACHABLE_URL)
    monkeypatch.setattr(model_client, "INITIAL_BACKOFF_SECONDS", 0)
    monkeypatch.setattr(federation, "_credentials_by_settings", {})


@pytest.fixture
def exit_stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start_api(exit_stack):
    """Return a function that starts a platform's fake. Teardown fails if one received an invalid request."""
    apis = []

    def start_fake(platform, script=(), **limits):
        apis.append(exit_stack.enter_context(FAKES_BY_PLATFORM[platform](script, **limits)))
        return apis[-1]

    yield start_fake
    assert [error for api in apis for error in api.validation_errors] == []


@pytest.fixture
def open_client(exit_stack):
    def open_driver(platform, environ, secrets=(), **agent_fields):
        return exit_stack.enter_context(closing(ClientDriver(build_agent(platform, **agent_fields), environ, secrets)))

    return open_driver
