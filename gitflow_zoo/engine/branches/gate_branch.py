"""Committing each round to a gate's branch, and importing the commits that people push to it."""

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.branch_names import find_unused_gate_branch
from gitflow_zoo.core.reducers.gate_events import compute_next_gate_round
from gitflow_zoo.core.state.run_state import GateReview
from gitflow_zoo.core.state.task_graph import Task
from gitflow_zoo.core.values import ArtifactMap, ArtifactVersion, Note, TreeEntry, flatten_artifacts
from gitflow_zoo.engine.branches.commits import (
    create_commit,
    create_commit_if_changed,
    get_merge_base_tree,
    merge_branch_commits,
)
from gitflow_zoo.engine.branches.main_branch import publish_accepted_outputs
from gitflow_zoo.engine.context import RunContext
lazy from gitflow_zoo.engine.branches.committed_outputs import find_output_problems, read_outputs_from_commit
lazy from gitflow_zoo.engine.branches.edit_merge import merge_edits
lazy from gitflow_zoo.engine.branches.output_merge import build_engine_note


def commit_gate_round(context: RunContext, gate: str, tasks: list[Task]) -> None:
    """Commit the outputs of `tasks` to the branch of `gate`, and record `GateProposed`.

    Skip the commit if the branch is up to date, or if importing its external commits takes a task out of review.
    """
    state, trees = context.state, context.trees
    publish_accepted_outputs(context)
    review = state.gates.get(gate)
    if review:
        import_gate_commits(context, review)
        if any(task.status != "waiting" for task in tasks):
            return
    previous_submissions = review.submissions if review else {}
    submissions = {
        task.id: ev.Submission(round=task.round, fingerprint=task.fingerprint, outputs=task.outputs) for task in tasks
    }
    changed_submissions = {
        task_id: submission
        for task_id, submission in submissions.items()
        if previous_submissions.get(task_id) != submission
    }
    withdrawn_task_ids = tuple(task_id for task_id in previous_submissions if task_id not in submissions)

    inputs = {path: entry for task in tasks for path, entry in flatten_artifacts(task.inputs).items() if path != "*"}
    gate_paths = [*inputs, *(path for task in tasks for path in flatten_artifacts(task.outputs))]
    tree, parents = _select_tree_and_parents(context, review, gate_paths)
    tree = context.artifact_tree.insert_artifacts(tree, _build_gate_entries(context, tasks, previous_submissions, tree))
    if review and (input_commit := _find_missing_input_commit(context, review, review.head)):
        parents.append(input_commit)
    elif (
        review
        and not (changed_submissions or withdrawn_task_ids or review.is_rejected)
        and tree == trees.get_commit_tree(review.head)
        and _has_latest_base(context, review)
    ):
        return
    inputs_tree = context.artifact_tree.insert_artifacts(trees.get_commit_tree(state.main_head), inputs)
    round_number = compute_next_gate_round(state, gate, submissions)
    context.journal.record_event(
        ev.GateProposed(
            gate=gate,
            branch=review.branch if review else find_unused_gate_branch(state.run, gate, state.reviews_by_branch),
            head=create_commit(context.trees, tree, parents, f"{gate}: round {round_number}"),
            round=round_number,
            submissions=changed_submissions,
            withdrawn=withdrawn_task_ids,
            previous=review.head if review else None,
            inputs_commit=create_commit_if_changed(
                context.trees, inputs_tree, state.main_head, f"The inputs of {gate}"
            ),
        )
    )


