"""Deliveries to a repository that runs CI on pull requests, or that requires signed commits."""

import pytest

from gitflow_zoo.errors import ZooError
from gitflow_zoo.spec.diagnostics import SpecError
from tests.fakes.github import ACTIONS_BOT_LOGIN, APP_LOGIN, BranchProtection, install_app
from tests.fakes.github.signatures import list_unsigned_commits
from tests.support.code_project import GATE_BRANCH, RESULT_BRANCH, build_code_spec, list_pushes_by, render_code

NO_CI_NOTICE = "workflows do not start here"
UNGATED_STAGE = {"extra": {"run": "echo new > new", "inputs": ["code"], "outputs": ["code"], "depends_on": ["write"]}}


@pytest.fixture(params=["token", "app"])
def delivery_login(request, actions_code, fake_github):
    has_app = request.param == "app"
    actions_code.environ.update(install_app(fake_github) if has_app else {"ZOO_TOKEN": fake_github.carol.token})
    return APP_LOGIN if has_app else "carol"


def complete_run(code, spec=None):
    code.run_spec(spec or build_code_spec())
    code.github.bob.merge(code.github.get_pull(GATE_BRANCH))
    return code.sync_run()


def test_only_approved_delivery_is_pushed_and_opened_with_second_token(actions_code, fake_github, delivery_login):
    complete_run(actions_code)
    assert [(pull.branch, pull.user) for pull in fake_github.pulls] == [
        (GATE_BRANCH, ACTIONS_BOT_LOGIN),
        (RESULT_BRANCH, delivery_login),
    ]
    assert list_pushes_by(fake_github, delivery_login) == [RESULT_BRANCH]
    assert NO_CI_NOTICE not in fake_github.get_pull(RESULT_BRANCH).body

    actions_code.commit_to("main", {"other": "text\n"})
    fake_github.bob.post_comment(fake_github.get_pull(RESULT_BRANCH), "/zoo update")
    actions_code.sync_run()
    assert list_pushes_by(fake_github, delivery_login) == [RESULT_BRANCH] * 2


def test_delivery_with_unreviewed_change_never_gets_second_token(actions_code, fake_github, delivery_login):
    complete_run(actions_code, build_code_spec(stages=UNGATED_STAGE))
    pull = fake_github.get_pull(RESULT_BRANCH)
    assert (pull.user, list_pushes_by(fake_github, delivery_login)) == (ACTIONS_BOT_LOGIN, [])
    assert f"{NO_CI_NOTICE} by themselves, because it has changes that no person approved" in pull.body


def test_automatic_merge_uses_second_token(actions_code, fake_github, delivery_login):
    complete_run(actions_code, build_code_spec(deliver="merge"))
    assert fake_github.get_pull(RESULT_BRANCH).merged_by == delivery_login


def test_delivery_without_second_token_says_that_ci_does_not_start(actions_code, fake_github):
    complete_run(actions_code)
    assert "because zoo has neither the secret `ZOO_TOKEN` nor an App" in fake_github.get_pull(RESULT_BRANCH).body


def test_expired_second_token_is_named_and_run_resumes_with_new_one(actions_code, fake_github):
    actions_code.environ["ZOO_TOKEN"] = "github_pat_expired"
    with pytest.raises(ZooError, match="ZOO_TOKEN"):
        complete_run(actions_code)
    actions_code.environ["ZOO_TOKEN"] = fake_github.carol.token
    actions_code.sync_run()
    assert fake_github.get_pull(RESULT_BRANCH).user == "carol"


@pytest.mark.parametrize("name", ["ZOO_TOKEN", "zoo_token", "ZOO_APP_KEY"])
def test_stage_cannot_name_second_token(project, name):
    with pytest.raises(SpecError, match="no task may receive it"):
        project.run_spec({"stages": {"leak": {"run": "env", "secrets": [name]}}})


