"""Fixtures and pytest configuration shared by all tests."""

import gc
import signal

import pytest

from tests.fakes.github import FakeGitHub
from tests.fakes.messages_api import FakeMessagesAPI
from tests.support.project import ProjectDriver
from tests.support.sandboxes import CanaryServer

SLOW_TEST_PATHS = (
    "tests/integration/agents/test_transcripts.py",
    "tests/integration/agents/test_unfinished_drafts.py",
    "tests/integration/delivery/test_pull_request_push.py",
    "tests/integration/delivery/test_repository_rules.py",
    "tests/integration/engine/test_checkout_reuse.py",
    "tests/integration/engine/test_graph_fuzzing.py",
    "tests/integration/engine/test_workspace_fuzzing.py",
    "tests/integration/execution/test_mcp_http.py",
    "tests/integration/forge/test_api_limits.py",
    "tests/integration/forge/test_bot_merges.py",
    "tests/integration/forge/test_code_owner_approvers.py",
    "tests/integration/forge/test_github_failures.py",
    "tests/integration/forge/test_race_conditions.py",
    "tests/integration/forge/test_request_counts.py",
    "tests/integration/forge/test_team_approvers.py",
    "tests/integration/posts/test_exactly_once.py",
    "tests/integration/safety/",
    "tests/integration/scaffold/test_shard_jobs.py",
    "tests/integration/scaffold/test_sweep_schedule.py",
    "tests/integration/server/test_background_scheduler.py",
    "tests/integration/stops/",
    "tests/integration/triggers/test_commit_events.py",
    "tests/simulation/",
)
"""Fault injection, fuzzing and long scenarios. The marker `slow` is for repetitions in another setting."""


def pytest_configure():
    # A background job inherits an ignored SIGINT and passes it to its children, which would break the Ctrl-C tests.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(config, items):
    """Deselect the slow tests, unless the command line names a path or a keyword."""
    if config.args_source != pytest.Config.ArgsSource.TESTPATHS or config.option.keyword:
        return
    slow_items = {item for item in items if item.nodeid.startswith(SLOW_TEST_PATHS) or item.get_closest_marker("slow")}
    items[:] = [item for item in items if item not in slow_items]
    config.hook.pytest_deselected(items=list(slow_items))


def pytest_collection_finish():
    # The test modules and the SDKs stay alive, so collections need not visit them.
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture
def project(tmp_path):
    """A repository with one commit, whose runs use the local forge."""
    return ProjectDriver(tmp_path)


@pytest.fixture
def fake_github(tmp_path):
    """A fake GitHub with an empty repository. Test directories that need more setup wrap this fixture."""
    with FakeGitHub(tmp_path / "fake-github") as github:
        yield github


@pytest.fixture
def fake_model():
    """A fake Messages API. Teardown fails if it received an invalid request."""
    with FakeMessagesAPI() as messages_api:
        yield messages_api
    assert messages_api.validation_errors == []


@pytest.fixture
def canary_server():
    with CanaryServer() as server:
        yield server
