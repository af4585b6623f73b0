"""Tests that the cause of a stop, and the next command, are on the forge and in `zoo status`."""

import json
import signal

import pytest

from gitflow_zoo.api import Zoo
from gitflow_zoo.automation.background_sync import sync_owned_run
from gitflow_zoo.core import events as ev
from gitflow_zoo.engine import reconciler
from gitflow_zoo.errors import CorruptLedgerError, Refused, ZooError
from tests.support.agent_specs import build_agent_spec
from tests.support.gated_specs import GATE_BRANCH, build_gated_spec, filter_events
from tests.support.hosted_project import HostedProject
from tests.support.project import wait_until
from tests.support.rendered_markdown import INJECTION_PAYLOAD, RenderedMarkdown, assert_no_injection

LEDGER_BRANCH = "zoo/r1/ledger"
PULLS_SETTING = "Allow GitHub Actions to create and approve pull requests"
STOP_HEADLINE = "The run has stopped"


def list_stop_comments(item):
    return [comment.body for comment in item.comments if STOP_HEADLINE in comment.body]


def expect_failure(operation, pattern=None, error_type=ZooError):
    with pytest.raises(error_type, match=pattern):
        operation()


def assert_failure_writes_nothing(runner, error_type=ZooError):
    github = runner.github
    github.requests.clear()
    branch_heads = github.repository.read_branch_heads()
    expect_failure(runner.sync_run, error_type=error_type)
    assert [request.path for request in github.write_requests if request.status < 400] == []
    assert github.repository.read_branch_heads() == branch_heads


def start_run_with_api_key(project, spec):
    """Start a run without syncing it. Later engines lack the key."""
    project.write_spec(spec)
    with Zoo(project.root, environ=project.build_environ() | {"ANTHROPIC_API_KEY": "never-used"}) as zoo:
        zoo.start("flow", run="r1", github=True, by="alice")


@pytest.fixture
def gate_pull(runner, fake_github):
    runner.push_spec(build_gated_spec())
    runner.start_run()
    return fake_github.get_pull(GATE_BRANCH)


def test_refused_request_is_reported_once_with_fix_job_and_mention(runner, laptop, fake_github):
    fake_github.can_actions_open_pulls = False
    runner.push_spec(build_gated_spec())
    expect_failure(runner.start_run, PULLS_SETTING)
    [issue] = fake_github.issues
    [comment] = list_stop_comments(issue)
    assert "@alice " in comment and "**stopped**" in issue.body and "needs a decision" not in issue.body
    for rendered in map(RenderedMarkdown, (comment, issue.body)):
        assert PULLS_SETTING in rendered.text and "/zoo sync" in rendered.text
        assert runner.get_job_url(1) in rendered.links
    status_output = laptop.run_cli("status", "r1").stdout
    assert all(text in status_output for text in ("· stopped", PULLS_SETTING, runner.get_job_url(1)))
    stopped = json.loads(laptop.run_cli("status", "r1", "--json").stdout)["stopped"]
    assert PULLS_SETTING in stopped["reason"] and stopped["job_url"] == runner.get_job_url(1)
    comment_count, body, push_count = len(issue.comments), issue.body, fake_github.push_count
    expect_failure(runner.sync_run, PULLS_SETTING)
    assert (len(issue.comments), issue.body, fake_github.push_count) == (comment_count, body, push_count)


def test_notice_is_removed_after_recovery_and_same_error_is_reported_again(runner, laptop, fake_github):
    fake_github.can_actions_open_pulls = False
    runner.push_spec(build_gated_spec())
    expect_failure(runner.start_run)
    fake_github.can_actions_open_pulls = True
    runner.sync_run()
    [issue] = fake_github.issues
    assert "stopped" not in issue.body and "needs a decision" in issue.body
    assert laptop.get_status_report()["stopped"] is None

    fake_github.can_actions_open_pulls = False
    fake_github.bob.merge(fake_github.get_pull(GATE_BRANCH))
    expect_failure(runner.sync_run)
    assert (len(list_stop_comments(issue)), issue.state) == (2, "open")
    fake_github.can_actions_open_pulls = True
    assert runner.sync_run().status == "completed"
    assert issue.state == "closed"


