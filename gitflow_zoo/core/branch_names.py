"""Run ids, task ids and the names of a run's branches."""

import os
import re
from collections.abc import Collection

from gitflow_zoo.core.values import compute_digest
from gitflow_zoo.errors import Refused

RUN_ID_PATTERN = re.compile(r"[a-z0-9_-]{1,64}")
HOOKS_INSTALLED_BRANCH = "zoo/hooks.installed"
"""Exists in a shared repository while its hook runs the engine. The dot prevents a collision with any run id."""
TRANSCRIPT_BRANCH_PREFIX = "zoo/transcripts.d/"
"""Followed by `RUN/WRITER`. These branches are outside `zoo/RUN/`, so that fetching a run omits them."""
TRIGGER_COUNTER_BRANCH_PREFIX = "zoo/triggers.d/"
"""Followed by `SPEC/TRIGGER`. Its tip lists the runs that count towards `max_runs_per_day`."""
CACHE_BRANCH_PREFIX = "zoo/cache.d/"
"""Followed by `FORGE/SPEC`. It holds the results that later runs of the spec reuse."""


def validate_run_id(run_id: str) -> str:
    """Return `run_id`, or raise `Refused` if it does not match `RUN_ID_PATTERN`."""
    if not RUN_ID_PATTERN.fullmatch(run_id):
        raise Refused(f"{run_id[:80]!r} is not a run id. Use up to 64 of a-z, 0-9, _ and -.")
    return run_id


def format_task_id(stage_name: str, item_name: str) -> str:
    return f"{stage_name}/{item_name}"


def get_run_branch_prefix(run_id: str) -> str:
    return f"zoo/{run_id}/"


def get_main_branch(run_id: str) -> str:
    return f"{get_run_branch_prefix(run_id)}main"


def get_run_branch_glob(run_id: str) -> str:
    """Return the Git pattern that matches every branch of the run."""
    return f"{get_run_branch_prefix(run_id)}*"


def get_ledger_branch(run_id: str) -> str:
    return f"{get_run_branch_prefix(run_id)}ledger"


def get_upload_branch(run_id: str, commit: str) -> str:
    """Return the temporary branch that gives the forge the trees of `commit`, so that it can sign copies."""
    return f"{get_run_branch_prefix(run_id)}upload/{commit[:12]}"


def get_result_branch(run_id: str) -> str:
    return f"{get_run_branch_prefix(run_id)}result"


def get_cache_branch(forge: str, spec_id: str) -> str:
    spec_name = spec_id if RUN_ID_PATTERN.fullmatch(spec_id) else compute_digest(os.fsencode(spec_id))
    return f"{CACHE_BRANCH_PREFIX}{forge}/{spec_name}"


def get_wake_branch(run_id: str) -> str:
    """Return the branch on which a clone and a shared repository exchange messages.

    A commit on it either requests a sync or reports why a sync failed.
    """
    return f"{get_run_branch_prefix(run_id)}wake"


def extract_run_id(ref: str) -> str | None:
    """Return the id of the run that `ref` belongs to, or None if `ref` is not a run branch."""
    match = re.match(rf"(?:refs/heads/)?zoo/({RUN_ID_PATTERN.pattern})/", ref)
    return match[1] if match else None


def find_unused_gate_branch(run_id: str, gate_id: str, used_branches: Collection[str]) -> str:
    """Return a branch name for `gate_id` that is not in `used_branches`, appending `.2`, `.3`, ... if necessary.

    Reusing the branch of an earlier review would conflict after a squash or rebase merge. Git also allows no branch
    below another, which a stage would get if a corrected spec divided or joined its gates.
    """
    stage_name, _, item_name = gate_id.partition("/")
    branch = f"{get_run_branch_prefix(run_id)}gate/{stage_name}"
    if item_name:
        branch += f"+{item_name}" if branch in used_branches else f"/{item_name}"
    unsuffixed_branch, suffix = branch, 1
    while branch in used_branches or (not item_name and any(used.startswith(f"{branch}/") for used in used_branches)):
        suffix += 1
        branch = f"{unsuffixed_branch}.{suffix}"
    return branch
