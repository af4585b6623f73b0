"""Tests `.ci/try-on-github` with act as the Actions runner. The tests send the events that GitHub would send."""

import subprocess
import sys

from tests.e2e.act_runner import PROJECT_ROOT, ZOO_ACTION_REF, ActRunner, snapshot_project
from tests.fakes.github import FakeGitHub
from tests.fakes.github.serializers import serialize_pull, serialize_review
from tests.support.project import wait_until


def start_smoke_script(project, github, timeout_seconds):
    options = ["--source", ZOO_ACTION_REF, "--timeout", timeout_seconds]
    command = [PROJECT_ROOT / ".ci/try-on-github", github.name, *options]
    environ = project.build_environ() | github.build_environ("alice") | {"PYTHON": sys.executable}
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    script_process = subprocess.Popen(command, env=environ, text=True, **streams)
    print(github.name, file=script_process.stdin, flush=True)
    return script_process


def test_smoke_check_reaches_delivery_in_actions(project, tmp_path):
    with FakeGitHub(tmp_path / "github") as github, start_smoke_script(project, github, "120") as script_process:
        wait_until(lambda: github.dispatches)
        github.push_rules.protect_workflows()
        runner = ActRunner(github, tmp_path / "runner", tmp_path / "cache", snapshot_project(tmp_path / "zoo"))
        runner.run_dispatched_workflows()
        [pull] = github.pulls
        review = serialize_review(github, wait_until(lambda: pull.reviews)[0])
        review["state"] = review["state"].lower()
        event_fields = {"review": review, "pull_request": serialize_pull(github, pull)}
        runner.run_relay_workflow("pull_request_review", github.alice, action="submitted", **event_fields)
        runner.run_dispatched_workflows()
        wait_until(lambda: pull.merged_by)
        runner.run_relay_workflow("push", github.alice, ref=f"refs/heads/{pull.base}", deleted=False)
        runner.run_dispatched_workflows()
        output = script_process.communicate()[0]
        assert script_process.returncode == 0, output
        assert f"{github.web_url}/pull/{github.pulls[-1].number}" in output
        assert "accepted it after a base update" in output


def test_step_timeout_reports_workflow_url(project, tmp_path):
    with FakeGitHub(tmp_path / "github") as github, start_smoke_script(project, github, "1") as script_process:
        output = script_process.communicate()[0]
    assert script_process.returncode == 1
    assert "Wait for the gate pull request: Timed out after 1 s." in output
    assert f"Check: The newest job of {github.web_url}/actions/workflows/zoo-trial.yml" in output