@pytest.mark.parametrize("has_undelivered_artifact", [False, True])
def test_every_commit_is_signed_for_protected_base(actions_code, fake_github, has_undelivered_artifact):
    fake_github.branch_protections["main"] = BranchProtection(requires_signatures=True)
    spec = build_code_spec()
    if has_undelivered_artifact:
        spec["artifacts"]["notes"] = {"path": "notes.txt", "deliver": False}
        spec["stages"] = {"plan": {"run": "echo plan > notes.txt", "outputs": ["notes"]}} | spec["stages"]
    complete_run(actions_code, spec)
    pull = fake_github.get_pull(RESULT_BRANCH)
    assert list_unsigned_commits(fake_github, "main", pull.head) == []

    actions_code.commit_to("main", {"code.txt": render_code(line28="base")})
    actions_code.set_edit(line2="again")
    fake_github.bob.post_comment(pull, "/zoo update")
    fake_github.bob.post_comment(pull, "/zoo reject Again.")
    actions_code.sync_run()
    fake_github.bob.merge(fake_github.pulls[-1])
    actions_code.sync_run()
    assert (list_unsigned_commits(fake_github, "main", pull.head), actions_code.verify_run()) == ([], [])
    assert not [branch for branch in fake_github.branch_heads if "upload" in branch]
    assert actions_code.merge_delivery() == render_code(line2="again", line28="base")
    assert fake_github.read_file("main", "notes.txt") is None


def test_automatic_merge_passes_required_signatures(actions_code, fake_github):
    fake_github.branch_protections["main"] = BranchProtection(requires_signatures=True)
    assert complete_run(actions_code, build_code_spec(deliver="merge")).delivery.state == "merged"


def test_commit_stays_the_engines_own_if_forge_does_not_sign(actions_code, fake_github):
    fake_github.branch_protections["main"] = BranchProtection()
    actions_code.driver.engine_login = "carol"
    complete_run(actions_code)
    assert fake_github.repository.run_git("log", "-1", "--format=%cn", RESULT_BRANCH) == "gitflow-zoo"


def test_secret_in_ungated_output_fails_its_task_before_signing(actions_code, fake_github):
    fake_github.branch_protections["main"] = BranchProtection(requires_signatures=True)
    fake_github.push_rules.block_secrets()
    stage = {"run": "printf 'exs_%024x' 1 > key", "outputs": ["code"], "idempotent": True}
    state = actions_code.run_spec({"artifacts": {"code": "./"}, "stages": {"write": stage}})
    assert (state.status, "push protection" in state.tasks["write"].reason) == ("failed", True)


@pytest.mark.parametrize("has_gate_only_stage", [False, True])
def test_gate_approves_only_the_changes_that_it_shows(actions_code, fake_github, has_gate_only_stage):
    spec = build_code_spec(deliver="merge", write={"gate": None} if has_gate_only_stage else {})
    spec["stages"] = {"early": {"run": "echo unseen > ci.sh", "outputs": ["code"]}} | spec["stages"]
    spec["stages"] |= {"review": {"depends_on": ["write"], "gate": "review"}} if has_gate_only_stage else {}
    actions_code.run_spec(spec)
    [pull] = fake_github.pulls
    shown_paths = fake_github.repository.run_git("diff", "--name-only", f"{pull.base}...{pull.head}").split()
    fake_github.bob.merge(pull)
    blocker = actions_code.sync_run().delivery.merge_blocker
    assert (shown_paths, blocker) == (["code.txt"], "no person approved ci.sh at a gate")


def test_commits_of_another_base_never_get_second_token(actions_code, fake_github, delivery_login):
    actions_code.run_spec(build_code_spec())
    fake_github.alice.commit_files("feature", {"ci.sh": "unseen\n"}, start_branch="main")
    fake_github.alice.post_comment(fake_github.issues[0], "/zoo rerun write --base feature")
    actions_code.sync_run()
    fake_github.bob.merge(fake_github.pulls[-1])
    assert actions_code.sync_run().status == "completed"
    assert (fake_github.pulls[-1].user, list_pushes_by(fake_github, delivery_login)) == (ACTIONS_BOT_LOGIN, [])


def test_invalid_app_key_stops_only_the_delivery_and_is_reported(actions_code, fake_github):
    actions_code.environ.update(ZOO_APP_ID="12", ZOO_APP_KEY="not a private key")
    with pytest.raises(ZooError, match="ZOO_APP_KEY"):
        complete_run(actions_code)
    assert fake_github.pulls[0].merged_by == "bob" and "ZOO_APP_KEY" in fake_github.issues[0].comments[-1].body.replace(
        "\\", ""
    )
