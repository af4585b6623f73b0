"""The JSON representation of a run that the live page renders."""

from collections.abc import Container, Mapping
from typing import Any

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.core.state.task_graph import Task
from gitflow_zoo.core.values import MAX_FAILURE_OUTPUT_CHARS
from gitflow_zoo.views import queries
from gitflow_zoo.views.blockers import WORK_IN_PROGRESS_NOTICE, Blocker, list_blockers
from gitflow_zoo.views.escaping import sanitize_text, truncate_text
from gitflow_zoo.views.event_log import format_event_headline
from gitflow_zoo.views.formatting import format_cost, format_value
from gitflow_zoo.views.post_summary import list_post_rows

MAX_SNAPSHOT_TASK_COUNT = 200
MAX_SNAPSHOT_PATH_COUNT = 50
MAX_SNAPSHOT_EVENT_COUNT = 500
MAX_TEXT_LENGTH = 2000
"""The limit for a param's value and an event's message."""


def build_run_snapshot(state: State) -> dict[str, Any]:
    """Return the page's view of `state`. For a large run, include only the tasks that most need attention."""
    tasks = queries.select_priority_tasks(state, MAX_SNAPSHOT_TASK_COUNT)
    stage_names = dict.fromkeys(task.id for task in tasks if task.item is None)
    delivery = state.delivery if state.terminal_status == "completed" else None
    return {
        "id": state.run,
        "name": state.workflow.title,
        "status": state.status,
        "is_stopped": state.is_stopped or state.is_abandoned,
        "seq": state.seq,
        "cost": format_cost(state.usage),
        "params": format_params(state.plan.params, MAX_TEXT_LENGTH),
        "issue_url": queries.get_forge_url(state, None),
        "delivery": delivery and {"state": delivery.state, "branch": delivery.branch},
        "stages_left_out": len(state.workflow.stages) - len(stage_names),
        "stages": [_build_stage_json(state, name, stage_names) for name in stage_names],
        "tasks_left_out": len(state.tasks.by_id) - len(tasks),
        "tasks": [_build_task_json(state, task) for task in tasks],
        "stops": [
            _build_blocker_json(state, blocker)
            for blocker in list_blockers(state)
            if state.status != "running" or blocker is not WORK_IN_PROGRESS_NOTICE
        ],
        "gates": [
            {"id": gate, "branch": review.branch, "url": queries.get_forge_url(state, review.branch)}
            for gate, review in state.gates.items()
        ],
        "artifacts": [
            {
                "name": name,
                "status": artifact.status,
                "paths": artifact.paths[:MAX_SNAPSHOT_PATH_COUNT],
                "path_count": len(artifact.paths),
            }
            for name, artifact in queries.summarize_artifacts(state).items()
        ],
        "posts": [{"text": text, "url": url} for text, url in list_post_rows(state)],
        "events": list(map(_build_event_json, state.events[-MAX_SNAPSHOT_EVENT_COUNT:])),
    }


def format_params(params: Mapping[str, object], max_length: int) -> dict[str, str]:
    return {name: truncate_text(sanitize_text(format_value(value)), max_length) for name, value in params.items()}


def _build_stage_json(state: State, name: str, visible_stage_names: Container[str]) -> dict[str, Any]:
    stage, task = state.workflow.stages[name], state.tasks[name]
    return {
        "id": name,
        "name": stage.name or name,
        "needs": [dependency for dependency in stage.dependencies if dependency in visible_stage_names],
        "command": stage.run,
        "gated": stage.gate is not None,
        "status": _get_task_status(state, task),
        "round": queries.get_latest_round(state, task),
        "reused_from": queries.get_reuse_source(state, task),
        "tally": "" if state.is_abandoned else queries.format_item_counts(state, task),
    }


def _get_task_status(state: State, task: Task) -> str:
    return "denied" if task.has_denied_draft else queries.get_display_status(state, task)


def _build_task_json(state: State, task: Task) -> dict[str, Any]:
    return {
        "id": task.id,
        "stage": task.stage,
        "is_item": task.item is not None,
        "status": _get_task_status(state, task),
        "round": queries.get_latest_round(state, task),
        "cost": format_cost(queries.get_aggregate_usage(state, task)),
        "reused_from": queries.get_reuse_source(state, task),
        "reason": task.reason or "",
        "printed": sanitize_text(task.captured_output).rstrip(),
        "is_output_cut": len(task.captured_output) >= MAX_FAILURE_OUTPUT_CHARS,
        "transcript_count": len(task.transcripts),
    }


def _build_blocker_json(state: State, blocker: Blocker) -> dict[str, Any]:
    review = blocker.review
    commands = [(command.format_for_shell("zoo", state.run), command.purpose) for command in blocker.commands]
    if blocker.merge_command:
        commands.append((blocker.merge_command, "merge it into your own branch"))
    return {
        "headline": blocker.headline,
        "details": blocker.details,
        "printed": blocker.output_tail,
        "url": blocker.url,
        "log_url": blocker.log_url,
        "commands": [{"typed": command_line, "purpose": purpose} for command_line, purpose in commands],
        "task": blocker.task and _build_task_json(state, blocker.task),
        "review": review
        and {
            "gate": review.gate,
            "branch": review.branch,
            "round": review.round,
            "has_new_commits": state.unsynced_gate_changes.get(review.gate) == "edited",
        },
    }


def _build_event_json(event: ev.AnyEvent) -> dict[str, Any]:
    text = truncate_text(sanitize_text(getattr(event, "text", "")), MAX_TEXT_LENGTH)
    return {"seq": event.seq, "time": event.time, "headline": format_event_headline(event), "text": text}
