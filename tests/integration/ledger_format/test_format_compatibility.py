"""Tests that runs stored in earlier ledger formats remain usable, and that newer formats are refused."""

import json
from pathlib import Path
from typing import get_args

import pytest

from gitflow_zoo.core import events as ev
from gitflow_zoo.engine.input_resolver import InputResolver
from gitflow_zoo.engine.tasks.evaluator import TaskEvaluator
from gitflow_zoo.errors import Refused
from gitflow_zoo.views.status_json import build_status_json

SNAPSHOT_PATHS = sorted(Path(__file__).parent.glob("format-*.fast-export"))
LEDGER_BRANCH = "zoo/local/ledger"


def read_state_without_fetch(project, run_id):
    with project.open_zoo() as zoo:
        return zoo.read(run_id, fetch=False)


def matches_expected(actual, expected):
    """Return True if `actual` matches `expected`, ignoring extra keys, which later versions may add."""
    if isinstance(expected, dict):
        return all(key in actual and matches_expected(actual[key], value) for key, value in expected.items())
    return actual == expected


@pytest.mark.parametrize("snapshot_path", SNAPSHOT_PATHS, ids=lambda path: path.stem)
def test_stored_run_keeps_status_passes_verify_and_completes(snapshot_clone_factory, snapshot_path):
    project = snapshot_clone_factory(snapshot_path)
    for run_id, expected in json.loads(snapshot_path.with_suffix(".json").read_text()).items():
        status_report = build_status_json(read_state_without_fetch(project, run_id))
        assert matches_expected(json.loads(json.dumps(status_report, default=str)), expected)
    assert project.verify_run("local") == []
    rounds_before = {task.id: task.round for task in read_state_without_fetch(project, "local").tasks}
    state = project.send_command("approve", run="local")
    assert state.status == "completed"
    assert {task.id: task.round for task in state.tasks} == rounds_before
    assert project.read_file("book.txt", "zoo/local/main") == "An edited book.\n"


@pytest.mark.parametrize("snapshot_path", SNAPSHOT_PATHS, ids=lambda path: path.stem)
def test_stored_fingerprints_are_reproduced_so_no_task_is_redone(snapshot_clone_factory, snapshot_path):
    with snapshot_clone_factory(snapshot_path).open_zoo() as zoo:
        context = zoo.run_repository.find_run("local", fetch=False)
        evaluator = TaskEvaluator(context, InputResolver(context))
        tasks = [task for task in context.state.tasks if task.result == "outputs"]
        events = [evaluator.evaluate_task(task) for task in tasks]
    assert {"outline", "parts/a", "book", "looped", "send", "cover"} <= {task.id for task in tasks}
    assert events == [ev.TaskResultReused(task=task.id) for task in tasks]


def test_snapshot_contains_every_event_type(snapshot_clone_factory):
    project = snapshot_clone_factory()
    states = [
        read_state_without_fetch(project, run_id)
        for run_id in ("local", "delivered", "superseded", "reusing", "asking", "shared")
    ]
    stored_event_types = {type(event) for state in states for event in state.events}
    assert stored_event_types == set(get_args(ev.AnyEvent))


def test_stored_transcripts_can_be_read(snapshot_clone_factory):
    with snapshot_clone_factory().open_zoo() as zoo:
        transcripts = zoo.read_transcripts("asking", "write")
    assert [(transcript.status, transcript.usage.calls) for transcript in transcripts] == [("paused", 1), ("ok", 1)]


def test_next_format_reads_released_batches_and_appends_its_own(snapshot_clone_factory, monkeypatch):
    project = snapshot_clone_factory()
    stored_format, next_format = ev.LEDGER_FORMAT_VERSION, ev.LEDGER_FORMAT_VERSION + 1
    monkeypatch.setattr(ev, "LEDGER_FORMAT_VERSION", next_format)
    assert project.send_command("approve", run="local").status == "completed"
    log_format = "--format=%(trailers:key=Zoo-Format,valueonly)"
    batch_formats = project.run_git("log", "--first-parent", log_format, LEDGER_BRANCH).split()
    assert (batch_formats[0], batch_formats[-1]) == (str(next_format), str(stored_format))
    assert project.verify_run("local") == []


def test_newer_format_is_refused_and_not_modified(snapshot_clone_factory):
    project = snapshot_clone_factory()
    message = f"later\n\n{{}}\n\nZoo-Format: {ev.LEDGER_FORMAT_VERSION + 1}\n"
    remote_ledger = f"origin/{LEDGER_BRANCH}"
    ledger_tree = f"{remote_ledger}^{{tree}}"
    newer_format_commit = project.run_git("commit-tree", "-p", remote_ledger, "-m", message, ledger_tree)
    project.run_git("branch", LEDGER_BRANCH, newer_format_commit)
    for operation in (project.read_state, project.sync_run, project.verify_run):
        with pytest.raises(Refused, match=f"format {ev.LEDGER_FORMAT_VERSION + 1}.*Upgrade zoo"):
            operation("local")
    assert project.run_git("rev-parse", LEDGER_BRANCH) == newer_format_commit
