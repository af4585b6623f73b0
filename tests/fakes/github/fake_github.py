"""The fake GitHub's interface for tests: its state, its recorded requests, and fault injection."""

import itertools
import re
import threading
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path

from tests.fakes.clock import FakeClock
from tests.fakes.github.api_policy import ApiPolicy
from tests.fakes.github.bare_repository import BareRepository
from tests.fakes.github.http_server import FakeGitHubServer
from tests.fakes.github.models import ACTIONS_BOT_LOGIN, FakeGitHubError, FakePullRequest
from tests.fakes.github.push_rules import PushRules
from tests.fakes.github.read_routes import ReadableRecords
from tests.fakes.github.settings import RepositorySettings
from tests.fakes.github.teams import Organization
from tests.fakes.github.users import FakeUser


class FakeGitHub:
    def __init__(self, directory, name="acme/site", default_branch="main"):
        self.name = name
        self.owner = name.split("/")[0]
        self.default_branch = default_branch
        self.path = Path(directory) / f"{name}.git"
        self.repository = BareRepository(self.path, default_branch)
        self.lock = threading.RLock()
        self.allocate_id = itertools.count(1001).__next__

        self.settings = RepositorySettings()
        self.api_policy = ApiPolicy(self)
        self.authenticate_jwt = lambda token: None
        self.records = ReadableRecords()
        self.organization = Organization()
        self.push_rules = PushRules(self)
        self.has_issues = True
        self.can_actions_open_pulls = True
        self.actions_enabled = True
        self.allowed_merge_methods = {"merge", "squash", "rebase"}
        self.branch_protections = {}
        """A `BranchProtection` by base branch. It affects only `mergeable_state` and the merge endpoint."""
        self.unknown_mergeability_read_count = 0
        """The number of upcoming reads of an open pull request for which `mergeable` is null."""
        self.secrets = []
        """The names of the repository's Actions secrets."""
        self.page_size = 100
        """The maximum number of items on a page, regardless of `per_page`."""
        self.on_dispatch = None
        """A callback that receives each new entry of `dispatches`."""

        self.requests = []
        """A `RecordedRequest` for each API call. Clear the list to restart counting."""
        self.dispatches = []
        """Workflow dispatches, as dicts with the keys `workflow`, `ref`, `inputs` and `user`."""
        self.statuses = []
        """Commit statuses, oldest first, as dicts with `sha`, `state`, `context`, `description` and `target_url`."""
        self.issues_by_number = {}
        self.allocate_issue_number = itertools.count(1).__next__
        self.branch_heads = {}
        self.request_hooks = []
        self._processed_push_count = 0
        self._clock_offset = timedelta()
        self._frozen_time = None

        self.users = {}
        self.bot = self.add_user(ACTIONS_BOT_LOGIN, "none")
        self.alice = self.add_user("alice", "admin")
        self.bob = self.add_user("bob")
        self.carol = self.add_user("carol")
        self.mallory = self.add_user("mallory", "read")

        self._server = FakeGitHubServer(self)
        self.url = f"http://127.0.0.1:{self._server.server_address[1]}"
        self.api_url = f"{self.url}/api/v3"
        self.web_url = f"{self.url}/{name}"
        self.git_url = f"{self.web_url}.git"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._server.close()

    def add_user(self, login, permission="write"):
        self.users[login] = FakeUser(self, login, permission)
        return self.users[login]

    def build_environ(self, user=ACTIONS_BOT_LOGIN):
        return {
            "GITHUB_API_URL": self.api_url,
            "GITHUB_SERVER_URL": self.url,
            "GITHUB_REPOSITORY": self.name,
            "GITHUB_TOKEN": self.users[user].token,
        }

    # State inspection

    @property
    def pulls(self):
        self.process_pushes()
        return [issue for issue in self.issues_by_number.values() if isinstance(issue, FakePullRequest)]

    @property
    def issues(self):
        return [issue for issue in self.issues_by_number.values() if not isinstance(issue, FakePullRequest)]

    def get_pull(self, branch):
        """Return the newest pull request from `branch`, ignoring forks."""
        matching_pulls = [pull for pull in self.pulls if pull.branch == branch and not pull.fork]
        assert matching_pulls, f"no pull request from {branch}; head branches: {[pull.branch for pull in self.pulls]}"
        return matching_pulls[-1]

    def get_commit_status(self, commit):
        """Return the newest status of `commit`, or None."""
        return next((status for status in reversed(self.statuses) if status["sha"] == commit), None)

    def read_file(self, ref, path):
        """Return the text of `path` at `ref`, or None if it does not exist."""
        result = self.repository.run_git_unchecked("cat-file", "blob", f"{ref}:{path}")
        return None if result.returncode else result.stdout.decode()

    @property
    def write_requests(self):
        return [request for request in self.requests if request.method != "GET"]

    @property
    def push_count(self):
        """The number of git pushes over either transport. Changes made through `FakeUser` are not counted."""
        return len(self.repository.list_pushers())

    # Clock, with a resolution of one second like GitHub's

    @cached_property
    def client_clock(self):
        """The clock of the engines that use this server."""
        return FakeClock()

    def get_time(self):
        return ((self._frozen_time or datetime.now(UTC)) + self._clock_offset).replace(microsecond=0)

    def advance_clock(self, seconds):
        self._clock_offset += timedelta(seconds=seconds)

    def freeze_clock(self):
        """Stop the clock, so that only `advance_clock` changes the time."""
        self._frozen_time = datetime.now(UTC)

    # Fault injection. `pattern` is a regex searched in "METHOD path". A push is "POST /acme/site.git/git-receive-pack".

    def add_before_hook(self, pattern, action, times=1):
        """Call `action()` before handling each of the next `times` matching requests."""
        self.request_hooks += [("before", re.compile(pattern), action)] * times

    def add_after_hook(self, pattern, action, times=1):
        """Call `action()` after handling each of the next `times` matching requests, before sending the response."""
        self.request_hooks += [("after", re.compile(pattern), action)] * times

    def fail_requests(self, pattern, status=502, message="Server Error", times=1, headers=None):
        self.add_before_hook(pattern, _make_raising_hook(FakeGitHubError(status, message, headers=headers)), times)

    def rate_limit_requests(self, pattern, retry_after=1, times=1):
        self.fail_requests(
            pattern, 403, "You have exceeded a secondary rate limit.", times, {"Retry-After": str(retry_after)}
        )

    def throttle_requests(self, pattern, times=1):
        """Reject matching requests with the 422 error that GitHub returns for comments posted too quickly."""
        error = FakeGitHubError(422, "Validation Failed")
        error.body["errors"] = [{"resource": "PullRequestReview", "code": "abuse", "field": "base"}]
        self.add_before_hook(pattern, _make_raising_hook(error), times)

    def drop_response(self, pattern, times=1, status=None):
        """Apply matching requests, then drop the connection or, with `status`, respond with that gateway error."""
        error = FakeGitHubError(status, "Server Error") if status else ConnectionAbortedError()
        self.add_after_hook(pattern, _make_raising_hook(error), times)

    def corrupt_response(self, pattern, times=1):
        """Apply matching requests, then respond with a redirect that has no `Location`, which no client can retry."""
        self.drop_response(pattern, times, status=308)

    def expire_token(self, user=ACTIONS_BOT_LOGIN):
        """Invalidate the token of `user` and return the new one."""
        return self.users[user].renew_token()

    # Server-side behavior

    def run_request_hook(self, phase, request_line):
        with self.lock:
            matching_hooks = (hook for hook in self.request_hooks if hook[0] == phase and hook[1].search(request_line))
            hook = next(matching_hooks, None)
            if hook:
                self.request_hooks.remove(hook)
        if hook:
            hook[2]()

    def touch_issue(self, issue):
        issue.updated_at = self.get_time()
        return issue.updated_at

    def mark_closed(self, issue, login, merge_commit=None):
        issue.state, issue.closed_at, issue.closed_by = "closed", self.touch_issue(issue), login
        if merge_commit:
            issue.merged_by, issue.merge_commit = login, merge_commit

    def process_pushes(self, login=None):
        """Update the open pull requests after branches were changed by a git push or, if given, by `login`."""
        with self.lock:
            pushers = self.repository.list_pushers()
            if login is None and len(pushers) == self._processed_push_count and self.branch_heads:
                return
            self._processed_push_count = len(pushers)
            previous_heads, self.branch_heads = self.branch_heads, self.repository.read_branch_heads()
            for pull in self.issues_by_number.values():
                if isinstance(pull, FakePullRequest) and pull.state == "open" and not pull.fork:
                    self._refresh_pull(pull, previous_heads, login or (pushers or [ACTIONS_BOT_LOGIN])[-1])

    def _refresh_pull(self, pull, previous_heads, login):
        head, base = self.branch_heads.get(pull.branch), self.branch_heads.get(pull.base)
        if head is None or base is None:
            self.mark_closed(pull, login)
            return
        if head != pull.head:
            pull.head = head
            self.repository.run_git("update-ref", f"refs/pull/{pull.number}/head", head)
            self.touch_issue(pull)
        if base != previous_heads.get(pull.base) and self.repository.has_ancestor(base, head):
            output = self.repository.run_git("rev-list", "--first-parent", "--ancestry-path", f"{head}..{base}")
            ancestry_path = output.split()
            self.mark_closed(pull, login, ancestry_path[-1] if ancestry_path else head)


def _make_raising_hook(error):
    def raise_error():
        raise error

    return raise_error
