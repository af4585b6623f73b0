"""Time an Actions job from the start of act to its first task, for the working tree and for an earlier revision.

Each cold job has no uv, no tool cache and no package cache. The warm job follows it on the same runner.
After ./zoo-test: source .ci/programs && .venv/bin/python benchmarks/cold_start.py REVISION [--rounds N]
"""

import argparse
import os
import re
import resource
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

from harness import Sandbox, format_table

from tests.e2e.act_runner import PROJECT_ROOT, ZOO_ACTION_REF, ActRunner, commit_all, run_git, snapshot_project
from tests.fakes.github import FakeGitHub

SPEC = """
stages:
  first: {run: 'echo "began $(date +%s.%N)"'}
"""


def read_child_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_job(runner: ActRunner) -> tuple[float, float]:
    """Return the seconds until the job's only task starts, and the CPU seconds of the whole job."""
    initial_cpu_seconds = read_child_cpu_seconds()
    job = runner.run_workflow("zoo-flow.yml", "workflow_dispatch", runner.build_event(runner.github.alice, inputs={}))
    task_start_time = float(re.search(r"began ([0-9.]+)", job.log)[1])
    return task_start_time - job.start_time, read_child_cpu_seconds() - initial_cpu_seconds


def measure_jobs(source_directory: Path) -> dict[str, tuple[float, float]]:
    """Time a cold and a warm job, with the Action in `source_directory` and the workflows that its code generates."""
    with Sandbox() as sandbox, FakeGitHub(sandbox.home / "github") as github:
        sandbox.run_git("init", "-q", "-b", "main")
        (sandbox.root / "specs").mkdir()
        (sandbox.root / "specs/flow.yml").write_text(SPEC)
        commit_all(sandbox.root, "Add a spec")
        subprocess.run(
            [sys.executable, "-B", "-m", "gitflow_zoo", "init", "--source", ZOO_ACTION_REF],
            cwd=sandbox.root,
            env=sandbox.environ | {"PYTHONPATH": str(source_directory)},
            capture_output=True,
            check=True,
        )
        commit_all(sandbox.root, "Add the workflows")
        sandbox.run_git("push", "-q", str(github.path), "main")
        os.environ["UV_CACHE_DIR"] = str(sandbox.home / "uv")
        runner = ActRunner(github, sandbox.home / "runner", sandbox.home / "cache", source_directory)
        return {cache_state: time_job(runner) for cache_state in ("cold", "warm")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("revision")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    samples = defaultdict(list)
    with Sandbox() as sandbox:
        old_directory = sandbox.home / "old"
        run_git(sandbox.home, "clone", "-q", PROJECT_ROOT, old_directory)
        run_git(old_directory, "checkout", "-q", run_git(PROJECT_ROOT, "rev-parse", options.revision))
        sources = {options.revision: old_directory, "working tree": snapshot_project(sandbox.root)}
        for _ in range(options.rounds):
            for label, source_directory in sources.items():
                for cache_state, sample in measure_jobs(source_directory).items():
                    samples[cache_state, label].append(sample)
    rows = [
        [*key, *(f"{statistics.median(values):.2f} ({min(values):.2f})" for values in zip(*samples[key], strict=True))]
        for key in sorted(samples)
    ]
    print(format_table(["runner", "version", "seconds to the first task: median (best)", "CPU seconds of job"], rows))


if __name__ == "__main__":
    main()
