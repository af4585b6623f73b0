"""The ids of triggered runs. A series is the runs of one spec for one schedule, issue, branch or pull request.

Only one ledger can be created for an id. An id is derived from the event, or else is the next number in its series, so
a repeated delivery or a race cannot create a duplicate run.
"""

import re

from gitflow_zoo.core.branch_names import get_ledger_branch
from gitflow_zoo.core.values import compute_digest
lazy from gitflow_zoo.api import Zoo
lazy from gitflow_zoo.forge.repository_events import RepositoryEvent
lazy from gitflow_zoo.storage.ledger import RunSummary, list_run_summaries


def get_run_id_prefix(spec_id: str) -> str:
    """Return the prefix of the ids of triggered runs of `spec_id`, short enough to leave space for a unique suffix."""
    return _shorten_name(spec_id, 32)


def get_series_prefix(spec_id: str, event: RepositoryEvent) -> str:
    """Return the id of the run for `event` without its suffix, which is `event.key` or else a sequence number."""
    series_names = {
        "schedule": "scheduled",
        "issue_label": f"issue-{(event.issue or {}).get('number')}",
        "issue_opened": "opened",
        "command": "comment",
        "workflow_failed": "failure",
        "pull_request": f"pull-{event.pull_number}",
        "push": f"push-{_shorten_name(event.branch, 18)}",
    }
    return f"{get_run_id_prefix(spec_id)}-{series_names[event.type]}-"


def list_series_runs(zoo: Zoo, series_prefix: str, suffix_pattern: str, should_fetch: bool) -> list[RunSummary]:
    """Return the runs whose id is `series_prefix` and a match of `suffix_pattern`, oldest first.

    No other run's ledger is fetched or read.
    """
    if should_fetch:
        zoo.fetch_branches(get_ledger_branch(f"{series_prefix}*"), required=True)
    summaries = list_run_summaries(zoo.store.repo, f"{series_prefix}*")
    matching_summaries = (summary for summary in summaries if re.fullmatch(series_prefix + suffix_pattern, summary.id))
    return sorted(matching_summaries, key=lambda summary: (len(summary.id), summary.id))


def list_run_by_id(zoo: Zoo, run_id: str) -> list[RunSummary]:
    """Fetch the run `run_id`, and return its summary as a list that is empty if there is no such run."""
    zoo.fetch_branches(f"{get_ledger_branch(run_id)}*", required=True)
    return list_run_summaries(zoo.store.repo, run_id)


def _shorten_name(name: str, max_length: int) -> str:
    """Return `name` if it is valid in a run id, and otherwise a slug with a digest."""
    slug = re.sub(r"[^a-z0-9_]+", "-", name.lower())[:max_length].strip("-")
    return slug if slug == name else f"{slug[: max_length - 7] or 'run'}-{compute_digest(name)[:6]}"
