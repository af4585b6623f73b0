"""Selects the versions against which `zoo diff` compares the outputs of tasks."""

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.core.state.task_graph import Task
from gitflow_zoo.core.values import ArtifactMap, ArtifactVersion, TreeEntry, flatten_artifacts
from gitflow_zoo.engine.context import RunContext
lazy from gitflow_zoo.engine.branches.committed_outputs import apply_base_moves


def build_diff_baseline(
    context: RunContext, tasks: list[Task], new_entries: ArtifactVersion, is_full: bool
) -> ArtifactVersion:
    """Return the old side of a diff to `new_entries`, which are the outputs of `tasks`.

    It is the run's base for each path that has no earlier reviewed version, and for all paths if `is_full` is true.
    """
    reviewed_entries: ArtifactVersion = {}
    if not is_full:
        for task in tasks:
            if task.imported and task.imported.approval and task.status != "done":
                reviewed_entries |= flatten_artifacts(task.accepted_outputs)
        reviewed_entries |= flatten_artifacts(_get_previous_outputs(context, tasks))
    waiting_paths = {path for task in tasks if task.status == "waiting" for path in flatten_artifacts(task.outputs)}
    baseline = {path: context.artifact_tree.extract_artifact(context.base_tree, path) for path in new_entries}
    for path in (waiting_paths & new_entries.keys()) - reviewed_entries.keys():
        baseline |= _find_reverted_files(context, path, new_entries[path])
    return baseline | reviewed_entries


def _find_reverted_files(context: RunContext, path: str, new_entry: TreeEntry) -> ArtifactVersion:
    """Return the accepted entry of each file that `new_entry` resets to the base, which a diff to the base omits."""
    trees = context.trees
    accepted_entry = context.artifact_tree.extract_artifact(trees.get_commit_tree(context.state.main_head), path)
    return {
        file_path: old_file
        for file_path, old_file, new_file in trees.diff_entries(accepted_entry, new_entry, path)
        if new_file == trees.get_entry(context.base_tree, file_path)
    }


def _get_previous_outputs(context: RunContext, tasks: list[Task]) -> ArtifactMap:
    """Return, by task id, the outputs of the last earlier round that a person rejected or approved.

    A denial discards them. Without a gate, they are those of the previous round. They are merged with each later base,
    so that the diff shows no change of the base.
    """
    state, moves_by_head = context.state, {move.main_head: move for move in context.state.base_moves}
    tasks_by_id = {task.id: task for task in tasks}
    proposed_outputs: ArtifactMap = {}
    previous_outputs: ArtifactMap = {}
    gate_ids = {task.id: state.get_gate_id(task) for task in tasks}
    for event in state.events:
        match event:
            case ev.TaskFinished() if task := tasks_by_id.get(event.task):
                if event.round < task.round and not state.get_stage(task).gate:
                    previous_outputs[task.id] = flatten_artifacts(event.outputs)
            case ev.BaseUpdated() if move := moves_by_head.pop(event.main_head, None):
                proposed_outputs = apply_base_moves(context, proposed_outputs, [move])[0]
                previous_outputs = apply_base_moves(context, previous_outputs, [move])[0]
            case ev.GateProposed():
                for task_id in event.submissions.keys() & tasks_by_id.keys():
                    if _is_earlier_submission(state, tasks_by_id[task_id], event):
                        proposed_outputs[task_id] = flatten_artifacts(event.submissions[task_id].outputs)
                    else:
                        proposed_outputs.pop(task_id, None)
            case ev.GateRejected() if event.branch and event.signal:
                previous_outputs |= {
                    task_id: version for task_id, version in proposed_outputs.items() if gate_ids[task_id] == event.gate
                }
            case ev.GateApproved(method="merge" | "command"):
                task_ids = event.outputs.keys() & proposed_outputs.keys()
                previous_outputs |= {task_id: flatten_artifacts(event.outputs[task_id]) for task_id in task_ids}
            case ev.GateDenied():
                for task_id in event.tasks:
                    proposed_outputs.pop(task_id, None)
                    previous_outputs.pop(task_id, None)
    return previous_outputs


def _is_earlier_submission(state: State, task: Task, event: ev.GateProposed) -> bool:
    """Return True if `event` proposed `task` before the round of its open review or, without one, its latest round."""
    review = state.gates.get(state.get_gate_id(task))
    if review and task.status == "waiting" and task.id in review.submissions:
        return event.display_round < review.round
    return event.submissions[task.id].round < task.round
