"""Equivalent workloads for zoo and for each peer engine.

Each `measure_*` method validates the workload's result and returns its measurement.
"""

import json
from functools import reduce
from itertools import pairwise
from math import ceil
from pathlib import Path

from harness import BENCHMARKS_DIRECTORY, Measurement, Sandbox, check_equal
from peers.steps import MAX_CONCURRENCY, NO_OP_COMMAND, SLEEP_COMMAND

WRITE_COMMAND_TEMPLATE = r"head -c 2048 /dev/zero | tr '\0' x > {}.txt"
STAGE_NAMES = ["s1", "s2", "s3", "s4", "s5"]
LEAN_DEFAULTS = {"checkout": False, "idempotent": True}
"""Stage defaults with the least work for each task, so that `scale.py` shows the cost of the graph and the ledger."""


def combine_measurements(measurements: list[Measurement]) -> Measurement:
    return reduce(Measurement.combine_sequential, measurements)


def build_gate_spec() -> dict:
    stages = {name: {"run": WRITE_COMMAND_TEMPLATE.format(name), "outputs": [name]} for name in STAGE_NAMES}
    for previous_name, name in pairwise(STAGE_NAMES):
        stages[name]["depends_on"] = [previous_name]
    stages["s3"]["gate"] = "review"
    return {"artifacts": {name: f"{name}.txt" for name in STAGE_NAMES}, "gates": {"review": {}}, "stages": stages}


def build_chain_spec(size: int, defaults: dict) -> dict:
    stages = {
        f"s{index}": {"run": NO_OP_COMMAND[0], "depends_on": [f"s{index - 1}"] * (index > 0)} for index in range(size)
    }
    return {"defaults": defaults, "stages": stages}


def build_fanout_spec(size: int) -> dict:
    stages = {"item": {"foreach": list(range(size)), "run": " ".join(SLEEP_COMMAND)}}
    return {"concurrency": MAX_CONCURRENCY, "stages": stages}


def compute_ideal_seconds(size: int) -> float:
    """Return the duration of a fan-out over `size` items on an engine with no overhead."""
    return ceil(size / MAX_CONCURRENCY) * float(SLEEP_COMMAND[1])


class ZooEngine:
    def __init__(self, bin_directory: Path) -> None:
        self.executable = bin_directory / "zoo"

    def measure_gate(self, sandbox: Sandbox, file_count: int) -> tuple[Measurement, Measurement]:
        """Return the combined measurement of run, reject and approve, and that of `status` at the gate."""
        sandbox.create_repository(file_count)
        sandbox.write_spec(build_gate_spec())
        sandbox.flush_disk_writes()
        measurements = [sandbox.run_timed(self.executable, "run", "flow.yml", "--id", "r")[0]]
        measurements.append(sandbox.run_timed(self.executable, "reject", "r", "-m", "try again")[0])
        status_measurement, stdout = sandbox.run_timed(self.executable, "status", "r", "--json")
        check_equal([json.loads(stdout)["tasks"]["s3"][key] for key in ("status", "round")], ["waiting", 2])
        measurements.append(sandbox.run_timed(self.executable, "approve", "r")[0])
        check_equal([sandbox.run_git("show", f"zoo/r/main:{name}.txt") for name in STAGE_NAMES], ["x" * 2048] * 5)
        return combine_measurements(measurements), status_measurement

    def measure_chain(self, sandbox: Sandbox, size: int) -> Measurement:
        return self._measure_run(sandbox, build_chain_spec(size, {}), size)

    def measure_fanout(self, sandbox: Sandbox, size: int) -> Measurement:
        return self._measure_run(sandbox, build_fanout_spec(size), size + 1)

    def _measure_run(self, sandbox: Sandbox, spec: dict, task_count: int) -> Measurement:
        sandbox.create_repository()
        sandbox.write_spec(spec)
        sandbox.flush_disk_writes()
        measurement, _ = sandbox.run_timed(self.executable, "run", "flow.yml", "--id", "r")
        task_reports = json.loads(sandbox.run_timed(self.executable, "status", "r", "--json")[1])["tasks"]
        check_equal([task["status"] for task in task_reports.values()], ["done"] * task_count)
        return measurement


