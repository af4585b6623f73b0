"""Time zoo's commands at one size and at ten times that size.

python3 benchmarks/scale.py [CASE...]
"""

import argparse
import json
import sys
from collections.abc import Callable
from pathlib import Path

from harness import Measurement, Sandbox, check_equal, format_table, install_engine
from workloads import LEAN_DEFAULTS, build_chain_spec, build_gate_spec

MeasurementsByLabel = dict[str, Measurement]


def measure_object_mebibytes(sandbox: Sandbox) -> float:
    paths = (sandbox.root / ".git/objects").rglob("*")
    return sum(path.stat().st_blocks for path in paths if path.is_file()) / 2048


class CaseRunner:
    """Runs the zoo commands of one case in a sandbox, and records their measurements by label."""

    def __init__(self, zoo_executable: Path, sandbox: Sandbox) -> None:
        self.zoo_executable, self.sandbox, self.measurements = zoo_executable, sandbox, {}

    def time_command(self, label: str, *args: str) -> str:
        self.measurements[label], stdout = self.sandbox.run_timed(self.zoo_executable, *args)
        return stdout

    def start_run(self, spec: dict, expected_status: str) -> None:
        self.sandbox.write_spec(spec)
        self.sandbox.flush_disk_writes()
        self.initial_object_mebibytes = measure_object_mebibytes(self.sandbox)
        self.time_command("run", "run", "flow.yml", "--id", "r")
        self.check_status(expected_status)

    def check_status(self, expected_status: str) -> None:
        check_equal(json.loads(self.time_command("status", "status", "r", "--json"))["status"], expected_status)

    def time_completed_run_commands(self) -> None:
        self.check_status("completed")
        for command in ("log", "sync", "verify"):
            self.time_command(command, command, "r")


def measure_stages(runner: CaseRunner, size: int) -> None:
    runner.sandbox.create_repository()
    runner.start_run(build_chain_spec(size, LEAN_DEFAULTS), "completed")
    runner.time_command("check", "check", "flow.yml")
    runner.time_command("rerun the first", "rerun", "r", "s0")
    runner.time_command("graph", "graph", "r")
    runner.time_completed_run_commands()


def measure_items(runner: CaseRunner, size: int) -> None:
    """Measure `size` items that each write a file and share one gate, and a stage that joins the files."""
    write_stage = {"foreach": f"range({size}) | list", "run": 'echo "$ZOO_KEY" > "$ZOO_OUTPUT_PART"', "outputs": "part"}
    join_stage = {"run": 'echo "$ZOO_INPUT_PART" | xargs cat > all.txt', "inputs": "part", "outputs": "all"}
    spec = {
        "defaults": LEAN_DEFAULTS,
        "artifacts": {"part": "parts/{{ key }}.txt", "all": "all.txt"},
        "gates": {"review": {}},
    }
    runner.sandbox.create_repository()
    runner.start_run(spec | {"stages": {"write": write_stage | {"gate": "review"}, "join": join_stage}}, "waiting_gate")
    runner.time_command("diff", "diff", "r")
    runner.time_command("reject one", "reject", "r", "write/7", "-m", "again")
    runner.time_command("approve", "approve", "r")
    check_equal(runner.time_command("show", "show", "r", "all").split(), [str(index) for index in range(size)])
    runner.time_command("export", "export", "r", str(runner.sandbox.home / "out"))
    runner.time_completed_run_commands()


