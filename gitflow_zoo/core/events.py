"""The events that a ledger records. Their tags, serialized field names and defaults are the ledger format."""

from datetime import UTC, datetime
from typing import Any, Literal

from msgspec import Struct, field

from gitflow_zoo.core.delivery import DeliveredContent, Delivery
from gitflow_zoo.core.experiments import Fixtures, ForkSource
from gitflow_zoo.core.posts import PostRecord
from gitflow_zoo.core.reuse import ApprovalCitation, CacheKey, PreviousRun
from gitflow_zoo.core.signals import RunPlan
from gitflow_zoo.core.supersession import SupersedingPush
from gitflow_zoo.core.trigger_event import PullRequestContext, TriggerEvent
from gitflow_zoo.core.values import (
    AnsweredQuestion,
    ArtifactMap,
    ForeachItem,
    ForgeName,
    Note,
    NoteAnswer,
    Question,
    TreeEntry,
    Usage,
)
from gitflow_zoo.spec.model import SandboxLevel
from gitflow_zoo.spec.record import Record

LEDGER_FORMAT_VERSION = 2
"""The ledger format that this version writes. It reads this format and every earlier one.

Raise it when a released zoo could not read or would misread a new batch: for a new event type, a new `Literal` value
or a new field. That zoo then asks for an upgrade instead of reporting a corrupt ledger. A format may only add to its
predecessor, so that one decoder reads all of them.
"""


class Event(Struct, kw_only=True, omit_defaults=True, tag_field="type"):
    """Base class of all events. `seq` and `time` are assigned when the event is recorded."""

    seq: int = 0
    time: datetime = datetime.fromtimestamp(0, UTC)


class ActorEvent(Event, kw_only=True):
    """Base class of the events that a person or an approving agent can cause."""

    by: str = ""
    """The actor. Empty if the engine caused the event."""
    signal: str | None = None
    """The id of the signal that the event consumes."""
    text: str = ""


class Lease(Record, frozen=True, kw_only=True):
    """An engine's ownership of a task or an agent review. After `expires_at`, other engines may presume it dead."""

    owner: str = field(name="holder")
    expires_at: datetime = field(name="until")
    shard: str = ""
    """The matrix job that the task was assigned to."""


class ClockReading(Record, frozen=True, kw_only=True):
    """A reading of a clock that is independent of the engine's wall clock: `server_time`, or else the uptime."""

    server_time: datetime | None = None
    """The time of a hosted forge."""
    boot_id: str = ""
    """Uptimes are comparable only if their boot ids are equal."""
    uptime_seconds: float = 0.0


class RunStarted(ActorEvent, tag="run_started", kw_only=True):
    """The run was created with `plan`. This is the first event of every ledger."""

    run: str
    forge: ForgeName
    is_hook_driven: bool = field(default=False, name="served")
    """Whether the run was started for a shared repository, whose hook runs the engine."""
    base_branch: str | None = None
    trigger: Literal["manual", "schedule", "issue", "event"] = "manual"
    event: TriggerEvent | None = None
    pull: PullRequestContext | None = None
    issue: dict[str, Any] | None = None
    """The `number`, `title`, `body`, `author` and `url` of the triggering issue when the run started."""
    plan: RunPlan
    ignores_cache: bool = False
    """Whether the run takes no results from the cache. It still stores its own."""
    forked_from: ForkSource | None = None
    fixtures: Fixtures | None = None

    @property
    def is_experiment(self) -> bool:
        """Whether the run is a fork or uses fixtures. Other runs and statistics must ignore its results."""
        return self.forked_from is not None or self.fixtures is not None

    @property
    def is_fork_of_hosted_run(self) -> bool:
        return self.forked_from is not None and self.forked_from.is_hosted


class RunRevised(ActorEvent, tag="run_revised", kw_only=True):
    """A `rerun` with a corrected spec, params or base replaced the run's plan with `plan`."""

    plan: RunPlan


