"""Storing a run's accepted results for later runs."""

from collections import defaultdict

from msgspec.structs import replace

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.reuse import ApprovalCitation, CacheKey
from gitflow_zoo.core.state.reuse_state import Retraction
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.core.state.task_graph import Task
from gitflow_zoo.core.values import ArtifactMap, ArtifactVersion, Note, flatten_artifacts
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.reuse.base_edits import BaseEditReader
from gitflow_zoo.engine.reuse.cache_keys import compute_list_scope, compute_path_scope
from gitflow_zoo.engine.reuse.previous_run import describe_completed_run
from gitflow_zoo.engine.reuse.removed_items import select_removed_slots
from gitflow_zoo.errors import TaskError, ZooError
from gitflow_zoo.storage.cache_branch import CacheContent, CacheEntry, CacheSlot, StageSlots

MAX_SLOT_ENTRY_COUNT = 8
MAX_CARRIED_NOTE_COUNT = 50


def update_cache(context: RunContext) -> None:
    """Store what has changed since the last `CacheUpdated`, if anything. The ledger must be saved durably.

    A failure is only reported, because the run itself is complete without the cache. The next sync tries again.
    """
    state, reuse = context.state, context.state.reuse
    tasks_by_stage: dict[str, list[Task]] = defaultdict(list)
    for task in filter(None, map(state.tasks.get, sorted(reuse.unsaved_task_ids))):
        if task.status == "done":
            tasks_by_stage[task.stage].append(task)
    is_completed = reuse.is_completion_unsaved and state.terminal_status == "completed"
    if state.start_event.is_experiment or not (
        tasks_by_stage or reuse.retractions or is_completed or reuse.is_merge_unsaved
    ):
        return
    base_edits = BaseEditReader(context)

    def change_content(content: CacheContent) -> None:
        for stage_name, stage in state.workflow.stages.items():
            if stage.cache:
                slots = content.read_slots(stage_name)
                updater = _SlotUpdater(context, base_edits, stage_name, dict(slots))
                if (new_slots := updater.apply_changes(tasks_by_stage[stage_name])) != slots:
                    content.write_slots(stage_name, new_slots)
        if is_completed:
            content.write_previous_run(describe_completed_run(context))

    try:
        context.cache_branch.update_content(change_content, f"Store the results of {state.run}")
    except (ZooError, TaskError) as error:
        context.listener.notice(f"Later runs cannot reuse this run's results until `zoo sync {state.run}`. {error}")
        return
    context.journal.record_event(ev.CacheUpdated())


