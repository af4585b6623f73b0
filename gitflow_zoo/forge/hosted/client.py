"""A client for one repository in a forge's REST API. A request is retried only where that is safe."""

import re
import threading
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from email.utils import parsedate_to_datetime
from typing import Any

import msgspec
from github import Github

from gitflow_zoo.clock import SYSTEM_CLOCK, Clock
from gitflow_zoo.errors import Refused, ZooError
from gitflow_zoo.forge.hosted.connection import RenewableTokenSource, RepositoryAddress
from gitflow_zoo.forge.hosted.dialect import ForgeDialect
from gitflow_zoo.forge.hosted.errors import ForgeRequestError, ForgeUnavailableError, UnconfirmedRequestError
from gitflow_zoo.log import DebugLogger, register_secrets

_logger = DebugLogger(__name__)


API_RETRY_DELAYS_SECONDS = (0.5, 1, 2, 4, 8, 16, 30)
"""The delays between consecutive attempts of a request."""
MAX_RATE_LIMIT_WAIT_SECONDS = 300
"""A rate limit that requires a longer wait raises an error instead."""
PERMISSION_CACHE_TTL_SECONDS = 60
"""How long `can_push` caches a user's permission."""


class HostedClient(ForgeDialect):
    """Sends requests to a forge, and returns the responses as decoded JSON values.

    A `path` that starts with `/` is relative to the API root. Any other is relative to the repository, and `""` is the
    repository itself. A rejected request raises `ForgeRequestError`, which has the HTTP `status`.
    """

    def __init__(
        self, address: RepositoryAddress, token_source: Callable[[], str], clock: Clock = SYSTEM_CLOCK
    ) -> None:
        self._clock = clock
        self.address = address
        self.server_time = self._clock.now().replace(microsecond=0)
        """The forge's time, from the Date header of its latest response."""
        self._clock_skew = timedelta()
        self._response_times = self._clock.now(), self._clock.monotonic()
        """This machine's wall-clock time and monotonic time at `server_time`."""
        self._token_source = token_source
        self._token: str | None = None
        self._has_connected = False
        self._login: str | None = None
        self._permission_cache: dict[str, tuple[float, bool]] = {}
        self._lock = threading.RLock()
        self._requester = Github(
            base_url=address.api_url,
            user_agent="gitflow-zoo",
            timeout=30,
            retry=None,
            seconds_between_requests=None,
            seconds_between_writes=None,
        ).requester

    def get(self, path: str, **query: str | int) -> Any:
        return self._request_with_retries("GET", path, query)[0]

    def list_items(self, path: str, **query: str | int) -> list[Any]:
        """Return the items of all pages of the list at `path`."""
        return [item for page in self.iter_pages(path, **query) for item in page.items]

    def post(self, path: str, body: Mapping[str, Any], *, is_idempotent: bool = False) -> Any:
        """Send a POST request.

        After a connection error or a 5xx response, retry if `is_idempotent`, and otherwise raise
        `UnconfirmedRequestError`.
        """
        return self._request_with_retries("POST", path, {}, body, is_idempotent)[0]

    def put(self, path: str, body: Mapping[str, Any]) -> Any:
        """Send a PUT request that must not be repeated. Without a response, raise `UnconfirmedRequestError`."""
        return self._request_with_retries("PUT", path, {}, body, is_idempotent=False)[0]

    def patch(self, path: str, body: Mapping[str, Any]) -> Any:
        return self._request_with_retries("PATCH", path, {}, body)[0]

    def get_default_branch(self) -> str:
        return str(self.get("")["default_branch"])

    def can_push(self, login: str) -> bool:
        cache_entry = self._permission_cache.get(login.casefold())
        if cache_entry is None or self._clock.monotonic() > cache_entry[0]:
            cache_entry = self._clock.monotonic() + PERMISSION_CACHE_TTL_SECONDS, self.fetch_push_permission(login)
            self._permission_cache[login.casefold()] = cache_entry
        return cache_entry[1]

    def get_current_user(self) -> str:
        if self._login is None:
            try:
                self._login = str(self.get("/user")["login"])
            except ForgeRequestError as error:
                if error.status != 403:
                    raise
                raise Refused(self.no_user_message) from error
        return self._login

    def to_server_time(self, local_time: datetime) -> datetime:
        """Return the earliest time that the forge's clock can have shown when this machine's showed `local_time`."""
        return local_time - self._clock_skew

    def estimate_server_time(self, is_upper_bound: bool) -> datetime | None:
        """Return `server_time`, plus the time since then if `is_upper_bound`. Return None before the first response."""
        if not self._has_connected:
            return None
        # The monotonic clock stops during suspension, and the wall clock can be set back.
        wall_time, monotonic_time = self._response_times
        age = max(self._clock.now() - wall_time, timedelta(seconds=self._clock.monotonic() - monotonic_time))
        return self.server_time + age if is_upper_bound else self.server_time

    def sleep_seconds(self, seconds: float) -> None:
        _logger.debug("Waiting %s s before the next request", seconds)
        self._clock.sleep(seconds)

    def _request_with_retries(
        self, method: str, path: str, query: Mapping[str, str | int], body: object = None, is_idempotent: bool = True
    ) -> tuple[Any, dict[str, str]]:
        """Return the decoded body and the headers of the response.

        Reload a rejected token, wait for a rate limit to reset, and retry other transient errors if `is_idempotent`.
        """
        url = self._resolve_url(path)
        request = f"{method} {url}"
        for retry_delay in (*API_RETRY_DELAYS_SECONDS, None):
            status, headers, text = self._send_request(method, url, query, body)
            if status == 401:
                if isinstance(self._token_source, RenewableTokenSource):
                    self._token_source.invalidate_token(self._token)
                self._token = None
                status, headers, text = self._send_request(method, url, query, body)
            if 200 <= status < 300:
                return self._decode_response(request, text), headers
            if (rate_limit_delay := self._get_rate_limit_delay(status, headers, text)) is not None:
                if retry_delay is None or rate_limit_delay > MAX_RATE_LIMIT_WAIT_SECONDS:
                    raise ForgeUnavailableError(
                        f"{self.display_name}'s rate limit is reached. "
                        f"Try again in {rate_limit_delay // 60 + 1:.0f} min."
                    )
                self.sleep_seconds(rate_limit_delay)
            elif 0 < status < 500:
                raise self.create_request_error(request, status, text)
            elif not is_idempotent:
                raise UnconfirmedRequestError(
                    f"{self.display_name} did not confirm {request} ({status or text}). "
                    f"Check on {self.display_name} whether it took effect before you try again."
                )
            elif retry_delay is None or (not self._has_connected and retry_delay > 1):
                break
            else:
                self.sleep_seconds(retry_delay)
        raise ForgeUnavailableError(
            f"{self.display_name} at {self.address.api_url} does not answer {request} ({status or text}). "
            f"Check the network and {self.display_name}'s status, and try again."
        )

    def _resolve_url(self, path: str) -> str:
        return path if path.startswith("/") else f"/repos/{self.address.repository}/{path}".rstrip("/")

    def _send_request(
        self, method: str, url: str, query: Mapping[str, str | int], body: object, **extra_headers: str
    ) -> tuple[int, dict[str, str], str]:
        """Return the response's status, headers and text. Without a response, return status 0 and the error type."""
        with self._lock:
            token = self._token = self._token or self._load_token()
            headers = {"Authorization": f"Bearer {token}", "Accept": "application/vnd.github+json"} | extra_headers
            try:
                with _logger.log_duration("%s %s %s", method, url, dict(query)):
                    response = self._requester.requestJson(method, url, dict(query), headers, body)
            except OSError as error:
                return 0, {}, type(error).__name__
            except RuntimeError as error:
                raise ZooError(f"{self.address.api_url} redirects elsewhere. Correct {self.url_variable}.") from error
            remaining_count = response[1].get("x-ratelimit-remaining", "unknown")
            _logger.debug("%s %s: status %d, rate limit remaining: %s", method, url, response[0], remaining_count)
            self._has_connected = True
            date = response[1].get("date")
            self.server_time = self._clock.now() if date is None else parsedate_to_datetime(date)
            self._clock_skew = max(self._clock.now() - self.server_time, timedelta())
            self._response_times = self._clock.now(), self._clock.monotonic()
            return response

    def _load_token(self) -> str:
        token = self._token_source()
        register_secrets([token])
        if not re.fullmatch(r"[!-~]+", token):
            raise Refused(
                f"The {self.display_name} token contains a space or another invalid character. Copy it again."
            )
        return token

    def _get_rate_limit_delay(self, status: int, headers: Mapping[str, str], text: str) -> float | None:
        """Return the number of seconds to wait if the response reports a rate limit, or else None."""
        # GitHub reports comments that are posted too quickly as a validation error.
        if status == 422 and re.search(r'"code":\s*"abuse"|was submitted too quickly', text):
            return 60
        if status not in (403, 429):
            return None
        if headers.get("retry-after", "").isdecimal():
            return int(headers["retry-after"])
        if headers.get("x-ratelimit-remaining") == "0" and headers.get("x-ratelimit-reset", "").isdecimal():
            return max(int(headers["x-ratelimit-reset"]) - self.server_time.timestamp(), 0) + 1
        return 60 if status == 429 or "rate limit" in text.lower() else None

    def _decode_response(self, request: str, text: str) -> Any:
        try:
            return self.normalize_response(msgspec.json.decode(text)) if text else None
        except msgspec.DecodeError as error:
            raise ZooError(
                f"{self.address.api_url} does not answer {request} as {self.display_name} does. "
                f"Correct {self.url_variable}."
            ) from error
