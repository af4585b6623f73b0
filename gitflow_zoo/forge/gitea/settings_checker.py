"""The checks of `zoo doctor` on a Gitea repository: the token, permissions, units and branch protection."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from msgspec import Struct

from gitflow_zoo.core.branch_names import TRANSCRIPT_BRANCH_PREFIX
from gitflow_zoo.forge.gitea.client import GiteaClient
from gitflow_zoo.forge.gitea.permissions import PermissionResolver, UnknownPermissionError
from gitflow_zoo.forge.hosted.errors import ForgeRequestError
from gitflow_zoo.forge.hosted.models import parse_response
from gitflow_zoo.forge.hosted.pull_request_writer import GATE_STATUS_CONTEXT
from gitflow_zoo.forge.provider import DoctorFinding

_SAMPLE_MAIN_BRANCH, _SAMPLE_GATE_BRANCH = "zoo/run/main", "zoo/run/gate/stage"
_SAMPLE_RUN_BRANCHES = (
    _SAMPLE_MAIN_BRANCH,
    _SAMPLE_GATE_BRANCH,
    "zoo/run/ledger",
    "zoo/run/result",
    f"{TRANSCRIPT_BRANCH_PREFIX}run/writer",
)
_REGEX_BY_GLOB_TOKEN = {"**": ".*", "*": "[^/]*", "?": "[^/]", "{": "(?:", "}": ")", ",": "|"}


class BranchRule(Struct):
    """A branch protection rule. Only the first rule that matches a branch applies to it."""

    rule_name: str
    enable_push: bool = False
    enable_push_whitelist: bool = False
    push_whitelist_usernames: list[str] | None = None
    push_whitelist_teams: list[str] | None = None
    require_signed_commits: bool = False
    enable_status_check: bool = False
    status_check_contexts: list[str] | None = None

    def matches_branch(self, branch: str) -> bool:
        tokens = re.findall(r"\*\*|\[[^]]+]|.", self.rule_name)
        pattern = "".join(
            token.replace("[!", "[^") if token.startswith("[") else _REGEX_BY_GLOB_TOKEN.get(token, re.escape(token))
            for token in tokens
        )
        try:
            return bool(re.fullmatch(pattern, branch))
        except re.PatternError:
            return self.rule_name == branch


class SettingsChecker:
    """Reads the settings that runs depend on. What the token cannot read is reported as unknown."""

    def __init__(self, client: GiteaClient) -> None:
        self._client = client
        self._settings_url = f"{client.address.web_url}/settings"

    def run_checks(self) -> Iterator[DoctorFinding]:
        repository, login = self._client.get(""), self._client.get_current_user()
        if repository["has_issues"] or repository["has_pull_requests"]:
            # This raises an error if the token lacks the scope for issues.
            self._client.get("issues/comments", limit=1, page=1)
        yield DoctorFinding("ok", "token", f"it belongs to {login}, and can see {self._client.address.repository}")
        yield self._check_permissions(repository)
        if repository["archived"] or repository["mirror"]:
            message = f"It is archived or a mirror, so it accepts no pushes. Change that at {self._settings_url}"
            yield DoctorFinding("problem", "repository", message)
        if not repository["has_issues"]:
            message = f"Runs get no tracking issue. Turn on the built-in issue tracker at {self._settings_url}"
            yield DoctorFinding("advice", "issues", message)
        if not repository["has_pull_requests"]:
            message = f"They are turned off, so no gate can open. Turn them on at {self._settings_url}"
            yield DoctorFinding("problem", "pull requests", message)
        elif repository.get("autodetect_manual_merge"):
            message = (
                "Gitea credits a merge that is pushed with git to its commit's author or to the repository's owner, so "
                f"anyone who can push can approve in their name. Turn off its autodetection at {self._settings_url}"
            )
            yield DoctorFinding("advice", "manual merges", message)
        else:
            yield DoctorFinding("ok", "pull requests", "they are turned on")
        yield from self._check_branch_protection(login)

    def _check_permissions(self, repository: dict[str, Any]) -> DoctorFinding:
        if not repository["permissions"]["push"]:
            message = f"You may not push. Ask for write access, at {self._settings_url}/collaboration"
            return DoctorFinding("problem", "permissions", message)
        resolver = PermissionResolver(self._client)
        try:
            for login in sorted(resolver.assignees):
                resolver.can_push(login)
        except UnknownPermissionError as error:
            return DoctorFinding("problem", "permissions", f"A review by some users would stop a run. {error}")
        return DoctorFinding("ok", "permissions", "you may push, so you may start runs and review gates")

    def _check_branch_protection(self, login: str) -> Iterator[DoctorFinding]:
        topic, url = "branch protection", f"{self._settings_url}/branches"
        try:
            rules = parse_response(list[BranchRule], self._client.get("branch_protections") or [])
        except ForgeRequestError as error:
            if error.status != 403:
                raise
            message = f"Only an administrator can read the rules. Check that none blocks pushes to zoo/**: {url}"
            yield DoctorFinding("unknown", topic, message)
            return
        rules_by_branch = {
            branch: rule
            for branch in _SAMPLE_RUN_BRANCHES
            if (rule := next((rule for rule in rules if rule.matches_branch(branch)), None))
        }
        for rule in {rule.rule_name: rule for rule in rules_by_branch.values()}.values():
            if blocker := _describe_push_blocker(rule, login):
                message = f"The rule `{rule.rule_name}` covers a run's branches, and {blocker}. Change it at {url}"
                yield DoctorFinding("unknown" if "teams" in blocker else "problem", topic, message)
        if gate_rule := rules_by_branch.get(_SAMPLE_GATE_BRANCH):
            message = f"The rule `{gate_rule.rule_name}` keeps `zoo gc` from deleting gate branches. Narrow it at {url}"
            yield DoctorFinding("advice", topic, message)
        main_rule = rules_by_branch.get(_SAMPLE_MAIN_BRANCH)
        contexts = main_rule.status_check_contexts if main_rule and main_rule.enable_status_check else None
        if any(fnmatchcase(GATE_STATUS_CONTEXT, context) for context in contexts or ()):
            yield DoctorFinding("ok", topic, "a gate's merge button is blocked until the gate is met")
        else:
            message = (
                "A gate's merge button works before the gate is met. To block it, add a rule for `zoo/*/main` that "
                f"enables pushes and requires the status check `{GATE_STATUS_CONTEXT}`, at {url}"
            )
            yield DoctorFinding("advice", topic, message)


def _describe_push_blocker(rule: BranchRule, login: str) -> str | None:
    if not rule.enable_push:
        return "disables pushes"
    if rule.require_signed_commits:
        return "requires signed commits, which the engine does not make"
    allowed_logins = {name.casefold() for name in rule.push_whitelist_usernames or ()}
    if rule.enable_push_whitelist and login.casefold() not in allowed_logins:
        if rule.push_whitelist_teams:
            return f"lets {login} push only as a member of one of its teams"
        return f"does not let {login} push"
    return None
