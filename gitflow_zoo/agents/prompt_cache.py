"""Orders the first requests that share a prefix, so that one writes the API's prompt cache and the others read it.

A cache entry exists only once a response has begun, so concurrent requests would each pay for writing it.
"""

import asyncio
import contextlib
import hashlib
import threading
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future

from gitflow_zoo.agents.providers.base import ModelRequest
from gitflow_zoo.spec.agent_config import Agent

CACHE_LIFETIME_SECONDS = 300.0
"""The time for which the API keeps an entry after its last use."""
MAX_WAIT_SECONDS = 60.0
"""After waiting this long for other requests, a request is sent although it may miss the cache."""
MIN_PREFIX_CHARACTERS = 2_048
"""About 512 tokens. No model caches a shorter prefix."""

# Each attempt has its own thread and event loop, and all of a process's attempts share the API's cache.
_lock = threading.Lock()
_pending_writes: dict[bytes, Future[None]] = {}
_expiry_times: dict[bytes, float] = {}


@contextlib.asynccontextmanager
async def wait_for_cached_prefix(agent: Agent, request: ModelRequest) -> AsyncIterator[Callable[[], None]]:
    """Wait while another request is writing the shared prefix of `request` to the cache.

    The block sends `request`, and calls the yielded function when the response begins. If it exits without that call,
    one of the waiting requests writes the prefix instead.
    """
    if (key := _compute_prefix_key(agent, request)) is None:
        yield lambda: None
        return
    own_write: Future[None] = Future()
    own_write.set_running_or_notify_cancel()  # Cancelling a waiter must not cancel the future that others await.
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(MAX_WAIT_SECONDS):
            while other_write := _register_write(key, own_write):
                await asyncio.wrap_future(other_write)
    try:
        yield lambda: _finish_write(key, own_write, is_cached=True)
    finally:
        _finish_write(key, own_write, is_cached=False)


def _compute_prefix_key(agent: Agent, request: ModelRequest) -> bytes | None:
    """Return a digest of the shared prefix, or None unless `request` starts a conversation with a cacheable one."""
    first_message, *later_messages = request.messages
    if later_messages or not first_message.shared_part_count:
        return None
    shared_parts = first_message.content[: first_message.shared_part_count]
    prefix = ascii((request.tools, request.capabilities, request.system_prompt, shared_parts))
    if len(prefix) < MIN_PREFIX_CHARACTERS:
        return None
    return hashlib.sha256(f"{agent!a}{prefix}".encode()).digest()


def _register_write(key: bytes, own_write: Future[None]) -> Future[None] | None:
    """Return the pending write to wait for. If there is none and `key` is not cached, register `own_write`."""
    with _lock:
        now = time.monotonic()
        for expired_key in [other_key for other_key, expiry_time in _expiry_times.items() if expiry_time <= now]:
            del _expiry_times[expired_key]
        if key in _expiry_times:
            return None
        pending_write = _pending_writes.setdefault(key, own_write)
        return None if pending_write is own_write else pending_write


def _finish_write(key: bytes, own_write: Future[None], is_cached: bool) -> None:
    """Wake the waiters for `key` if it is now cached, or if they were waiting for `own_write`."""
    with _lock:
        if is_cached:
            _expiry_times[key] = time.monotonic() + CACHE_LIFETIME_SECONDS
        if key in _pending_writes and (is_cached or _pending_writes[key] is own_write):
            _pending_writes.pop(key).set_result(None)
