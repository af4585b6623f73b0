"""Consistency checks between a run's ledger, its branches, its approvals and the forge."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial

from msgspec.structs import replace

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.branch_names import get_main_branch
from gitflow_zoo.core.reducers.run_events import apply_event
from gitflow_zoo.core.reuse import ApprovalCitation
from gitflow_zoo.core.rules.review_authorization import count_missing_votes, get_valid_votes
from gitflow_zoo.core.state.run_state import State, compute_review_content_id
from gitflow_zoo.core.values import ArtifactMap
from gitflow_zoo.engine.branches.committed_outputs import (
    apply_base_moves,
    read_outputs_from_commit,
    read_outputs_from_tree,
)
from gitflow_zoo.engine.branches.main_branch import get_accepted_entries
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.delivery.audit import iter_delivery_violations
from gitflow_zoo.engine.reuse.citation_checks import ApprovedWork, CitationUse, capture_citation, find_citation_mismatch
from gitflow_zoo.errors import CorruptLedgerError
from gitflow_zoo.forge.base import Forge
from gitflow_zoo.git.trees import get_entry_oid, is_file_entry
from gitflow_zoo.storage import ledger
lazy from gitflow_zoo.engine.experiments.fork_source import find_inheritance_mismatch, open_fork_source
lazy from gitflow_zoo.engine.reviews.file_ownership import group_files_by_owners
lazy from gitflow_zoo.spec.codeowners import CodeOwners


def verify_run(context: RunContext, forge: Forge) -> list[str]:
    """Return a message for each violation. Branches and approvals are checked only if the ledger is intact."""
    if rewind_reason := context.branch_tracker.detect_ledger_rewind(context.state):
        return [str(CorruptLedgerError(rewind_reason))]
    if ledger_violations := list(_iter_ledger_violations(context)):
        return ledger_violations
    return [
        *_iter_branch_violations(context),
        *iter_delivery_violations(context),
        *ApprovalAuditor(context).find_violations(forge, context.state.workflow.stages),
    ]


class ApprovalAuditor:
    """Replays a ledger and checks that the rules allowed each acceptance when it was recorded.

    The audit is incremental: each call replays only new events, and an approval that the forge has confirmed is not
    verified again.
    """

    def __init__(self, context: RunContext) -> None:
        self.context, self.audited_state = context, context.state
        self._replayed_state = State(context.state.start_event)
        self._replay_context = context.with_state(self._replayed_state)
        self._approved_outputs: dict[str, ArtifactMap] = {}
        self._violations_by_stage: dict[str, dict[int, str]] = defaultdict(dict)
        """Violation messages by stage id, then by event sequence number."""
        self._unconfirmed_approvals: dict[str, dict[int, ev.GateApproved]] = defaultdict(dict)
        """Human approvals that the forge has not confirmed yet, by stage id, then by event sequence number."""
        self._unchecked_citations: dict[str, dict[int, CitationUse]] = defaultdict(dict)
        self._approved_work: dict[ApprovalCitation | None, ApprovedWork] = {}
        self._cited_auditors: dict[str, ApprovalAuditor | None] = {}

    def find_violations(self, forge: Forge, stage_ids: Iterable[str]) -> list[str]:
        """Return the violations in the stages `stage_ids`, in event order."""
        self._replay_new_events()
        violations: dict[int, str] = {}
        for stage_id in stage_ids:
            violations |= self._violations_by_stage[stage_id]
            for seq in list(self._unconfirmed_approvals[stage_id]):
                if violation := self._confirm_approval(forge, stage_id, seq):
                    violations[seq] = violation
            for seq, use in list(self._unchecked_citations[stage_id].items()):
                if reason := self._find_citation_violation(use):
                    violations[seq] = f"the approval that {use.task_id} reuses (event {seq}) is invalid: {reason}"
                else:
                    del self._unchecked_citations[stage_id][seq]
        return [violations[seq] for seq in sorted(violations)]

    def _replay_new_events(self) -> None:
        for event in self.audited_state.events[self._replayed_state.seq :]:
            self._replay_event(event)

    def _confirm_approval(self, forge: Forge, stage_id: str, seq: int) -> str | None:
        """Return a violation if the approval `seq` is not confirmed yet, and `forge` contradicts it."""
        if approval := self._unconfirmed_approvals[stage_id].get(seq):
            if reason := forge.verify_approval(self.audited_state, approval, partial(self._has_same_outputs, approval)):
                return _format_invalid_approval(approval, reason)
            del self._unconfirmed_approvals[stage_id][seq]
        return None

    def _find_citation_violation(self, use: CitationUse) -> str | None:
        """Return why the cited run does not support `use`, or None. Only the cited approval is audited there."""
        citation, stage_id = use.citation, use.citation.task.partition("/")[0]
        fork_source = self.audited_state.start_event.forked_from
        run_id = fork_source.run if fork_source else citation.run
        if run_id not in self._cited_auditors:
            context = open_fork_source(self.context) if fork_source else self.context.run_repository.find_run(run_id)
            self._cited_auditors[run_id] = ApprovalAuditor(context) if context else None
        if (auditor := self._cited_auditors[run_id]) is None:
            return f"run {run_id} does not exist"
        if fork_source:
            # The source may have carried the approval over a base update, so its whole stage is audited.
            violations = auditor.find_violations(auditor.context.forge, [use.task_id.partition("/")[0]])
            return find_inheritance_mismatch(auditor.audited_state, use) or next(iter(violations), None)
        auditor._replay_new_events()
        if (work := auditor._approved_work.get(citation)) is None:
            return f"event {citation.seq} of run {citation.run} is not that approval"
        return (
            find_citation_mismatch(self.context, use, auditor.audited_state, work)
            or auditor._violations_by_stage[stage_id].get(citation.seq)
            or auditor._confirm_approval(auditor.context.forge, stage_id, citation.seq)
        )

    def _has_same_outputs(self, approval: ev.GateApproved, first_commit: str, second_commit: str) -> bool:
        """Return True if both commits have the same version of the outputs of `approval`, on the run's current base."""
        context = self.context
        return all(map(context.branches.fetch_revision, (first_commit, second_commit))) and all(
            read_outputs_from_commit(context, first_commit, outputs)
            == read_outputs_from_commit(context, second_commit, outputs)
            for outputs in approval.outputs.values()
        )

    def _replay_event(self, event: ev.AnyEvent) -> None:
        state = self._replayed_state
        if isinstance(event, ev.GateApproved):
            stage_id = event.gate.partition("/")[0]
            if reason := _find_approval_violation(self._replay_context, stage_id, event):
                self._violations_by_stage[stage_id][event.seq] = _format_invalid_approval(event, reason)
            elif event.method not in ("agent", "timeout"):
                self._unconfirmed_approvals[stage_id][event.seq] = event
        elif isinstance(event, ev.CodeOwnersResolved) and not _has_correct_owners(self._replay_context, event):
            message = f"the owners recorded for {event.gate} (event {event.seq}) are not those that CODEOWNERS gives"
            self._violations_by_stage[event.gate.partition("/")[0]][event.seq] = message
        move_count = len(state.base_moves)
        apply_event(state, event)
        if isinstance(event, ev.GateApproved):
            self._approved_outputs |= {
                task_id: outputs for task_id, outputs in event.outputs.items() if state.tasks[task_id].is_approved
            }
            for task in (state.tasks[task_id] for task_id in event.outputs if state.tasks[task_id].is_approved):
                self._approved_work[task.approval_citation] = ApprovedWork(task.outputs, task.fingerprint)
        elif isinstance(event, ev.ResultImported) and event.approval:
            task = state.tasks[event.task]
            self._unchecked_citations[task.stage][event.seq] = capture_citation(self._replay_context, task, event)
            self._approved_outputs |= {event.task: event.outputs} if event.is_approved else {}
        elif isinstance(event, ev.TaskAccepted | ev.TaskResultReused):
            self._check_accepted_outputs(event.task, event.seq)
        elif isinstance(event, ev.BaseUpdated):
            # An approval also covers the clean merge of its outputs with the new base.
            for task_id in event.tasks.keys() & self._approved_outputs.keys():
                approved_outputs, new_moves = self._approved_outputs.pop(task_id), state.base_moves[move_count:]
                outputs, conflicting_paths = apply_base_moves(self._replay_context, approved_outputs, new_moves)
                self._approved_outputs |= {} if conflicting_paths else {task_id: outputs}
            for task_id in event.tasks.keys() & state.tasks.by_id.keys():
                self._check_accepted_outputs(task_id, event.seq)

    def _check_accepted_outputs(self, task_id: str, seq: int) -> None:
        state = self._replayed_state
        task = state.tasks[task_id]
        is_gated = (
            state.get_stage(task).gate
            and not state.get_gate_rules(task.stage).when
            and not state.tasks.is_foreach_parent(task)
        )
        if is_gated and task.status == "done" and task.accepted_outputs != self._approved_outputs.get(task.id):
            message = f"{task.id} was accepted without passing its gate (event {seq})"
            self._violations_by_stage[task.stage][seq] = message


