"""Event replay and dispatch, and the reducers for run-level events."""

from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any

from msgspec.structs import replace

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.branch_names import get_main_branch, get_result_branch
from gitflow_zoo.core.delivery import Delivery, DeliveryState
from gitflow_zoo.core.reducers.base_updates import apply_base_updated
from gitflow_zoo.core.reducers.gate_events import (
    GATE_REDUCERS,
    end_gate_review,
    get_timer_start_time,
    start_review_timer,
)
from gitflow_zoo.core.reducers.reuse_events import REUSE_REDUCERS
from gitflow_zoo.core.reducers.supersession import apply_supersession_requested, resolve_inherited_approval
from gitflow_zoo.core.reducers.task_events import TASK_REDUCERS, resume_paused_task
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.core.state.task_graph import TERMINAL_TASK_STATUSES, TaskGraph
from gitflow_zoo.errors import CorruptLedgerError
lazy from gitflow_zoo.core.event_validation import validate_event

_PULL_REQUEST_CREATION_GRACE_PERIOD = timedelta(minutes=1)
"""A pull request that is opened more than this long after the proposal restarts the review's timer."""


def replay_events(events: Iterable[ev.AnyEvent]) -> State:
    """Return the state after all `events` of a ledger. Raise `CorruptLedgerError` if they are inconsistent."""
    state = None
    for seq, event in enumerate(events, 1):
        if event.seq != seq or isinstance(event, ev.RunStarted) != (seq == 1):
            raise CorruptLedgerError(f"event {event.seq} is out of order at position {seq}")
        try:
            validate_event(event)
            state = State(event) if isinstance(event, ev.RunStarted) else state
            assert state
            apply_event(state, event)
        except (LookupError, ValueError, OverflowError, StopIteration) as error:
            raise CorruptLedgerError(f"event {seq} is invalid ({error})") from error
    if state is None:
        raise CorruptLedgerError("it has no events")
    return state


def apply_event(state: State, event: ev.AnyEvent) -> None:
    """Append `event` to `state`, mark its signal as consumed and run its reducer."""
    state.events.append(event)
    if isinstance(event, ev.ActorEvent) and event.signal:
        state.consumed_signal_ids.add(event.signal)
    if state.stall_reasons and isinstance(event, ev.TaskStarted | ev.AgentReviewStarted):
        stalled_id = event.gate if isinstance(event, ev.AgentReviewStarted) else state.tasks[event.task].stage
        state.stall_reasons.pop(stalled_id, None)
    if state.sync_failure and isinstance(event, ev.TaskStarted | ev.AgentReviewStarted):
        state.has_started_since_failure = True
    if state.supersession.approved_task_ids and isinstance(
        event, ev.TaskAccepted | ev.TaskSubmitted | ev.TaskResultReused
    ):
        resolve_inherited_approval(state, event)
    _REDUCERS[type(event)](state, event)


def _ignore_event(state: State, event: ev.Event) -> None:
    pass


def _apply_run_revised(state: State, event: ev.RunRevised) -> None:
    previous_graph = state.tasks
    if event.plan.workflow.budget != state.workflow.budget:
        state.budget = event.plan.workflow.budget
    if event.plan.params != state.plan.params:
        state.votes.clear()
    state.plan, state.terminal_status = event.plan, None
    previous_tasks = [*previous_graph.removed_tasks.values(), *previous_graph.by_id.values()]
    state.tasks = TaskGraph(event.plan.workflow, previous_tasks)
    state.unpaused_stages.clear()
    state.stall_reasons.clear()
    for stage_name in previous_graph.stages:
        state.artifact_index.set_removed_paths(stage_name, {})
    for task in list(state.tasks.removed_tasks.values()):
        stage = state.workflow.stages.get(task.stage)
        if task.item and stage and stage.foreach and task.id in previous_graph.by_id:
            state.tasks.add_task(task.stage, task.item)
        else:
            state.artifact_index.set_accepted_outputs(task, {})
    for task in filter(state.tasks.is_foreach_parent, state.tasks):
        state.tasks.regroup_items(task.stage)
        # The stage may have had outputs of its own before the revision made it a `foreach` stage.
        state.artifact_index.set_accepted_outputs(task, {})
        task.outputs, task.result = {}, None
    for review in list(state.gates.values()):
        if not state.tasks.get_group_or_task(review.gate):
            end_gate_review(state, review.gate, "closed", "Its stage was removed from the spec.")
    state.dirty_gates = dict.fromkeys(state.gates)


def _apply_run_continued(state: State, event: ev.RunContinued) -> None:
    if event.stage:
        state.unpaused_stages.add(event.stage)
    for task_id in event.tasks:
        resume_paused_task(state, state.tasks.paused_tasks[task_id])
    if event.budget is not None:
        token_limit = state.usage.unpriced_tokens + state.workflow.budget.tokens
        state.budget = replace(state.budget, usd=event.budget, tokens=max(token_limit, state.budget.tokens))


