"""The state of a run, which the reducers derive from its events."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from gitflow_zoo.core.branch_names import get_main_branch
from gitflow_zoo.core.delivery import Delivery
from gitflow_zoo.core.events import (
    AnyEvent,
    ClockReading,
    CodeOwnersResolved,
    ForgeItemLinked,
    Lease,
    RunStarted,
    Submission,
    SyncFailed,
    TeamResolved,
    VoteCast,
)
from gitflow_zoo.core.posts import PostRecord
from gitflow_zoo.core.state.artifact_index import ArtifactIndex
from gitflow_zoo.core.state.reuse_state import ReuseState
from gitflow_zoo.core.state.supersession_state import SupersessionState
from gitflow_zoo.core.state.task_graph import IN_PROGRESS_TASK_STATUSES, Task, TaskGraph
from gitflow_zoo.core.values import ArtifactMap, TreeEntry, Usage, compute_digest, is_hosted_forge
from gitflow_zoo.spec.model import Gate, Stage, Workflow

type RunStatus = Literal["created", "running", "waiting_gate", "completed", "failed", "cancelled"]
TERMINAL_RUN_STATUSES = ("completed", "failed", "cancelled")

type UnsyncedGateChange = Literal["edited", "merged"]


class GateReview(Struct, kw_only=True, eq=False):
    """One review of a gate's tasks by people, with its own branch and pull request."""

    gate: str
    """The gate id: the id of the task or of its group or, if all items of the stage share the gate, the stage name."""
    stage: str
    branch: str
    head: str
    first_commit: str
    """The commit that opened the review."""
    oldest_current_commit: str | None = None
    """Earlier commits were produced from different inputs or contain a different set of tasks."""
    inputs_commit: str | None = None
    timer_started_at: datetime
    """When the gate's timeout started counting: usually when the current round was proposed."""
    timer_reading: ClockReading | None = None
    """For an automatic approval, the reading of a second clock at `timer_started_at`."""
    timer_start_seq: int = 0
    """The event that started the timer, or 0 if the timer has been adjusted since."""
    round: int = 1
    submissions: dict[str, Submission] = {}
    """The submissions in `head`, by task id."""
    is_human_submission: bool = False
    """Whether people are asked to do the work instead of reviewing it."""
    validation_errors: tuple[str, ...] = ()
    """The validation errors of the outputs after an edit."""
    is_rejected: bool = False
    """Whether changes were requested and the next round has not been proposed yet."""
    is_escalated: bool = False
    reopen_reason: str | None = None
    """Why the gate's previous review was closed."""
    outcome: Literal["approved", "denied", "closed"] | None = None
    reason: str = ""
    """Why the review was denied or closed."""


def compute_review_content_id(review: GateReview, outputs: Mapping[str, ArtifactMap] | None = None) -> str:
    """Return the digest that identifies what a vote approves: each task's outputs and fingerprint.

    `outputs` maps task ids to outputs, and defaults to those of the current submissions of `review`.
    """
    content = {
        task_id: (submission.outputs if outputs is None else outputs.get(task_id), submission.fingerprint)
        for task_id, submission in review.submissions.items()
    }
    return compute_digest(content)


def compute_rules_digest(workflow: Workflow, stage_name: str) -> str:
    """Return a digest of the stage's gate, and of the roles that may decide it. `--agent` does not change it."""
    gate = workflow.gates.get(workflow.stages[stage_name].gate or "") or Gate()
    roles = [replace(workflow.roles[name], agent=None) for name in (gate.approver, gate.escalate_to) if name]
    return compute_digest((gate, roles))


class BaseMove(Struct, frozen=True):
    """One change of a run's base. The fields are those of `BaseUpdated`."""

    previous_base: str
    base: str
    ancestor_tree: TreeEntry
    main_head: str


