"""Build a gate's pull request: its title, body, commit status and requested reviewers."""

import re
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.branch_names import get_main_branch
from gitflow_zoo.core.forge_view import CommitStatusView, PullRequestView
from gitflow_zoo.core.rules.rejection_routing import resolve_producer_tasks
from gitflow_zoo.core.rules.review_authorization import get_authorized_reviewers
from gitflow_zoo.core.state.run_state import GateReview, State
from gitflow_zoo.core.state.task_graph import TERMINAL_TASK_STATUSES, Task
from gitflow_zoo.views import mermaid, queries
from gitflow_zoo.views.code_owners import get_unapproved_files, iter_approver_problems
from gitflow_zoo.views.escaping import (
    escape_markdown,
    escape_markdown_with_code,
    escape_title,
    format_code_block,
    format_code_span,
    sanitize_line,
)
from gitflow_zoo.views.formatting import format_cost, format_list, format_timestamp, punctuate_sentence
from gitflow_zoo.views.markdown import elements
from gitflow_zoo.views.markdown.allowed_failures import format_failure_alert, list_failures_before_review
from gitflow_zoo.views.markdown.file_preview import ContentReader
from gitflow_zoo.views.markdown.post_content import render_post_previews
from gitflow_zoo.views.markdown.review_history import ReviewHistory, ReviewRound
from gitflow_zoo.views.markdown.review_instructions import (
    format_approvers_and_deadline,
    format_owner_table,
    format_review_actions,
)
from gitflow_zoo.views.markdown.reviewer_selection import list_reviewer_candidates
from gitflow_zoo.views.markdown.round_summary import compute_round_changes, format_change_summary, format_outcome_counts
from gitflow_zoo.views.markdown.submission_sections import render_submission_sections
from gitflow_zoo.views.markdown.supersession_comments import describe_superseding_push
from gitflow_zoo.views.work_description import extract_work_title

MAX_REQUESTED_REVIEWER_COUNT = 15
PREMATURE_MERGE_WARNING = "**This was merged before the requested changes were made. They are not included.**"
_COMMENT_COMMAND_HINT = (
    "You can also decide in a comment: `/zoo approve`, `/zoo reject what to change` or `/zoo deny`. "
    "If this was opened with your own token, you can neither approve nor request changes, so use those. "
    "Your own commits to this branch are kept, and what you merge is what is approved."
)
_AUTHOR_PHRASES_BY_STAGE_KIND = {
    "agent": "An AI agent wrote this",
    "command": "A script made this",
    "human": "A person wrote this",
}


def build_gate_pull_request(
    state: State, review: GateReview, history: ReviewHistory, repository_url: str | None, content_reader: ContentReader
) -> PullRequestView:
    """Build the pull request for `review`. Once approved, it shows the content of the approved commit."""
    review_round = history.latest_round_by_branch[review.branch]
    closing_event = history.closing_event_by_branch.get(review.branch)
    is_open = review.outcome is None
    if isinstance(closing_event, ev.GateApproved) and closing_event.head:
        submissions = {
            task_id: ev.Submission(round=0, fingerprint="", outputs=outputs)
            for task_id, outputs in closing_event.outputs.items()
        }
        review = replace(
            review, head=closing_event.head, submissions=submissions, inputs_commit=review_round.event.inputs_commit
        )
    if review.stage not in state.workflow.stages:
        blocks = [_format_review_outcome(review, history)]
    else:
        opening_blocks = (
            _render_review_request(state, review, review_round, repository_url, content_reader)
            if is_open
            else [_format_review_outcome(review, history)]
        )
        blocks = [
            *opening_blocks,
            *render_post_previews(state, review, content_reader),
            *render_submission_sections(state, review, review_round, repository_url, content_reader),
            *_render_context_sections(state, review, review_round, repository_url),
        ]
    return PullRequestView(
        branch=review.branch,
        base=get_main_branch(state.run),
        head=review.head,
        title=_format_title(state, review),
        body=elements.join_blocks_within_limit(blocks, elements.build_path_url(repository_url, review.head, "./")),
        is_open=is_open,
        commit_status=build_gate_commit_status(state, review) if is_open else None,
        reviewers=(reviewers := _select_reviewers(state, review, history) if is_open else ()),
        no_reviewer_comment=_format_no_reviewer_comment(state, reviewers),
        review_request_seq=history.review_requests.request_seq_by_gate[review.gate],
        labels=("zoo", "zoo:hand-in" if review.is_human_submission else "zoo:review"),
    )


