"""Convert the `answer`, `continue`, `rerun`, `update`, `resolve` and `cancel` commands into events and effects."""

from datetime import timedelta
lazy from difflib import get_close_matches

from msgspec.structs import replace

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.effects import EventOrEffect, ResolvedSignal, UpdateRunBase
from gitflow_zoo.core.signals import Signal
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.core.state.task_graph import Task
from gitflow_zoo.core.values import Note
from gitflow_zoo.errors import Refused
from gitflow_zoo.spec.model import Workflow

ANSWER_TIME_TOLERANCE = timedelta(seconds=5)
"""A forge rounds the time of a comment, and its clock differs from the engine's."""


def handle_run_command(state: State, resolved: ResolvedSignal) -> list[EventOrEffect]:
    """Return the events and effects for the command `resolved`. Raise `Refused` if it does not apply to `state`."""
    signal = resolved.signal
    match signal.kind:
        case "answer":
            return [_handle_answer(state, signal)]
        case "continue":
            return [_handle_continue(state, signal)]
        case "rerun":
            return _handle_rerun(state, signal)
        case "update":
            return [_handle_update(state, signal)]
        case "resolve":
            return [_handle_resolve(state, signal)]
        case "cancel" if state.terminal_status and not state.gates:
            raise Refused(f"Run {state.run} has already {state.terminal_status}.")
        case "cancel":
            return [ev.RunCancelled(by=signal.by, signal=signal.id, text=signal.text)]
    reason = signal.text if signal.kind == "help" else ""
    return [ev.SignalIgnored(kind=signal.kind, by=signal.by, signal=signal.id, branch=signal.branch, reason=reason)]


def find_task(state: State, task_name: str) -> Task:
    """Return the task whose id, or whose `stage/key` with the unsanitized item key, is `task_name`; or else that group.

    Raise `Refused` if there is none.
    """
    if task := state.tasks.get(task_name) or state.tasks.groups.get(task_name):
        return task
    stage_name, _, item_key = task_name.partition("/")
    for task in state.tasks.items_by_stage.get(stage_name, {}).values():
        if task.item and task.item.key == item_key:
            return task
    close_matches = get_close_matches(task_name[:200], [*state.tasks.by_id, *state.tasks.groups], n=1)
    hint = f"Did you mean {close_matches[0]}?" if close_matches else f"`zoo status {state.run}` lists them."
    raise Refused(f"Run {state.run} has no task {task_name[:200]!r}. {hint}")


def _handle_answer(state: State, signal: Signal) -> ev.QuestionAnswered:
    tasks = state.tasks.list_asking_tasks()
    if signal.task:
        named_task = find_task(state, signal.task)
        tasks = [task for task in tasks if named_task.id in (task.id, task.stage, task.group_id)]
    if not tasks:
        raise Refused(f"{signal.task or f'Run {state.run}'} has no open question. See `zoo status {state.run}`.")
    if len(tasks) > 1:
        task_ids = ", ".join(task.id for task in tasks[:5])
        raise Refused(f"{len(tasks)} tasks have a question ({task_ids}). Name one: `zoo answer {state.run} TASK`.")
    if not signal.text.strip():
        raise Refused("The answer is empty. Write it after the command.")
    (task,) = tasks
    if task.answered_questions and task.pause and signal.time < task.pause.time - ANSWER_TIME_TOLERANCE:
        raise Refused(f"This answer is older than the question that {task.id} has now. Read that, then answer again.")
    return ev.QuestionAnswered(task=task.id, by=signal.by, signal=signal.id, text=signal.text)


def _handle_continue(state: State, signal: Signal) -> ev.RunContinued:
    if state.terminal_status:
        raise Refused(f"Run {state.run} has {state.terminal_status}. To redo a task: `zoo rerun {state.run} TASK`.")
    formatted_cost = f"${state.usage.usd:.2f}"
    if signal.budget is not None and not state.usage.usd < signal.budget < float("inf"):
        raise Refused(f"The budget is for the whole run, which has spent {formatted_cost}. Give a larger amount.")
    if state.is_blocked_by_budget and signal.budget is None:
        raise Refused(f"The budget is spent ({formatted_cost}). Raise it: `zoo continue {state.run} --budget USD`.")
    # A stage or an agent review that the budget interrupted is already released. Resume it instead of another stage.
    was_interrupted_by_budget = state.is_budget_exhausted and (
        state.has_pending_agent_review or not all(map(state.is_stage_paused, state.tasks.ready_by_stage))
    )
    task_ids = tuple(task.id for task in state.tasks.list_tasks_at_turn_limit())
    paused_stages = (
        [] if was_interrupted_by_budget or task_ids else list(filter(state.is_stage_paused, state.tasks.ready_by_stage))
    )
    next_stage = min(paused_stages, key=state.tasks.stage_indexes.__getitem__, default=None)
    if next_stage is None and signal.budget is None and not task_ids:
        cause = f"{', '.join(list(state.gates)[:5])} waits for a decision" if state.gates else "it is not paused"
        if asking_tasks := state.tasks.list_asking_tasks():
            cause = f"{asking_tasks[0].id} waits for an answer"
        raise Refused(f"Run {state.run} has no stage to continue with: {cause}. See `zoo status {state.run}`.")
    return ev.RunContinued(
        stage=next_stage, tasks=task_ids, budget=signal.budget, by=signal.by, signal=signal.id, text=signal.text
    )


