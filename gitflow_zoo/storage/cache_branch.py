"""The branch on which the runs of one spec leave their results for later runs.

Its tree has a directory for each cached stage, and one for the previous run. Each has `index.json`, and in `objects/`
everything that the index refers to, so that a look-up needs no earlier run and `git gc` prunes nothing.
"""

from collections.abc import Callable, Iterable

import msgspec

from gitflow_zoo.core.reuse import ApprovalCitation, PreviousRun
from gitflow_zoo.core.values import (
    AnsweredQuestion,
    ArtifactMap,
    ArtifactVersion,
    Note,
    TreeEntry,
    flatten_artifacts,
)
from gitflow_zoo.errors import ZooError
from gitflow_zoo.git.record_branch import RecordBranch
from gitflow_zoo.git.trees import TreeStore, get_entry_oid, is_directory_entry, is_file_entry
from gitflow_zoo.spec.record import Record

_STAGES_DIRECTORY = "stages/"
_PREVIOUS_RUN_DIRECTORY = "previous-run/"


class CacheEntry(Record, frozen=True, kw_only=True):
    """One accepted result. The fields are those of `CacheKey` and `ResultImported`."""

    digest: str = ""
    """Empty if the result is only a starting point."""
    approving_agent: str = ""
    run: str
    outputs: ArtifactMap = {}
    generated_outputs: ArtifactMap = {}
    inputs: ArtifactMap = {}
    approval: ApprovalCitation | None = None
    is_corrected: bool = False
    """Whether people added edits or notes in `run`, which no other run's earlier result has."""
    summary: str = ""
    notes: tuple[Note, ...] = ()
    answered_questions: tuple[AnsweredQuestion, ...] = ()


class CacheSlot(Record, frozen=True, kw_only=True):
    """The results with one `CacheKey.slot`, and how the base branch relates to them."""

    entries: tuple[CacheEntry, ...]
    """The most recently used first."""
    base: str
    ancestors: ArtifactVersion = {}
    """By output path, the common ancestor of the first entry and of the version in the commit `base`."""
    item_key: str | None = None
    item_files: tuple[str, ...] = ()
    path_scope: str = ""
    """A digest of what selects the output paths, besides the item."""
    list_scope: str = ""
    """A digest of the params that narrowed the `foreach` list."""
    is_removed: bool = False
    """Whether a run has found the item gone from the list, and its files gone from the base."""

    def list_versions(self, path: str) -> list[TreeEntry]:
        return [version for entry in self.entries if (version := flatten_artifacts(entry.outputs).get(path))]


type StageSlots = dict[str, CacheSlot]


class CacheContent:
    """The tree of a cache branch. The `write_` methods change only `tree`."""

    def __init__(self, trees: TreeStore, branch_name: str, tip: str | None) -> None:
        self._trees, self._branch_name = trees, branch_name
        self.tree = trees.get_commit_tree(tip) if tip else ""

    def list_stage_names(self) -> list[str]:
        return list(self._trees.list_entries(self._trees.get_entry(self.tree, _STAGES_DIRECTORY)))

    def read_slots(self, stage_name: str) -> StageSlots:
        return self._read_index(f"{_STAGES_DIRECTORY}{stage_name}/", dict[str, CacheSlot]) or {}

    def write_slots(self, stage_name: str, slots: StageSlots) -> None:
        versions = [slot.ancestors for slot in slots.values()]
        for entry in (entry for slot in slots.values() for entry in slot.entries):
            versions += [*entry.outputs.values(), *entry.generated_outputs.values(), *entry.inputs.values()]
        self._write_index(f"{_STAGES_DIRECTORY}{stage_name}/", slots, versions)

    def read_previous_run(self) -> PreviousRun | None:
        return self._read_index(_PREVIOUS_RUN_DIRECTORY, PreviousRun)

    def write_previous_run(self, previous_run: PreviousRun) -> None:
        self._write_index(_PREVIOUS_RUN_DIRECTORY, previous_run, previous_run.artifacts.values())

    def _read_index[T](self, directory: str, index_type: type[T]) -> T | None:
        entry = self._trees.get_entry(self.tree, f"{directory}index.json")
        try:
            return msgspec.json.decode(self._trees.read_content(entry), type=index_type) if entry else None
        except (ValueError, RecursionError) as error:
            raise ZooError(
                f"{directory}index.json on {self._branch_name} cannot be read ({error}). "
                "Revert the commit that changed it, or delete that branch."
            ) from None

    def _write_index(self, directory: str, index: object, versions: Iterable[ArtifactVersion]) -> None:
        changes = {directory: "", f"{directory}index.json": self._trees.write_blob(msgspec.json.encode(index))}
        for entry in (entry for version in versions for entry in version.values()):
            if is_file_entry(entry) or is_directory_entry(entry):
                changes[f"{directory}objects/{get_entry_oid(entry)}"] = entry
        self.tree = self._trees.edit_tree(self.tree, changes)


class CacheBranch:
    def __init__(self, branch: RecordBranch) -> None:
        self._branch, self._trees = branch, branch.store.trees

    def fetch_content(self) -> CacheContent:
        return CacheContent(self._trees, self._branch.name, self._branch.fetch_tip())

    def update_content(self, change_content: Callable[[CacheContent], None], subject: str) -> None:
        """Commit what `change_content` does to the current content. It is called again after a concurrent update."""

        def build_commit(tip: str | None) -> str | None:
            content = CacheContent(self._trees, self._branch.name, tip)
            original_tree = content.tree
            change_content(content)
            if content.tree == original_tree:
                return None
            parents = [tip] if tip else []
            return self._trees.objects.write_commit(get_entry_oid(content.tree), parents, f"{subject}\n".encode())

        self._branch.update_tip(build_commit, "holds the results that later runs reuse")
