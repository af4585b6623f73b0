"""Tests that the sweep workflow is enabled exactly while a run needs it."""

import pytest

from gitflow_zoo.automation.actions_job import ActionsJob
from gitflow_zoo.engine.listener import Listener
from gitflow_zoo.errors import Refused, ZooError
from tests.fakes.github import BranchProtection, FakeGitHub
from tests.support.actions_project import ActionsProject
from tests.support.gated_specs import GATE_BRANCH, build_gated_spec
from tests.support.hosted_project import HostedProject

SWEEP_FILE = "zoo-sweep.yml"
HUMAN_STAGE_SPEC = {
    "artifacts": {"draft": "draft.md"},
    "roles": {"editor": {"kind": "human"}},
    "stages": {"draft": {"role": "editor", "outputs": ["draft"], "timeout": "1h"}},
}


@pytest.fixture
def github(tmp_path):
    with FakeGitHub(tmp_path / "github") as fake_github:
        fake_github.advance_clock(600)
        fake_github.client_clock.on_sleep = fake_github.advance_clock
        yield fake_github


@pytest.fixture
def project(tmp_path, github):
    actions_project = ActionsProject(tmp_path, github)
    add_disabled_sweep(github)
    return actions_project


def add_disabled_sweep(github):
    github.alice.commit_files(
        "main", {f".github/workflows/{name}": "# Empty.\n" for name in (SWEEP_FILE, "zoo-engine.yml")}
    )
    disable_sweep(github)


def disable_sweep(github):
    github.settings.workflow_states[SWEEP_FILE] = "disabled_manually"


def is_sweep_enabled(github):
    return github.settings.workflow_states[SWEEP_FILE] == "active"


def list_sweep_requests(github):
    return [request for request in github.requests if SWEEP_FILE in request.path]


def run_sweep(project, workflow_file=SWEEP_FILE):
    """Run a sweep job of `workflow_file`, and return the ids of the runs that it dispatched."""
    workflow_ref = f"{project.github.name}/.github/workflows/{workflow_file}@refs/heads/main"
    with project.open_zoo() as zoo:
        return list(ActionsJob(zoo, project.build_environ() | {"GITHUB_WORKFLOW_REF": workflow_ref}).sweep_runs())


def start_without_sync(project, run_id):
    with project.open_zoo() as zoo:
        zoo.start("flow", run=run_id, github=True, by="alice")


def test_sweep_is_enabled_before_first_task_starts(project, github):
    traces_at_enable = []
    github.add_after_hook("PUT .*/enable", lambda: traces_at_enable.append(project.trace))
    project.start_run(build_gated_spec())
    assert (run_sweep(project), is_sweep_enabled(github)) == ([], False)
    github.add_after_hook("PUT .*/enable", lambda: traces_at_enable.append(project.trace))
    github.bob.merge(github.get_pull(GATE_BRANCH))
    project.run_engine_job()
    assert (traces_at_enable, project.trace) == ([[], ["draft"]], ["draft", "publish"])


def test_sweep_stays_enabled_until_deadline_has_been_handled(project, github):
    project.start_run(build_gated_spec(timeout="1h"))
    assert (run_sweep(project), is_sweep_enabled(github)) == ([], True)
    project.clock.advance(minutes=61)
    assert (run_sweep(project), is_sweep_enabled(github)) == (["r1"], True)
    project.run_engine_job()
    assert (project.state.status, run_sweep(project), is_sweep_enabled(github)) == ("failed", [], False)


def test_open_delivery_needs_no_sweep(project, github):
    project.start_run(build_gated_spec())
    github.bob.merge(github.get_pull(GATE_BRANCH))
    project.run_engine_job()
    assert (project.state.delivery.state, run_sweep(project), is_sweep_enabled(github)) == ("open", [], False)


def test_stalled_run_needs_no_sweep(project, github):
    project.write_spec({"roles": {"tutor": {"kind": "agent"}}, "stages": {"ask": {"role": "tutor", "prompt": "Hi"}}})
    project.environ |= {"ANTHROPIC_API_KEY": "sk-test", "ANTHROPIC_BASE_URL": github.url}
    start_without_sync(project, "r1")
    del project.environ["ANTHROPIC_API_KEY"]
    with pytest.raises(Refused, match="ANTHROPIC_API_KEY"):
        project.run_engine_job()
    assert (run_sweep(project), is_sweep_enabled(github)) == (["r1"], False)


@pytest.mark.parametrize("branch", [GATE_BRANCH, "zoo/r1/result"])
def test_sweep_recovers_job_that_ended_before_opening_pull_request(project, github, branch):
    spec = build_gated_spec()
    if branch != GATE_BRANCH:
        del spec["stages"]["draft"]["gate"], spec["gates"], spec["roles"]
    github.fail_requests("POST .*/pulls$", 403)
    with pytest.raises(ZooError):
        project.start_run(spec)
    assert (run_sweep(project), is_sweep_enabled(github)) == (["r1"], True)
    project.run_engine_job()
    assert (github.get_pull(branch).state, run_sweep(project), is_sweep_enabled(github)) == ("open", [], False)


def test_sweep_retries_automatic_merge_for_three_days(project, github):
    github.branch_protections["main"] = BranchProtection(required_contexts=("tests",))
    spec = build_gated_spec() | {"deliver": "merge"}
    del spec["stages"]["publish"], spec["artifacts"]["final"]
    project.start_run(spec)
    disable_sweep(github)
    github.bob.merge(github.get_pull(GATE_BRANCH))
    project.run_engine_job()
    assert is_sweep_enabled(github)
    project.clock.advance(days=2)
    assert (run_sweep(project), is_sweep_enabled(github)) == (["r1"], True)
    project.run_engine_job()
    project.clock.advance(days=2)
    assert (run_sweep(project), is_sweep_enabled(github)) == (["r1"], False)


