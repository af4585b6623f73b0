"""Provides a repository on the fake GitHub whose events are each handled in a new shallow clone, as in Actions."""

import itertools
import json

import pytest

from gitflow_zoo.automation.actions_job import ActionsJob
from tests.support.hosted_project import HostedProject

RECORDING_STAGES = {
    "note": {"run": 'cp "$ZOO_CONTEXT" "$HOME/context.json"; cp "${ZOO_PULL_DIFF:-/dev/null}" "$HOME/pull.diff"'}
}


class EventDriver:
    def __init__(self, project):
        self.project, self.github = project, project.github
        self.extra_environ = {}
        self._job_numbers = itertools.count(1)

    def push_spec(self, triggers, extra_files=None, **keys):
        spec = json.dumps({"triggers": triggers, "stages": RECORDING_STAGES} | keys)
        files = {"specs/flow.yml": spec, ".github/workflows/zoo-engine.yml": "", **(extra_files or {})}
        return self.github.alice.commit_files("main", files)

    def create_checkout(self, event):
        name = f"job-{next(self._job_numbers)}"
        clone = self.project.create_clone(name, "--depth=1", source=f"file://{self.github.path}")
        clone.run_git("remote", "set-branches", "origin", "*")
        event_path = self.project.home / f"{name}.json"
        event_path.write_text(json.dumps(event[1]))
        clone.environ |= self.github.build_environ() | self.extra_environ
        clone.environ |= {"GITHUB_ACTIONS": "true", "GITHUB_EVENT_NAME": event[0], "GITHUB_EVENT_PATH": str(event_path)}
        return clone

    def fire_event(self, event):
        """Run the job of the spec `flow` for `event`, and return its log message."""
        with self.create_checkout(event).open_zoo() as zoo:
            return ActionsJob(zoo, zoo.environ).fire_trigger("flow")

    def sync_run(self, run_id):
        with self.create_checkout(("workflow_dispatch", {})).open_zoo() as zoo:
            return ActionsJob(zoo, zoo.environ).sync_run(run_id)

    def run_event(self, event):
        """Fire `event`, which must start a run, and return the run's state after its engine job."""
        previous_run_ids = self.list_run_ids()
        message = self.fire_event(event)
        new_run_ids = {*self.list_run_ids()} - {*previous_run_ids}
        assert len(new_run_ids) == 1, message
        assert self.github.dispatches[-1]["inputs"]["run"] in new_run_ids
        return self.sync_run(*new_run_ids)

    def open_pull(self, files, branch="topic", **options):
        self.github.bob.commit_files(branch, files, start_branch="main")
        return self.github.bob.open_pull(branch, "main", **options)

    def list_run_ids(self):
        branches = self.github.repository.read_branch_heads()
        return sorted(branch.split("/")[1] for branch in branches if branch.endswith("/ledger"))

    def read_context(self):
        return json.loads((self.project.home / "context.json").read_text())


@pytest.fixture
def driver(tmp_path, fake_github):
    return EventDriver(HostedProject(tmp_path, fake_github))
