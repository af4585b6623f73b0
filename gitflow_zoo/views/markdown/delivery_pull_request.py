"""Render the pull request that delivers a run's result."""

from collections.abc import Iterator

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.delivery import Delivery
from gitflow_zoo.core.forge_view import CommitStatusView, PullRequestView
from gitflow_zoo.core.reducers.run_events import replay_events
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.core.values import find_covering_path
from gitflow_zoo.views import queries, work_description
from gitflow_zoo.views.blockers import list_blockers
from gitflow_zoo.views.delivery_notices import describe_delivery_conflict, iter_delivery_warnings
from gitflow_zoo.views.escaping import escape_markdown, escape_title, format_block_quote, format_code_span
from gitflow_zoo.views.formatting import format_timestamp
from gitflow_zoo.views.markdown import elements
from gitflow_zoo.views.markdown.allowed_failures import format_failure_alert
from gitflow_zoo.views.markdown.file_preview import ContentReader
from gitflow_zoo.views.markdown.gate_pull_request import filter_valid_logins
from gitflow_zoo.views.markdown.tracking_issue import MAX_ROW_COUNT, format_blocker_markdown, format_metadata_section


def build_delivery_pull_request(
    state: State, repository_url: str | None, content_reader: ContentReader
) -> PullRequestView | None:
    """Build the pull request that merges the run's result into its base branch.

    Return None if there is none to show: the run has not delivered, or a person has merged or closed the delivery.
    """
    delivery = state.delivery
    if delivery is None or not delivery.base_branch or state.workflow.deliver in ("none", "push"):
        return None
    if not (delivery.is_unmerged or (delivery.state == "empty" and delivery.branch in state.forge_links)):
        return None
    if delivery.merge and delivery.merge.head == delivery.head:
        return None  # Newer work is held back by a conflict, which the tracking issue shows.
    delivered_state = _get_delivered_state(state)
    file_rows = list(_render_file_rows(delivered_state, delivery, repository_url, content_reader))
    blocks = [
        _format_introduction(state, repository_url),
        *_render_alerts(state, delivery),
        format_failure_alert(delivered_state.tasks.list_failed_tasks(are_allowed=True)),
        elements.format_section("What changed", *render_summary_blocks(delivered_state)),
        elements.format_section("Files", elements.format_bullet_list(file_rows, MAX_ROW_COUNT)),
        elements.format_section("Approvals", elements.format_bullet_list(list(render_approvals(delivered_state)))),
        *elements.format_agent_sections(list(delivered_state.tasks), repository_url),
        elements.format_section("What you can do", _format_actions(state, delivery)),
        format_metadata_section(state, repository_url),
    ]
    reviewers, review_request_seq = _find_review_request(state)
    return PullRequestView(
        branch=delivery.branch,
        base=delivery.base_branch,
        head=delivery.head,
        title=escape_title(work_description.format_delivery_title(delivered_state)),
        body=elements.join_blocks_within_limit(blocks, elements.build_path_url(repository_url, delivery.head, "./")),
        is_open=delivery.is_unmerged,
        commit_status=_build_commit_status(state, delivery),
        reviewers=reviewers,
        review_request_seq=review_request_seq,
        labels=("zoo", "zoo:result"),
    )


