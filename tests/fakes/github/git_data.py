"""The fake GitHub's endpoints for commits and issue events."""

from tests.fakes.github.models import FakeGitHubError, FakePullRequest
from tests.fakes.github.record_queries import get_by_number
from tests.fakes.github.routes import REPOSITORY_PATH_TEMPLATE, register_route
from tests.fakes.github.serializers import serialize_timestamp, serialize_user
from tests.fakes.github.signatures import SIGNATURE_HEADER


@register_route("POST", REPOSITORY_PATH_TEMPLATE + "/git/commits", 201)
def create_commit(context):
    """Create a commit of objects that the repository has. It is signed only for a bot that names no identity."""
    github, body, login = context.github, context.body, context.user.login
    for oid in (body["tree"], *body["parents"]):
        if github.repository.run_git_unchecked("cat-file", "-e", oid).returncode:
            raise FakeGitHubError(422, f"{'Tree' if oid == body['tree'] else 'Parent'} SHA does not exist")
    is_signed = login.endswith("[bot]") and not body.keys() & {"author", "committer", "signature"}
    author, time = f"{login} <{login}@users.noreply.github.com>", f"{github.get_time().timestamp():.0f} +0000"
    headers = [f"tree {body['tree']}", *(f"parent {oid}" for oid in body["parents"]), f"author {author} {time}"]
    headers += (
        [f"committer GitHub <noreply@github.com> {time}", SIGNATURE_HEADER]
        if is_signed
        else [f"committer {author} {time}"]
    )
    content = "\n".join([*headers, "", body["message"]]).encode()
    oid = github.repository.run_git("hash-object", "-t", "commit", "-w", "--stdin", stdin=content)
    return {"sha": oid, "verification": {"verified": is_signed, "reason": "valid" if is_signed else "unsigned"}}


@register_route("GET", REPOSITORY_PATH_TEMPLATE + "/issues/{issue_number}/events")
def list_issue_events(context, number):
    issue = get_by_number(context, number)
    events = [("labeled", None)] * len(issue.labels)
    if isinstance(issue, FakePullRequest) and issue.merged_by:
        events.append(("merged", issue.merge_commit))
    events += [("closed", None)] if issue.closed_at else []
    actor = serialize_user(context.github, issue.closed_by or issue.user)
    time = serialize_timestamp(issue.closed_at or issue.created_at)
    items = [{"event": name, "commit_id": commit} for name, commit in events]
    items += [
        {"event": "unlabeled", "commit_id": None, "label": {"name": name, "color": "ededed"}}
        for name in issue.removed_labels
    ]
    return [item | {"actor": actor, "created_at": time} for item in items]
