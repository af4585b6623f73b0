"""Classifies the failures of any provider's API as transient, unavailable, too large or permanent."""

from collections.abc import Collection, Mapping

from msgspec import Struct

from gitflow_zoo.agents.providers.base import (
    CONTEXT_OVERFLOW_MESSAGE,
    MAX_CONNECT_ATTEMPT_COUNT,
    ContextOverflowError,
    ModelUnavailableError,
    TransientModelError,
)
from gitflow_zoo.core.redaction import redact_url_credentials
from gitflow_zoo.errors import TaskError
from gitflow_zoo.spec.agent_config import Agent

STREAM_ERROR_STATUS = 200
"""An error event within a stream has the status of the response that opened the stream."""

_REQUEST_ID_HEADERS = ("request-id", "x-request-id", "x-amzn-requestid", "apim-request-id")
_OVERFLOW_CODES = {
    "context_length_exceeded",
    "document_text_limit_exceeded",
    "exceed_context_size_error",
    "request_body_too_large_after_decoding",
    "request_json_values_limit_exceeded",
    "request_too_large",
}
_OVERFLOW_PHRASES = (
    "prompt is too long",
    "input is too long",
    "context size",
    "context length",
    "context window",
    "context limit",
)
"""For errors with no code: the Messages API, Bedrock and most compatible servers have none for a long prompt."""
_SPEND_CAP_CODES = {
    "billing_error",
    "billing_hard_limit_reached",
    "contract_spend_limit_reached",
    "enforced_spend_limit_reached",
    "insufficient_quota",
    "linked_organization_spend_limit_reached",
}
_INVALID_REQUEST_TYPES = {"invalid_request_error", "validationException"}
_TRANSIENT_STATUSES = {STREAM_ERROR_STATUS, 408, 409, 424, 429}


class ApiFailure(Struct, frozen=True, kw_only=True):
    """An error response, or an error event within a stream."""

    status: int
    headers: Mapping[str, str]
    message: str
    type: str
    code: str
    """The specific cause. Empty if the API gives only `type`."""


def read_request_id(headers: Mapping[str, str]) -> str:
    return next((headers[name] for name in _REQUEST_ID_HEADERS if name in headers), "")


def format_request_id(request_id: str) -> str:
    return f" (request {request_id})" if request_id else ""


def parse_api_failure(status: int, headers: Mapping[str, str], body: object) -> ApiFailure:
    """Return the failure that the decoded `body` describes, in the format of any provider."""
    if isinstance(body, list) and body:  # Vertex wraps the error of a streaming call in a list.
        body = body[0]
    error = body.get("error", body) if isinstance(body, dict) else {}
    if not isinstance(error, dict):
        error = {"message": error}
    details = error.get("details")
    code = details.get("error_code") if isinstance(details, dict) else error.get("code")
    return ApiFailure(
        status=status,
        headers=headers,
        message=str(error.get("message") or error.get("Message") or ""),
        type=str(error.get("type") or ""),
        # Some servers repeat the HTTP status as the code.
        code=code if isinstance(code, str) and not code.isdecimal() else "",
    )


def classify_api_failure(
    failure: ApiFailure, agent: Agent, credential_names: Collection[str]
) -> TaskError | TransientModelError:
    """Return the exception for `failure`. `credential_names` are the variables that authenticated the request."""
    status, names = failure.status, {failure.code, failure.type}
    cause = f"the API returned an error: {failure.message}" if failure.message else f"the API returned status {status}"
    cause += format_request_id(read_request_id(failure.headers))
    if status == 402 or names & _SPEND_CAP_CODES:
        return ModelUnavailableError(f"{cause}; raise the account's spend limit, or add credit")
    has_overflow_phrase = any(phrase in failure.message.lower() for phrase in _OVERFLOW_PHRASES)
    if status == 413 or names & _OVERFLOW_CODES or (has_overflow_phrase and not failure.code and status != 429):
        return ContextOverflowError(f"the input {CONTEXT_OVERFLOW_MESSAGE} ({cause})")
    is_invalid_request = status == STREAM_ERROR_STATUS and failure.type in _INVALID_REQUEST_TYPES
    if (status in _TRANSIENT_STATUSES or status >= 500) and not is_invalid_request:
        if failure.headers.get("x-should-retry") == "false":
            return ModelUnavailableError(f"{cause}; try again later")
        retry_after = failure.headers.get("retry-after", "")
        is_numeric = retry_after.replace(".", "", 1).isdecimal()
        return TransientModelError(cause, retry_after_seconds=float(retry_after) if is_numeric else None)
    if status in (401, 403):
        return TaskError(f"{cause}; {_describe_credential_remedy(credential_names)}")
    if status == 404:
        hint = ", which usually ends in /v1" if agent.provider == "openai" else ""
        return TaskError(f"{cause}; check the base URL{hint}, and that it serves the model `{agent.model}`")
    return TaskError(f"{cause}; check the account, and the agent `{agent.name}` in zoo.yml")


def build_connection_error(error: BaseException, base_url: str) -> TransientModelError:
    """Return the exception for a request that failed before its reply started."""
    cause = f"no response from {base_url} ({error.__cause__ or error})"
    message = f"{redact_url_credentials(cause)}; check the network and the base URL"
    return TransientModelError(message, max_attempt_count=MAX_CONNECT_ATTEMPT_COUNT)


def build_protocol_error(base_url: str, api_name: str) -> TransientModelError:
    """Return the exception for a successful response that held no reply."""
    message = f"{redact_url_credentials(base_url)} sent no message; check that it implements {api_name}"
    return TransientModelError(message, max_attempt_count=MAX_CONNECT_ATTEMPT_COUNT)


def build_stream_error(request_id: str) -> TransientModelError:
    """Return the exception for a reply that started and did not end."""
    return TransientModelError(f"the model's stream was interrupted{format_request_id(request_id)}")


def build_setup_error(error: Exception, agent: Agent, credential_names: Collection[str]) -> TaskError:
    """Return the exception for a request that the SDK could not build or authenticate."""
    cause = redact_url_credentials(f"the agent `{agent.name}` cannot call {agent.provider}: {error}").rstrip(".")
    return TaskError(f"{cause}; check {' and '.join(['its base URL', *credential_names])}")


def _describe_credential_remedy(credential_names: Collection[str]) -> str:
    if not credential_names:
        return "name the variable that holds its key in `api_key_env`"
    return f"check the credentials in {' and '.join(credential_names)}"
