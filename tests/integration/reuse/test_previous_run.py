"""Tests of the template variable `previous_run`."""

import pytest

from tests.support.pages_project import build_pages_spec

PROMPT = (
    "{% if previous_run is none %}first{% else %}{{ previous_run.id }} {{ previous_run.artifacts.note }}{% endif %}"
)
CATALOG = "agents: {copy: {sandbox: process, command: 'echo $ZOO_RUN >note.txt; cat >$HOME/prompt'}}"


def build_note_spec(prompt=PROMPT):
    return {
        "artifacts": {"note": {"path": "note.txt", "deliver": False}},
        "roles": {"writer": {"kind": "agent", "capabilities": ["file_read", "file_write"]}},
        "gates": {"review": {}},
        "stages": {"write": {"role": "writer", "prompt": prompt, "outputs": ["note"], "gate": "review"}},
    }


def read_task_prompt(pages):
    return (pages.home / "prompt").read_text().partition("# Task\n")[2].partition("\n")[0]


def test_previous_run_is_last_completed_one_and_survives_gc(any_pages):
    any_pages.write_files({"zoo.yml": CATALOG})
    any_pages.start_run(build_note_spec())
    assert read_task_prompt(any_pages) == "first"
    any_pages.edit_gate({"note.txt": "edited\n"}, "write")
    any_pages.decide()
    any_pages.start_run()
    any_pages.decide("deny")
    with any_pages.open_zoo() as zoo:
        assert "zoo/r1/ledger" in zoo.gc(older_than=0)
    any_pages.start_run()
    assert read_task_prompt(any_pages) == "r1 edited"
    any_pages.start_run()
    any_pages.decide()
    any_pages.send_command("reject", text="Again.", run="r3")
    assert read_task_prompt(any_pages) == "r1 edited"


def test_run_from_before_spec_read_previous_run_counts_but_experiment_does_not(pages):
    pages.write_files({"zoo.yml": CATALOG, "fixtures/note.txt": "fixture\n"})
    pages.start_run(build_note_spec("Write."))
    pages.decide()
    pages.run_cli("run", "flow", "--id", "a-trial", "--fixtures", "fixtures")
    pages.send_command("approve", run="a-trial")
    pages.start_run(build_note_spec())
    assert read_task_prompt(pages) == "r1 r1"


def test_collection_is_list(pages):
    count = {
        "run": 'echo count >>"$HOME/trace"',
        "when": "previous_run is not none and previous_run.artifacts.page | length == 2",
    }
    for _ in range(2):
        pages.start_run(build_pages_spec(render={"gate": None}, stages={"count": count}))
    assert pages.trace == ["count"]


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("previous_run.artifacts.nota", "did you mean 'note'"),
        ("previous_run.artifacts['nota'] | trim", "did you mean 'note'"),
        ("previous_run.artifacts", "write previous_run.artifacts.NAME"),
        ("previous_run.date", "unknown previous_run field 'date'"),
    ],
)
def test_check_reports_unknown_member(project, expression, message):
    project.write_spec(build_note_spec(f"{{{{ {expression} }}}}"))
    assert message in project.run_cli("check", "flow", expected_exit_code=2).stderr
