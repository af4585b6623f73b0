"""Downloads a diff or a log with limits on its size and duration, which the API client's HTTP library lacks."""

import os
import ssl
import threading
import time
from collections.abc import Mapping

import httpx2
from msgspec import Struct

from gitflow_zoo.errors import ZooError

MAX_KEPT_BYTES = 10_000_000
MAX_DOWNLOAD_BYTES = 100_000_000
MAX_DOWNLOAD_SECONDS = 120
MAX_REDIRECT_COUNT = 3
NETWORK_TIMEOUT_SECONDS = 30


class Download(Struct, frozen=True):
    status: int
    headers: dict[str, str]
    text: str
    """Whole lines of at most `MAX_KEPT_BYTES`."""
    is_start_omitted: bool
    is_end_omitted: bool


def download_text(
    url: str, token: str, headers: Mapping[str, str], *, keep_end: bool, closed_event: threading.Event
) -> Download:
    """Return the response for `url`, following redirects. Only the scheme, host and port of `url` receive `token`.

    Of a long body, return the start or, if `keep_end`, the last part that could be downloaded.
    """
    api_url = current_url = httpx2.URL(url)
    try:
        with httpx2.Client(timeout=NETWORK_TIMEOUT_SECONDS, verify=_load_certificates(), headers=headers) as client:
            for _ in range(MAX_REDIRECT_COUNT + 1):
                is_api_origin = (current_url.scheme, current_url.netloc) == (api_url.scheme, api_url.netloc)
                authorization = {"Authorization": f"Bearer {token}"} if is_api_origin else {}
                with client.stream("GET", current_url, headers=authorization) as response:
                    if not response.has_redirect_location:
                        if not (is_api_origin or response.is_success):
                            raise ZooError(
                                f"The forge's storage at {current_url.host} answered {response.status_code}. "
                                "The file may have expired, or its job may not have finished."
                            )
                        return _read_body(response, keep_end, closed_event)
                    current_url = current_url.join(response.headers["location"])
                if current_url.scheme not in ("https", api_url.scheme):
                    raise ZooError(f"The forge redirects {api_url.path} to a URL without HTTPS, which is not followed.")
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        # The exception's message can contain the redirect's URL, whose query is a credential.
        raise ZooError(f"The download from {current_url.host} failed ({type(error).__name__}). Try again.") from None
    raise ZooError(f"The forge redirects {api_url.path} more than {MAX_REDIRECT_COUNT} times, so it cannot be read.")


def _load_certificates() -> ssl.SSLContext | bool:
    """Return the certificate authorities that the API client is configured to trust, or True for the default ones."""
    path = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")
    if not path:
        return True
    return ssl.create_default_context(capath=path) if os.path.isdir(path) else ssl.create_default_context(cafile=path)


def _read_body(response: httpx2.Response, keep_end: bool, closed_event: threading.Event) -> Download:
    deadline = time.monotonic() + MAX_DOWNLOAD_SECONDS
    max_byte_count = MAX_DOWNLOAD_BYTES if keep_end else MAX_KEPT_BYTES
    data, byte_count, is_end_omitted = bytearray(), 0, False
    for chunk in response.iter_bytes():
        data += chunk[: max_byte_count - byte_count]
        del data[:-MAX_KEPT_BYTES]
        byte_count += len(chunk)
        if is_end_omitted := byte_count > max_byte_count or time.monotonic() > deadline or closed_event.is_set():
            break
    # A partial line could hold a part of a secret, which would not be masked.
    if is_start_omitted := min(byte_count, max_byte_count) > MAX_KEPT_BYTES:
        data = data.partition(b"\n")[2]
    if is_end_omitted:
        data = data.rpartition(b"\n")[0]
    text = data.decode("utf-8-sig", "replace")
    return Download(response.status_code, dict(response.headers), text, is_start_omitted, is_end_omitted)
