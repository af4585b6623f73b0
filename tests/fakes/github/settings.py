"""The fake GitHub's repository settings, and the endpoints for rulesets and classic branch protection."""

import re

from tests.fakes.github import actions_routes  # noqa: F401  # Registers its routes.
from tests.fakes.github.models import FakeGitHubError
from tests.fakes.github.routes import REPOSITORY_PATH_TEMPLATE, register_route


class RepositorySettings:
    """The settings that `zoo doctor` reads. The rules are only reported: they refuse no push and no merge."""

    def __init__(self):
        self.repository_fields = {"has_pull_requests": True, "pull_request_creation_policy": "all"}
        """Additional fields of `GET /repos/OWNER/REPO`."""
        self.rulesets = []
        """Request bodies of `POST /rulesets`."""
        self.classic_protections = {}
        """Response bodies of `GET /branches/BRANCH/protection`, by branch name pattern."""
        self.actions_permissions = {"allowed_actions": "all", "sha_pinning_required": False}
        self.selected_actions = {"github_owned_allowed": False, "verified_allowed": False, "patterns_allowed": []}
        self.actions_policies = []
        """Policies with `name`, `enforcement`, `rules` and optionally `conditions`."""
        self.organization_secrets = []
        self.workflow_states = {}
        """The `state` by file name. A workflow is active by default."""
        self.logins_without_actions_permission = set()
        self.retired_api_versions = set()
        """The values of `X-GitHub-Api-Version` that get 410. A request without that header gets a supported one."""


def _matches_branch_pattern(pattern, branch):
    """Apply Ruby's `File.fnmatch` with `FNM_PATHNAME`, in which `*` matches no slash."""
    regex = re.escape(pattern).replace(r"\*\*/", "(?:.+/)?").replace(r"\*", "[^/]*")
    return re.fullmatch(regex, branch) is not None


def _list_active_rules(github, branch):
    def matches_any(patterns):
        aliases = {"~ALL": "**/*", "~DEFAULT_BRANCH": github.default_branch}
        branch_patterns = (aliases.get(pattern, pattern).removeprefix("refs/heads/") for pattern in patterns)
        return any(_matches_branch_pattern(pattern, branch) for pattern in branch_patterns)

    return [
        rule
        for ruleset in github.settings.rulesets
        if ruleset["enforcement"] == "active"
        and matches_any(ruleset["conditions"]["ref_name"]["include"])
        and not matches_any(ruleset["conditions"]["ref_name"]["exclude"])
        for rule in ruleset["rules"]
    ]


def _find_classic_protection(github, branch):
    protections = github.settings.classic_protections.items()
    return next((protection for pattern, protection in protections if _matches_branch_pattern(pattern, branch)), None)


def _serialize_branch(github, branch):
    """Return what every reader can see of `branch`. `protected` also counts rulesets, and `protection` does not."""
    protection = _find_classic_protection(github, branch)
    contexts = (protection or {}).get("required_status_checks", {}).get("contexts", [])
    status_checks = {"enforcement_level": "non_admins" if contexts else "off", "contexts": contexts}
    return {
        "name": branch,
        "protected": protection is not None
        or branch in github.branch_protections
        or bool(_list_active_rules(github, branch)),
        "protection": {"enabled": protection is not None, "required_status_checks": status_checks},
    }


@register_route("GET", REPOSITORY_PATH_TEMPLATE + "/rules/branches/{branch}")
def list_branch_rules(context, branch):
    return _list_active_rules(context.github, branch)


@register_route("GET", REPOSITORY_PATH_TEMPLATE + "/branches")
def list_branches(context):
    branches = (_serialize_branch(context.github, branch) for branch in sorted(context.github.branch_heads))
    return [branch for branch in branches if context.query.get("protected") in (None, str(branch["protected"]).lower())]


@register_route("GET", REPOSITORY_PATH_TEMPLATE + "/branches/{branch}/protection")
def get_branch_protection(context, branch):
    if context.user.permission != "admin" or branch not in context.github.branch_heads:
        raise FakeGitHubError(404, "Not Found")
    if (protection := _find_classic_protection(context.github, branch)) is None:
        raise FakeGitHubError(404, "Branch not protected")
    return protection


@register_route("GET", REPOSITORY_PATH_TEMPLATE + "/branches/{branch}")
def get_branch(context, branch):
    if branch not in context.github.branch_heads:
        raise FakeGitHubError(404, "Branch not found")
    return _serialize_branch(context.github, branch)