def _format_invalid_approval(approval: ev.GateApproved, reason: str) -> str:
    return f"the approval of {approval.gate} (event {approval.seq}) is invalid: {reason}"


def _find_approval_violation(context: RunContext, stage_id: str, approval: ev.GateApproved) -> str | None:
    """Return why the ledger contradicts `approval`, or None. `context` has the run's state just before that event."""
    state = context.state
    if approval.method == "agent":
        approver = state.get_gate_rules(stage_id).approver if stage_id in state.workflow.stages else None
        has_agent_approver = approver and state.workflow.roles[approver].kind == "agent"
        was_requested = has_agent_approver and approval.gate in state.agent_review_leases
        return None if was_requested else "no agent review was requested"
    review = state.gates.get(approval.gate)
    if review is None or approval.head is None or approval.outputs.keys() != review.submissions.keys():
        return "the gate was not open for the approved tasks"
    if not _has_approved_outputs(context, approval.head, approval):
        return f"commit {approval.head[:12]} does not contain the approved outputs"
    if approval.method == "timeout":
        deadline = state.get_review_deadline(review)
        is_allowed = (
            state.get_gate_rules(stage_id).on_timeout == "approve"
            and deadline
            and deadline <= min(approval.time, context.clock.now())
        )
        submitted_outputs = {task_id: submission.outputs for task_id, submission in review.submissions.items()}
        return None if is_allowed and approval.outputs == submitted_outputs else "no timeout had approved it"
    review = replace(review, head=approval.head)
    votes = get_valid_votes(state, review, compute_review_content_id(review, approval.outputs))
    votes = [
        vote
        for vote in votes
        if approval.votes.get(vote.by) == vote.signal and _has_approved_outputs(context, vote.head, approval)
    ]
    if count_missing_votes(state, review, votes):
        return "too few authorized reviewers voted for this content"
    return None


