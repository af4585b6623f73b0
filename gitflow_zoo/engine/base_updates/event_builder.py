"""Computation of a `BaseUpdated` event: the merge of every task's outputs, and the fingerprints that result."""

from collections.abc import Container, Iterator, Mapping
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.branch_names import get_main_branch
from gitflow_zoo.core.reducers.run_events import apply_event, replay_events
from gitflow_zoo.core.state.task_graph import Task
from gitflow_zoo.core.values import ArtifactMap, Note, TreeEntry, flatten_artifacts
from gitflow_zoo.engine.branches.commits import create_commit
from gitflow_zoo.engine.branches.committed_outputs import find_output_problems
from gitflow_zoo.engine.branches.main_branch import format_main_commit_message, get_accepted_entries
from gitflow_zoo.engine.branches.output_merge import (
    OutputMerge,
    build_conflict_notes,
    rebase_outputs,
    replace_output_files,
    sanitize_paths,
    settle_partial_conflicts,
)
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.input_resolver import InputResolver
from gitflow_zoo.engine.tasks.evaluator import TaskEvaluator
from gitflow_zoo.errors import Refused
from gitflow_zoo.git.merge import FileConflict


class BaseConflictError(Refused):
    """A base update has a conflict that no task can resolve."""

    def __init__(self, cause: str, advice: str) -> None:
        super().__init__(f"The run was not updated: {cause}. {advice}")
        self.cause = cause


class ManualMerge(Struct, frozen=True):
    """A person's merge of the new base into one of the run's branches, which may have resolved conflicts."""

    tree_before: TreeEntry
    """What the engine had put on the branch."""
    tree_after: TreeEntry


