"""Runs GitHub Actions workflows locally with act, against `FakeGitHub`."""

import itertools
import json
import os
import re
import shutil
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

from gitflow_zoo.scaffold.workflow_templates import CHECKOUT_ACTION
from tests.fakes.github.serializers import serialize_user

PROJECT_ROOT = Path(__file__).parents[2]
ZOO_ACTION_REF = "acme/gitflow-zoo@0123456789abcdef0123456789abcdef01234567"

# Reproduces actions/checkout with `persist-credentials: false`: a checkout of depth 1, and an origin without a token.
FAKE_CHECKOUT_ACTION = """
name: checkout
description: A shallow checkout from the fake GitHub server
inputs:
  persist-credentials: {description: unused}
  ref: {description: By default the pushed or proposed branch}
runs:
  using: composite
  steps:
    - shell: bash
      env:
        TOKEN: ${{ github.token }}
        REF: ${{ inputs.ref || github.event.pull_request.head.ref || github.event.ref || 'main' }}
      run: |
        git init --quiet . && git remote add origin "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
        git -c http.extraHeader="Authorization: Bearer $TOKEN" fetch --quiet --depth 1 origin "$REF"
        git checkout --quiet -B "${REF#refs/heads/}" FETCH_HEAD
"""


def run_git(directory, *arguments):
    identity = ["-c", "user.name=Tester", "-c", "user.email=tester@example.com", "-c", "commit.gpgSign=false"]
    result = subprocess.run(
        ["git", *identity, "-C", directory, *arguments], capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def commit_all(directory, message):
    run_git(directory, "add", "--all")
    run_git(directory, "commit", "--quiet", "--message", message)


def snapshot_project(destination):
    """Copy the project's working tree to `destination`, commit it in a new repository, and return `destination`."""
    for relative_path in run_git(PROJECT_ROOT, "ls-files", "-z", "--cached", "--others", "--exclude-standard").split(
        "\0"
    ):
        if relative_path and os.path.lexists(PROJECT_ROOT / relative_path):
            (destination / relative_path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(PROJECT_ROOT / relative_path, destination / relative_path, follow_symlinks=False)
    run_git(destination, "init", "--quiet", "--initial-branch", "main")
    commit_all(destination, "Add zoo")
    return destination


def build_clean_environ():
    """Return `os.environ` without the variables that a CI system or the test environment sets."""
    excluded_prefixes = ("GITHUB_", "GH_", "RUNNER_", "ANTHROPIC_", "ZOO_", "PYTHON", "VIRTUAL_ENV")
    return {name: value for name, value in os.environ.items() if not name.startswith(excluded_prefixes)}


class ActJobResult(NamedTuple):
    log: str
    start_time: float

    @property
    def has_run(self):
        """False if the job's `if` condition skipped it."""
        return "Set up job" in self.log


class ActRunner:
    """A single Actions runner. Its tool cache persists between jobs in `cache_directory`."""

    def __init__(self, github, work_directory, cache_directory, zoo_source_directory):
        self.github = github
        self.work_directory = work_directory
        self.cache_directory = cache_directory
        self.zoo_source_directory = zoo_source_directory
        self.secrets = {}
        self.model_url = github.url
        self.run_ids = itertools.count(7001)
        (work_directory / "checkout").mkdir(parents=True)
        (work_directory / "checkout/action.yml").write_text(FAKE_CHECKOUT_ACTION)
        self.workflow_clone_directory = work_directory / "workflows"
        run_git(work_directory, "clone", "--quiet", github.path, self.workflow_clone_directory)

    def build_event(self, sender, **fields):
        repository = {"full_name": self.github.name, "default_branch": "main"}
        return {"repository": repository, "sender": serialize_user(self.github, sender.login), **fields}

    def start_workflow(self, workflow, event_name, event, run_id=None):
        event_path = self.work_directory / "event.json"
        event_path.write_text(json.dumps(event))
        job_environ = self.github.build_environ() | {"GITHUB_RUN_ID": str(run_id or next(self.run_ids))}
        job_environ["GITHUB_WORKFLOW_REF"] = f"{self.github.name}/.github/workflows/{workflow}@refs/heads/main"
        secrets = self.secrets | {"GITHUB_TOKEN": job_environ.pop("GITHUB_TOKEN")}
        options = {
            "--workflows": [f".github/workflows/{workflow}"],
            "--eventpath": [event_path],
            "--platform": ["ubuntu-latest=-self-hosted", "big=-self-hosted"],
            "--container-daemon-socket": ["-"],
            "--artifact-server-addr": ["127.0.0.1"],
            "--cache-server-addr": ["127.0.0.1"],
            "--action-cache-path": [self.cache_directory / "act"],
            "--local-repository": [
                f"{CHECKOUT_ACTION.split()[0]}={self.work_directory / 'checkout'}",
                f"{ZOO_ACTION_REF}={self.zoo_source_directory}",
            ],
            "--env": [f"{name}={value}" for name, value in job_environ.items()],
            "--secret": [f"{name}={value}" for name, value in secrets.items()],
            "--var": [f"ANTHROPIC_BASE_URL={self.model_url}"],
        }
        command = ["act", event_name, "--no-cache-server", "--no-skip-checkout", "--action-offline-mode"]
        command += [f"{option}={value}" for option, values in options.items() for value in values]
        xdg_kinds = ("CACHE", "CONFIG", "STATE")
        xdg_environ = {f"XDG_{kind}_HOME": str(self.cache_directory / kind.lower()) for kind in xdg_kinds}
        # Remove uv from PATH, because GitHub-hosted runners do not have it.
        path_directories = [
            directory for directory in os.environ["PATH"].split(":") if not Path(directory, "uv").exists()
        ]
        overrides = {"ACT_DISABLE_VERSION_CHECK": "1", "PATH": ":".join(path_directories)}
        environ = build_clean_environ() | xdg_environ | overrides
        return subprocess.Popen(
            command,
            executable=shutil.which("act"),
            cwd=self.workflow_clone_directory,
            env=environ,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run_workflow(self, workflow, event_name, event, run_id=None, check=True):
        start_time = time.time()
        with self.start_workflow(workflow, event_name, event, run_id) as act_process:
            log = re.sub(r"\x1b\[[0-9;]*m", "", act_process.communicate(timeout=600)[0])
        assert act_process.returncode == 0 or not check, log
        return ActJobResult(log, start_time)

    def run_relay_workflow(self, event_name, sender, **fields):
        return self.run_workflow("zoo-relay.yml", event_name, self.build_event(sender, **fields))

    def run_dispatched_workflows(self, check=True):
        """Run pending dispatches, and those that they create, sequentially as in a concurrency group."""
        jobs = []
        while self.github.dispatches:
            dispatch = self.github.dispatches.pop(0)
            event = self.build_event(self.github.users[dispatch["user"]], inputs=dispatch["inputs"])
            jobs.append(self.run_workflow(dispatch["workflow"], "workflow_dispatch", event, check=check))
        return jobs
