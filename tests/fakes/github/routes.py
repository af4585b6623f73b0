"""The fake GitHub's REST endpoints. Each handler takes a `RequestContext`, then its path parameters."""

import re
from typing import Any, NamedTuple

from tests.fakes.github import merge_rules, serializers
from tests.fakes.github.models import ACTIONS_BOT_LOGIN, FakeGitHubError, FakePullRequest, make_validation_error
from tests.fakes.github.record_queries import filter_and_sort, filter_updated_since, get_by_number, get_first_or_404

ROUTES = []
DIFF_HANDLERS = {}
"""By path template, the handler that serves the diff media type."""
REPOSITORY_PATH_TEMPLATE = "/repos/{owner}/{repo}"


class RequestContext(NamedTuple):
    github: Any
    user: Any
    query: dict
    body: Any


def register_route(method, path, status=200):
    path_pattern = re.sub(r"\{(branch|path)\}", "(.+)", path.replace(REPOSITORY_PATH_TEMPLATE, "/repo"))
    pattern = re.compile(re.sub(r"\{\w+\}", "([^/]+)", path_pattern))

    def register(handler):
        ROUTES.append((method, path, pattern, status, handler))
        return handler

    return register


def dispatch_request(github, user, request):
    if request.headers.get("X-GitHub-Api-Version") in github.settings.retired_api_versions:
        raise FakeGitHubError(410, "Gone")
    path = re.sub(f"(?i)^/repos/{re.escape(github.name)}(?=/|$)", "/repo", request.path)
    for method, path_template, pattern, status, handler in ROUTES:
        if method == request.method and (match := pattern.fullmatch(path)):
            request.route = path_template
            if request.headers.get("Accept", "").endswith(".diff"):
                handler = DIFF_HANDLERS.get(path_template, handler)
            is_comment_or_reaction = path_template.endswith(("/comments", "/reactions"))
            require_permission(user.can_push or method == "GET" or is_comment_or_reaction)
            return status, handler(RequestContext(github, user, request.query, request.body), *match.groups())
    raise FakeGitHubError(404, "Not Found")


def require_permission(is_allowed):
    if not is_allowed:
        raise FakeGitHubError(403, "Resource not accessible by integration")


def _apply_patch_body(context, issue):
    fields = dict(context.body)
    if state := fields.pop("state", None):
        (context.user.close if state == "closed" else context.user.reopen_issue)(issue)
    context.user.update_issue(issue, **fields)
    return issue


@register_route("GET", "/user")
def get_user(context):
    require_permission(context.user.login != ACTIONS_BOT_LOGIN)
    return serializers.serialize_user(context.github, context.user.login)


@register_route("GET", REPOSITORY_PATH_TEMPLATE)
def get_repository(context):
    github = context.github
    permissions = {"admin": context.user.permission == "admin", "push": context.user.can_push, "pull": True}
    repository = {"full_name": github.name, "html_url": github.web_url, "private": False, "permissions": permissions}
    if context.user.can_push:
        setting_names = {"merge": "allow_merge_commit", "squash": "allow_squash_merge", "rebase": "allow_rebase_merge"}
        repository |= {name: method in github.allowed_merge_methods for method, name in setting_names.items()}
    repository |= github.settings.repository_fields
    return repository | {"default_branch": github.default_branch, "has_issues": github.has_issues}


@register_route("GET", REPOSITORY_PATH_TEMPLATE + "/collaborators/{username}/permission")
def get_permission(context, login):
    user = get_first_or_404(user for user in context.github.users.values() if user.login.lower() == login.lower())
    legacy_permission = {"maintain": "write", "triage": "read"}.get(user.permission, user.permission)
    return {
        "permission": legacy_permission,
        "role_name": user.permission,
        "user": serializers.serialize_user(context.github, user.login),
    }


@register_route("GET", REPOSITORY_PATH_TEMPLATE + "/issues")
def list_issues(context):
    labels = set(filter(None, context.query.get("labels", "").split(",")))
    issues = filter_and_sort(context, filter_updated_since(context, context.github.issues_by_number.values()))
    return [serializers.serialize_issue(context.github, issue) for issue in issues if labels <= set(issue.labels)]


