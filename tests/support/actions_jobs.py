"""Runs the jobs of a hosted project as GitHub Actions does, each in a clone that no later job can read."""

import json
from contextlib import contextmanager

from gitflow_zoo.automation.actions_job import ActionsJob


class EphemeralRunner:
    """Runs jobs in this process, for the run `r1` of the spec `flow`. Job N has the workflow run id N."""

    def __init__(self, project):
        self.project, self.github = project, project.github
        self.job_count = 0
        self.extra_environ = {}
        self._output_path, self._event_path = project.home / "job-output", project.home / "job-event"
        self._event_path.write_text(json.dumps({"sender": {"login": "alice"}}))

    def get_job_url(self, job_number):
        return f"{self.github.web_url}/actions/runs/{job_number}"

    def push_spec(self, spec, extra_files=None):
        self.github.alice.commit_files("main", {"specs/flow.yml": json.dumps(spec), **(extra_files or {})})

    def create_checkout(self):
        self.job_count += 1
        clone = self.project.create_clone(f"runner-{self.job_count}", source=self.github.path)
        self._output_path.write_text("")
        clone.environ |= self.github.build_environ() | self.extra_environ
        clone.environ |= {
            "GITHUB_ACTIONS": "true",
            "GITHUB_RUN_ID": str(self.job_count),
            "GITHUB_EVENT_NAME": "workflow_dispatch",
            "GITHUB_EVENT_PATH": str(self._event_path),
            "GITHUB_OUTPUT": str(self._output_path),
        }
        return clone

    @contextmanager
    def open_job(self, has_matrix=False):
        with self.create_checkout().open_zoo() as zoo:
            yield ActionsJob(zoo, zoo.environ, has_matrix)

    def start_run(self):
        with self.open_job() as job:
            return job.start_or_resume_run("flow", "r1")

    def sync_run(self):
        with self.open_job() as job:
            return job.sync_run("r1")

    def run_matrix(self):
        """Run the engine's job that assigns shards, then each shard's job."""
        with self.open_job(has_matrix=True) as job:
            job.sync_run("r1")
        for matrix_entry in json.loads(self._output_path.read_text().splitlines()[0].removeprefix("shards=")):
            with self.open_job() as job:
                job.execute_shard("r1", matrix_entry["shard"])