def build_gate_commit_status(state: State, review: GateReview) -> CommitStatusView:
    """Build the commit status, which is `success` only if a merge by anyone with merge access approves `review`."""
    if review.validation_errors:
        return CommitStatusView("failure", escape_title(review.validation_errors[0], 140))
    if review.is_rejected or not state.is_ready_for_decision(review):
        return CommitStatusView("pending", "The work is being redone. Wait for the next round.")
    _, missing_vote_count = queries.get_vote_status(state, review)
    needs_named_approver = get_authorized_reviewers(state, review) or get_unapproved_files(state, review)
    if not missing_vote_count:
        return CommitStatusView("success", "Approved. Merge to go on.")
    if not needs_named_approver and state.get_gate_rules(review.stage, review.is_human_submission).quorum == 1:
        description = "Merge to submit your work." if review.is_human_submission else "Merge to approve."
        return CommitStatusView("success", description)
    return CommitStatusView("pending", escape_title(f"Needs {queries.describe_missing_approvals(state, review)}.", 140))


def filter_valid_logins(users: Iterable[str]) -> tuple[str, ...]:
    """Return the `users` that are syntactically valid logins. Role members can also be e-mail addresses."""
    return tuple(user for user in users if re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,39}", user))


def _select_reviewers(state: State, review: GateReview, history: ReviewHistory) -> tuple[str, ...]:
    return filter_valid_logins(list_reviewer_candidates(state, review, history))[:MAX_REQUESTED_REVIEWER_COUNT]


def _format_no_reviewer_comment(state: State, reviewers: tuple[str, ...]) -> str:
    starters = () if state.start_event.trigger == "schedule" else filter_valid_logins([state.start_event.by])
    if not set(reviewers) - set(starters):
        return ""
    return (
        f"⚠️ {''.join(f'@{login} ' for login in starters)}**Nobody could be asked for this review.** Only people with "
        f"push access can decide, so check that of {escape_markdown(', '.join(reviewers), 1000)}."
    )


def _format_title(state: State, review: GateReview) -> str:
    item_suffix = review.gate.removeprefix(review.stage).replace("/", ": ", 1)
    subject = sanitize_line(_describe_subject(state, review) + item_suffix, 80)
    run_label = f"{sanitize_line(state.workflow.title, 50)}, run {state.run}"
    return escape_title(f"{'Your turn' if review.is_human_submission else 'Review'}: {subject} ({run_label})", 240)


def _describe_subject(state: State, review: GateReview) -> str:
    """Return the title of the work if it is a directory, such as code, or else the name of a stage."""
    if (stage := state.workflow.stages.get(review.stage)) is None:
        return review.stage
    producers = resolve_producer_tasks(state, queries.get_tasks_under_review(state, review))
    paths = queries.list_output_paths(submission.outputs for submission in review.submissions.values())
    has_directory = any(path.endswith("/") for path in paths)
    automated_producers = [task for task in producers if state.get_stage(task).kind != "human"]
    if has_directory and (title := extract_work_title(automated_producers)):
        return title
    if stage.kind == "gate" and producers and (has_directory or not stage.name):
        return state.get_stage(producers[-1]).name or producers[-1].stage
    return stage.name or review.stage


