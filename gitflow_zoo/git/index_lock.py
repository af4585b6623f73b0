"""Lock a worktree's index, so that the user's git commands cannot run while the engine moves its branch."""

import contextlib
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from gitflow_zoo.git.repository import GitError, run_git


@contextlib.contextmanager
def lock_index_on_branch(ref: str, worktree: Path, env: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """Hold `index.lock` of `worktree`, as `git commit` does, and yield an `env` in which git uses it as the index.

    The lock blocks `git switch`. Without it, a background sync could merge into whichever branch the user has just
    switched to. Raise `GitError` if the index is already locked or HEAD does not point to `ref`.
    """
    output = run_git("rev-parse", "--path-format=absolute", "--git-path", "index", cwd=worktree, env=env)
    index_path = Path(os.fsdecode(output).removesuffix("\n"))
    lock_path = index_path.with_name("index.lock")
    try:
        lock_path.touch(exist_ok=False)
    except FileExistsError:
        raise GitError(f"another git command holds {lock_path}") from None
    try:
        shutil.copy2(index_path, lock_path)
        head = run_git("symbolic-ref", "-q", "HEAD", cwd=worktree, env=env, allowed_exit_codes=(0, 1))
        if os.fsdecode(head).strip() != ref:
            raise GitError("the branch was being switched")
        yield {**env, "GIT_INDEX_FILE": str(lock_path)}
    except BaseException:
        lock_path.unlink()
        raise
    lock_path.replace(index_path)