def render_summary_blocks(state: State) -> Iterator[str]:
    summaries = list(work_description.iter_summaries(state))
    for task, summary in summaries:
        yield format_code_span(task.id) * (len(summaries) > 1)
        yield format_block_quote(summary, 8000 // len(summaries))


def _get_delivered_state(state: State) -> State:
    """Return the run as it was when it completed the work that the result has, which newer work may not be."""
    if state.terminal_status == "completed" and not (state.delivery and state.delivery.result_conflicts):
        return state
    delivered_seq, has_conflict = state.seq, False
    for event in state.events:
        if isinstance(event, ev.DeliveryUpdated):
            has_conflict = bool(event.delivery.result_conflicts)
        elif isinstance(event, ev.RunEnded) and event.status == "completed" and not has_conflict:
            delivered_seq = event.seq
    return replay_events(state.events[:delivered_seq])


def _format_introduction(state: State, repository_url: str | None) -> str:
    run_link = elements.format_link(f"run {format_code_span(state.run)}", queries.get_forge_url(state, None))
    text = f"The result of “{escape_markdown(state.workflow.title, 100)}”, {run_link}"
    if issue := state.start_event.issue:
        issue_url = repository_url and f"{repository_url}/issues/{issue['number']}"
        issue_link = elements.format_link(escape_markdown(f"issue {issue['number']}"), issue_url)
        return f"{text}, for {issue_link}: {escape_markdown(str(issue.get('title', '')), 200)}"
    return f"{text}."


def _render_alerts(state: State, delivery: Delivery) -> Iterator[str]:
    if delivery.state == "empty":
        yield elements.format_alert("NOTE", "The run no longer changes anything, so this is closed.")
    elif state.terminal_status != "completed":
        headline = "The work was not redone" if state.terminal_status else "The work is being redone"
        yield elements.format_alert("WARNING", f"**{headline}.** A merge now takes the previous version.")
        yield from (format_blocker_markdown(state, blocker) for blocker in list_blockers(state) if blocker.review)
    elif delivery.state == "conflicted":
        conflict = escape_markdown(describe_delivery_conflict(delivery), 1000)
        yield elements.format_alert("CAUTION", f"{conflict} Comment `/zoo update` to have that resolved.")
    for warning in iter_delivery_warnings(state, delivery):
        yield elements.format_alert("NOTE", escape_markdown(warning, 1000))
    if delivery.is_unmerged and not delivery.starts_ci:
        yield format_ci_alert(delivery)


def format_ci_alert(delivery: Delivery) -> str:
    cause = (
        "zoo has neither the secret `ZOO_TOKEN` nor an App"
        if delivery.is_approved
        else "it has changes that no person approved at a gate"
    )
    return elements.format_alert(
        "NOTE",
        f"This repository's workflows do not start here by themselves, because {cause}. "
        "To run them, read the changes, then approve the waiting runs or close and reopen this pull request.",
    )


def _format_actions(state: State, delivery: Delivery) -> str:
    base_branch = format_code_span(delivery.base_branch or "")
    automatic_merge = " zoo does so once the repository's rules allow, if people approved every change at a gate."
    return elements.format_bullet_list(
        [
            f"✅ **Merge** to bring this into {base_branch}." + automatic_merge * (state.workflow.deliver == "merge"),
            "✏️ **Request changes** in a review, or comment `/zoo reject NOTES`, to have it redone. Or commit here.",
            f"🔄 Comment `/zoo update` to catch up with {base_branch}, or to have a conflict with it resolved.",
            f"⛔ **Close** to leave it on {format_code_span(delivery.branch)}.",
        ]
    )


def _build_commit_status(state: State, delivery: Delivery) -> CommitStatusView | None:
    if delivery.state == "empty":
        return None
    if not state.terminal_status:
        return CommitStatusView("pending", "The work is being redone. Wait for the next version.")
    if state.terminal_status != "completed":
        return CommitStatusView("failure", f"The work was not redone: the run {state.terminal_status}.")
    if delivery.state == "conflicted":
        return CommitStatusView("failure", "It has conflicts. Comment /zoo update.")
    # Success only replaces an earlier status, which saves a request for most deliveries.
    end_count = sum(isinstance(event, ev.RunEnded) for event in state.events)
    updates = (event for event in state.events if isinstance(event, ev.DeliveryUpdated))
    has_earlier_status = end_count > 1 or any(event.delivery.state == "conflicted" for event in updates)
    return CommitStatusView("success", "The run is complete.") if has_earlier_status else None


def _render_file_rows(
    state: State, delivery: Delivery, repository_url: str | None, content_reader: ContentReader
) -> Iterator[str]:
    """Yield a row for each file that the accepted work in `delivery` changes."""
    artifact_index = state.artifact_index
    for path, _, entry in content_reader.diff_delivery(delivery.content) if delivery.content else ():
        artifact_path = find_covering_path(path, artifact_index.artifact_by_path)
        accepted = artifact_index.get_visible_entry(artifact_path, state.tasks) if artifact_path else None
        status = "approved" if accepted and accepted.task.is_approved else "not reviewed"
        link = elements.format_file_link(repository_url, delivery.head, path)
        label = link if entry else f"{format_code_span(path)} (deleted)"
        yield f"{label}: {'locked' if accepted and state.is_locked(accepted.task) else status}"


def render_approvals(state: State) -> Iterator[str]:
    for approval in work_description.list_approvals(state):
        url = queries.get_forge_url(state, approval.branch) if approval.branch else None
        gate_link = elements.format_link(format_code_span(approval.gate), url)
        approvers = escape_markdown(work_description.describe_approvers(approval))
        yield f"{gate_link}: approved by {approvers}, {format_timestamp(approval.time)}"
    if reused_approvals := work_description.describe_reused_approvals(state):
        yield f"Reused: {escape_markdown(reused_approvals)}"


def _find_review_request(state: State) -> tuple[tuple[str, ...], int]:
    """Return those whose requested changes the latest completion answered, and the `seq` of that completion."""
    reviewers: tuple[str, ...] = ()
    waiting_reviewers: dict[str, None] = {}
    request_seq = 1
    for event in state.events:
        if isinstance(event, ev.DeliveryRejected):
            waiting_reviewers[event.by] = None
        elif isinstance(event, ev.RunEnded) and event.status == "completed" and waiting_reviewers:
            reviewers, request_seq, waiting_reviewers = filter_valid_logins(waiting_reviewers), event.seq, {}
    return reviewers, request_seq