def test_unpushable_ledger_is_reported_without_asking_for_decision(runner, fake_github, gate_pull):
    fake_github.bob.merge(gate_pull)
    fake_github.push_rules.restrict_branches("zoo/*")
    expect_failure(runner.sync_run, "Cannot update this protected ref")
    [issue] = fake_github.issues
    [comment] = list_stop_comments(issue)
    assert "Cannot update this protected ref" in comment and "lost with the runner" in comment
    assert "**stopped**" in issue.body and "waiting" not in issue.body
    assert "decision" not in issue.body and "is kept" not in comment
    assert_failure_writes_nothing(runner)

    fake_github.push_rules.remove_all()
    assert runner.sync_run().status == "completed"
    assert "stopped" not in issue.body
    fake_github.push_rules.restrict_branches("zoo/*")
    fake_github.bob.post_comment(issue, "/zoo rerun publish")
    expect_failure(runner.sync_run)
    assert len(list_stop_comments(issue)) == 2


def test_refused_branch_leaves_results_and_cause_in_pushed_ledger(runner, laptop, fake_github):
    fake_github.push_rules.restrict_branches("zoo/*/gate/*")
    runner.push_spec(build_gated_spec())
    expect_failure(runner.start_run, "creations being restricted")
    assert "creations being restricted" in laptop.run_cli("status", "r1").stdout
    assert "lost" not in list_stop_comments(fake_github.issues[0])[0]
    assert_failure_writes_nothing(runner)
    fake_github.push_rules.remove_all()
    assert (runner.sync_run().status, laptop.trace) == ("waiting_gate", ["draft"])


def test_unpushable_result_is_reported_once_although_each_job_pushes_its_lease(runner, laptop, fake_github):
    fake_github.push_rules.limit_file_size(5000)
    stage = {"run": "seq 5000 > big.txt", "outputs": ["big"], "idempotent": True}
    runner.push_spec({"artifacts": {"big": "big.txt"}, "stages": {"write": stage}})
    expect_failure(runner.start_run, "GH001")
    expect_failure(runner.sync_run, "GH001")
    assert len(list_stop_comments(fake_github.issues[0])) == 1
    assert "**stopped**" in fake_github.issues[0].body and "GH001" in laptop.run_cli("status", "r1").stdout


def test_refused_first_push_opens_one_issue_that_successful_rerun_closes(runner, fake_github):
    fake_github.push_rules.restrict_branches("zoo/*")
    runner.push_spec(build_gated_spec())
    expect_failure(runner.start_run, "Nothing was started")
    runner.extra_environ = {"GITHUB_RUN_ATTEMPT": "2"}
    expect_failure(runner.start_run, "Nothing was started")
    [issue] = fake_github.issues
    [comment] = list_stop_comments(issue)
    assert "@alice " in comment and "creations being restricted" in issue.body and "/zoo sync" not in comment
    fake_github.push_rules.remove_all()
    runner.start_run()
    assert [item.state for item in fake_github.issues] == ["closed", "open"]


def test_refused_first_push_of_local_user_opens_no_issue(laptop, fake_github):
    fake_github.push_rules.restrict_branches("zoo/*")
    laptop.write_spec(build_gated_spec())
    result = laptop.run_cli("run", "flow", "--github", by="alice", expected_exit_code=2)
    assert ("Nothing was started" in result.stderr, fake_github.issues) == (True, [])


def test_stop_is_reported_on_pull_request_if_issues_are_disabled(runner, fake_github):
    fake_github.has_issues = False
    runner.push_spec(build_gated_spec())
    runner.start_run()
    fake_github.bob.merge(pull := fake_github.get_pull(GATE_BRANCH))
    fake_github.push_rules.restrict_branches("zoo/*")
    expect_failure(runner.sync_run)
    [comment] = list_stop_comments(pull)
    assert "@alice " in comment and runner.get_job_url(2) in comment
    assert_failure_writes_nothing(runner)


def test_missing_secret_in_actions_is_reported_and_open_gates_stay_listed(runner, laptop, fake_github):
    spec = build_agent_spec("text.md")
    spec["stages"]["check"] = {"run": "echo ok > check.md", "outputs": ["check"], "gate": "review"}
    spec["artifacts"]["check"] = "check.md"
    start_run_with_api_key(laptop, spec)
    expect_failure(runner.sync_run, "ANTHROPIC_API_KEY", Refused)
    [issue] = fake_github.issues
    [comment] = list_stop_comments(issue)
    assert "@alice " in comment and "ANTHROPIC_API_KEY" in RenderedMarkdown(comment).text
    assert "needs a decision" in issue.body
    assert_failure_writes_nothing(runner)


