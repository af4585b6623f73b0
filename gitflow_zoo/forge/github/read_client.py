"""The reads for agents that are specific to GitHub."""

import re
from functools import cached_property
from urllib.parse import quote, urlsplit

from gitflow_zoo.errors import ZooError
from gitflow_zoo.execution.forge_reader import IssueQuery, ListQuery, WorkflowRunQuery
from gitflow_zoo.forge.github.client import PAGE_SIZE, GitHubClient
from gitflow_zoo.forge.hosted.models import Repository, parse_response
from gitflow_zoo.forge.reading.client import ReadClient, split_keywords
from gitflow_zoo.forge.reading.download import Download
from gitflow_zoo.forge.reading.models import CheckRun, CommitStatus, IssueDetails, Page, WorkflowRun

_SEARCH_OPERATORS = ("and", "or", "not")
_PERMISSIONS_BY_PATH_PATTERN = {
    r"actions/\S+": "actions",
    r"commits/\w+/check-runs": "checks",
    r"commits/\w+/status": "statuses",
    r"pulls/\S+": "pull-requests",
    r"releases": "contents",
    r"(issues/\S+|labels)": "issues",
}


class GitHubReadClient(ReadClient, GitHubClient):
    """`ReadClient` documents the methods."""

    page_size_parameter = "per_page"
    max_page_size = PAGE_SIZE
    permission_hints = (
        (r"^GET /search/issues 40[34]\b", "The token needs the permissions `issues: read` and `pull-requests: read`."),
        *(
            (rf"^GET /repos/[^/]+/[^/]+/{pattern} {status}\b", f"{cause} needs the permission `{permission}: read`.")
            for pattern, permission in _PERMISSIONS_BY_PATH_PATTERN.items()
            for status, cause in ((403, "The token"), (404, "Either it does not exist, or the token"))
        ),
    )

    def search_issues(self, query: IssueQuery) -> Page[IssueDetails]:
        # With keywords and no `sort`, the best match comes first.
        sort_field = None if query.keywords.strip() else "created" if query.date_field == "created" else "updated"
        parameters = {"q": build_search_expression(self.address.repository, query), "sort": sort_field}
        page = self.fetch_page(IssueDetails, "/search/issues", query.page, parameters, key="items")
        issues = [issue for issue in page.items if self._is_in_repository(issue)]
        return page if len(issues) == len(page.items) else Page(issues, page.has_next)

    def get_issue(self, number: int) -> IssueDetails:
        issue = super().get_issue(number)
        # GitHub redirects to a transferred issue if the token can read its new repository.
        if not self._is_in_repository(issue):
            raise ZooError(f"#{number} was transferred to another repository, which these tools do not read.")
        return issue

    def list_workflow_runs(self, query: WorkflowRunQuery) -> Page[WorkflowRun]:
        path = f"actions/workflows/{quote(query.workflow, safe='')}/runs" if query.workflow else "actions/runs"
        parameters = {
            "head_sha": query.commit,
            "branch": query.branch,
            "status": query.status,
            "created": _format_date_range(query),
            "exclude_pull_requests": "true",
        }
        return self.fetch_page(WorkflowRun, path, query.page, parameters, key="workflow_runs")

    def list_check_runs(self, commit: str) -> Page[CheckRun]:
        return self.fetch_items(CheckRun, f"commits/{quote(commit, safe='')}/check-runs", key="check_runs")

    def list_statuses(self, commit: str) -> Page[CommitStatus]:
        return self.fetch_items(CommitStatus, f"commits/{quote(commit, safe='')}/status", key="statuses")

    def download_diff(self, number: int) -> Download:
        return self.download_text(f"pulls/{number}", "application/vnd.github.diff", keep_end=False)

    def _is_in_repository(self, issue: IssueDetails) -> bool:
        name = "/".join(urlsplit(issue.html_url).path.split("/")[-4:-2]).casefold()
        # The second name costs a request, and differs only after the repository was renamed.
        return name == self.address.repository.casefold() or name == self._current_repository_name

    @cached_property
    def _current_repository_name(self) -> str:
        return parse_response(Repository, self.get("")).full_name.casefold()


def build_search_expression(repository: str, query: IssueQuery) -> str:
    """Return the `q` of a search in `repository`. No value in `query` can add a qualifier or an operator."""
    terms = [f"repo:{repository}", "is:issue" if query.type == "issue" else "is:pr"]
    if query.state != "all":
        terms.append(f"is:{query.state}")
    for label in query.labels:
        if re.search(r'["\\“”„＂]', label) or not (label and label.isprintable()):
            raise ZooError(f"A search cannot name the label {label!r}. Omit it, and check each result's labels.")
        terms.append(f'label:"{label}"')
    if author := query.author:
        terms.append(f"author:app/{author.removesuffix('[bot]')}" if author.endswith("[bot]") else f"author:{author}")
    if date_range := _format_date_range(query):
        terms.append(f"{query.date_field}:{date_range}")
    terms += [f'"{word}"' if word in _SEARCH_OPERATORS else word for word in split_keywords(query.keywords)]
    return " ".join(terms)


def _format_date_range(query: ListQuery) -> str:
    return f"{query.since or '*'}..{query.until or '*'}" if query.since or query.until else ""
