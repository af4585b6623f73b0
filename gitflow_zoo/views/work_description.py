"""Describe a run's work from its tasks' summaries: a title, the approvals, and the delivery's commit message."""

import re
from collections.abc import Iterator

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.core.state.task_graph import Task
from gitflow_zoo.views.escaping import escape_commit_text, escape_title, sanitize_line, sanitize_text
from gitflow_zoo.views.formatting import format_count, format_list
from gitflow_zoo.views.queries import get_forge_url

MAX_TITLE_LENGTH = 72
MAX_LISTED_COUNT = 10
"""The maximum number of summaries, and of approvals, in a description."""
MAX_SUMMARY_LENGTH = 2000


def extract_work_title(tasks: list[Task]) -> str:
    """Return the first sentence of the summary in the last stage of `tasks` that has one, unless it has several."""
    summarized_tasks = [task for task in tasks if task.initial_summary.strip()]
    if not summarized_tasks or [task.stage for task in summarized_tasks].count(summarized_tasks[-1].stage) > 1:
        return ""
    return _extract_first_sentence(summarized_tasks[-1].initial_summary)


def _extract_first_sentence(summary: str) -> str:
    first_line = sanitize_text(summary).strip().partition("\n")[0]
    first_sentence = re.split(r"(?<=[^\s.]{3})\.\s", first_line.lstrip("# "), maxsplit=1)[0]
    return sanitize_line(first_sentence.removesuffix("."), MAX_TITLE_LENGTH)


def join_summaries(task: Task, latest_summary: str) -> str:
    """Return the first summary of `task`, which describes the work, and `latest_summary` if that is a revision's."""
    initial_summary, latest_summary = task.initial_summary.strip(), latest_summary.strip()
    if initial_summary and latest_summary and initial_summary != latest_summary:
        return f"{initial_summary}\n\nLast revision: {latest_summary}"
    return initial_summary or latest_summary


def list_delivering_tasks(state: State) -> list[Task]:
    """Return the commands and agents' tasks that wrote delivered artifacts in this run, in workflow order."""
    delivered_names = {name for name, artifact in state.workflow.artifacts.items() if artifact.deliver}
    return [
        task
        for task in state.tasks
        if state.get_stage(task).kind in ("command", "agent")
        and not task.reused_from
        and not delivered_names.isdisjoint(task.accepted_outputs)
    ]


def format_delivery_title(state: State) -> str:
    """Return the unescaped title of the work or, without a summary, that of the run's issue or workflow."""
    issue_title = str((state.start_event.issue or {}).get("title") or "")
    title = extract_work_title(list_delivering_tasks(state)) or issue_title.strip() or state.workflow.title
    return sanitize_line(title, MAX_TITLE_LENGTH)


def iter_summaries(state: State) -> Iterator[tuple[Task, str]]:
    """Yield the first tasks with delivered work and a summary, each with its first summary and its latest one."""
    tasks = [task for task in list_delivering_tasks(state) if (task.initial_summary + task.summary).strip()]
    for task in tasks[:MAX_LISTED_COUNT]:
        yield task, join_summaries(task, task.summary)


def list_approvals(state: State) -> list[ev.GateApproved]:
    """Return the latest approval of each gate that still has an approved task."""
    return list(
        {task.approval.seq: task.approval for task in state.tasks if task.is_approved and task.approval}.values()
    )


def describe_reused_approvals(state: State) -> str:
    """Describe the tasks whose approvals are from earlier runs. Empty if there are none."""
    citations = [task.approval_citation for task in state.tasks if task.is_approved and not task.approval]
    if not (cited := list(filter(None, citations))):
        return ""
    run_ids = list(dict.fromkeys(citation.run for citation in cited))
    approvers = list(dict.fromkeys(name for citation in cited for name in citation.approvers))
    return f"{format_count(len(cited), 'task')} approved by {format_list(approvers)} in {format_list(run_ids)}"


def describe_approvers(approval: ev.GateApproved) -> str:
    approvers = format_list(list(approval.votes)) or approval.by
    return {"timeout": "timeout", "agent": f"the agent {approvers}"}.get(approval.method, approvers)


def format_delivery_commit_message(state: State, is_revision: bool) -> str:
    """Return the message of a commit that adds accepted work to the result. `is_revision` if it is not the first."""
    title = format_delivery_title(state)
    summaries = [(task, task.summary if is_revision else summary) for task, summary in iter_summaries(state)]
    if is_revision and len(summaries) == 1:
        title = _extract_first_sentence(summaries[0][1]) or title
    bodies = [
        (task, re.sub(rf"\A\s*{re.escape(title)}(\.\s+|\.?\s*(\n|\Z))", "", summary).strip())
        for task, summary in summaries
    ]
    paragraphs = [
        escape_commit_text(f"{task.id}: {body}" if len(bodies) > 1 else body, MAX_SUMMARY_LENGTH)
        for task, body in bodies
        if body
    ]
    links = [f"Issue: {issue['url']}"] if (issue := state.start_event.issue) and issue.get("url") else []
    for approval in list_approvals(state)[:MAX_LISTED_COUNT]:
        url = get_forge_url(state, approval.branch) if approval.branch else None
        links.append(
            escape_title(f"Approved: {approval.gate} by {describe_approvers(approval)}", 200) + f" {url}" * bool(url)
        )
    if reused_approvals := describe_reused_approvals(state):
        links.append(escape_title(f"Reused: {reused_approvals}", 200))
    links.append(escape_title(f"Run: {state.run} ({sanitize_line(state.workflow.title, 100)})", 200))
    return "\n\n".join([escape_title("Revise: " * is_revision + title), *paragraphs, "\n".join(links)])
