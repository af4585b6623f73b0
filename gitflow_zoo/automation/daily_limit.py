"""`max_runs_per_day`. A branch lists the day's runs, so a compare-and-swap enforces it across concurrent jobs."""

from gitflow_zoo.api import Zoo
from gitflow_zoo.core.branch_names import TRIGGER_COUNTER_BRANCH_PREFIX
from gitflow_zoo.core.values import format_utc_date
from gitflow_zoo.git.record_branch import RecordBranch
from gitflow_zoo.git.remote import OriginRemote


def reserve_daily_run(zoo: Zoo, origin: OriginRemote | None, counter_name: str, run_id: str, max_count: int) -> bool:
    """Add `run_id` to today's list of `counter_name`. Return False if that has `max_count` other runs.

    The list is on `origin` or, if that is None, in the repository of `zoo`.
    """
    store, is_reserved = zoo.store, False

    def build_commit(tip: str | None) -> str | None:
        nonlocal is_reserved
        today = format_utc_date(zoo.clock.now())
        date, *run_ids = (tip and store.objects.read_commit(tip).message.decode(errors="replace").split()) or [""]
        # A job whose clock is behind must not reset the list.
        if date < today:
            date, run_ids = today, []
        is_reserved = run_id in run_ids or len(run_ids) < max_count
        if run_id in run_ids or not is_reserved:
            return None
        message = "\n".join([date, "", *run_ids, run_id, ""]).encode()
        return store.objects.write_commit(store.trees.ensure_tree_oid(""), [tip] if tip else [], message)

    branch = RecordBranch(store, origin, zoo.clock, TRIGGER_COUNTER_BRANCH_PREFIX + counter_name)
    branch.update_tip(build_commit, "counts today's runs")
    return is_reserved
