"""The workloads on DBOS, with SQLite in the current directory. Prints the run's status and step count."""

import asyncio
import os
import sys

from dbos import DBOS, DBOSClient, SetWorkflowID
from steps import MAX_CONCURRENCY, NO_OP_COMMAND, SLEEP_COMMAND, build_write_command, run_command

DATABASE_URL = "sqlite:///dbos.sqlite"
POLL_INTERVAL_SECONDS = 0.01
"""Much shorter than DBOS's default of 1 second, which would dominate the gate workload's time."""

run_step = DBOS.step()(run_command)


@DBOS.workflow()
def run_gate_workflow() -> int:
    step_count, is_approved = run_step(build_write_command("s1")) + run_step(build_write_command("s2")), False
    while not is_approved:
        step_count += run_step(build_write_command("s3"))
        DBOS.set_event(f"after {step_count}", step_count)
        is_approved = DBOS.recv(timeout_seconds=3600)
    return step_count + run_step(build_write_command("s4")) + run_step(build_write_command("s5"))


@DBOS.workflow()
def run_chain_workflow(size: int) -> int:
    return sum(run_step(NO_OP_COMMAND) for _ in range(size))


@DBOS.step()
async def run_sleep_step(semaphore: asyncio.Semaphore) -> int:
    async with semaphore:
        return await asyncio.to_thread(run_command, SLEEP_COMMAND)


@DBOS.workflow()
async def run_fanout_workflow(size: int) -> int:
    semaphore = asyncio.Semaphore(MAX_CONCURRENCY)
    return sum(await asyncio.gather(*[run_sleep_step(semaphore) for _ in range(size)]))


def perform_action(action: str, size: str = "0") -> str:
    if action == "status":
        client = DBOSClient(system_database_url=DATABASE_URL)
        is_waiting = client.retrieve_workflow("r").get_status().status != "SUCCESS"
        return f"{'waiting' if is_waiting else 'done'} {client.get_event('r', 'after 4')}"
    settings = {"name": "bench", "application_version": "1", "system_database_url": DATABASE_URL, "log_level": "ERROR"}
    DBOS(config={**settings, "enable_otlp": False, "notification_listener_polling_interval_sec": POLL_INTERVAL_SECONDS})
    DBOS.launch()
    if action == "start":
        with SetWorkflowID("r"):
            DBOS.start_workflow(run_gate_workflow)
        return f"waiting {DBOS.get_event('r', 'after 3')}"
    if action == "reject":
        DBOS.send("r", False)
        return f"waiting {DBOS.get_event('r', 'after 4')}"
    if action == "approve":
        DBOS.send("r", True)
        return f"done {DBOS.retrieve_workflow('r').get_result(polling_interval_sec=POLL_INTERVAL_SECONDS)}"
    step_count = run_chain_workflow(int(size)) if action == "chain" else asyncio.run(run_fanout_workflow(int(size)))
    return f"done {step_count}"


print(perform_action(*sys.argv[1:]), flush=True)
# A workflow that waits at its gate blocks a thread, so skip the normal shutdown. The next process recovers it.
os._exit(0)
