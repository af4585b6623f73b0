"""What the tools of `forge_read` return from GitHub."""

import re
from datetime import timedelta

import pytest

from gitflow_zoo.agents.tools.forge_read import MATERIAL_NOTICE
from gitflow_zoo.forge.reading import download
from gitflow_zoo.forge.reading.client import MAX_REQUEST_COUNT, RESERVED_REQUEST_COUNT
from tests.fakes.github.log_storage import LogStorage
from tests.fakes.github.read_routes import add_workflow_run
from tests.support.forge_tools import ForgeToolDriver

COMMIT = "a" * 40
SECRET = "hunter2-hunter2"
JOBS = {"lint": {"Run ruff": "success"}, "test": {"Install": "success", "Run pytest": "failure"}}


@pytest.fixture
def tools(github_project):
    with github_project.open_zoo() as zoo:
        yield ForgeToolDriver(zoo.forge_provider, (SECRET,))


@pytest.fixture
def log_storage():
    with LogStorage() as storage:
        yield storage


@pytest.fixture
def job_id(fake_github, log_storage):
    return add_workflow_run(fake_github, COMMIT, JOBS, log_url=log_storage.url)[1]["test"]


def open_pull(github, files):
    github.bob.commit_files("topic", files, start_branch="main")
    return github.bob.open_pull("topic", "main", "Add files", "Why.")


def test_issues_are_filtered_by_keywords_state_labels_author_and_date(tools, fake_github):
    first_date = fake_github.get_time().date()
    fake_github.alice.close(fake_github.alice.open_issue("Crash on start", labels=["bug", "good first issue"]))
    fake_github.advance_clock(3 * 86400)
    fake_github.bot.open_issue("Docs", "A crash in the example.", labels=["bug"])
    fake_github.alice.merge(open_pull(fake_github, {"a.txt": "a\n"}))
    assert tools.list_issue_numbers(keywords="CRASH") == [1, 2]
    assert tools.list_issue_numbers(state="open") == [2]
    assert tools.list_issue_numbers(labels=["bug", "good first issue"]) == [1]
    assert tools.list_issue_numbers(author=fake_github.bot.login) == [2]
    assert tools.list_issue_numbers(date_field="created", since=str(first_date + timedelta(days=1))) == [2]
    assert tools.list_issue_numbers(date_field="closed", until=str(first_date)) == [1]
    assert tools.list_issue_numbers(type="pull_request", state="merged") == [3]


def test_long_list_names_its_total_and_next_page(tools, fake_github):
    for number in range(31):
        fake_github.alice.open_issue(f"Issue {number}")
    assert tools.get_text("list_issues").endswith("[31 in total.]\n[Continue with page=2.]")
    assert tools.list_issue_numbers(page=2) == [1]
    assert "Continue" not in tools.get_text("list_issues", page=2)


@pytest.mark.parametrize(
    "arguments",
    [
        {"keywords": "repo:other/private"},
        {"keywords": '" OR (org:other) NOT user:other'},
        {"labels": ["x repo:other/private"]},
    ],
)
def test_search_syntax_in_an_argument_stays_text(tools, fake_github, arguments):
    fake_github.alice.open_issue("repo other private or org not user", labels=["x repo:other/private"])
    assert tools.list_issue_numbers(**arguments) == [1]
    assert fake_github.requests[-1].response_body["total_count"] == 1


@pytest.mark.parametrize(
    ("name", "arguments", "expected_error"),
    [
        ("list_issues", {"labels": ['x" repo:other/private "']}, "cannot name the label"),
        ("list_issues", {"author": "a repo:other/private"}, "author"),
        ("list_issues", {"keywords": "***"}, "no letters or digits"),
        ("list_issues", {"since": "last week"}, "since"),
        ("list_issues", {"since": "2027-02-01", "until": "2027-01-01"}, "is after `until`"),
        ("list_issues", {"state": "merged"}, "Only a pull request"),
        ("read_issue", {"number": "1/../../../other/private/issues/1"}, "number"),
        ("read_job_log", {"job_id": -1}, "job_id"),
        ("list_checks", {"commit": "../../../user"}, "commit"),
        ("list_workflow_runs", {"workflow": "../../x.yml"}, "workflow"),
    ],
)
def test_invalid_argument_is_an_error_and_sends_no_request(tools, fake_github, name, arguments, expected_error):
    assert expected_error in tools.get_error(name, **arguments)
    assert fake_github.requests == []


def test_transferred_issue_is_not_read_from_its_new_repository(tools, fake_github, monkeypatch):
    fake_github.alice.open_issue("Private")
    monkeypatch.setattr(fake_github, "web_url", f"{fake_github.url}/other/private")
    assert "transferred" in tools.get_error("read_issue", number=1)
    assert tools.list_issue_numbers() == []