def test_failed_setup_is_reported_once(runner, fake_github):
    runner.push_spec(build_gated_spec(), {"zoo.yml": "setup: exit 7"})
    expect_failure(runner.start_run, "setup")
    fake_github.requests.clear()
    expect_failure(runner.sync_run, "setup")
    [comment] = list_stop_comments(fake_github.issues[0])
    assert "`setup`" in comment and fake_github.write_requests == []


def test_error_after_sync_is_reported_once(runner, fake_github):
    spec = {"stages": {"render": {"run": "true", "runs_on": ["gpu"]}}}
    runner.push_spec(spec, {".github/workflows/zoo-engine.yml": ""})
    runner.start_run()
    expect_failure(runner.sync_run, "has no job for that")
    assert "has no job for that" in list_stop_comments(fake_github.issues[0])[0]
    assert_failure_writes_nothing(runner)


@pytest.mark.parametrize("keeps_history", [True, False])
def test_damaged_ledger_is_reported_and_not_modified(runner, fake_github, gate_pull, keeps_history):
    repository = fake_github.repository
    intact_tip = repository.read_branch_heads()[LEDGER_BRANCH]
    damaged_tip = repository.create_commit(intact_tip if keeps_history else None, {"a": "b"}, "Edit", "bob")
    repository.set_branch(LEDGER_BRANCH, damaged_tip)
    expect_failure(runner.sync_run, error_type=CorruptLedgerError)
    [issue] = fake_github.issues
    [comment] = list_stop_comments(issue)
    assert "Restore its branch" in comment and ("@alice " in comment) == keeps_history
    assert "**stopped**" in issue.body and repository.read_branch_heads()[LEDGER_BRANCH] == damaged_tip
    assert_failure_writes_nothing(runner)

    fake_github.advance_clock(600)
    repository.set_branch(LEDGER_BRANCH, intact_tip)
    runner.sync_run()
    assert fake_github.issues == [issue] and "needs a decision" in issue.body
    repository.set_branch(LEDGER_BRANCH, damaged_tip)
    expect_failure(runner.sync_run)
    assert len(list_stop_comments(issue)) == 2


def test_unexpected_exception_is_reported_as_masked_text(runner, laptop, fake_github, monkeypatch):
    def raise_error(_context):
        raise ValueError(f"hunter2-hunter2 {fake_github.bot.token} {INJECTION_PAYLOAD}\nhttps://me:pw@host.test/")

    runner.extra_environ = {"DEPLOY_KEY": "hunter2-hunter2"}
    runner.push_spec({"stages": {"deploy": {"run": "true", "secrets": ["DEPLOY_KEY"]}}})
    monkeypatch.setattr(reconciler, "publish_accepted_outputs", raise_error)
    expect_failure(runner.start_run, "hunter2", ValueError)
    [issue] = fake_github.issues
    [comment] = list_stop_comments(issue)
    assert "ValueError: *** ***" in assert_no_injection(comment.rpartition("\n")[0].replace("@alice ", "")).text
    [event] = filter_events(laptop.read_state(), ev.SyncFailed)
    for secret in ("hunter2", fake_github.bot.token, "me:pw"):
        assert secret not in comment + issue.body + event.reason
    monkeypatch.undo()
    state = runner.sync_run()
    assert (state.status, filter_events(state, ev.SignalIgnored)) == ("completed", [])


def test_failed_report_does_not_hide_original_error(runner, fake_github, gate_pull):
    fake_github.bob.merge(gate_pull)
    fake_github.push_rules.restrict_branches("zoo/*")
    fake_github.fail_requests("(PATCH|POST) .*/issues", 403, "Resource not accessible by integration", times=9)
    output = runner.create_checkout().run_cli("action", "--run", "r1", expected_exit_code=2).stderr
    assert "could not be reported" in output and "Cannot update this protected ref" in output.splitlines()[-1]


