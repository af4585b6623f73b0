"""Tests that the names of foreach items are usable in paths and, according to git itself, in refs."""

import subprocess

from gitflow_zoo.spec.artifact_paths import make_safe_item_names


def test_safe_item_names_are_distinct_stable_and_valid_refs():
    keys = ["a-b", "हिन्दी", "v1.2", "a/b", "a b", "", "..", "x.lock", "é" * 300, "Up", "up"]
    names = make_safe_item_names(keys)
    assert names[:3] == keys[:3]
    assert names[:-2] == [make_safe_item_names([key])[0] for key in keys[:-2]]
    assert len({name.casefold() for name in names}) == len(keys)
    assert max(len(name.encode()) for name in names) <= 80
    assert subprocess.run(["git", "check-ref-format", "/".join(names)]).returncode == 0
    assert len(set(make_safe_item_names(["a/b", names[3]]))) == 2
