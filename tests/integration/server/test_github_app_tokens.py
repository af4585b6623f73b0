"""Tests for `AppTokenSource`, which obtains and renews a GitHub App's installation tokens."""

import json
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from gitflow_zoo.errors import Refused
from gitflow_zoo.forge.github import app_auth
from gitflow_zoo.forge.hosted.connection import RepositoryAddress
from tests.fakes.clock import FakeClock
from tests.support.project import UNREACHABLE_URL


def test_app_token_is_scoped_to_one_repository_and_renewed_before_expiry(tmp_path):
    private_key, requests = rsa.generate_private_key(65537, 2048), []
    pem_options = (
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )
    (tmp_path / "app.pem").write_bytes(private_key.private_bytes(*pem_options))

    class TokenRequestHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            app_jwt = self.headers["Authorization"].removeprefix("Bearer ")
            claims = jwt.decode(app_jwt, private_key.public_key(), ["RS256"])
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            requests.append((claims["iss"], self.command, self.path, json.loads(body or "null")))
            expires_at = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"id": 7, "token": f"ghs_{len(requests)}", "expires_at": expires_at}).encode())

        do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), TokenRequestHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        token_source = app_auth.AppTokenSource(
            RepositoryAddress(url, url, "acme/site"),
            {app_auth.APP_ID_VARIABLE: "12", app_auth.APP_KEY_VARIABLE: f"{tmp_path}/app.pem"},
            clock := FakeClock(),
        )
        tokens = []
        for minutes in 0, 30, 50:
            clock.offset = timedelta(minutes=minutes)
            tokens.append(token_source())
        server.shutdown()
    assert tokens == ["ghs_2", "ghs_2", "ghs_4"]
    assert requests[:2] == [
        ("12", "GET", "/repos/acme/site/installation", None),
        ("12", "POST", "/app/installations/7/access_tokens", {"repositories": ["site"]}),
    ]


@pytest.mark.parametrize("private_key", ["", "no-such-file", "-----BEGIN private-words"])
def test_invalid_private_key_is_rejected_without_leaking_it(private_key):
    with pytest.raises(Refused, match=app_auth.APP_KEY_VARIABLE) as exc_info:
        app_auth.AppTokenSource(
            RepositoryAddress(UNREACHABLE_URL, UNREACHABLE_URL, "acme/site"),
            {app_auth.APP_ID_VARIABLE: "12", app_auth.APP_KEY_VARIABLE: private_key},
        )
    assert "private-words" not in str(exc_info.value)
