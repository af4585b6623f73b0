"""Provides an empty user repository and its fake GitHub remote for the scaffold tests."""

import subprocess

import pytest

from gitflow_zoo.cli import main

GATED_SPEC = """
artifacts: {note: note.md}
roles: {editor: {kind: human}}
gates: {review: {approver: editor}}
stages:
  draft: {run: 'echo "$ZOO_PARAM_TOPIC" > note.md', outputs: [note], gate: review}
"""


class ScaffoldProject:
    """A user's Git repository, in which the CLI runs in-process."""

    def __init__(self, path, capfd):
        self.path, self._capfd = path, capfd
        path.mkdir()
        self.run_git("init", "--quiet", "--initial-branch", "main")

    def run_git(self, *arguments):
        identity_options = ["-c", "user.name=Tester", "-c", "user.email=tester@example.com"]
        command = ["git", *identity_options, "-C", self.path, *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    def write_file(self, name, text):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(text)

    def write_spec(self, name="notes", extra_yaml=""):
        self.write_file(f"specs/{name}.yml", GATED_SPEC + extra_yaml)

    def commit_all(self):
        self.run_git("add", "--all")
        self.run_git("commit", "--quiet", "--allow-empty", "--message", "Change")
        return self.run_git("rev-parse", "HEAD")

    def run_cli(self, *arguments, expected_exit_code=0):
        """Run a `zoo` command in this process, and return its stdout followed by its stderr."""
        with pytest.raises(SystemExit) as exit_info:
            main(arguments)
        output = "".join(self._capfd.readouterr())
        assert exit_info.value.code == expected_exit_code, output
        return output


@pytest.fixture
def project(tmp_path, monkeypatch, capfd):
    scaffold_project = ScaffoldProject(tmp_path / "project", capfd)
    monkeypatch.chdir(scaffold_project.path)
    monkeypatch.setattr("gitflow_zoo.cli.console.get_program_invocation", lambda: "zoo")
    for name in "GITHUB_ACTIONS", "GITHUB_STEP_SUMMARY", "GITHUB_TOKEN", "GH_TOKEN", "ANTHROPIC_API_KEY":
        monkeypatch.delenv(name, raising=False)
    return scaffold_project


@pytest.fixture
def fake_github(fake_github, project, monkeypatch):
    """The fake GitHub as the project's `origin`, with `alice` as the authenticated user."""
    project.run_git("remote", "add", "origin", str(fake_github.path))
    for name, value in fake_github.build_environ("alice").items():
        monkeypatch.setenv(name, value)
    return fake_github
