"""Fixtures that run one attempt without the engine."""

import json
import os
import time
from types import SimpleNamespace

import psutil
import pytest

from gitflow_zoo.core.values import Usage
from gitflow_zoo.engine.tasks.job_runner import execute_job
from gitflow_zoo.execution.job import ArtifactBinding, CancellationToken, Job
from gitflow_zoo.execution.local_launcher import UnconfinedLauncher
from gitflow_zoo.execution.sandbox.policy import SandboxPolicy
from gitflow_zoo.spec.agent_config import Agent
from gitflow_zoo.spec.model import Artifact, Stage
from tests.fakes.messages_api import FakeMessagesAPI


class FakeJobMonitor:
    """A `JobMonitor` that only validates that outputs exist and that JSON outputs parse."""

    def __init__(self, workspace, outputs):
        self.output_paths = [workspace / path for binding in outputs.values() for path in binding.paths]
        self.output_text = ""
        self.usage = Usage()
        self.models = []
        self.max_call_count = 1000
        self.budget_usd = 5.0

    def emit_output(self, text):
        self.output_text += text

    def has_budget(self):
        return self.usage.calls < self.max_call_count

    def get_remaining_usd(self):
        return max(self.budget_usd - self.usage.usd, 0.0)

    def record_usage(self, usage, model):
        self.models.append(model)
        self.usage += usage

    def validate_outputs(self):
        errors = []
        for path in self.output_paths:
            if not path.exists() or (path.is_dir() and not any(path.iterdir())):
                errors.append(f"{path.name} is missing")
            elif path.suffix == ".json":
                try:
                    json.loads(path.read_bytes())
                except ValueError:
                    errors.append(f"{path.name} is not JSON")
        return errors


def build_artifact_bindings(artifacts):
    """Return a binding for each value of `artifacts`, which is a path, a list of paths or an `Artifact`."""
    bindings = {}
    for name, artifact in artifacts.items():
        if not isinstance(artifact, Artifact):
            artifact = Artifact(paths=(artifact,) if isinstance(artifact, str) else tuple(artifact))
        bindings[name] = ArtifactBinding(artifact, artifact.paths)
    return bindings


@pytest.fixture
def job_factory(tmp_path):
    """Return a function that builds a `Job` and creates its directories under `tmp_path`."""

    def build_job(run="", *, stage=None, inputs=None, outputs=None, existing_files=None, environ=None, **fields):
        directories = {
            name: tmp_path / name.partition("_")[0]
            for name in ("workspace", "previous_outputs_directory", "scratch_directory")
        }
        for directory in directories.values():
            directory.mkdir(exist_ok=True)
        workspace, output_bindings = directories["workspace"], build_artifact_bindings(outputs or {})
        for binding in output_bindings.values():
            for path in binding.paths:
                (workspace / os.path.dirname(path)).mkdir(parents=True, exist_ok=True)
        for path, content in (existing_files or {}).items():
            (workspace / path).parent.mkdir(parents=True, exist_ok=True)
            (workspace / path).write_bytes(content.encode() if isinstance(content, str) else content)
        agent = fields.get("agent")
        stage_fields = {"kind": "agent", "requires": agent.capabilities} if agent else {"kind": "command", "run": run}
        defaults = {
            "run": "r1",
            "task": "draft",
            "round": 1,
            "stage": Stage(**stage_fields | {"timeout": 20, "sandbox": "none"} | (stage or {})),
            "agent": None,
            "prompt": "Write the draft.",
            "params": {},
            "item": None,
            "inputs": build_artifact_bindings(inputs or {}),
            "outputs": output_bindings,
            "notes": (),
            "answered_note_count": 0,
            "is_revision": False,
            "idempotency_key": "r1-draft-1",
            "environ": {"PATH": os.environ["PATH"]} | (environ or {}),
            "secrets": (),
            "cancellation_token": CancellationToken(),
            "monitor": FakeJobMonitor(workspace, output_bindings),
            "launcher": UnconfinedLauncher(),
            "sandbox": SandboxPolicy(),
        }
        return Job(**defaults | directories | fields)

    return build_job


@pytest.fixture
def agent_runner(job_factory):
    """Return a function that runs the built-in agent against a fake API, and asserts that all requests are valid."""

    def run_agent(script, *, agent=None, environ=None, before_run=lambda job, api: None, **fields):
        with FakeMessagesAPI(script) as api:
            job = job_factory(
                agent=Agent(name="claude", **agent or {}), environ=api.environ | (environ or {}), **fields
            )
            before_run(job, api)
            outcome = execute_job(job)
        assert api.validation_errors == []
        return SimpleNamespace(
            outcome=outcome,
            job=job,
            requests=api.requests,
            read_file=lambda path: (job.workspace / path).read_bytes().decode(),
        )

    return run_agent


@pytest.fixture
def wait_for_process_exit():
    """Return a function that waits up to 10 seconds for a process to exit, because signals are asynchronous."""

    def wait_for_exit(pid):
        for _ in range(1000):
            try:
                if psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE:
                    return True
            except psutil.NoSuchProcess:
                return True
            time.sleep(0.01)
        return False

    return wait_for_exit
