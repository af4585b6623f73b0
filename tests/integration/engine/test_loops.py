"""Tests loops with a maximum iteration count."""

import pytest

from tests.support.project import get_task_statuses


def build_score_spec(loop):
    command = 'echo "{\\"score\\": $ZOO_ROUND}" > score.json; cp "$ZOO_REVIEW_NOTES" "$HOME/notes"'
    return {"artifacts": {"score": "score.json"}, "stages": {"try": {"run": command, "outputs": "score", "loop": loop}}}


def test_loop_stops_when_condition_first_holds(forge_project):
    state = forge_project.run_spec(build_score_spec({"until": "artifacts.score.score >= 2", "max": 5}))
    assert (state.status, state.tasks["try"].round) == ("completed", 2)
    assert '{"score": 1}' in (forge_project.home / "notes").read_text()


@pytest.mark.parametrize(
    ("on_max", "expected_status", "expected_content"),
    [("fail", "failed", None), ("continue", "completed", '{"score": 3}\n')],
)
def test_loop_stops_at_max_iterations(project, on_max, expected_status, expected_content):
    state = project.run_spec(build_score_spec({"until": "artifacts.score.score > 9", "max": 3, "on_max": on_max}))
    content = project.read_file("score.json")
    assert (state.status, state.tasks["try"].round, content) == (expected_status, 3, expected_content)


def test_failing_command_passes_its_output_to_loop_target(forge_project):
    write_command = 'grep -q "expected 42" "$ZOO_REVIEW_NOTES" && echo 42 > code.txt || echo 41 > code.txt'
    test_command = 'grep -q 42 code.txt || { echo "expected 42"; exit 1; }'
    stages = {
        "write": {"run": write_command, "outputs": "code"},
        "test": {"run": test_command, "inputs": "code", "loop": {"to": "write", "max": 3}},
        "ship": {"run": 'cat code.txt >> "$HOME/trace"', "inputs": "code", "depends_on": "test"},
    }
    state = forge_project.run_spec({"artifacts": {"code": "code.txt"}, "stages": stages})
    assert (state.status, state.tasks["test"].round, forge_project.trace) == ("completed", 2, ["42"])


def test_iteration_without_changes_counts_toward_max(project):
    stages = {
        "write": {"run": "true"},
        "test": {"run": "false", "depends_on": "write", "loop": {"to": "write", "max": 2}},
    }
    state = project.run_spec({"stages": stages})
    assert (get_task_statuses(state), state.tasks["write"].round) == ({"write": "done", "test": "failed"}, 2)


def test_each_item_loops_independently(project):
    stages = {"try": {"foreach": "[1, 3]", "run": 'test "$ZOO_ROUND" = "$ZOO_ITEM"', "loop": {"max": 3}}}
    state = project.run_spec({"stages": stages})
    assert (state.status, state.tasks["try/1"].round, state.tasks["try/3"].round) == ("completed", 1, 3)
