"""Fakes of the Messages API on each cloud platform, and behind identity federation. They check authentication."""

import base64
import hashlib
import hmac
import json
import re
import struct
import zlib
from urllib.parse import parse_qs, quote, urlsplit

from tests.fakes.messages_api import FakeMessagesAPI, generate_stream_events, make_error_response, make_json_response
from tests.fakes.messages_api_rules import Violation

BASIC_SERVER_TOOL_TYPES = ("web_search_20250305", "web_fetch_20250910")


def _find_server_tool_violations(request, allowed_types):
    for tool in request.get("tools", []):
        if tool.get("type") not in (None, *allowed_types):
            yield Violation(f"tools: the type {tool['type']} is not supported on this platform")


class FakeBedrockAPI(FakeMessagesAPI):
    """InvokeModelWithResponseStream, authenticated by Signature Version 4 or by an API key."""

    request_id_header = "x-amzn-requestid"
    stream_content_type = "application/vnd.amazon.eventstream"
    access_key_id, secret_access_key, api_key = "AKIAFAKEACCESSKEY", "fake-aws-secret-key", "fake-bedrock-api-key"
    region = "eu-west-1"

    def build_environ(self):
        return {
            "ANTHROPIC_BEDROCK_BASE_URL": self.url,
            "AWS_REGION": self.region,
            "AWS_ACCESS_KEY_ID": self.access_key_id,
            "AWS_SECRET_ACCESS_KEY": self.secret_access_key,
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def route_request(self, http_request):
        match = re.fullmatch("/model/(.+)/invoke-with-response-stream", http_request.path)
        if not match:
            return make_error_response(404, "Unknown operation")
        if http_request.headers["authorization"] != f"Bearer {self.api_key}" and not self._is_signed(http_request):
            return make_error_response(403, "The request signature we calculated does not match")
        request = json.loads(http_request.body) | {"model": match[1], "stream": True}
        return self.handle_request(request, http_request.headers)

    def find_violations(self, request, headers):
        if "cache_control" in request:
            yield Violation("cache_control: Extra inputs are not permitted")
        if "anthropic_version" not in request:
            yield Violation("anthropic_version: Field required")
        yield from _find_server_tool_violations(request, ())
        yield from super().find_violations(request, headers)

    def make_overflow_response(self, token_count):
        return make_error_response(400, "Input is too long for requested model.")

    def build_error_body(self, response, request_id):
        return {"message": response["message"]}

    def encode_stream(self, request, response):
        frames = []
        for event in generate_stream_events(request, response):
            if event["type"] == "error":
                headers = {":message-type": "exception", ":exception-type": "serviceUnavailableException"}
                frames.append(_encode_frame(headers, {"message": event["error"]["message"]}))
            else:
                payload = {"bytes": base64.b64encode(json.dumps(event).encode()).decode()}
                frames.append(_encode_frame({":message-type": "event", ":event-type": "chunk"}, payload))
        return b"".join(frames)

    def _is_signed(self, http_request):
        headers = http_request.headers
        scope = f"{headers.get('x-amz-date', '')[:8]}/{self.region}/bedrock/aws4_request"
        pattern = f"AWS4-HMAC-SHA256 Credential={self.access_key_id}/{scope}, SignedHeaders=(.+), Signature=(.+)"
        if not (match := re.fullmatch(pattern, headers["authorization"])):
            return False
        header_lines = "".join(f"{name}:{headers[name]}\n" for name in match[1].split(";"))
        body_hash = hashlib.sha256(http_request.body).hexdigest()
        canonical_request = "\n".join(["POST", quote(http_request.target), "", header_lines, match[1], body_hash])
        request_hash = hashlib.sha256(canonical_request.encode()).hexdigest()
        digest = f"AWS4{self.secret_access_key}".encode()
        for text in *scope.split("/"), "\n".join(["AWS4-HMAC-SHA256", headers["x-amz-date"], scope, request_hash]):
            digest = hmac.digest(digest, text.encode(), "sha256")
        return digest.hex() == match[2]


def _encode_frame(headers, payload):
    """Return one message of an AWS event stream. Its headers are strings, which have the type 7."""
    header_bytes = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in (headers | {":content-type": "application/json"}).items()
    )
    content = header_bytes + json.dumps(payload).encode()
    prelude = struct.pack(">II", len(content) + 16, len(header_bytes))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + content
    return message + struct.pack(">I", zlib.crc32(message))


