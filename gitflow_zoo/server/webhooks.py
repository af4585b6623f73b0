"""Reading a webhook request and verifying its signature."""

import asyncio
import hmac
import re
from urllib.parse import parse_qs

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from gitflow_zoo.forge.provider import ForgeProvider, WebhookEvent

WEBHOOK_SECRET_ENV_VAR = "ZOO_WEBHOOK_SECRET"
MAX_WEBHOOK_BODY_BYTES = 5_000_000
REQUEST_READ_TIMEOUT_SECONDS = 10

_SIGNATURE_PATTERN = re.compile(r"sha256=([0-9a-f]{64})")


async def receive_webhook(request: Request, secret: str | None, provider: ForgeProvider) -> tuple[WebhookEvent, bytes]:
    """Verify the signature of `request` with `secret`, and return its parsed event and its JSON bytes.

    Raise `HTTPException` for an invalid request, before reading the body where possible.
    """
    if secret is None:
        raise HTTPException(403, f"Webhooks are off. Set {WEBHOOK_SECRET_ENV_VAR} for `zoo serve`.")
    signature = _SIGNATURE_PATTERN.fullmatch(request.headers.get(provider.webhook_signature_header, ""))
    if not signature:
        cause = f"{provider.webhook_signature_header} is missing or malformed"
        raise HTTPException(401, f"{cause}. Configure a secret for the webhook.")
    body = await _read_body(request)
    if not hmac.compare_digest(hmac.digest(secret.encode(), body, "sha256").hex(), signature[1]):
        raise HTTPException(401, f"The signature is wrong. The webhook's secret must be {WEBHOOK_SECRET_ENV_VAR}.")
    try:
        if body.startswith(b"payload="):
            body = parse_qs(body.decode(), keep_blank_values=True)["payload"][0].encode()
        return provider.parse_webhook(body), body
    except ValueError:
        raise HTTPException(400, f"The request body is not a valid {provider.display_name} webhook payload.") from None


async def _read_body(request: Request) -> bytes:
    too_large_error = HTTPException(
        413, f"The request body exceeds {MAX_WEBHOOK_BODY_BYTES:,} bytes.", {"Connection": "close"}
    )
    if int(request.headers.get("content-length", 0)) > MAX_WEBHOOK_BODY_BYTES:
        raise too_large_error
    body = bytearray()
    try:
        async with asyncio.timeout(REQUEST_READ_TIMEOUT_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > MAX_WEBHOOK_BODY_BYTES:
                    raise too_large_error
    except TimeoutError, ClientDisconnect:
        raise HTTPException(408, "The request body was not fully received.", {"Connection": "close"}) from None
    return bytes(body)
