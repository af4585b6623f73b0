"""The checks of `zoo doctor` on a GitHub repository: the token, features and workflows, then the other checkers."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from gitflow_zoo.core.actions_names import SWEEP_WORKFLOW_FILE
from gitflow_zoo.forge.github.actions_policy_checker import ActionsPolicyChecker
from gitflow_zoo.forge.github.default_branch_checker import DefaultBranchChecker
from gitflow_zoo.forge.github.run_branch_checker import RunBranchChecker
from gitflow_zoo.forge.github.secret_checker import SecretChecker
from gitflow_zoo.forge.github.settings_reader import SettingsReader
from gitflow_zoo.forge.github.workflows import fetch_workflow_state
from gitflow_zoo.forge.hosted.client import HostedClient
from gitflow_zoo.forge.hosted.errors import ForgeRequestError
from gitflow_zoo.forge.provider import DoctorFinding


class SettingsChecker:
    """Reads the settings that runs depend on. What the token cannot read is reported as unknown."""

    def __init__(self, client: HostedClient) -> None:
        self.client, self.reader = client, SettingsReader(client)
        self.repository_name, self.settings_url = self.reader.repository_name, self.reader.settings_url

    def run_checks(
        self, uses_actions: bool, workflow_filenames: Sequence[str], secret_names: Sequence[str], uses_teams: bool
    ) -> Iterator[DoctorFinding]:
        repository = self.client.get("")
        yield DoctorFinding("ok", "token", f"it can see {self.repository_name}")
        yield self._check_push_permission(repository)
        yield from self._check_repository_features(repository, uses_actions)
        default_branch = DefaultBranchChecker(self.reader, repository["default_branch"])
        if uses_actions:
            yield from ActionsPolicyChecker(self.reader).run_checks()
            yield self._check_pull_request_permission()
            yield from self._check_workflow_states(dict.fromkeys((*workflow_filenames, SWEEP_WORKFLOW_FILE)))
            secrets = SecretChecker(self.reader)
            yield from secrets.check_required_secrets(secret_names)
            yield secrets.check_delivery_secrets(default_branch.branch, default_branch.requires_checks, uses_teams)
        yield from default_branch.run_checks(uses_actions)
        yield from RunBranchChecker(self.reader, uses_actions).run_checks()

    def _check_push_permission(self, repository: dict[str, Any]) -> DoctorFinding:
        permissions = repository.get("permissions") or {}
        if permissions.get("push"):
            return DoctorFinding("ok", "permissions", "you may push, so you may start runs and review gates")
        if not any(permissions.values()):
            return DoctorFinding("unknown", "permissions", "The token is not a user's. Run this with your own token.")
        message = f"You may not push. Ask for write access, at {self.settings_url}/access"
        return DoctorFinding("problem", "permissions", message)

    def _check_repository_features(self, repository: dict[str, Any], uses_actions: bool) -> Iterator[DoctorFinding]:
        if not repository.get("has_issues", True):
            message = f"Runs get no tracking issue. Turn on Issues at {self.settings_url}"
            yield DoctorFinding("advice", "issues", message)
        if not repository.get("has_pull_requests", True):
            message = f"They are turned off, so no gate or delivery can open. Turn them on at {self.settings_url}"
            yield DoctorFinding("problem", "pull requests", message)
        elif uses_actions and repository.get("pull_request_creation_policy") == "collaborators_only":
            message = (
                f"Only collaborators may open them. If that refuses Actions, allow all users at {self.settings_url}"
            )
            yield DoctorFinding("unknown", "pull requests", message)

    def _check_pull_request_permission(self) -> DoctorFinding:
        setting = self.reader.fetch_value("actions/permissions/workflow")
        fix = f'Turn on "Allow GitHub Actions to create and approve pull requests" at {self.settings_url}/actions'
        if setting is None:
            message = f"Only an administrator can see if Actions may open them. {fix}"
            return DoctorFinding("unknown", "pull requests", message)
        if not setting["can_approve_pull_request_reviews"]:
            return DoctorFinding("problem", "pull requests", f"Actions may not open them. {fix}")
        return DoctorFinding("ok", "pull requests", "Actions may open them")

    def _check_workflow_states(self, filenames: Iterable[str]) -> Iterator[DoctorFinding]:
        for name in filenames:
            try:
                state = fetch_workflow_state(self.client, name)
            except ForgeRequestError:
                state = None
            if state is None:
                yield DoctorFinding("unknown", name, "The token cannot see workflows. Give it read access to Actions.")
            elif state == "deleted":
                yield DoctorFinding("problem", name, "It is not on GitHub. Commit it and push to the default branch.")
            elif state != "active" and name == SWEEP_WORKFLOW_FILE:
                yield DoctorFinding("ok", name, "it is disabled until a run needs it")
            elif state != "active":
                message = f"It is disabled. Run `gh workflow enable {name} --repo {self.repository_name}`."
                yield DoctorFinding("problem", name, message)
            else:
                yield DoctorFinding("ok", name, "it is active")
