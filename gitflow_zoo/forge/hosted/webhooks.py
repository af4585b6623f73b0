"""Routing of a hosted forge's webhooks: to the sync of a run, to the triggers, or to both."""

from typing import Any

from msgspec import Struct

from gitflow_zoo.core.branch_names import extract_run_id
from gitflow_zoo.forge.provider import WebhookEvent
from gitflow_zoo.forge.repository_events import PULL_REQUEST_ACTIONS, is_engine_branch
from gitflow_zoo.spec.parsing.decoding import decode_json
lazy from gitflow_zoo.forge.hosted.markers import parse_run_marker

_DECISION_ACTIONS = ("closed", "reopened", "submitted", "dismissed", "reviewed")


class _HeadPayload(Struct):
    ref: str
    label: str = ""
    """Names the branch where `ref` no longer does, after its deletion."""


class _PullRequestPayload(Struct):
    head: _HeadPayload


class _BodyPayload(Struct):
    body: str | None = None


class _RepositoryPayload(Struct):
    full_name: str


class _WebhookPayload(Struct):
    """The fields that identify a webhook's event. The event name header is ignored because it is not signed."""

    action: str = ""
    ref: str = ""
    repository: _RepositoryPayload | None = None
    pull_request: _PullRequestPayload | None = None
    issue: _BodyPayload | None = None
    comment: _BodyPayload | None = None
    workflow_run: dict[str, Any] | None = None


def parse_webhook(body: bytes) -> WebhookEvent:
    payload = decode_json(body, _WebhookPayload)
    return WebhookEvent(
        repository_name=payload.repository.full_name if payload.repository else None,
        run_id=_find_run_to_sync(payload),
        is_push=bool(payload.ref),
        may_fire_trigger=_may_fire_trigger(payload),
    )


def _may_fire_trigger(payload: _WebhookPayload) -> bool:
    if payload.comment:
        return bool(payload.issue) and "/zoo" in (payload.comment.body or "").lower()
    if payload.pull_request:
        return payload.action in PULL_REQUEST_ACTIONS and not is_engine_branch(payload.pull_request.head.ref)
    if payload.ref:
        return payload.ref.startswith("refs/heads/") and not is_engine_branch(payload.ref.removeprefix("refs/heads/"))
    if payload.workflow_run is not None:
        return payload.action == "completed"
    return payload.issue is not None and payload.action in ("opened", "labeled", "label_updated")


def _find_run_to_sync(payload: _WebhookPayload) -> str | None:
    has_command = payload.comment and "/zoo" in (payload.comment.body or "").lower()
    if payload.issue and payload.comment:
        return parse_run_marker(payload.issue.body or "") if has_command else None
    if payload.pull_request:
        should_sync = has_command or payload.action in _DECISION_ACTIONS
        head = payload.pull_request.head
        return (extract_run_id(head.ref) or extract_run_id(head.label)) if should_sync else None
    return extract_run_id(payload.ref)
