"""Convert Gitea's webhook payloads to GitHub's. They show an issue's labels, but not which of them are new."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from msgspec import Struct

from gitflow_zoo.forge.gitea.client import GiteaClient
from gitflow_zoo.forge.gitea.models import normalize_item
from gitflow_zoo.forge.hosted.models import IssueBase, Label, User, format_api_timestamp, parse_response

MAX_LABEL_EVENT_SKEW = timedelta(seconds=2)
"""The maximum difference between the time of a label's timeline event and `updated_at` in its webhook."""

_LABEL_ADDED_BODY = "1"


class _LabeledIssue(IssueBase, kw_only=True):
    labels: list[Label] | None = None


class _LabelPayload(Struct):
    issue: dict[str, Any]
    sender: User


def normalize_payload(client: GiteaClient, payload: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Return `payload` with GitHub's fields, and a payload for each label that it adds to an issue."""
    normalized_payload = {name: normalize_item(value) for name, value in payload.items()}
    # A new issue's labels are reported only by its `opened` event.
    may_add_labels = payload.get("issue") and payload.get("action") in ("label_updated", "opened")
    return [normalized_payload, *(_list_label_payloads(client, payload) if may_add_labels else ())]


def _list_label_payloads(client: GiteaClient, payload: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return a `labeled` payload for each label that the timeline shows the sender adding at the time of `payload`.

    An older label is omitted, because the issue may have been edited since it was added.
    """
    parsed_payload = parse_response(_LabelPayload, payload)
    issue_fields = normalize_item(parsed_payload.issue)
    issue = parse_response(_LabeledIssue, issue_fields)
    if not issue.labels:
        return []
    times_by_label = {
        event.label.name: event.created_at
        for event in client.list_timeline_events(issue.number)
        if (event.type, event.body, event.author) == ("label", _LABEL_ADDED_BODY, parsed_payload.sender.login)
        and event.label
        and event.label in issue.labels
        and abs(event.created_at - issue.updated_at) <= MAX_LABEL_EVENT_SKEW
    }
    return [
        {
            "action": "labeled",
            "label": {"name": name},
            "sender": payload["sender"],
            # A run's id contains this time, so two webhooks that report the same label start one run.
            "issue": issue_fields | {"updated_at": format_api_timestamp(time)},
        }
        for name, time in times_by_label.items()
    ]
