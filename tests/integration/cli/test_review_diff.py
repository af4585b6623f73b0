"""Tests which changes `zoo diff` shows at a gate."""

import pytest

from tests.support.gated_specs import DELETION_SPEC, build_per_item_gate_spec

DELETION_LINE = "-obsolete"


@pytest.fixture
def deletion_project(project):
    project.commit_files({"old.txt": "obsolete\n"})
    project.run_spec(DELETION_SPEC)
    return project


def read_diff_lines(project, *arguments):
    return project.run_cli("diff", "r1", *arguments).stdout.splitlines()


@pytest.mark.parametrize("commands", [["rerun"], ["deny", "rerun"], ["reject", "deny", "rerun"]], ids=" ".join)
def test_diff_includes_unreviewed_and_denied_rounds(deletion_project, commands):
    for command in commands:
        deletion_project.send_command(command, "write")
    assert DELETION_LINE in read_diff_lines(deletion_project)


@pytest.mark.parametrize("decision", ["reject", "approve"])
def test_diff_starts_at_last_reviewed_round_unless_full(deletion_project, decision):
    for command in decision, "rerun", "rerun":
        deletion_project.send_command(command, "write")
    diff_lines = read_diff_lines(deletion_project)
    assert "-round 1" in diff_lines and DELETION_LINE not in diff_lines
    assert DELETION_LINE in read_diff_lines(deletion_project, "--full")
    assert "zoo diff r1 write --full" in deletion_project.run_cli("status", "r1").stdout


def test_diff_includes_unreviewed_item_after_rejection_of_another(project):
    project.run_spec(build_per_item_gate_spec(2))
    project.send_command("reject", "draft/0")
    assert "+++ b/drafts/1.md" in read_diff_lines(project)


def test_diff_includes_revert_of_accepted_work(project):
    stages = {
        "add": {"run": "echo check > guard.txt", "outputs": ["code"]},
        "remove": {"run": "rm guard.txt", "depends_on": ["add"], "outputs": ["code"], "gate": "review"},
    }
    project.run_spec({"artifacts": {"code": "./"}, "gates": {"review": {}}, "stages": stages})
    assert "-check" in read_diff_lines(project)
