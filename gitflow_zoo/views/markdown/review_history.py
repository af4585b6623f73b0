"""Derive each pull request's rounds, note replies and closing event in one pass over a run's events."""

from collections import defaultdict

from msgspec import Struct

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.rules.rejection_routing import resolve_producer_tasks
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.core.state.task_graph import Task
from gitflow_zoo.core.values import ArtifactMap, Note, NoteAnswer, Usage
from gitflow_zoo.views.markdown.review_requests import ReviewRequestTracker
from gitflow_zoo.views.work_description import join_summaries

NoteKey = tuple[str | None, str, str | None, int | None]
"""The thread, text, path and line of a note, which identify it across all tasks that received it."""


def get_note_key(note: Note) -> NoteKey:
    return note.thread, note.text, note.path, note.line


class NoteReply(Struct):
    """A review note, with the answer of each task that received it."""

    note: Note
    answers_by_task: dict[str, NoteAnswer]


class ReviewRound(Struct, kw_only=True):
    """One round of a gate's review, as it is shown on the pull request."""

    event: ev.GateProposed
    number: int
    is_revision: bool
    """True if reviewers saw an earlier round."""
    base_commit: str | None
    """The commit that opened the previous round on this branch or, if this is not a revision, this round."""
    base_outputs: dict[str, ArtifactMap]
    """The outputs that `head_outputs` is compared with, by task id."""
    head_commit: str
    head_outputs: dict[str, ArtifactMap]
    """The outputs in `head_commit` by task id, including the edits made since this round opened."""
    editors: list[str]
    """The users who have edited the outputs since `base_commit`."""
    has_conflict: bool
    """True if a manual edit and the rerun changed the same lines."""
    replies: list[NoteReply]
    requested_by: list[str]
    """The reviewers whose change requests caused this round."""
    rejected_by: list[str] = []
    """The reviewers who have requested changes to this round."""
    summaries_by_task: dict[str, str]
    """The summary of each task that produced the outputs, by task id."""
    check_results: dict[str, bool]
    """For a gate-only stage, whether each command stage between the producers and the gate succeeded."""
    cumulative_usage: Usage
    """The usage of the whole run when this round opened."""


class _GateActivity(Struct):
    """The activity at a gate since its latest round opened."""

    reviewed_outputs: dict[str, ArtifactMap] = {}
    round_number: int = 0
    start_seq: int = 0
    editors: list[str] = []
    has_conflict: bool = False
    requested_by: list[str] | None = None
    replies: dict[NoteKey, NoteReply] = {}


