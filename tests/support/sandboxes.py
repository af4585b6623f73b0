"""Markers for tests that need a sandbox which not every machine can give, and a loopback server as a canary."""

import os
import sys
import sysconfig
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import gitflow_zoo
from gitflow_zoo.execution.sandbox.availability import describe_process_limits, describe_strict_problem

PYTHON = os.path.realpath(sys.executable)
"""The interpreter, without a virtual environment's links through directories that others cannot enter."""
PYTHON_WITH_ZOO = ("env", f"PYTHONPATH={Path(gitflow_zoo.__file__).parents[1]}:{sysconfig.get_path('purelib')}", PYTHON)
_STRICT_PROBLEM = describe_strict_problem(os.environ)
requires_strict_sandbox = pytest.mark.skipif(bool(_STRICT_PROBLEM), reason=str(_STRICT_PROBLEM))
requires_bubblewrap = pytest.mark.skipif(
    sys.platform != "linux" or bool(_STRICT_PROBLEM or describe_process_limits()),
    reason="it needs Linux with bubblewrap and namespaces",
)


class CanaryServer(ThreadingHTTPServer):
    """Answers every request with `canary-response`, or `/refuse` with the key it was sent, and records it."""

    def __init__(self, ssl_context=None):
        super().__init__(("127.0.0.1", 0), _CanaryHandler)
        self.requests = []
        self.port = self.server_port
        if ssl_context:
            self.socket = ssl_context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _CanaryHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((f"{self.command} {self.path}", self.headers, body))
        is_refused = self.path.endswith("/refuse")
        self.send_response(401 if is_refused else 200)
        self.end_headers()
        self.wfile.write(f"invalid key {self.headers['x-api-key']}".encode() if is_refused else b"canary-response")

    do_POST = do_CONNECT = do_GET

    def log_message(self, *_):
        pass
