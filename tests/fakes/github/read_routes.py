"""The fake GitHub's endpoints for search, labels, releases, diffs, checks, workflow runs and job logs."""

import re
from datetime import date, datetime

from tests.fakes.github import serializers
from tests.fakes.github.actions_routes import ACTIONS_PATH_TEMPLATE, _paginate_counted_list
from tests.fakes.github.models import FakeGitHubError, FakePullRequest, make_validation_error
from tests.fakes.github.record_queries import get_by_number, get_first_or_404
from tests.fakes.github.routes import DIFF_HANDLERS, REPOSITORY_PATH_TEMPLATE, register_route

MAX_DIFF_LINE_COUNT = 20_000
MAX_PATCH_LINE_COUNT = 3000
PULL_PATH_TEMPLATE = REPOSITORY_PATH_TEMPLATE + "/pulls/{pull_number}"


class ReadableRecords:
    """Records that zoo only reads, as they appear in responses."""

    def __init__(self):
        self.labels, self.releases, self.workflow_runs, self.jobs = [], [], [], []
        self.log_urls_by_job_id = {}


def add_workflow_run(github, commit, step_conclusions_by_job, workflow="tests.yml", log_url=None):
    """Record a completed run, and return its id and the ids of its jobs by name."""
    run_id, job_ids = github.allocate_id(), {name: github.allocate_id() for name in step_conclusions_by_job}

    def build_result(conclusions):
        return {"status": "completed", "conclusion": "failure" if "failure" in conclusions else "success"}

    for name, conclusions in step_conclusions_by_job.items():
        steps = [
            {"number": number, "name": step, "status": "completed", "conclusion": conclusion}
            for number, (step, conclusion) in enumerate(conclusions.items(), 1)
        ]
        job = {"id": job_ids[name], "run_id": run_id, "head_sha": commit, "name": name, "steps": steps}
        github.records.jobs.append(job | build_result(conclusions.values()))
        github.records.log_urls_by_job_id[job_ids[name]] = log_url
    run = {
        "id": run_id,
        "path": f".github/workflows/{workflow}",
        "display_title": "A change",
        "event": "push",
        "head_branch": github.default_branch,
        "head_sha": commit,
        "html_url": f"{github.web_url}/actions/runs/{run_id}",
        "created_at": serializers.serialize_timestamp(github.get_time()),
    }
    conclusions = [conclusion for steps in step_conclusions_by_job.values() for conclusion in steps.values()]
    github.records.workflow_runs.insert(0, run | build_result(conclusions))
    return run_id, job_ids


def _is_in_date_range(time, date_range):
    start, end = (None if bound == "*" else date.fromisoformat(bound) for bound in date_range.split(".."))
    return bool(time) and (start or date.min) <= time.date() <= (end or date.max)


def _matches_search_term(issue, qualifier, value):
    is_pull = isinstance(issue, FakePullRequest)
    match qualifier:
        case "is":
            return value in ("pr" if is_pull else "issue", issue.state, is_pull and issue.merged_by and "merged")
        case "label":
            return value in issue.labels
        case "author":
            return issue.user == (f"{value[4:]}[bot]" if value.startswith("app/") else value)
        case "created" | "updated" | "closed":
            return _is_in_date_range(getattr(issue, f"{qualifier}_at"), value)
    return value.lower() in " ".join([issue.title, issue.body, *(comment.body for comment in issue.comments)]).lower()


@register_route("GET", "/search/issues")
def search_issues(context):
    """As on GitHub, a search with no `repo:`, or with another scope or `OR`, also finds other repositories' issues."""
    github = context.github
    terms = re.findall(r'(?:(\w+):)?("[^"]*"|\S+)', context.query["q"])
    if not {("is", "issue"), ("is", "pr")}.intersection(terms):
        raise make_validation_error("Query must include 'is:issue' or 'is:pull-request'")
    scopes = [term for term in terms if term[0] in ("repo", "org", "user") or term == ("", "OR")]
    issues = [
        issue
        for issue in reversed(github.issues_by_number.values())
        if all(_matches_search_term(issue, term[0], term[1].strip('"')) for term in terms if term not in scopes)
    ]
    items = [serializers.serialize_issue(github, issue) for issue in issues]
    for item in items:
        del item["closed_by"]
        item["body"] = item["body"] or ""
    if scopes != [("repo", github.name)]:
        items += [item | {"title": "Foreign", "html_url": f"{github.url}/other/private/issues/1"} for item in items]
    return _paginate_counted_list(context, "items", items) | {"incomplete_results": False}