class RebasedTask(Record, frozen=True, kw_only=True):
    """The versions of one task's outputs after a base update. Each replaces the `Task` field of the same name."""

    outcome: Literal["clean", "resolved", "conflicted"] = "clean"
    """`resolved` if a person's merge supplied the conflicting files, and `conflicted` if the task must redo them."""
    outputs: ArtifactMap = {}
    accepted_outputs: ArtifactMap = {}
    generated_outputs: ArtifactMap = {}
    partial_outputs: ArtifactMap = {}
    partial_conflict_paths: tuple[str, ...] = ()
    """The files whose conflicting changes were removed from `partial_outputs`."""
    fingerprints: dict[str, str] = {}
    """Maps the fingerprint on the old base to the one on the new base, if they differ."""
    inputs: ArtifactMap = {}
    """The inputs of the new fingerprint."""
    notes: tuple[Note, ...] = ()
    """Both sides of each conflict in a file that this task wrote."""


class SupersessionRequested(ActorEvent, tag="supersession_requested", kw_only=True):
    """`push` supersedes the run's event, and any earlier request. The next sync moves the run to it."""

    push: SupersedingPush


class Supersession(Record, frozen=True, kw_only=True):
    """What a base update for `push` does beyond the merge. Every task is evaluated again afterwards."""

    push: SupersedingPush
    outdated_tasks: tuple[str, ...] = ()
    """The ids of the tasks that must not keep their results, unless those are final."""
    notes: dict[str, Note] = {}
    """By task id, the note that describes the push."""


class BaseUpdated(ActorEvent, tag="base_updated", kw_only=True):
    """The run moved to the commit `base`, and its work was merged with the base's changes.

    If `base` is unchanged, the work was merged with people's conflicting commits on the result branch instead.
    """

    base: str
    ancestor_tree: TreeEntry
    """The common ancestor in the three-way merges: the old base, plus any delivery that `base` has merged."""
    main_head: str
    tasks: dict[str, RebasedTask] = {}
    """The tasks whose outputs or inputs changed, by id."""
    input_overrides: ArtifactMap = {}
    delivered_content: DeliveredContent | None = None
    """If set, it replaces the delivery's `content`, because the tasks have taken files from the result branch."""
    supersession: Supersession | None = None
    clock_reading: ClockReading | None = None


class DeliveryUpdated(ActorEvent, tag="delivery_updated", kw_only=True):
    """The result branch, the base branch or the delivery's pull request changed the run's delivery to `delivery`."""

    delivery: Delivery


class DeliveryRejected(ActorEvent, tag="delivery_rejected", kw_only=True):
    """A reviewer requested changes to the delivery. The `ReworkRequested` events that follow route the notes."""

    comments: tuple[Note, ...] = ()


class RunContinued(ActorEvent, tag="continued", kw_only=True):
    """A `continue` command released the paused `stage` or `tasks`, set the run's budget to `budget` USD, or both."""

    stage: str | None = None
    tasks: tuple[str, ...] = ()
    budget: float | None = None


class RunCancelled(ActorEvent, tag="cancelled", kw_only=True):
    """The run was cancelled, which cancels its unfinished tasks and closes its open reviews."""


class RunEnded(Event, tag="run_ended", kw_only=True):
    """Every task has ended. `status` is "failed" if a task was denied, or failed without `allow_failure`."""

    status: Literal["completed", "failed"]


class SyncFailed(Event, tag="sync_failed", kw_only=True):
    """A sync stopped with the error `reason`, or got past it if that is empty. `job_url` links the job's log."""

    reason: str = ""
    job_url: str = ""


class SignalIgnored(ActorEvent, tag="noted", kw_only=True):
    """A signal was consumed without effect. `reason` explains why, unless the signal only requested a sync."""

    kind: str
    reason: str = ""
    branch: str | None = None


class TaskStalled(Event, tag="stalled", kw_only=True):
    """An engine lacks a prerequisite of a stage or an approving agent. The work stays ready for another engine."""

    task: str
    """The stage name or, for an approving agent, the gate id."""
    reason: str


