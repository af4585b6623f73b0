"""Tests stages with `allow_failure`."""

import pytest

from tests.support.project import get_task_statuses

WRITE_SCRIPT = """
echo "$ZOO_KEY" >>"$HOME/trace"
[ "$ZOO_KEY" != b ] || test -e "$HOME/fixed"
echo "$ZOO_KEY" >"$ZOO_OUTPUT_PART"
"""


def build_item_spec(gate=None, **stage_overrides):
    """Return a spec in which `write/b` fails until `$HOME/fixed` exists, and `bind` joins the parts."""
    write = {"foreach": ["a", "b"], "run": WRITE_SCRIPT, "outputs": ["part"], "allow_failure": True} | stage_overrides
    return {
        "artifacts": {"part": "parts/{{ key }}", "book": "book"},
        "gates": {"review": gate or {}},
        "stages": {
            "write": write | ({} if gate is None else {"gate": "review"}),
            "check": {"foreach": ["a", "b"], "inputs": ["part"], "run": "true"},
            "bind": {"inputs": ["part"], "outputs": ["book"], "run": "cat $ZOO_INPUT_PART >book"},
        },
    }


def test_failed_item_is_left_out_until_rerun(project):
    state = project.run_spec(build_item_spec(retries=1, backoff="0s"))
    assert (state.status, project.read_file("book"), sorted(project.trace)) == ("completed", "a\n", ["a", "b", "b"])
    assert [state.tasks[task_id].status for task_id in ("write", "write/b", "check/b")] == ["done", "failed", "skipped"]
    tasks = project.get_status_report()["tasks"]
    assert [task_id for task_id in tasks if tasks[task_id]["failure_allowed"]] == ["write/b"]
    output = project.run_cli("status", "r1").stdout
    assert "write/b failed, which is allowed" in output and "rerun r1 write/b" in output
    assert output.count("git merge") == 1
    (project.home / "fixed").touch()
    state = project.send_command("rerun", "write")
    assert (set(get_task_statuses(state).values()), project.trace[3:]) == ({"done"}, ["b"])
    assert (project.read_file("book", "zoo/r1/result"), project.verify_run()) == ("a\nb\n", [])


def test_reader_gets_previous_version_after_failure(project):
    stages = {
        "draft": {"outputs": ["text"], "run": "echo draft >text"},
        "polish": {"inputs": ["text"], "outputs": ["text"], "run": "echo bad >text; false", "allow_failure": True},
        "read": {"inputs": ["text"], "run": 'cat text >>"$HOME/trace"'},
        "after": {"depends_on": ["polish"], "inputs": [], "run": "true"},
    }
    state = project.run_spec({"artifacts": {"text": "text"}, "stages": stages})
    assert (state.status, project.trace, project.read_file("text")) == ("completed", ["draft"], "draft\n")
    assert (state.tasks["after"].status, state.tasks["after"].reason) == ("skipped", "polish failed")


@pytest.mark.parametrize("gate", [None, {"per_item": True}, {"group_by": "key | upper"}])
def test_failed_rework_withdraws_earlier_outputs(project, gate):
    (project.home / "fixed").touch()
    project.run_spec(build_item_spec(gate))
    (project.home / "fixed").unlink()
    state = project.send_command("rerun" if gate is None else "reject", "write/b", "Again.")
    state = state if gate is None else project.send_command("approve")
    assert (state.status, state.gates) == ("completed", {})
    assert (project.read_file("parts/b", "zoo/r1/result"), project.read_file("book")) == (None, "a\n")


def test_denial_still_fails_run(project):
    project.run_spec(build_item_spec({}))
    state = project.send_command("deny")
    assert (state.status, state.tasks["bind"].status) == ("failed", "skipped")
    assert state.tasks["write"].reason.startswith("1 of 2 items failed (write/a: denied")


def test_failure_is_kept_when_task_is_evaluated_again(project):
    project.run_spec(build_item_spec())
    assert project.send_command("rerun", "bind", spec="flow").status == "completed"
    project.write_spec(build_item_spec(allow_failure=False))
    assert project.send_command("rerun", "bind", spec="flow").status == "failed"
    assert sorted(project.trace) == ["a", "b"]


def test_invalid_list_is_allowed_failure_of_stage(project):
    state = project.run_spec({"stages": {"each": {"foreach": "run.id", "run": "true", "allow_failure": True}}})
    assert (state.status, state.tasks["each"].has_allowed_failure) == ("completed", True)


@pytest.mark.parametrize(("cleanup", "expected_status"), [("true", "completed"), ("false", "failed")])
def test_on_failure_stage_still_runs(project, cleanup, expected_status):
    spec = build_item_spec(on_failure="undo")
    spec["stages"]["undo"] = {"run": f'echo undo >>"$HOME/trace"; {cleanup}'}
    assert (project.run_spec(spec).status, project.trace[2:]) == (expected_status, ["undo"])


def test_once_stage_is_repeated_only_by_rerun_that_names_it(project):
    send = {"inputs": ["text"], "once": True, "allow_failure": True, "run": 'echo send >>"$HOME/trace"; false'}
    stages = {"draft": {"outputs": ["text"], "run": 'echo "$ZOO_ROUND" >text'}, "send": send}
    project.run_spec({"artifacts": {"text": "text"}, "stages": stages})
    assert (project.send_command("rerun", "draft").status, project.trace) == ("completed", ["send"])
    assert (project.send_command("rerun", "send").status, project.trace) == ("completed", ["send", "send"])


def test_gate_shows_that_earlier_passing_check_has_exhausted_its_loop(github_project, fake_github):
    test = {"depends_on": ["fix"], "run": "grep -qx 1 code", "loop": {"to": "fix", "max": 2}, "allow_failure": True}
    stages = {
        "fix": {"outputs": ["code"], "run": 'echo "$ZOO_ROUND" >code'},
        "test": test,
        "review": {"depends_on": ["test"], "inputs": ["code"], "gate": "review"},
    }
    github_project.run_spec({"artifacts": {"code": "code"}, "gates": {"review": {}}, "stages": stages})
    github_project.send_command("reject", text="Again.")
    body = fake_github.get_pull("zoo/r1/gate/review").body
    assert "did not succeed in 2 passes" in body and "did not pass" in body
    assert github_project.send_command("approve").status == "completed"
    assert github_project.read_file("code") == "3\n"


def test_gate_does_not_claim_that_failed_check_passed(github_project, fake_github):
    stages = {
        "fix": {"outputs": ["code"], "run": 'echo "$ZOO_ROUND" >code'},
        "test": {"depends_on": ["fix"], "run": "grep -qx 1 code", "allow_failure": True},
        "review": {"depends_on": ["test"], "inputs": ["code"], "gate": "review"},
    }
    github_project.run_spec({"artifacts": {"code": "code"}, "gates": {"review": {}}, "stages": stages})
    github_project.send_command("reject", text="Again.")
    assert "did not pass" in fake_github.get_pull("zoo/r1/gate/review").body


def test_failure_is_shown_in_issue_and_pull_requests(github_project, fake_github):
    github_project.run_spec(build_item_spec({}))
    assert "**1 task failed**" in fake_github.get_pull("zoo/r1/gate/write").body
    github_project.send_command("approve")
    assert "`write/b`: " in fake_github.get_pull("zoo/r1/result").body
    assert "`/zoo rerun write/b`" in fake_github.issues[0].body


def test_pull_request_omits_failure_of_another_group(github_project, fake_github):
    (review,) = github_project.run_spec(build_item_spec({"group_by": "key"})).gates.values()
    assert review.gate == "write/a" and "write/b" not in fake_github.get_pull(review.branch).body
