"""Builds the payloads of GitHub's events, which are the same for a webhook and for an Actions job.

Each function returns the event's name and its payload.
"""

from tests.fakes.github.serializers import serialize_comment, serialize_issue, serialize_pull, serialize_user

NULL_COMMIT = "0" * 40


def _build_payload(sender, **fields):
    github = sender.github
    repository = {"full_name": github.name, "default_branch": github.default_branch, "private": False}
    return {"repository": repository, "sender": serialize_user(github, sender.login), **fields}


def _build_association(user):
    return {"author_association": "COLLABORATOR" if user.can_push and "[bot]" not in user.login else "NONE"}


def build_issue_opened_event(issue, github):
    author = github.users[issue.user]
    fields = serialize_issue(github, issue) | _build_association(author)
    return "issues", _build_payload(author, action="opened", issue=fields)


def post_comment_event(author, issue, body):
    github = author.github
    comment = serialize_comment(github, author.post_comment(issue, body)) | _build_association(author)
    issue_fields = serialize_issue(github, issue)
    return "issue_comment", _build_payload(author, action="created", comment=comment, issue=issue_fields)


def build_push_event(sender, branch, before, after):
    fields = {"before": before or NULL_COMMIT, "after": after or NULL_COMMIT, "deleted": not after}
    return "push", _build_payload(sender, ref=f"refs/heads/{branch}", **fields)


def commit_push_event(sender, branch, files, message="Edit"):
    """Commit `files` to `branch`, which is created from the default branch if necessary."""
    github = sender.github
    before = github.repository.read_branch_heads().get(branch)
    after = sender.commit_files(branch, files, message, start_branch=github.default_branch)
    return build_push_event(sender, branch, before, after)


def build_pull_request_event(sender, pull, action="opened"):
    sender.github.process_pushes()
    fields = serialize_pull(sender.github, pull) | _build_association(sender.github.users[pull.user])
    return "pull_request", _build_payload(sender, action=action, number=pull.number, pull_request=fields)


def build_workflow_run_event(sender, branch, name="tests", **overrides):
    """Return the completion of a workflow run on the tip of `branch`, which by default a push started and failed."""
    github = sender.github
    run_id = overrides.get("id") or github.allocate_id()
    run = {
        "id": run_id,
        "name": name,
        "path": f".github/workflows/{name}.yml",
        "event": "push",
        "status": "completed",
        "conclusion": "failure",
        "html_url": f"{github.web_url}/actions/runs/{run_id}",
        "head_branch": branch,
        "head_sha": github.repository.read_branch_heads()[branch],
        "head_repository": {"full_name": github.name},
    } | overrides
    workflow = {"name": name, "path": run["path"]}
    return "workflow_run", _build_payload(sender, action="completed", workflow=workflow, workflow_run=run)