def _apply_run_cancelled(state: State, event: ev.RunCancelled) -> None:
    for task in list(state.tasks):
        if task.status not in TERMINAL_TASK_STATUSES:
            state.tasks.set_status(task, "cancelled", reason=f"cancelled by {event.by}")
    for gate_id in list(state.gates):
        end_gate_review(state, gate_id, "closed", "The run was cancelled.")
    state.agent_review_leases.clear()
    state.dirty_gates.clear()
    state.supersession.pending_push = None
    state.terminal_status = "cancelled"


def _apply_run_ended(state: State, event: ev.RunEnded) -> None:
    state.terminal_status = event.status
    state.reuse.is_completion_unsaved |= event.status == "completed" and state.reuse.previous_run_event is not None
    if event.status == "completed" and not (state.delivery and state.delivery.content):
        _derive_format_1_delivery(state)


def _derive_format_1_delivery(state: State) -> None:
    """Set the delivery of a run in format 1, which recorded only the heads of the branches."""
    result_branch = get_result_branch(state.run)
    branch = result_branch if result_branch in state.branch_heads else get_main_branch(state.run)
    head = state.branch_heads[branch]
    delivery_state: DeliveryState = "closed" if state.workflow.deliver == "none" else "open"
    state.delivery = Delivery(
        state="empty" if head == state.plan.base else delivery_state,
        branch=branch,
        head=head,
        base_branch=state.start_event.base_branch,
    )
    state.format_1_delivery_source = state.main_head, state.plan.base


def _apply_delivery_updated(state: State, event: ev.DeliveryUpdated) -> None:
    if event.delivery.merge and not (state.delivery and state.delivery.merge == event.delivery.merge):
        state.reuse.is_merge_unsaved = any(stage.cache for stage in state.workflow.stages.values())
    state.delivery = event.delivery


def _apply_task_stalled(state: State, event: ev.TaskStalled) -> None:
    state.stall_reasons[event.task] = event.reason


def _apply_sync_failed(state: State, event: ev.SyncFailed) -> None:
    state.sync_failure, state.has_started_since_failure = event if event.reason else None, False
    if not event.reason:
        state.last_recovery_seq = event.seq


def _apply_usage_recorded(state: State, event: ev.UsageRecorded) -> None:
    state.usage += event.usage
    if task := state.tasks.get(event.task):
        task.usage += event.usage


def _apply_transcript_stored(state: State, event: ev.TranscriptStored) -> None:
    if task := state.tasks.get(event.task):
        task.transcripts += (event,)


def _apply_manual_edit_reverted(state: State, event: ev.ManualEditReverted) -> None:
    state.artifact_index.unpublished_paths.update(dict.fromkeys(event.paths, ""))


def _apply_branch_published(state: State, event: ev.BranchPublished) -> None:
    state.branch_heads[event.branch] = event.head
    if event.branch == get_main_branch(state.run):
        state.artifact_index.unpublished_paths.clear()


def _apply_forge_item_linked(state: State, event: ev.ForgeItemLinked) -> None:
    review = state.reviews_by_branch.get(event.branch or "")
    if (
        review
        and event.branch not in state.forge_links
        and get_timer_start_time(state, review, event) > review.timer_started_at + _PULL_REQUEST_CREATION_GRACE_PERIOD
    ):
        # The timeout must not count the time during which reviewers had no pull request to see.
        start_review_timer(state, review, event)
    state.forge_links[event.branch] = event


_REDUCERS: dict[type[ev.Event], Callable[[State, Any], None]] = {
    ev.RunStarted: _ignore_event,
    ev.SignalIgnored: _ignore_event,
    ev.SyncFailed: _apply_sync_failed,
    ev.RunRevised: _apply_run_revised,
    ev.BaseUpdated: apply_base_updated,
    ev.SupersessionRequested: apply_supersession_requested,
    ev.DeliveryUpdated: _apply_delivery_updated,
    ev.DeliveryRejected: _ignore_event,
    ev.RunContinued: _apply_run_continued,
    ev.RunCancelled: _apply_run_cancelled,
    ev.RunEnded: _apply_run_ended,
    ev.TaskStalled: _apply_task_stalled,
    ev.UsageRecorded: _apply_usage_recorded,
    ev.TranscriptStored: _apply_transcript_stored,
    ev.ManualEditReverted: _apply_manual_edit_reverted,
    ev.BranchPublished: _apply_branch_published,
    ev.ForgeItemLinked: _apply_forge_item_linked,
    **TASK_REDUCERS,
    **GATE_REDUCERS,
    **REUSE_REDUCERS,
}
