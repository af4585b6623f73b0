"""Combining a cached result with what has happened to its files on the base branch.

Whether a file on the base is an edit of the result or predates it depends on whether the result was ever merged.
History shows that: the result's version appears in a commit since the slot was last updated.
"""

from typing import NamedTuple

from gitflow_zoo.core.values import ArtifactMap, ArtifactVersion, TreeEntry, flatten_artifacts
from gitflow_zoo.engine.branches.output_merge import BASE_LABEL, merge_outputs, select_conflict_sides
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.git.commit_ranges import CommitRangeReader
from gitflow_zoo.git.merge import FileConflict
from gitflow_zoo.spec.model import Workflow
from gitflow_zoo.storage.cache_branch import CacheSlot

type _FileVersions = set[tuple[str, TreeEntry]]


class MergedResult(NamedTuple):
    outputs: ArtifactMap
    """In a conflict, an author starts from the base's lines. Other stages keep their own, as with any edit."""
    generated_outputs: ArtifactMap
    unmerged_outputs: ArtifactMap
    """Each file as it is on the base if it has changed there, and otherwise as it was cached."""
    conflicts: dict[str, FileConflict]


def is_edited_in_place(workflow: Workflow, artifact: str) -> bool:
    """Return True if a stage starts from the base's version of `artifact`, so that every later version includes it."""
    return any(
        artifact in stage.inputs and artifact in stage.outputs and artifact not in stage.sources
        for stage in workflow.stages.values()
    )


def is_delivered_by(workflow: Workflow, stage_name: str, artifact: str) -> bool:
    """Return True if the base branch can get the version of `artifact` that the stage `stage_name` writes."""
    return workflow.artifacts[artifact].deliver and not any(
        artifact in stage.outputs
        and stage_name in stage.sources.get(artifact, ())
        and not stage.is_optional
        and (stage.cache or stage.kind != "gate")
        for stage in workflow.stages.values()
    )


class BaseEditReader:
    def __init__(self, context: RunContext) -> None:
        self._context = context
        self._versions_by_range: dict[tuple[str, str], _FileVersions | None] = {}

    def merge_result(
        self, stage_name: str, slot: CacheSlot, outputs: ArtifactMap, generated_outputs: ArtifactMap
    ) -> MergedResult | None:
        """Return cached outputs with the base's changes, or None if they are not related to the base."""
        context, workflow = self._context, self._context.state.workflow
        ancestors: ArtifactMap = {}
        base_outputs: ArtifactMap = {}
        unmerged_outputs = {name: dict(version) for name, version in outputs.items()}
        generated_outputs = {name: dict(version) for name, version in generated_outputs.items()}
        for name, version in outputs.items():
            is_in_place = is_edited_in_place(workflow, name)
            for path, cached_entry in (
                version.items() if is_in_place or is_delivered_by(workflow, stage_name, name) else ()
            ):
                if (ancestor := self.find_ancestor(slot, path)) is None:
                    return None
                base_entry = context.artifact_tree.extract_artifact(context.base_tree, path)
                ancestors.setdefault(name, {})[path] = ancestor
                base_outputs.setdefault(name, {})[path] = base_entry
                changes = self._list_changes(ancestor, base_entry, path)
                unmerged_outputs[name][path] = self._replace_files(cached_entry, path, changes)
                if is_in_place and (generated_entry := generated_outputs.get(name, {}).get(path)):
                    # The next attempt starts from these changes, so they are not edits that it would lack.
                    edits = self._list_changes(generated_entry, cached_entry, path)
                    changes = {file_path: entry for file_path, entry in changes.items() if file_path not in edits}
                    generated_outputs[name][path] = self._replace_files(generated_entry, path, changes)
        merge = merge_outputs(context, ancestors, outputs, base_outputs, BASE_LABEL)
        merged_outputs = select_conflict_sides(
            context, merge, "theirs" if workflow.stages[stage_name].has_author else "ours"
        )
        return MergedResult(merged_outputs, generated_outputs, unmerged_outputs, merge.conflicts)

    def find_ancestor(self, slot: CacheSlot, path: str) -> TreeEntry | None:
        """Return the common ancestor of the versions of `path` in `slot` and on the base.

        A path that the base lacks has an empty one, so that it is written again. A directory may have none.
        """
        context = self._context
        base_entry = context.artifact_tree.extract_artifact(context.base_tree, path)
        ancestor, versions = slot.ancestors.get(path, ""), slot.list_versions(path)
        if not (base_entry and versions) or base_entry == versions[0]:
            return base_entry
        if (history := self._read_file_versions(slot.base)) is None:
            return base_entry if base_entry in (ancestor, *versions) else None if path.endswith("/") else ""
        merged_files: ArtifactVersion = {}
        # An entry that precedes the ancestor is no candidate. If its version returns, a person has restored it.
        candidate_paths = set(self._list_changes(ancestor, versions[0], path))
        for version in versions:
            changes = self._list_changes(ancestor, version, path)
            candidate_paths = (candidate_paths & changes.keys()) - merged_files.keys()
            merged_files |= {name: changes[name] for name in candidate_paths if (name, changes[name]) in history}
        return self._replace_files(ancestor, path, merged_files)

    def is_review_applicable(self, slot: CacheSlot, outputs: ArtifactMap) -> bool:
        """Return False if `outputs` would change the base in a way that their reviewers did not see.

        They saw the difference from the base of their time. That may have been another branch, with its own edits, or
        people may have deleted the merged files since.
        """
        context, artifacts = self._context, self._context.state.workflow.artifacts
        for path, entry in flatten_artifacts(
            {name: outputs[name] for name in outputs if artifacts[name].deliver}
        ).items():
            base_entry = context.artifact_tree.extract_artifact(context.base_tree, path)
            ancestor, versions = slot.ancestors.get(path, ""), slot.list_versions(path)
            if base_entry == entry or base_entry in versions:
                continue
            if (history := self._read_file_versions(slot.base)) is None:
                if base_entry != ancestor:
                    return False
            elif not (base_entry or slot.is_removed):
                files = (file for version in versions for file in self._list_changes("", version, path).items())
                if ancestor or not history.isdisjoint(files):
                    return False
        return True

    def _list_changes(self, old_entry: TreeEntry, new_entry: TreeEntry, path: str) -> ArtifactVersion:
        return {name: entry for name, _, entry in self._context.trees.diff_entries(old_entry, new_entry, path)}

    def _replace_files(self, entry: TreeEntry, path: str, changes: ArtifactVersion) -> TreeEntry:
        trees = self._context.trees
        return trees.get_entry(trees.edit_tree("", {path: entry} | changes), path) if changes else entry

    def _read_file_versions(self, old_base: str) -> _FileVersions | None:
        """Return each version that a commit since `old_base` wrote, or None if the base does not descend from it."""
        context, state = self._context, self._context.state
        commit_range = old_base, state.plan.base
        if commit_range not in self._versions_by_range:
            origin = context.run_repository.origin if context.branches.is_shared else None
            reader = CommitRangeReader(context.store, origin)
            if origin and origin.has_unfetched_history and state.start_event.base_branch:
                reader.fetch_branch_tip(state.start_event.base_branch)
            is_descendant = reader.is_ancestor(*commit_range)
            self._versions_by_range[commit_range] = reader.list_file_versions(*commit_range) if is_descendant else None
        return self._versions_by_range[commit_range]
