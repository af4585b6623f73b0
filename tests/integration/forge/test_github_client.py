"""Tests for `GitHubClient`: pagination, retries, rate limits, tokens, permissions and workflow dispatch."""

import pytest

from gitflow_zoo.errors import Refused, ZooError
from gitflow_zoo.forge.github.client import GitHubClient
from gitflow_zoo.forge.github.connection import resolve_repository_address
from gitflow_zoo.forge.github.workflows import dispatch_workflow
from gitflow_zoo.forge.hosted.errors import ForgeRequestError, UnconfirmedRequestError


def create_client(github, user):
    return GitHubClient(
        resolve_repository_address(None, github.build_environ()), lambda: user.token, github.client_clock
    )


@pytest.fixture
def client(fake_github):
    return create_client(fake_github, fake_github.bot)


def test_get_sends_one_request_that_outlasts_api_version(fake_github, client):
    fake_github.api_policy.is_2022_version_retired = True
    assert client.get("")["default_branch"] == "main"
    assert len(fake_github.requests) == 1


def test_list_items_returns_all_pages(fake_github, client):
    fake_github.page_size = 2
    titles = [fake_github.alice.open_issue(f"Issue {index}").title for index in range(5)]
    assert [issue["title"] for issue in client.list_items("issues", direction="asc")] == titles


def test_read_is_retried_after_server_errors_and_dropped_connections(fake_github, client):
    fake_github.fail_requests("GET", 503, times=3)
    fake_github.drop_response("GET", times=2)
    assert client.get("")["full_name"] == "acme/site"


def test_persistent_outage_raises_error_with_request_and_remedy(fake_github, client):
    fake_github.fail_requests("GET", 500, times=100)
    with pytest.raises(ZooError, match=r"does not answer GET /repos/acme/site \(500\).*try again"):
        client.get("")


def test_server_that_never_responded_fails_fast(fake_github, client):
    fake_github.drop_response("GET", times=100)
    start_time = fake_github.get_time()
    with pytest.raises(ZooError, match="Check the network"):
        client.get("")
    assert (fake_github.get_time() - start_time).seconds <= 2


@pytest.mark.parametrize("status", [None, 502])
def test_write_with_lost_response_is_not_retried(fake_github, client, status):
    fake_github.drop_response("POST", status=status)
    with pytest.raises(UnconfirmedRequestError):
        client.post("issues", {"title": "Once"})
    assert len(fake_github.issues) == 1


@pytest.mark.parametrize(
    ("retry_after", "reset_seconds", "expected_delay_seconds"), [("7", None, 7), (None, 20, 21), (None, None, 60)]
)
def test_rate_limit_delay_follows_response_headers(
    fake_github, client, retry_after, reset_seconds, expected_delay_seconds
):
    start_time = fake_github.get_time()
    headers = {"Retry-After": retry_after} if retry_after else {}
    if reset_seconds:
        headers = {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": str(int(start_time.timestamp()) + reset_seconds)}
    fake_github.fail_requests("POST", 403, "API rate limit exceeded", headers=headers)
    client.post("issues", {"title": "Once"})
    assert ((fake_github.get_time() - start_time).seconds, len(fake_github.issues)) == (expected_delay_seconds, 1)


def test_long_rate_limit_raises_error_with_retry_time(fake_github, client):
    fake_github.rate_limit_requests("GET", retry_after=1790)
    with pytest.raises(ZooError, match="Try again in 30 min"):
        client.get("")


def test_expired_token_is_reloaded(fake_github, client):
    client.get("")
    fake_github.expire_token()
    client.post("issues", {"title": "Once"})
    assert [request.status for request in fake_github.requests] == [200, 401, 201]


def test_invalid_token_error_has_remedy_and_omits_token(fake_github):
    for token, expected_message in (("ghp_wrong", "gh auth login"), ("ghp_wrong\nline", "Copy it again")):
        with pytest.raises(ZooError, match=expected_message) as exc_info:
            GitHubClient(resolve_repository_address(None, fake_github.build_environ()), token.strip).get("")
        assert "ghp_wrong" not in str(exc_info.value)


def test_can_push_requires_write_permission_or_higher(fake_github, client):
    fake_github.add_user("maintainer", "maintain")
    fake_github.add_user("triager", "triage")
    logins = ["alice", "BOB", "maintainer", "triager", "mallory", "nobody"]
    assert [login for login in logins if client.can_push(login)] == ["alice", "BOB", "maintainer"]


def test_get_current_user_rejects_bot_token(fake_github, client):
    assert create_client(fake_github, fake_github.bob).get_current_user() == "bob"
    with pytest.raises(Refused, match="belongs to no person"):
        client.get_current_user()


def test_dispatch_uses_default_branch_and_missing_workflow_suggests_init(fake_github, client):
    fake_github.alice.commit_files("main", {".github/workflows/form.yml": ""})
    dispatch_workflow(client, "form.yml", {"topic": "tides"}, None)
    dispatches = [(dispatch["workflow"], dispatch["ref"], dispatch["inputs"]) for dispatch in fake_github.dispatches]
    assert dispatches == [("form.yml", "main", {"topic": "tides"})]
    with pytest.raises(ForgeRequestError, match="zoo init"):
        dispatch_workflow(client, "other.yml", {}, None)


def test_dispatch_is_retried_only_with_run_input(fake_github, client):
    fake_github.alice.commit_files("main", {".github/workflows/form.yml": ""})
    fake_github.fail_requests("dispatches")
    dispatch_workflow(client, "form.yml", {"run": "r1"}, None)
    fake_github.drop_response("dispatches")
    with pytest.raises(UnconfirmedRequestError):
        dispatch_workflow(client, "form.yml", {}, None)
    assert [dispatch["inputs"] for dispatch in fake_github.dispatches] == [{"run": "r1"}, {}]
