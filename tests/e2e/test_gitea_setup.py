"""Tests `zoo doctor`, tokens, organizations and server settings on a real Gitea."""

import re
import subprocess

import pytest

from gitflow_zoo.errors import Refused, ZooError
from tests.e2e.gitea_server import OWNER_LOGIN, GiteaRepository, GiteaServer, wait_for_gitea
from tests.support.gated_specs import GATE_BRANCH, build_gated_spec, build_line_comment, get_rejection_comments


def run_doctor(project, by="engine", expected_exit_code=0):
    project.write_spec(build_gated_spec())
    return project.run_cli("doctor", by=by, expected_exit_code=expected_exit_code).stdout


def test_doctor_accepts_default_repository_without_actions_advice(gitea_project):
    output = run_doctor(gitea_project)
    assert "it belongs to engine" in output and re.search(r"unknown +branch protection", output)
    assert not re.search("GitHub|Actions|workflows", output)


def test_doctor_reports_repository_settings(gitea_project, repository):
    assert "You may not push" in run_doctor(gitea_project, "mallory", 1)
    repository.call_api("PATCH", "", {"has_pull_requests": True, "autodetect_manual_merge": True})
    assert re.search(r"advice +manual merges", run_doctor(gitea_project))
    repository.call_api("PATCH", "", {"has_pull_requests": False, "has_issues": False})
    output = run_doctor(gitea_project, expected_exit_code=1)
    assert re.search(r"problem +pull requests", output) and re.search(r"advice +issues", output)


@pytest.mark.parametrize(
    ("rule", "expected_text"),
    [
        ({"rule_name": "**"}, "disables pushes"),
        ({"rule_name": "zoo/*/{ledger,main}", "enable_push": True, "require_signed_commits": True}, "signed commits"),
        ({"rule_name": "zoo/**", "enable_push": True, "enable_push_whitelist": True}, "does not let acme push"),
    ],
)
def test_doctor_reports_branch_protection_that_stops_run(gitea_project, repository, rule, expected_text):
    repository.call_api("POST", "/branch_protections", rule)
    assert expected_text in run_doctor(gitea_project, OWNER_LOGIN, 1)
    assert "refused the push" in gitea_project.run_cli("run", "flow", "--forge", "gitea", expected_exit_code=2).stderr


def test_doctor_accepts_branch_protection_that_allows_run(gitea_project, repository):
    gate_rule = {"rule_name": "zoo/*/main", "enable_push": True, "enable_status_check": True}
    for rule in ({"rule_name": "*"}, gate_rule | {"status_check_contexts": ["zoo/gate"]}):
        repository.call_api("POST", "/branch_protections", rule)
    assert "merge button is blocked" in run_doctor(gitea_project, OWNER_LOGIN)
    assert gitea_project.run_spec().status == "waiting_gate"


@pytest.mark.parametrize(
    ("scopes", "expected_text"),
    [(None, "token is wrong"), (["write:repository", "read:user"], "scopes"), (["write:repository"], "scopes")],
)
def test_doctor_reports_unusable_token(gitea_project, gitea, monkeypatch, scopes, expected_text):
    monkeypatch.setitem(gitea.tokens, "engine", gitea.create_token("engine", scopes) if scopes else "0" * 40)
    output = run_doctor(gitea_project, expected_exit_code=1)
    assert expected_text in output and "GITEA_TOKEN" in output and gitea.tokens["engine"] not in output


def test_run_without_issue_tracker_takes_commands_on_its_pull_request(gitea_project, repository):
    external_tracker = {"external_tracker_url": "https://tracker.invalid/issues"}
    repository.call_api("PATCH", "", {"has_issues": True, "external_tracker": external_tracker})
    gitea_project.run_spec(build_gated_spec())
    assert gitea_project.send_command("approve", by="alice").status == "completed"


def test_stored_run_names_missing_gitea_variable(gitea_project, repository):
    gitea_project.run_spec(build_gated_spec())
    repository.build_environ = lambda login: {"GITEA_SERVER_URL": "", "GITHUB_TOKEN": "for-github"}
    assert "GITEA_SERVER_URL is not set" in gitea_project.run_cli("sync", "r1", expected_exit_code=2).stderr


