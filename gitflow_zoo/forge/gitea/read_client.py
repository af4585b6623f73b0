"""The reads for agents that are specific to Gitea. Filters that its API lacks are applied to each page."""

from typing import Any
from urllib.parse import quote

from gitflow_zoo.execution.forge_reader import IssueQuery, WorkflowRunQuery
from gitflow_zoo.forge.gitea.client import GiteaClient
from gitflow_zoo.forge.hosted.models import LineComment, PullRequestReview, parse_response
from gitflow_zoo.forge.reading.client import ReadClient, split_keywords
from gitflow_zoo.forge.reading.download import Download
from gitflow_zoo.forge.reading.models import CheckRun, CommitStatus, IssueDetails, Page, WorkflowRun


class GiteaReadClient(ReadClient, GiteaClient):
    """`ReadClient` documents the methods."""

    page_size_parameter = "limit"
    max_page_size = 50
    permission_hints = (
        (
            r"^GET \S+/actions/runs 403 .*owner",
            "Gitea lists workflow runs only for an owner of the repository. list_checks shows the results of a "
            "commit's jobs, but the numbers in their URLs are not ids.",
        ),
        (r"^GET \S+/logs 500\b", "Gitea answers so if the job does not exist or has no log."),
        (
            r"^GET /repos/[^/]+/[^/]+/(issues|labels)\S* 403\b",
            "The token needs the scope `read:issue`, and its user needs access to issues and pull requests.",
        ),
        (
            r"^GET /repos/[^/]+/[^/]+/actions/\S+ 40[34]\b",
            "Either it does not exist, Actions is turned off, or the token needs the scope `read:repository` and a "
            "user who may read Actions.",
        ),
        (r"^GET \S+ 403\b", "The token needs the scope `read:repository`, and its user needs read access."),
        (r"^GET \S+ 404\b", "Either it does not exist, or the token's user may not read it."),
    )

    def search_issues(self, query: IssueQuery) -> Page[IssueDetails]:
        parameters = {
            "type": "issues" if query.type == "issue" else "pulls",
            "q": " ".join(split_keywords(query.keywords)),
            "state": "closed" if query.state == "merged" else query.state,
            "labels": ",".join(label for label in query.labels if "," not in label),
            "created_by": query.author,
            # This filters by the last update, which is never before the creation or the closing.
            "since": f"{query.since}T00:00:00Z" if query.since else None,
        }
        page = self.fetch_page(IssueDetails, "issues", query.page, parameters)
        issues = [issue for issue in page.items if _matches_query(issue, query)]
        is_total_exact = not (query.since or query.until or query.labels or query.state == "merged")
        return Page(issues, page.has_next, page.total_count if is_total_exact else None)

    def list_workflow_runs(self, query: WorkflowRunQuery) -> Page[WorkflowRun]:
        parameters = {"head_sha": query.commit, "branch": query.branch, "status": query.status}
        page = self.fetch_page(dict[str, Any], "actions/runs", query.page, parameters, key="workflow_runs")
        runs = [
            run
            for run in map(_parse_workflow_run, page.items)
            if query.includes_time(run.created_at) and query.workflow in (None, run.workflow_filename)
        ]
        is_total_exact = not (query.since or query.until or query.workflow)
        return Page(runs, page.has_next, page.total_count if is_total_exact else None)

    def get_workflow_run(self, run_id: int) -> WorkflowRun:
        return _parse_workflow_run(parse_response(dict[str, Any], self.get(f"actions/runs/{run_id}")))

    def list_check_runs(self, commit: str) -> Page[CheckRun]:
        """Return no items, because Gitea Actions reports its jobs as statuses."""
        return Page([], has_next=False)

    def list_statuses(self, commit: str) -> Page[CommitStatus]:
        page = self.fetch_items(dict[str, Any], f"commits/{quote(commit, safe='')}/status", key="statuses")
        statuses = [parse_response(CommitStatus, item | {"state": item.get("status")}) for item in page.items]
        return Page(statuses, page.has_next)

    def list_reviews_and_comments(self, number: int) -> tuple[list[PullRequestReview], list[LineComment]]:
        listing = self._fetch_review_listing(number, self._fetch_reviews(number))
        return listing.list_reviews(), list(listing.iter_line_comments())

    def download_diff(self, number: int) -> Download:
        return self.download_text(f"pulls/{number}.diff", "text/plain", keep_end=False)


def _matches_query(issue: IssueDetails, query: IssueQuery) -> bool:
    times = {"created": issue.created_at, "updated": issue.updated_at, "closed": issue.closed_at}
    # Gitea ignores a label that does not exist.
    has_labels = {name.casefold() for name in query.labels} <= {label.name.casefold() for label in issue.labels}
    return has_labels and query.includes_time(times[query.date_field]) and (query.state != "merged" or issue.is_merged)


def _parse_workflow_run(item: dict[str, Any]) -> WorkflowRun:
    """Gitea reports no creation time, and a start time near the Unix epoch for a run that has not started."""
    start_time = item.get("started_at") or ""
    return parse_response(WorkflowRun, item | {"created_at": start_time if start_time > "1971" else None})
