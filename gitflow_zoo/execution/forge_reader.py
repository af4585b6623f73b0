"""The interface through which an agent reads the repository's forge. `forge/reading/` implements it."""

from datetime import UTC, date, datetime
from typing import Annotated, Literal, Protocol

from msgspec import Meta, Struct

from gitflow_zoo.errors import TaskError

# A model supplies these values, and they become part of a request's path or of a search expression.
PositiveInteger = Annotated[int, Meta(ge=1, le=10**15)]
CommitId = Annotated[str, Meta(pattern=r"^[0-9a-f]{40,64}$")]
Login = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]*(\[bot\])?$")]
WorkflowFilename = Annotated[str, Meta(pattern=r"^[^/\\]+\.ya?ml$")]


class ListQuery(Struct, kw_only=True):
    """One page of the items whose date in UTC is between `since` and `until`, inclusive."""

    since: date | None = None
    until: date | None = None
    page: PositiveInteger = 1

    def __post_init__(self) -> None:
        if self.since and self.until and self.since > self.until:
            raise TaskError(f"`since` ({self.since}) is after `until` ({self.until}). Swap them.")

    def includes_time(self, time: datetime | None) -> bool:
        if time is None:
            return not (self.since or self.until)
        return (self.since or date.min) <= time.astimezone(UTC).date() <= (self.until or date.max)


class IssueQuery(ListQuery, kw_only=True):
    type: Literal["issue", "pull_request"] = "issue"
    keywords: Annotated[str, Meta(max_length=200)] = ""
    state: Literal["open", "closed", "merged", "all"] = "all"
    labels: tuple[str, ...] = ()
    author: Login | None = None
    date_field: Literal["created", "updated", "closed"] = "updated"


class WorkflowRunQuery(ListQuery, kw_only=True):
    commit: CommitId | None = None
    branch: str = ""
    workflow: WorkflowFilename | None = None
    status: Literal["success", "failure", "cancelled", "in_progress", "queued", "completed"] | None = None


class ForgeReader(Protocol):
    """Reads one repository for one attempt, and returns text for a model.

    The methods block, and raise `ZooError` with the cause. Only `close` may be called concurrently with another.
    """

    def list_issues(self, query: IssueQuery) -> str: ...

    def read_issue(self, number: int) -> str:
        """Return an issue with its comments, or a pull request with its files, comments and reviews."""

    def read_diff(self, number: int, path: str) -> str:
        """Return the diff of a pull request, restricted to the file or directory `path` unless that is empty."""

    def list_checks(self, commit: str) -> str: ...

    def list_workflow_runs(self, query: WorkflowRunQuery) -> str: ...

    def read_workflow_run(self, run_id: int) -> str:
        """Return a workflow run with its jobs and their unsuccessful steps."""

    def read_job_log(self, job_id: int) -> str: ...

    def list_labels(self) -> str: ...

    def list_releases(self, query: ListQuery) -> str: ...

    def mask_tokens(self, text: str) -> str:
        """Return `text` without the tokens that this reader has used, which need not be among a job's secrets."""

    def close(self) -> None:
        """Make a call that is in progress raise before its next request. Do not wait for it."""
