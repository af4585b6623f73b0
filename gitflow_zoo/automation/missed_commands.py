"""Detection of `/zoo` comments that never triggered a sync, including for ended runs, without a request per run."""

import contextlib
from datetime import datetime, timedelta

from gitflow_zoo.api import Zoo
from gitflow_zoo.errors import Refused

LOOKBACK_WINDOW = timedelta(days=7)
"""The overlap between scans. A scan only requests a sync, and that request can be lost too."""


def find_runs_with_missed_commands(zoo: Zoo, last_scan_time: datetime) -> list[str]:
    """Return the ids of runs with a recent command comment that their last fetched ledger has not consumed."""
    provider, since = zoo.forge_provider, last_scan_time - LOOKBACK_WINDOW
    command_comments = provider.list_command_comments(since)
    summaries = {summary.id: summary for summary in zoo.runs() if summary.has_hosted_forge} if command_comments else {}
    consumed_ids: set[str] = set()
    for summary in (summary for summary in summaries.values() if summary.updated >= since):
        with contextlib.suppress(Refused):  # The run's own sync reports the error.
            consumed_ids |= zoo.read(summary.id, fetch=False).consumed_signal_ids
    missed_comments = (comment for comment in command_comments if comment.signal_id not in consumed_ids)
    issue_numbers = {comment.issue_number for comment in missed_comments if provider.can_push(comment.author)}
    referenced_run_ids = set(map(provider.find_run_of_issue, issue_numbers))
    return [run_id for run_id in summaries if run_id in referenced_run_ids]
