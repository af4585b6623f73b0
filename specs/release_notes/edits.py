"""Carry people's edits of a draft over to notes that were made from other commits or params."""

from __future__ import annotations

import subprocess
import tempfile
from pathlib import Path


def merge_edits(unedited_lines: list[str], edited_lines: list[str], new_lines: list[str]) -> list[str]:
    """Return `new_lines` with the edits. Where both differ from `unedited_lines`, keep both for the reviewer."""
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, name) for name in ("new", "unedited", "edited")]
        for path, lines in zip(paths, (new_lines, unedited_lines, edited_lines), strict=True):
            path.write_text("\n".join(lines).strip() + "\n", "utf-8")
        subprocess.run(["git", "merge-file", "--union", *paths], check=True)
        return paths[0].read_text("utf-8").split("\n")