@register_route("GET", REPOSITORY_PATH_TEMPLATE + "/labels")
def list_labels(context):
    return context.github.records.labels


@register_route("GET", REPOSITORY_PATH_TEMPLATE + "/releases")
def list_releases(context):
    return [release for release in context.github.records.releases if context.user.can_push or not release["draft"]]


def _run_diff(context, number, *options):
    pull = get_by_number(context, number, FakePullRequest)
    result = context.github.repository.run_git_unchecked("diff", f"{pull.base}...{pull.head}", *options)
    return result.stdout.decode()


def get_diff(context, number):
    if (diff := _run_diff(context, number)).count("\n") > MAX_DIFF_LINE_COUNT:
        raise FakeGitHubError(406, f"Sorry, the diff exceeded the maximum number of lines ({MAX_DIFF_LINE_COUNT})")
    return diff


DIFF_HANDLERS[PULL_PATH_TEMPLATE] = get_diff


@register_route("GET", PULL_PATH_TEMPLATE + "/files")
def list_pull_files(context, number):
    files = []
    for path in _run_diff(context, number, "--name-only", "-z", "--no-renames").split("\0")[:-1]:
        header, separator, hunks = _run_diff(context, number, "--", path).partition("\n@@")
        status = "added" if "\nnew file" in header else "removed" if "\ndeleted file" in header else "modified"
        file = {"filename": path, "status": status, "additions": hunks.count("\n+"), "deletions": hunks.count("\n-")}
        has_patch = separator and hunks.count("\n") <= MAX_PATCH_LINE_COUNT
        files.append(file | ({"patch": f"@@{hunks}".removesuffix("\n")} if has_patch else {}))
    return files


@register_route("GET", REPOSITORY_PATH_TEMPLATE + "/commits/{ref}/check-runs")
def list_check_runs(context, commit):
    check_runs = [
        {name: job[name] for name in ("id", "name", "status", "conclusion")}
        | {"app": {"slug": "github-actions"}, "output": {"title": None, "summary": None}}
        for job in context.github.records.jobs
        if job["head_sha"] == commit
    ]
    return _paginate_counted_list(context, "check_runs", check_runs)


@register_route("GET", REPOSITORY_PATH_TEMPLATE + "/commits/{ref}/status")
def get_combined_status(context, commit):
    latest_statuses = {
        status["context"]: {name: status[name] for name in ("context", "state", "description", "target_url")}
        for status in context.github.statuses
        if status["sha"] == commit
    }
    return _paginate_counted_list(context, "statuses", list(latest_statuses.values()))


@register_route("GET", ACTIONS_PATH_TEMPLATE + "/workflows/{workflow_id}/runs")
@register_route("GET", ACTIONS_PATH_TEMPLATE + "/runs")
def list_workflow_runs(context, workflow=None):
    query = context.query
    runs = [
        run
        for run in context.github.records.workflow_runs
        if workflow in (None, run["path"].rpartition("/")[2])
        and query.get("head_sha") in (None, run["head_sha"])
        and query.get("branch") in (None, run["head_branch"])
        and query.get("status") in (None, run["status"], run["conclusion"])
        and _is_in_date_range(datetime.fromisoformat(run["created_at"]), query.get("created", "*..*"))
    ]
    return _paginate_counted_list(context, "workflow_runs", runs)


@register_route("GET", ACTIONS_PATH_TEMPLATE + "/runs/{run_id}")
def get_workflow_run(context, run_id):
    return get_first_or_404(run for run in context.github.records.workflow_runs if run["id"] == int(run_id))


@register_route("GET", ACTIONS_PATH_TEMPLATE + "/runs/{run_id}/jobs")
def list_jobs(context, run_id):
    jobs = [job for job in context.github.records.jobs if job["run_id"] == int(run_id)]
    return _paginate_counted_list(context, "jobs", jobs)


@register_route("GET", ACTIONS_PATH_TEMPLATE + "/jobs/{job_id}/logs")
def redirect_to_job_log(context, job_id):
    if not (url := context.github.records.log_urls_by_job_id.get(int(job_id))):
        raise FakeGitHubError(404, "Not Found")
    redirect = FakeGitHubError(302, "Found", headers={"Location": url})
    redirect.body = None
    raise redirect
