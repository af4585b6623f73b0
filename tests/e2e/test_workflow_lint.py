"""Runs actionlint and zizmor on this repository's workflows and on generated ones, and shellcheck on its scripts."""

import subprocess
import sys
from pathlib import Path

import pytest

from gitflow_zoo.scaffold.action_source import parse_action_source
from gitflow_zoo.scaffold.workflow_files import write_workflow_files
from tests.e2e.act_runner import PROJECT_ROOT, ZOO_ACTION_REF, run_git

EDGE_CASE_SPEC_TEMPLATE = """
name: "测验: it's ${{ text }} #1"
triggers:
  schedule: {cron: ["0 6 * * 1", "30 7 * * MON-FRI"], timezone: Australia/Melbourne}
  issue_label: "zoo's: go"
  issue_opened: {from: anyone, max_runs_per_day: 3}
  command: [fix, look-up]
  push: {branches: [main, "release/**"], paths: ["docs/**", "c++/[id]?.md", "!**/*.tmp"]}
  pull_request: {paths: "src/**"}
  workflow_failed: [tests, "C++: it's built"]
params:
  text: {description: "${{ github.token }}", default: "on"}
  count: {type: integer, default: -3}
  share: {type: number, default: 0.5}
  flag: {type: boolean, default: false}
  maybe: {type: boolean, default: null}
  tone: {type: choice, options: ["no", "1.10", "a, b"], default: null}
  report: {type: file, default: README.md}
%s
artifacts: {note: note.md}
roles: {writer: {kind: agent}, editor: {kind: human}}
gates: {review: {approver: editor, timeout: 30m}}
stages:
  draft: {role: writer, prompt: Write., outputs: [note], gate: review, secrets: [A, B, C, D, E, F, G, H, I]}
  render: {run: 'true', foreach: '[1, 2]', shards: 2, runs_on: [self-hosted, gpu], secrets: [A]}
"""


def assert_workflows_pass_linters(repository_root):
    zizmor = Path(sys.executable).with_name("zizmor")
    for command in ["actionlint"], [zizmor, "--offline", "--no-progress", "--strict-collection", ".github"]:
        result = subprocess.run(command, cwd=repository_root, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stdout + result.stderr


def test_project_workflows_and_action_pass_linters():
    assert_workflows_pass_linters(PROJECT_ROOT)


def test_shell_scripts_pass_shellcheck():
    scripts = ["zoo", "zoo-test", ".github/actions/zoo/install.sh", *PROJECT_ROOT.glob(".ci/*")]
    result = subprocess.run(["shellcheck", *scripts], cwd=PROJECT_ROOT, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize("source", [ZOO_ACTION_REF, "https://example.com/zoo.git@v1"])
def test_workflows_generated_for_edge_case_spec_pass_linters(tmp_path, source):
    run_git(tmp_path, "init", "--quiet")
    (tmp_path / "specs").mkdir()
    extra_params = "\n".join(f"  p{index}: {{default: null}}" for index in range(30))
    (tmp_path / "specs/engine.yml").write_text(EDGE_CASE_SPEC_TEMPLATE % extra_params)
    assert len(write_workflow_files(tmp_path, parse_action_source(source), is_source_explicit=True)) == 4
    assert_workflows_pass_linters(tmp_path)
