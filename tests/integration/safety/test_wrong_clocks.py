"""A wrong clock does not shorten the timeout of a gate with `on_timeout: approve`."""

import sys
from datetime import timedelta

import pytest

from gitflow_zoo.clock import SYSTEM_CLOCK
from gitflow_zoo.core import events as ev
from gitflow_zoo.errors import ZooError
from tests.integration.safety.scenarios import GATE_BRANCH, filter_events, is_blocked_at_gate

TWO_HOURS = timedelta(hours=2)


def advance_time(scenario, **duration):
    scenario.project.clock.advance(**duration)
    if scenario.github:
        scenario.github.advance_clock(timedelta(**duration).total_seconds())


def open_gate(scenario):
    scenario.start_run(timeout="1h", on_timeout="approve")


def reject_draft(scenario):
    scenario.project.send_command("reject", text="Again.")


def edit_draft(scenario):
    scenario.commit_files("bob", GATE_BRANCH, {"draft.txt": "Edited.\n"})
    scenario.sync_run()


def reopen_gate(scenario):
    if scenario.github:
        scenario.github.users["carol"].close(scenario.github.get_pull(GATE_BRANCH))
        scenario.sync_run()
    else:
        scenario.project.send_command("rerun", "draft")


def assert_approval_takes_one_hour(scenario):
    assert is_blocked_at_gate(scenario.sync_run())
    advance_time(scenario, minutes=58)
    assert is_blocked_at_gate(scenario.sync_run())
    advance_time(scenario, minutes=3)
    assert scenario.sync_run().status == "completed"
    assert scenario.project.verify_run() == []


@pytest.mark.parametrize("skew", [-TWO_HOURS, TWO_HOURS], ids=["slow", "fast"])
@pytest.mark.parametrize("start_timer", [open_gate, reject_draft, edit_draft, reopen_gate])
def test_wrong_clock_at_timer_start_does_not_change_timeout(forge_scenario, start_timer, skew):
    if start_timer is not open_gate:
        open_gate(forge_scenario)
        advance_time(forge_scenario, minutes=30)
    if skew > timedelta() and start_timer is reject_draft:
        skew = timedelta(minutes=20)  # A larger skew would make the rejection late.
    forge_scenario.project.clock.skew = skew
    start_timer(forge_scenario)
    forge_scenario.project.clock.skew = timedelta()
    assert_approval_takes_one_hour(forge_scenario)


def test_sync_under_fast_clock_does_not_approve(forge_scenario):
    open_gate(forge_scenario)
    forge_scenario.project.clock.skew = TWO_HOURS
    assert is_blocked_at_gate(forge_scenario.sync_run())
    forge_scenario.project.clock.skew = timedelta()
    assert_approval_takes_one_hour(forge_scenario)


def test_backdated_timer_restarts_after_reboot(local_scenario):
    clock = local_scenario.project.clock
    open_gate(local_scenario)
    clock.skew = -TWO_HOURS
    reject_draft(local_scenario)
    clock.skew, clock.boot_id = timedelta(), "second boot"
    assert_approval_takes_one_hour(local_scenario)


def test_reboot_does_not_restart_consistent_timer(local_scenario):
    open_gate(local_scenario)
    local_scenario.project.clock.boot_id = "second boot"
    assert_approval_takes_one_hour(local_scenario)
    assert not filter_events(local_scenario.project.read_state(), ev.GateTimerAdjusted)


def test_timely_rejection_wins_although_gate_opened_under_slow_clock(github_scenario):
    github, clock = github_scenario.github, github_scenario.project.clock
    clock.skew = -TWO_HOURS
    open_gate(github_scenario)
    clock.skew = timedelta()
    advance_time(github_scenario, minutes=30)
    github.bob.post_comment(github.get_pull(GATE_BRANCH), "/zoo reject Again.")
    advance_time(github_scenario, hours=1)
    state = github_scenario.sync_run()
    assert (is_blocked_at_gate(state), state.tasks["draft"].round) == (True, 2)


def test_late_pull_request_under_slow_clock_starts_timeout(github_scenario):
    github, clock = github_scenario.github, github_scenario.project.clock
    github.fail_requests("POST .*/pulls$", 403, "Forbidden")
    with pytest.raises(ZooError):
        open_gate(github_scenario)
    advance_time(github_scenario, hours=2)
    clock.skew = -TWO_HOURS
    github_scenario.sync_run()
    clock.skew = timedelta()
    assert_approval_takes_one_hour(github_scenario)


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has a boot id in a file.")
def test_system_clock_reports_uptime():
    first, second = SYSTEM_CLOCK.read_uptime(), SYSTEM_CLOCK.read_uptime()
    assert first.boot_id == second.boot_id
    assert 0 < first.seconds <= second.seconds
