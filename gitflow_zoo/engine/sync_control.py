"""Control of a sync from another thread."""

from collections.abc import Callable


class SyncControl:
    """A handle to pass to `Zoo`. Any thread may then call `request_poll` and `request_stop`."""

    def __init__(self) -> None:
        self.is_stop_requested = False
        self.wake_callback: Callable[[], None] = lambda: None
        """Interrupts the wait of the active reconciler, which sets it."""
        self._is_poll_requested = False

    def request_poll(self) -> None:
        """Make the engine poll the forge now instead of at the next interval."""
        self._is_poll_requested = True
        self.wake_callback()

    def request_stop(self) -> None:
        """Stop the running tasks and make `Zoo.sync` raise `KeyboardInterrupt`, as Ctrl-C does on the main thread."""
        self.is_stop_requested = True
        self.wake_callback()

    def consume_poll_request(self) -> bool:
        """Return True if `request_poll` was called since the last call, and clear the request."""
        if was_requested := self._is_poll_requested:
            self._is_poll_requested = False
        return was_requested
