"""Tests for the access control of `zoo serve`: the token, the Host check and webhook signatures."""

import json
from urllib.parse import urlencode

import pytest

from gitflow_zoo.errors import Refused
from gitflow_zoo.server import settings
from tests.support.project import ProjectDriver
from tests.support.server_process import ServerProcess, build_signature_headers, make_pull_closed_payload

SERVE_TOKEN = "0123456789abcdef"
PUSH_PAYLOAD = b'{"ref": "refs/heads/zoo/r1/main"}'


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with ServerProcess(ProjectDriver(tmp_path_factory.mktemp("home"))) as server:
        yield server


def test_only_local_requests_are_allowed_without_token(server):
    for headers in {"Host": "elsewhere.invalid"}, {"Host": "127.0.0.1.invalid"}, {"X-Forwarded-For": "127.0.0.2"}:
        assert [server.send_request(path, headers).status for path in ("/", "/runs", "/runs/r1/events")] == [403] * 3
    response = server.send_request("/", {"Host": "localhost:80"})
    assert (response.status, response.headers["Content-Security-Policy"][:18]) == (200, "default-src 'none'")
    invalid_paths = "/runs/r1", "/runs/R!", "/runs/r1/events?after=x"
    assert [server.send_request(path).status for path in invalid_paths] == [404, 404, 400]


def test_webhook_requires_valid_signature_and_payload(server):
    form_body, deeply_nested_body = urlencode({"payload": PUSH_PAYLOAD}).encode(), b'{"x":' + b"[" * 100_000
    invalid_bodies = b"", b"[]", b'{"ref": 1}', b"\xff", b"payload=", deeply_nested_body
    for expected_status, headers, body in (
        (202, build_signature_headers(PUSH_PAYLOAD) | {"Host": "tunnel.invalid"}, PUSH_PAYLOAD),
        (202, build_signature_headers(form_body), form_body),
        (401, {}, PUSH_PAYLOAD),
        (401, build_signature_headers(PUSH_PAYLOAD, "wrong"), PUSH_PAYLOAD),
        (401, {"X-Hub-Signature-256": "sha256=é"}, PUSH_PAYLOAD),
        (413, build_signature_headers(b"") | {"Content-Length": "6000000"}, b""),
        *((400, build_signature_headers(invalid_body), invalid_body) for invalid_body in invalid_bodies),
    ):
        assert server.send_request("/webhook", headers, body).status == expected_status, body[:40]


def test_webhook_queues_sync_of_its_run_and_ignores_irrelevant_events(server):
    issue = {"body": "<!-- zoo:run r2 -->\n\nText"}
    assert server.post_webhook(json.loads(PUSH_PAYLOAD)) == "Queued a sync of r1."
    assert server.post_webhook({"issue": issue, "comment": {"body": "/zoo approve"}}) == "Queued a sync of r2."
    assert server.post_webhook(make_pull_closed_payload("r3")) == "Queued a sync of r3."
    for payload in (
        {"issue": issue, "comment": {"body": "Nice."}},
        make_pull_closed_payload("r3") | {"action": "edited"},
        {"zen": ""},
    ):
        assert server.post_webhook(payload) == "Ignored: the webhook concerns no run."


def test_pages_require_token_and_webhooks_require_secret(project):
    with ServerProcess(project, ZOO_SERVE_TOKEN=SERVE_TOKEN, ZOO_WEBHOOK_SECRET="") as server:
        protected_paths = "/", "/runs", "/runs/r1/events", "/?token=x"
        assert [server.send_request(path).status for path in protected_paths] == [401] * 4
        bearer_headers = {"Authorization": f"Bearer {SERVE_TOKEN}", "Host": "zoo.invalid"}
        assert server.send_request("/runs", bearer_headers).status == 200
        cookie = server.send_request(f"/?token={SERVE_TOKEN}").headers["Set-Cookie"]
        assert "HttpOnly" in cookie
        assert server.send_request("/runs", {"Cookie": cookie.partition(";")[0]}).status == 200
        assert server.send_request("/webhook", build_signature_headers(PUSH_PAYLOAD, ""), PUSH_PAYLOAD).status == 403
    assert SERVE_TOKEN not in server.log


@pytest.mark.parametrize(("host", "token"), [("0.0.0.0", ""), ("", ""), ("127.0.0.1", "short")])
def test_public_host_without_token_or_short_token_is_rejected(project, host, token):
    project.environ["ZOO_SERVE_TOKEN"] = token
    with project.open_zoo() as zoo, pytest.raises(Refused, match="ZOO_SERVE_TOKEN"):
        settings.load_server_settings(zoo, host, 1, False)
