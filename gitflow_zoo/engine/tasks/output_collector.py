"""Collection of an attempt's outputs from its workspace."""

import os
import stat
from collections.abc import Container, Mapping

from msgspec import Struct

from gitflow_zoo.core.redaction import has_secret, redact_secrets
from gitflow_zoo.core.values import ArtifactMap, ArtifactVersion, TreeEntry, find_covering_path, iter_parent_directories
from gitflow_zoo.execution.job import ArtifactBinding
from gitflow_zoo.git.trees import SUBMODULE_MODE, get_entry_mode
from gitflow_zoo.spec.artifact_content import MAX_ARTIFACT_FILE_BYTES
from gitflow_zoo.spec.artifact_paths import get_forbidden_path_reason
from gitflow_zoo.spec.parsing.decoding import MAX_NESTING_DEPTH, NESTING_LIMIT_MESSAGE
from gitflow_zoo.storage.artifact_tree import FILE_TOO_LARGE_MESSAGE, ArtifactTree
from gitflow_zoo.workspace.added_files import classify_added_paths
from gitflow_zoo.workspace.base import Workspace, WorkspaceChanges
from gitflow_zoo.workspace.conversion import normalize_changes
from gitflow_zoo.workspace.filesystem import get_git_file_mode, has_symlink_ancestor
from gitflow_zoo.workspace.ignore_rules import IgnoreRules

MAX_DROPPED_PATH_COUNT = 50


class CollectionRequest(Struct, frozen=True, kw_only=True):
    """The part of an attempt's request that determines its outputs."""

    outputs: Mapping[str, ArtifactBinding]
    base_commit: str
    read_only_paths: frozenset[str]
    overlay_entries: ArtifactVersion
    reference_entries: ArtifactVersion
    """The prior content of each output directory, used for nested paths that belong to other artifacts."""
    secrets: tuple[str, ...]
    should_check_markers: bool
    """Whether the draft may have conflict markers, which the outputs must not keep."""
    pull_diff: TreeEntry | None = None
    """The diff of the run's pull request, if it has one."""

    @property
    def output_paths(self) -> set[str]:
        return {path for binding in self.outputs.values() for path in binding.paths}


class CollectedOutputs(Struct, kw_only=True):
    """The outputs of an attempt, their validation errors, and the changes that are not kept."""

    outputs: ArtifactMap = {}
    problems: list[str] = []
    has_changes: bool = False
    """Whether the attempt changed a file among its outputs."""
    has_leaked_secret: bool = False
    refused_paths: tuple[str, ...] = ()
    """The changed files that are not allowed. They have their earlier content in `outputs`."""
    dropped_paths: tuple[str, ...] = ()


