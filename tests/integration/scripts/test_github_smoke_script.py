"""Tests `.ci/try-on-github` against `FakeGitHub`, with a local engine.

tests/e2e/test_github_smoke_script_in_actions.py tests its Actions mode.
"""

import subprocess
import sys
from pathlib import Path

SCRIPT_PATH = Path(__file__).parents[3] / ".ci/try-on-github"


def run_smoke_script(project, github, *options, confirmation):
    environ = project.build_environ() | github.build_environ("alice") | {"PYTHON": sys.executable}
    command = [SCRIPT_PATH, github.name, *options]
    return subprocess.run(command, env=environ, input=confirmation, capture_output=True, text=True)


def test_smoke_check_reaches_delivery_with_local_engine(project, fake_github):
    result = run_smoke_script(project, fake_github, "--here", "--timeout", "30", confirmation=fake_github.name)
    assert result.returncode == 0, result.stdout + result.stderr
    gate_pull, delivery = fake_github.pulls
    assert (gate_pull.merged_by, delivery.base, delivery.state) == ("alice", "main", "open")
    assert f"{fake_github.web_url}/pull/{delivery.number}" in result.stdout
    workflow_texts = [
        fake_github.read_file(ref, ".github/workflows/trial-edit.yml") for ref in (delivery.branch, "main")
    ]
    assert [text.split()[1] for text in workflow_texts] == ["Before", "After"]


def test_wrong_confirmation_exits_without_accessing_repository(project, fake_github):
    assert run_smoke_script(project, fake_github, confirmation="yes").returncode == 2
    assert (fake_github.requests, fake_github.repository.read_branch_heads()) == ([], {})
