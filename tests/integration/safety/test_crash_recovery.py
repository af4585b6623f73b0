"""Tests for recovery after the engine is killed, interrupted or cancelled, and after the disk fills up."""

import errno
import os
import re
import signal

import psutil
import pytest

from gitflow_zoo.engine.tasks.worker_pool import WorkerPool
from gitflow_zoo.errors import Refused, ZooError
from gitflow_zoo.git.objects import ObjectDatabase
from gitflow_zoo.storage.write_ahead_log import WriteAheadLog
from tests.integration.safety.scenarios import (
    DRAFT_SCRIPT,
    FIRST_ROUND_CONTENT,
    GATE_BRANCH,
    build_command_stage,
    is_blocked_at_gate,
)
from tests.support.processes import UNIQUE_SLEEP_SECONDS, find_sleep_processes
from tests.support.project import get_task_statuses, wait_until

# The first attempt spawns a child process and blocks on it. Every attempt records its idempotency key.
BLOCKING_SCRIPT = f"""echo "$ZOO_IDEMPOTENCY_KEY" >>"$HOME/trace"
if mkdir "$HOME/first"; then echo "$PWD" >"$HOME/first/child"; sleep {UNIQUE_SLEEP_SECONDS} & wait; fi
echo "$PWD" >"$HOME/workspace"
"""


def spawn_blocked_run(project, spec):
    """Run `spec` until its stage blocks. Return the engine process, the stage's child process and its workspace."""
    project.write_spec(spec)
    engine = project.spawn_cli("run", "flow", "--id", "r1")
    [child] = wait_until(find_sleep_processes)
    return engine, child, (project.home / "first/child").read_text().strip()


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def kill_engine(engine):
    engine.kill()
    engine.communicate()


def test_killed_engine_terminates_stage_and_idempotent_stage_restarts_in_new_workspace(project):
    spec = {"stages": {"work": build_command_stage(BLOCKING_SCRIPT, idempotent=True)}}
    engine, child, workspace = spawn_blocked_run(project, spec)
    kill_engine(engine)
    wait_until(lambda: has_exited(child))
    assert project.sync_run().status == "completed"
    first_key, second_key = project.trace
    assert first_key == second_key
    assert (project.home / "workspace").read_text().strip() != workspace


def test_task_in_doubt_after_crash_requires_manual_resolution(project):
    stages = {
        "send": build_command_stage(BLOCKING_SCRIPT, once=True),
        "after": build_command_stage("true", depends_on=["send"]),
    }
    engine, _, _ = spawn_blocked_run(project, {"stages": stages})
    kill_engine(engine)
    state = project.sync_run()
    assert (state.status, get_task_statuses(state)) == ("waiting_gate", {"send": "in_doubt", "after": "pending"})
    with pytest.raises(Refused, match="in doubt"):
        project.send_command("rerun", "send")

    cases = (("done", "completed", 1), ("fail", "failed", 1), ("retry", "completed", 2))
    for outcome, expected_status, attempt_count in cases:
        assert project.create_clone(outcome).send_command("resolve", "send", outcome=outcome).status == expected_status
        assert project.trace == project.trace[:1] * attempt_count


def test_start_of_non_idempotent_task_stays_on_disk_while_it_runs(project, monkeypatch):
    """At each deletion of the log and at each launch, an fsynced file has every start that must survive."""
    durable_contents, launched_task_ids, fsync = {}, [], os.fsync
    ledger_path, log_path = project.root / ".git/refs/heads/zoo/r1/ledger", project.root / ".git/zoo/r1.jotted"

    def record_fsync(file):
        fsync(file)
        inode = os.fstat(file if isinstance(file, int) else file.fileno()).st_ino
        if log_path.exists() and inode == log_path.stat().st_ino:
            durable_contents["log"] = log_path.read_text()
        elif inode == ledger_path.stat().st_ino:
            durable_contents["ledger"] = project.run_git("log", "--format=%B", "zoo/r1/ledger")

    def assert_starts_are_durable():
        for task_id in launched_task_ids:
            assert re.search(rf'"task_started"[^{{}}]*"task":"{task_id}"', "".join(durable_contents.values()))

    def launch_attempts(worker_pool, original=WorkerPool.launch_pending_attempts):
        launched_task_ids.extend(worker_pool.pending_attempts)
        assert_starts_are_durable()
        original(worker_pool)

    def delete_log(log, original=WriteAheadLog.delete_log):
        original(log)
        durable_contents.pop("log", None)
        assert_starts_are_durable()

    monkeypatch.setattr(os, "fsync", record_fsync)
    monkeypatch.setattr(WorkerPool, "launch_pending_attempts", launch_attempts)
    monkeypatch.setattr(WriteAheadLog, "delete_log", delete_log)
    stages = {f"s{index}": {"run": "true", "depends_on": [f"s{index - 1}"] * (index > 0)} for index in range(4)}
    assert project.run_spec({"stages": stages}).status == "completed"
    assert launched_task_ids == list(stages)


