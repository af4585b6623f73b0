"""Tests that secrets from any source are kept out of commits, comments and logs."""

import subprocess

import pytest

from gitflow_zoo.errors import Refused
from tests.integration.safety.scenarios import DRAFT_SCRIPT, GATE_BRANCH, build_command_stage, is_blocked_at_gate
from tests.support.project import get_task_statuses

SECRET, UNDECLARED_SECRET = "correct-horse-battery-staple", "another-credential-entirely"
SECRET_DECLARATION = {"secrets": ["MAIL_KEY"]}


@pytest.fixture(autouse=True)
def secret_environment(project):
    project.environ |= {"MAIL_KEY": SECRET, "AWS_SECRET_ACCESS_KEY": UNDECLARED_SECRET}


def dump_git_objects(project):
    """Return the contents of every git object in `project`, including unreachable objects."""
    command = ["git", "cat-file", "--batch-all-objects", "--batch"]
    return subprocess.run(command, cwd=project.root, capture_output=True, check=True).stdout.decode("latin-1")


def test_stage_receives_declared_secrets_and_no_other_credentials(github_scenario):
    dump_script = 'env >"$HOME/$ZOO_TASK"; git config --list >>"$HOME/$ZOO_TASK"'
    github_scenario.project.run_git("remote", "set-url", "origin", github_scenario.github.git_url)
    stages = {"names": {"run": dump_script} | SECRET_DECLARATION, "plain": {"run": dump_script}}
    github_scenario.run_spec({"stages": stages})
    home = github_scenario.project.home
    declaring_stage_dump, plain_stage_dump = ((home / task).read_text() for task in ("names", "plain"))
    assert SECRET in declaring_stage_dump
    assert SECRET not in plain_stage_dump
    for credential in (UNDECLARED_SECRET, github_scenario.github.alice.token, "extraheader"):
        assert credential not in declaring_stage_dump + plain_stage_dump


def test_secret_emitted_by_stage_is_neither_stored_nor_printed(project):
    scripts_by_stage = {
        "output": 'echo "$MAIL_KEY" >"$ZOO_OUTPUT_TEXT"',
        "name": 'touch "$ZOO_OUTPUT_FOLDER/$MAIL_KEY"',
        "error": 'echo "bad key $MAIL_KEY" >&2; exit 1',
        "stray": 'touch "$MAIL_KEY"; echo "$MAIL_KEY" >"$ZOO_SUMMARY"',
        "loop": 'echo "$MAIL_KEY"; grep -q "[*][*][*]" "$ZOO_REVIEW_NOTES"',
    }
    keys_by_stage = {"output": {"outputs": ["text"]}, "name": {"outputs": ["directory"]}, "loop": {"loop": {"max": 2}}}
    stages = {
        name: build_command_stage(script, **SECRET_DECLARATION, **keys_by_stage.get(name, {}))
        for name, script in scripts_by_stage.items()
    }
    project.write_spec({"artifacts": {"text": "out.txt", "directory": "out/"}, "stages": stages})
    result = project.run_cli("run", "flow", "--id", "r1", expected_exit_code=1)
    assert list(get_task_statuses(project.read_state()).values()) == ["failed", "failed", "failed", "done", "done"]
    assert "contains a secret" in result.stdout + result.stderr
    assert SECRET not in result.stdout + result.stderr + dump_git_objects(project)


def test_secret_in_user_text_is_redacted_before_storage(local_scenario):
    local_scenario.project.write_spec(local_scenario.build_spec(use=SECRET_DECLARATION))
    with local_scenario.project.open_zoo() as zoo:
        zoo.start("flow", run="r1", trigger="issue", issue={"number": 1, "title": SECRET, "body": f"Use {SECRET}."})
    local_scenario.sync_run()
    local_scenario.send_command("alice", "reject", f"Use {SECRET}.")
    state = local_scenario.send_command("alice", "approve", SECRET)
    assert state.start_event.issue["body"] == state.tasks["draft"].notes[0].text == "Use ***."
    assert SECRET not in dump_git_objects(local_scenario.project)


