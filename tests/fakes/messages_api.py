"""A fake Messages API on loopback, for use with the real SDK.

    response = make_model_response(make_text_block("Here it is."), make_write_call("quiz", {"questions": []}))
    with FakeMessagesAPI([response]) as api:
        ...                     # run with api.environ, or with ANTHROPIC_BASE_URL=api.url and any key
        api.requests            # the body of each request, in order
        extract_request_text(api.requests[0])

The script is a list with one response for each request, or a function from a request body to a response.
`make_model_response` and `make_error_response` build responses. A request that the real API would reject gets
status 400, and the reason is appended to `validation_errors`. One that exceeds `context_tokens` or 32 MB is a normal
event for an agent, so its reason goes to `overflow_errors`. Neither consumes a response.

With `has_prompt_cache`, the input token counts of a response come from `FakePromptCache` instead of the script. A
response begins when the script's function returns.

Subclasses serve the same scripts in the wire formats of other providers.
"""

import itertools
import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import unquote

from gitflow_zoo.agents.providers.limits import clear_limits_cache
from tests.fakes import messages_api_rules as rules
from tests.fakes.prompt_cache import FakePromptCache

ERROR_TYPES_BY_STATUS = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    500: "api_error",
    529: "overloaded_error",
}
MIN_DELTA_LENGTH = 16
_id_counter = itertools.count(1)


def make_text_block(text):
    return {"type": "text", "text": text}


def make_progress_update(text):
    """Return the text before a tool call as the thinking block that some models write. By default it arrives empty."""
    return {"type": "thinking", "thinking": text, "signature": f"sig_{next(_id_counter)}", "is_progress_update": True}


def make_tool_call(name, /, **arguments):
    return {"type": "tool_use", "name": name, "input": arguments}


def make_write_call(artifact, content, **extra_arguments):
    """Return a call of the tool `write_{artifact}`, which also accepts a `summary` argument."""
    return make_tool_call(f"write_{artifact}", content=content, **extra_arguments)


def make_edit_call(path, old, new):
    return make_tool_call("edit_file", path=path, old=old, new=new)


def make_report_call(summary="", *, done=(), declined=None, **extra_arguments):
    """Return a call of the final `report` tool.

    `done` lists the numbers of the addressed review notes. `declined` maps the number of a note to a reason.
    """
    answers = [{"note": note, "outcome": "done", "text": "Changed as asked."} for note in done]
    answers += [{"note": note, "outcome": "declined", "text": reason} for note, reason in (declined or {}).items()]
    return make_tool_call("report", summary=summary, answers=answers, **extra_arguments)


def make_model_response(*blocks, stop_reason=None, usage=None, fault=None):
    """Return a successful response, by default with 1,000 input and 100 output tokens.

    `fault` is injected after the content blocks: `cut` drops the connection, `early` ends the stream cleanly without
    a stop reason, `overloaded` sends an error event, and `hang` stalls the stream until the server shuts down.
    """
    stop_reason = stop_reason or ("tool_use" if any(block["type"] == "tool_use" for block in blocks) else "end_turn")
    usage = {"input_tokens": 1000, "output_tokens": 100} | (usage or {})
    return {"status": 200, "blocks": blocks, "stop_reason": stop_reason, "usage": usage, "fault": fault}


def make_error_response(status, message="Something went wrong", *, retry_after=0, error_code=None):
    return {"status": status, "message": message, "retry_after": retry_after, "error_code": error_code}


def make_json_response(body, status=200):
    return {"status": status, "json": body}


def get_tool_names(request):
    return [tool["name"] for tool in request.get("tools", [])]


def extract_request_text(value):
    """Return all text in `value`, which is a request body or one of its messages."""
    if isinstance(value, dict):
        return extract_request_text([value[key] for key in ("system", "messages", "content", "text") if key in value])
    return value if isinstance(value, str) else "\n".join(map(extract_request_text, value))


