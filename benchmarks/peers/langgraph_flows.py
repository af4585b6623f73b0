"""The workloads on LangGraph, with SQLite checkpoints in the current directory, written before the next step starts."""

import operator
import sys
from itertools import pairwise
from typing import Annotated, TypedDict

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, Send, interrupt
from steps import MAX_CONCURRENCY, NO_OP_COMMAND, SLEEP_COMMAND, build_write_command, run_command


class StepCountState(TypedDict):
    steps: Annotated[int, operator.add]


def build_command_graph(commands: dict[str, list[str]], *paths: list[str]) -> StateGraph:
    graph = StateGraph(StepCountState)
    for name, command in commands.items():
        graph.add_node(name, lambda _, command=command: {"steps": run_command(command)})
    for path in paths:
        for edge in pairwise(path):
            graph.add_edge(*edge)
    return graph


def build_workload_graph(action: str, size: int) -> StateGraph:
    if action == "chain":
        names = [f"s{number}" for number in range(size)]
        return build_command_graph(dict.fromkeys(names, NO_OP_COMMAND), [START, *names, END])
    if action == "fanout":
        graph = build_command_graph({"item": SLEEP_COMMAND}, ["item", END])
        return graph.add_conditional_edges(START, lambda _: [Send("item", {"steps": 0}) for _ in range(size)], ["item"])
    write_commands = {f"s{number}": build_write_command(f"s{number}") for number in range(1, 6)}
    graph = build_command_graph(write_commands, [START, "s1", "s2", "s3", "gate"], ["s4", "s5", END])
    return graph.add_node("gate", lambda _: Command(goto=interrupt("review")), destinations=("s3", "s4"))


def perform_action(action: str, size: str = "0") -> str:
    config = {"configurable": {"thread_id": "r"}, "recursion_limit": int(size) + 20, "max_concurrency": MAX_CONCURRENCY}
    with SqliteSaver.from_conn_string("checkpoints.sqlite") as checkpointer:
        compiled_graph = build_workload_graph(action, int(size)).compile(checkpointer=checkpointer)
        if action == "status":
            snapshot = compiled_graph.get_state(config)
            return f"{'waiting' if snapshot.interrupts else 'done'} {snapshot.values['steps']}"
        graph_input = {"reject": Command(resume="s3"), "approve": Command(resume="s4")}.get(action, {"steps": 0})
        result = compiled_graph.invoke(graph_input, config, durability="sync")
        return f"{'waiting' if '__interrupt__' in result else 'done'} {result['steps']}"


print(perform_action(*sys.argv[1:]))
