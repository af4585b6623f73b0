"""A real `zoo serve` process on loopback, and HTTP clients for it."""

import hmac
import http.client
import json
import signal
import sys
import threading
from urllib.parse import urlsplit

WEBHOOK_TEST_SECRET = "only-for-these-tests"


def build_signature_headers(body, secret=WEBHOOK_TEST_SECRET):
    return {"X-Hub-Signature-256": "sha256=" + hmac.digest(secret.encode(), body, "sha256").hex()}


class ServerProcess:
    def __init__(self, project, *options, port=0, **environ):
        original_environ = project.environ
        project.environ = original_environ | {"ZOO_WEBHOOK_SECRET": WEBHOOK_TEST_SECRET} | environ
        self.process = project.spawn_cli("serve", "--port", str(port), *options)
        project.environ = original_environ
        self.log = ""
        while not (line := self.process.stdout.readline()).startswith("Serving "):
            assert line, self.log
            self.log += line
        self.url = line.split()[1].partition("?")[0]
        self.port = urlsplit(self.url).port
        self._log_reader_thread = threading.Thread(target=self._collect_log, daemon=True)
        self._log_reader_thread.start()

    def _collect_log(self):
        for line in self.process.stdout:
            self.log += line

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.send_signal(signal.SIGTERM)
        try:
            exit_code = self.process.wait(30)
        finally:
            self.process.kill()
        self._log_reader_thread.join()
        print(self.log[-4000:], file=sys.stderr)
        assert exit_code == 0 and "Traceback" not in self.log, self.log

    def send_request(self, path, headers=None, body=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        connection.request("GET" if body is None else "POST", path, body, headers or {})
        return connection.getresponse()

    def get_json(self, path):
        return json.load(self.send_request(path))

    def post_webhook(self, payload):
        body = json.dumps(payload).encode()
        with self.send_request("/webhook", build_signature_headers(body), body) as response:
            assert response.status == 202
            return response.read().decode()

    def open_event_stream(self, run="r1", after=None):
        """Connect immediately, and return an iterator over each event's fields, with `data` parsed as JSON."""
        response = self.send_request(f"/runs/{run}/events", {} if after is None else {"Last-Event-ID": str(after)})
        assert response.status == 200 and response.readline().startswith(b"retry:")
        return _parse_sse_events(response)


def _parse_sse_events(response):
    fields = {}
    with response:
        for line in response:
            name, _, value = line.decode().rstrip("\n").partition(": ")
            if name:
                fields[name] = json.loads(value) if name == "data" else value
            elif fields:
                yield fields
                fields = {}


def read_events_until(events, event_type):
    """Return the ledger events in the stream `events`, up to and including the first of `event_type`."""
    stored_events = []
    for event in events:
        if "id" in event:
            assert int(event["id"]) == event["data"]["seq"]
            stored_events.append(event["data"])
            if stored_events[-1]["type"] == event_type:
                return stored_events
    raise AssertionError(f"the stream ended without an event of type {event_type}")


def set_github_origin(project, github):
    """Push `main` to the fake GitHub, add it as the `origin` of `project`, and use Carol's token."""
    project.run_git("push", "-q", str(github.path), "main")
    project.run_git("remote", "add", "origin", github.git_url)
    project.environ |= github.build_environ("carol")


def make_pull_closed_payload(run, gate="write"):
    return {"action": "closed", "pull_request": {"head": {"ref": f"zoo/{run}/gate/{gate}"}}}
