"""Benchmark `zoo serve` against the fake GitHub on loopback: webhook-to-task latency, and a load test of deliveries.

From the repository root: python -m benchmarks.serve [--runs 50] [--deliveries 1000] [--listeners 100]
"""

import argparse
import random
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from gitflow_zoo.core import events as ev
from tests.fakes.github import FakeGitHub
from tests.support.project import ProjectDriver, wait_until
from tests.support.server_process import ServerProcess, make_pull_closed_payload, read_events_until, set_github_origin

GATED_SPEC = """
deliver: none
artifacts: {draft: draft.md}
gates: {review: {}}
stages:
  write: {run: echo "$ZOO_RUN" > "$ZOO_OUTPUT_DRAFT", outputs: [draft], gate: review}
  ship: {run: echo "$ZOO_RUN" >> "$HOME/trace", depends_on: [write]}
"""
BATCH_COUNT = 5
TIMEOUT_SECONDS = 300


def measure_idle_memory(server):
    """Wait until no sync has git processes running, and return the server's RSS in MB."""
    process, idle_poll_count = psutil.Process(server.process.pid), 0
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while idle_poll_count < 10 and time.monotonic() < deadline:
        idle_poll_count = idle_poll_count + 1 if len(process.children()) <= 2 else 0
        time.sleep(0.05)
    return round(process.memory_info().rss / 1e6)


def measure_webhook_latency(project, fake_github, server, run_ids):
    latencies = []
    for run in run_ids:
        measure_idle_memory(server)
        fake_github.alice.merge(fake_github.get_pull(f"zoo/{run}/gate/write"))
        start_time = time.monotonic()
        server.post_webhook(make_pull_closed_payload(run))
        wait_until(lambda run=run: run in project.trace, TIMEOUT_SECONDS)
        latencies.append(time.monotonic() - start_time)
    median_seconds, max_seconds = statistics.median(latencies), max(latencies)
    print(f"webhook to the task's first command: median {median_seconds:.2f} s, max {max_seconds:.2f} s")


def run_load_test(project, fake_github, server, run_ids, delivery_count, listener_count):
    """Return True if each run is approved and shipped exactly once, and each listener receives every event once."""
    rng, response_times, memory_megabytes = random.Random(0), [], [measure_idle_memory(server)]

    def deliver_webhook(run):
        start_time = time.monotonic()
        server.post_webhook(make_pull_closed_payload(run))
        response_times.append(time.monotonic() - start_time)

    with ThreadPoolExecutor(listener_count) as listener_pool, ThreadPoolExecutor(8) as sender_pool:
        listener_futures = [
            listener_pool.submit(
                read_events_until, server.open_event_stream(run_ids[index % len(run_ids)]), "run_ended"
            )
            for index in range(listener_count)
        ]
        for batch_index in range(BATCH_COUNT):
            merged_run_ids = run_ids[batch_index::BATCH_COUNT]
            for run in merged_run_ids:
                fake_github.alice.merge(fake_github.get_pull(f"zoo/{run}/gate/write"))
            extra_run_ids = rng.choices(run_ids, k=delivery_count // BATCH_COUNT - len(merged_run_ids))
            list(sender_pool.map(deliver_webhook, merged_run_ids + extra_run_ids))
            wait_until(lambda merged_run_ids=merged_run_ids: set(merged_run_ids) <= set(project.trace), TIMEOUT_SECONDS)
            memory_megabytes.append(measure_idle_memory(server))
        sequences = [[event["seq"] for event in future.result(TIMEOUT_SECONDS)] for future in listener_futures]
    approval_counts = [
        sum(isinstance(event, ev.GateApproved) for event in project.read_state(run).events) for run in run_ids
    ]
    exactly_once_count = sum(
        count == 1 == project.trace.count(run) for run, count in zip(run_ids, approval_counts, strict=True)
    )
    complete_stream_count = sum(seqs == list(range(1, len(seqs) + 1)) for seqs in sequences)
    median_milliseconds = statistics.median(response_times) * 1e3
    print(f"{len(response_times)} responses: median {median_milliseconds:.0f} ms, max {max(response_times):.2f} s")
    print(f"runs approved once and shipped once: {exactly_once_count} of {len(run_ids)}")
    print(f"listeners with no missing or duplicate event: {complete_stream_count} of {listener_count}")
    print(f"memory in MB, before and after each batch: {memory_megabytes}")
    return exactly_once_count == len(run_ids) and complete_stream_count == listener_count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in ("runs", 50), ("deliveries", 1000), ("listeners", 100), ("samples", 5):
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    latency_run_ids = [f"timed-{index}" for index in range(args.samples)]
    load_run_ids = [f"loaded-{index}" for index in range(args.runs)]
    with tempfile.TemporaryDirectory() as home, FakeGitHub(Path(home, "github")) as fake_github:
        project = ProjectDriver(Path(home))
        set_github_origin(project, fake_github)
        project.write_spec(GATED_SPEC)
        for run in latency_run_ids:
            project.run_spec(run=run, github=True)
        with ServerProcess(project) as server:
            measure_webhook_latency(project, fake_github, server, latency_run_ids)
            for run in load_run_ids:
                project.run_spec(run=run, github=True)
            has_passed = not load_run_ids or run_load_test(
                project, fake_github, server, load_run_ids, args.deliveries, args.listeners
            )
    raise SystemExit(0 if has_passed else 1)


if __name__ == "__main__":
    main()
