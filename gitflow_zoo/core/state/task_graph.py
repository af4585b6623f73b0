"""A run's tasks, with the counters and queues that make the cost of a step proportional to what it changes."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Literal

from msgspec import Struct

from gitflow_zoo.core.branch_names import format_task_id
from gitflow_zoo.core.events import GateApproved, Lease, ResultImported, TaskPaused, TranscriptStored
from gitflow_zoo.core.posts import PostRecord
from gitflow_zoo.core.reuse import ApprovalCitation, CacheKey
from gitflow_zoo.core.values import AnsweredQuestion, ArtifactMap, ForeachItem, Note, NoteAnswer, Question, Usage
from gitflow_zoo.spec.model import Workflow

type TaskStatus = Literal["pending", "running", "waiting", "done", "failed", "skipped", "cancelled", "in_doubt"]
type TaskPhase = Literal[
    "",
    "due",  # pending: ready to start
    "paused",  # pending: a person must answer its question, or continue the run
    "working",  # running: executing in a worker
    "produced",  # running: it has outputs, and its loop and gate have not been evaluated yet
    "expanded",  # running: a `foreach` stage with items that have not reached a terminal status
]

TERMINAL_TASK_STATUSES = frozenset({"done", "failed", "skipped", "cancelled"})
IN_PROGRESS_TASK_STATUSES: tuple[TaskStatus, ...] = ("pending", "running", "in_doubt")
NON_TERMINAL_TASK_STATUSES: tuple[TaskStatus, ...] = (*IN_PROGRESS_TASK_STATUSES, "waiting")


class Task(Struct, kw_only=True, eq=False):
    """The state of one stage, or of one item of a `foreach` stage. Also see `TaskGraph.groups`."""

    id: str
    stage: str
    item: ForeachItem | None = None
    group_id: str = ""
    """The id of the group that the item belongs to, or that the task represents. It is also the id of their gate."""
    status: TaskStatus = "pending"
    phase: TaskPhase = ""
    reason: str | None = None
    is_blocked: bool = False
    """Whether the task failed without `allow_failure`, or is downstream of such a failure or of a denial."""

    round: int = 0
    """0 until the task first starts."""
    failed_attempt_count: int = 0
    """The number of failed attempts in the current round."""
    retry_at: datetime | None = None
    is_resumable: bool = False
    """Whether the next attempt continues the current round."""
    lease: Lease | None = None
    requires_rerun: bool = False
    """Whether rework was requested, so that the task must run even if its fingerprint is unchanged."""
    is_stale: bool = False
    """Whether the task was invalidated while it was executing or in doubt."""

    fingerprint: str = ""
    inputs: ArtifactMap = {}
    result: Literal["outputs", "failed", "denied"] | None = None
    """The outcome of the last round. It is valid while `fingerprint` equals `result_fingerprint`."""
    result_fingerprint: str = ""
    is_outdated: bool = False
    """Whether the result was kept although the inputs changed, because the task must not run again."""
    failure_reason: str = ""
    captured_output: str = ""
    outputs: ArtifactMap = {}
    """The latest draft, including manual edits."""
    generated_outputs: ArtifactMap = {}
    """The latest draft without the edits that people have made since a worker last started from them."""
    is_edited: bool = False
    """Whether people have edited any of its drafts in this run."""
    draft_fingerprint: str = ""
    """The fingerprint from which `outputs` were produced."""
    edit_conflicts: tuple[Note, ...] = ()
    """People's edits that could not be merged into the latest draft."""
    attempt_base: str = ""
    """The run's base when the latest attempt started."""
    partial_outputs: ArtifactMap = {}
    """What an agent has written in attempts that ended without a result, since the latest draft."""
    partial_fingerprint: str = ""
    """The latest fingerprint whose inputs include the versions that `partial_outputs` revise."""
    omitted_draft_paths: tuple[str, ...] = ()
    """The files whose changes `partial_outputs` lack, because they were not allowed or conflicted with a new base."""
    is_attempt_superseded: bool = False
    """Whether people have changed the draft since the latest attempt started, so that its files lack their changes."""
    pause: TaskPaused | None = None
    """Why the current round is paused. It applies only while `is_resumable` is True."""
    answered_questions: tuple[AnsweredQuestion, ...] = ()
    transcripts: tuple[TranscriptStored, ...] = ()
    accepted_outputs: ArtifactMap = {}
    summary: str = ""
    initial_summary: str = ""
    """The summary of the last round that answered no notes. It describes the work, and later ones the revisions."""
    dropped_paths: tuple[str, ...] = ()
    posts: tuple[PostRecord, ...] = ()
    usage: Usage = Usage()

    notes: list[Note] = []
    shown_note_count: int = 0
    """The number of notes that were passed to the current round."""
    answered_note_count: int = 0
    """The number of leading `notes` that have been answered. The others are open."""
    answers: tuple[NoteAnswer, ...] = ()

    has_pending_loop_check: bool = False
    """Whether the loop condition has yet to be evaluated for `outputs`."""
    loop_iteration_count: int = 0
    is_loop_rework: bool = False
    """Whether a loop requested the next round, so that no reviewer has seen the latest draft."""
    loop_failure_output: str | None = None
    """The output of the loop's command, if it failed."""

    template_files: ArtifactMap | None = None
    """For a human stage, the files that the person starts from. None once the work is submitted."""
    is_approved: bool = False
    approval: GateApproved | None = None
    """The latest approval in this run. It applies only while `is_approved` is True."""
    approval_citation: ApprovalCitation | None = None
    """The latest approval in any run."""
    requires_review: bool = False
    """Whether the task must return to its gate regardless of the gate's `when` condition."""
    rejection_count: int = 0
    """The number of rejected drafts, which counts towards `max_rounds`."""
    human_review_reason: str | None = None
    """Why automatic review has stopped and the draft is waiting for a person."""

    cache_key: CacheKey | None = None
    """The key of the latest attempt or imported result."""
    imported: ResultImported | None = None
    reused_from: str | None = None
    """The run that produced the result, if the task has not run since it was imported."""

    has_current_items: bool = False
    """For a `foreach` parent: whether its items match its current list."""
    non_list_digests: dict[str, str] = {}
    """For each artifact that the `foreach` list was read from, a digest of its content excluding the list."""

    @property
    def next_round(self) -> int:
        """The round of the next attempt."""
        return self.round if self.is_resumable else self.round + 1

    @property
    def has_allowed_failure(self) -> bool:
        return self.status == "failed" and not self.is_blocked

    @property
    def counts_as_skipped(self) -> bool:
        return self.status == "skipped" or self.has_allowed_failure

    @property
    def has_partial_draft(self) -> bool:
        """Whether `partial_outputs` are the task's newest files."""
        return bool(self.partial_outputs) and self.status not in ("done", "waiting", "skipped")

    @property
    def has_denied_draft(self) -> bool:
        """Whether the task has ended because a reviewer denied its `outputs`."""
        is_denied = self.result == "denied" and self.status in ("failed", "skipped")
        return is_denied and bool(self.outputs) and self.template_files is None

    @property
    def open_question(self) -> Question | None:
        return self.pause.question if self.pause and self.phase == "paused" else None