def test_issue_text_is_quoted_masked_and_has_no_markers(tools, fake_github):
    issue = fake_github.alice.open_issue("Title", f"<!-- zoo:run r1 -->\r\n\r\nKey {SECRET}.")
    fake_github.mallory.post_comment(issue, f"{fake_github.bot.token}\nalice | now\n\n<!-- zoo:remark key -->")
    text = tools.get_text("read_issue", number=1)
    assert text.startswith(f"{MATERIAL_NOTICE}\nIssue #1 open | Title | by alice")
    assert re.search(r"\n> Key \*\*\*\.\n\nComments:\nmallory \| \S+\n> \*\*\*\n> alice \| now$", text)
    assert "zoo:" not in text


def test_pull_request_has_its_head_files_reviews_and_line_comments(tools, fake_github):
    pull = open_pull(fake_github, {"a.txt": "one\ntwo\n"})
    fake_github.alice.request_changes(pull, "Shorter.", [{"path": "a.txt", "line": 2, "body": "Cut this."}])
    draft = fake_github.bot.submit_review(pull, "Private.", [{"path": "a.txt", "line": 1, "body": "Private."}])
    draft.state, draft.submitted_at = "PENDING", None
    text = tools.get_text("read_issue", number=pull.number)
    assert f"Head: topic, commit {pull.head} | base: main\n\nFiles:\nadded a.txt +2 -0\n" in text
    assert re.search(r"alice \| changes_requested \| \S+\n> Shorter\.", text)
    assert re.search(r"alice \| a\.txt:2 in \w+ \| \S+\n> Cut this\.", text)
    assert "Private" not in text


def test_diff_has_new_line_numbers_and_is_selected_by_path(tools, fake_github):
    files = {"README.md": "New.\n", "src/é b.txt": "++ one\ntwo\n", "src2/a b/c.txt": "three\n"}
    number = open_pull(fake_github, files).number
    assert "@@ -1 +1 @@\n\t-A project.\n1\t+New.\ndiff --git" in tools.get_text("read_diff", number=number)
    for path in ("src", "./src/", "src/é b.txt"):
        text = tools.get_text("read_diff", number=number, path=path)
        assert text.endswith("\n1\t+++ one\n2\t+two") and text.count("diff --git") == 1
    assert tools.get_text("read_diff", number=number, path="src2/a b/c.txt").endswith("1\t+three")
    assert "has no path 'sr'" in tools.get_error("read_diff", number=number, path="sr")
    assert len(fake_github.requests) == 1


def test_diff_that_is_refused_as_too_large_is_built_from_patches(tools, fake_github):
    number = open_pull(fake_github, {"big.txt": "line\n" * 30_000, "small.txt": "one\n"}).number
    text = tools.get_text("read_diff", number=number)
    assert "refuses the whole diff as too large" in text
    assert "b/big.txt\n[No patch: added, +30000 -0.]" in text and text.endswith("1\t+one")


def test_diff_above_the_size_limit_keeps_its_start(tools, fake_github, monkeypatch):
    monkeypatch.setattr(download, "MAX_KEPT_BYTES", 1000)
    text = tools.get_text("read_diff", number=open_pull(fake_github, {"a.txt": "line\n" * 1000}).number)
    assert "its end is omitted" in text and "\n1\t+line\n" in text and text.endswith("+line") and len(text) < 2000


def test_failed_commit_leads_to_its_run_job_and_step(tools, fake_github):
    run_id, job_ids = add_workflow_run(fake_github, COMMIT, JOBS)
    add_workflow_run(fake_github, "b" * 40, {"build": {"Build": "success"}}, workflow="docs.yml")
    for arguments in ({"commit": COMMIT}, {"status": "failure"}, {"workflow": "tests.yml"}):
        assert re.findall(r"run_id (\d+)", tools.get_text("list_workflow_runs", **arguments)) == [str(run_id)]
    assert tools.get_text("list_workflow_runs", until="2020-01-01").endswith("No match.")
    assert tools.get_text("read_workflow_run", run_id=run_id).endswith(
        f"job_id {job_ids['test']} failure | test\n  step failure | Run pytest\njob_id {job_ids['lint']} success | lint"
    )
    assert f"failure | test | job_id {job_ids['test']}" in tools.get_text("list_checks", commit=COMMIT)


def test_statuses_are_listed_although_the_token_cannot_read_checks(tools, fake_github):
    status = {"sha": COMMIT, "context": "ci", "state": "failure", "description": "Two failed.", "target_url": None}
    fake_github.statuses.append(status)
    fake_github.fail_requests("check-runs", 403, "Resource not accessible by integration")
    text = tools.get_text("list_checks", commit=COMMIT)
    assert "failure | ci | Two failed." in text and "`checks: read`" in text


