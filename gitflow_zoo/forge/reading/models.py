"""Structs for the fields of API responses that agents read. They follow GitHub's names and values."""

from datetime import datetime

from msgspec import Struct

from gitflow_zoo.forge.hosted.models import IssueBase, Label, PullRequest


class Page[Item](Struct):
    items: list[Item]
    has_next: bool
    total_count: int | None = None
    """The number of items on all pages, if it is known."""


class DescribedLabel(Label):
    description: str | None = None


class PullRequestLink(Struct):
    merged_at: datetime | None = None


class IssueDetails(IssueBase, kw_only=True):
    """An issue, or the fields that a pull request has as an issue."""

    title: str
    comments: int
    labels: list[Label] = []
    pull_request: PullRequestLink | None = None

    @property
    def is_merged(self) -> bool:
        return bool(self.pull_request and self.pull_request.merged_at)


class PullRequestDetails(PullRequest, kw_only=True):
    draft: bool = False


class ChangedFile(Struct):
    filename: str
    status: str
    additions: int
    deletions: int
    previous_filename: str | None = None
    patch: str | None = None
    """GitHub omits it for a binary or large file, and Gitea always does."""


class Release(Struct):
    tag_name: str
    html_url: str
    draft: bool
    prerelease: bool
    name: str | None = None
    body: str | None = None
    published_at: datetime | None = None


class Execution(Struct, kw_only=True):
    """The fields shared by workflow runs, jobs, steps and check runs."""

    name: str | None = None
    status: str | None = None
    conclusion: str | None = None

    @property
    def result(self) -> str:
        return self.conclusion or self.status or "unknown"

    @property
    def is_successful(self) -> bool:
        return self.conclusion in ("success", "skipped", "neutral")


class WorkflowRun(Execution, kw_only=True):
    id: int
    path: str
    display_title: str
    event: str
    head_sha: str
    html_url: str
    head_branch: str | None = None
    created_at: datetime | None = None

    @property
    def workflow_filename(self) -> str:
        """The file name in `path`, which may have a directory and the suffix `@REF`."""
        return self.path.partition("@")[0].rpartition("/")[2]


class WorkflowJob(Execution, kw_only=True):
    id: int
    steps: list[Execution] | None = None


class CheckOutput(Struct):
    title: str | None = None
    summary: str | None = None


class CheckApp(Struct):
    slug: str = ""


class CheckRun(Execution, kw_only=True):
    id: int
    output: CheckOutput
    app: CheckApp | None = None


class CommitStatus(Struct):
    context: str
    state: str
    description: str | None = None
    target_url: str | None = None
