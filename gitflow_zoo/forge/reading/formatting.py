"""Formats API responses as compact text for a model. This module sends no requests."""

import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime

from gitflow_zoo.core.text_sanitization import strip_control_sequences
from gitflow_zoo.forge.hosted.models import AuthoredContent, IssueComment, LineComment, PullRequestReview
from gitflow_zoo.forge.reading.models import (
    ChangedFile,
    CheckRun,
    CommitStatus,
    DescribedLabel,
    IssueDetails,
    Page,
    PullRequestDetails,
    Release,
    WorkflowJob,
    WorkflowRun,
)

_MARKER_PATTERN = re.compile(r"^<!-- zoo:\w+ .* -->$", re.MULTILINE)
# GitHub's log files are concatenated from parts, each of which starts with a byte order mark.
_LOG_TIMESTAMP_PATTERN = re.compile(r"^\ufeff?\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?Z ?", re.MULTILINE)


def format_page[Item](page: Page[Item], page_number: int, format_item: Callable[[Item], str]) -> str:
    lines = [format_item(item) for item in page.items] or ["No match on this page." if page.has_next else "No match."]
    if page.total_count and (page.has_next or page_number > 1):
        lines.append(f"[{page.total_count} in total.]")
    if page.has_next:
        lines.append(f"[Continue with page={page_number + 1}.]")
    return "\n".join(lines)


def format_section(title: str, entries: Iterable[str], is_truncated: bool = False) -> str:
    """Return `entries` below `title`, or an empty string if there are none."""
    lines = [*entries, *(["[The rest are omitted.]"] if is_truncated else [])]
    return "\n".join([f"{title}:", *lines]) if lines else ""


def join_sections(*sections: str) -> str:
    return "\n\n".join(filter(None, sections))


def format_issue_summary(issue: IssueDetails) -> str:
    return _join_fields(
        f"#{issue.number} {'merged' if issue.is_merged else issue.state}",
        issue.title,
        f"by {_get_author_name(issue)}",
        f"labels: {', '.join(label.name for label in issue.labels)}" if issue.labels else "",
        f"created {_format_time(issue.created_at)}",
        f"closed {_format_time(issue.closed_at)}" if issue.closed_at else f"updated {_format_time(issue.updated_at)}",
        f"comments: {issue.comments}" if issue.comments else "",
    )


def format_issue(issue: IssueDetails) -> str:
    kind = "Pull request" if issue.pull_request else "Issue"
    return _append_quotation(f"{kind} {format_issue_summary(issue)}\n{issue.html_url}", issue.text)


def format_branches(pull: PullRequestDetails) -> str:
    return _join_fields(
        f"Head: {pull.head.ref}{' in a fork' if pull.is_from_fork else ''}, commit {pull.head.sha}",
        f"base: {pull.base.ref}",
        "draft" if pull.draft else "",
    )


def format_changed_file(file: ChangedFile) -> str:
    old_name = f"{file.previous_filename} -> " if file.previous_filename else ""
    return _join_fields(f"{file.status} {old_name}{file.filename} +{file.additions} -{file.deletions}")


def format_comment(comment: IssueComment) -> str:
    return _append_quotation(_join_fields(_get_author_name(comment), _format_time(comment.created_at)), comment.text)


def format_review(review: PullRequestReview) -> str:
    heading = _join_fields(_get_author_name(review), review.state.lower(), _format_time(review.submitted_at))
    return _append_quotation(heading, review.text)


def format_line_comment(comment: LineComment) -> str:
    line = f":{comment.original_line}" if comment.original_line and comment.subject_type != "file" else ""
    location = f"{comment.path}{line}{' (old file)' if comment.side == 'LEFT' else ''}"
    heading = _join_fields(
        _get_author_name(comment),
        f"{'reply at ' if comment.in_reply_to_id else ''}{location} in {comment.original_commit_id[:10]}",
        _format_time(comment.created_at),
    )
    return _append_quotation(heading, comment.text)


def format_check_run(check: CheckRun) -> str:
    # The check run of a job in GitHub Actions has the id of that job.
    job_id = f"job_id {check.id}" if check.app and check.app.slug == "github-actions" else ""
    heading = _join_fields(check.result, check.name, job_id, check.output.title)
    return heading if check.is_successful else _append_quotation(heading, check.output.summary or "")


def format_status(status: CommitStatus) -> str:
    return _join_fields(status.state, status.context, status.description, status.target_url)


def format_workflow_run(run: WorkflowRun) -> str:
    return _join_fields(
        f"run_id {run.id} {run.result}",
        run.workflow_filename,
        run.display_title,
        f"{run.event} on {run.head_branch}" if run.head_branch else run.event,
        f"commit {run.head_sha}",
        _format_time(run.created_at),
    )


def format_job(job: WorkflowJob) -> str:
    steps = [
        f"  {_join_fields(f'step {step.result}', step.name)}" for step in job.steps or () if not step.is_successful
    ]
    return "\n".join([_join_fields(f"job_id {job.id} {job.result}", job.name), *steps])


def format_label(label: DescribedLabel) -> str:
    return _join_fields(label.name, label.description)


def format_release(release: Release) -> str:
    heading = _join_fields(
        release.tag_name,
        release.name,
        "prerelease" if release.prerelease else "",
        _format_time(release.published_at),
        release.html_url,
    )
    return _append_quotation(heading, release.body or "")


def format_log(log: str) -> str:
    """Return `log` without timestamps and terminal control sequences."""
    return strip_control_sequences(_LOG_TIMESTAMP_PATTERN.sub("", log)).replace("\r\n", "\n")


def _get_author_name(content: AuthoredContent) -> str:
    return content.author or "a deleted user"


def _format_time(time: datetime | None) -> str:
    return time.astimezone(UTC).strftime("%Y-%m-%dT%H:%MZ") if time else ""


def _join_fields(*fields: str | None) -> str:
    """Return the fields that are not empty, on one line."""
    return " | ".join(" ".join(strip_control_sequences(field).splitlines()) for field in fields if field)


def _append_quotation(heading: str, text: str) -> str:
    """Return `heading`, and `text` without zoo's markers. It is quoted, so that it cannot imitate another heading."""
    text = _MARKER_PATTERN.sub("", strip_control_sequences(text).replace("\r\n", "\n")).strip("\n")
    return "\n".join([heading, *(f"> {line}".rstrip() for line in text.splitlines())])