class ReviewHistory:
    """The rounds and closing events of all gate pull requests of a run, built by replaying `state.events`."""

    def __init__(self, state: State) -> None:
        self.rounds_by_seq: dict[int, ReviewRound] = {}
        """Rounds by the `seq` of their `GateProposed` event, except those superseded by a merge of an earlier round."""
        self.latest_round_by_branch: dict[str, ReviewRound] = {}
        """The latest round of each branch or, after an approval, the approved round."""
        self.branch_by_seq: dict[int, str] = {}
        """For each gate event, and each failure of a task that a gate waits for, the gate's branch at that time."""
        self.closing_event_by_branch: dict[str, ev.AnyEvent] = {}
        """For each branch, the last event that could have ended its review."""
        self.reopen_seq_by_branch: dict[str, int] = {}
        """For each branch, the `seq` of the last signal that its finished pull request was reopened."""
        self.review_requests = ReviewRequestTracker()

        self._state = state
        self._cumulative_usage = Usage()
        self._open_branch_by_gate: dict[str, str] = {}
        self._activity_by_gate: dict[str, _GateActivity] = defaultdict(_GateActivity)
        self._round_by_commit: dict[str, ReviewRound] = {}
        self._finish_event_by_task: dict[str, ev.TaskFinished] = {}
        self._check_result_by_task: dict[str, bool] = {}
        self._waiting_gates_by_task: dict[str, set[str]] = defaultdict(set)
        """For each task with requested rework, the gates that wait for its answers."""
        self._loop_note_texts: set[str] = set()
        """The texts of notes that loops generated. No reviewer expects an answer to them."""
        for event in state.events:
            self._apply_task_event(event)
            self._apply_gate_event(event)
            self.review_requests.apply_event(event, event.seq in self.rounds_by_seq)

    def _apply_task_event(self, event: ev.AnyEvent) -> None:
        match event:
            case ev.UsageRecorded():
                self._cumulative_usage += event.usage
            case ev.ReworkRequested() if event.cause == "loop":
                self._loop_note_texts.update(note.text for note in event.notes)
            case ev.ReworkRequested():
                gates = {self._get_gate_id(task_id) for task_id in event.origin}
                for task_id in event.tasks:
                    self._waiting_gates_by_task[task_id] |= gates
                for gate in gates if event.cause == "edit" else ():
                    self._activity_by_gate[gate].has_conflict = True
            case ev.BaseUpdated():
                self._record_conflict_notes(event)
                self._rebase_reviewed_outputs(event)
            case ev.TaskFinished():
                self._finish_event_by_task[event.task] = event
                self._check_result_by_task[event.task] = event.loop_failure_output is None
                self._record_answers(event)
            case ev.LoopEnded() if not event.is_condition_met:
                self._check_result_by_task[event.task] = False
            case ev.TaskSkipped():
                self._check_result_by_task.pop(event.task, None)
            case ev.TaskFailed():
                self._check_result_by_task[event.task] = False
                gates = {self._get_gate_id(event.task), *self._waiting_gates_by_task.get(event.task, ())}
                if open_gates := sorted(gates & self._open_branch_by_gate.keys()):
                    self.branch_by_seq[event.seq] = self._open_branch_by_gate[open_gates[0]]

    def _apply_gate_event(self, event: ev.AnyEvent) -> None:
        if isinstance(event, ev.GateProposed):
            self._record_proposal(event)
        if branch := self._open_branch_by_gate.get(getattr(event, "gate", "")):
            self.branch_by_seq[event.seq] = branch
        match event:
            case ev.GateEdited() if branch:
                self._record_edit(self.latest_round_by_branch[branch], event)
            case ev.GateRejected() if branch and not event.is_deferred:
                activity, reviewers = self._activity_by_gate[event.gate], [event.by] if event.signal else []
                activity.requested_by = [*(activity.requested_by or ()), *reviewers]
                self.latest_round_by_branch[branch].rejected_by += reviewers
            case ev.GateApproved() | ev.GateClosed() | ev.GateDenied() if branch:
                self.closing_event_by_branch[branch] = event
                if isinstance(event, ev.GateApproved):
                    self._record_approval(branch, event)
                if not isinstance(event, ev.GateDenied):
                    del self._open_branch_by_gate[event.gate]
            case ev.SignalIgnored(kind="reopen") if event.branch:
                self.reopen_seq_by_branch[event.branch] = event.seq
            case ev.RunCancelled() | ev.RunRevised():
                closed_branches = (
                    gate_branch
                    for gate_branch in self._open_branch_by_gate.values()
                    if self._state.reviews_by_branch[gate_branch].outcome == "closed"
                )
                self.closing_event_by_branch.update(dict.fromkeys(closed_branches, event))

    def _get_gate_id(self, task_id: str) -> str:
        task = self._state.tasks.get(task_id)
        return self._state.get_gate_id(task) if task else task_id

    def _record_conflict_notes(self, event: ev.BaseUpdated) -> None:
        conflicted_tasks = (self._state.tasks.get(task_id) for task_id, rebased in event.tasks.items() if rebased.notes)
        for task in filter(None, conflicted_tasks):
            gate_tasks = (task, *self._state.tasks.iter_downstream_gates(task))
            self._waiting_gates_by_task[task.id] |= set(map(self._state.get_gate_id, gate_tasks))

    def _rebase_reviewed_outputs(self, event: ev.BaseUpdated) -> None:
        """Move the outputs that reviewers saw to the new base, so that its changes do not count as the next round's."""
        for task_id, rebased in event.tasks.items():
            activity, finished = (
                self._activity_by_gate[self._get_gate_id(task_id)],
                self._finish_event_by_task.get(task_id),
            )
            if task_id in activity.reviewed_outputs and finished and finished.seq < activity.start_seq:
                activity.reviewed_outputs[task_id] = rebased.outputs

    def _record_answers(self, event: ev.TaskFinished) -> None:
        if not event.answers:
            return
        task = self._state.tasks.get(event.task) or self._state.tasks.removed_tasks[event.task]
        for gate in self._waiting_gates_by_task.pop(task.id, None) or {self._get_gate_id(task.id)}:
            for answer in event.answers:
                note = task.notes[answer.note - 1]
                if note.thread or note.text not in self._loop_note_texts:
                    reply = self._activity_by_gate[gate].replies.setdefault(get_note_key(note), NoteReply(note, {}))
                    reply.answers_by_task[task.id] = answer

    def _record_edit(self, review_round: ReviewRound, event: ev.GateEdited) -> None:
        self._round_by_commit[event.head] = review_round
        if event.outputs:
            self._activity_by_gate[event.gate].editors.append(event.by)
            review_round.editors.append(event.by)
        if not event.has_uncommitted_merge:
            review_round.head_commit = event.head
            review_round.head_outputs = review_round.head_outputs | event.outputs

    def _record_approval(self, branch: str, event: ev.GateApproved) -> None:
        """Record the approved round. A merge can approve an earlier round before the latest one becomes visible."""
        latest_round = self.latest_round_by_branch[branch]
        approved_round = self._round_by_commit.get(event.head or "", latest_round)
        if approved_round is not latest_round:
            self.rounds_by_seq.pop(latest_round.event.seq)
        activity = self._activity_by_gate[event.gate]
        self.latest_round_by_branch[branch] = approved_round
        reviewed_outputs = activity.reviewed_outputs | event.outputs
        self._activity_by_gate[event.gate] = _GateActivity(reviewed_outputs, activity.round_number, event.seq)

    def _record_proposal(self, event: ev.GateProposed) -> None:
        """Open a new round or, if `event` is not a revision, update the head of the branch's latest round."""
        self._open_branch_by_gate[event.gate] = event.branch
        activity = self._activity_by_gate[event.gate]
        latest_round = self.latest_round_by_branch.get(event.branch)
        latest_outputs = latest_round.head_outputs if latest_round else {}
        head_outputs = {
            task_id: outputs for task_id, outputs in latest_outputs.items() if task_id not in event.withdrawn
        }
        head_outputs |= {task_id: submission.outputs for task_id, submission in event.submissions.items()}
        is_revision = activity.requested_by is not None or 0 < activity.round_number < event.display_round
        if latest_round and not is_revision:
            latest_round.head_commit, latest_round.head_outputs = event.head, head_outputs
            self._round_by_commit[event.head] = latest_round
            return
        reviewed_outputs = {
            task_id: activity.reviewed_outputs[task_id]
            for task_id in (*head_outputs, *event.withdrawn)
            if task_id in activity.reviewed_outputs
        }
        tasks = [task for task_id in head_outputs if (task := self._state.tasks.get(task_id))]
        finish_events = (self._finish_event_by_task.get(task.id) for task in resolve_producer_tasks(self._state, tasks))
        new_round = ReviewRound(
            event=event,
            number=event.display_round,
            is_revision=is_revision,
            base_commit=(latest_round.event.head if latest_round else None) if is_revision else event.head,
            base_outputs=reviewed_outputs if is_revision else head_outputs,
            head_commit=event.head,
            head_outputs=head_outputs,
            editors=activity.editors if is_revision else [],
            has_conflict=activity.has_conflict,
            replies=list(activity.replies.values()),
            requested_by=list(dict.fromkeys(activity.requested_by or ())),
            summaries_by_task={
                finished.task: join_summaries(self._state.tasks[finished.task], finished.summary)
                for finished in finish_events
                if finished
            },
            check_results={
                name: self._check_result_by_task[name]
                for name in self._find_check_stages(tasks)
                if name in self._check_result_by_task
            },
            cumulative_usage=self._cumulative_usage,
        )
        self.latest_round_by_branch[event.branch] = new_round
        self.rounds_by_seq[event.seq] = new_round
        self._round_by_commit[event.head] = new_round
        self._activity_by_gate[event.gate] = _GateActivity(
            activity.reviewed_outputs | head_outputs, event.display_round, event.seq
        )

    def _find_check_stages(self, tasks: list[Task]) -> list[str]:
        """If `tasks` belong to a gate-only stage, return its command dependencies that write none of its inputs."""
        stages = self._state.workflow.stages
        gate_stage = stages[tasks[0].stage] if tasks else None
        if gate_stage is None or gate_stage.kind != "gate":
            return []
        command_stages = (name for name in gate_stage.dependencies if stages[name].kind == "command")
        return [name for name in command_stages if set(stages[name].outputs).isdisjoint(gate_stage.inputs)]
