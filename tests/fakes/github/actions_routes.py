"""The fake GitHub's endpoints for Actions: workflows and their files, permissions, policies and secrets."""

import base64

from tests.fakes.github.models import ACTIONS_BOT_LOGIN, FakeGitHubError
from tests.fakes.github.record_queries import get_first_or_404
from tests.fakes.github.routes import REPOSITORY_PATH_TEMPLATE, register_route, require_permission

ACTIONS_PATH_TEMPLATE = REPOSITORY_PATH_TEMPLATE + "/actions"


@register_route("GET", REPOSITORY_PATH_TEMPLATE + "/contents/{path}")
def get_content(context, path):
    github = context.github
    ref = context.query.get("ref", github.default_branch)
    if (text := github.read_file(ref, path)) is not None:
        return {
            "type": "file",
            "path": path,
            "encoding": "base64",
            "content": base64.encodebytes(text.encode()).decode(),
        }
    if not (listing := github.repository.run_git_unchecked("ls-tree", "-z", f"{ref}:{path}").stdout.decode()):
        raise FakeGitHubError(404, "Not Found")
    entries = (line.split("\t", 1) for line in listing.split("\0") if line)
    return [
        {"type": "dir" if " tree " in header else "file", "name": name, "path": f"{path}/{name}"}
        for header, name in entries
    ]


@register_route("GET", ACTIONS_PATH_TEMPLATE + "/workflows/{workflow_id}")
def get_workflow(context, name):
    github, path = context.github, f".github/workflows/{name}"
    require_permission(context.user.login not in github.settings.logins_without_actions_permission)
    if github.read_file(github.default_branch, path) is None:
        raise FakeGitHubError(404, "Not Found")
    return {"id": 1, "name": name, "path": path, "state": github.settings.workflow_states.get(name, "active")}


@register_route("PUT", ACTIONS_PATH_TEMPLATE + "/workflows/{workflow_id}/enable", 204)
def enable_workflow(context, name):
    get_workflow(context, name)
    context.github.settings.workflow_states[name] = "active"


@register_route("PUT", ACTIONS_PATH_TEMPLATE + "/workflows/{workflow_id}/disable", 204)
def disable_workflow(context, name):
    get_workflow(context, name)
    context.github.settings.workflow_states[name] = "disabled_manually"


@register_route("POST", ACTIONS_PATH_TEMPLATE + "/workflows/{workflow_id}/dispatches", 204)
def dispatch_workflow(context, name):
    github, ref, inputs = context.github, context.body["ref"], context.body.get("inputs", {})
    if get_workflow(context, name)["state"] != "active":
        raise FakeGitHubError(422, "Cannot trigger a 'workflow_dispatch' on a disabled workflow")
    if ref.removeprefix("refs/heads/") not in github.branch_heads:
        raise FakeGitHubError(422, f"No ref found for: {ref}")
    if len(inputs) > 25 or sum(len(str(value)) for value in inputs.values()) > 65535:
        raise FakeGitHubError(422, "inputs are too large.")
    github.dispatches.append({"workflow": name, "ref": ref, "inputs": inputs, "user": context.user.login})
    if github.on_dispatch:
        github.on_dispatch(github.dispatches[-1])


@register_route("GET", ACTIONS_PATH_TEMPLATE + "/permissions")
def get_actions_permissions(context):
    require_permission(context.user.permission == "admin")
    return {"enabled": context.github.actions_enabled, **context.github.settings.actions_permissions}


@register_route("GET", ACTIONS_PATH_TEMPLATE + "/permissions/selected-actions")
def get_selected_actions(context):
    require_permission(context.user.permission == "admin")
    return context.github.settings.selected_actions


@register_route("GET", ACTIONS_PATH_TEMPLATE + "/permissions/workflow")
def get_workflow_permissions(context):
    require_permission(context.user.permission == "admin")
    return {
        "default_workflow_permissions": "read",
        "can_approve_pull_request_reviews": context.github.can_actions_open_pulls,
    }


def _serialize_policies(context):
    if context.user.permission != "admin":
        raise FakeGitHubError(404, "Not Found")
    return [
        {"id": policy_id, "target": "actions", "source_type": "Repository", "source": context.github.name, **policy}
        for policy_id, policy in enumerate(context.github.settings.actions_policies, 1)
    ]


@register_route("GET", ACTIONS_PATH_TEMPLATE + "/policies")
def list_policies(context):
    """As in GitHub's example response, the list has no `rules` and no `conditions`."""
    summaries = [
        {name: value for name, value in policy.items() if name not in ("rules", "conditions")}
        for policy in _serialize_policies(context)
    ]
    return _paginate_counted_list(context, "policies", summaries)


@register_route("GET", ACTIONS_PATH_TEMPLATE + "/policies/{policy_id}")
def get_policy(context, policy_id):
    return get_first_or_404(policy for policy in _serialize_policies(context) if policy["id"] == int(policy_id))


@register_route("GET", ACTIONS_PATH_TEMPLATE + "/secrets")
def list_secrets(context):
    return _serialize_secrets(context, context.github.secrets)


@register_route("GET", ACTIONS_PATH_TEMPLATE + "/organization-secrets")
def list_organization_secrets(context):
    return _serialize_secrets(context, context.github.settings.organization_secrets)


def _serialize_secrets(context, names):
    require_permission(context.user.login != ACTIONS_BOT_LOGIN and context.user.can_push)
    return _paginate_counted_list(context, "secrets", [{"name": name} for name in names])


def _paginate_counted_list(context, key, items):
    page_size = min(int(context.query.get("per_page", 30)), context.github.page_size)
    start_index = (int(context.query.get("page", 1)) - 1) * page_size
    return {"total_count": len(items), key: items[start_index : start_index + page_size]}
