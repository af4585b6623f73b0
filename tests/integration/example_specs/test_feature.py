"""Tests the feature example spec with a real test command that fails and passes."""

import pytest

from tests.support.project import get_task_statuses
from tests.support.sandboxes import requires_strict_sandbox

pytestmark = requires_strict_sandbox
PARAMS = {"request": "Add double()", "test_command": "python3 -S check.py && touch coverage.out"}
CHECK_SCRIPT = "import calc\nassert calc.double(3) == 6, f'double(3) is {calc.double(3)}'\n"
FAILING_FILES = {"calc.py": "def double(x):\n    return x * x\n", "check.py": CHECK_SCRIPT}
FIXED_FILES = {"calc.py": "def double(x):\n    return x + x\n"}


@pytest.fixture
def run_at_plan_gate(project, fake_model):
    fake_model.set_artifact_contents(plan="# Plan\n")
    assert get_task_statuses(project.run_spec(name="feature", params=PARAMS))["plan"] == "waiting"
    assert len(fake_model.requests) == 1


def list_changed_paths(project, branch):
    return project.run_git("diff", "--name-only", f"zoo/r1/main...{branch}").split()


def test_failing_tests_rerun_implementation_before_review(project, fake_model, run_at_plan_gate):
    project.commit_files({"plans/r1.md": "# Plan\n\nUse addition.\n"}, branch="zoo/r1/gate/plan")
    fake_model.set_artifact_contents(code=[FAILING_FILES, FIXED_FILES])
    assert get_task_statuses(project.send_command("approve"))["review"] == "waiting"
    first_prompt, second_prompt = fake_model.get_prompts("code")
    assert "Use addition." in first_prompt
    assert "double(3) is 9" in second_prompt
    assert list_changed_paths(project, "zoo/r1/gate/review") == ["calc.py", "check.py"]
    assert project.read_file("calc.py") is None
    assert project.send_command("approve").status == "completed"
    assert project.read_file("calc.py") == FIXED_FILES["calc.py"]
    assert project.verify_run() == []


def test_code_reworked_after_rejection_is_retested_before_review(project, fake_model, run_at_plan_gate):
    fake_model.set_artifact_contents(
        code=[FAILING_FILES | FIXED_FILES, FAILING_FILES, {"calc.py": "def double(x):\n    return 2 * x\n"}]
    )
    project.send_command("approve")
    state = project.send_command("reject", text="Multiply instead.")
    assert "Multiply instead." in fake_model.get_prompts("code")[1]
    assert (get_task_statuses(state)["review"], state.tasks["build.test"].round) == ("waiting", 3)
    assert "2 * x" in project.read_file("calc.py", "zoo/r1/gate/review")


def test_run_fails_without_review_after_four_failed_test_passes(project, fake_model, run_at_plan_gate):
    fake_model.set_artifact_contents(code=FAILING_FILES)
    state = project.send_command("approve")
    assert (state.status, state.tasks["build.implement"].round) == ("failed", 4)
    assert get_task_statuses(state)["review"] == "skipped"
    assert project.read_file("calc.py") is None


def test_rejecting_or_denying_plan_writes_no_code(project, fake_model, run_at_plan_gate):
    project.send_command("reject", text="Name the file.")
    assert "Name the file." in fake_model.get_prompts("plan")[1]
    assert project.send_command("deny").status == "failed"
    assert fake_model.get_prompts("code") == []


def test_github_plan_and_code_have_separate_pull_requests_and_only_code_is_delivered(project, fake_model, fake_github):
    fake_model.set_artifact_contents(plan="# Plan\n", code=FAILING_FILES | FIXED_FILES)
    project.run_spec(name="feature", params=PARAMS, github=True)
    fake_github.alice.merge(fake_github.get_pull("zoo/r1/gate/plan"))
    project.sync_run()
    pull = fake_github.get_pull("zoo/r1/gate/review")
    expected_fragments = [
        "An AI agent wrote this in the step “Implement the change”",
        "> Done.",
        "“Run the tests” passed.",
        "[`calc.py`]",
        "[`check.py`]",
        "/plans/r1.md) (approved)",
    ]
    assert all(fragment in pull.body for fragment in expected_fragments)
    assert "README.md" not in pull.body
    fake_github.alice.request_changes(
        pull, "", [{"path": "calc.py", "line": 2, "body": "```suggestion\n    return 2 * x\n```"}]
    )
    project.sync_run()
    assert ("2 * x" in fake_github.read_file(pull.head, "calc.py"), len(fake_model.get_prompts("code"))) == (True, 1)
    assert "Changed since the last round: `calc.py`." in pull.body and "passed, before the changes" in pull.body
    fake_github.alice.merge(pull, "squash")
    assert project.sync_run().status == "completed"
    *_, delivery_pull = fake_github.pulls
    assert len(fake_github.pulls) == 3
    delivered_paths = fake_github.repository.run_git("diff", "--name-only", f"main...{delivery_pull.branch}").split()
    assert delivered_paths == ["calc.py", "check.py"]


def test_install_command_runs_once_for_implementation_and_tests(project, fake_model, canary_server):
    project.commit_files({".gitignore": "vendor/\n"})
    url = f"http://127.0.0.1:{canary_server.port}"
    install_command = f'mkdir vendor; python3 -c \'import urllib.request as u; u.urlretrieve("{url}", "vendor/a")\''
    params = PARAMS | {"install_command": install_command, "test_command": "grep canary vendor/a"}
    fake_model.set_artifact_contents(plan="# Plan\n", code=FIXED_FILES)
    project.run_spec(name="feature", params=params)
    assert get_task_statuses(project.send_command("approve"))["review"] == "waiting"
    assert (len(canary_server.requests), list_changed_paths(project, "zoo/r1/gate/review")) == (1, ["calc.py"])
