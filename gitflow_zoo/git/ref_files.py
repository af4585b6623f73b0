"""List refs of the form `PREFIX*/NAME` from Git's files.

For such a pattern `git for-each-ref` reads every loose ref below the prefix, which takes ten times as long.
"""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence

from gitflow_zoo.git.repository import GitRepository

_LOOSE_REF_PATTERN = re.compile(rb"[0-9a-f]{40}\n")


def list_refs_by_name(repo: GitRepository, prefixes: Sequence[str], names: Sequence[str]) -> dict[str, str]:
    """Return the same as `repo.list_refs` for the pattern `PREFIX*/NAME` of each prefix and name.

    Each of `prefixes` ends with a slash. A reftable, a symbolic ref or an unreadable file is left to git.
    """
    if not (repo.common_dir / "reftable").exists():
        with contextlib.suppress(OSError, ValueError):
            # `git pack-refs` writes the packed file before it deletes loose refs, so this order misses none.
            loose_refs = {ref: oid for prefix in prefixes for ref, oid in _iter_loose_refs(repo, prefix, names)}
            return dict(sorted((_read_packed_refs(repo, prefixes, names) | loose_refs).items()))
    return repo.list_refs(*(f"{prefix}*/{name}" for prefix in prefixes for name in names))


def _iter_loose_refs(repo: GitRepository, prefix: str, names: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield each ref and its object id. Raise `ValueError` if a file holds anything else."""
    directory = f"{repo.common_dir}/{prefix}"
    for subdirectory in os.listdir(directory) if os.path.isdir(directory) else ():
        for name in names:
            try:
                with open(f"{directory}{subdirectory}/{name}", "rb", buffering=0) as file:
                    content = file.read(64)
            except FileNotFoundError, NotADirectoryError, IsADirectoryError:
                continue
            if not _LOOSE_REF_PATTERN.fullmatch(content):
                raise ValueError(f"{prefix}{subdirectory}/{name} does not hold an object id")
            yield f"{prefix}{subdirectory}/{name}", content[:40].decode()


def _read_packed_refs(repo: GitRepository, prefixes: Sequence[str], names: Sequence[str]) -> dict[str, str]:
    try:
        text = os.fsdecode((repo.common_dir / "packed-refs").read_bytes())
    except FileNotFoundError:
        return {}
    prefix_pattern, name_pattern = ("|".join(map(re.escape, parts)) for parts in (prefixes, names))
    matches = re.findall(rf"^(\w{{40}}) ((?:{prefix_pattern})[^/\n]+/(?:{name_pattern}))$", text, re.MULTILINE)
    return {ref: oid for oid, ref in matches}
