"""Checks of an imported result against the approval that it cites."""

from typing import NamedTuple

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.reuse import ApprovalCitation
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.core.state.task_graph import Task
from gitflow_zoo.core.values import ArtifactMap, TreeEntry, flatten_artifacts
from gitflow_zoo.engine.branches.output_merge import sanitize_paths
from gitflow_zoo.engine.context import RunContext


class ApprovedWork(NamedTuple):
    outputs: ArtifactMap
    fingerprint: str


class CitationUse(NamedTuple):
    """What a task claimed when it cited an approval."""

    task_id: str
    citation: ApprovalCitation
    outputs: ArtifactMap
    fingerprint: str | None
    """None if the approval only narrowed a new review."""
    rules: str
    base_tree: TreeEntry


def capture_citation(context: RunContext, task: Task, event: ev.ResultImported) -> CitationUse:
    """Describe the citation in `event`. `context` has the run's state just after that event."""
    assert event.approval
    return CitationUse(
        task.id,
        event.approval,
        event.approved_outputs or event.outputs,
        task.fingerprint if event.is_approved else None,
        context.state.compute_rules_digest(task.stage),
        context.base_tree,
    )


def find_citation_mismatch(context: RunContext, use: CitationUse, cited_state: State, work: ApprovedWork) -> str | None:
    """Return why the approval of `work` in `cited_state` does not cover `use`, or None."""
    start_event, cited_start_event, run_id = context.state.start_event, cited_state.start_event, cited_state.run
    if use.rules != use.citation.rules:
        return f"the gate had other rules in run {run_id}"
    if cited_start_event.is_experiment or cited_start_event.forge != start_event.forge:
        return f"run {run_id} is an experiment, or is on another forge"
    if use.citation.method == "timeout":
        return f"nobody reviewed it in run {run_id}"
    if use.fingerprint not in (None, work.fingerprint):
        return f"the task had other inputs in run {run_id}"
    trees = context.trees
    approved_tree = trees.edit_tree("", flatten_artifacts(work.outputs))
    for path, entry in flatten_artifacts(use.outputs).items():
        base_entry = context.artifact_tree.extract_artifact(use.base_tree, path)
        for file_path, _, file_entry in trees.diff_entries(base_entry, entry, path):
            if file_entry != trees.get_entry(approved_tree, file_path):
                return f"run {run_id} did not approve this version of {sanitize_paths([file_path])[0]}"
    return None