def test_automatic_merge_that_lacks_approval_needs_no_sweep(project, github):
    project.start_run(build_gated_spec() | {"deliver": "merge"})
    github.bob.merge(github.get_pull(GATE_BRANCH))
    project.run_engine_job()
    assert "no person approved final.md" in project.state.delivery.merge_blocker
    assert (run_sweep(project), is_sweep_enabled(github)) == ([], False)


@pytest.mark.parametrize("concurrent_change", ["new run", "decision"])
def test_work_that_begins_while_sweep_disables_itself_enables_it_again(project, github, concurrent_change):
    project.start_run(build_gated_spec())
    changes = {
        "new run": lambda: start_without_sync(project, "r2"),
        "decision": lambda: github.bob.merge(github.get_pull(GATE_BRANCH)),
    }
    github.add_before_hook("PUT .*/disable", changes[concurrent_change])
    run_sweep(project)
    assert [request.path.rpartition("/")[2] for request in list_sweep_requests(github) if request.method == "PUT"] == [
        "enable",
        "disable",
        "enable",
    ]


@pytest.mark.parametrize("is_second_scan", [False, True])
def test_sweep_that_cannot_read_runs_stays_enabled(project, github, is_second_scan):
    project.start_run(build_gated_spec())

    def fail_next_scan():
        github.fail_requests("GET .*/issues/comments", 403)

    if is_second_scan:
        github.add_before_hook("PUT .*/disable", fail_next_scan)
    else:
        fail_next_scan()
    with pytest.raises(ZooError, match="403"):
        run_sweep(project)
    assert is_sweep_enabled(github)


def test_sweep_in_engine_workflow_disables_nothing(project, github):
    """In the workflows of an earlier release, zoo-sweep.yml is the form of a spec named `sweep`."""
    project.start_run(build_gated_spec())
    assert (run_sweep(project, "zoo-engine.yml"), is_sweep_enabled(github)) == ([], True)


def test_triggered_run_enables_sweep_in_case_its_dispatch_is_lost(project, github):
    project.write_spec(build_gated_spec() | {"triggers": {"schedule": "0 6 * * 1"}})
    with project.open_zoo() as zoo:
        ActionsJob(zoo, project.build_environ() | {"GITHUB_EVENT_NAME": "schedule"}).fire_trigger("flow")
    assert (project.trace, is_sweep_enabled(github)) == ([], True)


@pytest.mark.parametrize("initial_state", ["disabled_manually", "disabled_inactivity"])
def test_sync_outside_actions_enables_sweep_for_deadline_and_then_writes_nothing(tmp_path, github, initial_state):
    project = HostedProject(tmp_path, github, engine_login="bob")
    add_disabled_sweep(github)
    github.settings.workflow_states[SWEEP_FILE] = initial_state
    github.fail_requests("PUT .*/enable", 502)
    project.run_spec(HUMAN_STAGE_SPEC)
    assert is_sweep_enabled(github)
    github.requests.clear()
    project.sync_run()
    assert (github.write_requests, len(list_sweep_requests(github))) == ([], 1)


def test_sweep_stays_disabled_if_engine_workflow_is_disabled(tmp_path, github):
    """The user of `zoo serve` disables all workflows. A sweep would then fail at every dispatch."""
    project = HostedProject(tmp_path, github, engine_login="bob")
    add_disabled_sweep(github)
    github.settings.workflow_states["zoo-engine.yml"] = "disabled_manually"
    project.run_spec(build_gated_spec(timeout="1h"))
    assert not is_sweep_enabled(github)


def test_idle_sync_without_deadline_does_not_request_sweep_state(project, github):
    project.start_run(build_gated_spec())
    github.requests.clear()
    project.run_engine_job()
    assert list_sweep_requests(github) == []


@pytest.mark.parametrize(("has_workflow", "expected_notice_count"), [(True, 1), (False, 0)])
def test_unavailable_sweep_costs_one_request_and_fails_no_sync(
    tmp_path, github, monkeypatch, has_workflow, expected_notice_count
):
    notices = []
    monkeypatch.setattr(Listener, "notice", lambda _, text: notices.append(text))
    project = HostedProject(tmp_path, github, engine_login="bob")
    if has_workflow:
        add_disabled_sweep(github)
        github.settings.logins_without_actions_permission.add("bob")
    project.run_spec(build_gated_spec(timeout="1h"))
    github.carol.request_changes(github.get_pull(GATE_BRANCH), "Again.")
    assert project.sync_run().tasks["draft"].round == 2
    assert all("write access to Actions" in notice for notice in notices)
    assert (len(list_sweep_requests(github)), len(notices)) == (1, expected_notice_count)


def test_outage_enables_sweep_for_a_retry(tmp_path, github):
    project = HostedProject(tmp_path, github)
    add_disabled_sweep(github)
    project.run_spec(build_gated_spec())
    disable_sweep(github)
    project.environ["GITHUB_ACTIONS"] = "true"
    github.bob.merge(github.get_pull(GATE_BRANCH))
    github.fail_requests("GET .*/reviews", times=8)
    with pytest.raises(ZooError, match="does not answer"):
        project.sync_run()
    assert github.settings.workflow_states[SWEEP_FILE] == "active"
