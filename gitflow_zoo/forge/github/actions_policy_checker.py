"""The checks of `zoo doctor` on the policies that can stop a workflow: allowed actions, pinning, events and actors."""

import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

from gitflow_zoo.forge.github.settings_reader import SettingsReader
from gitflow_zoo.forge.github.workflow_contents import WorkflowContent, fetch_workflow_contents
from gitflow_zoo.forge.provider import DoctorFinding

_GITHUB_ORGANIZATIONS = ("actions", "github")


class ActionsPolicyChecker:
    def __init__(self, reader: SettingsReader) -> None:
        self._reader = reader
        self._url = f"{reader.settings_url}/actions"
        self._unreadable_paths: list[str] = []

    def run_checks(self) -> Iterator[DoctorFinding]:
        permissions = self._reader.fetch_value("actions/permissions")
        yield from self._check_permissions(permissions)
        policies = self._reader.fetch_counted_list("actions/policies", "policies")
        # If an administrator cannot list them, this server has no such policies.
        if policies is None and permissions is None:
            message = f"Only an administrator can see whether they block events or dispatches: {self._url}"
            yield DoctorFinding("unknown", "Actions policies", message)
        for policy in policies or ():
            if policy["enforcement"] == "active":
                yield from self._check_policy(policy)
        if self._unreadable_paths:
            paths = ", ".join(self._unreadable_paths)
            message = f"The policies were not checked against {paths}. Push valid workflows to the default branch."
            yield DoctorFinding("unknown", "Actions", message)

    @cached_property
    def _workflows_by_path(self) -> dict[str, WorkflowContent]:
        """Fetched only if a policy restricts something, since each file takes a request."""
        contents = fetch_workflow_contents(self._reader)
        self._unreadable_paths = [path for path, content in contents.items() if content is None]
        return {path: content for path, content in contents.items() if content}

    def _list_actions(self) -> list[str]:
        return sorted({action for workflow in self._workflows_by_path.values() for action in workflow.actions})

    def _check_permissions(self, permissions: Mapping[str, Any] | None) -> Iterator[DoctorFinding]:
        if permissions is None:
            message = f"Only an administrator can see whether they are allowed, and must be pinned: {self._url}"
            yield DoctorFinding("unknown", "Actions", message)
            return
        if not permissions["enabled"] or permissions.get("allowed_actions") == "local_only":
            message = f"Allow Actions, with actions/checkout and zoo's own, at {self._url}"
            yield DoctorFinding("problem", "Actions", message)
        elif permissions.get("allowed_actions") == "selected":
            yield self._check_selected_actions()
        else:
            yield DoctorFinding("ok", "Actions", "they are allowed")
        if permissions.get("sha_pinning_required"):
            if unpinned := [action for action in self._list_actions() if not re.search("@[0-9a-fA-F]{40}$", action)]:
                message = (
                    f"They must be pinned to a full commit SHA, unlike {', '.join(unpinned)}. "
                    "For zoo's own, run `zoo init --source OWNER/REPO@COMMIT`, and push to the default branch."
                )
                yield DoctorFinding("problem", "Actions", message)
            else:
                yield DoctorFinding("ok", "Actions", "they are pinned to commits, as the policy requires")

    def _check_selected_actions(self) -> DoctorFinding:
        selection = self._reader.fetch_value("actions/permissions/selected-actions")
        if selection is None:
            message = f"Only some are allowed. Check for actions/checkout and zoo's own: {self._url}"
            return DoctorFinding("unknown", "Actions", message)
        owner = self._reader.repository_name.partition("/")[0]
        if blocked := [action for action in self._list_actions() if not _is_action_selected(action, selection, owner)]:
            message = f"Only some are allowed. Add {', '.join(blocked)} to them at {self._url}"
            return DoctorFinding("problem", "Actions", message)
        return DoctorFinding("ok", "Actions", "those that the workflows use are allowed")

    def _check_policy(self, summary: Mapping[str, Any]) -> Iterator[DoctorFinding]:
        name, location = f'"{summary["name"]}"', f"under Settings > Actions > Policies of {summary['source']}"
        policy = summary if "rules" in summary else self._reader.fetch_value(f"actions/policies/{summary['id']}")
        if policy is None:
            message = f"The token cannot read {name}. Check that it allows zoo's workflows, {location}."
            yield DoctorFinding("unknown", "Actions policies", message)
            return
        workflows = {path: content for path, content in self._workflows_by_path.items() if _covers_path(policy, path)}
        for rule in policy.get("rules", ()) if workflows else ():
            if rule["type"] == "restrict_action_events":
                allowed_events = set(rule.get("parameters", {}).get("allowed_events", ()))
                if paths := [path for path in workflows if workflows[path].events - allowed_events]:
                    events = sorted({event for path in paths for event in workflows[path].events} - allowed_events)
                    filenames = ", ".join(path.rpartition("/")[2] for path in paths)
                    message = f"{name} blocks {', '.join(events)} in {filenames}. Allow those events {location}."
                    yield DoctorFinding("problem", "Actions policies", message)
            elif rule["type"] == "restrict_actions_actors":
                message = (
                    f"{name} restricts who may start workflows. Check that it allows the reviewers, and "
                    f"github-actions[bot], which dispatches the engine, {location}."
                )
                yield DoctorFinding("unknown", "Actions policies", message)


def _is_action_selected(action: str, selection: Mapping[str, Any], repository_owner: str) -> bool:
    """Return True if `selection` allows `action`. A pattern can name the action's path, or only its repository."""
    path, _, ref = action.lower().partition("@")
    names = (f"{path}@{ref}", f"{'/'.join(path.split('/')[:2])}@{ref}")
    matching_patterns = [
        pattern
        for pattern in selection.get("patterns_allowed") or ()
        if any(fnmatchcase(name, pattern.lower().removeprefix("!")) for name in names)
    ]
    if matching_patterns:
        return not any(pattern.startswith("!") for pattern in matching_patterns)
    allowed_owners = (
        repository_owner.lower(),
        *(_GITHUB_ORGANIZATIONS if selection.get("github_owned_allowed") else ()),
    )
    return path.partition("/")[0] in allowed_owners


def _covers_path(policy: Mapping[str, Any], path: str) -> bool:
    condition = (policy.get("conditions") or {}).get("workflow_path", {})
    is_included = any(
        pattern == "~ALL" or fnmatchcase(path, pattern) for pattern in condition.get("include") or ["~ALL"]
    )
    return is_included and not any(fnmatchcase(path, pattern) for pattern in condition.get("exclude", ()))
