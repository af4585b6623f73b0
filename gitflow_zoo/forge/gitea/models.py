"""Structs for the responses that only Gitea has, and conversion of the others to the fields of `hosted.models`."""

from datetime import datetime
from typing import Any

from msgspec import Struct

from gitflow_zoo.forge.hosted.models import AuthoredContent, Label, User, format_api_timestamp

_DELETED_USER_ID = -1
_USER_FIELDS = ("user", "merged_by")
_TIMESTAMP_FIELDS = ("created_at", "updated_at", "closed_at", "merged_at", "submitted_at")


class TimelineEvent(AuthoredContent, kw_only=True):
    """An entry in the history of an issue or a pull request."""

    type: str
    created_at: datetime
    review_id: int = 0
    label: Label | None = None


class Review(AuthoredContent, kw_only=True):
    id: int
    state: str
    commit_id: str
    dismissed: bool
    comments_count: int
    submitted_at: datetime
    """The time of the review's first draft, not of its submission."""


class ReviewComment(AuthoredContent, kw_only=True):
    id: int
    path: str
    diff_hunk: str
    position: int
    """The line in the new file, or 0 for a removed line."""
    original_position: int
    """The removed line in the old file, or 0."""
    created_at: datetime
    updated_at: datetime


class Team(Struct):
    id: int
    name: str
    permission: str
    units_map: dict[str, str] | None = None

    @property
    def is_admin(self) -> bool:
        return self.permission in ("admin", "owner")

    @property
    def can_push(self) -> bool:
        return self.is_admin or (self.units_map or {}).get("repo.code") in ("write", "admin", "owner")


def collect_logins(users: list[User]) -> set[str]:
    return {user.login.casefold() for user in users}


def normalize_item(item: Any) -> Any:
    """Convert one object of a response. Its kind is recognized by its fields, and other fields are kept."""
    if not isinstance(item, dict):
        return item
    # Times have the server's UTC offset, and would otherwise be stored in the ledger with it.
    item = item | {
        name: format_api_timestamp(datetime.fromisoformat(item[name])) for name in _TIMESTAMP_FIELDS if item.get(name)
    }
    item |= {name: None for name in _USER_FIELDS if (item.get(name) or {}).get("id") == _DELETED_USER_ID}
    if "issue_url" in item:
        item["issue_url"] = item["issue_url"] or item.get("pull_request_url")
    if item.get("external_tracker"):
        item["has_issues"] = False
    if "mergeable" in item:
        item |= _convert_pull_request_fields(item)
    return item


def _convert_pull_request_fields(pull: dict[str, Any]) -> dict[str, Any]:
    head = pull["head"]
    # `mergeable` is false both during the check for conflicts and after it has found one.
    mergeable_state = "clean" if pull["mergeable"] else "unknown"
    return {
        # Once the branch is deleted, `ref` is `refs/pull/N/head`. A pull request made by an AGit push has no branch.
        "head": head | {"ref": head["label"], "repo": head.get("repo") if head["label"] else None},
        "labels": pull.get("labels") or [],
        "mergeable_state": "draft" if pull.get("draft") else mergeable_state,
    }
