"""Run the same workloads on zoo, with its default settings, and on its peers. Print the table of docs/performance.md.

python3 benchmarks/compare.py [--rounds N] [--peer NAME]... [WORKLOAD...]
"""

import argparse
import re
import sys
from collections import defaultdict
from statistics import median

from harness import Measurement, Sandbox, format_table, install_engine
from workloads import BurrEngine, LibraryEngine, SpecKitEngine, ZooEngine, compute_ideal_seconds

DEFAULT_WORKLOADS = ["gate-1", "gate-1000", "chain-500", "fanout-400"]
PEER_NAMES = ["burr", "dbos", "langgraph", "spec-kit"]


def create_engine(name: str) -> ZooEngine | SpecKitEngine | LibraryEngine:
    bin_directory = install_engine(name)
    if name == "zoo":
        return ZooEngine(bin_directory)
    if name == "burr":
        return BurrEngine(bin_directory, install_engine("burr-parallel"))
    return SpecKitEngine(bin_directory) if name == "spec-kit" else LibraryEngine(bin_directory, f"{name}_flows.py")


def measure_workloads(
    workloads: list[str], peer_names: list[str], round_count: int
) -> dict[str, dict[str, list[Measurement]]]:
    """Return the samples by workload and engine. The order of the engines rotates between rounds."""
    engines = {name: create_engine(name) for name in ("zoo", *peer_names)}
    measurements: dict[str, dict[str, list[Measurement]]] = defaultdict(lambda: defaultdict(list))
    for workload in workloads:
        kind, size = workload.split("-")
        method_name = f"measure_{kind}"
        engine_names = [name for name, engine in engines.items() if hasattr(engine, method_name)]
        for round_index in range(round_count):
            offset = round_index % len(engine_names)
            for name in engine_names[offset:] + engine_names[:offset]:
                with Sandbox() as sandbox:
                    measurement = getattr(engines[name], method_name)(sandbox, int(size))
                if kind == "gate":
                    measurement, status_measurement = measurement
                    measurements["status"][name].append(status_measurement)
                measurements[workload][name].append(measurement)
                print(f"{workload} {name}: {measurement.seconds:.3f} s", file=sys.stderr)
    return measurements


def build_table_row(workload: str, measurements: dict[str, list[Measurement]], peer_names: list[str]) -> list[str]:
    seconds = {name: median(sample.seconds for sample in samples) for name, samples in measurements.items()}
    kind, _, size = workload.partition("-")
    ideal_seconds = compute_ideal_seconds(int(size)) if kind == "fanout" else 0.0
    ranked_peers = sorted(seconds.keys() - {"zoo"}, key=seconds.__getitem__)
    ratio_cells = [
        f"{(seconds[name] - ideal_seconds) / (seconds['zoo'] - ideal_seconds):.2f}x {name}" for name in ranked_peers
    ]
    memory_cell = " / ".join(
        f"{median(sample.peak_mebibytes for sample in measurements[name]):.0f}" for name in ("zoo", *ranked_peers[:1])
    )
    time_cells = [f"{seconds[name]:.3f}" if name in seconds else "" for name in ("zoo", *peer_names)]
    return [workload, *time_cells, *[*ratio_cells, "", ""][:2], memory_cell]


def parse_workload(text: str) -> str:
    if not re.fullmatch(r"(gate|chain|fanout)-[1-9]\d*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not gate-N, chain-N or fanout-N")
    return text


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, suggest_on_error=True
    )
    workload_help = f"gate-N, chain-N or fanout-N; default: {' '.join(DEFAULT_WORKLOADS)}"
    parser.add_argument("workloads", nargs="*", type=parse_workload, metavar="WORKLOAD", help=workload_help)
    parser.add_argument("--peer", action="append", choices=PEER_NAMES, help="default: all")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    peer_names = args.peer or PEER_NAMES
    measurements = measure_workloads(args.workloads or DEFAULT_WORKLOADS, peer_names, args.rounds)
    ratio_titles = ["zoo's speed against the fastest peer", "against the next"]
    header = ["median seconds", "zoo", *peer_names, *ratio_titles, "peak MiB: zoo / fastest peer"]
    print(format_table(header, [build_table_row(*item, peer_names) for item in measurements.items()]))


if __name__ == "__main__":
    main()
