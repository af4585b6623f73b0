"""Convert records to API responses. Each has a subset of the fields that GitHub returns at the same endpoint."""

from tests.fakes.github.models import FakePullRequest

REACTION_TYPES = ("+1", "-1", "laugh", "confused", "heart", "hooray", "rocket", "eyes")


def serialize_timestamp(timestamp):
    return timestamp and timestamp.strftime("%Y-%m-%dT%H:%M:%SZ")


def serialize_user(github, login):
    if not login:
        return login
    return {"login": login, "id": github.users[login].id, "type": "Bot" if login.endswith("[bot]") else "User"}


def build_html_url(github, issue):
    return f"{github.web_url}/{'pull' if isinstance(issue, FakePullRequest) else 'issues'}/{issue.number}"


def _serialize_issue_fields(github, issue):
    return {
        "number": issue.number,
        "html_url": build_html_url(github, issue),
        "user": serialize_user(github, issue.user),
        "title": issue.title,
        "body": issue.body or None,
        "state": issue.state,
        "labels": [{"name": name} for name in issue.labels],
        "created_at": serialize_timestamp(issue.created_at),
        "updated_at": serialize_timestamp(issue.updated_at),
        "closed_at": serialize_timestamp(issue.closed_at),
    }


def serialize_issue(github, issue):
    fields = _serialize_issue_fields(github, issue) | {
        "comments": len(issue.comments),
        "closed_by": serialize_user(github, issue.closed_by),
    }
    if isinstance(issue, FakePullRequest):
        merged_at = serialize_timestamp(issue.merged_by and issue.closed_at)
        fields["pull_request"] = {"html_url": fields["html_url"], "merged_at": merged_at}
    return fields


def serialize_pull_summary(github, pull):
    head_repository = github.name.replace(github.owner, pull.fork or github.owner, 1)
    return _serialize_issue_fields(github, pull) | {
        "head": {"ref": pull.branch, "sha": pull.head, "repo": {"full_name": head_repository}},
        "base": {
            "ref": pull.base,
            "sha": github.branch_heads.get(pull.base, pull.head),
            "repo": {"full_name": github.name},
        },
        "merged_at": serialize_timestamp(pull.merged_by and pull.closed_at),
        "merge_commit_sha": pull.merge_commit,
        "requested_reviewers": [serialize_user(github, login) for login in pull.requested_reviewers],
    }


def serialize_pull(github, pull, mergeable=None, mergeable_state="unknown"):
    return serialize_pull_summary(github, pull) | {
        "mergeable": mergeable,
        "mergeable_state": mergeable_state,
        "merged": bool(pull.merged_by),
        "merged_by": serialize_user(github, pull.merged_by),
    }


def _serialize_comment_fields(github, comment):
    reactions = [content for _, content in comment.reactions]
    reaction_counts = {content: reactions.count(content) for content in REACTION_TYPES}
    return {
        "id": comment.id,
        "user": serialize_user(github, comment.user),
        "body": comment.body,
        "created_at": serialize_timestamp(comment.created_at),
        "updated_at": serialize_timestamp(comment.updated_at),
        "reactions": {"total_count": len(reactions)} | reaction_counts,
    }


def serialize_comment(github, comment):
    issue_url = f"{github.api_url}/repos/{github.name}/issues/{comment.number}"
    html_url = f"{build_html_url(github, github.issues_by_number[comment.number])}#issuecomment-{comment.id}"
    return _serialize_comment_fields(github, comment) | {"issue_url": issue_url, "html_url": html_url}


def serialize_line_comment(github, comment):
    """Serialize `comment`. After the head changes it is outdated, and only the `original_` fields give its lines."""
    fields = _serialize_comment_fields(github, comment) | {
        "pull_request_review_id": comment.review,
        "path": comment.path,
        "commit_id": comment.commit,
        "original_commit_id": comment.commit,
        "side": comment.side,
        "start_side": comment.start_line and comment.side,
        "subject_type": "line" if comment.line else "file",
        "original_line": comment.line or 1,
        "original_start_line": comment.start_line,
        "diff_hunk": "@@ -1 +1 @@\n-A removed line." if comment.line else "",
    }
    if comment.commit == github.issues_by_number[comment.number].head:
        fields |= {"line": comment.line or 1, "start_line": comment.start_line}
    return fields | ({"in_reply_to_id": comment.reply_to} if comment.reply_to else {})


def serialize_review(github, review):
    return {
        "id": review.id,
        "html_url": f"{github.web_url}/pull/{review.number}#pullrequestreview-{review.id}",
        "user": serialize_user(github, review.user),
        "body": review.body,
        "state": review.state,
        "commit_id": review.commit,
        "submitted_at": serialize_timestamp(review.submitted_at),
    }
