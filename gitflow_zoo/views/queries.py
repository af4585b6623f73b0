"""Queries on the status of a run's tasks, gates and artifacts, shared by the other views."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from gitflow_zoo.core.rules.review_authorization import (
    count_missing_votes,
    get_authorized_reviewers,
    get_escalation_approvers,
    get_valid_votes,
)
from gitflow_zoo.core.state.run_state import GateReview, State
from gitflow_zoo.core.state.task_graph import Task, TaskStatus
from gitflow_zoo.core.values import ArtifactMap, Note, Usage, flatten_artifacts
from gitflow_zoo.views.code_owners import describe_owner_approvals, get_unapproved_files
from gitflow_zoo.views.formatting import format_count, format_list
lazy from gitflow_zoo.core.rules.rejection_routing import resolve_producer_tasks

type ArtifactStatus = Literal["empty", "denied", "draft", "review", "approved", "locked"]

_ARTIFACT_STATUS_ORDER: tuple[ArtifactStatus, ...] = ("review", "denied", "draft", "approved", "locked")
_ACTIVE_STATUS_PRECEDENCE: tuple[TaskStatus, ...] = ("running", "waiting", "in_doubt", "pending")
_STATUS_PRIORITY_ORDER = ("failed", "in_doubt", "waiting", "running", "pending", "cancelled", "skipped", "done")


class ArtifactSummary(Struct):
    """The status and paths of an artifact's latest version."""

    status: ArtifactStatus
    paths: list[str]


def get_aggregate_status(state: State, task: Task) -> TaskStatus:
    """Return the status of `task` or, for an expanded `foreach` parent, the most active status among its items."""
    if task.phase != "expanded":
        return "waiting" if task.open_question else task.status
    counts = state.tasks.item_status_counts[task.stage]
    if not counts["running"] and any(item.stage == task.stage for item in state.tasks.list_asking_tasks()):
        return "waiting"
    return next((status for status in _ACTIVE_STATUS_PRECEDENCE if counts[status]), "running")


def get_display_status(state: State, task: Task) -> str:
    """Return the aggregate status of `task`, or `stopped` if it is running in an abandoned run."""
    status = get_aggregate_status(state, task)
    return "stopped" if status == "running" and state.is_abandoned else status


def get_latest_round(state: State, task: Task) -> int:
    """Return the round of `task` or, for a `foreach` parent, the highest round among its items."""
    return max((leaf_task.round for leaf_task in state.tasks.get_leaf_tasks(task)), default=0)


def get_reuse_source(state: State, task: Task) -> str | None:
    """Return the run that the result of `task` is from or, if a `foreach` parent reuses every item, the first one's."""
    run_ids = [leaf_task.reused_from for leaf_task in state.tasks.get_leaf_tasks(task)]
    return run_ids[0] if run_ids and all(run_ids) else None


def get_aggregate_usage(state: State, task: Task) -> Usage:
    """Return the usage of `task`, including that of its items if it is a `foreach` parent."""
    items = state.tasks.get_leaf_tasks(task) if state.tasks.is_foreach_parent(task) else ()
    return sum((item.usage for item in items if item.usage != Usage()), task.usage)


def format_item_counts(state: State, task: Task) -> str:
    """Format the item counts of a `foreach` parent by status, such as `2 waiting, 5 done`."""
    counts = Counter() if task.item else state.tasks.item_status_counts.get(task.id, Counter())
    return ", ".join(
        f"{count:,} {status.replace('_', ' ')}"
        for status, count in sorted(counts.items(), key=lambda pair: _STATUS_PRIORITY_ORDER.index(pair[0]))
        if count
    )


def describe_task_note(state: State, task: Task) -> str:
    return task.reason or format_item_counts(state, task) or f"reused from {task.reused_from}" * bool(task.reused_from)


def select_priority_tasks(state: State, limit: int) -> list[Task]:
    """Return at most `limit` tasks, in workflow order.

    Stages, failed items and items in doubt are selected before other items. Within each of the two groups, tasks are
    selected by `_STATUS_PRIORITY_ORDER`.
    """
    tasks = list(state.tasks)
    if len(tasks) <= limit:
        return tasks

    def get_sort_key(task: Task) -> tuple[bool, int]:
        priority = _STATUS_PRIORITY_ORDER.index(get_aggregate_status(state, task))
        return task.item is not None and priority > 1, priority

    selected = set(sorted(tasks, key=get_sort_key)[:limit])
    return [task for task in tasks if task in selected]


def find_open_review(state: State, task: Task) -> GateReview | None:
    """Return the open review that contains `task` or, for a `foreach` parent, its items."""
    review = state.gates.get(state.get_gate_id(task))
    return review if review and (task.id in review.submissions or task.id == review.gate) else None


def get_tasks_under_review(state: State, review: GateReview) -> list[Task]:
    return [task for task_id in review.submissions if (task := state.tasks.get(task_id))]


def list_edit_conflicts(state: State, tasks: list[Task]) -> list[Note]:
    """Return people's edits that could not be merged into the drafts of `tasks` or of their producers."""
    return [
        note for task in dict.fromkeys([*resolve_producer_tasks(state, tasks), *tasks]) for note in task.edit_conflicts
    ]


def get_forge_url(state: State, branch: str | None) -> str | None:
    """Return the URL of the pull request for `branch`, or of the tracking issue if `branch` is None."""
    return link.url if (link := state.forge_links.get(branch)) else None


def get_vote_status(state: State, review: GateReview) -> tuple[list[str], int]:
    """Return the reviewers who approved the current content of `review`, and the number of missing votes."""
    votes = get_valid_votes(state, review)
    return [vote.by for vote in votes], count_missing_votes(state, review, votes)


