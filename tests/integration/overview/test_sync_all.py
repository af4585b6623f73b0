"""Tests that a sync of all runs skips those with nothing to do, and no run that has work."""

from datetime import timedelta

import pytest

from gitflow_zoo.core import events as ev
from gitflow_zoo.core.signals import Signal
from gitflow_zoo.core.state.run_state import compute_review_content_id
from gitflow_zoo.storage.run_lock import try_lock_run
from tests.support.gated_specs import GATE_BRANCH, build_gated_spec
from tests.support.hosted_project import HostedProject
from tests.support.project import ALICE

LISTING_DELAY_SECONDS = 120


def sync_all(project):
    """Return the state of each run that was not skipped, by run id."""
    with project.open_zoo() as zoo:
        outcomes = list(zoo.sync_all())
    assert not any(outcome.error for outcome in outcomes), outcomes
    return {outcome.run: outcome.state for outcome in outcomes if outcome.state}


def queue_approval(project, context):
    context.forge.send_signal(context.state, Signal(id="", kind="approve", by=ALICE, time=project.clock.now()))


def record_rerun(context):
    context.journal.record_event(ev.ReworkRequested(tasks=("draft",), cause="rerun"))


def leave_write_ahead_log(project, context):
    record_rerun(context)
    context.journal.append_to_write_ahead_log()


def leave_unreleased_vote(project, context):
    review = context.state.gates["draft"]
    content = compute_review_content_id(review)
    context.journal.record_event(
        ev.VoteCast(gate="draft", content=content, head=review.head, by=ALICE, requests_release=True)
    )
    context.journal.save_events(durable=True)


LOCAL_CHANGES = {
    "queued signal": (queue_approval, ev.GateApproved),
    "gate commit": (lambda project, _: project.commit_files({"draft.md": "Mine.\n"}, GATE_BRANCH), ev.GateEdited),
    "gate merge": (lambda project, _: project.merge_gate_branch(GATE_BRANCH, "--no-ff"), ev.GateApproved),
    "timer": (lambda project, _: project.clock.advance(hours=2), ev.GateDenied),
    "write-ahead log": (leave_write_ahead_log, ev.TaskFinished),
    "crash after vote": (leave_unreleased_vote, ev.GateApproved),
}


@pytest.mark.parametrize("change_name", LOCAL_CHANGES)
def test_local_run_is_synced_only_after_change(project, change_name):
    apply_change, expected_event_type = LOCAL_CHANGES[change_name]
    initial_seq = project.run_spec(build_gated_spec(timeout="1h")).seq
    assert sync_all(project) == {}
    with project.open_zoo() as zoo:
        apply_change(project, zoo.run_repository.find_run("r1", for_write=True))
    assert expected_event_type in map(type, sync_all(project)["r1"].events[initial_seq:])
    assert sync_all(project) == {}


def test_missing_gate_branch_is_restored_and_idle_run_is_counted(project):
    project.run_spec(build_gated_spec())
    project.run_spec({"pace": "step", "stages": {name: {"run": "true"} for name in "ab"}}, run="paused")
    refs = project.dump_refs()
    project.run_git("branch", "-qD", GATE_BRANCH)
    result = project.run_cli("sync")
    assert result.stdout.startswith("r1 ") and "Nothing to do for 1 waiting run." in result.stderr
    assert project.dump_refs() == refs


def test_merged_local_delivery_is_recorded_and_declined_one_is_left_alone(project):
    for run_id in ("merged", "declined", "open"):
        stage = {"run": f"echo text > {run_id}.md", "outputs": ["text"]}
        project.run_spec({"artifacts": {"text": f"{run_id}.md"}, "stages": {"write": stage}}, run=run_id)
    project.run_git("merge", "-q", "zoo/merged/result")
    project.run_git("branch", "-qD", "zoo/declined/result")
    assert {run_id: state.delivery.state for run_id, state in sync_all(project).items()} == {"merged": "merged"}
    assert sync_all(project) == {}


def test_clone_imports_new_commits_from_origin(project):
    project.run_spec(build_gated_spec())
    clone = project.create_clone()
    assert (list(sync_all(clone)), sync_all(clone)) == (["r1"], {})
    project.commit_files({"draft.md": "Mine.\n"}, GATE_BRANCH)
    assert ev.GateEdited in map(type, sync_all(clone)["r1"].events)


@pytest.fixture
def hosted_project(tmp_path, fake_github):
    """A project on GitHub whose run `r1` waits at a gate, and has a checkpoint."""
    project = HostedProject(tmp_path, fake_github)
    project.run_spec(build_gated_spec())
    assert_idle_after_sync(project)
    return project


def assert_idle_after_sync(project):
    project.github.advance_clock(LISTING_DELAY_SECONDS)
    assert list(sync_all(project)) == ["r1"]
    request_count = len(project.github.requests)
    assert sync_all(project) == {}
    assert len(project.github.requests) - request_count == 2


def test_hosted_run_is_synced_after_review_and_after_comment_that_locked_sync_left(hosted_project, fake_github):
    pull, (issue,) = fake_github.get_pull(GATE_BRANCH), fake_github.issues
    fake_github.bob.request_changes(pull, "Shorter.")
    assert sync_all(hosted_project)["r1"].tasks["draft"].round == 2
    assert_idle_after_sync(hosted_project)
    fake_github.bob.post_comment(issue, "/zoo rerun draft")
    with hosted_project.open_zoo() as zoo, try_lock_run(zoo.store.repo, "r1"):
        fake_github.advance_clock(LISTING_DELAY_SECONDS)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("gitflow_zoo.engine.sync.LOCK_TIMEOUT_SECONDS", 0)
            assert sync_all(hosted_project)["r1"].tasks["draft"].round == 2
    assert sync_all(hosted_project)["r1"].tasks["draft"].round == 3


def test_hosted_delivery_is_synced_only_if_base_branch_changes_its_state(hosted_project, fake_github):
    fake_github.bob.merge(fake_github.get_pull(GATE_BRANCH))
    assert sync_all(hosted_project)["r1"].delivery.state == "open"
    assert_idle_after_sync(hosted_project)
    fake_github.bob.commit_files("main", {"other.md": "Unrelated.\n"})
    assert sync_all(hosted_project) == {}
    fake_github.bob.commit_files("main", {"final.md": "Conflicting.\n"})
    assert sync_all(hosted_project)["r1"].delivery.state == "conflicted"


def test_task_of_crashed_engine_is_resumed_after_its_lease_expires(hosted_project):
    with hosted_project.open_zoo() as zoo:
        context = zoo.run_repository.find_run("r1", for_write=True)
        record_rerun(context)
        lease = ev.Lease(owner="another clone", expires_at=zoo.clock.now() + timedelta(hours=1))
        context.journal.record_event(ev.TaskBecameReady(task="draft", fingerprint="f"))
        context.journal.record_event(ev.TaskStarted(task="draft", round=2, lease=lease))
        context.journal.save_events(durable=True)
    assert sync_all(hosted_project)["r1"].status == "running"
    hosted_project.clock.advance(hours=2)
    assert sync_all(hosted_project)["r1"].status == "waiting_gate"


def test_unreachable_origin_is_an_error_for_hosted_run(hosted_project):
    hosted_project.run_git("remote", "set-url", "origin", str(hosted_project.home / "missing"))
    assert "error: r1: " in hosted_project.run_cli("sync", expected_exit_code=2).stderr