def _format_review_outcome(review: GateReview, history: ReviewHistory) -> str:
    event = history.closing_event_by_branch.get(review.branch)
    if not isinstance(event, ev.GateApproved):
        reason = punctuate_sentence(review.reason[:1].upper() + review.reason[1:])
        return f"⛔ **Closed.** {escape_markdown_with_code(reason, 1000)}"
    approvers = escape_markdown(format_list(list(event.votes)) or event.by)
    attribution = f"by {approvers}" if event.method != "timeout" else "as its time ran out"
    is_premature = event.method == "merge" and history.latest_round_by_branch[review.branch].rejected_by
    warning = f"\n\n⚠️ {PREMATURE_MERGE_WARNING}" if is_premature else ""
    verb = "Submitted" if review.is_human_submission else "Approved"
    return f"✅ **{verb}** {attribution}, on {format_timestamp(event.time)}.{warning}"


def _render_review_request(
    state: State,
    review: GateReview,
    review_round: ReviewRound,
    repository_url: str | None,
    content_reader: ContentReader,
) -> Iterator[str]:
    """Yield the opening blocks of an open pull request: the request, the available actions, alerts and changes."""
    stage_label = elements.format_stage_name(state, review.stage)
    workflow_label = f"the workflow “{escape_markdown(state.workflow.title, 80)}”"
    if review.is_human_submission:
        yield f"**Your work is needed.** The step {stage_label} of {workflow_label} is for a person to do."
    else:
        round_clause = f", round {review_round.number}" if review_round.is_revision else ""
        producer_tasks = (task for task_id in review_round.summaries_by_task if (task := state.tasks.get(task_id)))
        producer_stages = list(dict.fromkeys(task.stage for task in producer_tasks))
        stage_kinds = [
            kind
            for kind in _AUTHOR_PHRASES_BY_STAGE_KIND
            if any(state.workflow.stages[name].kind == kind for name in producer_stages)
        ]
        if stage_kinds:
            producer_stages = [name for name in producer_stages if state.workflow.stages[name].kind == stage_kinds[0]]
            stage_label = format_list([elements.format_stage_name(state, name) for name in producer_stages])
            attribution = f"{_AUTHOR_PHRASES_BY_STAGE_KIND[stage_kinds[0]]}{', in part,' * (len(stage_kinds) > 1)} in"
        else:
            attribution = "This work has reached"
        yield (
            f"**Review needed{round_clause}.** {attribution} the step {stage_label} of {workflow_label}. "
            f"Nothing builds on it until it is approved.{_describe_earlier_approvals(state, review)}"
        )
    yield format_approvers_and_deadline(state, review)
    yield format_owner_table(state, review)
    yield format_review_actions(state, review)
    yield from _render_alerts(state, review)
    changes = compute_round_changes(review_round, content_reader)
    if review_round.is_revision or (changes and not review.is_human_submission):
        change_summary = format_change_summary(review_round, changes, repository_url)
        outcome_counts = format_outcome_counts(review_round.replies)
        yield elements.format_section("Since you last looked", f"{change_summary} {outcome_counts}".strip())


def _describe_earlier_approvals(state: State, review: GateReview) -> str:
    imports = (task.imported for task in queries.get_tasks_under_review(state, review) if not task.approval)
    run_ids = dict.fromkeys(format_code_span(event.approval.run) for event in imports if event and event.approval)
    return f" The diff shows only what has changed since the approval in {format_list(list(run_ids))}." * bool(run_ids)


def _render_alerts(state: State, review: GateReview) -> Iterator[str]:
    if review.validation_errors:
        errors = [escape_markdown(error, 500) for error in review.validation_errors]
        body = f"An edit made this invalid. It cannot be approved as it is.\n{elements.format_bullet_list(errors, 10)}"
        yield elements.format_alert("CAUTION", body)
    if review.is_rejected or not state.has_all_tasks_waiting(review):
        reason = (
            "Changes were requested" if review.is_rejected else "This work, or what it was made from, is being redone"
        )
        yield elements.format_alert("NOTE", f"{reason}. The next round will appear here.")
    for problem in iter_approver_problems(state, review):
        yield elements.format_alert("CAUTION", escape_markdown_with_code(problem, 1000))
    yield format_failure_alert(list_failures_before_review(state, review))
    if review.reopen_reason:
        reason = escape_markdown_with_code(punctuate_sentence(review.reopen_reason), 1000)
        yield elements.format_alert("WARNING", f"This gate was reopened: {reason}")
    tasks = queries.get_tasks_under_review(state, review)
    if human_review_reason := next((task.human_review_reason for task in tasks if task.human_review_reason), None):
        reason = escape_markdown(punctuate_sentence(human_review_reason), 1000)
        yield elements.format_alert("IMPORTANT", f"This is left to a person: {reason}")
    for note in queries.list_edit_conflicts(state, tasks)[:5]:
        headline, _, sides = note.text.partition("\n")
        location = f"{format_code_span(note.path)}: " if note.path else ""
        yield elements.format_alert("WARNING", location + escape_markdown(headline, 1000))
        yield format_code_block(sides) if sides else ""
    approved_by, missing_vote_count = queries.get_vote_status(state, review)
    if approved_by:
        next_step = (
            f"It still needs {escape_markdown(queries.describe_missing_approvals(state, review))}."
            if missing_vote_count
            else "Merge to go on."
        )
        approvers = escape_markdown(format_list(approved_by))
        yield elements.format_alert("TIP", f"Approved so far by {approvers}. {next_step}")


