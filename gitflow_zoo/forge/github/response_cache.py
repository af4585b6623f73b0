"""Responses by their ETags. A conditional request that is answered with 304 does not count against the rate limit."""

from collections.abc import Hashable

type Response = tuple[int, dict[str, str], str]
"""The status, the headers with lowercase names, and the text."""

MAX_CACHED_RESPONSE_COUNT = 500


class ResponseCache:
    """The most recently used responses that have an ETag."""

    def __init__(self) -> None:
        self._responses: dict[Hashable, Response] = {}

    def get_conditional_headers(self, key: Hashable) -> dict[str, str]:
        return {"If-None-Match": response[1]["etag"]} if (response := self._responses.get(key)) else {}

    def resolve_response(self, key: Hashable, response: Response) -> Response:
        """Return the cached response if `response` confirms it. Otherwise store and return `response`."""
        if response[0] == 304 and key in self._responses:
            response = self._responses[key]
        if response[0] == 200 and "etag" in response[1]:
            self.discard_response(key)
            self._responses[key] = response
            if len(self._responses) > MAX_CACHED_RESPONSE_COUNT:
                self.discard_response(next(iter(self._responses)))
        return response

    def discard_response(self, key: Hashable) -> None:
        self._responses.pop(key, None)