class FakeVertexAPI(FakeMessagesAPI):
    """streamRawPredict, and at `/token` the endpoint that grants a service account its access token."""

    access_token = "fake-google-access-token"

    def build_environ(self):
        return {
            "ANTHROPIC_VERTEX_BASE_URL": f"{self.url}/v1",
            "ANTHROPIC_VERTEX_PROJECT_ID": "acme",
            "CLOUD_ML_REGION": "us-east5",
            "CLOUDSDK_AUTH_ACCESS_TOKEN": self.access_token,
            "NO_GCE_CHECK": "true",
        }

    def route_request(self, http_request):
        if http_request.path == "/token":
            form = parse_qs(http_request.body.decode())
            claims = json.loads(base64.urlsafe_b64decode(form["assertion"][0].split(".")[1] + "=="))
            if not claims["scope"].endswith("/auth/cloud-platform") or not claims["iss"].startswith("zoo@"):
                return make_json_response({"error": "invalid_grant", "error_description": "account not found"}, 400)
            return make_json_response({"access_token": self.access_token, "expires_in": 3600})
        pattern = "/v1/projects/acme/locations/us-east5/publishers/anthropic/models/(.+):streamRawPredict"
        if not (match := re.fullmatch(pattern, http_request.path)):
            return make_error_response(404, "Not found")
        if http_request.headers["authorization"] != f"Bearer {self.access_token}":
            return make_error_response(401, "Request had invalid authentication credentials.")
        return self.handle_request(json.loads(http_request.body) | {"model": match[1]}, http_request.headers)

    def find_violations(self, request, headers):
        yield from _find_server_tool_violations(request, BASIC_SERVER_TOOL_TYPES[:1])
        yield from super().find_violations(request, headers)

    def build_error_body(self, response, request_id):
        # Google's front end reports these itself, in its own format.
        if status := {401: "UNAUTHENTICATED", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED"}.get(response["status"]):
            return [{"error": {"code": response["status"], "message": response["message"], "status": status}}]
        return super().build_error_body(response, request_id)


class FakeFoundryAPI(FakeMessagesAPI):
    api_key = "fake-foundry-api-key"

    def build_environ(self):
        return {"ANTHROPIC_FOUNDRY_BASE_URL": f"{self.url}/anthropic/", "ANTHROPIC_FOUNDRY_API_KEY": self.api_key}

    def route_request(self, http_request):
        if http_request.path != "/anthropic/v1/messages":
            return make_error_response(404, "Resource not found")
        if http_request.headers.get("api-key") != self.api_key:
            return make_error_response(401, "Access denied due to invalid subscription key")
        return self.handle_request(json.loads(http_request.body), http_request.headers)

    def find_violations(self, request, headers):
        yield from _find_server_tool_violations(request, BASIC_SERVER_TOOL_TYPES)
        yield from super().find_violations(request, headers)


class FakeFederatedAPI(FakeMessagesAPI):
    """Anthropic's API with its token exchange, and at `/oidc` the endpoint that gives an Actions job its token."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.token_lifetime_seconds = 3600
        self.exchanges = []
        """The body of each successful exchange. An identity token is accepted once."""

    def build_environ(self):
        return {
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_FEDERATION_RULE_ID": "fdrl_fake",
            "ANTHROPIC_ORGANIZATION_ID": "fake-organization",
            "ANTHROPIC_IDENTITY_TOKEN": f"identity-token-{id(self)}",
        }

    def build_actions_environ(self):
        return self.environ | {
            "ANTHROPIC_IDENTITY_TOKEN": "",
            "ANTHROPIC_WORKSPACE_ID": "",
            "ACTIONS_ID_TOKEN_REQUEST_URL": f"{self.url}/oidc?api-version=2.0",
            "ACTIONS_ID_TOKEN_REQUEST_TOKEN": "fake-actions-token",
        }

    def route_request(self, http_request):
        authorization = http_request.headers.get("authorization")
        if http_request.path == "/oidc":
            expected_query = {"api-version": ["2.0"], "audience": ["https://api.anthropic.com"]}
            query = parse_qs(urlsplit(http_request.target).query)
            if query != expected_query or authorization != "Bearer fake-actions-token":
                return make_error_response(401)
            return make_json_response({"value": f"identity-token-{len(self.http_requests)}"})
        if http_request.path == "/v1/oauth/token":
            return self._exchange_token(json.loads(http_request.body))
        if authorization != f"Bearer access-token-{len(self.exchanges)}":
            return make_error_response(401, "Invalid bearer token")
        return super().route_request(http_request)

    def _exchange_token(self, body):
        if (
            body["grant_type"] != "urn:ietf:params:oauth:grant-type:jwt-bearer"
            or body["federation_rule_id"] != "fdrl_fake"
            or not body["assertion"].startswith("identity-token-")
            or body["assertion"] in [exchange["assertion"] for exchange in self.exchanges]
            or "" in body.values()
        ):
            return make_json_response({"error": "invalid_grant"}, 401)
        self.exchanges.append(body)
        token = {"access_token": f"access-token-{len(self.exchanges)}", "token_type": "Bearer"}
        return make_json_response(token | {"expires_in": self.token_lifetime_seconds})
