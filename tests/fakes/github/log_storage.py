"""The separate host to which GitHub redirects a request for a job's log."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class LogStorage(ThreadingHTTPServer):
    """Answers every request with `status`, `response_headers` and `content`."""

    def __init__(self, content=b""):
        super().__init__(("127.0.0.1", 0), _LogRequestHandler)
        self.content, self.status, self.response_headers = content, 200, {}
        self.request_headers = []
        self.url = f"http://127.0.0.1:{self.server_port}/job.txt?sig=signature"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _LogRequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.request_headers.append(dict(self.headers))
        self.send_response(self.server.status)
        for name, value in self.server.response_headers.items():
            self.send_header(name, value)
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            self.wfile.write(self.server.content)

    def log_message(self, *_):
        pass
