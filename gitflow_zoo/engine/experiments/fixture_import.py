"""Import of a fixtures directory into the object database, so that later syncs do not depend on that directory."""

import stat
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from gitflow_zoo.core.experiments import Fixtures
from gitflow_zoo.core.values import ArtifactVersion
from gitflow_zoo.engine.experiments.fixture_selection import OVERRIDES_DIRECTORY, parse_override_name
from gitflow_zoo.engine.secret_filter import SecretFilter
from gitflow_zoo.errors import Refused
from gitflow_zoo.git.store import GitStore
from gitflow_zoo.git.trees import is_directory_entry
from gitflow_zoo.spec.artifact_content import MAX_ARTIFACT_FILE_BYTES
from gitflow_zoo.spec.diagnostics import escape_unprintable, format_name_suggestion, quote_value
from gitflow_zoo.spec.model import Workflow
from gitflow_zoo.storage.artifact_tree import FILE_TOO_LARGE_MESSAGE
from gitflow_zoo.workspace.filesystem import get_git_file_mode, is_safe_tree_path, walk_files

MAX_FIXTURE_FILE_COUNT = 10_000


def import_fixtures(store: GitStore, directory: Path, workflow: Workflow) -> Fixtures:
    """Store the files in `directory` as a tree. Raise `Refused` if they cannot be the fixtures of `workflow`."""
    try:
        entries = _write_blobs(directory, SecretFilter(store, workflow))
    except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
        path = escape_unprintable(str(error.filename))
        raise Refused(f"Cannot read the fixtures at {path}: {error.strerror}. Give --fixtures a directory.") from None
    tree, display_name = store.trees.edit_tree("", entries), escape_unprintable(str(directory))
    overrides = store.trees.list_entries(store.trees.get_entry(tree, OVERRIDES_DIRECTORY))
    _validate_override_names(
        (name for name, entry in overrides.items() if is_directory_entry(entry)), workflow, display_name
    )
    return Fixtures(directory=display_name, tree=tree)


def _write_blobs(directory: Path, secret_filter: SecretFilter) -> ArtifactVersion:
    files = list(islice(walk_files(directory), MAX_FIXTURE_FILE_COUNT + 1))
    if len(files) > MAX_FIXTURE_FILE_COUNT:
        raise Refused(f"{directory} has more than {MAX_FIXTURE_FILE_COUNT:,} files. Give --fixtures a subdirectory.")
    entries = {}
    for path, file_stat in files:
        if not is_safe_tree_path(path):
            continue
        display_name = f"The fixture {escape_unprintable(str(directory / path))}"
        if not stat.S_ISREG(file_stat.st_mode):
            raise Refused(f"{display_name} is not a regular file. Replace it with one, or remove it.")
        if file_stat.st_size > MAX_ARTIFACT_FILE_BYTES:
            raise Refused(f"{display_name} {FILE_TOO_LARGE_MESSAGE}.")
        content = (directory / path).read_bytes()
        entries[path] = secret_filter.write_checked_blob(display_name, content, get_git_file_mode(file_stat))
    return entries


def _validate_override_names(names: Iterable[str], workflow: Workflow, directory: str) -> None:
    for name in names:
        location = escape_unprintable(f"{directory}/{OVERRIDES_DIRECTORY}/{name}")
        if not (scope := parse_override_name(name)):
            raise Refused(f"{location} has an invalid name. Use STAGE[+ITEM][@ROUND], such as draft@2.")
        if scope.stage not in workflow.stages:
            suggestion = format_name_suggestion(scope.stage, workflow.stages)
            raise Refused(f"{location}: the spec has no stage {quote_value(scope.stage)}; {suggestion}")