def describe_approvers(state: State, review: GateReview, default_label: str = "anyone who may push") -> str:
    """Describe who can approve, such as `ann or bob`, `2 of ann, bob and eve` or `cy alone, or 2 of ann and bob`."""
    reviewers = get_authorized_reviewers(state, review)
    escalation_approvers = get_escalation_approvers(state, review)
    quorum = state.get_gate_rules(review.stage, review.is_human_submission).quorum
    if (groups := get_unapproved_files(state, review)) and escalation_approvers != ():
        owner_text = describe_owner_approvals(groups) + (f" ({quorum} people in all)" if quorum > 1 else "")
        return (
            f"{format_list(escalation_approvers, 'or')} alone, or {owner_text}" if escalation_approvers else owner_text
        )
    if quorum == 1 or escalation_approvers == ():
        return format_list(reviewers, "or") or default_label
    regular_reviewers = [reviewer for reviewer in reviewers if reviewer not in (escalation_approvers or ())]
    quorum_text = f"{quorum} of {format_list(regular_reviewers)}" if reviewers else f"{quorum} people who may push"
    return f"{format_list(escalation_approvers, 'or')} alone, or {quorum_text}" if escalation_approvers else quorum_text


def filter_pending_voters(state: State, review: GateReview, reviewers: Iterable[str]) -> list[str]:
    """Return the distinct `reviewers` who have no valid vote on `review`. Votes are matched case-insensitively."""
    voters = {reviewer.casefold() for reviewer in get_vote_status(state, review)[0]}
    return [reviewer for reviewer in dict.fromkeys(reviewers) if reviewer.casefold() not in voters]


def describe_missing_approvals(state: State, review: GateReview) -> str:
    """Return text such as `2 approvals from ann or bob` or `1 approval from cy, or 2 from ann or bob`."""
    _, missing_vote_count = get_vote_status(state, review)
    escalation_approvers = get_escalation_approvers(state, review)
    if get_unapproved_files(state, review):
        return f"approval from {describe_approvers(state, review)}"
    pending_voters = filter_pending_voters(state, review, get_authorized_reviewers(state, review))
    if escalation_approvers and missing_vote_count > 1:
        regular_voters = [voter for voter in pending_voters if voter not in escalation_approvers]
        voter_names = format_list(regular_voters, "or") or "people who may push"
        return f"1 approval from {format_list(escalation_approvers, 'or')}, or {missing_vote_count} from {voter_names}"
    approval_count = missing_vote_count if escalation_approvers is None else 1
    voter_names = format_list(pending_voters, "or") or "people who may push"
    return f"{format_count(approval_count, 'approval')} from {voter_names}"


def list_output_paths(artifact_maps: Iterable[ArtifactMap]) -> list[str]:
    """Return the distinct paths in `artifact_maps` that have a tree entry, in order of first occurrence."""
    paths = (path for artifacts in artifact_maps for path, entry in flatten_artifacts(artifacts).items() if entry)
    return list(dict.fromkeys(paths))


def collect_denied_drafts(state: State) -> ArtifactMap:
    """Return the denied drafts that are the latest versions of their paths.

    A run goes on without a draft whose task is skipped, so that one counts only if its artifact has no other content.
    """
    denied_tasks = [task for task in state.tasks.by_id.values() if task.has_denied_draft]
    if not denied_tasks:
        return {}
    waiting_outputs = [task.outputs for task in state.tasks if task.status == "waiting"]
    accepted_outputs = [task.accepted_outputs for task in state.tasks]
    written_names = {name for outputs in (*waiting_outputs, *accepted_outputs) for name in outputs}
    waiting_paths = set(list_output_paths(waiting_outputs))
    drafts: ArtifactMap = {}
    for task in denied_tasks:
        for name, version in task.outputs.items():
            if task.status == "failed" or name not in written_names:
                entries = {path: entry for path, entry in version.items() if entry and path not in waiting_paths}
                drafts.setdefault(name, {}).update(entries)
    return drafts


def summarize_artifacts(state: State, include_denied: bool = True) -> dict[str, ArtifactSummary]:
    """Summarise the latest version of each artifact. Its status is the least advanced status among its paths."""
    statuses_by_artifact: dict[str, dict[str, ArtifactStatus]] = {name: {} for name in state.workflow.artifacts}
    for name in statuses_by_artifact.keys() & state.input_overrides.keys():
        statuses_by_artifact[name] = dict.fromkeys(state.input_overrides[name], "draft")
    for task in state.tasks:
        status: ArtifactStatus = "locked" if state.is_locked(task) else "approved" if task.is_approved else "draft"
        outputs = task.accepted_outputs
        if task.has_partial_draft:
            status, outputs = "draft", task.outputs | task.partial_outputs
        elif task.status == "waiting" or (task.outputs and find_open_review(state, task)):
            status, outputs = "review", task.outputs
        for name, version in outputs.items():
            path_statuses = statuses_by_artifact.get(name, {})
            path_statuses.update(
                (path, status) for path, entry in version.items() if entry and path_statuses.get(path) != "review"
            )
    for name, version in collect_denied_drafts(state).items() if include_denied else ():
        statuses_by_artifact.get(name, {}).update(dict.fromkeys(version, "denied"))
    return {
        name: ArtifactSummary(
            min(path_statuses.values(), key=_ARTIFACT_STATUS_ORDER.index) if path_statuses else "empty",
            list(path_statuses),
        )
        for name, path_statuses in statuses_by_artifact.items()
    }
