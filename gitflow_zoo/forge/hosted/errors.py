"""Errors for failed requests to a hosted forge."""

import re
from collections.abc import Sequence

import msgspec

from gitflow_zoo.errors import ZooError

_COMMON_ERROR_HINTS = (
    (r" 30[1278]\b", "The repository has moved. Point the remote `origin` at its new address."),
    (r" 404\b", "Check the repository's name, and that the token may see it."),
)


class ForgeRequestError(ZooError):
    """The forge rejected a request, which therefore had no effect.

    `hints` has pairs of a pattern and a remedy. The first pattern that matches the request, status and reason applies.
    """

    def __init__(
        self, forge_name: str, request: str, status: int, body: str, hints: Sequence[tuple[str, str]] = ()
    ) -> None:
        self.status = status
        self.is_not_found = status in (404, 410)
        self.reason = _parse_error_reason(body)
        summary = f"{status} {self.reason}".strip().rstrip(".")
        hints = (*hints, *_COMMON_ERROR_HINTS, ("", f"Fix the cause on {forge_name}, and try again."))
        remedy = next(remedy for pattern, remedy in hints if re.search(pattern, f"{request} {summary}"))
        super().__init__(f"{forge_name} refused {request} ({summary}). {remedy}")


class ForgeUnavailableError(ZooError):
    """The forge did not answer, or its rate limit is reached. A later attempt may succeed."""


class UnconfirmedRequestError(ForgeUnavailableError):
    """A non-idempotent request got no response or a 5xx response, so it may or may not have taken effect."""


class _ErrorDetail(msgspec.Struct):
    message: str = ""
    field: str = ""
    code: str = ""


class _ErrorResponse(msgspec.Struct):
    message: str = ""
    errors: list[_ErrorDetail | str] | str | None = None


def _parse_error_reason(body: str) -> str:
    try:
        response = msgspec.json.decode(body, type=_ErrorResponse)
    except msgspec.DecodeError:
        return ""
    errors = [response.errors] if isinstance(response.errors, str) else response.errors or []
    details = [error if isinstance(error, str) else error.message or f"{error.field} {error.code}" for error in errors]
    return " ".join(": ".join([response.message, *details]).split())[:500]
