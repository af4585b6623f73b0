"""Finding the changes that people have committed to a gate's branch outside the outputs under review."""

from gitflow_zoo.core.events import GateEdited
from gitflow_zoo.core.state.run_state import GateReview
from gitflow_zoo.core.values import TreeEntry, find_covering_path, flatten_artifacts
from gitflow_zoo.engine.branches.commits import list_branch_changes
from gitflow_zoo.engine.context import RunContext


def list_edits_outside_outputs(context: RunContext, review: GateReview) -> dict[str, TreeEntry]:
    """Return the new entry of each file that an approval of `review` would merge in addition to its outputs."""
    state, trees = context.state, context.trees
    tip = context.branch_tracker.find_external_commit(review.branch, review.head)
    if not (tip or any(isinstance(event, GateEdited) and event.gate == review.gate for event in state.events)):
        return {}
    output_paths = {
        path for submission in review.submissions.values() for path in flatten_artifacts(submission.outputs)
    }
    inputs_tree = trees.get_commit_tree(review.inputs_commit or review.first_commit)

    def is_written_by_engine(path: str, entry: TreeEntry) -> bool:
        is_artifact = find_covering_path(path, state.artifact_index.artifact_by_path) is not None
        return is_artifact and entry == trees.get_entry(inputs_tree, path)

    return {
        path: entry
        for path, entry in list_branch_changes(context, tip or review.head).items()
        if not (find_covering_path(path, output_paths) or is_written_by_engine(path, entry))
    }
