"""Tests how options, variables and `origin` select a forge, and where a Gitea token may go."""

import pytest

from gitflow_zoo.api import Zoo
from gitflow_zoo.errors import Refused
from gitflow_zoo.forge.gitea.connection import resolve_repository_address
from gitflow_zoo.forge.registry import detect_origin_forge
from tests.support.project import UNREACHABLE_URL

SPEC = "stages: {note: {run: 'true'}}"
GITEA_TOKEN = "0123456789abcdef0123456789abcdef01234567"
SERVER_ENVIRON = {"GITEA_SERVER_URL": "https://git.test/code/"}


@pytest.fixture
def gitea_project(project):
    """A project whose `origin` is on a Gitea server that refuses connections."""
    project.write_spec(SPEC)
    project.run_git("remote", "add", "origin", f"{UNREACHABLE_URL}/gitea/acme/site.git")
    project.environ["GITEA_TOKEN"] = GITEA_TOKEN
    return project


@pytest.mark.parametrize(
    ("remote_url", "expected_forge"),
    [
        ("https://git.test/code/acme/site.git", "gitea"),
        ("https://alice@GIT.test:443/code/acme/site/", "gitea"),
        ("git@git.test:acme/site.git", "gitea"),
        ("ssh://git@git.test:2222/acme/site.git", "gitea"),
        ("git@alias:acme/site.git", "github"),
    ],
)
def test_repository_is_taken_from_origin_and_server_from_variable(remote_url, expected_forge):
    address = resolve_repository_address(remote_url, SERVER_ENVIRON)
    assert (address.api_url, address.web_url) == ("https://git.test/code/api/v1", "https://git.test/code/acme/site")
    assert detect_origin_forge(remote_url, SERVER_ENVIRON) == expected_forge


@pytest.mark.parametrize(
    "remote_url",
    [
        "https://other.test/code/acme/site.git",
        "https://git.test@other.test/code/acme/site.git",
        "http://git.test/code/acme/site.git",
        "https://git.test:8443/code/acme/site.git",
        "https://git.test/acme/site.git",
        "git@github.com:acme/site.git",
        "/srv/acme/site.git",
    ],
)
def test_origin_on_another_server_is_refused(remote_url):
    with pytest.raises(Refused, match=r"not a repository on https://git\.test/code\."):
        resolve_repository_address(remote_url, SERVER_ENVIRON)
    assert detect_origin_forge(remote_url, SERVER_ENVIRON) == "github"


@pytest.mark.parametrize("server_url", ["", "git.test", "https://git.test:99999", "https://alice:secret@git.test"])
def test_invalid_server_url_is_refused(server_url):
    with pytest.raises(Refused, match=r"GITEA_SERVER_URL is not (set|a URL)\. Set it"):
        resolve_repository_address("git@git.test:acme/site.git", {"GITEA_SERVER_URL": server_url})


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ("run flow --github --forge gitea", "conflicts with --forge gitea"),
        ("run flow --github --forge local", "conflicts with --forge local"),
        ("run flow --shared --forge gitea", "conflicts with --forge gitea"),
        ("run flow --forge gitlab", "'local', 'github', 'gitea'"),
        ("chat --github --forge gitea", "conflicts with --forge gitea"),
        ("chat --dispatch --forge gitea", "conflicts with --forge gitea"),
        ("dispatch flow", "`origin` is on Gitea. Start the run with"),
    ],
)
def test_unusable_options_are_refused_before_any_work(gitea_project, arguments, expected_text):
    result = gitea_project.run_cli(*arguments.split(), expected_exit_code=None)
    assert result.returncode != 0 and expected_text in result.stderr
    assert "zoo/" not in gitea_project.dump_refs()


def test_api_refuses_unknown_forge(gitea_project):
    with gitea_project.open_zoo() as zoo, pytest.raises(Refused, match="no forge 'gitlab'"):
        zoo.start("flow", forge="gitlab")
    with pytest.raises(Refused, match="origin_forge is 'local'"):
        Zoo(gitea_project.root, origin_forge="local")


def test_forge_github_option_starts_run_on_github(github_project, fake_github):
    github_project.write_spec(SPEC)
    github_project.environ["GITEA_TOKEN"] = GITEA_TOKEN
    github_project.run_cli("run", "flow", "--forge", "github", "--id", "r1", by="alice")
    assert github_project.read_state().start_event.forge == "github"
    assert fake_github.requests and not any(GITEA_TOKEN in str(request.headers) for request in fake_github.requests)


def test_gitea_does_not_use_github_token(gitea_project):
    gitea_project.environ |= {"GITEA_TOKEN": "", "GITHUB_TOKEN": "for-github"}
    result = gitea_project.run_cli("run", "flow", "--forge", "gitea", expected_exit_code=2)
    assert "There is no Gitea token" in result.stderr


def test_token_argument_is_only_for_forge_of_origin(project):
    project.run_git("remote", "add", "origin", "git@alias:acme/site.git")
    environ = project.build_environ()
    with (
        Zoo(project.root, environ=environ, token=lambda: "for-github") as zoo,
        pytest.raises(Refused, match="no Gitea"),
    ):
        zoo.run_repository.get_forge_provider("gitea").require_credentials()


def test_gitea_workflow_is_never_enabled(gitea_project):
    with gitea_project.open_zoo() as zoo:
        assert zoo.forge_provider.set_workflow_enabled("zoo-engine.yml", True) is False


def test_stage_does_not_inherit_gitea_token_and_its_value_is_masked(gitea_project):
    (gitea_project.home / "leak").write_text(GITEA_TOKEN)
    script = 'echo "[${GITEA_TOKEN-unset}]"; cat "$HOME/leak"; exit 1'
    gitea_project.write_spec({"stages": {"note": {"run": script, "sandbox": "process"}}})
    result = gitea_project.run_cli("run", "flow", expected_exit_code=1)
    output = result.stdout + result.stderr
    assert "[unset]" in output and "***" in output and GITEA_TOKEN not in output


def test_stage_cannot_name_gitea_token(gitea_project):
    gitea_project.write_spec("stages: {note: {run: 'true', secrets: [GITEA_TOKEN]}}")
    assert "could approve gates" in gitea_project.run_cli("run", "flow", expected_exit_code=2).stderr


def test_stage_cannot_write_gitea_workflows(gitea_project):
    gitea_project.write_spec("artifacts: {ci: .gitea/workflows/ci.yml}\nstages: {note: {run: 'true', outputs: [ci]}}")
    assert "controls how runs work" in gitea_project.run_cli("run", "flow", expected_exit_code=2).stderr