def test_once_stage_repeats_only_on_explicit_rerun(local_scenario):
    send_script = 'echo "$ZOO_IDEMPOTENCY_KEY" >>"$HOME/keys"; cp "$ZOO_INPUT_DRAFT" "$ZOO_OUTPUT_FINAL"'
    local_scenario.start_run(use={"once": True, "run": send_script})
    local_scenario.send_command("alice", "approve")
    local_scenario.send_command("alice", "rerun", task="draft")
    state = local_scenario.send_command("alice", "approve")
    assert "out of date" in state.tasks["use"].reason
    assert local_scenario.read_file("final.txt") == FIRST_ROUND_CONTENT
    local_scenario.send_command("alice", "rerun", task="use")
    idempotency_keys = (local_scenario.project.home / "keys").read_text().split()
    assert len(idempotency_keys) == len(set(idempotency_keys)) == 2


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_interrupt_terminates_stage_records_interruption_and_allows_resume(project, signal_number):
    spec = {"stages": {"work": build_command_stage(BLOCKING_SCRIPT, idempotent=True)}}
    engine, child, _ = spawn_blocked_run(project, spec)
    os.killpg(engine.pid, signal_number)
    output = engine.communicate()[0]
    assert engine.returncode == 130
    assert "sync r1" in output
    assert "Traceback" not in output
    wait_until(lambda: has_exited(child))
    assert get_task_statuses(project.read_state()) == {"work": "pending"}
    assert project.sync_run().status == "completed"


def test_cancel_from_another_process_terminates_stage_and_closes_gates(local_scenario):
    project = local_scenario.project
    spec = local_scenario.build_spec(stages={"work": build_command_stage(BLOCKING_SCRIPT)})
    engine, child, _ = spawn_blocked_run(project, spec)
    wait_until(lambda: project.read_file("draft.txt", GATE_BRANCH))
    project.send_command("cancel")
    engine.communicate()
    wait_until(lambda: has_exited(child))
    local_scenario.merge_branch("alice")
    state = project.sync_run()
    assert (state.status, state.gates, state.tasks["use"].round) == ("cancelled", {}, 0)


@pytest.fixture
def full_disk_flag(project, monkeypatch):
    """Return the path of a flag file that a stage can create. While it exists, object writes fail with ENOSPC."""
    flag_path, original_write = project.home / "full", ObjectDatabase._write_loose_object

    def write_unless_disk_full(*args):
        if flag_path.exists():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        original_write(*args)

    monkeypatch.setattr(ObjectDatabase, "_write_loose_object", write_unless_disk_full)
    return flag_path


def test_results_completed_on_full_disk_are_recovered(forge_scenario, full_disk_flag):
    slower_script = 'until [ -e "$HOME/full" ]; do sleep 0.01; done; sleep 0.1; echo slower >>"$HOME/trace"'
    slower_stage = build_command_stage(slower_script)
    with pytest.raises(ZooError, match=r"No space left[\s\S]*zoo sync r1"):
        forge_scenario.start_run(draft={"run": f'{DRAFT_SCRIPT}; touch "$HOME/full"'}, stages={"slower": slower_stage})
    with pytest.raises((ZooError, OSError), match="No space left"):
        forge_scenario.sync_run()
    full_disk_flag.unlink()
    assert is_blocked_at_gate(state := forge_scenario.sync_run())
    assert get_task_statuses(state)["slower"] == "done"
    assert forge_scenario.read_file("draft.txt", GATE_BRANCH) == FIRST_ROUND_CONTENT
    assert forge_scenario.project.trace == ["draft", "slower"]
    assert not list(forge_scenario.project.home.glob("gitflow-zoo-*/*/rescued.*"))
    forge_scenario.project.run_git("fsck", "--strict")