def _render_context_sections(
    state: State, review: GateReview, review_round: ReviewRound, repository_url: str | None
) -> Iterator[str]:
    """Yield the closing blocks of the body: the inputs, the workflow diagram, the cost and the command hint."""
    tasks = queries.get_tasks_under_review(state, review)
    yield elements.format_section("Made from", _format_input_list(state, review, tasks, repository_url))
    yield from elements.format_agent_sections(resolve_producer_tasks(state, tasks), repository_url)
    # Only upstream stages show a status, so that the body needs no update when an unrelated task changes status.
    upstream_stages = state.tasks.get_ancestor_stages(review.stage) - (
        {review.stage} if review.outcome is None else set()
    )
    statuses = {
        name: state.tasks[name].status for name in upstream_stages if state.tasks[name].status in TERMINAL_TASK_STATUSES
    }
    diagram = mermaid.render_gate_diagram(state.workflow, review.stage, statuses)
    yield elements.format_section("Where this is", mermaid.format_mermaid_block(diagram))
    cost = format_cost(review_round.cumulative_usage)
    run_link = elements.format_link(f"Run {format_code_span(state.run)}", queries.get_forge_url(state, None))
    yield f"{run_link} · round {review_round.number} · {f'cost so far: {cost}' if cost else 'no model cost so far'}"
    if review.outcome is None and not review.is_human_submission:
        yield _COMMENT_COMMAND_HINT


def _format_input_list(state: State, review: GateReview, tasks: list[Task], repository_url: str | None) -> str:
    paths = queries.list_output_paths(task.inputs for task in tasks)
    rows = [elements.format_file_link(repository_url, review.inputs_commit, path) for path in paths]
    if state.workflow.stages[review.stage].kind == "gate":
        # The inputs of a gate-only stage are the files under review, so list the inputs of their producers instead.
        rows = _format_producer_inputs(state, review, tasks, repository_url)
    base_link = elements.format_base_commit_link(state, repository_url)
    params = elements.format_run_params(state)
    bullet_lists = [
        elements.format_bullet_list(rows),
        elements.format_bullet_list(params),
        f"- the repository at {base_link}",
        *(f"- {describe_superseding_push(push, repository_url)}" for push in state.supersession.applied_pushes[-1:]),
    ]
    return "\n".join(filter(None, bullet_lists))


def _format_producer_inputs(
    state: State, review: GateReview, tasks: list[Task], repository_url: str | None
) -> list[str]:
    """Return links to the inputs of the producers of `tasks`, excluding the files under review."""
    reviewed_paths, rows = set(queries.list_output_paths(task.inputs for task in tasks)), []
    for path in queries.list_output_paths(producer.inputs for producer in resolve_producer_tasks(state, tasks)):
        if path not in reviewed_paths:
            accepted_entry = state.artifact_index.get_visible_entry(path, state.tasks)
            approval_suffix = " (approved)" if accepted_entry and accepted_entry.task.is_approved else ""
            rows.append(elements.format_file_link(repository_url, review.inputs_commit, path) + approval_suffix)
    return rows
