"""Loading of the specs in a commit that need not be checked out."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from gitflow_zoo.engine.base_updates.base_branch import resolve_default_branch
from gitflow_zoo.engine.context import RunContext
from gitflow_zoo.errors import Refused, ZooError
from gitflow_zoo.git.store import GitStore
from gitflow_zoo.spec.artifact_paths import SPECS_DIRECTORY
from gitflow_zoo.spec.loader import find_spec_files, load_spec
from gitflow_zoo.spec.model import Workflow


class TriggeredSpecs(NamedTuple):
    """The specs under `root` that have triggers, by path, and a message for each one that failed to load."""

    root: Path
    workflows: dict[Path, Workflow]
    errors: list[str]


def load_triggered_specs(root: Path) -> TriggeredSpecs:
    specs = TriggeredSpecs(root, {}, [])
    for path in find_spec_files(root):
        try:
            if b"triggers" in path.read_bytes().replace(b"\0", b""):
                specs.workflows[path] = load_spec(path, display_path=str(path.relative_to(root))).workflow
        except ZooError as error:
            specs.errors.append(f"{path.name} failed to load, so its triggers are ignored: {error}")
    return specs


@contextlib.contextmanager
def export_triggered_specs(store: GitStore, commit: str) -> Iterator[TriggeredSpecs]:
    """Write the specs of `commit` to a temporary directory, and load them.

    The rest of the tree is written only if a spec fails to load without it.
    """
    with TemporaryDirectory() as directory:
        root, tree = Path(directory).resolve(), store.trees.get_commit_tree(commit)
        _write_files(store, store.trees.get_entry(tree, SPECS_DIRECTORY), root / SPECS_DIRECTORY)
        if (specs := load_triggered_specs(root)).errors:
            _write_files(store, tree, root)
            specs = load_triggered_specs(root)
        yield specs


def is_trigger_command(context: RunContext, name: str) -> bool:
    """Return True if `/zoo name` starts a run of a spec on the default branch."""
    if not (default_branch := resolve_default_branch(context)):
        return False
    with export_triggered_specs(context.store, default_branch.tip) as specs:
        rules = (workflow.triggers.rules.get("command") for workflow in specs.workflows.values())
        return any(rule and name in rule.names for rule in rules)


def _write_files(store: GitStore, tree: str, directory: Path) -> None:
    for relative_path, entry in store.trees.iter_files(tree) if tree else ():
        if not (path := (directory / relative_path).resolve()).is_relative_to(directory):
            raise Refused(f"The default branch has the invalid path {relative_path!a}. Remove it.")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(store.trees.read_content(entry))
