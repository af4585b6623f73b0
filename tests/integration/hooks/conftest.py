"""A fixture that makes each hook test wait for the background syncs that it started."""

import psutil
import pytest

from tests.support.project import wait_until


@pytest.fixture(autouse=True)
def hook_process_barrier(tmp_path):
    """Wait at teardown for hook syncs to exit. They are detached processes, so they are identified by `HOME`."""
    yield

    def is_hook_process(process):
        try:
            return "wake" in process.cmdline() and process.environ().get("HOME") == str(tmp_path)
        except psutil.Error:
            return False

    wait_until(lambda: not any(map(is_hook_process, psutil.process_iter())))