class BaseUpdateBuilder:
    """Merges the changes from `old_tree` to `new_tree` into a run's work. It records nothing."""

    def __init__(
        self,
        context: RunContext,
        old_tree: TreeEntry,
        new_tree: TreeEntry,
        *,
        manual_merge: ManualMerge | None = None,
        rerun_task_ids: Container[str] = (),
    ) -> None:
        self._context, self._old_tree, self._new_tree = context, old_tree, new_tree
        self._manual_merge, self._rerun_task_ids = manual_merge, rerun_task_ids
        self.resolutions: dict[str, TreeEntry] = {}
        """The files that the tasks took from `manual_merge`."""
        self._assigned_conflicts: set[tuple[str, TreeEntry]] = set()
        """The conflicting file versions that a task has a note for. Later tasks only passed these on."""

    def build_event(self, base: str) -> ev.BaseUpdated:
        """Return the event that moves the run to `base`. Raise `Refused` for a conflict that no task can resolve."""
        state = self._context.state
        tasks = (*state.tasks, *state.tasks.removed_tasks.values())
        event = ev.BaseUpdated(
            base=base,
            ancestor_tree=self._old_tree,
            main_head=state.main_head,
            tasks={task.id: rebased for task in tasks if (rebased := self._rebase_task(task))},
            input_overrides=self._rebase_input_overrides(),
        )
        preview = self._build_preview(event)
        event.tasks |= dict(self._iter_new_fingerprints(preview, event.tasks))
        event.main_head = self._commit_main_branch(preview)
        return event

    def _rebase_outputs(self, outputs: ArtifactMap) -> OutputMerge:
        return rebase_outputs(self._context, outputs, self._old_tree, self._new_tree)

    def _rebase_task(self, task: Task) -> ev.RebasedTask | None:
        """Return the merged versions of the outputs of `task`, or None if the changes do not affect them."""
        context = self._context
        versions = task.outputs, task.generated_outputs, task.accepted_outputs, task.partial_outputs
        merges = draft, generated, accepted, partial = [self._rebase_outputs(outputs) for outputs in versions]
        if all(merge == OutputMerge(outputs) for merge, outputs in zip(merges, versions, strict=True)):
            return None
        if task.id not in self._rerun_task_ids and (moved_paths := self._find_moved_paths(draft.conflicts)):
            raise _build_refusal(context, moved_paths, f"it was moved out of the outputs of {task.id}")
        resolutions = self._find_resolutions(draft.conflicts)
        outputs = replace_output_files(context, draft.outputs, resolutions)
        conflicts = {path: conflict for path, conflict in draft.conflicts.items() if path not in resolutions}
        problems = [] if conflicts else self._find_new_problems(task, outputs)
        outcome: Literal["clean", "resolved", "conflicted"] = "resolved" if resolutions else "clean"
        outcome = "conflicted" if conflicts or problems else outcome
        if outcome != "clean":
            self._require_changeable(task, outcome, [*conflicts, *resolutions] or list(flatten_artifacts(outputs)))
        self.resolutions |= resolutions

        # The base's version takes the place of accepted content that conflicts, so that nothing is reverted meanwhile.
        accepted_entries = {path: conflict.theirs for path, conflict in accepted.conflicts.items()}
        is_gated = task.stage in context.state.workflow.stages and context.state.get_stage(task).gate
        accepted_entries |= (
            {} if is_gated else {path: resolutions[path] for path in accepted_entries.keys() & resolutions}
        )
        if self._has_afresh_rounds(task):
            # Both versions of a conflicting file stay on the old base, so that their difference is still only the edit.
            outputs = replace_output_files(context, outputs, self._get_files(task.outputs, conflicts))
            generated_entries = self._get_files(task.generated_outputs, conflicts)
        else:
            generated_entries = self._get_files(outputs, conflicts)
        # A resolution is an edit. It changes the run's side of the conflict if a command will write that again.
        generated_entries = {path: conflict.ours for path, conflict in generated.conflicts.items()} | generated_entries
        return ev.RebasedTask(
            outcome=outcome,
            outputs=outputs,
            accepted_outputs=replace_output_files(context, accepted.outputs, accepted_entries),
            generated_outputs=replace_output_files(context, generated.outputs, generated_entries),
            partial_outputs=settle_partial_conflicts(context, partial, outputs),
            partial_conflict_paths=sanitize_paths(partial.conflicts),
            notes=() if task.phase == "working" else self._build_notes(conflicts, problems),
        )

    def _find_moved_paths(self, conflicts: Mapping[str, FileConflict]) -> list[str]:
        """Return the paths in `conflicts` that the new base has renamed, which a merge of the whole tree follows."""
        entries = {path: conflict.ours for path, conflict in conflicts.items() if conflict.ours and not conflict.theirs}
        our_tree = self._context.trees.edit_tree(self._old_tree, entries)
        merge = self._context.tree_merger.merge_trees(self._old_tree, our_tree, self._new_tree)
        return [
            path
            for path in entries
            if path not in merge.conflicts and not self._context.trees.get_entry(merge.tree, path)
        ]

    def _has_afresh_rounds(self, task: Task) -> bool:
        """Return True if no agent or person revises the draft of `task`, so that nobody would remove markers."""
        stage = self._context.state.workflow.stages.get(task.stage)
        return stage is not None and stage.kind in ("command", "gate")

    def _get_files(self, outputs: ArtifactMap, paths: Mapping[str, object]) -> dict[str, TreeEntry]:
        tree = self._context.trees.edit_tree("", flatten_artifacts(outputs)) if paths else ""
        return {path: self._context.trees.get_entry(tree, path) for path in paths}

    def _find_resolutions(self, conflicts: Mapping[str, FileConflict]) -> dict[str, TreeEntry]:
        """Return the person's version of each of `conflicts` whose side of the run is what the person merged."""
        get_entry, manual_merge = self._context.trees.get_entry, self._manual_merge
        return {
            path: get_entry(manual_merge.tree_after, path)
            for path, conflict in conflicts.items()
            if manual_merge and get_entry(manual_merge.tree_before, path) == conflict.ours
        }

    def _find_new_problems(self, task: Task, outputs: ArtifactMap) -> list[str]:
        """Return the validation errors of the merged `outputs`, unless the draft was invalid before."""
        problems = find_output_problems(self._context, outputs, self._new_tree) if outputs != task.outputs else []
        return [] if problems and find_output_problems(self._context, task.outputs) else problems

    def _require_changeable(self, task: Task, outcome: str, paths: list[str]) -> None:
        state = self._context.state
        if state.tasks.get(task.id) is None or not state.has_final_result(task):
            return
        if state.is_locked(task):
            raise _build_refusal(self._context, paths, f"{task.id} is locked")
        if outcome == "conflicted" and task.id not in self._rerun_task_ids:
            raise _build_refusal(self._context, paths, f"{task.id} runs only once")

    def _build_notes(self, conflicts: Mapping[str, FileConflict], problems: list[str]) -> tuple[Note, ...]:
        own_conflicts = {
            path: conflict
            for path, conflict in conflicts.items()
            if (path, conflict.ours) not in self._assigned_conflicts
        }
        self._assigned_conflicts.update((path, conflict.ours) for path, conflict in conflicts.items())
        return build_conflict_notes(self._context, own_conflicts, problems)

    def _rebase_input_overrides(self) -> ArtifactMap:
        merge = self._rebase_outputs(self._context.state.input_overrides)
        return replace_output_files(self._context, merge.outputs, self._require_resolutions(merge.conflicts))

    def _require_resolutions(self, conflicts: Mapping[str, FileConflict]) -> dict[str, TreeEntry]:
        """Return the person's versions of `conflicts` in files that no task wrote. Raise `Refused` without one."""
        resolutions = self._find_resolutions(conflicts)
        if unresolved_paths := [path for path in conflicts if path not in resolutions]:
            main_branch = get_main_branch(self._context.run_id)
            raise _build_refusal(self._context, unresolved_paths, "no task wrote that", main_branch)
        self.resolutions |= resolutions
        return resolutions

    def _build_preview(self, event: ev.BaseUpdated) -> RunContext:
        """Return a context in which the outputs of `event` are applied, and no task has changed its status."""
        state = replay_events(self._context.state.events)
        tasks = {task_id: replace(rebased, outcome="clean") for task_id, rebased in event.tasks.items()}
        apply_event(state, replace(event, tasks=tasks))
        return self._context.with_state(state)

    def _iter_new_fingerprints(
        self, preview: RunContext, rebased_tasks: Mapping[str, ev.RebasedTask]
    ) -> Iterator[tuple[str, ev.RebasedTask]]:
        """Yield each task whose inputs have changed, with the fingerprint under which it keeps its result."""
        state = self._context.state
        old_evaluator, new_evaluator = (
            TaskEvaluator(context, InputResolver(context, include_reopened=True))
            for context in (self._context, preview)
        )
        for task in state.tasks:
            if not (task.fingerprint and state.get_stage(task).inputs) or state.tasks.is_foreach_parent(task):
                continue
            old, new = old_evaluator.try_fingerprint(task), new_evaluator.try_fingerprint(preview.state.tasks[task.id])
            if old and new and old.fingerprint != new.fingerprint:
                rebased = rebased_tasks.get(task.id) or ev.RebasedTask(
                    outputs=task.outputs,
                    accepted_outputs=task.accepted_outputs,
                    generated_outputs=task.generated_outputs,
                    partial_outputs=task.partial_outputs,
                )
                yield task.id, replace(rebased, fingerprints={old.fingerprint: new.fingerprint}, inputs=new.inputs)

    def _commit_main_branch(self, preview: RunContext) -> str:
        """Commit the merge of the new base into the run's main branch, including people's changes to other files."""
        context, state, artifact_tree = self._context, self._context.state, self._context.artifact_tree
        paths = [*state.artifact_index.artifact_by_path, *flatten_artifacts(state.input_overrides)]
        old_entries = {path: artifact_tree.extract_artifact(self._old_tree, path) for path in paths}
        tree = artifact_tree.insert_artifacts(context.trees.get_commit_tree(state.main_head), old_entries)
        merge = context.tree_merger.merge_trees(self._old_tree, tree, self._new_tree)
        tree = context.trees.edit_tree(merge.tree, self._require_resolutions(merge.conflicts))
        tree = artifact_tree.insert_artifacts(tree, get_accepted_entries(preview, paths))
        message = format_main_commit_message(context, "Move to a new base")
        return create_commit(context.trees, tree, [state.main_head, preview.state.plan.base], message)


def _build_refusal(context: RunContext, paths: list[str], cause: str, branch: str | None = None) -> Refused:
    path_list = ", ".join(sanitize_paths(paths[:5]))
    target = branch or (context.state.result_branch if context.state.delivery else "the result, once it is delivered")
    advice = f"Merge the base branch into {target} with git, and resolve any conflict there."
    if not branch and context.state.delivery and context.state.delivery.state == "open":
        advice = f"{target} can be merged as it is."
    return BaseConflictError(f"{path_list} conflicts with the base branch, and {cause}", advice)
