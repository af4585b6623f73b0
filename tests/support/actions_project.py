"""A hosted test project that runs GitHub Actions jobs in the test's process."""

import json

from gitflow_zoo.automation.actions_job import ActionsJob
from gitflow_zoo.core.rules.shard_assignment import get_shard_branch
from gitflow_zoo.storage.ledger import LedgerWriter
from tests.fakes.actions_runner import filter_job_outputs
from tests.support.hosted_project import HostedProject


class ActionsProject(HostedProject):
    """A hosted project whose methods run GitHub Actions jobs in this process."""

    def __init__(self, home, fake_github):
        super().__init__(home, fake_github)
        self.local_environ = dict(self.environ)
        self.secret_values = []
        """The secrets that the runner masks in a job's outputs."""
        payload = {"sender": {"login": "alice"}, "repository": {"default_branch": "main"}}
        (home / "event").write_text(json.dumps(payload))
        self.environ |= {"GITHUB_ACTIONS": "true", "GITHUB_EVENT_NAME": "workflow_dispatch"}
        self.environ |= {"GITHUB_EVENT_PATH": str(home / "event"), "GITHUB_OUTPUT": str(home / "output")}
        fake_github.alice.commit_files("main", {".github/workflows/zoo-engine.yml": ""})

    def start_run(self, spec):
        self.write_spec(spec)
        with self.open_zoo() as zoo:
            zoo.start("flow", run="r1", github=True, by="alice")
        return self.run_engine_job()

    def run_engine_job(self, has_matrix=True):
        """Sync the run, store its state in `self.state`, and return the shard matrix."""
        output_path = self.home / "output"
        output_path.write_text("")
        self.github.dispatches.clear()
        with self.open_zoo() as zoo:
            self.state = ActionsJob(zoo, self.build_environ(), has_matrix).sync_run("r1")
        self.outputs = dict(line.split("=", 1) for line in output_path.read_text().splitlines())
        escaped_matrix = filter_job_outputs(self.outputs, self.secret_values).get("escaped-shards", "[]")
        matrix = json.loads(json.loads(f'"{escaped_matrix}"'))
        assert len(self.github.dispatches) == bool(matrix), "expected one dispatch with a matrix and none without"
        return matrix

    def run_shard_job(self, job):
        with self.open_zoo() as zoo:
            return ActionsJob(zoo, self.build_environ()).execute_shard("r1", job["shard"])

    def run_matrix_and_engine_jobs(self, matrix):
        for job in matrix:
            self.run_shard_job(job)
        return self.run_engine_job()

    def push_forged_report(self, job, build_events):
        """Push the events that `build_events(trees)` returns as the report of `job`'s shard."""
        with self.open_zoo() as zoo:
            context = zoo.run_repository.find_run("r1")
            commit = LedgerWriter(context.trees, None).append_batch(context.state, build_events(context.trees))
            assert context.branches.try_advance_branch(get_shard_branch("r1", job["shard"]), commit)

    def get_events(self, event_type):
        return [event for event in self.state.events if isinstance(event, event_type)]
