"""A clock that a test can move forward or set wrong."""

import time
from datetime import timedelta

from gitflow_zoo.clock import Clock, Uptime


class FakeClock(Clock):
    """The system's clock plus an offset. If `on_sleep` is set, `sleep` calls it instead of waiting."""

    def __init__(self):
        self.offset = timedelta()
        self.skew = timedelta()
        """The error of the wall clock. Unlike `offset`, it does not affect the uptime."""
        self.boot_id = "first boot"
        self.on_sleep = None

    def advance(self, **duration):
        self.offset += timedelta(**duration)

    def now(self):
        return super().now() + self.offset + self.skew

    def read_uptime(self):
        return Uptime(self.boot_id, time.monotonic() + self.offset.total_seconds())

    def sleep(self, seconds):
        (self.on_sleep or super().sleep)(seconds)
