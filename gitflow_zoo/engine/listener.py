"""The callback interface through which a caller observes the engine."""

from gitflow_zoo.core.events import AnyEvent
from gitflow_zoo.core.state.run_state import State


class Listener:
    """Base class for observers of a run. Callbacks are synchronous, so a slow listener slows the run."""

    def event(self, state: State, event: AnyEvent) -> None:
        """Handle `event` just after it was applied to `state`. Called on the engine's thread."""

    def output(self, task: str, text: str) -> None:
        """Handle live output of `task`, with secrets masked. Called on a worker thread."""

    def notice(self, text: str) -> None:
        """Handle an informational message that is not recorded in the ledger."""
