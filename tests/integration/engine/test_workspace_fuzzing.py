"""Repeatedly populates, modifies and resets one workspace, and checks that it always matches a new workspace."""

import os
import random
import shutil

import pytest

from gitflow_zoo.git.trees import (
    EXECUTABLE_MODE,
    FILE_MODE,
    SUBMODULE_MODE,
    SYMLINK_MODE,
    get_entry_mode,
)
from gitflow_zoo.workspace import base, checkout
from gitflow_zoo.workspace.pool import WorkspacePool

PATH_COMPONENTS = "abc"
"""A small set, so that files, directories and symbolic links often replace each other at the same path."""


def generate_path(rng):
    return "/".join(rng.choices(PATH_COMPONENTS, k=rng.randint(1, 3)))


def generate_tree(rng, trees, tree, modes, external_directory):
    for _ in range(rng.randint(0, 6)):
        mode = rng.choice(modes)
        content = (
            os.fsencode(rng.choice([external_directory, *PATH_COMPONENTS]))
            if mode == SYMLINK_MODE
            else rng.choice([b"x", b"y"])
        )
        entry = f"{SUBMODULE_MODE} {'1' * 40}" if mode == SUBMODULE_MODE else mode and trees.write_blob(content, mode)
        tree = trees.edit_tree(tree, {generate_path(rng): entry})
    return tree


def read_directory(root):
    """Map each path under `root` to (mode, file content or link target), or to None for a directory."""
    contents = {}
    for directory, subdirectories, filenames in os.walk(root):
        subdirectories[:] = set(subdirectories) - {".git"}
        for path in (os.path.join(directory, name) for name in subdirectories + filenames):
            if os.path.islink(path):
                value = SYMLINK_MODE, os.fsencode(os.readlink(path))
            elif os.path.isfile(path):
                with open(path, "rb") as file:
                    value = EXECUTABLE_MODE if os.stat(path).st_mode & 0o100 else FILE_MODE, file.read()
            else:
                value = None
            contents[os.path.relpath(path, root)] = value
    return contents


def get_expected_contents(trees, tree, has_checkout):
    contents = {}
    for path, _, entry in trees.diff_entries("", tree):
        if (mode := get_entry_mode(entry)) != SYMLINK_MODE or has_checkout:
            contents[path] = None if mode == SUBMODULE_MODE else (mode, trees.read_content(entry))
            contents |= {path[:end]: None for end in range(len(path)) if path[end] == "/"}
    return contents


def modify_randomly(rng, root, external_directory):
    for _ in range(rng.randint(0, 4)):
        path = root / generate_path(rng)
        if os.path.realpath(path.parent) != str(path.parent) or not path.parent.is_dir():
            continue
        if path.is_dir() and not path.is_symlink():
            if rng.random() < 0.5:
                shutil.rmtree(path)
            else:
                path.rename(root.parent / f"moved-{rng.random()}")
        elif path.is_file() and not path.is_symlink() and rng.random() < 0.5:
            if rng.random() < 0.5:
                os.link(path, path := root.parent / f"alias-{rng.random()}")
            path.write_bytes(rng.choice([b"x", b"y"]))
            continue
        path.unlink(missing_ok=True)
        kind = rng.choice(["nothing", "file", "directory", "link"])
        if kind == "directory":
            (path := path / "a").parent.mkdir()
        if kind == "link":
            path.symlink_to(rng.choice([external_directory, *PATH_COMPONENTS]))
        elif kind != "nothing":
            path.write_bytes(b"x")


def assert_changes_detected(workspace, initial_contents, submodule_paths):
    final_contents, changes = read_directory(workspace.root), workspace.find_changes()
    reported_paths = set(changes.changed_paths) | {
        path
        for path, content in final_contents.items()
        if content and any(f"{path}/".startswith(f"{added_path}/") for added_path in changes.added_paths)
    }
    changed_paths = {
        path for path in initial_contents | final_contents if initial_contents.get(path) != final_contents.get(path)
    }
    ignored_paths = {
        path
        for path in changed_paths | reported_paths
        for submodule in submodule_paths
        if f"{path}/".startswith(f"{submodule}/")
    }
    assert reported_paths - ignored_paths == changed_paths - ignored_paths


@pytest.mark.parametrize("seed", range(int(os.environ.get("ZOO_FUZZ_CASES", 24))))
def test_reused_workspace_matches_new_one_and_external_files_are_unchanged(project, monkeypatch, seed):
    rng, external_directory, has_checkout = random.Random(seed), project.home / "outside", seed % 4 > 0
    for path in "a/a/a", "a/b", "b/a", "b/c/a", "c":
        (external_directory / path).parent.mkdir(parents=True, exist_ok=True)
        (external_directory / path).write_text("not ours")
    external_contents = read_directory(external_directory)
    monkeypatch.setattr(checkout, "MAX_RESTORED_FILE_COUNT", rng.choice([0, 1, 500]))
    if seed % 3:
        monkeypatch.setattr(base, "MIN_MONITORED_FILE_COUNT", 0)
        monkeypatch.setattr(base, "MAX_UNMONITORED_SCAN_COUNT", 0)
    with project.open_zoo() as zoo:
        trees = zoo.store.trees
        pool, previous_workspace = WorkspacePool(trees, project.environ), None
        for iteration in range(40):
            if iteration % 10 == 0:
                base_modes = [FILE_MODE, FILE_MODE, EXECUTABLE_MODE, SYMLINK_MODE, SYMLINK_MODE, SUBMODULE_MODE]
                base_tree = generate_tree(rng, trees, "", base_modes, external_directory)
                base_commit = zoo.store.objects.write_commit(trees.ensure_tree_oid(base_tree), [], b"Base\n")
            tree = generate_tree(rng, trees, base_tree, [FILE_MODE, EXECUTABLE_MODE, ""], external_directory)
            with pool.acquire_workspace(has_checkout) as workspace:
                assert previous_workspace in (None, workspace), "the previous workspace could not be reset for reuse"
                workspace.populate_files(tree, "", base_commit, {})
            initial_contents = read_directory(workspace.root)
            assert initial_contents == get_expected_contents(trees, tree, has_checkout)
            modify_randomly(rng, workspace.root, external_directory)
            submodule_paths = [
                path
                for path, _, new_entry in trees.diff_entries("", tree)
                if get_entry_mode(new_entry) == SUBMODULE_MODE
            ]
            assert_changes_detected(workspace, initial_contents, submodule_paths)
            with pool.release_workspace(workspace, is_reusable=True):
                pass
            assert read_directory(external_directory) == external_contents
            previous_workspace = workspace
            if rng.random() < 0.2:
                pool.close()
                previous_workspace = None
