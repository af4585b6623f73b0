"""Merging people's edits into outputs that were produced without them."""

from gitflow_zoo.core.values import ArtifactMap, Note
from gitflow_zoo.engine.branches.committed_outputs import find_output_problems
from gitflow_zoo.engine.branches.output_merge import (
    EDIT_LABEL,
    build_engine_note,
    describe_conflicts,
    merge_outputs,
    select_conflict_sides,
)
from gitflow_zoo.engine.context import RunContext

_CONFLICT_INTRODUCTION = "An edit conflicts with the new version, which therefore lacks it."


def merge_edits(
    context: RunContext, unedited: ArtifactMap, edited: ArtifactMap, new_outputs: ArtifactMap
) -> tuple[ArtifactMap, tuple[Note, ...]]:
    """Return `new_outputs` with the changes from `unedited` to `edited`, and a note for each edit that is left out.

    Conflicting lines keep their new version. If the merged outputs would be invalid, all lines do.
    """
    merge = merge_outputs(context, unedited, new_outputs, edited, EDIT_LABEL)
    outputs = select_conflict_sides(context, merge, "ours")
    notes = describe_conflicts(context, merge.conflicts, _CONFLICT_INTRODUCTION, EDIT_LABEL)
    if outputs not in (new_outputs, edited) and (problems := find_output_problems(context, outputs)):
        text = f"The edits are left out of the new version, because with them {problems[0]}."
        return new_outputs, (*notes, build_engine_note(context, text))
    return outputs, notes