def _handle_update(state: State, signal: Signal) -> UpdateRunBase:
    if state.terminal_status == "completed" and state.delivery and state.delivery.state == "merged":
        raise Refused(f"The result of run {state.run} has been merged, so there is nothing to update.")
    return UpdateRunBase(signal)


def _handle_rerun(state: State, signal: Signal) -> list[EventOrEffect]:
    task_name, plan = signal.task, signal.plan
    if task_name is None:
        raise Refused(f"Name the task to redo: `zoo rerun {state.run} TASK`.")
    is_new_stage, stage_name = False, task_name.partition("/")[0]
    if plan:
        _validate_locks_preserved(state, plan.workflow)
        if stage_name not in plan.workflow.stages:
            raise Refused(f"The spec has no stage {stage_name!r}. Name one of its stages.")
        old_stage = state.workflow.stages.get(stage_name)
        is_new_stage = old_stage is None or bool(old_stage.foreach) != bool(plan.workflow.stages[stage_name].foreach)
    if is_new_stage:
        task_ids: tuple[str, ...] = (stage_name,)
    else:
        task_ids = tuple(task.id for task in _select_rerun_tasks(state, find_task(state, task_name), signal))
    steps: list[EventOrEffect] = []
    if plan and signal.base and plan.base != state.plan.base:
        steps.append(UpdateRunBase(signal, task_ids))
    if plan:
        # Without `--base`, the plan has the base from when the command was sent, and an update may have moved it since.
        plan = plan if signal.base else replace(plan, base=state.plan.base)
        steps.append(ev.RunRevised(plan=plan, by=signal.by, signal=signal.id))
    return [*steps, _build_rerun_event(task_ids, signal)]


def _select_rerun_tasks(state: State, task: Task, signal: Signal) -> list[Task]:
    """Return the tasks that a rerun of `task` covers: for a `foreach` parent, its failed items or else all items."""
    # A fork also skips tasks that can run, such as its `once` tasks.
    if task.status == "skipped" and not (signal.plan or state.start_event.forked_from):
        raise Refused(f"{task.id} was skipped ({task.reason}), and would be again. Rerun the task that caused it.")
    leaf_tasks = state.tasks.get_leaf_tasks(task) if task.has_current_items else [task]
    rerun_tasks = [leaf for leaf in leaf_tasks if leaf.status == "failed"] or leaf_tasks or [task]
    for leaf in rerun_tasks:
        if state.is_locked(leaf):
            raise Refused(f"{leaf.id} is locked by a gate, and cannot be redone. Start a new run.")
        if leaf.status == "in_doubt":
            raise Refused(f"{leaf.id} is in doubt. First `zoo resolve {state.run} {leaf.id}`.")
    return rerun_tasks


def _validate_locks_preserved(state: State, workflow: Workflow) -> None:
    """Raise `Refused` if the revised `workflow` removes the lock of an approved task."""
    for task in (task for task in state.tasks if task.is_approved and state.get_gate_rules(task.stage).lock):
        stage = workflow.stages.get(task.stage)
        if not (stage and stage.gate and workflow.gates[stage.gate].lock):
            raise Refused(f"{task.id} is locked, and the new spec would unlock it. Keep its gate, or start a new run.")


def _build_rerun_event(task_ids: tuple[str, ...], signal: Signal) -> ev.ReworkRequested:
    notes = (Note(text=signal.text, by=signal.by),) if signal.text else ()
    return ev.ReworkRequested(tasks=task_ids, cause="rerun", notes=notes, by=signal.by, signal=signal.id)


def _handle_resolve(state: State, signal: Signal) -> ev.AnyEvent:
    task = find_task(state, signal.task or "")
    if task.status != "in_doubt":
        raise Refused(f"{task.id} is {task.status}, not in doubt, so there is nothing to resolve.")
    by, text = signal.by, signal.text
    if signal.outcome == "retry":
        return ev.TaskInterrupted(task=task.id, reason=f"{by} requested a retry", by=by, signal=signal.id, text=text)
    if signal.outcome == "fail":
        return ev.TaskFailed(task=task.id, reason=f"{by} resolved it as failed", by=by, signal=signal.id, text=text)
    if signal.outcome is None:
        raise Refused("Specify the outcome: --done, --retry or --fail.")
    if state.get_stage(task).outputs:
        raise Refused(f"{task.id} has outputs, which were lost with the crash. Use --retry or --fail.")
    return ev.TaskResolved(task=task.id, by=by, signal=signal.id, text=text)