class StageExpanded(Event, tag="expanded", kw_only=True):
    """The `foreach` list of the stage `task` was evaluated. Each of `items` becomes a task."""

    task: str
    items: tuple[ForeachItem, ...] = ()
    non_list_digests: dict[str, str] = field(default={}, name="rest")
    """For each artifact that the list was read from, a digest of its content excluding the list."""
    removed_paths: dict[str, str] = {}
    """The base's files that earlier runs wrote for items that have left the list, each with its artifact's name."""


class TaskBecameReady(Event, tag="task_ready", kw_only=True):
    """The task's dependencies have ended and it has no reusable result, so it can be started."""

    task: str
    fingerprint: str
    inputs: ArtifactMap = {}
    """The input versions. An input with very many paths is recorded as a single tree under the path `*`."""


class TaskResultReused(Event, tag="task_kept", kw_only=True):
    """The task keeps its last result: its fingerprint is unchanged or, if `outdated`, it must not run again."""

    task: str
    outdated: bool = False


class ResultImported(Event, tag="result_imported", kw_only=True):
    """The task, which has just become ready and has never started, takes `outputs` from the run `source_run`."""

    task: str
    source_run: str
    is_draft: bool = False
    """Whether the task must run and only starts from `outputs`. Otherwise they are its result."""
    outputs: ArtifactMap = {}
    generated_outputs: ArtifactMap = {}
    """`outputs` without people's edits, if there are any."""
    approval: ApprovalCitation | None = None
    approved_outputs: ArtifactMap = {}
    """What `approval` covers, if that is not `outputs`. The task's reviewers see the difference from it."""
    source_inputs: ArtifactMap = {}
    """For a draft, the inputs that it was made from."""
    summary: str = ""
    notes: tuple[Note, ...] = ()
    """The notes that `outputs` have answered."""
    answered_questions: tuple[AnsweredQuestion, ...] = ()
    conflicts: tuple[Note, ...] = ()
    """Both sides of each conflict with the base. An agent or a person must resolve them, or else a reviewer."""
    cache_key: CacheKey | None = None

    @property
    def is_approved(self) -> bool:
        """Whether the task is done without a review."""
        return self.approval is not None and not (self.is_draft or self.approved_outputs)


class CacheUpdated(Event, tag="cache_updated", kw_only=True):
    """The cache of the run's spec reflects the events up to here."""


class PreviousRunResolved(Event, tag="previous_run_resolved", kw_only=True):
    """`previous_run` is `previous` for the rest of the run."""

    previous: PreviousRun | None = None


class TaskSkipped(Event, tag="task_skipped", kw_only=True):
    """The task was skipped because of `reason`."""

    task: str
    reason: str
    blocked: bool = False
    """Whether the cause is an upstream failure or denial."""


class TaskStarted(Event, tag="task_started", kw_only=True):
    """An attempt at the task started in round `round`."""

    task: str
    round: int
    lease: Lease | None = field(default=None, name="claim")
    sandbox: SandboxLevel | None = None
    """The level of its programs. None if it has no worker, or if the start was recorded for another job."""
    server_sandboxes: dict[str, SandboxLevel] = {}
    """The level of each of its MCP servers."""
    cache_key: CacheKey | None = None


class UsageRecorded(Event, tag="spent", kw_only=True):
    """Model calls for round `round` of the task consumed `usage`, which counts against the run's budget."""

    task: str
    round: int
    usage: Usage
    model: str = ""


class TranscriptStored(Event, tag="transcript_stored", kw_only=True):
    """The commit `commit` holds the transcript of an attempt at the task, or of its approving agent.

    It is on a transcript branch and not attached to the ledger, so that fetching a run does not fetch it.
    """

    task: str
    round: int
    commit: str