class LibraryEngine:
    """A peer that is a Python library, driven by a script in peers/."""

    def __init__(self, bin_directory: Path, script_name: str) -> None:
        self.command = (bin_directory / "python", BENCHMARKS_DIRECTORY / "peers" / script_name)

    def measure_gate(self, sandbox: Sandbox, file_count: int) -> tuple[Measurement, Measurement]:
        sandbox.create_repository(file_count)
        sandbox.flush_disk_writes()
        measurements = [
            self._run_command(sandbox, "waiting 3", "start"),
            self._run_command(sandbox, "waiting 4", "reject"),
        ]
        status_measurement = self._run_command(sandbox, "waiting 4", "status")
        measurements.append(self._run_command(sandbox, "done 6", "approve"))
        check_output_files(sandbox)
        return combine_measurements(measurements), status_measurement

    def measure_chain(self, sandbox: Sandbox, size: int) -> Measurement:
        sandbox.flush_disk_writes()
        return self._run_command(sandbox, f"done {size}", "chain", size)

    def measure_fanout(self, sandbox: Sandbox, size: int) -> Measurement:
        sandbox.flush_disk_writes()
        return self._run_command(sandbox, f"done {size}", "fanout", size)

    def _run_command(self, sandbox: Sandbox, expected: str, *args: object) -> Measurement:
        measurement, stdout = sandbox.run_timed(*self.command, *args)
        check_equal(stdout.strip(), expected)
        return measurement


class BurrEngine(LibraryEngine):
    """Burr, whose fan-out runs in the environment of `parallel_bin_directory`."""

    def __init__(self, bin_directory: Path, parallel_bin_directory: Path) -> None:
        super().__init__(bin_directory, "burr_flows.py")
        self._parallel_engine = LibraryEngine(parallel_bin_directory, "burr_flows.py")

    def measure_fanout(self, sandbox: Sandbox, size: int) -> Measurement:
        return self._parallel_engine.measure_fanout(sandbox, size)


class SpecKitEngine:
    def __init__(self, bin_directory: Path) -> None:
        self.command = (bin_directory / "specify", "workflow")

    def measure_gate(self, sandbox: Sandbox, file_count: int) -> tuple[Measurement, Measurement]:
        sandbox.create_repository(file_count)
        (sandbox.root / ".specify").mkdir()
        sandbox.write_spec(self._build_workflow())
        sandbox.flush_disk_writes()
        run_measurement, run_id = self._run_command(sandbox, "paused", "run", "flow.yml")
        reject_measurement, _ = self._run_command(sandbox, "paused", "resume", run_id, "-i", "first=reject")
        status_measurement, _ = self._run_command(sandbox, "paused", "status", run_id)
        approve_measurement, _ = self._run_command(sandbox, "completed", "resume", run_id, "-i", "second=approve")
        check_output_files(sandbox)
        return combine_measurements([run_measurement, reject_measurement, approve_measurement]), status_measurement

    @staticmethod
    def _build_workflow() -> dict:
        """Return the workflow, in which the single rejection is an explicit branch with its own gate."""

        def build_write_step(name: str, id_suffix: str = "") -> dict:
            return {"id": name + id_suffix, "type": "shell", "run": WRITE_COMMAND_TEMPLATE.format(name)}

        def build_gate_step(name: str) -> dict:
            verdict_options = {"options": ["approve", "reject"], "on_reject": "skip", "verdict_input": name}
            return {"id": name, "type": "gate", "message": "Review", **verdict_options}

        rejection_condition = "{{ steps.first.output.choice == 'reject' }}"
        rework_step = {
            "id": "redo",
            "type": "if",
            "condition": rejection_condition,
            "then": [build_write_step("s3", "-again"), build_gate_step("second")],
        }
        return {
            "schema_version": "1.0",
            "workflow": {"id": "flow", "name": "Five stages", "version": "1.0.0"},
            "inputs": {name: {"type": "string", "default": ""} for name in ("first", "second")},
            "steps": [
                *map(build_write_step, STAGE_NAMES[:3]),
                build_gate_step("first"),
                rework_step,
                *map(build_write_step, STAGE_NAMES[3:]),
            ],
        }

    def _run_command(self, sandbox: Sandbox, expected: str, *args: str) -> tuple[Measurement, str]:
        measurement, stdout = sandbox.run_timed(*self.command, *args, "--json")
        check_equal(json.loads(stdout)["status"], expected)
        return measurement, json.loads(stdout)["run_id"]


def check_output_files(sandbox: Sandbox) -> None:
    check_equal([(sandbox.root / f"{name}.txt").read_text() for name in STAGE_NAMES], ["x" * 2048] * 5)
