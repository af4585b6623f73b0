"""Listing and copying the example specs that ship with zoo."""

import shutil
from pathlib import Path

from gitflow_zoo.errors import Refused
lazy from gitflow_zoo.spec.loader import load_spec

EXAMPLES_DIRECTORY = Path(__file__).with_name("shipped")
"""A symlink to specs/ in a source checkout, and a copy of that directory in a wheel."""


def list_example_names() -> list[str]:
    return sorted(path.stem for path in EXAMPLES_DIRECTORY.glob("*.yml"))


def list_example_files(name: str) -> list[Path]:
    """Return the spec of the example `name`, the files in its directory, and those of the specs that it uses.

    Raise `Refused` if `name` is unknown.
    """
    if name not in list_example_names():
        raise Refused(f"There is no example {name!r}. Choose one of: {', '.join(list_example_names())}.")
    paths = (EXAMPLES_DIRECTORY / name).rglob("*")
    support_files = (path for path in paths if path.is_file() and "__pycache__" not in path.parts)
    spec_path = EXAMPLES_DIRECTORY / f"{name}.yml"
    used_files = (file for path in load_spec(spec_path).used_spec_paths for file in list_example_files(path.stem))
    return [spec_path, *sorted(support_files), *used_files]


def copy_example(name: str, root: Path) -> dict[str, str]:
    """Copy the example `name` into specs/ under `root`, without overwriting any file.

    Return a mapping from each path to `wrote`, or to `kept` if an existing file differs. Identical files are omitted.
    """
    changes = {}
    for source in list_example_files(name):
        path = Path("specs") / source.relative_to(EXAMPLES_DIRECTORY)
        target = root / path
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, target)
            changes[path.as_posix()] = "wrote"
        elif target.read_bytes() != source.read_bytes():
            changes[path.as_posix()] = "kept"
    return changes