class DraftSaved(Event, tag="draft_saved", kw_only=True):
    """An agent's attempt wrote `draft` and ends without a result. The task's next attempt starts from it."""

    task: str
    draft: ArtifactMap
    omitted_paths: tuple[str, ...] = ()
    """The files whose changes were not allowed, or conflict with a new base."""


class TaskFinished(Event, tag="task_finished", kw_only=True):
    """An attempt produced `outputs`. The task's loop and gate have not been evaluated yet."""

    task: str
    round: int
    outputs: ArtifactMap = {}
    summary: str = ""
    answers: tuple[NoteAnswer, ...] = ()
    dropped: tuple[str, ...] = ()
    """The paths that the task wrote but that are not outputs."""
    loop_failure_output: str | None = field(default=None, name="unmet")
    """The output of a loop's command if it exited with a non-zero status."""
    base: str | None = None
    """The base that `outputs` are relative to, if that is not the run's first."""
    is_edit: bool = False
    """Whether `outputs` are the previous draft with at most reviewers' suggestions applied."""
    generated_outputs: ArtifactMap = {}
    """What the attempt wrote, if people's edits were then merged into `outputs`."""
    edit_conflicts: tuple[Note, ...] = ()
    """The edits that could not be merged."""
    posts: tuple[PostRecord, ...] = ()


class TaskFailed(ActorEvent, tag="task_failed", kw_only=True):
    """The task failed or, if `retry_at` is set, one attempt failed and is retried from that time."""

    task: str
    reason: str
    captured_output: str = field(default="", name="printed")
    retry_at: datetime | None = None


class TaskInterrupted(ActorEvent, tag="task_interrupted", kw_only=True):
    """An attempt stopped without a result. The task is ready again in the same round."""

    task: str
    reason: str
    draft: ArtifactMap = {}
    """Format 1 recorded partial outputs here. Later formats use `DraftSaved`."""


class TaskPaused(Event, tag="task_paused", kw_only=True):
    """An attempt stopped until a person answers `question` or, if there is none, continues the run."""

    task: str
    reason: str
    question: Question | None = None


class QuestionAnswered(ActorEvent, tag="question_answered", kw_only=True):
    """`text` answers the question of the paused task, which is ready again in the same round."""

    task: str


class TaskMarkedInDoubt(Event, tag="task_in_doubt", kw_only=True):
    """An attempt at a non-idempotent task stopped with an unknown outcome, which a person must resolve."""

    task: str
    reason: str


class TaskResolved(ActorEvent, tag="task_resolved", kw_only=True):
    """A person confirmed that an in-doubt task completed."""

    task: str


class LoopEnded(Event, tag="loop_ended", kw_only=True):
    """The task's loop met its condition or, with `on_max: continue`, reached its iteration limit."""

    task: str
    is_condition_met: bool = field(default=True, name="met")


class TaskSubmitted(Event, tag="task_submitted", kw_only=True):
    """The task started waiting at its gate, for a review or, in a human stage, for a person's submission."""

    task: str


class TaskAccepted(Event, tag="task_accepted", kw_only=True):
    """The task is done without a review. For a `foreach` stage, all of its items have reached a terminal status."""

    task: str


class ReworkRequested(ActorEvent, tag="sent_back", kw_only=True):
    """`tasks` must run again with `notes` as feedback, which invalidates their dependents."""

    tasks: tuple[str, ...]
    cause: Literal["rejection", "loop", "rerun", "edit", "base_update", "conflict"]
    notes: tuple[Note, ...] = ()
    origin: tuple[str, ...] = ()
    """The ids of the tasks whose gate or loop requested the rework."""
    is_deferred: bool = field(default=False, name="held")
    """If True, the notes are stored for a later `rerun` and no task runs again."""


class Submission(Record, frozen=True, kw_only=True):
    """The version of one task's outputs that is proposed at a gate."""

    round: int
    fingerprint: str
    outputs: ArtifactMap = {}


