"""Run seeded schedules: random user actions, syncs and faults, then cooperative users until the run ends.

python -m tests.simulation.simulator 10000           # seeds 0 to 9999; even: local forge, odd: GitHub
python -m tests.simulation.simulator 1 --first 17    # one seed; prints its trace if it fails
python -m tests.simulation.simulator 400 --delivery  # of seeds 0 to 399, the 100 in which the base branch moves
python -m tests.simulation.simulator 100 --first 1000000  # three runs of a cached spec in each schedule
"""

import argparse
import gc
import os
import random
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

from gitflow_zoo.views.event_log import format_log_entry
from tests.simulation.delivery.environment import DeliveryEnvironment
from tests.simulation.delivery.schedule import DeliverySchedule
from tests.simulation.environment import SimulationEnvironment
from tests.simulation.invariants import InvariantViolation
from tests.simulation.patches import install_patches
from tests.simulation.reuse_schedule import ReuseEnvironment, ReuseSchedule
from tests.simulation.schedule import RandomSchedule

FIRST_REUSE_SEED = 1_000_000
TMPFS_DIRECTORY = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None


def is_reuse_seed(seed):
    """Return True for the seeds whose schedule has several runs of a cached spec."""
    return seed >= FIRST_REUSE_SEED


def is_delivery_seed(seed):
    """Return True for the quarter of the seeds whose schedule moves the base branch and merges the delivery."""
    return seed % 8 in (4, 5) and not is_reuse_seed(seed)


def is_composition_seed(seed):
    """Return True for another quarter of the seeds, whose spec may have `group_by` and `allow_failure`."""
    return seed % 16 in (0, 1, 6, 7)


def run_simulation(seed):
    """Run the schedule for `seed` and return its counters. A raised exception has the trace attached as a note."""
    environment_type, schedule_type = (
        (DeliveryEnvironment, DeliverySchedule) if is_delivery_seed(seed) else (SimulationEnvironment, RandomSchedule)
    )
    if is_reuse_seed(seed):
        environment_type, schedule_type = ReuseEnvironment, ReuseSchedule
    with tempfile.TemporaryDirectory(dir=TMPFS_DIRECTORY) as directory:
        options = {"has_composition": True} if is_composition_seed(seed) else {}
        environment = environment_type(Path(directory), random.Random(seed), use_github=seed % 2 == 1, **options)
        try:
            with install_patches(environment):
                schedule_type(environment).run_steps()
        except (InvariantViolation, Exception) as failure:
            note_lines = [f"seed {seed}: {environment.spec}", *environment.trace_lines, *_format_event_log(environment)]
            failure.add_note("\n".join(note_lines))
            raise
        finally:
            environment.close()
    return environment.counters


def _format_event_log(environment):
    try:
        with install_patches(environment):
            return [
                format_log_entry(event) for event in environment.get_zoo("user_cli").read(environment.run_id).events
            ]
    except Exception as error:
        return [f"Cannot read the ledger: {error}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("schedules", type=int)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--delivery", action="store_true", help="skip the seeds in which the base does not move")
    parser.add_argument("--composition", action="store_true", help="skip the seeds without groups or allowed failures")
    arguments = parser.parse_args()
    gc.set_threshold(50_000)
    counters, failure_count, start_time = Counter(), 0, time.monotonic()
    seeds = range(arguments.first, arguments.first + arguments.schedules)
    seeds = [seed for seed in seeds if is_delivery_seed(seed) or not arguments.delivery]
    seeds = [seed for seed in seeds if is_composition_seed(seed) or not arguments.composition]
    for completed_count, seed in enumerate(seeds, 1):
        try:
            counters += run_simulation(seed)
        except (InvariantViolation, Exception) as failure:
            failure_count += 1
            print(f"seed {seed}: {failure!r:.200}", flush=True)
            if arguments.schedules == 1:
                traceback.print_exc(file=sys.stdout)
        if completed_count % 500 == 0:
            print(f"{completed_count} schedules completed", flush=True)
    print(*(f"{count:8} {name}" for name, count in sorted(counters.items())), sep="\n")
    timing = f"{time.monotonic() - start_time:.0f} s, {sum(os.times()[:4]):.0f} s of CPU"
    print(f"{len(seeds)} schedules, {failure_count} failed, {timing}")
    sys.exit(bool(failure_count))


if __name__ == "__main__":
    main()