class HttpRequest(NamedTuple):
    method: str
    target: str
    headers: dict
    body: bytes

    @property
    def path(self):
        return unquote(self.target.partition("?")[0])


class FakeMessagesAPI:
    request_id_header = "request-id"
    stream_content_type = "text/event-stream"

    def __init__(self, script=(), *, context_tokens=1_000_000, output_tokens=128_000, has_prompt_cache=False):
        self.script = script if callable(script) else list(script)
        self.context_tokens, self.output_tokens = context_tokens, output_tokens
        self.requests = []
        self.request_headers = []
        self.http_requests = []
        """Every request, including those that are not for a message."""
        self.request_ids = []
        """The id of each of `http_requests`."""
        self.validation_errors = []
        self.overflow_errors = []
        self.cache_usages = []
        """With `has_prompt_cache`, the input token counts of each successful response."""
        self._prompt_cache = FakePromptCache() if has_prompt_cache else None
        self.stream_stalled = threading.Event()
        self.shutdown_requested = threading.Event()
        self._prefixes_by_signature = {}
        self._server = _MessagesHTTPServer(("127.0.0.1", 0), _MessagesRequestHandler)
        self._server.api = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.environ = self.build_environ()

    def __enter__(self):
        # An earlier fake with other limits may have had the same port.
        clear_limits_cache()
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown_requested.set()
        self._server.shutdown()
        self._server.server_close()

    def build_environ(self):
        return {"ANTHROPIC_BASE_URL": self.url, "ANTHROPIC_API_KEY": "sk-fake-api-key"}

    def route_request(self, http_request):
        if http_request.method == "POST" and http_request.path == "/v1/messages":
            return self.handle_request(json.loads(http_request.body), http_request.headers)
        if http_request.method == "GET" and http_request.path.startswith("/v1/models/"):
            model = {"type": "model", "id": http_request.path.removeprefix("/v1/models/")}
            limits = {"max_input_tokens": self.context_tokens, "max_tokens": self.output_tokens}
            return make_json_response(model | limits)
        return make_error_response(404, "Not found")

    def handle_request(self, request, headers):
        self.requests.append(request)
        self.request_headers.append(headers)
        if violation := next(self.find_violations(request, headers), None):
            self.validation_errors.append(violation.message)
            return make_error_response(400, violation.message, error_code=violation.error_code)
        if response := self._check_size(request, headers):
            self.overflow_errors.append(response["message"])
            return response
        cache_lookup = self._prompt_cache and self._prompt_cache.look_up_request(request)
        if callable(self.script):
            response = self.script(request)
        elif self.script:
            response = self.script.pop(0)
        else:
            response = make_error_response(400, "the fake API's script has no more responses")
        if cache_lookup and "usage" in response:
            self._prompt_cache.store_entries(cache_lookup)
            self.cache_usages.append(cache_lookup.usage)
            response = response | {"usage": response["usage"] | cache_lookup.usage}
        for signature in filter(None, (block.get("signature") for block in response.get("blocks", ()))):
            prefixes = self._prefixes_by_signature.setdefault(signature, set())
            prefixes.add(rules.serialize_prefix(request, len(request["messages"])))
        return response | {"request": request}

    def find_violations(self, request, headers):
        betas = request.get("anthropic_beta") or headers.get("anthropic-beta", "").split(",")
        yield from rules.find_violations(request, betas, self.output_tokens)
        for index, message in enumerate(request["messages"]):
            for block in rules.get_blocks(message):
                prefixes = self._prefixes_by_signature.get(block.get("signature"))
                if prefixes and rules.serialize_prefix(request, index) not in prefixes:
                    yield rules.Violation(f"messages.{index}: the conversation before this thinking block has changed")

    def make_overflow_response(self, token_count):
        return make_error_response(400, f"prompt is too long: {token_count} tokens > {self.context_tokens} maximum")

    def build_error_body(self, response, request_id):
        error = {"type": ERROR_TYPES_BY_STATUS.get(response["status"], "api_error"), "message": response["message"]}
        if response.get("error_code"):
            error["details"] = {"error_code": response["error_code"]}
        return {"type": "error", "error": error, "request_id": request_id}

    def encode_stream(self, request, response):
        events = generate_stream_events(request, response)
        return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events).encode()

    def _check_size(self, request, headers):
        if int(headers["content-length"]) > rules.MAX_REQUEST_BYTES:
            return make_error_response(413, "Request exceeds the maximum allowed number of bytes")
        token_count = rules.count_request_tokens(request)
        return self.make_overflow_response(token_count) if token_count > self.context_tokens else None


