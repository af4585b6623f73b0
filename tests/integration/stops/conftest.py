"""Fixtures for runs that cannot go on: a project on the fake GitHub, and engines on a laptop and in Actions."""

import pytest

from tests.support.actions_jobs import EphemeralRunner
from tests.support.hosted_project import HostedProject


@pytest.fixture
def laptop(tmp_path, fake_github):
    # Set the clock ahead, so that user actions have later timestamps than the commits that they refer to.
    fake_github.advance_clock(600)
    fake_github.client_clock.on_sleep = fake_github.advance_clock
    return HostedProject(tmp_path, fake_github)


@pytest.fixture
def runner(laptop):
    return EphemeralRunner(laptop)


@pytest.fixture(params=["laptop", "actions"])
def engine(request, laptop, runner):
    """An object with `start_run(spec)` and `sync_run()`, which runs the engine on a laptop or in Actions."""

    class Engine:
        sync_run = staticmethod(laptop.sync_run if request.param == "laptop" else runner.sync_run)

        def start_run(self, spec):
            if request.param == "laptop":
                return laptop.run_spec(spec)
            runner.push_spec(spec)
            return runner.start_run()

    return Engine()
