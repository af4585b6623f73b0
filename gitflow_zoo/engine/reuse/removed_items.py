"""Finding the files of the items that have left a cached stage's `foreach` list."""

from collections.abc import Iterable

from gitflow_zoo.core.values import ForeachItem, find_covering_path
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.engine.reuse.base_edits import BaseEditReader, is_edited_in_place
from gitflow_zoo.engine.reuse.cache_keys import compute_list_scope, compute_path_scope
from gitflow_zoo.spec.templates.references import list_variable_members
from gitflow_zoo.storage.cache_branch import CacheSlot, StageSlots


def select_removed_slots(
    context: RunContext, stage_name: str, slots: StageSlots, items: Iterable[ForeachItem]
) -> StageSlots:
    """Return those of `slots` whose item has left the list, as opposed to being outside this run's part of it."""
    stage, current_keys = context.state.workflow.stages[stage_name], {item.key for item in items}
    absent_slots = {
        slot_id: slot
        for slot_id, slot in slots.items()
        if slot.item_key is not None and slot.item_key not in current_keys
    }
    if not absent_slots:
        return {}
    path_scope, list_scope = compute_path_scope(context, stage), compute_list_scope(context, stage)
    expressions = stage.foreach_dimensions.values() or [stage.foreach or ""]
    is_partial_list = any(
        name in ("run", "previous_run")
        for expression in expressions
        for name, _ in list_variable_members(expression, is_template=False)
    )

    def has_left_list(slot: CacheSlot) -> bool:
        if not all(context.trees.get_entry(context.base_tree, path) for path in slot.item_files):
            return True
        return not is_partial_list and (not slot.item_files or slot.list_scope == list_scope)

    return {
        slot_id: slot for slot_id, slot in absent_slots.items() if slot.path_scope == path_scope and has_left_list(slot)
    }


def find_removed_paths(
    context: RunContext, base_edits: BaseEditReader, stage_name: str, slots: StageSlots, items: Iterable[ForeachItem]
) -> dict[str, str]:
    """Return the base's paths that the stage wrote for removed items, each with its artifact's name.

    A file that the stage only edits stays. So does one that appears after the removal, unless a delivery added it.
    """
    workflow = context.state.workflow
    own_artifacts = {
        name
        for name in workflow.stages[stage_name].outputs
        if workflow.artifacts[name].deliver and not is_edited_in_place(workflow, name)
    }
    return {
        path: name
        for slot in select_removed_slots(context, stage_name, slots, items).values()
        for entry in slot.entries[:1]
        for name in own_artifacts.intersection(entry.outputs)
        for path in entry.outputs[name]
        if context.trees.get_entry(context.base_tree, path)
        and not any(find_covering_path(item_path, (path,)) for item_path in slot.item_files)
        and (not slot.is_removed or base_edits.find_ancestor(slot, path))
    }
