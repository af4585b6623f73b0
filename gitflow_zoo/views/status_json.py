"""Build the JSON document that `zoo status --json` prints."""

from collections import defaultdict
from typing import Any

from msgspec.structs import asdict

from gitflow_zoo.core.branch_names import get_main_branch
from gitflow_zoo.core.events import UsageRecorded
from gitflow_zoo.core.rules.review_authorization import expand_teams, get_authorized_reviewers
from gitflow_zoo.core.state.run_state import GateReview, State
from gitflow_zoo.core.state.task_graph import Task
from gitflow_zoo.core.values import Usage
from gitflow_zoo.views import queries
from gitflow_zoo.views.blockers import ABANDONED_RUN_REASON
from gitflow_zoo.views.code_owners import get_unapproved_files
from gitflow_zoo.views.formatting import sum_tokens


def build_status_json(state: State) -> dict[str, Any]:
    usage_by_task: dict[str, dict[int, Usage]] = defaultdict(lambda: defaultdict(Usage))
    for event in state.events:
        if isinstance(event, UsageRecorded):
            usage_by_task[event.task][event.round] += event.usage
    gate_json_by_review = {review: _build_gate_json(state, review) for review in state.gates.values()}
    return {
        "id": state.run,
        "spec": state.workflow.id,
        "name": state.workflow.name,
        "status": state.status,
        "stalled": state.active_stalls,
        "stopped": _build_stop_json(state),
        "forge": state.start_event.forge,
        "forked_from": state.start_event.forked_from and asdict(state.start_event.forked_from),
        "fixtures": state.start_event.fixtures and state.start_event.fixtures.directory,
        "started": state.start_event.time,
        "updated": state.events[-1].time,
        "seq": state.seq,
        "params": state.plan.params,
        "base": state.plan.base,
        "branch": get_main_branch(state.run),
        **_build_cost_fields(state.usage),
        "usage": asdict(state.usage),
        "budget_usd": state.budget.usd,
        "issue_url": queries.get_forge_url(state, None),
        "delivery": _build_delivery_json(state) if state.terminal_status == "completed" else None,
        "tasks": {
            task.id: _build_task_json(state, task, gate_json_by_review, usage_by_task.get(task.id, {}))
            for task in state.tasks
        },
        "posts": [{"task": task_id, **asdict(record)} for task_id, record in state.posts.values()],
        "artifacts": _build_artifacts_json(state),
    }


def _build_artifacts_json(state: State) -> dict[str, Any]:
    """Scripts rely on `status` and `paths` to describe usable content, so denied drafts have their own key."""
    denied_drafts = queries.collect_denied_drafts(state)
    return {
        name: asdict(artifact) | ({"denied_paths": list(denied_drafts[name])} if denied_drafts.get(name) else {})
        for name, artifact in queries.summarize_artifacts(state, include_denied=False).items()
    }


def _build_stop_json(state: State) -> dict[str, Any] | None:
    if state.is_stopped and state.sync_failure:
        return {"reason": state.sync_failure.reason, "job_url": state.sync_failure.job_url or None}
    return {"reason": ABANDONED_RUN_REASON, "job_url": None} if state.is_abandoned else None


def _build_delivery_json(state: State) -> dict[str, Any]:
    delivery = state.delivery
    assert delivery
    return {
        "state": delivery.state,
        "branch": delivery.branch,
        "url": queries.get_forge_url(state, delivery.branch),
        "base_branch": delivery.base_branch,
        "conflicts": delivery.conflicts,
        "edited": delivery.edited_paths,
    }


def _build_cost_fields(usage: Usage) -> dict[str, Any]:
    return {"cost_usd": round(usage.usd, 8), "tokens": sum_tokens(usage)}


def _build_task_json(
    state: State, task: Task, gate_json_by_review: dict[GateReview, dict[str, Any]], usage_by_round: dict[int, Usage]
) -> dict[str, Any]:
    review = queries.find_open_review(state, task)
    return {
        "status": queries.get_aggregate_status(state, task),
        "round": queries.get_latest_round(state, task),
        "reason": task.reason,
        "failure_allowed": task.has_allowed_failure,
        "gate": gate_json_by_review[review] if review else None,
        "question": task.open_question and task.open_question.text,
        "question_options": task.open_question and task.open_question.options,
        "reused_from": queries.get_reuse_source(state, task),
        "outdated": task.is_outdated,
        "dropped": task.dropped_paths,
        **_build_cost_fields(queries.get_aggregate_usage(state, task)),
        "rounds": [
            {"round": round_number, **_build_cost_fields(usage), "usage": asdict(usage)}
            for round_number, usage in usage_by_round.items()
        ],
    }


def _build_gate_json(state: State, review: GateReview) -> dict[str, Any]:
    approved_by, missing_vote_count = queries.get_vote_status(state, review)
    reviewers = get_authorized_reviewers(state, review)
    return {
        "id": review.gate,
        "branch": review.branch,
        "url": queries.get_forge_url(state, review.branch),
        "head": review.head,
        "hand_in": review.is_human_submission,
        # An empty list means everyone, so teams without members keep their names.
        "deciders": expand_teams(state, reviewers) or reviewers,
        "approved_by": approved_by,
        "votes_missing": missing_vote_count,
        "files_missing_approval": [
            {"owners": group.owners, "paths": group.paths, "path_count": group.path_count}
            for group in get_unapproved_files(state, review)
        ],
        "deadline": state.get_review_deadline(review),
        "escalated": review.is_escalated,
        "problems": review.validation_errors,
    }
