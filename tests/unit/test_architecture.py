"""Tests the rules of docs/architecture.md that the import contracts cannot express."""

import ast
import re
from pathlib import Path

import pytest

PACKAGE_ROOT = Path(__file__).parents[2] / "gitflow_zoo"
STATE_VARIABLE_PATTERN = r"(?:\w+\.)*(?:state|task|review|task_graph)\."
MUTATING_METHODS = {
    *("add", "append", "clear", "discard", "extend", "pop", "remove", "setdefault", "update"),
    *("add_task", "reopen_parent_and_list_dependents", "invalidate_tasks", "remove_task", "set_status"),
}


def find_state_mutations(source):
    """Return each expression in `source` that assigns to, deletes from or mutates a part of a run's state."""
    targets = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            targets.append(ast.unparse(node))
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in MUTATING_METHODS:
            targets.append(ast.unparse(node.func))
    return [target for target in targets if re.match(STATE_VARIABLE_PATTERN, target)]


def read_sources():
    paths = sorted(PACKAGE_ROOT.rglob("*.py"))
    return {path.relative_to(PACKAGE_ROOT).as_posix(): path.read_text() for path in paths}


@pytest.mark.parametrize(
    "statement",
    ["state.budget = 1", "del self.context.state.gates[name]", "state.dirty_gates.pop(name)", "task.round += 1"],
)
def test_state_mutation_is_detected(statement):
    assert len(find_state_mutations(statement)) == 1


def test_only_reducers_change_state():
    mutations_by_path = {path: find_state_mutations(source) for path, source in read_sources().items()}
    mutating_paths = {path for path, mutations in mutations_by_path.items() if mutations}
    assert "core/reducers/task_events.py" in mutating_paths
    assert {path for path in mutating_paths if not path.startswith(("core/reducers/", "core/state/"))} == set()


def test_only_automation_and_scaffold_use_internals_of_zoo():
    pattern = r"\bzoo\.(?:store|run_repository|_\w+)\b"
    packages = {path.partition("/")[0] for path, source in read_sources().items() if re.search(pattern, source)}
    assert packages == {"automation", "scaffold"}
