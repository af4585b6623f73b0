"""The reducer for a base update, which replaces the tasks' outputs with versions that are merged with the new base."""

from msgspec.structs import replace

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.branch_names import get_main_branch
from gitflow_zoo.core.reducers.gate_events import restart_auto_approval_timer
from gitflow_zoo.core.reducers.supersession import apply_supersession
from gitflow_zoo.core.reducers.task_events import reopen_tasks
from gitflow_zoo.core.state.run_state import BaseMove, GateReview, State, compute_review_content_id
from gitflow_zoo.core.state.task_graph import Task


def apply_base_updated(state: State, event: ev.BaseUpdated) -> None:
    if event.base != state.plan.base:
        state.base_moves.append(BaseMove(state.plan.base, event.base, event.ancestor_tree, event.main_head))
        state.plan = replace(state.plan, base=event.base)
        state.outdated_checks = [task.id for task in state.tasks if _is_check_with_result(state, task)]
        state.terminal_status = None if state.outdated_checks else state.terminal_status
    state.branch_heads[get_main_branch(state.run)] = event.main_head
    state.input_overrides |= event.input_overrides
    if state.delivery and event.delivered_content:
        state.delivery = replace(state.delivery, content=event.delivered_content, previous_content=None)
    for review in state.gates.values():
        _rebase_review(state, review, event)
    for task_id, rebased in event.tasks.items():
        _rebase_task(state, state.tasks.get(task_id) or state.tasks.removed_tasks[task_id], rebased)
    if event.supersession:
        apply_supersession(state, event.supersession)


def _is_check_with_result(state: State, task: Task) -> bool:
    """Return True if `task` only checks the files, can be repeated, and has run or is running on the previous base."""
    stage = state.get_stage(task)
    is_check = stage.kind == "command" and not stage.outputs and not stage.once and not stage.compensates
    has_run = task.result is not None or task.phase == "working"
    return is_check and (stage.idempotent or stage.loop is not None) and has_run and task.status != "in_doubt"


def _rebase_review(state: State, review: GateReview, event: ev.BaseUpdated) -> None:
    """Update the submissions of `review` and, if all merged cleanly, the votes for them."""
    state.dirty_gates[review.gate] = None
    old_content_id, is_clean = compute_review_content_id(review), True
    for task_id, submission in review.submissions.items():
        if not ((rebased := event.tasks.get(task_id)) and (task := state.tasks.get(task_id))):
            continue
        is_clean &= rebased.outcome == "clean"
        if rebased.outcome != "conflicted":
            review.submissions[task_id] = replace(
                submission,
                outputs=rebased.outputs if submission.outputs == task.outputs else submission.outputs,
                fingerprint=rebased.fingerprints.get(submission.fingerprint, submission.fingerprint),
            )
    if not is_clean:
        restart_auto_approval_timer(state, review, event)
        return
    new_content_id, votes = compute_review_content_id(review), state.votes.get(review.gate, {})
    votes |= {
        voter: replace(vote, content=new_content_id) for voter, vote in votes.items() if vote.content == old_content_id
    }


def _rebase_task(state: State, task: Task, rebased: ev.RebasedTask) -> None:
    if task.template_files == task.outputs:
        task.template_files = rebased.outputs
    task.outputs, task.generated_outputs = rebased.outputs, rebased.generated_outputs
    task.partial_outputs = rebased.partial_outputs
    task.omitted_draft_paths = tuple(sorted({*task.omitted_draft_paths, *rebased.partial_conflict_paths}))
    if rebased.accepted_outputs != task.accepted_outputs:
        state.artifact_index.set_accepted_outputs(task, rebased.accepted_outputs)
    if task.fingerprint in rebased.fingerprints:
        task.inputs = rebased.inputs
        task.cache_key = task.cache_key and replace(task.cache_key, digest="")
    task.fingerprint, task.result_fingerprint, task.draft_fingerprint, task.partial_fingerprint = (
        rebased.fingerprints.get(fingerprint, fingerprint)
        for fingerprint in (task.fingerprint, task.result_fingerprint, task.draft_fingerprint, task.partial_fingerprint)
    )
    if rebased.outcome == "clean":
        return
    state.has_merge_conflicts = True
    task.is_approved, task.requires_review = False, True
    if rebased.outcome == "conflicted":
        task.notes.extend(replace(note, round=task.round) for note in rebased.notes)
        # An attempt that is running is merged with the new base when it finishes.
        if task.result != "outputs" and task.status != "pending":
            return
        task.requires_rerun, task.result_fingerprint = True, ""
    elif task.status == "waiting" or not state.get_stage(task).gate:
        return
    if state.tasks.get(task.id):
        reopen_tasks(state, [task])
        state.unpaused_stages.add(task.stage)
