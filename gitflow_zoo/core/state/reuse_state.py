"""The part of a run's state that concerns the cache and the previous run."""

from typing import NamedTuple

from msgspec import Struct

from gitflow_zoo.core.events import PreviousRunResolved
from gitflow_zoo.core.reuse import CacheKey
from gitflow_zoo.core.values import ArtifactMap


class Retraction(NamedTuple):
    """A result that was sent back or denied. No run may reuse it, even if another run has accepted the same content."""

    stage: str
    key: CacheKey
    outputs: ArtifactMap
    was_stored: bool
    """Whether the cache has it under `key`, possibly without the base's later changes."""


class ReuseState(Struct, kw_only=True):
    previous_run_event: PreviousRunResolved | None = None
    cited_run_ids: set[str] = set()
    """The runs whose approvals this run relies on, and the source of a fork."""
    unsaved_task_ids: set[str] = set()
    """The tasks of cached stages that were accepted since the cache was last updated for them."""
    retractions: list[Retraction] = []
    """Those since the cache was last updated."""
    is_merge_unsaved: bool = False
    """Whether a delivery of cached results was merged since the cache was last updated."""
    is_completion_unsaved: bool = False
    """Whether the run has completed since the cache was last updated."""

    @property
    def has_unsaved_changes(self) -> bool:
        return bool(self.unsaved_task_ids or self.retractions or self.is_merge_unsaved or self.is_completion_unsaved)
