"""User actions on the fake GitHub. The REST routes call the same methods, so both apply the same validation."""

from functools import wraps

from tests.fakes.github.models import (
    ACTIONS_BOT_LOGIN,
    FakeComment,
    FakeGitHubError,
    FakeIssue,
    FakeLineComment,
    FakePullRequest,
    FakeReview,
    make_validation_error,
)

MAX_BODY_LENGTH = 65536
MAX_TITLE_LENGTH = 256


def _run_under_lock(method):
    @wraps(method)
    def wrapper(self, *args, **kwargs):
        with self.github.lock:
            self.github.process_pushes()
            return method(self, *args, **kwargs)

    return wrapper


def _validate_lengths(body, title="title"):
    if len(body) > MAX_BODY_LENGTH:
        raise make_validation_error(f"Body is too long (maximum is {MAX_BODY_LENGTH} characters)")
    if not 0 < len(title) <= MAX_TITLE_LENGTH:
        raise make_validation_error(f"Title is blank or too long (maximum is {MAX_TITLE_LENGTH} characters)")


class FakeUser:
    def __init__(self, github, login, permission):
        self.github = github
        self.login = login
        self.permission = permission
        """One of admin, maintain, write, triage, read and none."""
        self.id = github.allocate_id()
        self.token = None
        self.renew_token()

    @property
    def can_push(self):
        return self.login == ACTIONS_BOT_LOGIN or self.permission in ("admin", "maintain", "write")

    def renew_token(self):
        """Issue and return a new token, which invalidates the previous one."""
        self.token = f"ghs_fakeghs{self.github.allocate_id():029}"
        return self.token

    @_run_under_lock
    def open_issue(self, title, body="", labels=()):
        if not self.github.has_issues:
            raise FakeGitHubError(410, "Issues has been disabled in this repository.")
        return self._create_issue_record(FakeIssue, title, body, labels=list(labels))

    @_run_under_lock
    def open_pull(self, branch, base, title="A change", body="", *, fork=False):
        """Open a pull request. With `fork`, its head is a copy of `branch` in this user's fork."""
        github, fork_owner = self.github, self.login if fork else None
        if self.login == ACTIONS_BOT_LOGIN and not github.can_actions_open_pulls:
            raise FakeGitHubError(403, "GitHub Actions is not permitted to create or approve pull requests.")
        if branch not in github.branch_heads or base not in github.branch_heads:
            raise make_validation_error("The head or base branch does not exist")
        pull_keys = ((pull.state, pull.branch, pull.base, pull.fork) for pull in github.pulls)
        if ("open", branch, base, fork_owner) in pull_keys:
            raise make_validation_error(f"A pull request already exists for {github.owner}:{branch}.")
        if github.repository.has_ancestor(github.branch_heads[base], github.branch_heads[branch]):
            raise make_validation_error(f"No commits between {base} and {branch}")
        pull = self._create_issue_record(
            FakePullRequest, title, body, branch=branch, base=base, head=github.branch_heads[branch], fork=fork_owner
        )
        github.repository.run_git("update-ref", f"refs/pull/{pull.number}/head", pull.head)
        return pull

    def _create_issue_record(self, record_type, title, body, **fields):
        _validate_lengths(body, title)
        now, number = self.github.get_time(), self.github.allocate_issue_number()
        issue = record_type(
            number=number, user=self.login, title=title, body=body, created_at=now, updated_at=now, **fields
        )
        self.github.issues_by_number[number] = issue
        return issue

    @_run_under_lock
    def update_issue(self, issue, **fields):
        """Set the `title`, `body` or `labels` of an issue or pull request, or the `base` of a pull request."""
        _validate_lengths(fields.get("body", ""), fields.get("title", "title"))
        if "base" in fields and issue.state == "closed":
            raise make_validation_error("Cannot change the base branch of a closed pull request.")
        issue.removed_labels += [label for label in issue.labels if label not in fields.get("labels", issue.labels)]
        for name, value in fields.items():
            setattr(issue, name, value)
        self.github.touch_issue(issue)

    @_run_under_lock
    def post_comment(self, issue, body):
        """Post a comment on an issue or in the conversation of a pull request."""
        comment = self._create_comment_record(FakeComment, issue, body)
        issue.comments.append(comment)
        return comment

    def _create_comment_record(self, record_type, issue, body, **fields):
        _validate_lengths(body)
        if not body.strip():
            raise make_validation_error("Body cannot be blank")
        now = self.github.touch_issue(issue)
        timestamps = {"created_at": now, "updated_at": now}
        return record_type(
            id=self.github.allocate_id(), number=issue.number, user=self.login, body=body, **timestamps, **fields
        )

    @_run_under_lock
    def edit_comment(self, comment, body):
        """Replace the body of `comment`, which is an issue comment, a line comment or a review."""
        comment.body = body
        now = self.github.touch_issue(self.github.issues_by_number[comment.number])
        if isinstance(comment, FakeComment):
            comment.updated_at = now

    @_run_under_lock
    def submit_review(self, pull, body="", comments=(), *, state="COMMENTED", commit=None):
        """Submit a review with the line comments `comments`.

        Each comment is a dict with `path`, `body` and `line`, and optionally `start_line` and `side`. Without `line`,
        it applies to the whole file. A dict with `body` and `reply_to`, a line comment, is a reply in that thread.
        """
        if state != "COMMENTED" and self.login == pull.user:
            raise make_validation_error("Can not approve or request changes on your own pull request")
        review_fields = {
            "id": self.github.allocate_id(),
            "number": pull.number,
            "user": self.login,
            "commit": commit or pull.head,
        }
        review = FakeReview(**review_fields, state=state, body=body, submitted_at=self.github.touch_issue(pull))
        pull.reviews.append(review)
        pull.requested_reviewers = [login for login in pull.requested_reviewers if login != self.login]
        for comment_fields in comments:
            fields = {"commit": review.commit, **comment_fields}
            if root := comment_fields.get("reply_to"):
                fields |= {name: getattr(root, name) for name in ("path", "line", "start_line", "side", "commit")}
                fields["reply_to"] = root.reply_to or root.id
            pull.line_comments.append(self._create_comment_record(FakeLineComment, pull, review=review.id, **fields))
        return review

    def request_changes(self, pull, body="", comments=(), *, commit=None):
        return self.submit_review(pull, body, comments, state="CHANGES_REQUESTED", commit=commit)

    def approve_pull(self, pull, body="", *, commit=None):
        return self.submit_review(pull, body, state="APPROVED", commit=commit)

    def post_line_comment(self, pull, path, line, body, **location):
        """Post a single line comment, without approving or requesting changes."""
        self.submit_review(pull, comments=[{"path": path, "line": line, "body": body, **location}])
        return pull.line_comments[-1]

    def reply_to_comment(self, line_comment, body):
        pull = self.github.issues_by_number[line_comment.number]
        self.submit_review(pull, comments=[{"reply_to": line_comment, "body": body}])
        return pull.line_comments[-1]

    @_run_under_lock
    def dismiss_review(self, review):
        review.state = "DISMISSED"
        self.github.touch_issue(self.github.issues_by_number[review.number])

    @_run_under_lock
    def merge(self, pull, method="merge", message=""):
        """Merge `pull` by `method` (`merge`, `squash` or `rebase`), and return the new head of the base branch.

        Permissions and `merge_rules` are not checked, so that tests can cover a merge by any user.
        """
        if pull.state != "open":
            raise FakeGitHubError(405, "Pull Request is not mergeable")
        github, message = self.github, message or f"Merge pull request #{pull.number}"
        base_commit = github.branch_heads[pull.base]
        merge_commit = github.repository.merge_commits(base_commit, pull.head, method, message, self.login)
        github.repository.set_branch(pull.base, merge_commit)
        github.mark_closed(pull, self.login, merge_commit)
        github.process_pushes(self.login)
        return merge_commit

    @_run_under_lock
    def update_branch(self, pull, method="merge"):
        """Press "Update branch", and return the new head. `method` is `merge`, or `rebase` for a forced update."""
        repository, base_commit = self.github.repository, self._get_base_for_update(pull)
        if repository.has_conflicts(base_commit, pull.head):
            raise FakeGitHubError(422, "merge conflict between base and head")
        ours, theirs = {"merge": (pull.head, base_commit), "rebase": (base_commit, pull.head)}[method]
        message = f"Merge branch '{pull.base}' into {pull.branch}"
        return self._set_branch(pull.branch, repository.merge_commits(ours, theirs, method, message, self.login))

    @_run_under_lock
    def resolve_conflicts(self, pull, files):
        """Merge the base into the head in the web conflict editor, and return the merge commit.

        `files` maps exactly the conflicted paths to their resolved contents.
        """
        repository, parents = self.github.repository, [pull.head, self._get_base_for_update(pull)]
        tree, conflicted_paths = repository.merge_trees(*parents)
        if not conflicted_paths or set(files) != set(conflicted_paths):
            raise make_validation_error(f"files has the paths {sorted(files)}, but {conflicted_paths} conflict")
        message = f"Merge branch '{pull.base}' into {pull.branch}"
        return self._set_branch(pull.branch, repository.create_merge_commit(tree, parents, files, message, self.login))

    def _get_base_for_update(self, pull):
        if not self.can_push:
            raise FakeGitHubError(403, f"{self.login} does not have permission to update {pull.branch}")
        if pull.state != "open":
            raise make_validation_error(f"Pull request {pull.number} is closed")
        base_commit = self.github.branch_heads[pull.base]
        if self.github.repository.has_ancestor(pull.head, base_commit):
            raise FakeGitHubError(422, "There are no new commits on the base branch.")
        return base_commit

    def _set_branch(self, branch, commit):
        self.github.repository.set_branch(branch, commit)
        self.github.process_pushes(self.login)
        return commit

    @_run_under_lock
    def close(self, issue):
        if issue.state == "open":
            self.github.mark_closed(issue, self.login)

    @_run_under_lock
    def reopen_issue(self, issue):
        if isinstance(issue, FakePullRequest):
            if issue.merged_by or issue.branch not in self.github.branch_heads:
                raise make_validation_error("state cannot be changed. It is merged, or its branch has been deleted.")
            if issue.base not in self.github.branch_heads:
                raise make_validation_error(f"state cannot be changed. The {issue.base} branch has been deleted.")
            issue.head = self.github.branch_heads[issue.branch]
        issue.state, issue.closed_at, issue.closed_by = "open", None, None
        self.github.touch_issue(issue)

    @_run_under_lock
    def delete_issue(self, issue):
        del self.github.issues_by_number[issue.number]

    @_run_under_lock
    def commit_files(self, branch, files, message="Edit", *, start_branch=None):
        """Commit `files`, which maps paths to text, bytes or None (delete). A new `branch` starts at `start_branch`."""
        parent = self.github.branch_heads.get(branch) or self.github.branch_heads.get(start_branch)
        return self._set_branch(branch, self.github.repository.create_commit(parent, files, message, self.login))

    @_run_under_lock
    def delete_branch(self, branch):
        """Delete `branch` in the web interface, which closes the open pull requests from it and to it.

        If it is the head of a merged pull request, those to it are retargeted to that one's base instead. A deletion
        by a git push never retargets.
        """
        pulls = self.github.pulls
        if merged_pulls := [pull for pull in pulls if pull.branch == branch and pull.merged_by and not pull.fork]:
            for pull in pulls:
                if pull.state == "open" and pull.base == branch:
                    self.update_issue(pull, base=merged_pulls[-1].base)
        self.github.repository.run_git("update-ref", "-d", f"refs/heads/{branch}")
        self.github.process_pushes(self.login)
