"""Reading the source of a fork as it was when the fork was created."""

from gitflow_zoo.core.reducers.run_events import replay_events
from gitflow_zoo.core.reuse import ApprovalCitation
from gitflow_zoo.core.rules.fork_scope import remove_approver_restrictions
from gitflow_zoo.core.state.run_state import State, compute_rules_digest
from gitflow_zoo.core.values import ArtifactMap, TreeEntry
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.reuse.citation_checks import CitationUse


def open_fork_source(fork_context: RunContext) -> RunContext | None:
    """Return the source of the fork with its state at `last_seq`, or None if this repository no longer has it."""
    source = fork_context.state.start_event.forked_from
    assert source
    context = fork_context.run_repository.find_run(source.run, fetch=False)
    if context is None or context.state.seq < source.last_seq:
        return None
    if context.state.seq == source.last_seq:
        return context
    return context.with_state(replay_events(context.state.events[: source.last_seq]))


def find_inherited_approval(source_state: State, task_id: str, rules_digest: str) -> ApprovalCitation | None:
    """Return the approval of `task_id` in `source_state`, if it holds for a fork's gate with `rules_digest`."""
    task, workflow = source_state.tasks.get(task_id), source_state.workflow
    if not (task and task.status == "done" and task.is_approved):
        return None
    workflow = remove_approver_restrictions(workflow) if source_state.has_hosted_forge else workflow
    return task.approval_citation if compute_rules_digest(workflow, task.stage) == rules_digest else None


def find_inheritance_mismatch(source_state: State, use: CitationUse) -> str | None:
    """Return why `source_state` does not support the approval that a fork's task claims in `use`, or None."""
    if find_inherited_approval(source_state, use.task_id, use.rules) != use.citation:
        return f"run {source_state.run} did not have it under these gate rules"
    if strip_artifact_paths(source_state.tasks[use.task_id].accepted_outputs) != strip_artifact_paths(use.outputs):
        return f"run {source_state.run} approved other content"
    return None


def strip_artifact_paths(artifacts: ArtifactMap) -> dict[str, list[TreeEntry]]:
    """Return the entries of `artifacts` without their paths, which can differ in a fork, as with `run.id`."""
    return {name: list(version.values()) for name, version in artifacts.items()}
