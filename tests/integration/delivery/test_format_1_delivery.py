"""Tests of a run that d4cd5af completed, when the result was the run's main branch."""

import subprocess
from pathlib import Path

import pytest

from tests.support.code_project import RESULT_BRANCH, render_code

SNAPSHOT_PATH = Path(__file__).parent / "completed-in-format-1.fast-export"


@pytest.fixture
def stored_code(local_code):
    command = ["git", "fast-import", "--quiet", "--force"]
    subprocess.run(command, cwd=local_code.root, input=SNAPSHOT_PATH.read_bytes(), check=True)
    local_code.commit_to("main", {"code.txt": render_code(line20="main")})
    return local_code


def test_merge_of_main_branch_is_recognized(stored_code):
    assert stored_code.get_delivery_state() == "open"
    stored_code.merge_branch("zoo/r1/main", "main", "squash")
    assert (stored_code.sync_run().delivery.state, stored_code.trace) == ("merged", [])


def test_run_is_updated_reworked_and_delivered_on_result_branch(stored_code):
    stored_code.send_command("update")
    stored_code.set_edit(line2="run", line28="second")
    stored_code.send_command("reject", text="More.")
    assert (stored_code.send_command("approve").delivery.branch, stored_code.verify_run()) == (RESULT_BRANCH, [])
    assert stored_code.merge_delivery() == render_code(line2="run", line20="main", line28="second")
