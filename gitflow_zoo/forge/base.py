"""The interface between the engine and a forge."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Protocol

from gitflow_zoo.core.events import ForgeItemLinked, GateApproved
from gitflow_zoo.core.forge_view import StopView, ViewRenderer
from gitflow_zoo.core.posts import PostRecord, PostView
from gitflow_zoo.core.signals import Signal
from gitflow_zoo.core.state.run_state import State

type CommitComparator = Callable[[str, str], bool]


class Forge(Protocol):
    """A forge, bound to one run. Its methods raise `ZooError` with the cause and the remedy."""

    web_url: str | None
    """The URL of the repository's web page, without a trailing slash."""
    poll_interval_seconds: float
    """How often the engine should poll for signals while tasks are running."""
    max_open_gate_count: int | None
    """The maximum number of gates that may be open at once, or None for no limit."""

    def get_current_user(self) -> str:
        """Return the user on whose behalf `send_signal` submits commands."""

    def estimate_server_time(self, is_upper_bound: bool) -> datetime | None:
        """Return a lower or an upper bound of the forge's current time, without a request. None if it is unknown."""

    def read_signals(self, state: State) -> list[Signal]:
        """Return the run's signals that are not in `state.consumed_signal_ids`, without writing to the forge."""

    def send_signal(self, state: State, signal: Signal) -> str:
        """Submit the current user's command `signal`, and return the id that `read_signals` will report for it."""

    def publish_view(self, state: State, render_view: ViewRenderer) -> list[ForgeItemLinked]:
        """Update the forge to match `state`, and return the links that `state.forge_links` lacks.

        This method is idempotent: it may be interrupted at any point and called again without creating duplicates. If
        the forge is up to date, it writes nothing.
        """

    def publish_posts(
        self, state: State, views: Sequence[PostView], require_lease: Callable[[], None]
    ) -> list[PostRecord]:
        """Publish each of `views`, which have one kind, unless the forge has it. Call `require_lease` before a write.

        Raise `TaskError` if the issue or pull request does not accept them.
        """

    def publish_stop(self, state: State | None, view: StopView) -> bool:
        """Show `view` once. `state` is None if the ledger is unreadable. Return False if there is nowhere to post."""

    def block_stale_gates(self, state: State, render_view: ViewRenderer) -> None:
        """Warn against merging the gates and the delivery whose tasks are about to rerun, with minimal requests."""

    def merge_delivery(self, state: State) -> str | None:
        """Merge exactly `state.delivery.head` into the base branch. Return None, or why that is not allowed yet."""

    def verify_approval(self, state: State, approval: GateApproved, has_same_outputs: CommitComparator) -> str | None:
        """Return the reason why the forge does not confirm a user's `approval`, or None if it does.

        A forge may move a review to a later commit with the same changes, which `has_same_outputs` recognizes.
        """
