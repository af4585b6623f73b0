"""Convert the signals that concern a run's delivery into events and effects."""

from collections import defaultdict

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.delivery import Delivery
from gitflow_zoo.core.effects import EventOrEffect, RecordDeliveryOutcome, ResolvedSignal
from gitflow_zoo.core.rules.rejection_routing import require_repeatable_tasks, resolve_producer_tasks
from gitflow_zoo.core.signals import DECISION_SIGNAL_KINDS, Signal
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.core.state.task_graph import Task
from gitflow_zoo.core.values import Note
from gitflow_zoo.errors import Refused
lazy from gitflow_zoo.core.rules.run_commands import find_task


def find_targeted_delivery(state: State, signal: Signal) -> Delivery | None:
    """Return the run's delivery if `signal` decides on it, or None if it is no decision or concerns a gate."""
    if state.delivery is None or signal.kind not in DECISION_SIGNAL_KINDS:
        return None
    if signal.branch is None:
        return state.delivery if signal.kind == "reject" and state.terminal_status == "completed" else None
    named_task = state.tasks.get_group_or_task(signal.task or "")
    names_open_gate = named_task and state.get_gate_id(named_task) in state.gates
    return state.delivery if signal.branch == state.delivery.branch and not names_open_gate else None


def handle_delivery_decision(state: State, resolved: ResolvedSignal) -> list[EventOrEffect]:
    """Return the response to a decision on the delivery. Raise `Refused` if it has no meaning there."""
    if resolved.signal.kind in ("merge", "close", "reopen"):
        return [RecordDeliveryOutcome(resolved.signal)]
    if resolved.signal.kind != "reject":
        raise Refused(
            "The delivery is not a gate. Merge it to take the result, or close it. For a gate, name its task."
        )
    return _route_rejection(state, resolved)


def _route_rejection(state: State, resolved: ResolvedSignal) -> list[EventOrEffect]:
    """Send each line comment to the task that wrote its file, and the other notes to the named or the last writer."""
    signal = resolved.signal
    general_notes = [Note(text=signal.text, by=signal.by)] if signal.text else []
    notes_by_task: dict[Task, list[Note]] = defaultdict(list)
    for comment in signal.comments:
        writer = resolved.writers_by_path.get(comment.path or "")
        (notes_by_task[writer] if writer else general_notes).append(comment)
    if general_notes or not notes_by_task:
        for task in _select_default_targets(state, resolved, list(notes_by_task)):
            notes_by_task[task][:0] = general_notes
    if not notes_by_task:
        raise Refused(f"No stage wrote a delivered file, so none can redo it. Try `zoo rerun {state.run} TASK`.")
    require_repeatable_tasks(state, notes_by_task, f"Name another task, or commit the change to {state.result_branch}.")
    events: list[EventOrEffect] = [
        ev.DeliveryRejected(comments=signal.comments, by=signal.by, signal=signal.id, text=signal.text)
    ]
    for task, notes in notes_by_task.items():
        origin = (task.id, *(gate_task.id for gate_task in state.tasks.iter_downstream_gates(task)))
        events.append(ev.ReworkRequested(tasks=(task.id,), cause="rejection", notes=tuple(notes), origin=origin))
    return events


def _select_default_targets(state: State, resolved: ResolvedSignal, commented_tasks: list[Task]) -> list[Task]:
    """Return the tasks that get the notes without a writer. Of the items of a stage, prefer those with comments."""
    if resolved.signal.task:
        return resolve_producer_tasks(state, state.tasks.get_leaf_tasks(find_task(state, resolved.signal.task)))
    last_writers = set(resolved.last_writers)
    return [task for task in commented_tasks if task in last_writers] or list(resolved.last_writers)
