"""One loopback server with the streaming endpoints that Claude Code, Codex and Gemini CLI call."""

import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

INPUT_TOKENS, CACHED_TOKENS, OUTPUT_TOKENS, THINKING_TOKENS = 1000, 400, 150, 50
"""The usage of every reply. The four counts are disjoint."""


@dataclass
class Reply:
    """A model's reply: `text`, and then a call of the CLI's shell tool if there is a `command`."""

    text: str
    command: str = ""


@dataclass
class ErrorReply:
    status: int
    message: str


class FakeCodingCliAPIs(ThreadingHTTPServer):
    """Answers model requests with the items of `replies`, in order. With none left, a request gets no response."""

    def __init__(self, replies=()):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.replies = list(replies)
        self.requests = []
        """The headers and the text of each model request."""
        self.closed_event = threading.Event()
        url = f"http://127.0.0.1:{self.server_port}"
        self.environ = {"ANTHROPIC_BASE_URL": url, "OPENAI_BASE_URL": f"{url}/v1", "GOOGLE_GEMINI_BASE_URL": url}
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def __exit__(self, *_):
        self.closed_event.set()
        self.shutdown()
        self.server_close()


class _RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        path = self.path.partition("?")[0]
        build_events = next((builder for suffix, builder in _EVENT_BUILDERS.items() if path.endswith(suffix)), None)
        if not build_events:
            self.send_error_reply(ErrorReply(404, f"there is no endpoint {path}"))
            return
        self.server.requests.append((self.headers, body))
        if not self.server.replies:
            self.server.closed_event.wait()
        elif isinstance(reply := self.server.replies.pop(0), ErrorReply):
            self.send_error_reply(reply)
        else:
            events = build_events(reply, json.loads(body).get("model"), len(self.server.requests))
            self.send_body(200, "text/event-stream", "".join(map(_format_event, events)))

    def do_GET(self):
        # Codex tries a WebSocket first, and uses HTTP at once only after status 426.
        self.send_error_reply(ErrorReply(426 if "Upgrade" in self.headers else 404, "only POST is supported"))

    def send_error_reply(self, reply):
        error = {"type": "invalid_request_error", "code": reply.status, "message": reply.message}
        self.send_body(reply.status, "application/json", json.dumps({"type": "error", "error": error}))

    def send_body(self, status, content_type, text):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def _format_event(event):
    name_line = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name_line}data: {json.dumps(event)}\n\n"


def _build_messages_events(reply, model, number):
    usage = {"input_tokens": INPUT_TOKENS, "cache_read_input_tokens": CACHED_TOKENS, "output_tokens": 1}
    message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": model, "content": []}
    yield {"type": "message_start", "message": message | {"usage": usage}}
    blocks = [({"type": "text", "text": ""}, {"type": "text_delta", "text": reply.text})]
    if reply.command:
        tool_use = {"type": "tool_use", "id": f"toolu_{number}", "name": "Bash", "input": {}}
        blocks.append((tool_use, {"type": "input_json_delta", "partial_json": json.dumps({"command": reply.command})}))
    for index, (block, delta) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {
        "type": "message_delta",
        "delta": {"stop_reason": "tool_use" if reply.command else "end_turn"},
        "usage": {"output_tokens": OUTPUT_TOKENS + THINKING_TOKENS},
    }
    yield {"type": "message_stop"}


def _build_responses_events(reply, model, number):
    yield {"type": "response.created", "response": {"id": f"resp_{number}", "model": model}}
    content = [{"type": "output_text", "text": reply.text}]
    items = [{"type": "message", "role": "assistant", "id": f"msg_{number}", "content": content}]
    if reply.command:
        arguments = json.dumps({"cmd": reply.command, "login": False})
        items.append(
            {"type": "function_call", "call_id": f"call_{number}", "name": "exec_command", "arguments": arguments}
        )
    yield from ({"type": "response.output_item.done", "item": item} for item in items)
    usage = {
        "input_tokens": INPUT_TOKENS + CACHED_TOKENS,
        "input_tokens_details": {"cached_tokens": CACHED_TOKENS},
        "output_tokens": OUTPUT_TOKENS + THINKING_TOKENS,
        "output_tokens_details": {"reasoning_tokens": THINKING_TOKENS},
        "total_tokens": INPUT_TOKENS + CACHED_TOKENS + OUTPUT_TOKENS + THINKING_TOKENS,
    }
    yield {"type": "response.completed", "response": {"id": f"resp_{number}", "usage": usage}}


def _build_gemini_events(reply, _model, _number):
    middle_index = len(reply.text) // 2
    yield {"candidates": [{"content": {"role": "model", "parts": [{"text": reply.text[:middle_index]}]}}]}
    parts = [{"text": reply.text[middle_index:]}]
    if reply.command:
        parts.append({"functionCall": {"name": "run_shell_command", "args": {"command": reply.command}}})
    usage = {
        "promptTokenCount": INPUT_TOKENS + CACHED_TOKENS,
        "cachedContentTokenCount": CACHED_TOKENS,
        "candidatesTokenCount": OUTPUT_TOKENS,
        "thoughtsTokenCount": THINKING_TOKENS,
        "totalTokenCount": INPUT_TOKENS + CACHED_TOKENS + OUTPUT_TOKENS + THINKING_TOKENS,
    }
    yield {
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}],
        "usageMetadata": usage,
    }


_EVENT_BUILDERS = {
    "/v1/messages": _build_messages_events,
    "/v1/responses": _build_responses_events,
    ":streamGenerateContent": _build_gemini_events,
}