@register_route("POST", REPOSITORY_PATH_TEMPLATE + "/issues", 201)
def create_issue(context):
    return serializers.serialize_issue(context.github, context.user.open_issue(**context.body))


@register_route("GET", REPOSITORY_PATH_TEMPLATE + "/issues/comments")
def list_all_comments(context):
    comments = (comment for issue in context.github.issues_by_number.values() for comment in issue.comments)
    sorted_comments = sorted(filter_updated_since(context, comments), key=lambda comment: comment.id)
    return [serializers.serialize_comment(context.github, comment) for comment in sorted_comments]


def _get_comment_record(context, comment_id):
    comments = (comment for issue in context.github.issues_by_number.values() for comment in issue.comments)
    return get_first_or_404(comment for comment in comments if comment.id == int(comment_id))


@register_route("GET", REPOSITORY_PATH_TEMPLATE + "/issues/comments/{comment_id}")
def get_comment(context, comment_id):
    return serializers.serialize_comment(context.github, _get_comment_record(context, comment_id))


@register_route("POST", REPOSITORY_PATH_TEMPLATE + "/issues/comments/{comment_id}/reactions", 201)
def create_reaction(context, comment_id):
    comment, reaction = _get_comment_record(context, comment_id), (context.user.login, context.body["content"])
    if reaction not in comment.reactions:
        comment.reactions.append(reaction)
    return {"id": context.github.allocate_id(), "content": context.body["content"]}


def _get_issue_record(context, number):
    issue = get_by_number(context, number)
    if not context.github.has_issues and not isinstance(issue, FakePullRequest):
        raise FakeGitHubError(410, "Issues are disabled for this repo")
    return issue


@register_route("GET", REPOSITORY_PATH_TEMPLATE + "/issues/{issue_number}")
def get_issue(context, number):
    return serializers.serialize_issue(context.github, _get_issue_record(context, number))


@register_route("PATCH", REPOSITORY_PATH_TEMPLATE + "/issues/{issue_number}")
def update_issue(context, number):
    issue = _apply_patch_body(context, _get_issue_record(context, number))
    return serializers.serialize_issue(context.github, issue)


@register_route("GET", REPOSITORY_PATH_TEMPLATE + "/issues/{issue_number}/comments")
def list_comments(context, number):
    comments = filter_updated_since(context, _get_issue_record(context, number).comments)
    return [serializers.serialize_comment(context.github, comment) for comment in comments]


@register_route("POST", REPOSITORY_PATH_TEMPLATE + "/issues/{issue_number}/comments", 201)
def create_comment(context, number):
    comment = context.user.post_comment(_get_issue_record(context, number), context.body["body"])
    return serializers.serialize_comment(context.github, comment)


@register_route("POST", REPOSITORY_PATH_TEMPLATE + "/issues/{issue_number}/labels")
def add_labels(context, number):
    issue = _get_issue_record(context, number)
    if any(len(name) > 50 for name in context.body["labels"]):
        raise make_validation_error("name is too long (maximum is 50 characters)")
    context.user.update_issue(issue, labels=list(dict.fromkeys(issue.labels + context.body["labels"])))
    return [{"name": name} for name in issue.labels]


@register_route("GET", REPOSITORY_PATH_TEMPLATE + "/pulls")
def list_pulls(context):
    github, base, head = context.github, context.query.get("base"), context.query.get("head")
    pulls = [
        pull
        for pull in github.pulls
        if base in (None, pull.base) and head in (None, f"{pull.fork or github.owner}:{pull.branch}")
    ]
    return [serializers.serialize_pull_summary(github, pull) for pull in filter_and_sort(context, pulls)]


@register_route("POST", REPOSITORY_PATH_TEMPLATE + "/pulls", 201)
def create_pull(context):
    body = context.body
    pull = context.user.open_pull(body["head"], body["base"], body["title"], body.get("body", ""))
    return serializers.serialize_pull(context.github, pull)