class TaskGraph:
    """The tasks of a run and the dependencies between them.

    Change a task's status only through `set_status`, which keeps the counters and queues consistent.
    """

    def __init__(self, workflow: Workflow, previous_tasks: Iterable[Task] = ()) -> None:
        self.stages = workflow.stages
        self.stage_indexes = {name: index for index, name in enumerate(self.stages)}
        self.dependent_stages: dict[str, list[str]] = {name: [] for name in self.stages}
        for name, stage in self.stages.items():
            for dependency in stage.dependencies:
                self.dependent_stages[dependency].append(name)
        self.by_id: dict[str, Task] = {}
        self.items_by_stage: dict[str, dict[str, Task]] = defaultdict(dict)
        self.groups: dict[str, Task] = {}
        """By id, a `foreach` parent for the items of each `group_by` value. It is outside the graph, with no status."""
        self._items_by_group: dict[str, list[Task]] = {}
        self.removed_tasks = {task.id: task for task in previous_tasks}
        """The tasks removed from the spec or their list, by id. A re-added task regains its rounds and results."""
        self.status_counts: Counter[TaskStatus] = Counter()
        self.item_status_counts: dict[str, Counter[TaskStatus]] = defaultdict(Counter)
        """By stage name, and by group id."""
        self.pending_dependency_counts = {name: len(stage.dependencies) for name, stage in self.stages.items()}
        """For each stage, the number of dependencies that it is still waiting for."""
        self.dirty_tasks: dict[str, None] = {}
        """An ordered set of the ids of tasks that may be able to change status."""
        self.ready_by_stage: dict[str, dict[str, Task]] = {}
        self.executing_tasks: dict[str, Task] = {}
        self.paused_tasks: dict[str, Task] = {}
        self.writer_stages_by_artifact: dict[str, dict[str, None]] = defaultdict(dict)
        """For each artifact, an ordered set of its ready, running, waiting or done writer stages, latest last."""
        for name in self.stages:
            self.add_task(name, None)

    def __getitem__(self, task_id: str) -> Task:
        return self.by_id[task_id]

    def get(self, task_id: str) -> Task | None:
        return self.by_id.get(task_id)

    def get_group_or_task(self, task_id: str) -> Task | None:
        """Return what a command or a gate calls `task_id`. A group with the id of a task contains only that task."""
        return self.groups.get(task_id) or self.by_id.get(task_id)

    def __iter__(self) -> Iterator[Task]:
        """Yield the tasks in workflow order, each `foreach` parent before its items."""
        for name in self.stages:
            yield self.by_id[name]
            yield from self.items_by_stage.get(name, {}).values()

    def list_with_waiting_stages_last(self) -> list[Task]:
        """Return the tasks in workflow order, except that stages with a waiting task come last.

        A draft under review is newer than the outputs that later stages produced from the previous draft.
        """
        stages_under_review = {task.stage for task in self.by_id.values() if task.status == "waiting"}
        return sorted(self, key=lambda task: task.stage in stages_under_review)

    def list_failed_tasks(self, *, are_allowed: bool) -> list[Task]:
        """Return the failed tasks that `allow_failure` covers or, if not `are_allowed`, the others."""
        tasks = self if self.status_counts["failed"] else ()
        return [task for task in tasks if task.status == "failed" and task.has_allowed_failure == are_allowed]

    def list_asking_tasks(self) -> list[Task]:
        return [task for task in self.paused_tasks.values() if task.open_question]

    def list_tasks_at_turn_limit(self) -> list[Task]:
        return [task for task in self.paused_tasks.values() if not task.open_question]

    def is_foreach_parent(self, task: Task) -> bool:
        """Return True if `task` represents a whole `foreach` stage, or a group of its items."""
        return task.item is None and self.stages[task.stage].foreach is not None

    def get_leaf_tasks(self, task: Task) -> list[Task]:
        """Return the items of `task` if it is a `foreach` parent, and `[task]` otherwise."""
        if not self.is_foreach_parent(task):
            return [task]
        return list(self._items_by_group[task.id] if task.group_id else self.items_by_stage[task.id].values())

    def regroup_items(self, stage_name: str) -> None:
        """Replace the groups of the stage with those that its items name."""
        for group_id in [group.id for group in self.groups.values() if group.stage == stage_name]:
            del self.groups[group_id], self._items_by_group[group_id]
        for task in self.items_by_stage[stage_name].values():
            group_id = format_task_id(stage_name, task.item.group) if task.item and task.item.group else ""
            task.group_id = group_id
            if not group_id:
                continue
            if group_id not in self.groups:
                self.groups[group_id] = Task(id=group_id, stage=stage_name, group_id=group_id, has_current_items=True)
                self._items_by_group[group_id], self.item_status_counts[group_id] = [], Counter()
            self._items_by_group[group_id].append(task)
            self.item_status_counts[group_id][task.status] += 1

    def add_task(self, stage_name: str, item: ForeachItem | None) -> Task:
        """Add and return the task for `stage_name` and `item`, restoring it from `removed_tasks` if it is there."""
        task_id = stage_name if item is None else format_task_id(stage_name, item.name)
        task = self.removed_tasks.pop(task_id, None) or Task(id=task_id, stage=stage_name)
        task.item, task.has_current_items = item, False
        self.by_id[task_id] = task
        if item:
            self.items_by_stage[stage_name][item.name] = task
        if task.phase == "working":
            self.executing_tasks[task_id] = task
        if task.phase == "working" or task.status == "in_doubt":
            task.is_stale = True
        else:
            task.status, task.phase = "pending", ""
        self._adjust_status_counts(task, 1)
        self.dirty_tasks[task_id] = None
        return task

    def remove_task(self, task: Task) -> None:
        """Move `task` to `removed_tasks`, as in doubt if its side effects are unknown and as skipped otherwise."""
        if task.status != "in_doubt":
            self.set_status(task, "in_doubt" if self.is_unsafe_to_interrupt(task) else "skipped")
        self._adjust_status_counts(task, -1)
        self.removed_tasks[task.id] = self.by_id.pop(task.id)
        if task.item:
            del self.items_by_stage[task.stage][task.item.name]

    def is_unsafe_to_interrupt(self, task: Task) -> bool:
        """Return True if `task` is executing and not idempotent, so that stopping it leaves its effects unknown."""
        return task.phase == "working" and not self.stages[task.stage].idempotent

    def set_status(self, task: Task, status: TaskStatus, phase: TaskPhase = "", reason: str | None = None) -> None:
        """Set the status, phase and reason of `task`, and update the counters, the queues and `dirty_tasks`."""
        was_terminal, was_expanded = task.status in TERMINAL_TASK_STATUSES, task.phase == "expanded"
        self._adjust_status_counts(task, -1)
        self._dequeue_task(task)
        task.status, task.phase, task.reason = status, phase, reason
        self._adjust_status_counts(task, 1)
        if phase == "due":
            self.ready_by_stage.setdefault(task.stage, {})[task.id] = task
        elif phase == "working":
            self.executing_tasks[task.id] = task
        elif phase == "paused":
            self.paused_tasks[task.id] = task
        elif phase or status == "pending":
            self.dirty_tasks[task.id] = None
        if task.item is None:
            self._update_writer_stages(task)
            self._update_dependents(task, was_terminal, was_expanded)
        elif status in TERMINAL_TASK_STATUSES:
            self.dirty_tasks[task.stage] = None
            self.dirty_tasks.update((dependent.id, None) for dependent in self._get_pipelined_dependents(task))

    def invalidate_tasks(self, tasks: Iterable[Task]) -> set[str]:
        """Reset `tasks` and their transitive dependents to pending, and return the names of the affected stages.

        A task that is executing or in doubt is marked stale instead.
        """
        affected_stages = set()
        stack = list(tasks)
        while stack:
            task = stack.pop()
            if task.status == "pending" and not task.phase:
                continue
            affected_stages.add(task.stage)
            if task.phase == "working" or task.status == "in_doubt":
                task.is_stale = True
                self._update_writer_stages(task)
                continue
            task.has_current_items = False
            self.set_status(task, "pending")
            stack.extend(self.reopen_parent_and_list_dependents(task))
            # The item of a parent that ended without a list would stay pending, unless the parent is evaluated again.
            if task.item and (parent := self.by_id[task.stage]).status in TERMINAL_TASK_STATUSES:
                stack.append(parent)
        return affected_stages

    def reopen_parent_and_list_dependents(self, task: Task) -> list[Task]:
        """Return the direct dependents of `task`.

        If `task` is an item whose parent has a terminal status, also set the parent back to running and include the
        parent's non-pipelined dependents.
        """
        if task.item is None:
            return [
                *self.items_by_stage.get(task.id, {}).values(),
                *(self.by_id[name] for name in self.dependent_stages[task.id]),
            ]
        parent = self.by_id[task.stage]
        dependents = self._get_pipelined_dependents(task)
        if parent.has_current_items and parent.status in TERMINAL_TASK_STATUSES:
            self.set_status(parent, "running", "expanded")
            dependents += [
                self.by_id[name]
                for name in self.dependent_stages[parent.id]
                if not self._is_pipelined_dependency(parent.id, name)
            ]
        return dependents

    def iter_downstream_gates(self, task: Task, artifact: str | None = None) -> Iterator[Task]:
        """Yield the gate-only tasks that pass on the output `artifact` of `task`, or any output if it is None."""
        for stage_name in self.dependent_stages[task.stage]:
            stage = self.stages[stage_name]
            outputs = (output for output in stage.outputs if artifact in (None, output))
            if stage.kind == "gate" and any(task.stage in stage.sources.get(output, ()) for output in outputs):
                matching_item = None
                if task.item and task.stage in stage.pipelined_dependencies:
                    matching_item = self.items_by_stage[stage_name].get(task.item.name)
                yield matching_item or self.by_id[stage_name]

    def get_ancestor_stages(self, stage_name: str) -> set[str]:
        """Return `stage_name` and the names of its transitive dependencies."""
        ancestors, stack = {stage_name}, [stage_name]
        while stack:
            unvisited = set(self.stages[stack.pop()].dependencies) - ancestors
            ancestors |= unvisited
            stack.extend(unvisited)
        return ancestors

    def _is_pipelined_dependency(self, dependency: str, dependent: str) -> bool:
        return dependency in self.stages[dependent].pipelined_dependencies

    def _get_pipelined_dependents(self, task: Task) -> list[Task]:
        assert task.item
        matching_items = (
            self.items_by_stage[stage_name].get(task.item.name)
            for stage_name in self.dependent_stages[task.stage]
            if self._is_pipelined_dependency(task.stage, stage_name)
        )
        return [item for item in matching_items if item]

    def _adjust_status_counts(self, task: Task, delta: int) -> None:
        if task.item:
            self.item_status_counts[task.stage][task.status] += delta
        if task.group_id:
            self.item_status_counts[task.group_id][task.status] += delta
        if task.phase != "expanded":
            self.status_counts[task.status] += delta

    def _dequeue_task(self, task: Task) -> None:
        if task.phase == "working":
            del self.executing_tasks[task.id]
        elif task.phase == "paused":
            del self.paused_tasks[task.id]
        elif task.phase == "due":
            del self.ready_by_stage[task.stage][task.id]
            if not self.ready_by_stage[task.stage]:
                del self.ready_by_stage[task.stage]

    def _update_writer_stages(self, task: Task) -> None:
        is_active_writer = not task.is_stale and (bool(task.phase) or task.status in ("running", "waiting", "done"))
        for artifact in self.stages[task.stage].outputs:
            if is_active_writer:
                self.writer_stages_by_artifact[artifact][task.stage] = None
            else:
                self.writer_stages_by_artifact[artifact].pop(task.stage, None)

    def _update_dependents(self, task: Task, was_terminal: bool, was_expanded: bool) -> None:
        is_terminal, is_expanded = task.status in TERMINAL_TASK_STATUSES, task.phase == "expanded"
        if (is_terminal, is_expanded) == (was_terminal, was_expanded):
            return
        for stage_name in self.dependent_stages[task.id]:
            is_pipelined = self._is_pipelined_dependency(task.id, stage_name)
            is_satisfied = is_terminal or (is_pipelined and is_expanded)
            was_satisfied = was_terminal or (is_pipelined and was_expanded)
            self.pending_dependency_counts[stage_name] -= is_satisfied - was_satisfied
            if not self.pending_dependency_counts[stage_name]:
                self.dirty_tasks[stage_name] = None