def test_secret_posted_on_github_is_neither_stored_nor_reposted(github_scenario):
    github_scenario.start_run(use=SECRET_DECLARATION)
    bob, pull = github_scenario.github.bob, github_scenario.github.get_pull(GATE_BRANCH)
    bob.request_changes(pull, SECRET, [{"path": "draft.txt", "line": 1, "body": SECRET}])
    for comment_body in (f"/zoo rerun {SECRET}", f"/zoo {SECRET}", f"/zoo continue --budget {SECRET}"):
        bob.post_comment(pull, comment_body)
    assert github_scenario.sync_run().tasks["draft"].round == 2
    assert SECRET not in dump_git_objects(github_scenario.project) + github_scenario.dump_request_bodies()


def test_secret_committed_to_gate_branch_is_neither_shown_nor_approved(github_scenario):
    github_scenario.start_run(use=SECRET_DECLARATION)
    github_scenario.commit_files("bob", GATE_BRANCH, {"draft.txt": f"The key is {SECRET}.\n"})
    assert github_scenario.sync_run().gates["draft"].validation_errors == ("draft.txt contains a secret",)
    github_scenario.merge_branch("bob")
    assert is_blocked_at_gate(github_scenario.sync_run())
    commit_messages = github_scenario.run_git("log", "--all", "--format=%B")
    assert SECRET not in github_scenario.dump_request_bodies() + commit_messages


def test_dispatch_refuses_param_containing_secret(project):
    stages = {"work": build_command_stage("true", **SECRET_DECLARATION)}
    project.write_spec({"params": {"word": {"type": "string"}}, "stages": stages})
    with project.open_zoo() as zoo, pytest.raises(Refused, match="contains a secret"):
        zoo.dispatch("flow", {"word": SECRET})


def test_edit_refuses_to_commit_secret(local_scenario):
    local_scenario.start_run(use=SECRET_DECLARATION)
    with local_scenario.project.open_zoo() as zoo, pytest.raises(Refused, match="contains a secret"):
        zoo.edit("r1", "draft", lambda files: files[0].write_text(SECRET))
    assert SECRET not in dump_git_objects(local_scenario.project)


@pytest.mark.parametrize("secret_source", ["param", "file param", "spec", "support file"])
def test_run_is_refused_if_pinned_input_contains_secret(project, secret_source):
    def get_content(source):
        return SECRET if secret_source == source else "harmless"

    project.write_files({"report.txt": get_content("file param"), "specs/flow/.env": get_content("support file")})
    params = {"word": {"type": "string"}, "report": {"type": "file"}}
    stage = build_command_stage(DRAFT_SCRIPT, env={"A": get_content("spec")}, **SECRET_DECLARATION)
    spec = {"params": params, "stages": {"work": stage}}
    with pytest.raises(Refused, match="contains a secret") as refusal:
        project.run_spec(spec, {"word": get_content("param"), "report": "report.txt"})
    assert SECRET not in str(refusal.value) + dump_git_objects(project)


@pytest.mark.parametrize("variable", ["HTTPS_PROXY", "all_proxy"])
def test_proxy_password_is_masked_and_fails_output(project, variable):
    project.environ[variable] = "http://alice:hunter%2Fpass%40word@127.0.0.1:9"
    stages = {
        "dump": {"run": "env; echo hunter/pass'@'word; false"},
        "write": {"run": f'echo "${variable}" >out.txt', "outputs": ["out"]},
    }
    project.write_spec({"artifacts": {"out": "out.txt"}, "stages": stages})
    result = project.run_cli("run", "flow", "--id", "r1", expected_exit_code=1)
    assert "contains a secret" in project.read_state().tasks["write"].reason
    for password in ("hunter%2Fpass%40word", "hunter/pass@word"):
        assert password not in dump_git_objects(project) + result.stdout + result.stderr
