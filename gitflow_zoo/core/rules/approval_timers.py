"""Rules that keep a wrong wall clock from shortening the timeout of a gate with `on_timeout: approve`.

The event that starts a timer holds a reading of a second clock: a hosted forge's time, or else the machine's uptime.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.state.run_state import GateReview, State

CLOCK_TOLERANCE = timedelta(seconds=5)
"""Two clocks that differ by no more than this are considered consistent."""


def adjust_approval_timers(
    state: State, now: datetime, reading: ev.ClockReading | None
) -> Iterator[ev.GateTimerAdjusted]:
    """Correct each timer that has expired by one clock, if other evidence contradicts it. `reading` is from `now`."""
    for review in list(state.gates.values()):
        if not (state.has_automatic_approval(review) and (deadline := state.get_review_deadline(review))):
            continue
        start = review.timer_reading or ev.ClockReading()
        if start.boot_id and reading and reading.boot_id == start.boot_id:
            started_at = now - timedelta(seconds=reading.uptime_seconds - start.uptime_seconds)
            error = started_at - review.timer_started_at
            is_due, has_expired = now >= deadline, now >= deadline + error
            if is_due != has_expired or (is_due and abs(error) > CLOCK_TOLERANCE):
                yield ev.GateTimerAdjusted(gate=review.gate, started_at=started_at, clock_reading=start)
        elif not start.server_time and now >= deadline and _is_backdated(state, review):
            # The elapsed time is unknown, so the whole timeout starts again.
            started_at = (reading and reading.server_time) or now
            yield ev.GateTimerAdjusted(gate=review.gate, started_at=started_at, clock_reading=reading)


def get_timeout_check_time(
    state: State, review: GateReview, now: datetime, reading: ev.ClockReading | None
) -> datetime:
    """Return the time to compare with the deadline of `review`. An automatic approval needs both clocks to agree."""
    if reading and reading.server_time and state.has_automatic_approval(review):
        return min(now, reading.server_time)
    return now


def _is_backdated(state: State, review: GateReview) -> bool:
    """Return True if an event that was recorded before the timer started has a later time."""
    latest_time = review.timer_started_at + CLOCK_TOLERANCE
    return any(event.time > latest_time for event in state.events[: review.timer_start_seq])
