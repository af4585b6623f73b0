"""The `ForgeReader` that is the same for every hosted forge."""

from collections.abc import Callable

from gitflow_zoo.core.redaction import redact_secrets
from gitflow_zoo.errors import ZooError
from gitflow_zoo.execution.forge_reader import IssueQuery, ListQuery, WorkflowRunQuery
from gitflow_zoo.forge.hosted.errors import ForgeRequestError
from gitflow_zoo.forge.hosted.models import IssueComment, parse_response
from gitflow_zoo.forge.reading import formatting
from gitflow_zoo.forge.reading.client import ReadClient
from gitflow_zoo.forge.reading.diffs import build_diff_from_patches, number_diff_lines, select_diff_files
from gitflow_zoo.forge.reading.models import (
    ChangedFile,
    DescribedLabel,
    Page,
    PullRequestDetails,
    Release,
    WorkflowJob,
)

MAX_LISTED_FILE_COUNT = 300
MAX_PATCH_COUNT = 3000
"""GitHub lists no more files of a pull request."""

_PARTIAL_DIFF_NOTICE = "[The diff is too large, so its end is omitted. Read the other files in a checkout.]"
_PATCHES_NOTICE = (
    "[The forge refuses the whole diff as too large. These are its patches of single files, which it omits for large "
    "and binary files. Read those in a checkout.]"
)


class HostedReader:
    """`ForgeReader` documents the methods."""

    def __init__(self, client: ReadClient) -> None:
        self._client = client
        self._cached_diff: tuple[int, str, str] | None = None
        """The number, notice and diff of the last pull request, so that reading it by path costs no requests."""

    def list_issues(self, query: IssueQuery) -> str:
        if query.state == "merged" and query.type == "issue":
            raise ZooError("Only a pull request can be merged. Set `type` to pull_request, or `state` to closed.")
        return formatting.format_page(self._client.search_issues(query), query.page, formatting.format_issue_summary)

    def read_issue(self, number: int) -> str:
        issue = self._client.get_issue(number)
        items = self._client.list_items(f"issues/{number}/comments") if issue.comments else []
        comments = map(formatting.format_comment, parse_response(list[IssueComment], items))
        return formatting.join_sections(
            formatting.format_issue(issue),
            self._read_pull_request(number) if issue.pull_request else "",
            formatting.format_section("Comments", comments),
        )

    def _read_pull_request(self, number: int) -> str:
        pull = parse_response(PullRequestDetails, self._client.get(f"pulls/{number}"))
        files = self._client.fetch_items(ChangedFile, f"pulls/{number}/files", MAX_LISTED_FILE_COUNT)
        reviews, line_comments = self._client.list_reviews_and_comments(number)
        # Each line comment has a review, which is otherwise empty.
        reviews = [review for review in reviews if review.text or review.state != "COMMENTED"]
        return formatting.join_sections(
            formatting.format_branches(pull),
            formatting.format_section("Files", map(formatting.format_changed_file, files.items), files.has_next),
            formatting.format_section("Reviews", map(formatting.format_review, reviews)),
            formatting.format_section("Line comments", map(formatting.format_line_comment, line_comments)),
        )

    def read_diff(self, number: int, path: str) -> str:
        if self._cached_diff is None or self._cached_diff[0] != number:
            self._cached_diff = number, *self._fetch_diff(number)
        _, notice, diff = self._cached_diff
        selected_diff = select_diff_files(diff, path)
        if path and not selected_diff:
            raise ZooError(f"The diff of #{number} has no path {path!r}. read_issue lists its files. {notice}".strip())
        return formatting.join_sections(notice, number_diff_lines(selected_diff) or "It changes no files.")

    def _fetch_diff(self, number: int) -> tuple[str, str]:
        """Return a notice of what the diff lacks, and the diff."""
        try:
            download = self._client.download_diff(number)
        except ForgeRequestError as error:
            # GitHub answers 406 above its limits, and 422 if generating the diff takes too long.
            if error.status not in (406, 422):
                raise
            files = self._client.fetch_items(ChangedFile, f"pulls/{number}/files", MAX_PATCH_COUNT)
            notice = _PATCHES_NOTICE + (_PARTIAL_DIFF_NOTICE if len(files.items) >= MAX_PATCH_COUNT else "")
            return notice, build_diff_from_patches(files.items)
        return _PARTIAL_DIFF_NOTICE if download.is_end_omitted else "", download.text

    def list_checks(self, commit: str) -> str:
        errors: list[ForgeRequestError] = []

        def read_section[Item](
            title: str, fetch: Callable[[str], Page[Item]], format_item: Callable[[Item], str]
        ) -> str:
            try:
                page = fetch(commit)
            except ForgeRequestError as error:
                errors.append(error)
                return ""
            return formatting.format_section(title, map(format_item, page.items), page.has_next)

        # The two lists need different permissions, so a token may be able to read only one.
        text = formatting.join_sections(
            read_section("Checks", self._client.list_check_runs, formatting.format_check_run),
            read_section("Statuses", self._client.list_statuses, formatting.format_status),
        )
        if errors and not text:
            raise ZooError(" ".join(map(str, errors)))
        return formatting.join_sections(text, *(f"[{error}]" for error in errors)) or "It has no checks or statuses."

    def list_workflow_runs(self, query: WorkflowRunQuery) -> str:
        page = self._client.list_workflow_runs(query)
        return formatting.format_page(page, query.page, formatting.format_workflow_run)

    def read_workflow_run(self, run_id: int) -> str:
        run = self._client.get_workflow_run(run_id)
        page = self._client.fetch_items(WorkflowJob, f"actions/runs/{run_id}/jobs", key="jobs")
        jobs = map(formatting.format_job, sorted(page.items, key=lambda job: job.is_successful))
        return formatting.join_sections(
            f"{formatting.format_workflow_run(run)}\n{run.html_url}",
            formatting.format_section("Jobs", jobs, page.has_next) or "It has no jobs.",
        )

    def read_job_log(self, job_id: int) -> str:
        download = self._client.download_text(f"actions/jobs/{job_id}/logs", "*/*", keep_end=True)
        return formatting.join_sections(
            "[The log is too large, so its start is omitted.]" if download.is_start_omitted else "",
            formatting.format_log(download.text) or "The log is empty.",
            "[The download reached its limit, so the end is omitted.]" if download.is_end_omitted else "",
        )

    def list_labels(self) -> str:
        page = self._client.fetch_items(DescribedLabel, "labels")
        labels = map(formatting.format_label, page.items)
        return formatting.format_section("Labels", labels, page.has_next) or "The repository has no labels."

    def list_releases(self, query: ListQuery) -> str:
        page = self._client.fetch_page(Release, "releases", query.page)
        # Only people with push access may see a draft, and an agent's output can be public.
        releases = [item for item in page.items if not item.draft and query.includes_time(item.published_at)]
        return formatting.format_page(Page(releases, page.has_next), query.page, formatting.format_release)

    def mask_tokens(self, text: str) -> str:
        return redact_secrets(text, tuple(self._client.used_tokens))

    def close(self) -> None:
        self._client.closed_event.set()
