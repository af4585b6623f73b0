"""Tests for a GitHub run that is synced from both a local clone and Actions jobs, and for failed pushes."""

import threading

import pytest

from gitflow_zoo.core import events as ev
from gitflow_zoo.errors import ZooError
from tests.integration.safety.scenarios import (
    DRAFT_SCRIPT,
    FIRST_ROUND_CONTENT,
    GATE_BRANCH,
    LEDGER_BRANCH,
    build_command_stage,
    filter_events,
    is_blocked_at_gate,
)
from tests.support.project import get_task_statuses, wait_until

PUSH_REQUEST_PATTERN = "POST .*git-receive-pack"


@pytest.fixture
def github_scenario(github_scenario):
    """Use the HTTP remote, so that the fake server's request hooks apply to pushes."""
    github_scenario.project.run_git("remote", "set-url", "origin", github_scenario.github.git_url)
    return github_scenario


def create_run(scenario, spec):
    """Record the start of a run of `spec` without syncing it."""
    scenario.project.write_spec(spec)
    with scenario.project.open_zoo() as zoo:
        zoo.start("flow", run="r1", github=True)


def test_run_moves_from_local_clone_to_actions_and_back(github_scenario):
    github_scenario.start_run()
    github_scenario.github.bob.request_changes(github_scenario.github.get_pull(GATE_BRANCH), "Again.")
    assert is_blocked_at_gate(github_scenario.create_actions_checkout().sync_run())
    github_scenario.merge_branch("bob", method="rebase")
    assert github_scenario.sync_run().status == "completed"
    assert github_scenario.project.trace == ["draft", "draft", "use"]
    assert github_scenario.create_actions_checkout().verify_run() == []


def test_task_runs_once_when_two_engines_race(github_scenario):
    create_run(github_scenario, github_scenario.build_spec(draft={"idempotent": True}))
    github_scenario.github.add_before_hook(PUSH_REQUEST_PATTERN, github_scenario.create_actions_checkout().sync_run)
    assert is_blocked_at_gate(github_scenario.sync_run())
    assert github_scenario.project.trace == ["draft"]
    assert (len(github_scenario.github.issues), len(github_scenario.github.pulls)) == (1, 1)


def test_engine_does_not_take_over_task_leased_by_another_engine(github_scenario):
    blocking_script = 'echo work >>"$HOME/trace"; until [ -e "$HOME/go" ]; do sleep 0.01; done'
    create_run(github_scenario, {"stages": {"work": build_command_stage(blocking_script, idempotent=True)}})
    local_sync_thread = threading.Thread(target=github_scenario.sync_run)
    local_sync_thread.start()
    try:
        wait_until(lambda: github_scenario.project.trace)
        with github_scenario.create_actions_checkout().open_zoo() as zoo:
            assert get_task_statuses(zoo.sync("r1", for_seconds=0)) == {"work": "running"}
    finally:
        (github_scenario.project.home / "go").touch()
        local_sync_thread.join()
    assert github_scenario.project.trace == ["work"]
    assert not filter_events(github_scenario.project.read_state(), ev.TaskInterrupted)


def test_push_with_lost_response_is_not_repeated(github_scenario):
    github_scenario.github.drop_response(PUSH_REQUEST_PATTERN, times=3)
    assert is_blocked_at_gate(github_scenario.start_run())
    assert github_scenario.project.trace == ["draft"]
    assert github_scenario.run_git("rev-list", "--count", f"main..{GATE_BRANCH}") == "1"


def test_side_effect_does_not_start_until_start_event_is_pushed(github_scenario):
    create_run(github_scenario, github_scenario.build_spec())
    github_scenario.github.fail_requests(PUSH_REQUEST_PATTERN, 403, times=50)
    with pytest.raises(ZooError, match="refused the push"):
        github_scenario.sync_run()
    assert github_scenario.project.trace == []
    github_scenario.github.request_hooks.clear()
    assert is_blocked_at_gate(github_scenario.sync_run())


def test_task_result_survives_token_expiry_and_concurrent_ledger_update(github_scenario):
    fake_github, project = github_scenario.github, github_scenario.project
    blocking_script = f'{DRAFT_SCRIPT}; until [ -e "$HOME/go" ]; do sleep 0.01; done'
    create_run(github_scenario, github_scenario.build_spec(draft={"run": blocking_script}))

    def expire_token_during_task():
        wait_until(lambda: project.trace)
        fake_github.expire_token("alice")
        (project.home / "go").touch()

    threading.Thread(target=expire_token_during_task).start()
    with pytest.raises(ZooError):
        github_scenario.sync_run()
    project.environ |= fake_github.build_environ("alice")
    pushed_ledger_tip = github_scenario.run_git("rev-parse", LEDGER_BRANCH)

    def mark_draft_in_doubt(events):
        """Simulate a second engine that presumes the first one dead."""
        start_index = next(index for index, event in enumerate(events) if isinstance(event, ev.TaskStarted))
        del events[start_index + 1 :]
        events.append(ev.TaskMarkedInDoubt(task="draft", reason="its engine stopped"))

    project.run_git("remote", "set-url", "origin", str(fake_github.path))
    github_scenario.rewrite_ledger(mark_draft_in_doubt)
    assert github_scenario.run_git("rev-parse", LEDGER_BRANCH) != pushed_ledger_tip
    assert is_blocked_at_gate(github_scenario.sync_run())
    assert github_scenario.read_file("draft.txt", GATE_BRANCH) == FIRST_ROUND_CONTENT
    assert project.trace == ["draft"]


def test_gate_timeout_does_not_start_until_pull_request_is_open(github_scenario):
    github_scenario.github.fail_requests("POST .*/pulls", 403, times=2)
    with pytest.raises(ZooError):
        github_scenario.start_run(timeout="1ms", on_timeout="approve")
    with pytest.raises(ZooError):
        github_scenario.sync_run()
    assert is_blocked_at_gate(github_scenario.project.read_state())