class GateProposed(Event, tag="proposed", kw_only=True):
    """The engine committed `head` to the gate's branch, which opens a review or updates the open one."""

    gate: str
    branch: str
    head: str
    submissions: dict[str, Submission] = field(name="offers")
    """The new and changed submissions, by task id."""
    withdrawn: tuple[str, ...] = ()
    """The ids of the tasks that were removed from the review."""
    previous: str | None = None
    """The previous head, if the review was already open."""
    inputs_commit: str | None = field(default=None, name="inputs_at")
    """A commit that contains the tasks' inputs at their paths."""
    round: int = 0
    """The gate's own round counter, which also increases when the rework after a rejection changes nothing."""
    clock_reading: ClockReading | None = None

    @property
    def display_round(self) -> int:
        """The round number that is shown to users."""
        return max([self.round, *(submission.round for submission in self.submissions.values())])


class GateEdited(ActorEvent, tag="gate_edited", kw_only=True):
    """External commits on the gate's branch, up to `head`, were imported."""

    gate: str
    head: str
    outputs: dict[str, ArtifactMap] = {}
    """The new outputs of each task that the edit changed, by task id."""
    problems: tuple[str, ...] = ()
    """The validation errors of the outputs after the edit."""
    has_uncommitted_merge: bool = field(default=False, name="blended")
    """Whether `outputs` merge the edit with newer work, so that no commit contains them yet."""
    edit_conflicts: dict[str, tuple[Note, ...]] = {}
    """By task id, the edits that could not be merged into the newer work of a command."""
    clock_reading: ClockReading | None = None


class GateClosed(ActorEvent, tag="gate_closed", kw_only=True):
    """The gate's review ended without a decision. Tasks that are still waiting get a new review on a new branch."""

    gate: str
    reason: str


class AgentReviewStarted(Event, tag="judge_started", kw_only=True):
    """An approving agent started to review the tasks that are waiting at the gate."""

    gate: str
    lease: Lease = field(name="claim")
    sandbox: SandboxLevel | None = None
    server_sandboxes: dict[str, SandboxLevel] = {}


class AgentReviewStopped(Event, tag="judge_stopped", kw_only=True):
    """An approving agent stopped without a decision. If `reason` is set, it cannot decide and a person must."""

    gate: str
    reason: str = ""


class VoteCast(ActorEvent, tag="voted", kw_only=True):
    """A reviewer voted to approve the commit `head`."""

    gate: str
    content: str
    """The digest of the outputs and fingerprints that the vote applies to."""
    head: str
    requests_release: bool = field(default=False, name="decisive")
    """Whether the voter asks for the gate to be released as soon as the quorum is met."""


class VoteWithdrawn(ActorEvent, tag="vote_withdrawn", kw_only=True):
    """The vote of `by` at the gate was withdrawn."""

    gate: str


class GateApproved(ActorEvent, tag="approved", kw_only=True):
    """The gate was approved. `outputs` and `inputs` record the approved versions, by task id."""

    gate: str
    method: Literal["merge", "command", "agent", "timeout"] = field(name="how")
    votes: dict[str, str] = {}
    """The signal id of each vote, by voter."""
    branch: str | None = None
    head: str | None = None
    outputs: dict[str, ArtifactMap]
    inputs: dict[str, ArtifactMap]
    is_human_submission: bool = field(default=False, name="hand_in")
    """Whether a person submitted the work of a human stage, which does not count as a review."""


class GateRejected(ActorEvent, tag="rejected", kw_only=True):
    """A reviewer requested changes to `tasks`. The `ReworkRequested` events that follow route the notes."""

    gate: str
    tasks: tuple[str, ...]
    branch: str | None = None
    comments: tuple[Note, ...] = ()
    is_deferred: bool = field(default=False, name="held")
    """Whether `max_rounds` is reached, so that the notes are stored and no task runs again."""


class GateDenied(ActorEvent, tag="denied", kw_only=True):
    """A reviewer or a timeout denied `tasks`, which fail or, with `on_deny: skip`, are skipped."""

    gate: str
    tasks: tuple[str, ...]
    branch: str | None = None
    reason: str


