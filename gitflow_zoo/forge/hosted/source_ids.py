"""Format and parse the ids of signals and threads, which encode the location of their source on the forge."""

import re
from typing import Literal, NamedTuple

from gitflow_zoo.core.branch_names import get_main_branch
from gitflow_zoo.core.state.run_state import State
from gitflow_zoo.forge.hosted.models import PullRequest

type SourceKind = Literal["comment", "review", "dismissal", "merge", "close", "reopen", "thread"]

_SOURCE_ID_PATTERN = re.compile(r"(comment|review|dismissal|merge|close|reopen|thread)-(\d+)-(\d+)")


class SourceId(NamedTuple):
    """The parts of a signal id or thread id."""

    kind: str
    issue_number: int
    """The number of the issue or pull request."""
    id: int
    """The forge's id for the item, or the Unix timestamp of a merge, close or reopening."""


def format_source_id(kind: SourceKind, issue_number: int, item_id: float) -> str:
    return f"{kind}-{issue_number}-{item_id:.0f}"


def parse_source_id(source_id: str | None) -> SourceId | None:
    match = _SOURCE_ID_PATTERN.fullmatch(source_id or "")
    return SourceId(match[1], int(match[2]), int(match[3])) if match else None


def is_merged_into_run(state: State, pull: PullRequest) -> bool:
    return pull.merged_at is not None and pull.base.ref == get_main_branch(state.run)


def format_close_signal_id(state: State, pull: PullRequest) -> str:
    time = pull.merged_at or pull.closed_at or pull.updated_at
    is_merge = is_merged_into_run(state, pull) or (pull.merged_at and pull.head.ref not in state.reviews_by_branch)
    return format_source_id("merge" if is_merge else "close", pull.number, time.timestamp())
