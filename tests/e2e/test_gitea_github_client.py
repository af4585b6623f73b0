"""Tests the GitHub client on a real Gitea: through a translating proxy it works, and without one it says why not."""

import pytest

from tests.e2e.gitea_proxy import GiteaProxy
from tests.support.gated_specs import GATE_BRANCH, build_gated_spec, build_line_comment, get_rejection_comments


@pytest.fixture
def github_project(gitea_project, gitea):
    """A project on Gitea that has a spec and a GITHUB_TOKEN, but no GITEA_ variables."""
    gitea_project.write_spec(build_gated_spec())
    gitea_project.environ = {name: value for name, value in gitea_project.environ.items() if "GITEA" not in name}
    gitea_project.github.build_environ = lambda login="engine": {"GITHUB_TOKEN": gitea.tokens[login]}
    gitea_project.forge = "github"
    return gitea_project


def test_github_client_completes_run_through_proxy(github_project, gitea, repository, request):
    proxy = GiteaProxy(gitea)
    request.addfinalizer(proxy.stop_server)
    github_project.environ |= {"GITHUB_API_URL": proxy.url, "GITHUB_SERVER_URL": gitea.url}
    github_project.run_cli("run", "flow", "--github", "--id", "r1")
    pull = repository.get_pull(GATE_BRANCH)
    repository.mallory.post_comment(pull, "/zoo approve")
    repository.alice.request_changes(pull, "Say more.", [build_line_comment(2, "How high?")])
    assert get_rejection_comments(github_project.sync_run()) == [["How high?"]]
    assert [comment["user"]["login"] for comment in repository.list_line_comments(pull)] == ["alice", "engine"]
    repository.alice.merge(pull)
    assert github_project.sync_run().status == "completed"
    repository.alice.merge(repository.get_pull("zoo/r1/result"))
    assert (github_project.sync_run().delivery.state, github_project.verify_run()) == ("merged", [])
    proxy.requests.clear()
    github_project.sync_run()
    assert {method for method, _ in proxy.requests} == {"GET"}


@pytest.mark.parametrize(
    "url_paths",
    [{"GITHUB_SERVER_URL": "", "GITHUB_API_URL": "/api/v1"}, {"GITHUB_SERVER_URL": ""}, {}],
    ids=["api_url", "server_url", "only_origin"],
)
def test_run_and_doctor_name_gitea_when_it_is_configured_as_github(github_project, gitea, repository, url_paths):
    # With neither variable, the address comes from `origin`, which is on loopback.
    del github_project.environ["GITHUB_API_URL"], github_project.environ["GITHUB_SERVER_URL"]
    github_project.environ |= {name: gitea.url + path for name, path in url_paths.items()}
    for arguments, exit_code in ((["doctor"], 1), (["run", "flow", "--github"], 2)):
        result = github_project.run_cli(*arguments, expected_exit_code=exit_code)
        assert f"is Gitea, not GitHub. Set GITEA_SERVER_URL={gitea.url} and" in result.stdout + result.stderr
    assert [branch["name"] for branch in repository.call_api("GET", "/branches")] == ["main"]