def import_gate_commits(context: RunContext, review: GateReview) -> None:
    """Merge the external commits on `review.branch` into the tasks' outputs, even if a re-run has changed those."""
    tip = context.branch_tracker.find_external_commit(review.branch, review.head)
    if tip is None:
        return
    state, objects = context.state, context.objects
    merge_base = objects.find_merge_base(tip, review.head) or state.plan.base
    edited_outputs: dict[str, ArtifactMap] = {}
    edit_conflicts: dict[str, tuple[Note, ...]] = {}
    has_uncommitted_merge = bool(_find_missing_input_commit(context, review, tip))
    rework_task_ids = []
    conflicts: tuple[Note, ...]
    # A commit on top of an earlier round has diverged from the latest round.
    has_diverged = objects.is_ancestor(review.first_commit, tip) and not objects.is_ancestor(review.head, tip)
    for task_id, submission in review.submissions.items():
        if (task := state.tasks.get(task_id)) is None:
            continue
        their_outputs, base_conflicts = read_outputs_from_commit(context, tip, submission.outputs)
        was_rerun = has_diverged or task.round != submission.round
        unedited_outputs = read_outputs_from_commit(context, merge_base, submission.outputs)[0]
        if not (was_rerun or base_conflicts) and task.outputs == submission.outputs:
            merged_outputs, conflicts = their_outputs, ()
        else:
            merged_outputs, conflicts = merge_edits(context, unedited_outputs, their_outputs, task.outputs)
        stage = state.get_stage(task)
        if base_conflicts:
            # The edit was made on an older base, and conflicts with the current one.
            merged_outputs, edit_conflicts[task_id] = (
                task.outputs,
                _describe_outdated_edit(context, tip, base_conflicts),
            )
        elif conflicts and was_rerun and stage.kind in ("command", "gate") and stage.merge_edits:
            # Another round would start afresh, and conflict again.
            edit_conflicts[task_id] = conflicts
        elif conflicts:
            merged_outputs = {
                name: {path: their_outputs.get(name, {}).get(path, entry) for path, entry in version.items()}
                for name, version in task.outputs.items()
            }
            rework_task_ids += [task_id] * was_rerun
        has_uncommitted_merge |= merged_outputs != their_outputs or was_rerun
        if merged_outputs != task.outputs:
            edited_outputs[task_id] = merged_outputs
    drafts = [
        edited_outputs.get(task_id) or task.outputs
        for task_id in review.submissions
        if (task := state.tasks.get(task_id))
    ]
    problems = tuple(problem for draft in drafts for problem in find_output_problems(context, draft))
    committer_email = objects.read_commit(tip).committer_email
    context.journal.record_event(
        ev.GateEdited(
            gate=review.gate,
            head=tip,
            outputs=edited_outputs,
            problems=problems,
            has_uncommitted_merge=has_uncommitted_merge,
            edit_conflicts=edit_conflicts,
            by=committer_email,
        )
    )
    if rework_task_ids:
        # The edit conflicts with the re-run. The edit takes precedence, and the tasks address their notes again.
        task_ids = tuple(rework_task_ids)
        context.journal.record_event(
            ev.ReworkRequested(tasks=task_ids, cause="edit", origin=task_ids, by=committer_email)
        )


def _describe_outdated_edit(context: RunContext, tip: str, paths: list[str]) -> tuple[Note, ...]:
    text = f"The edit in commit {tip[:12]} conflicts with the new base, and is left out. Make it again."
    return (build_engine_note(context, text, paths[0]),)


def _find_missing_input_commit(context: RunContext, review: GateReview, head: str) -> str | None:
    """Return the commit that introduced the current inputs, if `head` lacks it and so cannot be approved."""
    input_commit = review.oldest_current_commit
    return input_commit if input_commit and not context.objects.is_ancestor(input_commit, head) else None


def _select_tree_and_parents(
    context: RunContext, review: GateReview | None, gate_paths: list[str]
) -> tuple[TreeEntry, list[str]]:
    """Return the initial tree and the parents of a gate's next commit.

    The run's main branch is merged in only if it has a new base, or has changed one of `gate_paths`, which the gate
    reads or writes.
    """
    trees, main_head = context.trees, context.state.main_head
    main_tree = trees.get_commit_tree(main_head)
    if review is None:
        return main_tree, [main_head]
    merge_base_tree = get_merge_base_tree(context, main_head, review.head)
    gate_tree = trees.get_commit_tree(review.head)
    has_same_files = all(
        trees.get_entry(merge_base_tree, path) == trees.get_entry(main_tree, path) for path in gate_paths
    )
    if has_same_files and _has_latest_base(context, review):
        return gate_tree, [review.head]
    return merge_branch_commits(context, review.head, main_head), [review.head, main_head]


def _has_latest_base(context: RunContext, review: GateReview) -> bool:
    moves = context.state.base_moves
    return not moves or context.objects.is_ancestor(moves[-1].main_head, review.head)


def _build_gate_entries(
    context: RunContext, tasks: list[Task], previous_submissions: dict[str, ev.Submission], tree: TreeEntry
) -> ArtifactVersion:
    """Return the entries that put the outputs of `tasks` into `tree` and revert paths that are no longer outputs.

    Accepted artifacts inside an output directory keep their entries in `tree`.
    """
    state, trees, artifact_index = context.state, context.trees, context.state.artifact_index
    output_entries = {path: entry for task in tasks for path, entry in flatten_artifacts(task.outputs).items()}
    main_tree = trees.get_commit_tree(state.main_head)
    entries_reset_to_main = {
        path: trees.get_entry(main_tree, path)
        for submission in previous_submissions.values()
        for path in flatten_artifacts(submission.outputs)
    }
    entries_reset_to_base = {
        path: trees.get_entry(context.base_tree, path)
        for task in tasks
        for path in flatten_artifacts(task.accepted_outputs)
    }
    paths_by_directory = artifact_index.paths_by_directory
    nested_paths = (path for directory in output_entries for path in paths_by_directory.get(directory, ()))
    nested_entries = {
        path: trees.get_entry(tree, path)
        for path in nested_paths
        if artifact_index.get_visible_entry(path, state.tasks)
    }
    return nested_entries | entries_reset_to_main | entries_reset_to_base | output_entries