class _SlotUpdater:
    """Applies a run's unsaved changes to the `slots` of one stage."""

    def __init__(self, context: RunContext, base_edits: BaseEditReader, stage_name: str, slots: StageSlots) -> None:
        self._context, self._base_edits, self._stage_name, self._slots = context, base_edits, stage_name, slots

    def apply_changes(self, accepted_tasks: list[Task]) -> StageSlots:
        context, state = self._context, self._context.state
        for retraction in state.reuse.retractions:
            if retraction.stage == self._stage_name:
                self._retract_entries(retraction)
        stage = state.workflow.stages[self._stage_name]
        if accepted_tasks:
            scopes = compute_path_scope(context, stage), compute_list_scope(context, stage)
        for task in accepted_tasks:
            if state.tasks.is_foreach_parent(task):
                self._update_removed_slots(task)
            elif task.cache_key and _has_imported_result(task):
                self._mark_entry_used(task.cache_key, scopes[1])
            elif task.cache_key:
                self._add_entry(task, task.cache_key, *scopes)
        if state.reuse.is_merge_unsaved:
            self._record_merge()
        return self._slots

    def _retract_entries(self, retraction: Retraction) -> None:
        key = retraction.key
        if slot := self._slots.get(key.slot):
            entries = tuple(
                _retract_entry(entry)
                if entry.outputs == retraction.outputs or (retraction.was_stored and entry.digest == key.digest)
                else entry
                for entry in slot.entries
            )
            self._slots[key.slot] = replace(slot, entries=entries)

    def _add_entry(self, task: Task, key: CacheKey, path_scope: str, list_scope: str) -> None:
        state, slot = self._context.state, self._slots.get(key.slot)
        notes = list_carried_notes(state, task)
        entry = CacheEntry(
            digest=key.digest,
            approving_agent=key.approving_agent,
            run=state.run,
            outputs=task.outputs,
            generated_outputs={} if task.generated_outputs == task.outputs else task.generated_outputs,
            inputs=task.inputs,
            approval=_find_own_approval(task),
            summary=task.initial_summary,
            is_corrected=task.is_edited or notes != (task.imported.notes if task.imported else ()),
            notes=notes,
            answered_questions=task.answered_questions[-MAX_CARRIED_NOTE_COUNT:],
        )
        if slot and not entry.is_corrected and self._has_concurrent_correction(slot, task):
            entries = (*slot.entries[: MAX_SLOT_ENTRY_COUNT - 1], _retract_entry(entry))
            self._slots[key.slot] = replace(slot, entries=entries)
            return
        ancestors, older_entries = self._read_base_versions(task.outputs), []
        # An older result lacks what people have changed since, on the base or in this run, and would revert that.
        if slot and all(
            version in ("", slot.ancestors.get(path), *slot.list_versions(path)) for path, version in ancestors.items()
        ):
            older_entries = [
                _retract_entry(older) if entry.is_corrected or older.digest == key.digest else older
                for older in slot.entries
                if older.outputs != entry.outputs or older.digest not in ("", key.digest)
            ]
        self._slots[key.slot] = CacheSlot(
            entries=(entry, *older_entries)[:MAX_SLOT_ENTRY_COUNT],
            base=state.plan.base,
            ancestors=ancestors,
            item_key=task.item.key if task.item else None,
            item_files=task.item.files if task.item else (),
            path_scope=path_scope,
            list_scope=list_scope,
        )

    def _has_concurrent_correction(self, slot: CacheSlot, task: Task) -> bool:
        """Return True if another run has stored a correction since `task` looked for its starting point."""
        state = self._context.state
        known_run_ids = state.run, task.imported and task.imported.source_run
        is_unseen = any(entry.is_corrected and entry.run not in known_run_ids for entry in slot.entries[:1])
        return is_unseen and not state.start_event.ignores_cache

    def _read_base_versions(self, outputs: ArtifactMap) -> ArtifactVersion:
        artifact_tree, base_tree = self._context.artifact_tree, self._context.base_tree
        return {path: artifact_tree.extract_artifact(base_tree, path) for path in flatten_artifacts(outputs)}

    def _mark_entry_used(self, key: CacheKey, list_scope: str) -> None:
        if slot := self._slots.get(key.slot):
            entries = tuple(sorted(slot.entries, key=lambda entry: entry.digest != key.digest))
            self._slots[key.slot] = replace(
                self._advance_base(slot), entries=entries, list_scope=list_scope, is_removed=False
            )

    def _update_removed_slots(self, parent: Task) -> None:
        context = self._context
        items = [task.item for task in context.state.tasks.get_leaf_tasks(parent) if task.item]
        for slot_id, slot in select_removed_slots(context, parent.stage, self._slots, items).items():
            if slot.is_removed or not slot.entries:
                continue
            if any(context.trees.get_entry(context.base_tree, path) for path in slot.ancestors):
                self._slots[slot_id] = self._adopt_base_edits(slot)
            else:
                # A later file at the same path is not the item's, and must not be deleted.
                self._slots[slot_id] = replace(self._advance_base(slot), is_removed=True)

    def _adopt_base_edits(self, slot: CacheSlot) -> CacheSlot:
        """Return `slot` with people's edits of the files that the run deletes, in case their item returns."""
        entry = slot.entries[0]
        merged = self._base_edits.merge_result(
            self._stage_name, slot, entry.outputs, entry.generated_outputs or entry.outputs
        )
        if merged is None or merged.outputs == entry.outputs:
            return slot
        entry = replace(entry, outputs=merged.outputs, generated_outputs=merged.generated_outputs, approval=None)
        base, ancestors = self._context.state.plan.base, self._read_base_versions(entry.outputs)
        return replace(slot, entries=(entry,), base=base, ancestors=ancestors)

    def _advance_base(self, slot: CacheSlot) -> CacheSlot:
        """Return `slot` as of the run's base, so that the next run reads only the history since then."""
        ancestors = {}
        for path in slot.ancestors:
            if (ancestor := self._base_edits.find_ancestor(slot, path)) is None:
                return slot
            ancestors[path] = ancestor
        return replace(slot, base=self._context.state.plan.base, ancestors=ancestors)

    def _record_merge(self) -> None:
        """Make the merged results the ancestors. After a squash with people's edits, history does not have them."""
        state = self._context.state
        if not (state.delivery and (merge := state.delivery.merge)):
            return
        for task in state.tasks.get_leaf_tasks(state.tasks[self._stage_name]):
            if task.cache_key and (slot := self._slots.get(task.cache_key.slot)) and slot.entries:
                merged_versions = {
                    path: version
                    for path, version in flatten_artifacts(slot.entries[0].outputs).items()
                    if version == self._context.artifact_tree.extract_artifact(merge.content.tree, path)
                    and version != slot.ancestors.get(path)
                }
                if merged_versions:
                    ancestors = slot.ancestors | merged_versions
                    self._slots[task.cache_key.slot] = replace(slot, base=merge.commit, ancestors=ancestors)


def _retract_entry(entry: CacheEntry) -> CacheEntry:
    return replace(entry, digest="", approval=None)


def _has_imported_result(task: Task) -> bool:
    if not (task.imported and task.reused_from) or task.approval:
        return False
    return task.is_approved or task.outputs == task.imported.outputs


def _find_own_approval(task: Task) -> ApprovalCitation | None:
    """Return the approval of exactly the outputs and inputs that `task` has now, unless a timeout gave it."""
    approval = task.approval
    if not (task.is_approved and approval and approval.method != "timeout"):
        return None
    is_exact = (approval.outputs.get(task.id), approval.inputs.get(task.id)) == (task.outputs, task.inputs)
    return task.approval_citation if is_exact else None


def list_carried_notes(state: State, task: Task) -> tuple[Note, ...]:
    """Return the reviewers' latest notes, without what ties them to this run's commits and threads."""

    def is_automatic(note: Note) -> bool:
        author_task = state.tasks.get(note.by)
        return note.by == "zoo" or (author_task is not None and state.get_stage(author_task).loop is not None)

    notes = [note for note in task.notes if not is_automatic(note)][-MAX_CARRIED_NOTE_COUNT:]
    return tuple(Note(text=note.text, by=note.by, path=note.path, quote=note.quote) for note in notes)
