"""Read the commits of a release from the Git repository in the current directory."""

from __future__ import annotations

import re
import subprocess
from typing import NamedTuple


class Commit(NamedTuple):
    id: str
    subject: str
    body: str
    paths: list[str]


class Release(NamedTuple):
    tag: str
    """The tag on HEAD, or an empty string."""
    since: str
    """The revision of the previous release, or an empty string if there is none."""
    head: str
    is_shallow: bool
    commits: list[Commit]
    """The commits in the release, oldest first, excluding merges."""


def has_commit(revision: str) -> bool:
    return bool(_run_git("rev-parse", "--verify", "--quiet", f"{revision}^{{commit}}", check=False))


def read_release(since: str, head: str = "HEAD") -> Release:
    """Read the commits up to `head`, after the revision `since` or, if that is empty, after the previous tag."""
    tags = _run_git("tag", "--points-at", head, "--sort=-version:refname", "--no-column").split()
    # A tag on HEAD names this release, so exclude it from the search for the previous release.
    exclusions = [f"--exclude={tag}" for tag in tags]
    since = since or _run_git("describe", "--tags", "--abbrev=0", *exclusions, head, check=False)
    revision = f"{since}^{{commit}}"
    start_commit = since and _run_git("rev-parse", "--verify", "--quiet", "--end-of-options", revision, check=False)
    if since and not start_commit:
        raise SystemExit(f"There is no tag or commit {since!r} here. Check `since`, or run `git fetch --tags`.")
    return Release(
        tag=tags[0] if tags else "",
        since=since,
        head=_run_git("rev-parse", head),
        is_shallow=_run_git("rev-parse", "--is-shallow-repository") == "true",
        commits=_remove_reverted_commits(_read_commits(f"{start_commit}..{head}" if start_commit else head)),
    )


def _read_commits(revision_range: str) -> list[Commit]:
    # NUL separates the fields, because it cannot occur in a commit message or a path.
    options = "--no-merges --reverse --topo-order --name-only --no-renames --no-show-signature --encoding=UTF-8"
    fields = _run_git("log", *options.split(), "--format=%x00%H%x00%s%x00%b%x00", revision_range, "--").split("\0")
    return [
        Commit(
            fields[index],
            fields[index + 1],
            fields[index + 2],
            [path for path in fields[index + 3].splitlines() if path],
        )
        for index in range(1, len(fields), 4)
    ]


def _remove_reverted_commits(commits: list[Commit]) -> list[Commit]:
    """Return `commits` without the commits that were reverted within the release, and without their reverts."""
    commits_by_id = {commit.id: commit for commit in commits}
    for commit in reversed(commits):
        revert_match = re.search(r"^This reverts commit ([0-9a-f]+)", commit.body, re.MULTILINE)
        if revert_match and commit.id in commits_by_id and revert_match[1] in commits_by_id:
            del commits_by_id[commit.id], commits_by_id[revert_match[1]]
    return list(commits_by_id.values())


def _run_git(*arguments: str, check: bool = True) -> str:
    """Run git and return its standard output. On failure, exit if `check` is true, or else return an empty string."""
    result = subprocess.run(["git", "-c", "core.quotePath=false", *arguments], capture_output=True)
    if check and result.returncode:
        raise SystemExit(f"git {arguments[0]} failed: {result.stderr.decode(errors='replace').strip()}")
    return "" if result.returncode else result.stdout.decode(errors="replace").strip()
