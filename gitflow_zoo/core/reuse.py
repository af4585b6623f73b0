"""The values that connect a run with earlier runs."""

from typing import Annotated, Literal

from msgspec import Meta

from gitflow_zoo.core.values import ArtifactMap
from gitflow_zoo.spec.record import Record


class CacheKey(Record, frozen=True, kw_only=True):
    """Identifies the work of a task across runs."""

    slot: str
    """A digest of the item's key, the output paths and the issue or pull request. Its results revise each other."""
    digest: str
    """A digest of everything that the result depends on. Empty if the inputs have changed since."""
    approving_agent: str = ""
    """A digest of the agent that decides the task's gate, if an agent does."""


class ApprovalCitation(Record, frozen=True, kw_only=True):
    """A reference to the `GateApproved` event `seq` of `run`, which approved the outputs of `task`."""

    run: Annotated[str, Meta(pattern=r"\A[a-z0-9_-]{1,64}\Z")]
    seq: int
    task: str
    method: Literal["merge", "command", "agent", "timeout"]
    approvers: tuple[str, ...] = ()
    rules: str
    """The digest of the gate's rules at that time."""
    url: str = ""

    @property
    def is_human(self) -> bool:
        return self.method in ("merge", "command")


class PreviousRun(Record, frozen=True, kw_only=True):
    """A completed run, and the final version of each artifact that it wrote."""

    id: str
    artifacts: ArtifactMap = {}