@pytest.mark.parametrize("is_in_actions", [True, False])
def test_interrupt_is_reported_only_in_actions(runner, laptop, fake_github, is_in_actions):
    laptop.write_spec({"stages": {"wait": {"run": 'echo wait >> "$HOME/trace"; sleep 60', "idempotent": True}}})
    with laptop.open_zoo() as zoo:
        zoo.start("flow", run="r1", github=True, by="alice")
    process = (runner.create_checkout() if is_in_actions else laptop).spawn_cli("sync", "r1")
    wait_until(lambda: laptop.trace and fake_github.issues)
    process.send_signal(signal.SIGINT)
    output = process.communicate()[0]
    assert process.returncode == 130, output
    [issue] = fake_github.issues
    assert ["job was cancelled" in comment for comment in list_stop_comments(issue)] == [True] * is_in_actions
    assert ("**stopped**" in issue.body) == is_in_actions


def test_local_problems_of_laptop_are_not_reported(laptop, fake_github):
    start_run_with_api_key(laptop, build_agent_spec())
    expect_failure(laptop.sync_run, "ANTHROPIC_API_KEY", Refused)
    expect_failure(lambda: laptop.send_command("approve", by="bob"), error_type=Refused)
    fake_github.fail_requests("GET .*/issues/1$", times=3)
    expect_failure(laptop.sync_run)
    [issue] = fake_github.issues
    assert (issue.comments, "stopped" in issue.body) == ([], False)
    assert filter_events(laptop.read_state(), ev.SyncFailed) == []


def test_server_reports_its_own_missing_secret(laptop, fake_github):
    start_run_with_api_key(laptop, build_agent_spec())
    with laptop.open_zoo() as zoo:
        expect_failure(lambda: sync_owned_run(zoo, "r1", include_hosted=True))
    assert len(list_stop_comments(fake_github.issues[0])) == 1


def test_laptop_reports_rule_and_keeps_unpushed_results(laptop, fake_github):
    fake_github.add_after_hook("POST .*/issues$", lambda: fake_github.push_rules.restrict_branches("zoo/*"))
    laptop.write_spec(build_gated_spec())
    output = laptop.run_cli("run", "flow", "--github", "--id", "r1", by="alice", expected_exit_code=2).stderr
    [comment] = list_stop_comments(fake_github.issues[0])
    assert "only in this clone" in output and "lost" not in comment and "actions/runs" not in comment
    fake_github.push_rules.remove_all()
    assert (laptop.sync_run().status, laptop.trace) == ("waiting_gate", ["draft"])
    assert "stopped" not in fake_github.issues[0].body


def test_user_without_push_access_reports_nothing(tmp_path, fake_github):
    project = HostedProject(tmp_path, fake_github, origin=fake_github.git_url)
    project.run_spec(build_gated_spec())
    fake_github.fail_requests("GET .*/pulls", 403, "Forbidden")
    with project.open_zoo("mallory") as zoo:
        expect_failure(lambda: zoo.sync("r1"), "403")
    assert fake_github.issues[0].comments == []


@pytest.mark.parametrize("has_issues", [True, False])
def test_failed_task_mentions_starter_once(laptop, fake_github, has_issues):
    fake_github.has_issues = has_issues
    spec = build_gated_spec()
    spec["stages"]["publish"]["run"] = "exit 3"
    laptop.run_spec(spec)
    fake_github.bob.merge(pull := fake_github.get_pull(GATE_BRANCH))
    assert laptop.sync_run().status == laptop.sync_run().status == "failed"
    [comment] = (fake_github.issues[0] if has_issues else pull).comments
    assert comment.body.startswith("❌ @alice publish failed")


def test_run_that_fails_by_denial_mentions_starter(laptop, fake_github):
    laptop.run_spec(build_gated_spec())
    assert laptop.send_command("deny", by="bob").status == "failed"
    [comment] = fake_github.issues[0].comments
    assert "@alice " in comment.body and "run has failed" in comment.body


def test_error_in_last_step_of_sync_is_not_mistaken_for_recovery(runner, fake_github, gate_pull, monkeypatch):
    def raise_error(_context):
        raise ZooError("The sweep cannot be enabled.")

    monkeypatch.setattr("gitflow_zoo.engine.sync.enable_sweep_if_required", raise_error)
    expect_failure(runner.sync_run, "sweep")
    assert_failure_writes_nothing(runner)
