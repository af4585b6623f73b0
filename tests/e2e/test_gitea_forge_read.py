"""The tools of `forge_read` on a real Gitea."""

import re
from datetime import UTC, datetime, timedelta

import pytest

from tests.e2e.gitea_runner import GiteaRunner
from tests.e2e.gitea_server import OWNER_LOGIN, GiteaServer, wait_for_gitea
from tests.support.forge_tools import ForgeToolDriver

YESTERDAY, TOMORROW = (str(datetime.now(UTC).date() + timedelta(days=days)) for days in (-1, 1))
WORKFLOW = """
name: tests
on: push
jobs:
  test:
    runs-on: linux
    steps: [{name: Install, run: 'true'}, {name: Run pytest, run: 'false'}]
"""


@pytest.fixture(scope="module")
def gitea():
    with GiteaServer(sub_path="/git", has_actions=True) as server:
        yield server


@pytest.fixture
def tools(gitea_project, repository):
    repository.call_api("PATCH", "", {"private": True})
    with gitea_project.open_zoo() as zoo:
        yield ForgeToolDriver(zoo.forge_provider)


def open_pull(repository, files):
    repository.call_api("POST", "/branches", {"new_branch_name": "topic"})
    repository.bob.commit_files("topic", files)
    return repository.call_api("POST", "/pulls", {"title": "Add files", "head": "topic", "base": "main"}, user="bob")


def test_issues_are_searched_and_filtered(tools, repository, gitea):
    other_repository = gitea.create_repository("other")
    for _ in range(3):
        other_repository.alice.create_issue("Crash elsewhere")
    label = repository.call_api("POST", "/labels", {"name": "bug", "color": "#ff0000", "description": "A defect"})
    repository.alice.create_issue("Crash on start")
    repository.bob.create_issue("Docs")
    repository.call_api("POST", "/issues/1/labels", {"labels": [label["id"]]})
    repository.call_api("PATCH", "/issues/2", {"state": "closed"})
    assert wait_for_gitea(lambda: tools.list_issue_numbers(keywords="crash"), "the search index") == [1]
    assert tools.list_issue_numbers(state="closed") == tools.list_issue_numbers(author="bob") == [2]
    assert tools.list_issue_numbers(labels=["bug"]) == [1]
    assert tools.list_issue_numbers(labels=["invented"]) == []
    assert tools.list_issue_numbers(date_field="closed", since=YESTERDAY, until=TOMORROW) == [2]
    assert tools.list_issue_numbers(date_field="created", until=YESTERDAY) == []
    assert tools.get_text("list_labels").endswith("bug | A defect")
    assert "does not exist" in tools.get_error("read_issue", number=99)


def test_lists_are_paged(tools, repository):
    for number in range(51):
        repository.call_api("POST", "/labels", {"name": f"l{number:02}", "color": "#ff0000"})
    for number in range(31):
        repository.alice.create_issue(f"Issue {number}")
    assert tools.get_text("list_labels").endswith("l49\nl50")
    assert tools.get_text("list_issues").endswith("[31 in total.]\n[Continue with page=2.]")
    assert len(tools.list_issue_numbers(page=2)) == 1


def test_pull_request_is_read_with_its_discussion_and_diff(tools, repository):
    pull = open_pull(repository, {"a.txt": "one\ntwo\n", "big.txt": ("word " * 20 + "\n") * 50_000})
    repository.alice.request_changes(pull, "Shorter.", [{"path": "a.txt", "line": 2, "body": "Cut this."}])
    repository.alice.post_comment(pull, "Hello.\n\n<!-- zoo:remark key -->")
    text = tools.get_text("read_issue", number=1)
    assert f"Head: topic, commit {pull['head']['sha']}" in text and "added a.txt +2 -0" in text
    assert re.search(r"changes_requested.*\n> Shorter\.(?s:.*)a\.txt:2 .*\n> Cut this\.(?s:.*)> Hello\.$", text)
    assert tools.get_text("read_diff", number=1, path="a.txt").endswith("1\t+one\n2\t+two")
    assert len(tools.get_text("read_diff", number=1)) < 31_000
    assert "25000\t+word" in tools.get_text("read_output", id="output-1", containing="25000\t")
    assert tools.list_issue_numbers(type="pull_request", state="merged") == []
    repository.alice.merge(pull)
    assert tools.list_issue_numbers(type="pull_request", state="merged") == [1]


