"""Time the Action's step in fresh shallow checkouts of the fake GitHub, at one size and at ten times that size.

After ./zoo-test has installed the fake's dependencies: .venv/bin/python benchmarks/action.py [CASE...]
"""

import json
import shutil
from pathlib import Path

from harness import Sandbox, check_equal
from scale import MeasurementsByLabel, create_completed_runs, measure_object_mebibytes, print_report
from workloads import STAGE_NAMES, build_gate_spec

from tests.fakes.github import FakeGitHub

GATE_BRANCH = "zoo/r/gate/s3"


class JobRunner:
    """Runs each job in a new checkout, without the previous job's workspace, as GitHub-hosted runners do."""

    def __init__(self, zoo_executable: Path, fake_github: FakeGitHub) -> None:
        self.zoo_executable, self.fake_github = zoo_executable, fake_github
        self.measurements: MeasurementsByLabel = {}
        self.max_fetched_mebibytes = 0.0

    def time_job(self, label: str, *options: str) -> None:
        with Sandbox() as sandbox:
            (event_path := sandbox.home / "event.json").write_text(json.dumps({"sender": {"login": "alice"}}))
            sandbox.environ |= self.fake_github.build_environ()
            sandbox.environ |= {"GITHUB_ACTIONS": "true", "GITHUB_EVENT_NAME": "workflow_dispatch"}
            sandbox.environ["GITHUB_EVENT_PATH"] = str(event_path)
            origin_url = self.fake_github.path.as_uri()
            clone_measurement, _ = sandbox.run_timed("git", "clone", "-q", "--depth=1", origin_url, ".")
            self.measurements.setdefault("the job's checkout, for scale", clone_measurement)
            sandbox.run_git("remote", "set-url", "origin", self.fake_github.git_url)
            sandbox.flush_disk_writes()
            initial_mebibytes = measure_object_mebibytes(sandbox)
            self.measurements[label] = sandbox.run_timed(self.zoo_executable, "action", *options)[0]
            fetched_mebibytes = measure_object_mebibytes(sandbox) - initial_mebibytes
            self.max_fetched_mebibytes = max(self.max_fetched_mebibytes, fetched_mebibytes)


def measure_case(zoo_executable: Path, case: str, size: int) -> tuple[MeasurementsByLabel, float]:
    """Return the jobs' measurements, and the maximum MiB of Git objects that a job added to its checkout."""
    with Sandbox() as sandbox, FakeGitHub(sandbox.home / "github") as fake_github:
        if case == "runs":
            create_completed_runs(zoo_executable, sandbox, size)
        else:
            sandbox.create_repository(*((size, size // 2) if case == "files" else (100, size)))
        sandbox.run_git("pack-refs", "--all")
        shutil.copytree(sandbox.root / ".git/objects", fake_github.path / "objects", dirs_exist_ok=True)
        shutil.copy(sandbox.root / ".git/packed-refs", fake_github.path)
        fake_github.repository.run_git("repack", "-adq")
        specs = {"flow": build_gate_spec(), "brief": build_gate_spec() | {"defaults": {"history": False}}}
        spec_files = {f"specs/{name}.yml": json.dumps(spec) for name, spec in specs.items()}
        fake_github.alice.commit_files("main", spec_files)

        runner = JobRunner(zoo_executable, fake_github)
        runner.time_job("start from the form", "--spec=flow", "--run=r")
        runner.time_job("the same with `history: false`", "--spec=brief", "--run=other")
        fake_github.alice.commit_files("main", {"other.txt": "The default branch moves on."})
        runner.time_job("a wake with nothing due", "--run=r")
        fake_github.alice.request_changes(fake_github.get_pull(GATE_BRANCH), "Again.")
        runner.time_job("a rejection", "--run=r")
        runner.time_job("the sweep")
        fake_github.alice.merge(fake_github.get_pull(GATE_BRANCH))
        runner.time_job("a merge", "--run=r")
        delivery_branch = fake_github.pulls[-1].branch
        check_equal([fake_github.read_file(delivery_branch, f"{name}.txt") for name in STAGE_NAMES], ["x" * 2048] * 5)
        return runner.measurements, runner.max_fetched_mebibytes


if __name__ == "__main__":
    print_report(__doc__, {"files": 5000, "commits": 10000, "runs": 1000}, measure_case)
