"""The prompt cache of the Messages API, by the rules of its documentation.

- A prefix consists of the tools, the system prompt and the messages, in that order, and must match exactly.
- Entries are written only at breakpoints. A top-level `cache_control` is a breakpoint on the last block.
- A read searches up to 20 blocks back from each breakpoint, and renews the entry's lifetime.
- A prefix below the minimum length is not cached.
- An entry exists only once the response of the request that writes it has begun.
"""

import hashlib
import json
import time
from typing import NamedTuple

from tests.fakes.messages_api_rules import count_request_tokens, get_blocks

LOOKBACK_BLOCK_COUNT = 20
MIN_PREFIX_TOKENS = 1024
LIFETIME_SECONDS = 300


class CacheLookup(NamedTuple):
    usage: dict
    """The input token counts of the response."""
    prefix_digests: list
    """The entries that the request writes or renews."""


class _Prefix(NamedTuple):
    digest: str
    token_count: int
    is_breakpoint: bool


class FakePromptCache:
    def __init__(self):
        self._expiry_times = {}

    def look_up_request(self, request):
        """Return what `request` reads and writes. Call this when it arrives."""
        prefixes = list(_iter_prefixes(request))
        breakpoint_indexes = [
            index
            for index, prefix in enumerate(prefixes)
            if prefix.token_count >= MIN_PREFIX_TOKENS
            and (prefix.is_breakpoint or ("cache_control" in request and index == len(prefixes) - 1))
        ]
        hits = [
            prefix
            for index in breakpoint_indexes
            for prefix in prefixes[: index + 1][-LOOKBACK_BLOCK_COUNT:]
            if self._expiry_times.get(prefix.digest, 0) > time.monotonic()
        ]
        read_tokens = max((prefix.token_count for prefix in hits), default=0)
        cached_tokens = prefixes[breakpoint_indexes[-1]].token_count if breakpoint_indexes else 0
        usage = {
            "cache_read_input_tokens": read_tokens,
            "cache_creation_input_tokens": cached_tokens - read_tokens,
            "input_tokens": prefixes[-1].token_count - cached_tokens,
        }
        return CacheLookup(usage, [prefix.digest for prefix in (*hits, *map(prefixes.__getitem__, breakpoint_indexes))])

    def store_entries(self, lookup):
        """Make the entries of `lookup` readable. Call this when the response begins."""
        self._expiry_times.update(dict.fromkeys(lookup.prefix_digests, time.monotonic() + LIFETIME_SECONDS))


def _iter_prefixes(request):
    """Yield the prefix that ends with each block of `request`."""
    digest, token_count = hashlib.sha256(request["model"].encode()), 0
    message_settings = [request.get(key) for key in ("tool_choice", "thinking", "output_config")]
    sections = [("tools", request.get("tools", [])), ("system", get_blocks({"content": request.get("system", [])}))]
    sections += [([message["role"], message_settings], get_blocks(message)) for message in request["messages"]]
    for context, blocks in sections:
        for block in blocks:
            content = {key: value for key, value in block.items() if key != "cache_control"}
            digest.update(json.dumps([context, content]).encode())
            token_count += count_request_tokens(content)
            yield _Prefix(digest.hexdigest(), token_count, "cache_control" in block)
