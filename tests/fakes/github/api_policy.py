"""The rules that the fake GitHub applies to every API request: versions, the write limit and ETags."""

import hashlib
import json
from datetime import timedelta

from tests.fakes.github.models import FakeGitHubError

MAX_WRITES_PER_MINUTE = 80
FIELDS_REMOVED_AFTER_2022 = ("merge_commit_sha", "assignee")


class ApiPolicy:
    def __init__(self, github):
        self._github = github
        self._write_times_by_login = {}
        self.enforces_write_limit = False
        """Off by default, because many tests send hours of work within a minute."""
        self.is_2022_version_retired = False
        """If true, a request for that version gets 410, and one with no version gets its successor."""

    def check_request(self, request):
        if self.is_2022_version_retired and request.headers.get("X-GitHub-Api-Version") == "2022-11-28":
            raise FakeGitHubError(410, "Gone")
        if self.enforces_write_limit and request.method != "GET":
            now, write_times = self._github.get_time(), self._write_times_by_login.setdefault(request.user, [])
            write_times[:] = [time for time in write_times if now - time <= timedelta(minutes=1)]
            if len(write_times) >= MAX_WRITES_PER_MINUTE:
                raise FakeGitHubError(403, "You have exceeded a secondary rate limit.", headers={"Retry-After": "61"})
            write_times.append(now)

    def finish_response(self, request, headers):
        """Adapt the response in `request`, and return its headers. A 304 repeats no `Link`."""
        if self.is_2022_version_retired:
            for item in request.response_body if isinstance(request.response_body, list) else [request.response_body]:
                for name in FIELDS_REMOVED_AFTER_2022 if item else ():
                    item.pop(name, None)
        if request.method != "GET":
            return headers
        # The ETag covers only the body, so it stays the same when another page is added.
        # A client cannot know the smaller page size of a test, so then it covers `Link` too.
        content = [request.response_body, headers if self._github.page_size < 100 else None]
        etag = f'W/"{hashlib.sha256(json.dumps(content).encode()).hexdigest()}"'
        if request.headers.get("If-None-Match") == etag:
            request.status, request.response_body, headers = 304, None, {}
        return headers | {"ETag": etag}
