"""Looking up what earlier runs have left for a task."""

from functools import cached_property

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.reuse import ApprovalCitation, CacheKey
from gitflow_zoo.core.state.task_graph import Task
from gitflow_zoo.core.values import ArtifactMap
from gitflow_zoo.engine.branches.committed_outputs import find_output_problems
from gitflow_zoo.engine.branches.output_merge import BASE_LABEL, describe_conflicts
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.input_resolver import InputResolver, get_input_versions
from gitflow_zoo.engine.reuse.base_edits import BaseEditReader
from gitflow_zoo.engine.reuse.cache_keys import CacheKeyBuilder
from gitflow_zoo.engine.reuse.removed_items import find_removed_paths
from gitflow_zoo.storage.cache_branch import CacheContent, CacheEntry, StageSlots


class CacheReader:
    """Reads the cache as it was at the first look-up."""

    def __init__(self, context: RunContext, input_resolver: InputResolver) -> None:
        self._context, self._input_resolver = context, input_resolver
        self._key_builder = CacheKeyBuilder(context, input_resolver)
        self._base_edits = BaseEditReader(context)
        self._slots_by_stage: dict[str, StageSlots] = {}

    @cached_property
    def _content(self) -> CacheContent:
        return self._context.cache_branch.fetch_content()

    def _get_slots(self, stage_name: str) -> StageSlots:
        if stage_name not in self._slots_by_stage:
            self._slots_by_stage[stage_name] = self._content.read_slots(stage_name)
        return self._slots_by_stage[stage_name]

    def extend_evaluation(self, task: Task, event: ev.AnyEvent) -> list[ev.AnyEvent]:
        """Return the events that replace `event`, the evaluation of `task`."""
        if isinstance(event, ev.StageExpanded):
            slots = self._get_slots(task.stage)
            event.removed_paths = find_removed_paths(self._context, self._base_edits, task.stage, slots, event.items)
        elif isinstance(event, ev.TaskBecameReady) and not _has_own_work(task):
            return [event, *filter(None, [self._find_result(task, event)])]
        return [event]

    def _find_result(self, task: Task, ready_event: ev.TaskBecameReady) -> ev.ResultImported | None:
        """Return the event that gives `task` an earlier result or a draft after `ready_event`, or None."""
        slots = self._get_slots(task.stage)
        key = self._key_builder.build_key(task, ready_event.fingerprint) if slots else None
        if not (key and (slot := slots.get(key.slot)) and slot.entries):
            return None
        entry = next((entry for entry in slot.entries if entry.digest == key.digest), slot.entries[0])
        outputs = self._select_current_paths(task, entry.outputs)
        generated_outputs = self._select_current_paths(task, entry.generated_outputs or entry.outputs)
        if not (merged := self._base_edits.merge_result(task.stage, slot, outputs, generated_outputs)):
            return None
        has_author = self._context.state.get_stage(task).has_author
        must_resolve_conflicts = has_author and bool(merged.conflicts)
        is_draft = entry.digest != key.digest or must_resolve_conflicts or task.requires_rerun
        is_draft = is_draft or (merged.outputs != outputs and bool(find_output_problems(self._context, merged.outputs)))
        has_new_content = merged.outputs != merged.unmerged_outputs
        approval = self._select_approval(task, key, entry, requires_review=is_draft or has_new_content)
        approval = approval if approval and self._base_edits.is_review_applicable(slot, outputs) else None
        has_edits = merged.generated_outputs != merged.outputs and not must_resolve_conflicts
        introduction = f"The result of {entry.run} conflicts with a change from {BASE_LABEL}. " + (
            "The draft has that change. Keep what both sides intend." if has_author else "This version lacks it."
        )
        return ev.ResultImported(
            task=task.id,
            source_run=entry.run,
            is_draft=is_draft,
            outputs=merged.outputs,
            generated_outputs=merged.generated_outputs if has_edits else {},
            approval=approval,
            approved_outputs=merged.unmerged_outputs if approval and has_new_content else {},
            source_inputs=entry.inputs if is_draft else {},
            summary="" if is_draft else entry.summary,
            notes=entry.notes,
            answered_questions=entry.answered_questions,
            conflicts=describe_conflicts(self._context, merged.conflicts, introduction, BASE_LABEL),
            cache_key=None if is_draft else key,
        )

    def _select_current_paths(self, task: Task, outputs: ArtifactMap) -> ArtifactMap:
        """Return `outputs` without the files that have left a collection which the gate-only `task` reviews."""
        if self._context.state.get_stage(task).kind != "gate":
            return outputs
        inputs = get_input_versions(self._input_resolver.resolve_inputs(task))
        return {
            name: {path: version[path] for path in inputs[name] if path in version}
            for name, version in outputs.items()
            if name in inputs
        }

    def _select_approval(
        self, task: Task, key: CacheKey, entry: CacheEntry, requires_review: bool
    ) -> ApprovalCitation | None:
        """Return the approval of `entry` if it holds. Only what a person has approved can be left out of a review."""
        state, approval = self._context.state, entry.approval
        if not (approval and state.get_stage(task).gate and approval.rules == state.compute_rules_digest(task.stage)):
            return None
        is_same_agent = approval.method == "agent" and entry.approving_agent == key.approving_agent
        return approval if approval.is_human or (is_same_agent and not requires_review) else None


def _has_own_work(task: Task) -> bool:
    """Return True if `task` has run, or has edits or notes from this run. Until then, each evaluation looks it up."""
    imported_notes = (*task.imported.notes, *task.imported.conflicts) if task.imported else ()
    return bool(task.round) or task.is_edited or any(note not in imported_notes for note in task.notes)
