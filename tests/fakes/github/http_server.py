"""The fake GitHub's HTTP server: authentication, pagination, request hooks and git's smart HTTP protocol."""

import base64
import contextlib
import json
import socket
import threading
from email.utils import format_datetime
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from tests.fakes.github import routes
from tests.fakes.github.models import FakeGitHubError, RecordedRequest

API_PATH_PREFIX = "/api/v3"


class FakeGitHubServer(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, github):
        super().__init__(("127.0.0.1", 0), FakeGitHubRequestHandler)
        self.github = github
        self._is_stopped = False
        self._thread = threading.Thread(target=self._serve_until_stopped, daemon=True)
        self._thread.start()

    def _serve_until_stopped(self):
        # `serve_forever` polls for shutdown, which would delay the teardown of every test.
        while not self._is_stopped:
            self.handle_request()

    def close(self):
        if not self._is_stopped:
            self._is_stopped = True
            socket.create_connection(self.server_address).close()
            self._thread.join()
            self.server_close()


class FakeGitHubRequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass

    def date_time_string(self, timestamp=None):
        return format_datetime(self.server.github.get_time(), usegmt=True)

    def do_GET(self):
        url, data = urlsplit(self.path), self._read_body()
        if url.path.startswith(f"{API_PATH_PREFIX}/"):
            self._handle_api_request(url, data)
            return
        try:
            self._write_response(*self._call_with_hooks(url.path, lambda: self._handle_git_request(url, data)))
        except FakeGitHubError as error:
            self._write_response(error.status, error.headers, error.body["message"].encode())

    do_POST = do_PATCH = do_PUT = do_DELETE = do_GET

    def _read_body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while not chunks or chunks[-1]:
            chunks.append(self.rfile.read(int(self.rfile.readline(), 16)))
            self.rfile.readline()
        return b"".join(chunks)

    def _write_response(self, status, headers, data):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(data))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def _call_with_hooks(self, path, handler):
        self.server.github.run_request_hook("before", f"{self.command} {path}")
        result = handler()
        self.server.github.run_request_hook("after", f"{self.command} {path}")
        return result

    def _authenticate_user(self):
        scheme, _, token = self.headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "basic":
            token = base64.b64decode(token).decode().partition(":")[2]
        for user in self.server.github.users.values():
            if user.token == token:
                return user
        if user := self.server.github.authenticate_jwt(token):
            return user
        raise FakeGitHubError(401, "Bad credentials", headers={"WWW-Authenticate": 'Basic realm="GitHub"'})

    def _handle_api_request(self, url, data):
        request = RecordedRequest(
            method=self.command,
            path=unquote(url.path.removeprefix(API_PATH_PREFIX)),
            query=dict(parse_qsl(url.query)),
            body=json.loads(data) if data else None,
            headers=dict(self.headers),
        )
        self.server.github.requests.append(request)
        try:
            headers = self._call_with_hooks(request.path, lambda: self._dispatch_and_paginate(request))
            headers = self.server.github.api_policy.finish_response(request, headers)
        except FakeGitHubError as error:
            request.status, request.response_body, headers = error.status, error.body, error.headers
        data = b"" if request.response_body is None else json.dumps(request.response_body).encode()
        data = request.response_body.encode() if isinstance(request.response_body, str) else data
        self._write_response(request.status, {"Content-Type": "application/json; charset=utf-8", **headers}, data)

    def _dispatch_and_paginate(self, request):
        github, user = self.server.github, self._authenticate_user()
        request.user = user.login
        with github.lock:
            github.api_policy.check_request(request)
            github.process_pushes()
            request.status, request.response_body = routes.dispatch_request(github, user, request)
        if request.method != "GET" or not isinstance(request.response_body, list):
            return {}
        page_size = min(int(request.query.get("per_page", 30)), github.page_size)
        page = int(request.query.get("page", 1))
        has_next_page = len(request.response_body) > page * page_size
        request.response_body = request.response_body[(page - 1) * page_size : page * page_size]
        next_page_url = f"{github.api_url}{request.path}?{urlencode(request.query | {'page': page + 1})}"
        return {"Link": f'<{next_page_url}>; rel="next"'} if has_next_page else {}

    def _handle_git_request(self, url, data):
        github, user = self.server.github, self._authenticate_user()
        prefix, _, path_info = url.path.removeprefix("/").replace(".git/", "/", 1).partition(f"{github.name}/")
        if prefix or not path_info:
            raise FakeGitHubError(404, "Repository not found.")
        if "git-receive-pack" in self.path and not user.can_push:
            raise FakeGitHubError(403, f"Permission to {github.name}.git denied to {user.login}.")
        result = github.repository.run_git_unchecked(
            "http-backend",
            stdin=data,
            GIT_PROJECT_ROOT=str(github.path),
            GIT_HTTP_EXPORT_ALL="1",
            PATH_INFO=f"/{path_info}",
            QUERY_STRING=url.query,
            REQUEST_METHOD=self.command,
            REMOTE_USER=user.login,
            CONTENT_TYPE=self.headers.get("Content-Type", ""),
            HTTP_CONTENT_ENCODING=self.headers.get("Content-Encoding", ""),
            HTTP_GIT_PROTOCOL=self.headers.get("Git-Protocol", ""),
        )
        header_block, _, body = result.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in header_block.decode().splitlines())
        return int(headers.pop("Status", "200")[:3]), headers, body
