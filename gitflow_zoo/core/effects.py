"""The inputs of the rules, and the effects that they ask the engine to execute.

A rule never changes the state. It yields an event for a step that the ledger records, and an effect for a step that
requires I/O or that only updates a work queue.
"""

from collections.abc import Callable, Container, Mapping, Sequence
from datetime import datetime

from msgspec import Struct

from gitflow_zoo.core.events import AnyEvent, ClockReading
from gitflow_zoo.core.signals import Signal
from gitflow_zoo.core.state.run_state import GateReview
from gitflow_zoo.core.state.task_graph import Task
from gitflow_zoo.core.values import ArtifactMap
from gitflow_zoo.spec.model import Stage


class ResolvedSignal(Struct, frozen=True):
    """A signal, with the data that the engine read from the commit that it refers to."""

    signal: Signal
    outputs: Mapping[str, ArtifactMap] = {}
    """The outputs in that commit, by task id."""
    validation_errors: tuple[str, ...] = ()
    """The validation errors of `outputs`."""
    has_current_inputs: bool = True
    """Whether the commit was produced from the same inputs as the current submissions."""
    is_merge_intact: bool = True
    """For a merge: whether it put exactly `outputs` on the run's main branch, and they are still there."""
    has_pending_edit: bool = False
    """Whether the commit may be an edit that the engine will import before it handles the signal."""
    has_applicable_suggestions: bool = False
    """For a rejection: whether it consists only of suggestions that apply cleanly to the outputs under review."""
    writers_by_path: Mapping[str, Task] = {}
    """For a rejection of the delivery: the task that wrote each file that has a comment."""
    last_writers: Sequence[Task] = ()
    """For a rejection of the delivery: the tasks of the last stage that wrote delivered files."""
    refusal_reason: str = ""
    """Why the signal must be refused, such as a revised spec that fails to load. Empty if there is no such reason."""


class Observation(Struct, frozen=True):
    """A snapshot of the state outside the ledger."""

    now: datetime
    clock_reading: ClockReading | None
    """A second clock's reading, which is not later than the true time."""
    signals: Sequence[ResolvedSignal]
    edited_reviews: Sequence[GateReview]
    """The open reviews whose branch has commits that are not recorded in the ledger."""
    has_main_branch_edits: bool
    """Whether the run's main branch has commits that are not recorded in the ledger."""
    active_attempt_ids: Container[str]
    """The ids of the tasks and agent reviews that this engine is executing."""


class SchedulerCapacity(Struct, frozen=True):
    """The limits on the work that this engine can start."""

    now: datetime
    is_accepting_work: bool
    stalled_ids: Container[str]
    """The stages and gates that cannot start on this engine, for example because an API key is missing."""
    max_open_gate_count: int | None
    is_stage_delegated: Callable[[Stage], bool] | None = None
    """Returns True for a stage whose ready tasks are left for other jobs to execute."""


class ClearDirtyTasks(Struct):
    """Empty the queue of dirty tasks, which the rules are about to examine."""


class ClearDirtyGate(Struct):
    """Remove `gate` from the queue of dirty gates, because the rules have handled it."""

    gate: str


class EvaluateTask(Struct):
    """Evaluate the `when` condition of `task`, then expand its `foreach` list or compute its fingerprint."""

    task: Task


class EvaluateLoopCondition(Struct):
    """Evaluate the `until` condition of the loop of `task` against its outputs."""

    task: Task


class EvaluateGateCondition(Struct):
    """Evaluate the `when` condition of the gate of `task`, which determines whether a review is required."""

    task: Task


class StartTask(Struct):
    """Start an attempt at `task` in round `round`."""

    task: Task
    round: int


class UpdateGateBranch(Struct):
    """Commit the current outputs of `tasks` to the branch of `gate`, opening a review if none is open."""

    gate: str
    tasks: list[Task]


class ResolveApprovers(Struct):
    """Look up the teams and code owners of `reviews` and of the commits that `signals` approve, and record changes."""

    reviews: Sequence[GateReview]
    signals: Sequence[ResolvedSignal] = ()


class StartAgentReview(Struct):
    """Start the approving agent's review of `tasks`, which are waiting at `gate`."""

    gate: str
    tasks: list[Task]


class ImportGateEdits(Struct):
    """Merge the external commits on the branch of `review` into the outputs of its tasks."""

    review: GateReview


class ImportMainBranchEdits(Struct):
    """Adopt or revert the changes that external commits made to the run's main branch."""


class MergeGateBranch(Struct):
    """Merge the branch of `review`, which was approved by a command or a timeout instead of a merge."""

    review: GateReview


class UpdateRunBase(Struct):
    """Move the run to the base in the plan of `signal` or, for an `update`, to the tip of its base branch.

    If that is refused, `signal` is recorded as ignored.
    """

    signal: Signal
    rerun_task_ids: Container[str] = ()
    """The tasks that `signal` asks to run again, whose conflicts therefore never prevent the update."""


class RecordDeliveryOutcome(Struct):
    """Record that the delivery's pull request was merged, closed or reopened, as `signal` reports."""

    signal: Signal


class DeliverResult(Struct):
    """Deliver the result of a run whose tasks have all ended without a failure."""


type Effect = (
    ClearDirtyTasks
    | ClearDirtyGate
    | EvaluateTask
    | EvaluateLoopCondition
    | EvaluateGateCondition
    | StartTask
    | UpdateGateBranch
    | ResolveApprovers
    | StartAgentReview
    | ImportGateEdits
    | ImportMainBranchEdits
    | MergeGateBranch
    | UpdateRunBase
    | RecordDeliveryOutcome
    | DeliverResult
)
type EventOrEffect = AnyEvent | Effect
