"""Conversion of the payloads of webhooks and Actions jobs to `RepositoryEvent`.

GitHub and Gitea use nearly the same fields. A payload's type is inferred from them, because a webhook's event header is
not signed.
"""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import PurePosixPath
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import replace

from gitflow_zoo.forge.hosted.models import AuthoredContent, Label, PullRequestRef, Repository, User, parse_response
from gitflow_zoo.forge.repository_events import (
    PULL_REQUEST_ACTIONS,
    PullRequestSnapshot,
    RepositoryEvent,
    build_push_event,
    is_engine_branch,
)
lazy from gitflow_zoo.forge.hosted.tracking_issue import TRACKING_ISSUE_LABEL
lazy from gitflow_zoo.forge.slash_command_finder import find_slash_command

ENGINE_MARKER_PREFIX = "<!-- zoo:"
FAILED_CONCLUSIONS = ("failure", "timed_out", "startup_failure")
WRITER_WORKFLOW_EVENTS = ("push", "schedule", "workflow_dispatch", "merge_group")
"""The events that start a workflow only for someone with push access."""

_CommitId = Annotated[str, Meta(pattern=r"\A[0-9a-f]{40}\Z")]


class IssueContent(AuthoredContent, kw_only=True):
    number: int
    title: str
    html_url: str
    updated_at: datetime
    pull_request: dict[str, Any] | None = None

    def build_snapshot(self) -> dict[str, Any]:
        """Return the value of `run.issue`."""
        return {
            "number": self.number,
            "title": self.title,
            "body": self.body or "",
            "author": self.author,
            "url": self.html_url,
        }


class PullRequestContent(AuthoredContent, kw_only=True):
    number: int
    title: str
    html_url: str
    state: str
    head: PullRequestRef
    base: PullRequestRef

    def build_snapshot(self) -> PullRequestSnapshot:
        head_repository, base_repository = self.head.repo, self.base.repo
        return PullRequestSnapshot(
            number=self.number,
            title=self.title,
            body=self.text,
            author=self.author,
            url=self.html_url,
            branch=self.head.ref,
            head=self.head.sha,
            base_branch=self.base.ref,
            is_open=self.state == "open",
            is_from_fork=not (
                head_repository and base_repository and head_repository.full_name == base_repository.full_name
            ),
        )


class _Comment(AuthoredContent, kw_only=True):
    id: int


class _Workflow(Struct):
    name: str | None = None


class _WorkflowRun(Struct, kw_only=True):
    id: int
    name: str | None = None
    path: str = ""
    """On Gitea, the workflow's file name, `@` and the ref that it ran for."""
    event: str = ""
    conclusion: str | None = None
    html_url: str
    head_branch: str | None = None
    head_sha: _CommitId
    head_repository: Repository | None = None


class _Payload(Struct, kw_only=True):
    action: str = ""
    sender: User
    repository: Repository | None = None
    ref: str = ""
    before: _CommitId | None = None
    after: _CommitId | None = None
    label: Label | None = None
    issue: IssueContent | None = None
    comment: _Comment | None = None
    pull_request: PullRequestContent | None = None
    workflow: _Workflow | None = None
    workflow_run: _WorkflowRun | None = None


def parse_repository_event(fields: Mapping[str, Any]) -> RepositoryEvent | None:
    """Return the event in the payload `fields`, or None if no trigger applies to it."""
    payload = parse_response(_Payload, fields)
    if payload.workflow_run:
        event = _parse_workflow_event(payload, payload.workflow_run)
    elif payload.comment:
        event = _parse_command_event(payload, payload.comment)
    elif payload.issue:
        event = _parse_issue_event(payload, payload.issue)
    elif payload.pull_request:
        event = _parse_pull_request_event(payload, payload.pull_request.build_snapshot())
    else:
        event = build_push_event(payload.ref, payload.before or "", payload.after or "", payload.sender.login)
    return event and replace(event, is_sender_bot=payload.sender.type == "Bot")


def _parse_issue_event(payload: _Payload, issue: IssueContent) -> RepositoryEvent | None:
    event = RepositoryEvent(
        type="issue_opened", key=str(issue.number), sender=payload.sender.login, issue=issue.build_snapshot()
    )
    if payload.action == "labeled" and payload.label:
        if payload.label.name.casefold() == TRACKING_ISSUE_LABEL and ENGINE_MARKER_PREFIX in issue.text:
            return None
        key = f"{issue.updated_at.astimezone(UTC):%y%m%d-%H%M%S}"
        return replace(event, type="issue_label", key=key, names=(payload.label.name,))
    return event if payload.action == "opened" and ENGINE_MARKER_PREFIX not in issue.text else None


def _parse_command_event(payload: _Payload, comment: _Comment) -> RepositoryEvent | None:
    issue = payload.issue
    if not (issue and payload.action == "created") or ENGINE_MARKER_PREFIX in comment.text:
        return None
    if not ((command := find_slash_command(comment.text)) and command.name):
        return None
    is_pull_request = issue.pull_request is not None
    return RepositoryEvent(
        type="command",
        key=str(comment.id),
        sender=payload.sender.login,
        names=(command.name,),
        text=command.arguments,
        issue=None if is_pull_request else issue.build_snapshot(),
        pull_number=issue.number if is_pull_request else None,
    )


def _parse_pull_request_event(payload: _Payload, pull: PullRequestSnapshot) -> RepositoryEvent | None:
    if payload.action not in PULL_REQUEST_ACTIONS or pull.is_from_fork or is_engine_branch(pull.branch):
        return None
    return RepositoryEvent(
        type="pull_request",
        action=PULL_REQUEST_ACTIONS[payload.action],
        sender=payload.sender.login,
        pull_number=pull.number,
        pull=pull,
        branch=pull.branch,
        commit=pull.head,
    )


def _parse_workflow_event(payload: _Payload, run: _WorkflowRun) -> RepositoryEvent | None:
    path, _, ref = run.path.partition("@")
    filename, branch = PurePosixPath(path).name, run.head_branch or ""
    # Gitea names no branch and no head repository for a pull request's workflow.
    pull_match = None if branch else re.fullmatch(r"refs/pull/(\d+)/head", ref)
    head_name, name = (repository and repository.full_name for repository in (run.head_repository, payload.repository))
    if (
        payload.action != "completed"
        or run.conclusion not in FAILED_CONCLUSIONS
        or filename.startswith("zoo-")
        or is_engine_branch(branch)
        or not (branch or pull_match)
        or head_name not in (None, name)
    ):
        return None
    workflow_name = (payload.workflow and payload.workflow.name) or run.name or filename
    return RepositoryEvent(
        type="workflow_failed",
        key=str(run.id),
        sender=payload.sender.login,
        is_authorized=run.event in WRITER_WORKFLOW_EVENTS,
        names=(workflow_name, filename),
        text=f"The workflow {workflow_name} failed in the workflow run with the id {run.id}: {run.html_url}",
        pull_number=int(pull_match[1]) if pull_match else None,
        branch=branch,
        commit=run.head_sha,
    )