class State:
    """The state of a run after the events in `events`."""

    def __init__(self, start_event: RunStarted) -> None:
        self.start_event = start_event
        self.run = start_event.run
        self.plan = start_event.plan
        self.trigger_event, self.pull = start_event.event, start_event.pull
        """Those of the start, or of the latest push that has superseded it."""
        self.events: list[AnyEvent] = []
        self.tasks = TaskGraph(start_event.plan.workflow)
        self.artifact_index = ArtifactIndex()
        self.input_overrides: ArtifactMap = {}
        """Manual edits of the artifacts that are read from the base."""
        self.supersession = SupersessionState()
        self.reuse = ReuseState(cited_run_ids={start_event.forked_from.run} if start_event.forked_from else set())
        self.base_moves: list[BaseMove] = []
        self.outdated_checks: list[str] = []
        """The ids of the commands without outputs that must run again, because the base has moved."""
        self.has_merge_conflicts = False
        """Whether a draft has ever had conflict markers, so that outputs must be checked for them."""
        self.delivery: Delivery | None = None
        self.format_1_delivery_source: tuple[str, str] | None = None
        """The main branch's head and the base at the time of a delivery whose `content` was not recorded."""

        self.reviews_by_branch: dict[str, GateReview] = {}
        """Every review, open or ended, by branch."""
        self.gates: dict[str, GateReview] = {}
        """The open reviews, by gate id."""
        self.latest_reviews_by_gate: dict[str, GateReview] = {}
        """The latest review of each gate, open or ended."""
        self.dirty_gates: dict[str, None] = {}
        """An ordered set of the ids of gates whose branch may be out of date with their tasks."""
        self.pending_reopen_reasons: dict[str, str] = {}
        """By gate id, why the last review was closed. An entry is removed when the next review opens."""
        self.agent_review_leases: dict[str, Lease] = {}
        self.votes: dict[str, dict[str, VoteCast]] = defaultdict(dict)
        """The votes by gate id, then by case-folded voter."""
        self.teams: dict[str, TeamResolved] = {}
        """The latest lookup of each team."""
        self.code_owners: dict[tuple[str, str], CodeOwnersResolved] = {}
        """The latest lookup of code owners, by gate id and commit."""
        self.voted_commits_by_signal: dict[str | None, str] = {}
        """The commit that each vote approved, by signal id."""
        self.consumed_signal_ids: set[str] = set()
        """The ids of the signals that have been handled."""
        self.stall_reasons: dict[str, str] = {}
        """By stage name or gate id, why the last attempt to start the stage or the approving agent failed."""
        self.sync_failure: SyncFailed | None = None
        """The error that stopped a sync, until a later sync gets past it."""
        self.has_started_since_failure = False
        self.last_recovery_seq = 0
        self.is_abandoned = False
        """Whether a reader has found that the run is running without an engine. No event records that."""
        self.unsynced_gate_changes: Mapping[str, UnsyncedGateChange] = {}
        """By gate id, what a reader has found in Git that no sync has recorded."""

        self.branch_heads = {get_main_branch(self.run): start_event.plan.base}
        """The last recorded heads of the run's main and result branches."""
        self.forge_links: dict[str | None, ForgeItemLinked] = {}
        """The pull requests by branch, and the tracking issue under the key None."""
        self.posts: dict[str, tuple[str, PostRecord]] = {}
        """By key, each post of any round, after the id of the task that made it."""
        self.unpaused_stages: set[str] = set()
        """With `pace: step`, the names of the stages that may start."""
        self.has_started_any_task = False
        self.budget = start_event.plan.workflow.budget
        self.usage = Usage()
        self.terminal_status: Literal["completed", "failed", "cancelled"] | None = None

    @property
    def workflow(self) -> Workflow:
        return self.plan.workflow

    @property
    def has_hosted_forge(self) -> bool:
        return is_hosted_forge(self.start_event.forge)

    @property
    def seq(self) -> int:
        """The sequence number of the last event."""
        return len(self.events)

    @property
    def main_head(self) -> str:
        return self.branch_heads[get_main_branch(self.run)]

    @property
    def result_branch(self) -> str:
        """The branch of the delivery or, until there is one, the run's main branch."""
        return self.delivery.branch if self.delivery else get_main_branch(self.run)

    @property
    def status(self) -> RunStatus:
        """The status that users see. `created` also means paused, by `pace: step`, the budget or `max_turns`."""
        if self.terminal_status:
            return self.terminal_status
        status_counts = self.tasks.status_counts
        unstalled_stages = (name for name in self.tasks.ready_by_stage if name not in self.stall_reasons)
        if status_counts["running"] or self.agent_review_leases or any(map(self.can_start_stage, unstalled_stages)):
            return "running"
        if self.active_stalls:
            return "waiting_gate"
        if self.has_pending_agent_review and not self.is_budget_exhausted:
            return "running"
        if self.tasks.list_asking_tasks():
            return "waiting_gate"
        if (
            (self.is_blocked_by_budget or self.tasks.paused_tasks)
            and not status_counts["in_doubt"]
            and all(review.is_rejected for review in self.gates.values())
        ):
            return "created"
        if status_counts["waiting"] or status_counts["in_doubt"]:
            return "waiting_gate"
        return "created" if self.tasks.ready_by_stage else "running"

    @property
    def is_stopped(self) -> bool:
        """Whether a sync has failed, and no later one is executing tasks or has got past the error."""
        is_executing = bool(self.tasks.executing_tasks or self.agent_review_leases)
        return self.sync_failure is not None and not (self.has_started_since_failure and is_executing)

    @property
    def active_stalls(self) -> dict[str, str]:
        """The entries of `stall_reasons` that still block a ready stage or a dirty gate."""
        queues = (self.tasks.ready_by_stage, self.dirty_gates) if not self.terminal_status else ()
        return {name: reason for name, reason in self.stall_reasons.items() if any(name in queue for queue in queues)}

    @property
    def is_budget_exhausted(self) -> bool:
        return not self.has_remaining_budget(Usage())

    @property
    def is_blocked_by_budget(self) -> bool:
        """Whether the exhausted budget prevents a task or an agent review from starting."""
        return self.is_budget_exhausted and (
            self.has_pending_agent_review or any(map(self.requires_budget, self.tasks.ready_by_stage))
        )

    @property
    def has_pending_agent_review(self) -> bool:
        """Whether a gate has no task in progress and is waiting for its approving agent to start."""
        gate_tasks = (
            self.tasks.get_group_or_task(gate_id) for gate_id in self.dirty_gates if gate_id not in self.gates
        )
        for leaf_tasks in (self.tasks.get_leaf_tasks(task) for task in gate_tasks if task):
            waiting_tasks = [task for task in leaf_tasks if task.status == "waiting"]
            if (
                waiting_tasks
                and self.requires_agent_review(waiting_tasks)
                and not any(task.status in IN_PROGRESS_TASK_STATUSES for task in leaf_tasks)
            ):
                return True
        return False

    def requires_agent_review(self, tasks: list[Task]) -> bool:
        """Return True if an agent decides on `tasks`, which must be waiting at the same gate."""
        approver = self.get_gate_rules(tasks[0].stage, tasks[0].template_files is not None).approver
        if not approver or self.workflow.roles[approver].kind != "agent":
            return False
        return not any(task.human_review_reason for task in tasks)

    def has_remaining_budget(self, unrecorded_usage: Usage) -> bool:
        """Return True if another model call may start, counting `unrecorded_usage` that is not yet in the ledger."""
        tokens = self.usage.unpriced_tokens + unrecorded_usage.unpriced_tokens
        return self.get_remaining_usd(unrecorded_usage) > 0 and tokens < self.budget.tokens

    def get_remaining_usd(self, unrecorded_usage: Usage) -> float:
        return max(self.budget.usd - (self.usage.usd + unrecorded_usage.usd), 0.0)

    @property
    def free_slot_count(self) -> int:
        """How many more tasks and agent reviews the workflow's `concurrency` allows to start."""
        return self.workflow.concurrency - len(self.tasks.executing_tasks) - len(self.agent_review_leases)

    @property
    def latest_lease_expiry(self) -> datetime | None:
        leases = (*(task.lease for task in self.tasks.executing_tasks.values()), *self.agent_review_leases.values())
        return max((lease.expires_at for lease in leases if lease), default=None)

    @property
    def next_deadline(self) -> datetime | None:
        """The earliest deadline of the open reviews, or None if none has one."""
        return min(filter(None, map(self.get_review_deadline, self.gates.values())), default=None)

    def is_stage_paused(self, stage_name: str) -> bool:
        """Return True if `pace: step` makes the stage wait for a `continue` command."""
        if self.workflow.pace == "auto" or not self.has_started_any_task:
            return False
        return stage_name not in self.unpaused_stages and not self.workflow.stages[stage_name].compensates

    def can_start_stage(self, stage_name: str) -> bool:
        return not self.is_stage_paused(stage_name) and not (
            self.requires_budget(stage_name) and self.is_budget_exhausted
        )

    def requires_budget(self, stage_name: str) -> bool:
        return self.workflow.stages[stage_name].kind == "agent"

    def requires_durable_result(self, task: Task) -> bool:
        """Return True if `task` is an agent task or a non-idempotent command.

        Losing the result of such a task would cost money or leave the task in doubt.
        """
        stage = self.get_stage(task)
        return stage.kind == "agent" or (stage.kind == "command" and not stage.idempotent)

    def get_stage(self, task: Task) -> Stage:
        return self.workflow.stages[task.stage]

    def get_gate_id(self, task: Task) -> str:
        """Return the id of the gate at which `task` is, or would be, reviewed."""
        gate_name = self.get_stage(task).gate
        return task.group_id or (task.id if gate_name and self.workflow.gates[gate_name].per_item else task.stage)

    def get_gate_rules(self, stage_name: str, is_human_submission: bool = False) -> Gate:
        """Return the rules for reviewing the stage's work or, if `is_human_submission`, for submitting it."""
        stage = self.workflow.stages[stage_name]
        if is_human_submission:
            return Gate(approver=stage.role, timeout=stage.timeout)
        return self.workflow.gates[stage.gate] if stage.gate else Gate()

    def compute_rules_digest(self, stage_name: str) -> str:
        return compute_rules_digest(self.workflow, stage_name)

    def is_locked(self, task: Task) -> bool:
        """Return True if `task` is locked by its own gate or by a downstream gate-only stage on its outputs."""
        if task.is_approved and self.get_gate_rules(task.stage).lock:
            return True
        return bool(task.accepted_outputs) and any(map(self.is_locked, self.tasks.iter_downstream_gates(task)))

    def has_final_result(self, task: Task) -> bool:
        """Return True if `task` must not run again when its inputs change."""
        return self.is_locked(task) or (self.get_stage(task).once and task.result is not None)

    def has_automatic_approval(self, review: GateReview) -> bool:
        return self.get_gate_rules(review.stage, review.is_human_submission).on_timeout == "approve"

    def get_review_deadline(self, review: GateReview) -> datetime | None:
        """Return when `review` times out, or None if it has no timeout, was escalated or is awaiting rework."""
        timeout = self.get_gate_rules(review.stage, review.is_human_submission).timeout
        if timeout is None or review.is_escalated or review.is_rejected:
            return None
        return review.timer_started_at + timedelta(seconds=timeout)

    def has_all_tasks_waiting(self, review: GateReview) -> bool:
        return all((task := self.tasks.get(task_id)) and task.status == "waiting" for task_id in review.submissions)

    def is_ready_for_decision(self, review: GateReview) -> bool:
        """Return True if the branch of `review` is up to date and all of its tasks are waiting."""
        return review.gate not in self.dirty_gates and self.has_all_tasks_waiting(review)
