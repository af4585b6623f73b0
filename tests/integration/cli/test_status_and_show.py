"""Tests for how `zoo status`, `show` and `diff` report abandoned runs, long output, denied drafts and gate edits."""

import json
import signal

import pytest

from tests.support.gated_specs import LETTER_SPEC
from tests.support.hosted_project import HostedProject
from tests.support.project import wait_until

BLOCKING_SPEC = """
stages:
  wait: {run: 'echo started >> "$HOME/trace"; until [ -e "$HOME/go" ]; do sleep 0.05; done', idempotent: true}
"""
ITEMS_SPEC = """
artifacts: {page: "pages/{{ item }}.md"}
gates: {review: {per_item: true, on_deny: skip}}
stages:
  write: {foreach: "['a', 'b']", run: echo "text $ZOO_ITEM" > "$ZOO_OUTPUT_PAGE", outputs: [page], gate: review}
"""


def start_blocking_run(project, *options):
    project.write_spec(BLOCKING_SPEC)
    process = project.spawn_cli("run", "flow", "--id", "r1", *options)
    wait_until(lambda: project.trace and project.read_state().tasks["wait"].status == "running")
    return process


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGHUP, signal.SIGINT])
def test_status_says_stopped_once_the_engine_has_exited(project, signal_number):
    with start_blocking_run(project) as process:
        assert project.get_status_report()["stopped"] is None
        process.send_signal(signal_number)
    output = project.run_cli("status", "r1").stdout
    assert "stopped" in output.splitlines()[0] and "sync r1" in output and "running" not in output
    assert "No process" in project.get_status_report()["stopped"]["reason"]
    (project.home / "go").touch()
    assert (project.sync_run().status, project.get_status_report()["stopped"]) == ("completed", None)


def test_other_clone_reports_a_hosted_run_as_stopped_only_after_its_lease_expires(tmp_path, fake_github):
    project = HostedProject(tmp_path, fake_github, engine_login="alice")
    with start_blocking_run(project, "--github") as process:
        process.kill()
    clone = project.create_clone(source=fake_github.path)
    assert (project.read_state().is_abandoned, clone.read_state().is_abandoned) == (True, False)
    clone.clock.advance(hours=2)
    assert clone.read_state().is_abandoned


@pytest.mark.parametrize(("line_count", "is_truncated"), [(20, False), (300, True), (3000, True)])
def test_status_marks_truncated_output_and_names_the_command_that_prints_it(project, line_count, is_truncated):
    project.run_spec({"stages": {"test": {"run": f"seq -f 'line %g' {line_count}; exit 1"}}})
    output = project.run_cli("status", "r1").stdout
    assert ("[earlier output omitted]" in output, "transcript r1 test" in output) == (is_truncated, is_truncated)
    assert "line 1\n" in project.run_cli("transcript", "r1", "test").stdout


def test_status_counts_the_omitted_lines_of_a_long_prompt(project):
    stage = {"role": "author", "prompt": "Line.\n" * 32, "outputs": ["memo"]}
    project.run_spec({"artifacts": {"memo": "memo.md"}, "roles": {"author": "human"}, "stages": {"write": stage}})
    assert "[2 more lines]" in project.run_cli("status", "r1").stdout


def test_denied_draft_is_shown_and_marked_but_not_exported(project):
    project.run_spec(LETTER_SPEC)
    project.send_command("deny")
    result = project.run_cli("show", "r1", "letter")
    assert (result.stdout, result.stderr) == ("Dear Sir\n", "This draft of letter.txt was denied.\n")
    assert project.get_status_report()["artifacts"]["letter"]["denied_paths"] == ["letter.txt"]
    assert "letter  denied  letter.txt" in project.run_cli("status", "r1").stdout
    with project.open_zoo() as zoo:
        assert "+Dear Sir" in zoo.diff("r1", "write")
        assert zoo.export("r1", project.home / "out") == []


def test_skipped_denied_item_stays_out_of_the_accepted_artifact(project):
    project.run_spec(ITEMS_SPEC)
    project.send_command("deny", "write/a")
    project.send_command("approve", "write/b")
    assert project.run_cli("show", "r1", "page").stdout == "text b\n"
    assert json.loads(project.run_cli("status", "r1", "--json").stdout)["artifacts"]["page"]["status"] == "approved"
    with project.open_zoo() as zoo:
        assert "+text a" in zoo.diff("r1", "write/a")


def test_diff_includes_other_files_that_an_approval_would_merge(project):
    project.run_spec(LETTER_SPEC)
    project.commit_files({"deploy.sh": "echo unseen\n"}, branch="zoo/r1/gate/write")
    with project.open_zoo() as zoo:
        diff_before_sync = zoo.diff("r1")
        zoo.sync("r1")
        assert "+Dear Sir" in diff_before_sync and "+echo unseen" in diff_before_sync
        assert zoo.diff("r1") == diff_before_sync
    project.send_command("approve")
    assert project.read_file("deploy.sh") == "echo unseen\n"


def test_status_suggests_sync_for_an_unrecorded_gate_merge(project):
    project.run_spec(LETTER_SPEC)
    project.merge_gate_branch("zoo/r1/gate/write")
    output = project.run_cli("status", "r1").stdout
    assert "write (round 1) was merged" in output and "zoo sync r1" in output and "needs a decision" not in output