class OutputCollector:
    """Stores and validates the changed files under the output paths, and lists all other changes. Used once."""

    def __init__(
        self,
        request: CollectionRequest,
        workspace: Workspace,
        artifact_tree: ArtifactTree,
        prepared_paths: Container[str],
    ) -> None:
        """`prepared_paths` are the copies of what `prepare` made, which are neither kept nor listed."""
        self._prepared_paths = prepared_paths
        self._request, self._workspace, self._artifact_tree = request, workspace, artifact_tree
        self._trees = artifact_tree.trees
        self._base_tree = self._trees.get_commit_tree(request.base_commit)
        self._output_paths = request.output_paths
        self._read_only_paths = set(request.read_only_paths)
        self._artifact_paths = self._output_paths | self._read_only_paths
        self._problems: list[str] = []
        self._dropped_paths: list[str] = []
        self._ignored_paths: list[str] = []
        self._refused_paths: set[str] = set()
        self._has_leaked_secret = False

    def collect_outputs(self) -> CollectedOutputs:
        request = self._request
        changes = self._store_changes(self._select_changed_files())
        outputs = self._extract_outputs(changes)
        if request.outputs and not self._problems:
            artifacts = {name: binding.artifact for name, binding in request.outputs.items()}
            self._problems = self._artifact_tree.validate_outputs(
                artifacts,
                outputs,
                self._base_tree,
                should_check_markers=request.should_check_markers,
                pull_diff=request.pull_diff,
            )
        empty_paths = {path for version in outputs.values() for path, entry in version.items() if not entry}
        if ignored_paths := [path for path in self._ignored_paths if self._find_output_path(path) in empty_paths]:
            self._problems.append(f".gitignore ignores {', '.join(sorted(ignored_paths)[:3])}")
        dropped_paths = sorted({*self._dropped_paths, *self._ignored_paths})[:MAX_DROPPED_PATH_COUNT]
        return CollectedOutputs(
            outputs=outputs,
            problems=list(map(self._sanitize_text, self._problems)),
            has_changes=bool(changes),
            has_leaked_secret=self._has_leaked_secret,
            refused_paths=tuple(map(self._sanitize_text, sorted(self._refused_paths)[:MAX_DROPPED_PATH_COUNT])),
            dropped_paths=tuple(map(self._sanitize_text, dropped_paths)),
        )

    def _find_output_path(self, path: str) -> str | None:
        """Return the output path that a change to `path` belongs to, or None if the change is not kept."""
        covering_path = find_covering_path(path.removesuffix("/"), self._artifact_paths)
        return covering_path if covering_path in self._output_paths else None

    def _select_changed_files(self) -> list[str]:
        """Return the sorted paths of the changed files that belong to an output."""
        workspace, changes = self._workspace, self._workspace.find_changes()
        self._report_submodule_changes(changes)
        added_paths = [path for path in changes.added_paths if path not in self._prepared_paths]
        with IgnoreRules(workspace, self._base_tree, lambda path: bool(self._find_output_path(path))) as rules:
            added_files = classify_added_paths(
                workspace.root, added_paths, self._output_paths, self._find_output_path, rules
            )
        self._ignored_paths = added_files.ignored_paths
        self._dropped_paths += added_files.undeclared_paths
        file_paths = []
        for path in sorted({*changes.changed_paths, *added_files.output_files}):
            output_path = self._find_output_path(path)
            if not output_path or (output_path in ("./", "specs/") and _is_protected_path(path)):
                self._dropped_paths.append(path)
            elif path.count("/") >= MAX_NESTING_DEPTH:
                self._problems.append(f"{output_path} contains directories {NESTING_LIMIT_MESSAGE}")
            else:
                file_paths.append(path)
        return file_paths

    def _report_submodule_changes(self, changes: WorkspaceChanges) -> None:
        self._dropped_paths += changes.paths_in_submodules
        for path in changes.moved_submodules:
            if self._find_output_path(path):
                self._problems.append(f"{path} is a submodule, and a task cannot change its commit")
            else:
                self._dropped_paths.append(path)
        for path in sorted(self._output_paths):
            for parent in iter_parent_directories(path):
                if get_entry_mode(self._workspace.get_entry(parent)) == SUBMODULE_MODE:
                    self._problems.append(
                        f"{path} is inside the submodule {parent[:-1]}; give the artifact another path"
                    )

    def _store_changes(self, paths: list[str]) -> ArtifactVersion:
        """Write the files at `paths` as `git add` would, and return their entries. A deleted file's entry is ""."""
        changes = {path: self._store_file(path) for path in paths}
        for path, content in normalize_changes(self._workspace.attributes, changes).items():
            changes[path] = self._store_content(path, content, get_entry_mode(changes[path]))
        # In a draft that is kept, a refused file must keep its earlier content instead of being deleted.
        return {path: entry for path, entry in changes.items() if path not in self._refused_paths}

    def _store_file(self, path: str) -> TreeEntry:
        """Write the file at `path` as a blob and return its entry, or "" if there is no file to store.

        A file that is not allowed is reported as a problem and is never written to the repository.
        """
        root = self._workspace.root
        try:
            stat_result = os.lstat(root / path)
        except FileNotFoundError, NotADirectoryError:
            return ""
        if path.rpartition("/")[2] == ".git":
            problem = "creates a nested repository"
        elif stat.S_ISDIR(stat_result.st_mode):
            return ""
        elif stat.S_ISLNK(stat_result.st_mode) or has_symlink_ancestor(root, path):
            problem = "is a symbolic link, or has one as a parent directory"
        elif not stat.S_ISREG(stat_result.st_mode):
            problem = "is not a regular file"
        elif stat_result.st_size > MAX_ARTIFACT_FILE_BYTES:
            problem = FILE_TOO_LARGE_MESSAGE
        else:
            return self._store_content(path, (root / path).read_bytes(), get_git_file_mode(stat_result))
        self._problems.append(f"{path} {problem}")
        self._refused_paths.add(path)
        return ""

    def _store_content(self, path: str, content: bytes, mode: str) -> TreeEntry:
        if has_secret(content, self._request.secrets) or has_secret(os.fsencode(path), self._request.secrets):
            self._problems.append(f"{path} contains a secret")
            self._has_leaked_secret = True
            self._refused_paths.add(path)
            return ""
        return self._trees.write_blob(content, mode)

    def _extract_outputs(self, changes: ArtifactVersion) -> ArtifactMap:
        # If every output is a single changed file, no tree has to be built.
        file_outputs = {path: changes[path] for path in self._output_paths if changes.get(path)}
        tree = self._trees.edit_tree(self._workspace.tree, changes) if file_outputs.keys() != self._output_paths else ""
        reference_entries = self._request.reference_entries
        return {
            name: {
                path: file_outputs.get(path)
                or self._artifact_tree.extract_artifact(
                    tree, path, reference_entries.get(path, ""), _filter_nested_paths(path, self._read_only_paths)
                )
                for path in binding.paths
            }
            for name, binding in self._request.outputs.items()
        }

    def _sanitize_text(self, text: str) -> str:
        """Redact the secrets in `text`, and replace characters that UTF-8 cannot encode."""
        return redact_secrets(text, self._request.secrets).encode(errors="replace").decode()


def _is_protected_path(path: str) -> bool:
    """Return True if `path` is a forbidden path that a `./` or `specs/` output omits without an error."""
    return "/.git" not in path and get_forbidden_path_reason(path) is not None


def _filter_nested_paths(output_path: str, paths: set[str]) -> list[str]:
    """Return the `paths` that are inside `output_path`, if that is a directory."""
    if not output_path.endswith("/"):
        return []
    return [path for path in paths if output_path == "./" or path.startswith(output_path)]