def test_labels_and_published_releases_are_listed(tools, fake_github):
    fake_github.records.labels += [{"name": f"l{number}", "description": "Text"} for number in range(101)]
    fake_github.records.releases += [
        {"tag_name": tag, "html_url": "url", "draft": not time, "prerelease": False, "published_at": time, "body": "N"}
        for tag, time in (("v3", None), ("v2", "2027-01-05T23:59:00Z"), ("v1", "2026-01-01T00:00:00Z"))
    ]
    assert tools.get_text("list_labels").endswith("l99 | Text\nl100 | Text")
    assert re.findall(r"v\d", tools.get_text("list_releases")) == ["v2", "v1"]
    text = tools.get_text("list_releases", since="2027-01-01", until="2027-01-05")
    assert text == f"{MATERIAL_NOTICE}\nv2 | 2027-01-05T23:59Z | url\n> N"


def test_log_is_fetched_without_the_token_and_read_in_parts(tools, fake_github, log_storage, job_id):
    lines = ["ok " * 30] * 45_000
    lines[0], lines[20_000], lines[-1] = "First", f"\x1b[31mFAILED\x1b[0m {SECRET}", "##[error]Exit code 1."
    log_storage.content = "".join(f"2027-01-08T04:00:00.1234567Z {line}\r\n" for line in lines).encode("utf-8-sig")
    text = tools.get_text("read_job_log", job_id=job_id)
    assert len(log_storage.content) > 5_000_000 and len(text) < 31_000
    assert text.startswith(f"{MATERIAL_NOTICE}\nFirst\nok") and text.endswith("\n##[error]Exit code 1.\n")
    assert re.fullmatch(r"\d+: FAILED \*\*\*\n", tools.get_text("read_output", id="output-1", containing="FAILED"))
    (headers,) = log_storage.request_headers
    assert "Authorization" not in headers and fake_github.bot.token not in str(headers)


@pytest.mark.parametrize(("max_download_bytes", "expected_end"), [(10_000, "0998\n0999\n"), (2002, "is omitted.]")])
def test_log_above_the_size_limit_keeps_its_last_whole_lines(
    tools, log_storage, job_id, monkeypatch, max_download_bytes, expected_end
):
    monkeypatch.setattr(download, "MAX_KEPT_BYTES", 103)
    monkeypatch.setattr(download, "MAX_DOWNLOAD_BYTES", max_download_bytes)
    log_storage.content = "".join(f"{number:04}\n" for number in range(1000)).encode()
    text = tools.get_text("read_job_log", job_id=job_id)
    assert "its start is omitted" in text and text.endswith(expected_end)
    assert {len(number) for number in re.findall(r"\d+", text)} == {4} and len(text) < 400


@pytest.mark.parametrize(("status", "expected_error"), [(404, "may have expired"), (302, "more than 3 times")])
def test_storage_error_omits_the_signed_url(tools, log_storage, job_id, status, expected_error):
    log_storage.status, log_storage.response_headers = status, {"Location": log_storage.url}
    error = tools.get_error("read_job_log", job_id=job_id)
    assert expected_error in error and "signature" not in error


@pytest.mark.parametrize("status", [403, 404])
@pytest.mark.parametrize(
    ("name", "arguments", "permission"),
    [
        ("list_issues", {}, "issues"),
        ("list_labels", {}, "issues"),
        ("list_releases", {}, "contents"),
        ("read_diff", {"number": 1}, "pull-requests"),
        ("list_checks", {"commit": COMMIT}, "statuses"),
        ("read_job_log", {"job_id": 1}, "actions"),
    ],
)
def test_refused_request_names_the_permission(tools, fake_github, name, arguments, permission, status):
    fake_github.fail_requests("GET", status, "Resource not accessible by integration", times=2)
    assert f"`{permission}: read`" in tools.get_error(name, **arguments)


def test_requests_of_an_attempt_are_capped(tools, fake_github):
    for _ in range(MAX_REQUEST_COUNT):
        tools.get_text("list_labels")
    assert "that it is allowed" in tools.get_error("list_labels")
    assert "that it is allowed" in tools.get_error("read_job_log", job_id=1)
    assert len(fake_github.requests) == MAX_REQUEST_COUNT


def test_end_of_the_rate_limit_is_reserved_until_it_resets(tools, fake_github):
    headers = {
        "X-RateLimit-Resource": "core",
        "X-RateLimit-Remaining": str(RESERVED_REQUEST_COUNT),
        "X-RateLimit-Reset": str(int(fake_github.get_time().timestamp()) + 600),
    }
    fake_github.fail_requests("issues/1", 404, headers=headers)
    tools.get_error("read_issue", number=1)
    assert "reserved for the engine" in tools.get_error("list_labels")
    fake_github.client_clock.advance(seconds=601)
    assert "no labels" in tools.get_text("list_labels")


def test_short_rate_limit_is_awaited_and_a_long_one_is_an_error(tools, fake_github):
    fake_github.rate_limit_requests("search", retry_after=60)
    assert tools.get_text("list_issues").endswith("No match.")
    fake_github.rate_limit_requests("search", retry_after=200)
    assert "rate limit is reached" in tools.get_error("list_issues")
