"""Tests the progress output for terminals and for GitHub Actions logs."""

import pytest

from gitflow_zoo.cli.progress import ActionsProgressPrinter, ProgressPrinter
from gitflow_zoo.core import events as ev
from tests.support.rendered_markdown import INJECTION_PAYLOAD
from tests.support.run_state_builder import CHAPTERS_SPEC, RunStateBuilder


@pytest.fixture
def event_emitter_factory(tmp_path):
    """A factory of functions that apply a task event to a run and pass it to `printer`."""

    def create_event_emitter(printer, items="ab"):
        builder = RunStateBuilder(tmp_path, CHAPTERS_SPEC).expand_stage("draft", items)

        def emit_event(event_type, item, **fields):
            event = event_type(task=f"draft/{item}", **(fields or {"round": 1}))
            printer.event(builder.apply_events(event).state, event)

        return emit_event

    return create_event_emitter


def extract_workflow_commands(log):
    """Return the workflow commands in `log` that the GitHub Actions runner would execute."""
    commands, resume_token = [], None
    for line in log.splitlines():
        if resume_token:
            resume_token = None if line == f"::{resume_token}::" else resume_token
        elif line.startswith("::stop-commands::"):
            resume_token = line.rpartition(":")[2]
        elif line.strip().startswith("::") or "##[" in line:
            commands.append(line)
    assert resume_token is None
    return commands


def test_single_task_streams_output_and_parallel_tasks_print_complete_prefixed_lines(event_emitter_factory, capsys):
    emit_event = event_emitter_factory(printer := ProgressPrinter())
    emit_event(ev.TaskStarted, "a")
    printer.output("draft/a", "Once \x1b[2J")
    printer.output("draft/a", "upon")
    assert capsys.readouterr().err == "▸ draft/a started\n  │ Once upon"
    emit_event(ev.TaskStarted, "b")
    for task, text in (("a", "one"), ("b", "two\r"), ("b", "\nthr"), ("a", " more\n"), ("b", "ee")):
        printer.output(f"draft/{task}", text)
    emit_event(ev.TaskFinished, "b")
    assert capsys.readouterr().err.split("\n")[:5] == [
        "",
        "▸ draft/b started",
        "  draft/b │ two",
        "  draft/a │ one more",
        "  draft/b │ three",
    ]


def test_large_fan_out_prints_task_count_and_each_failure(event_emitter_factory, capsys):
    items = [str(number) for number in range(500)]
    emit_event = event_emitter_factory(ProgressPrinter(), items)
    for item in items[1:]:
        emit_event(ev.TaskStarted, item)
        emit_event(ev.TaskFinished, item)
    emit_event(ev.TaskFailed, "0", reason="broke")
    assert capsys.readouterr().err == "▸ 0 of 500 tasks finished\n✗ draft/0 failed: broke\n"


def test_actions_log_has_one_group_per_task_and_no_injected_commands(event_emitter_factory, capsys, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    emit_event = event_emitter_factory(printer := ActionsProgressPrinter())
    emit_event(ev.TaskStarted, "a")
    printer.output("draft/a", "::add-mask::x\nfirst ")
    emit_event(ev.TaskStarted, "b")
    printer.output("draft/b", INJECTION_PAYLOAD)
    printer.output("draft/a", "half")
    printer.notice(INJECTION_PAYLOAD)
    emit_event(ev.TaskFailed, "b", reason=INJECTION_PAYLOAD)
    printer.close()
    log = capsys.readouterr().err
    commands = extract_workflow_commands(log)
    assert commands == ["::group::draft/a", "::endgroup::", "::group::draft/b", "::endgroup::"]
    assert "\nfirst half\n" in log
    assert "draft/b failed" in log
