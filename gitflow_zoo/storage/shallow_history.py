"""Check whether a shallow repository has all the history that the engine reads for a run."""

from collections.abc import Iterable

from gitflow_zoo.core import events as ev
from gitflow_zoo.errors import ZooError
from gitflow_zoo.git.objects import ObjectDatabase
from gitflow_zoo.storage import ledger


def has_complete_run_history(objects: ObjectDatabase, ledger_tip: str, tips: Iterable[str]) -> bool:
    """Return True if the history of `tips` is truncated only at or before the run's original base commit."""
    repo = objects.repo
    shallow_commits = set((repo.shallow_commits or b"").decode().split())
    if not shallow_commits:
        return True
    root_commit = repo.run_git("rev-list", "--first-parent", "--max-parents=0", ledger_tip)
    if root_commit in shallow_commits:
        return False
    try:
        start_event = next(ledger.decode_events(ledger.read_batches(objects, root_commit)))
    except ZooError:
        # More history would not fix a corrupt ledger, and the code that loads the ledger reports the error.
        return True
    if not (isinstance(start_event, ev.RunStarted) and objects.has_object(start_event.plan.base)):
        return False
    revisions = "".join(f"{revision}\n" for revision in (*tips, f"^{start_event.plan.base}"))
    return shallow_commits.isdisjoint(repo.run_git("rev-list", "--stdin", stdin=revisions.encode()).split())