def _has_correct_owners(context: RunContext, event: ev.CodeOwnersResolved) -> bool:
    """Return True if `event` admits nobody, or follows from its CODEOWNERS file and its commit."""
    if event.error:
        return True
    if not (is_file_entry(event.source) and (review := context.state.gates.get(event.gate))):
        return False
    code_owners = CodeOwners(context.trees.read_content(event.source))
    return event.groups == group_files_by_owners(context, review, event.head, code_owners)


def _has_approved_outputs(context: RunContext, commit: str, approval: ev.GateApproved) -> bool:
    return all(
        read_outputs_from_commit(context, commit, outputs) == (outputs, []) for outputs in approval.outputs.values()
    )


def _iter_ledger_violations(context: RunContext) -> Iterator[str]:
    for event in context.state.events:
        for entry in ledger.iter_referenced_objects(event):
            if entry and not context.objects.has_object(get_entry_oid(entry)):
                yield f"event {event.seq} refers to object {get_entry_oid(entry)}, which is missing"


def _iter_branch_violations(context: RunContext) -> Iterator[str]:
    state, main_branch = context.state, get_main_branch(context.run_id)
    tip = context.branches.tips.get(main_branch)
    if tip is None and not state.terminal_status:
        yield f"{main_branch} is missing"
    elif (
        tip
        and not context.objects.is_ancestor(state.main_head, tip)
        and main_branch not in context.branches.deferred_reasons
    ):
        yield f"{main_branch} lacks commit {state.main_head[:12]}, which the ledger records as its head"
    artifact_index = state.artifact_index
    paths = [path for path in artifact_index.artifact_by_path if path not in artifact_index.unpublished_paths]
    expected_versions = {path: {path: entry} for path, entry in get_accepted_entries(context, paths).items()}
    main_tree = context.trees.get_commit_tree(tip or state.main_head)
    for path, version in read_outputs_from_tree(context, main_tree, expected_versions).items():
        if version != expected_versions[path]:
            yield f"{path} on {main_branch} is not the version that the ledger accepted; run `zoo sync {state.run}`"
