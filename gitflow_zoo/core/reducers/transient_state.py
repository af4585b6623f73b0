"""Changes of state that last only as long as one engine's sync, and that the ledger therefore does not record."""

from collections.abc import Mapping, Sequence
lazy from copy import copy

from gitflow_zoo.core.delivery import Delivery
from gitflow_zoo.core.events import AnyEvent, ApproverEvent, ForgeItemLinked
from gitflow_zoo.core.reducers.gate_events import GATE_REDUCERS
from gitflow_zoo.core.reducers.run_events import replay_events
from gitflow_zoo.core.state.run_state import State, UnsyncedGateChange
from gitflow_zoo.spec.model import Budget


def clear_dirty_tasks(state: State) -> None:
    state.tasks.dirty_tasks = {}


def clear_dirty_gate(state: State, gate_id: str) -> None:
    state.dirty_gates.pop(gate_id, None)


def set_observed_delivery(state: State, delivery: Delivery) -> None:
    """Show `delivery`, which a reader has found in Git, before a sync records it."""
    state.delivery = delivery


def copy_with_observations(
    state: State, is_abandoned: bool, gate_changes: Mapping[str, UnsyncedGateChange], delivery: Delivery | None = None
) -> State:
    """Return a shallow copy of `state` with what a reader has found outside the ledger."""
    observed_state = copy(state)
    observed_state.is_abandoned, observed_state.delivery = is_abandoned, delivery or state.delivery
    observed_state.unsynced_gate_changes = gate_changes
    return observed_state


def copy_with_forge_links(state: State, forge_links: dict[str | None, ForgeItemLinked]) -> State:
    """Return a shallow copy of `state` with `forge_links`, for rendering links before they are recorded."""
    linked_state = copy(state)
    linked_state.forge_links = forge_links
    return linked_state


def copy_with_approvers(state: State, events: Sequence[ApproverEvent]) -> State:
    """Return a shallow copy of `state` with `events` applied, for checking a decision before they are recorded."""
    updated_state = copy(state)
    updated_state.teams, updated_state.code_owners = dict(state.teams), dict(state.code_owners)
    for event in events:
        GATE_REDUCERS[type(event)](updated_state, event)
    return updated_state


def build_shard_state(events: Sequence[AnyEvent], task_ids: Sequence[str], budget: Budget) -> State:
    """Return the state after `events` as one shard sees it: only `task_ids` are ready, and `budget` is its limit."""
    state = replay_events(events)
    tasks = {task_id: state.tasks[task_id] for task_id in task_ids}
    state.tasks.ready_by_stage = {tasks[task_ids[0]].stage: tasks}
    state.budget = budget
    return state