def measure_files(runner: CaseRunner, size: int) -> None:
    """Measure five stages under default settings, in a repository with `size` files and half as many commits."""
    runner.sandbox.create_repository(size, size // 2)
    runner.start_run(build_gate_spec(), "waiting_gate")
    runner.time_command("reject", "reject", "r", "-m", "again")
    runner.time_command("approve", "approve", "r")
    (runner.sandbox.root / "src/0/0.txt").write_text("changed on the base branch\n")
    runner.sandbox.run_git("commit", "-qam", "Move the base")
    runner.check_status("completed")
    runner.time_command("update", "update", "r")
    check_equal(runner.sandbox.run_git("show", "zoo/r/result:src/0/0.txt").strip(), "changed on the base branch")
    clone_measurement, _ = runner.sandbox.run_timed("git", "clone", "-qs", ".", runner.sandbox.home / "clone")
    runner.measurements["git clone, for scale"] = clone_measurement


def create_completed_runs(zoo_executable: Path, sandbox: Sandbox, size: int) -> None:
    """Create a repository with one completed run and `size` copies of it."""
    sandbox.create_repository()
    sandbox.write_spec(build_chain_spec(2, LEAN_DEFAULTS))
    sandbox.run_timed(zoo_executable, "run", "flow.yml", "--id", "old")
    message = sandbox.run_git("log", "-1", "--format=%B", "zoo/old/ledger") + "\n"
    copy_template = "commit refs/heads/zoo/{0}/ledger\ncommitter b <b@example.com> {1} +0000\ndata {2}\n{3}\n"
    copy_template += "reset refs/heads/zoo/{0}/main\nfrom refs/heads/main^0\n"
    stream = (copy_template.format(f"old-{index}", 10**9 + index, len(message), message) for index in range(size))
    sandbox.run_git("fast-import", "--quiet", stdin="".join(stream).encode())


def measure_runs(runner: CaseRunner, size: int) -> None:
    create_completed_runs(runner.zoo_executable, runner.sandbox, size)
    runner.start_run(build_gate_spec(), "waiting_gate")
    runner.time_command("approve", "approve", "r")
    check_equal(len(json.loads(runner.time_command("list", "list", "--json"))), size + 2)


def measure_megabytes(runner: CaseRunner, size: int) -> None:
    """Measure one artifact of `size` MB of random bytes, which is reviewed and then read by the next stage."""
    make_stage = {"run": f"head -c {size}000000 /dev/urandom > big.bin", "outputs": "big", "gate": "review"}
    read_stage = {"run": f'test "$(wc -c < big.bin)" -eq {size}000000', "inputs": "big"}
    runner.sandbox.create_repository()
    spec = {
        "artifacts": {"big": "big.bin"},
        "gates": {"review": {}},
        "stages": {"make": make_stage, "read": read_stage},
    }
    runner.start_run(spec, "waiting_gate")
    runner.time_command("approve", "approve", "r")
    runner.time_completed_run_commands()


def measure_rounds(runner: CaseRunner, size: int) -> None:
    runner.sandbox.create_repository()
    runner.start_run(build_gate_spec() | {"gates": {"review": {"max_rounds": size}}}, "waiting_gate")
    for _ in range(size - 1):
        runner.time_command("the last rejection", "reject", "r", "-m", "again")
    runner.time_command("approve", "approve", "r")
    runner.time_completed_run_commands()


def measure_comments(runner: CaseRunner, size: int) -> None:
    """Measure a rejection with `size` comments, one on every tenth line of a file."""
    write_stage = {"run": f'seq "$ZOO_ROUND" {size * 10} > long.txt', "outputs": "long", "gate": "review"}
    spec = {"artifacts": {"long": "long.txt"}, "gates": {"review": {}}, "stages": {"write": write_stage}}
    runner.sandbox.create_repository()
    runner.start_run(spec, "waiting_gate")
    comment_options = [f"--comment=long.txt:{index * 10 + 1}:Vague." for index in range(size)]
    runner.time_command("reject", "reject", "r", *comment_options)


def measure_inputs(runner: CaseRunner, size: int) -> None:
    """Measure 40 items under default settings, which all read one directory of `size` files."""
    make_stage = {"run": f"cd data; seq {size} | split -l 1 -a 4", "outputs": "data"}
    read_stage = {"foreach": list(range(40)), "run": f"test $(ls data | wc -l) -eq {size}", "inputs": "data"}
    runner.sandbox.create_repository()
    runner.start_run({"artifacts": {"data": "data/"}, "stages": {"make": make_stage, "read": read_stage}}, "completed")


def measure_items_in_files(runner: CaseRunner, size: int) -> None:
    """Measure `size` items under default settings, which each write a file, in a repository of 100 files per item."""
    write_stage = {"foreach": f"range({size}) | list", "run": 'echo "$ZOO_KEY" > "$ZOO_OUTPUT_PART"', "outputs": "part"}
    runner.sandbox.create_repository(size * 100)
    runner.start_run({"artifacts": {"part": "parts/{{ key }}.txt"}, "stages": {"write": write_stage}}, "completed")
    check_equal(len(runner.sandbox.run_git("ls-tree", "zoo/r/result:parts").splitlines()), size)


def measure_listed_items(runner: CaseRunner, size: int) -> None:
    """Measure a `foreach` over an artifact that lists `size` objects, under default settings."""
    list_script = f"""echo "[$(seq -s , -f '{{"id": %g, "title": "A chapter"}}' {size})]" > list.json"""
    write_stage = {"foreach": "artifacts.list", "key": "item.id", "run": 'echo "$ZOO_KEY" > "$ZOO_OUTPUT_PART"'}
    stages = {"plan": {"run": list_script, "outputs": "list"}, "write": write_stage | {"outputs": "part"}}
    runner.sandbox.create_repository()
    runner.start_run({"artifacts": {"list": "list.json", "part": "parts/{{ key }}.txt"}, "stages": stages}, "completed")
    check_equal(len(runner.sandbox.run_git("ls-tree", "zoo/r/result:parts").splitlines()), size)


def measure_piped_items(runner: CaseRunner, size: int) -> None:
    """Measure a `foreach` over the artifact that the `size` items of another stage write, under default settings."""
    write_stage = {"foreach": f"range({size}) | list", "run": 'echo "$ZOO_KEY" > "$ZOO_OUTPUT_PART"', "outputs": "part"}
    copy_stage = {"foreach": "artifacts.part", "run": 'echo "$ZOO_ITEM" > "$ZOO_OUTPUT_COPY"', "outputs": "copy"}
    artifacts = {"part": "parts/{{ key }}.json", "copy": "copies/{{ key }}.txt"}
    runner.sandbox.create_repository()
    runner.start_run({"artifacts": artifacts, "stages": {"write": write_stage, "copy": copy_stage}}, "completed")
    check_equal(len(runner.sandbox.run_git("ls-tree", "zoo/r/result:copies").splitlines()), size)


CASES: dict[str, tuple[Callable[[CaseRunner, int], None], int]] = {
    "stages": (measure_stages, 1000),
    "items": (measure_items, 1000),
    "files": (measure_files, 5000),
    "runs": (measure_runs, 1000),
    "megabytes": (measure_megabytes, 5),
    "rounds": (measure_rounds, 5),
    "comments": (measure_comments, 300),
    "inputs": (measure_inputs, 500),
    "items-in-files": (measure_items_in_files, 50),
    "listed-items": (measure_listed_items, 200),
    "piped-items": (measure_piped_items, 100),
}


def measure_case(zoo_executable: Path, case: str, size: int) -> tuple[MeasurementsByLabel, float]:
    """Return the commands' measurements, and the MiB of Git objects that the run added."""
    with Sandbox() as sandbox:
        runner = CaseRunner(zoo_executable, sandbox)
        CASES[case][0](runner, size)
        return runner.measurements, measure_object_mebibytes(sandbox) - runner.initial_object_mebibytes


def format_growth(small: float, large: float, decimal_places: int) -> str:
    return f"{small:.{decimal_places}f} → {large:.{decimal_places}f} ({large / small:.1f}x)"


def print_report(
    description: str,
    base_sizes: dict[str, int],
    measure_case: Callable[[Path, str, int], tuple[MeasurementsByLabel, float]],
) -> None:
    """Measure the cases named on the command line at their base size and at ten times that size, and print a table."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(base_sizes)}; default: all")
    cases = parser.parse_args().cases or list(base_sizes)
    if unknown_cases := set(cases) - set(base_sizes):
        parser.error(f"unknown case {unknown_cases.pop()}")
    zoo_executable, rows = install_engine("zoo") / "zoo", []
    for case in cases:
        size = base_sizes[case]
        print(f"{size:,} and {size * 10:,} {case}", file=sys.stderr)
        small, small_object_mebibytes = measure_case(zoo_executable, case, size)
        large, large_object_mebibytes = measure_case(zoo_executable, case, size * 10)
        disk_cell = format_growth(small_object_mebibytes, large_object_mebibytes, 1)
        rows.append([f"**{size:,} → {size * 10:,} {case}**", "", "", "", disk_cell])
        for label, measurement in small.items():
            seconds_cell = format_growth(measurement.seconds, large[label].seconds, 2)
            memory_cell = format_growth(measurement.peak_mebibytes, large[label].peak_mebibytes, 0)
            cpu_cell = format_growth(measurement.cpu_seconds, large[label].cpu_seconds, 2)
            rows.append([label, seconds_cell, cpu_cell, memory_cell, ""])
    print(format_table(["case and command", "seconds", "CPU seconds", "peak MiB", "MiB added to Git"], rows))


if __name__ == "__main__":
    print_report(__doc__, {case: size for case, (_, size) in CASES.items()}, measure_case)