class _MessagesHTTPServer(ThreadingHTTPServer):
    request_queue_size = 128


class _MessagesRequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        api, request_id = self.server.api, f"req_{next(_id_counter)}"
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers.get("content-length", 0)))
        http_request = HttpRequest(self.command, self.path, headers, body)
        api.http_requests.append(http_request)
        api.request_ids.append(request_id)
        response = api.route_request(http_request)
        with suppress(ConnectionError):
            self.send_response(response["status"])
            self.send_header("Connection", "close")
            self.send_header(api.request_id_header, request_id)
            if "json" in response:
                self._send_json(response["json"])
            elif response["status"] == 200:
                self._send_event_stream(api, response)
            else:
                self.send_header("Retry-After", str(response["retry_after"]))
                self._send_json(api.build_error_body(response, request_id))

    do_GET = do_POST

    def _send_json(self, value):
        body = json.dumps(value).encode()
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def _send_event_stream(self, api, response):
        self.send_header("Content-Type", api.stream_content_type)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        body = api.encode_stream(response["request"], response)
        self.wfile.write(b"%x\r\n%s\r\n" % (len(body), body))
        if response["fault"] == "hang":
            api.stream_stalled.set()
            api.shutdown_requested.wait()
        elif response["fault"] != "cut":
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass


def generate_stream_events(request, response):
    message = {"id": f"msg_{next(_id_counter)}", "type": "message", "role": "assistant", "model": request["model"]}
    message |= {"content": [], "stop_reason": None, "stop_sequence": None}
    yield {"type": "message_start", "message": message | {"usage": response["usage"] | {"output_tokens": 1}}}
    yield {"type": "ping"}
    for index, block in enumerate(response["blocks"]):
        if block.get("is_progress_update"):
            text = block["thinking"] if request.get("thinking", {}).get("display") in ("updates", "summarized") else ""
            block = {"type": "thinking", "thinking": text, "signature": block["signature"]}
        start_block, deltas = _split_into_deltas(block)
        yield {"type": "content_block_start", "index": index, "content_block": start_block}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    if response["fault"] == "overloaded":
        yield {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    elif not response["fault"]:
        delta = {"stop_reason": response["stop_reason"], "stop_sequence": None}
        yield {"type": "message_delta", "delta": delta, "usage": response["usage"]}
        yield {"type": "message_stop"}


def _split_into_deltas(block):
    def build_deltas(delta_type, field, content):
        chunk_length = max(MIN_DELTA_LENGTH, len(content) // 50)
        return [
            {"type": delta_type, field: content[offset : offset + chunk_length]}
            for offset in range(0, len(content), chunk_length)
        ]

    if block["type"] == "text":
        return block | {"text": ""}, build_deltas("text_delta", "text", block["text"])
    if block["type"] == "thinking":
        signature = {"type": "signature_delta", "signature": block["signature"]}
        thinking_deltas = build_deltas("thinking_delta", "thinking", block["thinking"])
        return block | {"thinking": "", "signature": ""}, [*thinking_deltas, signature]
    if "input" in block:
        # A string `input` is sent verbatim, to simulate malformed JSON.
        input_json = block["input"] if isinstance(block["input"], str) else json.dumps(block["input"])
        start_block = {"id": f"toolu_{next(_id_counter)}"} | block | {"input": {}}
        return start_block, build_deltas("input_json_delta", "partial_json", input_json)
    return block, []