class GateEscalated(Event, tag="escalated", kw_only=True):
    """The review timed out and was escalated to `role`, whose members may now also decide."""

    gate: str
    role: str


class GateTimerAdjusted(Event, tag="timer_adjusted", kw_only=True):
    """A wall clock was wrong, so the timeout of the gate's automatic approval now counts from `started_at`."""

    gate: str
    started_at: datetime
    clock_reading: ClockReading | None = None
    """The reading at `started_at`."""


class TeamResolved(Event, tag="team_resolved", kw_only=True):
    """The forge reported the `members` of `team`. If `error` is set, they could not be read, and it has none."""

    team: str
    members: tuple[str, ...] = ()
    error: str = ""


class OwnedFiles(Record, frozen=True, kw_only=True):
    """The files under review that have the same code owners."""

    owners: tuple[str, ...] = ()
    """Names as in `Role.members`. Empty if the files have no owner."""
    paths: tuple[str, ...]
    """The first of the `path_count` paths."""
    path_count: int
    edit_digest: str = ""
    """Identifies the changes to those files that are not outputs, which the `content` of a vote omits."""


class CodeOwnersResolved(Event, tag="code_owners_resolved", kw_only=True):
    """The files under review in the gate's commit `head` have these owners. If `error` is set, they are unknown."""

    gate: str
    head: str
    source: TreeEntry = ""
    """The default branch's CODEOWNERS file."""
    groups: tuple[OwnedFiles, ...] = ()
    error: str = ""


class ManualEditAdopted(ActorEvent, tag="adopted", kw_only=True):
    """A manual edit on the run's main branch became the outputs of `task` or, if that is None, a run input."""

    task: str | None = None
    outputs: ArtifactMap
    commit: str


class ManualEditReverted(ActorEvent, tag="restored", kw_only=True):
    """The changes that `commit` made to `paths` on the run's main branch are reverted."""

    paths: tuple[str, ...]
    reason: str
    commit: str


class BranchPublished(Event, tag="published", kw_only=True):
    """The run's main or result branch advanced to `head`."""

    branch: str
    head: str


class ForgeItemLinked(Event, tag="linked", kw_only=True):
    """The forge has a pull request for `branch` or, if `branch` is None, a tracking issue for the run."""

    branch: str | None = None
    number: int
    url: str
    author: str = ""
    clock_reading: ClockReading | None = None


ApproverEvent = TeamResolved | CodeOwnersResolved

TimerEvent = GateProposed | GateEdited | BaseUpdated | ForgeItemLinked
"""The events that can start a review's timer. They get a `clock_reading` if the workflow has an automatic approval."""

AnyEvent = (
    (
        RunStarted
        | RunRevised
        | RunContinued
        | RunCancelled
        | RunEnded
        | SignalIgnored
        | StageExpanded
        | UsageRecorded
        | BranchPublished
        | ForgeItemLinked
    )
    | (
        TaskBecameReady
        | TaskResultReused
        | TaskSkipped
        | TaskStarted
        | TaskFinished
        | TaskFailed
        | TaskInterrupted
        | TaskMarkedInDoubt
    )
    | (
        TaskResolved
        | LoopEnded
        | TaskSubmitted
        | TaskAccepted
        | ReworkRequested
        | ManualEditAdopted
        | ManualEditReverted
        | TaskStalled
    )
    | (GateProposed | GateEdited | GateClosed | AgentReviewStarted | AgentReviewStopped | VoteCast | VoteWithdrawn)
    | (GateApproved | GateRejected | GateDenied | GateEscalated | GateTimerAdjusted | ApproverEvent)
    | (BaseUpdated | SupersessionRequested | DeliveryUpdated | DeliveryRejected)
    | (ResultImported | CacheUpdated | PreviousRunResolved)
    | (TranscriptStored | DraftSaved | TaskPaused | QuestionAnswered | SyncFailed)
)
