"""Time `zoo sync` over 1,000 runs that wait at a gate, then `zoo stats` and `zoo list` over 10,000 runs.

python3 benchmarks/overview.py
"""

import json
import resource
import shutil
from pathlib import Path

from harness import Sandbox, check_equal, format_table, install_engine
from run_copies import copy_run
from workloads import build_gate_spec

WAITING_RUN_COUNT = 1000
COMPLETED_RUN_COUNT = 9000
ROUND_COST_USD = 0.25
USAGE_COMMAND = f"""; echo '{{"usd": {ROUND_COST_USD}, "model": "scripted"}}' > "$ZOO_USAGE" """


def get_child_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


class OverviewBenchmark:
    """Fills one repository with runs, and collects a table row for each timed command."""

    def __init__(self, zoo_executable: Path, sandbox: Sandbox) -> None:
        self.zoo_executable, self.sandbox, self.rows = zoo_executable, sandbox, []

    def run_zoo(self, *args: str) -> None:
        self.sandbox.run_timed(self.zoo_executable, *args)

    def time_command(self, label: str, *args: str) -> str:
        """Time a command with none of zoo's caches, and return its standard output."""
        shutil.rmtree(self.sandbox.root / ".git/zoo", ignore_errors=True)
        self.sandbox.flush_disk_writes()
        initial_cpu_seconds = get_child_cpu_seconds()
        measurement, stdout = self.sandbox.run_timed(self.zoo_executable, *args)
        cpu_seconds = get_child_cpu_seconds() - initial_cpu_seconds
        self.rows.append([label, f"{measurement.seconds:.2f}", f"{cpu_seconds:.2f}"])
        return stdout

    def create_waiting_runs(self) -> None:
        spec = build_gate_spec()
        spec["stages"]["s3"]["run"] += USAGE_COMMAND
        self.sandbox.create_repository()
        self.sandbox.write_spec(spec)
        self.run_zoo("run", "flow.yml", "--id", "gated-template")
        copy_run(self.sandbox, "gated-template", [f"gated-{index}" for index in range(1, WAITING_RUN_COUNT)])

    def create_completed_runs(self) -> None:
        """Create runs that had one rejection, and whose unmerged results are behind the base branch."""
        self.run_zoo("run", "flow.yml", "--id", "ended-template")
        self.run_zoo("reject", "ended-template", "-m", "again")
        self.run_zoo("approve", "ended-template")
        copy_run(self.sandbox, "ended-template", [f"ended-{index}" for index in range(1, COMPLETED_RUN_COUNT)])
        self.sandbox.run_git("commit", "-q", "--allow-empty", "-m", "Move the base branch")
        self.run_zoo("verify", "ended-1")

    def measure_sync(self) -> None:
        check_equal(self.time_command(f"`sync`, {WAITING_RUN_COUNT:,} waiting runs", "sync"), "")
        self.sandbox.run_git("branch", "-f", "zoo/gated-1/main", "zoo/gated-1/gate/s3")
        stdout = self.time_command("the same, after one gate was merged", "sync")
        check_equal(
            [line.split(" · ")[:3] for line in stdout.splitlines() if " · " in line], [["gated-1", "flow", "completed"]]
        )

    def measure_queries(self, description: str) -> None:
        run_count = WAITING_RUN_COUNT + COMPLETED_RUN_COUNT
        (model_row,) = json.loads(self.time_command(f"`stats`, {description}", "stats", "--json"))["models"]
        expected_usd = (run_count + COMPLETED_RUN_COUNT) * ROUND_COST_USD
        check_equal((model_row["runs"], model_row["cost_usd"]), (run_count, expected_usd))
        table = self.time_command(f"`list --mine`, {description}", "list", "--mine")
        check_equal(len(table.splitlines()), 1 + run_count)

    def measure_all(self) -> list[list[str]]:
        self.create_waiting_runs()
        self.measure_sync()
        self.create_completed_runs()
        self.measure_queries(f"{WAITING_RUN_COUNT + COMPLETED_RUN_COUNT:,} runs, loose refs")
        self.sandbox.run_git("pack-refs", "--all")
        self.measure_queries("packed refs")
        return self.rows


if __name__ == "__main__":
    with Sandbox() as sandbox:
        rows = OverviewBenchmark(install_engine("zoo") / "zoo", sandbox).measure_all()
    print(format_table(["command", "seconds", "CPU seconds"], rows))
