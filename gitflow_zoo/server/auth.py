"""Access control and security headers for the server."""

import hmac
import ipaddress
import re

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

ACCESS_TOKEN_ENV_VAR = "ZOO_SERVE_TOKEN"
WEBHOOK_PATH = "/webhook"

_TOKEN_COOKIE_NAME = "zoo_token"
_HOST_HEADER_PATTERN = re.compile(r"(?:\[([0-9a-f:]+)\]|([\w.-]+))(?::\d{1,5})?")
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip", "via")
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def is_loopback_host(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class AuthMiddleware:
    """Require `access_token` on each request or, if it is None, accept only unproxied requests for a loopback host.

    The webhook path is exempt, because webhooks are authenticated by their signature.
    """

    def __init__(self, app: ASGIApp, access_token: str | None) -> None:
        self.app, self.access_token = app, access_token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        response = None if scope["path"] == WEBHOOK_PATH else self._intercept_request(Request(scope))
        await (response or self.app)(scope, receive, send_with_headers)

    def _intercept_request(self, request: Request) -> Response | None:
        """Return an error or a login redirect for `request`, or None to pass it to the application."""
        if self.access_token is None:
            host_match = _HOST_HEADER_PATTERN.fullmatch(request.headers.get("host", "").lower())
            is_loopback = host_match and is_loopback_host(host_match[1] or host_match[2])
            if is_loopback and not any(name in request.headers for name in _PROXY_HEADERS):
                return None
            message = f"Only local requests are allowed. To allow others, set {ACCESS_TOKEN_ENV_VAR} for `zoo serve`.\n"
            return PlainTextResponse(message, 403)
        if self._is_valid_token(request.query_params.get("token")) and request.scope["path"] == "/":
            # The redirect removes the token from the address bar. EventSource cannot set headers, so use a cookie.
            redirect = RedirectResponse("./", 303)
            is_https = request.scope["scheme"] == "https"
            redirect.set_cookie(_TOKEN_COOKIE_NAME, self.access_token, httponly=True, secure=is_https)
            return redirect
        scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
        has_valid_bearer_token = scheme.lower() == "bearer" and self._is_valid_token(credentials)
        if has_valid_bearer_token or self._is_valid_token(request.cookies.get(_TOKEN_COOKIE_NAME)):
            return None
        message = "A valid access token is required. Open /?token=TOKEN, or send `Authorization: Bearer TOKEN`.\n"
        return PlainTextResponse(message, 401, {"WWW-Authenticate": "Bearer"})

    def _is_valid_token(self, token: str | None) -> bool:
        return bool(token and self.access_token and hmac.compare_digest(token.encode(), self.access_token.encode()))
