"""A prune during a run corrupts nothing, the ledger keeps its objects, and a run leaves little to prune."""

import os
import re
import signal
import subprocess
import sys
import threading

import msgspec
import pytest

from gitflow_zoo.core import events as ev
from gitflow_zoo.engine.listener import Listener
from gitflow_zoo.errors import ZooError
from gitflow_zoo.git import object_cache
from tests.support.project import get_task_statuses, wait_until

PRUNE_COMMANDS = pytest.mark.parametrize("command", ["prune", "gc --prune=now"])
WAIT_SCRIPT = 'touch "$HOME/blocked"; until test -e "$HOME/released"; do sleep 0.02; done'
CODE_SPEC = {"artifacts": {"code": "./"}, "stages": {"write": {"run": "echo new >new.txt", "outputs": ["code"]}}}
SYNC_WITHOUT_COMMITS_SCRIPT = """
from gitflow_zoo.api import Zoo
from gitflow_zoo.clock import Clock

class FrozenClock(Clock):
    def monotonic(self):
        return 1.0

Zoo(clock=FrozenClock()).sync("r1")
"""
"""After the first commit, no other becomes due, so the events stay in the write-ahead log."""


def build_spec(second_script="true", **first_keys):
    """Return a spec in which `second` adds a file to the directory that `first` writes."""
    first_script = 'echo first >>"$HOME/trace"; mkdir -p site/a site/b; echo one >site/a/1; echo two >site/b/2'
    stages = {
        "first": {"run": first_script, "outputs": ["site"], "idempotent": True, **first_keys},
        "second": {"run": f"{second_script}; echo three >site/a/3", "inputs": ["site"], "outputs": ["site"]},
    }
    stages["second"]["idempotent"] = True
    return {"artifacts": {"site": "site/"}, "stages": stages}


class PruningListener(Listener):
    """Runs the git `command` when an event of `event_type` is recorded, which is before it is committed."""

    def __init__(self, project, command="prune", event_type=ev.Event):
        self.project, self.command, self.event_type = project, command, event_type

    def event(self, state, event):
        if isinstance(event, self.event_type):
            self.project.run_git(*self.command.split())


def assert_repository_is_intact(project):
    project.run_git("fsck", "--full")
    project.run_git("gc", "-q")
    assert project.verify_run() == []


def start_run(project, spec):
    project.write_spec(spec)
    with project.open_zoo() as zoo:
        zoo.start("flow", run="r1")


def list_unreachable_objects(project):
    return project.run_git("fsck", "--unreachable", "--no-progress").splitlines()


@PRUNE_COMMANDS
def test_prune_after_every_event_loses_no_work(forge_scenario, command):
    project = forge_scenario.project
    project.write_spec(build_spec(gate="review") | {"gates": {"review": {}}})
    with project.open_zoo(listener=PruningListener(project, command)) as zoo:
        zoo.start("flow", run="r1", github=bool(forge_scenario.github))
        zoo.sync("r1")
        assert zoo.act("r1", "approve").status == "completed"
    assert [forge_scenario.read_file(path) for path in ("site/b/2", "site/a/3")] == ["two\n", "three\n"]
    assert project.trace == ["first"]
    assert_repository_is_intact(project)


@PRUNE_COMMANDS
def test_prune_while_stage_blocks_loses_no_work(project, command):
    project.write_spec(build_spec(WAIT_SCRIPT))
    process = project.spawn_cli("run", "flow", "--id", "r1")
    try:
        wait_until((project.home / "blocked").exists)
        project.run_git(*command.split())
    finally:
        (project.home / "released").touch()
        output = process.communicate(timeout=60)[0]
    assert process.returncode == 0, output
    assert_repository_is_intact(project)


@pytest.mark.parametrize(("should_prune", "expected_trace"), [(False, ["first"]), (True, ["first", "first"])])
def test_result_in_write_ahead_log_is_redone_only_if_pruned(project, should_prune, expected_trace):
    start_run(project, build_spec(WAIT_SCRIPT))
    command = [sys.executable, "-c", SYNC_WITHOUT_COMMITS_SCRIPT]
    with subprocess.Popen(command, cwd=project.root, env=project.build_environ(), process_group=0) as process:
        try:
            wait_until((project.home / "blocked").exists)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
    assert get_task_statuses(project.read_state())["first"] == "running"
    if should_prune:
        project.run_git("prune")
    (project.home / "released").touch()
    assert project.sync_run().status == "completed"
    assert project.trace == expected_trace
    assert_repository_is_intact(project)


@pytest.mark.parametrize("has_outputs", [False, True])
def test_start_of_non_idempotent_task_survives_kill_and_prune(project, has_outputs):
    """The log gets a result with pruned objects after the start of `send` and, with `has_outputs`, one before it."""
    stages = {
        "first": {"run": "true"},
        "second": {"run": "true", "depends_on": ["first"]},
        "third": {"run": "echo three >three.txt", "depends_on": ["second"], "outputs": ["three"] * has_outputs},
        "send": {"run": f'echo send >>"$HOME/trace"; {WAIT_SCRIPT}', "depends_on": ["third"]},
        "write": {"run": "echo new >new.txt", "depends_on": ["third"], "outputs": ["new"], "idempotent": True},
        "last": {"run": 'touch "$HOME/written"', "depends_on": ["write"], "idempotent": True},
    }
    artifacts = {"new": "new.txt"} | ({"three": "three.txt"} if has_outputs else {})
    start_run(project, {"artifacts": artifacts, "stages": stages})
    command = [sys.executable, "-c", SYNC_WITHOUT_COMMITS_SCRIPT]
    with subprocess.Popen(command, cwd=project.root, env=project.build_environ(), process_group=0) as process:
        try:
            wait_until(lambda: (project.home / "blocked").exists() and (project.home / "written").exists())
        finally:
            os.killpg(process.pid, signal.SIGKILL)
    project.run_git("prune")
    (project.home / "released").touch()
    statuses = get_task_statuses(project.sync_run())
    assert (statuses["send"], statuses["last"], project.trace) == ("in_doubt", "done", ["send"])
    assert_repository_is_intact(project)


