"""Extract artifacts from Git trees, insert them into trees, and validate them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial

from msgspec.structs import replace

from gitflow_zoo.core.values import ArtifactMap, ArtifactVersion, TreeEntry
from gitflow_zoo.git.attributes import TreeAttributes
from gitflow_zoo.git.trees import (
    SUBMODULE_MODE,
    SYMLINK_MODE,
    TreeStore,
    get_entry_mode,
    get_entry_oid,
    is_directory_entry,
    is_file_entry,
)
from gitflow_zoo.spec import artifact_content as content
from gitflow_zoo.spec.artifact_paths import get_forbidden_path_reason
from gitflow_zoo.spec.model import Artifact
lazy from gitflow_zoo.git.merge import CONFLICT_MARKER
lazy from gitflow_zoo.spec.diff_lines import DiffLines, describe_diff_lines, parse_diff_lines

SecretDetector = Callable[[bytes], bool] | None
"""Returns True if file content contains a secret. Used for files that no worker has checked."""
MAX_ARTIFACT_ERROR_COUNT = 20
FILE_TOO_LARGE_MESSAGE = f"is larger than {content.MAX_ARTIFACT_FILE_BYTES // 2**20} MB, the limit for a file"
INVALID_MODE_NAMES = {SYMLINK_MODE: "symbolic link", SUBMODULE_MODE: "nested repository"}
"""The entry modes that an artifact must not have, with their names for error messages."""


class ArtifactTree:
    """Artifact operations on the trees of a `TreeStore`."""

    def __init__(self, trees: TreeStore) -> None:
        self.trees = trees
        self._diff_lines_by_entry: dict[TreeEntry, DiffLines] = {}

    def extract_artifact(
        self, tree: TreeEntry, path: str, reference_entry: TreeEntry = "", excluded_paths: Iterable[str] = ()
    ) -> TreeEntry:
        """Return the artifact at `path` in `tree`.

        A directory artifact omits protected paths. Its `excluded_paths` belong to other artifacts, so their content
        is taken from `reference_entry` instead of `tree`.
        """
        if not path.endswith("/"):
            return self.trees.get_entry(tree, path)
        changes = {
            excluded_path: self.trees.get_entry(reference_entry, excluded_path.removeprefix(path))
            for excluded_path in excluded_paths
        }
        deletions = dict.fromkeys(self._iter_protected_paths(tree, path), "")
        return self.trees.get_entry(self.trees.edit_tree(tree, changes | deletions), path)

    def insert_artifacts(self, tree: TreeEntry, entries: ArtifactVersion) -> TreeEntry:
        """Return `tree` with `entries` inserted. Protected paths are unchanged, even inside a directory artifact."""
        protected_entries = {
            protected_path: self.trees.get_entry(tree, protected_path)
            for path in entries
            for protected_path in self._iter_protected_paths(tree, path)
        }
        return self.trees.edit_tree(tree, entries | protected_entries)

    def validate_outputs(
        self,
        artifacts: Mapping[str, Artifact],
        outputs: ArtifactMap,
        base: TreeEntry,
        contains_secret: SecretDetector = None,
        should_check_markers: bool = False,
        pull_diff: TreeEntry | None = None,
    ) -> list[str]:
        """Return an error message for each missing or invalid file in `outputs`, up to `MAX_ARTIFACT_ERROR_COUNT`.

        In a directory artifact without a schema, files that are unchanged from `base` are skipped. With
        `should_check_markers`, a file must have none of the conflict markers that the engine writes. `pull_diff` is
        the diff of the run's pull request, to which the comments of a review are limited.
        """
        errors: list[str] = []
        files: list[tuple[Artifact, str, TreeEntry]] = []
        for name, version in outputs.items():
            for path, entry in version.items():
                if not entry:
                    errors.append(f"{path} is missing" + (", or has no files" if path.endswith("/") else ""))
                elif is_directory_entry(entry) != path.endswith("/"):
                    errors.append(f"{path} must be a {'directory' if path.endswith('/') else 'plain file'}")
                else:
                    should_skip_unchanged = is_directory_entry(entry) and artifacts[name].schema is None
                    base_entry = self.trees.get_entry(base, path) if should_skip_unchanged else ""
                    files += (
                        (artifacts[name], file_path, file_entry)
                        for file_path, _, file_entry in self.trees.diff_entries(base_entry, entry, path)
                        if file_entry
                    )
        filtered_paths = TreeAttributes(self.trees, [base]).find_filters(path for _, path, _ in files)
        for artifact, path, entry in files:
            if path not in filtered_paths:
                if should_check_markers and self._has_conflict_markers(entry):
                    errors.append(f"{path} still has conflict markers")
                errors += self._validate_file(artifact, path, entry, base, contains_secret, pull_diff)
            elif entry != self.trees.get_entry(base, path):
                errors.append(f"{path} is under a Git filter such as LFS")
        return errors[:MAX_ARTIFACT_ERROR_COUNT]

    def read_diff_lines(self, pull_diff: TreeEntry) -> DiffLines:
        """Return the lines of the blob `pull_diff` on which a review can comment."""
        if pull_diff not in self._diff_lines_by_entry:
            diff = self.trees.read_content(pull_diff) if pull_diff else b""
            self._diff_lines_by_entry[pull_diff] = parse_diff_lines(diff)
        return self._diff_lines_by_entry[pull_diff]

    def describe_review_lines(self, artifact: Artifact, pull_diff: TreeEntry | None) -> Artifact:
        """Return `artifact`, with the lines that can have comments in its description if it is posted as a review."""
        if (diff_lines := self._find_review_lines(artifact, pull_diff)) is None:
            return artifact
        return replace(artifact, description=f"{artifact.description} {describe_diff_lines(diff_lines)}".lstrip())

    def _find_review_lines(self, artifact: Artifact, pull_diff: TreeEntry | None) -> DiffLines | None:
        is_review = any(post.type == "review" for post in artifact.posts)
        return self.read_diff_lines(pull_diff) if is_review and pull_diff is not None else None

    def _has_conflict_markers(self, entry: TreeEntry) -> bool:
        return is_file_entry(entry) and b"\n" + CONFLICT_MARKER in b"\n" + self.trees.read_content(entry)

    def _validate_file(
        self,
        artifact: Artifact,
        path: str,
        entry: TreeEntry,
        base: TreeEntry,
        contains_secret: SecretDetector,
        pull_diff: TreeEntry | None,
    ) -> list[str]:
        if reason := get_forbidden_path_reason(path):
            return [f"{path!r} cannot be an artifact: {reason}"]
        if mode_name := INVALID_MODE_NAMES.get(get_entry_mode(entry)):
            return [f"{path} is a {mode_name}"]
        if self.trees.objects.get_object_size(get_entry_oid(entry)) > content.MAX_ARTIFACT_FILE_BYTES:
            return [f"{path} {FILE_TOO_LARGE_MESSAGE}"]
        if contains_secret and contains_secret(self.trees.read_content(entry)):
            return [f"{path} contains a secret"]
        return content.validate_artifact_file(
            artifact,
            path,
            partial(self.trees.read_content, entry),
            partial(self._read_optional_file, base, path),
            self._find_review_lines(artifact, pull_diff),
        )

    def _read_optional_file(self, tree: TreeEntry, path: str) -> bytes:
        entry = self.trees.get_entry(tree, path)
        return self.trees.read_content(entry) if is_file_entry(entry) else b""

    def _iter_protected_paths(self, tree: TreeEntry, path: str) -> Iterator[str]:
        """Yield the paths under `path` in `tree` that no artifact may contain.

        Such paths occur only at the top level or directly inside specs/.
        """
        for directory in {"./": ("", "specs/"), "specs/": ("specs/",)}.get(path, ()):
            names = self.trees.list_entries(self.trees.get_entry(tree, directory or "./"))
            yield from (directory + name for name in names if get_forbidden_path_reason(directory + name))
