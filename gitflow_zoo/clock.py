"""The source of time for the engine, which a test can replace."""

import time
from datetime import UTC, datetime
from functools import cached_property
from typing import NamedTuple


class Uptime(NamedTuple):
    """The time since a machine's boot, including suspension. Setting the wall clock does not affect it."""

    boot_id: str
    seconds: float


class Clock:
    """The system's clocks. Pass a subclass to `Zoo` to control timeouts, leases, backoff and timestamps."""

    def now(self) -> datetime:
        """Return the wall-clock time in UTC."""
        return datetime.now(UTC)

    def monotonic(self) -> float:
        """Return the time in seconds of a clock that never goes backwards, for measuring intervals."""
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def read_uptime(self) -> Uptime | None:
        """Return the uptime with which automatic approvals are timed, or None to time them with `now` alone."""
        return None


class SystemClock(Clock):
    """The default clock. It is a subclass so that a clock that overrides only `now` still controls every timeout."""

    def read_uptime(self) -> Uptime | None:
        return Uptime(self._boot_id, time.clock_gettime(time.CLOCK_BOOTTIME)) if self._boot_id else None

    @cached_property
    def _boot_id(self) -> str:
        """The first half of Linux's random boot id, or an empty string on other systems."""
        try:
            with open("/proc/sys/kernel/random/boot_id", encoding="ascii") as file:
                return file.read(18)
        except OSError:
            return ""


SYSTEM_CLOCK = SystemClock()