def test_links_in_pull_requests_and_issue_open_their_pages(gitea_project, repository):
    spec = build_gated_spec()
    spec["stages"]["publish"] = {"role": "editor", "prompt": "Polish it.", "inputs": ["draft"], "outputs": ["final"]}
    gitea_project.run_spec(spec)
    gitea_project.send_command("reject", text="Again.", by="alice")
    gitea_project.send_command("approve", by="alice")
    posts = [*repository.call_api("GET", "/issues", state="all"), *repository.call_api("GET", "/issues/comments")]
    urls = {url for post in posts for url in re.findall(r"]\((http[^)]+)\)", post["body"])}
    assert {"blob", "tree", "_edit", "compare", "pulls"} <= {url.split("/")[5] for url in urls}
    session = repository.alice.open_web_session()
    assert [url for url in urls if not session.get(url).ok] == []


@pytest.fixture
def organization_project(gitea, tmp_path):
    """A project in an organization whose teams have access to single units, as those made in the web interface do."""
    organization = gitea.call_api("POST", "/orgs", {"username": f"org{tmp_path.name[-20:]}x".replace("_", "")})["name"]
    gitea.call_api("POST", f"/orgs/{organization}/repos", {"name": "site", "default_branch": "main"})
    for name, access, logins in (("Writers", "write", ["alice", "engine"]), ("Readers", "read", ["mallory"])):
        units = {"repo.code": access, "repo.pulls": access, "repo.issues": access, "repo.wiki": "read"}
        team = {"name": name, "permission": "read", "units_map": units, "includes_all_repositories": True}
        team_id = gitea.call_api("POST", f"/orgs/{organization}/teams", team)["id"]
        for login in logins:
            gitea.call_api("PUT", f"/teams/{team_id}/members/{login}")
    project = GiteaRepository(gitea, f"{organization}/site").create_project(tmp_path)
    project.organization = organization
    return project


def test_push_permission_follows_access_of_team_to_code(organization_project):
    with organization_project.open_zoo(OWNER_LOGIN) as zoo:
        logins = ["ALICE", "bob", "mallory", "nobody", OWNER_LOGIN]
        assert [login for login in logins if zoo.forge_provider.can_push(login)] == ["ALICE", OWNER_LOGIN]
    with organization_project.open_zoo("engine") as zoo:
        assert (zoo.forge_provider.can_push("alice"), zoo.forge_provider.can_push("bob")) == (True, False)
        with pytest.raises(ZooError, match=r"whether mallory may push.*owner of the organization"):
            zoo.forge_provider.can_push("mallory")
    assert "would stop a run" in run_doctor(organization_project, expected_exit_code=1)


def test_team_members_are_listed_only_for_token_that_may_read_them(organization_project):
    organization = organization_project.organization
    with organization_project.open_zoo("engine") as zoo:
        assert sorted(zoo.forge_provider.list_team_members(organization, "writers")) == ["alice", "engine"]
        for name, team, message in (
            (organization, "readers", "cannot read"),
            (organization, "other", "has no team other"),
            ("missing", "writers", "cannot read"),
        ):
            with pytest.raises(Refused, match=message):
                zoo.forge_provider.list_team_members(name, team)


def test_private_repository_works_over_ssh_on_server_with_sub_path_and_small_pages(tmp_path):
    with GiteaServer(sub_path="/code/git", max_page_size=2, has_ssh=True) as gitea:
        repository = gitea.create_repository("site")
        repository.call_api("PATCH", "", {"private": True})
        project = repository.create_project(tmp_path)
        project.run_spec(build_gated_spec())
        pull = repository.get_pull(GATE_BRANCH)
        texts = ["One.", "Two.", "Three."]
        for text in texts:
            repository.bob.submit_review(pull, "", [build_line_comment(2, text)])
        repository.alice.post_web_comment(pull, 1, "A draft, which other users cannot list.")
        repository.bob.request_changes(pull, "See the comments.")
        assert get_rejection_comments(project.sync_run()) == [texts]

        key_path = tmp_path / "key"
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key_path], check=True)
        public_key = {"title": "tests", "key": key_path.with_suffix(".pub").read_text()}
        gitea.call_api("POST", "/admin/users/engine/keys", public_key)
        ssh_options = f"-F none -o StrictHostKeyChecking=no -o UserKnownHostsFile={tmp_path}/hosts -o LogLevel=ERROR"
        project.environ["GIT_SSH_COMMAND"] = f"ssh -i {key_path} {ssh_options}"
        project.run_git("remote", "set-url", "origin", f"ssh://git@127.0.0.1:{gitea.ssh_port}/{repository.name}.git")
        wait_for_gitea(lambda: project.run_git("ls-remote", "origin", check=False), "the SSH server")
        repository.bob.close(pull)
        state = project.sync_run()
        assert (state.status, state.tasks["draft"].round, project.verify_run()) == ("failed", 2, [])
        assert "bob" in state.tasks["draft"].reason
