"""Tests what `zoo --verbose` logs, and that the log contains no secrets."""

import logging
import re

import pytest

from gitflow_zoo.log import DebugLogger, register_secrets
from tests.support.gated_specs import build_gated_spec
from tests.support.hosted_project import HostedProject

SECRET = "s3cr3t-of-a-stage"


def test_verbose_run_logs_git_commands_decisions_and_timings_to_stderr(project):
    project.write_spec(build_gated_spec())
    result = project.run_cli("--verbose", "run", "flow", "--id", "r1")
    for pattern in (
        r"^\d\d:\d\d:\d\d\.\d{3} gitflow_zoo\.git\.repository: git rev-parse .*: took [\d.]+ ms$",
        r"git update-ref: update refs/heads/zoo/r1/ledger",
        r"Run r1: effect StartTask \(draft\)",
        r"Run r1: event \d+ is task_finished \(draft\)",
        r"Run r1: attempt at draft: took [\d.]+ ms",
        r"gitflow_zoo\.execution\.",
    ):
        assert re.search(pattern, result.stderr, re.MULTILINE), pattern
    assert "gitflow_zoo." not in result.stdout


def test_verbose_does_not_change_json_output_and_is_off_by_default(project):
    project.run_spec(build_gated_spec())
    quiet, verbose = project.run_cli("status", "r1", "--json"), project.run_cli("--verbose", "status", "r1", "--json")
    assert (quiet.stdout, quiet.stderr) == (verbose.stdout, "")
    assert "Run r1: replay of" in verbose.stderr


def test_verbose_after_command_gets_hint(project):
    assert "goes before the command" in project.run_cli("list", "--verbose", expected_exit_code=2).stderr


def test_verbose_logs_requests_but_not_token(tmp_path, fake_github):
    project = HostedProject(tmp_path, fake_github, engine_login="alice")
    project.write_spec(build_gated_spec())
    log = project.run_cli("--verbose", "run", "flow", "--id", "r1", "--github").stderr
    assert "POST /repos/acme/site/pulls: status 201" in log
    assert re.search(r"git push .*: took", log)
    assert fake_github.alice.token not in log


def test_verbose_masks_stage_secret_in_git_command(project):
    project.environ["KEY"] = SECRET
    project.write_spec({"stages": {"work": {"run": "true", "secrets": ["KEY"]}}})
    log = project.run_cli("--verbose", "run", "flow", "--id", SECRET).stderr
    ref_updates = [line for line in log.splitlines() if "git update-ref: update" in line]
    assert ref_updates
    assert all("refs/heads/zoo/***/" in line and SECRET not in line for line in ref_updates)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("key registered-secret", "key ***"),
        ("token environment-token", "token ***"),
        ("fetch https://ann:p@ss@example.com/a@b.git", "fetch https://***@example.com/a@b.git"),
    ],
)
def test_log_records_are_masked_before_any_handler(caplog, monkeypatch, text, expected_message):
    monkeypatch.setenv("GITHUB_TOKEN", "environment-token")
    register_secrets(["registered-secret"])
    with caplog.at_level(logging.DEBUG, "gitflow_zoo"):
        DebugLogger("gitflow_zoo.test").debug("%s", text)
    assert caplog.messages == [expected_message]