def test_only_published_releases_are_listed(tools, repository):
    for tag, is_draft in (("v1", False), ("v2", True)):
        repository.call_api("POST", "/releases", {"tag_name": tag, "body": "Notes.", "draft": is_draft})
    assert re.findall(r"(?m)^v\d|^> .*", tools.get_text("list_releases", since=YESTERDAY)) == ["v1", "> Notes."]
    assert tools.get_text("list_releases", until=YESTERDAY).endswith("No match.")


def test_failed_commit_leads_to_its_run_job_and_log(tools, repository, gitea_project):
    commit = repository.alice.commit_files("main", {".gitea/workflows/tests.yml": WORKFLOW})
    wait_for_gitea(lambda: repository.call_api("GET", "/actions/runs")["total_count"], "the run to be created")
    assert "only for an owner" in tools.get_error("list_workflow_runs")
    with gitea_project.open_zoo(OWNER_LOGIN) as zoo:
        owner_tools = ForgeToolDriver(zoo.forge_provider)
    expected_line = f"queued | tests.yml | Change files | push on main | commit {commit}"
    assert owner_tools.get_text("list_workflow_runs").endswith(expected_line)
    GiteaRunner(repository).fail_next_job(["SUCCESS", "FAILURE"], ["Start", "\x1b[31mFAILED\x1b[0m test_a"])
    filters = {"commit": commit, "branch": "main", "status": "failure", "workflow": "tests.yml", "since": YESTERDAY}
    (run_id,) = re.findall(r"run_id (\d+) failure", owner_tools.get_text("list_workflow_runs", **filters))
    for arguments in ({"workflow": "docs.yml"}, {"until": YESTERDAY}, {"status": "success"}):
        assert owner_tools.get_text("list_workflow_runs", **arguments).endswith("No match.")
    text = tools.get_text("read_workflow_run", run_id=run_id)
    job_id = re.search(r"job_id (\d+) failure \| test$", text)
    assert job_id, text
    # Gitea 1.25 returns no steps, although the runner has reported them.
    assert not repository.call_api("GET", f"/actions/jobs/{job_id[1]}")["steps"]
    assert tools.get_text("read_job_log", job_id=job_id[1]).endswith("]\nStart\nFAILED test_a\n")
    assert "failure | tests / test (push)" in tools.get_text("list_checks", commit=commit)


def test_job_of_another_repository_is_not_read(tools, gitea, tmp_path):
    other_repository = gitea.create_repository("with-job")
    (tmp_path / "other").mkdir()
    other_repository.create_project(tmp_path / "other")
    other_repository.alice.commit_files("main", {".gitea/workflows/tests.yml": WORKFLOW})
    GiteaRunner(other_repository).fail_next_job(["SUCCESS", "FAILURE"], ["Private"])
    (job,) = other_repository.call_api("GET", "/actions/jobs")["jobs"]
    assert "does not exist" in tools.get_error("read_job_log", job_id=9999)
    assert "Gitea refused" in tools.get_error("read_job_log", job_id=job["id"])
    assert "Gitea refused" in tools.get_error("read_workflow_run", run_id=job["run_id"])


def test_missing_scope_is_named(gitea_project, repository, gitea):
    token = gitea.create_token("engine", ["read:repository"])
    gitea.tokens["limited"], gitea_project.engine_login = token, "limited"
    with gitea_project.open_zoo() as zoo:
        assert "the scope `read:issue`" in ForgeToolDriver(zoo.forge_provider).get_error("list_issues")