@register_route("GET", REPOSITORY_PATH_TEMPLATE + "/pulls/{pull_number}")
def get_pull(context, number):
    pull = get_by_number(context, number, FakePullRequest)
    return serializers.serialize_pull(context.github, pull, *merge_rules.read_mergeability(context.github, pull))


@register_route("PATCH", REPOSITORY_PATH_TEMPLATE + "/pulls/{pull_number}")
def update_pull(context, number):
    pull = _apply_patch_body(context, get_by_number(context, number, FakePullRequest))
    return serializers.serialize_pull(context.github, pull)


@register_route("GET", REPOSITORY_PATH_TEMPLATE + "/pulls/{pull_number}/reviews")
def list_reviews(context, number):
    pull = get_by_number(context, number, FakePullRequest)
    return [serializers.serialize_review(context.github, review) for review in pull.reviews]


@register_route("POST", REPOSITORY_PATH_TEMPLATE + "/pulls/{pull_number}/reviews")
def create_review(context, number):
    pull, body = get_by_number(context, number, FakePullRequest), context.body
    state = {"APPROVE": "APPROVED", "REQUEST_CHANGES": "CHANGES_REQUESTED", "COMMENT": "COMMENTED"}[body["event"]]
    review = context.user.submit_review(
        pull, body["body"], body.get("comments", ()), state=state, commit=body.get("commit_id")
    )
    return serializers.serialize_review(context.github, review)


@register_route("PUT", REPOSITORY_PATH_TEMPLATE + "/pulls/{pull_number}/merge")
def merge_pull(context, number):
    pull, body = get_by_number(context, number, FakePullRequest), context.body or {}
    method = body.get("merge_method", "merge")
    merge_rules.check_merge_request(context.github, context.user, pull, method, body.get("sha"))
    message = "\n\n".join(filter(None, (body.get("commit_title"), body.get("commit_message"))))
    merge_commit = context.user.merge(pull, method, message)
    return {"sha": merge_commit, "merged": True, "message": "Pull Request successfully merged"}


@register_route("GET", REPOSITORY_PATH_TEMPLATE + "/pulls/{pull_number}/comments")
def list_line_comments(context, number):
    comments = filter_updated_since(context, get_by_number(context, number, FakePullRequest).line_comments)
    return [serializers.serialize_line_comment(context.github, comment) for comment in comments]


@register_route("POST", REPOSITORY_PATH_TEMPLATE + "/pulls/{pull_number}/comments/{comment_id}/replies", 201)
def create_line_comment_reply(context, number, comment_id):
    comments = get_by_number(context, number, FakePullRequest).line_comments
    root = get_first_or_404(comment for comment in comments if comment.id == int(comment_id) and not comment.reply_to)
    return serializers.serialize_line_comment(context.github, context.user.reply_to_comment(root, context.body["body"]))


@register_route("POST", REPOSITORY_PATH_TEMPLATE + "/pulls/{pull_number}/requested_reviewers", 201)
def request_reviewers(context, number):
    pull, logins = get_by_number(context, number, FakePullRequest), context.body["reviewers"]
    if pull.user in logins:
        raise FakeGitHubError(422, "Review cannot be requested from pull request author.")
    if not all(login in context.github.users and context.github.users[login].can_push for login in logins):
        raise FakeGitHubError(422, "Reviews may only be requested from collaborators.")
    context.user.update_issue(pull, requested_reviewers=list(dict.fromkeys(pull.requested_reviewers + logins)))
    return serializers.serialize_pull_summary(context.github, pull)


@register_route("POST", REPOSITORY_PATH_TEMPLATE + "/statuses/{sha}", 201)
def create_status(context, sha):
    if len(context.body.get("description") or "") > 140:
        raise make_validation_error("description is too long (maximum is 140 characters)")
    if any(ord(character) > 0xFFFF for character in context.body.get("description") or ""):
        raise make_validation_error("description doesn't accept 4-byte Unicode")
    if not context.github.repository.has_commit(sha):
        raise FakeGitHubError(422, f"No commit found for SHA: {sha}")
    context.github.statuses.append({"sha": sha, "description": None, "target_url": None, **context.body})
    return {"id": context.github.allocate_id(), **context.body}