@pytest.mark.parametrize(("is_idempotent", "expected_status"), [(True, "done"), (False, "in_doubt")])
def test_pruned_output_that_is_not_in_memory_stops_the_sync(project, monkeypatch, is_idempotent, expected_status):
    monkeypatch.setattr(object_cache, "MAX_RECENT_OBJECT_BYTES", 0, raising=False)
    start_run(project, build_spec(idempotent=is_idempotent))
    listener = PruningListener(project, event_type=ev.TaskFinished)
    with project.open_zoo(listener=listener) as zoo, pytest.raises(ZooError, match=r"`git prune`.*`zoo sync"):
        zoo.sync("r1")
    project.run_git("fsck", "--full")
    assert get_task_statuses(project.sync_run())["first"] == expected_status
    assert_repository_is_intact(project)


def test_pruned_merge_result_is_not_committed(project):
    """`git merge-tree` writes the merged file, so the engine has no copy of it."""
    project.commit_files({"list.txt": "one\ntwo\nthree\n"})
    project.run_spec(CODE_SPEC | {"stages": {"write": {"run": "echo four >>list.txt", "outputs": ["code"]}}})
    project.commit_files({"list.txt": "zero\none\ntwo\nthree\n"})
    listener = PruningListener(project)
    with project.open_zoo(listener=listener) as zoo, pytest.raises(ZooError, match="`git prune`"):
        zoo.act("r1", "update")
    project.run_git("fsck", "--full")
    assert project.sync_run().plan.base == project.run_git("rev-parse", "main")
    assert_repository_is_intact(project)


def test_objects_that_a_concurrent_prune_deletes_after_their_commit_are_restored(project):
    project.write_spec(build_spec())
    with project.open_zoo() as zoo:
        zoo.sync(zoo.start("flow", run="r1").run)
        # Hiding the refs has the effect of a prune that listed them before the run's commits.
        (refs_directory := project.root / ".git/refs/heads/zoo").rename(project.home / "hidden")
        project.run_git("prune")
        refs_directory.parent.mkdir(exist_ok=True)
        (project.home / "hidden").rename(refs_directory)
    assert not list(project.root.glob(".git/objects/**/tmp_*"))
    assert_repository_is_intact(project)


def test_exit_waits_for_a_prune_that_is_still_deleting(project):
    project.write_spec(build_spec())
    objects_directory = project.root / ".git/objects"
    with project.open_zoo() as zoo:
        zoo.sync(zoo.start("flow", run="r1").run)
        oid = project.run_git("rev-parse", "zoo/r1/ledger")
        # The deletions of a slow prune, in its order.
        next(objects_directory.glob("00/tmp_*")).unlink()
        remaining_paths = [objects_directory / oid[:2] / oid[2:], *objects_directory.glob("tmp_*")]
        timer = threading.Timer(0.3, lambda: [path.unlink(missing_ok=True) for path in remaining_paths])
        timer.start()
    timer.join()
    assert_repository_is_intact(project)


def assert_ledger_reaches_its_objects(project):
    named_oids = set(re.findall(r"\b[0-9a-f]{40}\b", msgspec.json.encode(project.read_state().events).decode()))
    reachable_oids = project.run_git("rev-list", "--objects", "--no-object-names", "zoo/r1/ledger").split()
    assert named_oids - set(reachable_oids) == set()


def test_base_is_reachable_from_ledger_before_any_output_is_published(project):
    project.run_spec({"stages": {"fail": {"run": "false"}}})
    assert_ledger_reaches_its_objects(project)


def test_objects_of_base_updates_and_deliveries_are_reachable_from_ledger(project):
    project.run_spec(CODE_SPEC)
    project.commit_files({"edit.txt": "An edit of the result.\n"}, branch="zoo/r1/result")
    project.commit_files({"other.txt": "A change on the base branch.\n"})
    project.send_command("update")
    project.send_command("reject", text="Again.")
    project.run_git("merge", "-q", "--squash", "zoo/r1/result")
    project.run_git("commit", "-q", "-m", "Take the result")
    assert project.sync_run().delivery.state == "merged"
    assert_ledger_reaches_its_objects(project)


@pytest.mark.parametrize("per_item", [False, True])
def test_gated_foreach_leaves_no_unreachable_objects(project, per_item):
    items = list(range(12))
    stages = {
        "plan": {"run": "echo plan >docs/plan.txt", "outputs": ["plan"]},
        "write": {"foreach": items, "run": 'echo "$ZOO_ITEM" >"$ZOO_OUTPUT_PART/text"', "gate": "review"},
        "check": {"foreach": items, "run": 'test -s "$ZOO_INPUT_PART/text"', "inputs": ["part"]},
    }
    stages["write"] |= {"inputs": ["plan"], "outputs": ["part"]}
    artifacts = {"plan": "docs/plan.txt", "part": "book/parts/{{ key }}/"}
    project.run_spec({"artifacts": artifacts, "gates": {"review": {"per_item": per_item}}, "stages": stages})
    assert project.send_command("approve", "write", all_items=per_item).status == "completed"
    assert list_unreachable_objects(project) == []


def test_trees_beyond_the_memory_limit_are_written_to_disk(project, monkeypatch):
    monkeypatch.setattr(object_cache, "MAX_DEFERRED_TREE_BYTES", 0, raising=False)
    assert project.run_spec(build_spec()).status == "completed"
    assert_repository_is_intact(project)
