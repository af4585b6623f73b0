"""The workloads on Apache Burr, whose SQLite persister commits each step. Prints the run's status and step count."""

import sys
from itertools import pairwise
lazy from concurrent.futures import ThreadPoolExecutor

from burr.core import Action, ApplicationBuilder, State, action, default, when
from burr.core.persistence import SQLitePersister
from steps import MAX_CONCURRENCY, NO_OP_COMMAND, SLEEP_COMMAND, build_write_command, run_command
lazy from burr.core.parallelism import map_reduce_action

RUN_ID, PARTITION_KEY = "r", "bench"


def create_command_action(command: list[str]) -> Action:
    @action(reads=["step_count"], writes=["step_count"])
    def run_step(state: State) -> State:
        return state.update(step_count=state["step_count"] + run_command(command))

    return run_step


@action(reads=[], writes=["is_approved"])
def record_decision(state: State, is_approved: bool) -> State:
    return state.update(is_approved=is_approved)


def create_builder(persister: SQLitePersister, actions: dict[str, Action], transitions: list) -> ApplicationBuilder:
    """Return a builder that resumes the stored run, or else starts at the first of `actions`."""
    initial_values = {"default_state": {"step_count": 0}, "default_entrypoint": next(iter(actions))}
    builder = ApplicationBuilder().with_actions(**actions).with_transitions(*transitions)
    builder = builder.with_identifiers(app_id=RUN_ID, partition_key=PARTITION_KEY).with_state_persister(persister)
    return builder.initialize_from(persister, resume_at_next_action=True, **initial_values)


def run_gate_workflow(persister: SQLitePersister, action_name: str) -> State:
    actions = {f"s{number}": create_command_action(build_write_command(f"s{number}")) for number in range(1, 6)}
    transitions = [*pairwise(["s1", "s2", "s3", "gate"]), ("s4", "s5")]
    transitions += [("gate", "s4", when(is_approved=True)), ("gate", "s3", default)]
    application = create_builder(persister, actions | {"gate": record_decision}, transitions).build()
    if action_name != "start":
        application.step(inputs={"is_approved": action_name == "approve"})
    return application.run(halt_before=["gate"], halt_after=["s5"])[2]


def run_chain_workflow(persister: SQLitePersister, size: int) -> State:
    actions = {f"s{number}": create_command_action(NO_OP_COMMAND) for number in range(size)}
    return create_builder(persister, actions, list(pairwise(actions))).build().run(halt_after=[f"s{size - 1}"])[2]


def run_fanout_workflow(persister: SQLitePersister, size: int) -> State:
    """Run each item as a sub-application, which inherits the persister."""
    fanout_action = map_reduce_action(
        action=create_command_action(SLEEP_COMMAND),
        state=lambda state, *_: (state for _ in range(size)),
        reducer=lambda state, results: state.update(step_count=sum(result["step_count"] for result in results)),
        reads=["step_count"],
        writes=["step_count"],
        inputs=[],
    )
    builder = create_builder(persister, {"items": fanout_action}, [])
    application = builder.with_parallel_executor(lambda: ThreadPoolExecutor(MAX_CONCURRENCY)).build()
    return application.run(halt_after=["items"])[2]


def perform_action(action_name: str, size: str = "0") -> str:
    persister = SQLitePersister("burr.sqlite", connect_kwargs={"check_same_thread": False})
    persister.initialize()
    if action_name == "chain":
        return f"done {run_chain_workflow(persister, int(size))['step_count']}"
    if action_name == "fanout":
        return f"done {run_fanout_workflow(persister, int(size))['step_count']}"
    if action_name == "status":
        state = persister.load(PARTITION_KEY, RUN_ID)["state"]
    else:
        state = run_gate_workflow(persister, action_name)
    return f"{'done' if state.get('is_approved') else 'waiting'} {state['step_count']}"


print(perform_action(*sys.argv[1:]))
