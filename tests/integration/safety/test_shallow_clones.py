"""Tests that a shallow Actions checkout fetches the base's history only when a stage needs it."""

import json

import pytest

from gitflow_zoo.errors import ZooError
from gitflow_zoo.git import remote
from gitflow_zoo.storage.remote_branches import RemoteBranches
from tests.fakes.messages_api import FakeMessagesAPI, make_model_response, make_write_call
from tests.integration.safety.scenarios import GATE_BRANCH
from tests.support.sandboxes import requires_bubblewrap

BASE_COMMIT_COUNT = 60
HISTORY_SCRIPT = 'echo "$(git rev-list --count HEAD) $(git tag)" >final.txt'


@pytest.fixture
def history_scenario(github_scenario, monkeypatch):
    """A GitHub scenario whose `main` has a tag and more commits than the largest shallow fetch depth."""
    monkeypatch.setattr(remote, "SHALLOW_FETCH_DEPTHS", (8, 24))
    github_scenario.project.run_git("tag", "first")
    add_commits(github_scenario, "main", BASE_COMMIT_COUNT - 1)
    github_scenario.project.run_git("pull", "-q", "origin", "main")
    github_scenario.project.run_git("push", "-q", "origin", "first")
    return github_scenario


def add_commits(scenario, branch, commit_count):
    tip = branch
    for index in range(commit_count):
        tip = scenario.run_git("commit-tree", f"{tip}^{{tree}}", "-p", tip, "-m", f"Commit {index}")
    scenario.github.repository.set_branch(branch, tip)


def has_full_history(job):
    return job.run_git("rev-parse", "--is-shallow-repository") == "false"


def merge_and_sync_in_actions(scenario):
    """Advance `main`, merge the gate and complete the run in a new Actions checkout. Return that checkout."""
    add_commits(scenario, "main", 20)
    scenario.merge_branch("alice")
    job = scenario.create_actions_checkout()
    assert job.sync_run().status == "completed"
    assert job.verify_run() == []
    return job


@pytest.mark.parametrize(("history", "expected_output"), [(True, f"{BASE_COMMIT_COUNT} first\n"), (False, "1 \n")])
@pytest.mark.parametrize("level", ["process", pytest.param("strict", marks=requires_bubblewrap)])
def test_command_sees_full_history_and_tags_unless_history_is_false(history_scenario, history, expected_output, level):
    history_scenario.start_run(use={"run": HISTORY_SCRIPT, "checkout": True, "history": history, "sandbox": level})
    job = merge_and_sync_in_actions(history_scenario)
    assert (history_scenario.read_file("final.txt"), has_full_history(job)) == (expected_output, history)


@pytest.mark.parametrize(("overrides", "expects_full_history"), [({}, False), ({"timeout": "1m"}, True)])
def test_command_without_git_fetches_no_history_unless_its_timeout_is_short(
    history_scenario, overrides, expects_full_history
):
    history_scenario.start_run(use={"run": "cp draft.txt final.txt", "checkout": True} | overrides)
    assert has_full_history(merge_and_sync_in_actions(history_scenario)) == expects_full_history


def test_concurrent_git_commands_all_wait_for_full_history(history_scenario):
    script = """
        git rev-list --count HEAD >"$HOME/count" &
        git describe --tags --abbrev=0 >"$HOME/tag" &
        git clone -q . "$HOME/copy"; wait
        echo $(cat "$HOME/count" "$HOME/tag"; git -C "$HOME/copy" rev-list --count HEAD) >final.txt
    """
    history_scenario.start_run(use={"run": script, "checkout": True})
    merge_and_sync_in_actions(history_scenario)
    assert history_scenario.read_file("final.txt") == f"{BASE_COMMIT_COUNT} first {BASE_COMMIT_COUNT}\n"


def test_command_sees_tags_in_checkout_cloned_without_tags(history_scenario):
    history_scenario.start_run(use={"run": HISTORY_SCRIPT, "checkout": True})
    history_scenario.merge_branch("alice")
    job = history_scenario.create_actions_checkout()
    job.run_git("config", "remote.origin.tagOpt", "--no-tags")
    job.sync_run()
    assert history_scenario.read_file("final.txt") == f"{BASE_COMMIT_COUNT} first\n"


def test_history_fetch_replaces_tag_that_checkout_created(history_scenario):
    history_scenario.start_run(use={"run": "git rev-list --count first >final.txt", "checkout": True})
    history_scenario.merge_branch("alice")
    job = history_scenario.create_actions_checkout()
    job.run_git("tag", "first", "HEAD")
    job.sync_run()
    assert history_scenario.read_file("final.txt") == "1\n"


def test_failed_history_fetch_stops_command_before_git_reads_shallow_history(history_scenario, monkeypatch):
    def fail_fetch(_branches):
        raise ZooError("Could not fetch from origin.")

    history_scenario.start_run(use={"run": 'git rev-list HEAD >>"$HOME/trace" || true', "checkout": True})
    history_scenario.merge_branch("alice")
    initial_trace = history_scenario.project.trace
    monkeypatch.setattr(RemoteBranches, "fetch_history", fail_fetch)
    task = history_scenario.create_actions_checkout().sync_run().tasks["use"]
    assert (task.status, history_scenario.project.trace) == ("failed", initial_trace)
    assert "history is unavailable: Could not fetch from origin" in task.failure_reason


def test_history_false_also_applies_in_full_local_clone(local_scenario):
    local_scenario.project.run_git("tag", "first")
    local_scenario.project.commit_files({"second.txt": "2"})
    local_scenario.start_run(use={"run": HISTORY_SCRIPT, "checkout": True, "history": False})
    local_scenario.send_command("alice", "approve")
    assert local_scenario.read_file("final.txt") == "1 \n"


def test_file_only_agent_fetches_no_history_but_later_command_in_its_checkout_does(history_scenario):
    spec = history_scenario.build_spec(use={"run": HISTORY_SCRIPT, "checkout": True})
    spec["roles"]["writer"] = {"kind": "agent", "capabilities": ["file_read", "file_write"]}
    spec["stages"]["draft"] = {"role": "writer", "prompt": "Write.", "outputs": ["draft"], "gate": "review"}
    history_scenario.commit_files("alice", "main", {"specs/flow.yml": json.dumps(spec)})
    with FakeMessagesAPI([make_model_response(make_write_call("draft", "One.\n"))]) as fake_model:
        job = history_scenario.create_actions_checkout()
        job.environ |= fake_model.environ
        assert job.run_spec(github=True).status == "waiting_gate"
    assert not has_full_history(job)
    history_scenario.merge_branch("alice")
    job.sync_run()
    assert history_scenario.read_file("final.txt") == f"{BASE_COMMIT_COUNT + 1} first\n"


def test_setup_command_sees_full_history(history_scenario):
    history_scenario.start_run()
    history_scenario.commit_files("alice", "main", {"zoo.yml": 'setup: git rev-list --count HEAD >>"$HOME/trace"'})
    merge_and_sync_in_actions(history_scenario)
    assert str(BASE_COMMIT_COUNT + 21) in history_scenario.project.trace


@pytest.mark.parametrize(("rejection_count", "expects_full_history"), [(3, False), (12, True)])
def test_ledger_longer_than_initial_fetch_depth_is_read_completely(
    history_scenario, rejection_count, expects_full_history
):
    history_scenario.start_run(max_rounds=20)
    for _ in range(rejection_count):
        history_scenario.send_command("alice", "reject", "Again.")
    job = history_scenario.create_actions_checkout()
    assert job.read_state().events == history_scenario.project.read_state().events
    assert has_full_history(job) == expects_full_history


def test_gate_commits_beyond_initial_fetch_depth_count_as_edit(history_scenario):
    history_scenario.start_run()
    history_scenario.commit_files("alice", GATE_BRANCH, {"draft.txt": "edited\n"})
    add_commits(history_scenario, GATE_BRANCH, 12)
    merge_and_sync_in_actions(history_scenario)
    assert history_scenario.read_file("final.txt") == "edited\n"


def test_rerun_accepts_base_beyond_initial_fetch_depth(history_scenario):
    history_scenario.start_run()
    pull = history_scenario.github.get_pull(GATE_BRANCH)
    history_scenario.github.alice.post_comment(pull, "/zoo rerun draft --base HEAD~50")
    state = history_scenario.create_actions_checkout().sync_run()
    assert state.plan.base == history_scenario.run_git("rev-parse", "main~50")


def test_pushed_run_with_local_gates_can_be_resumed_in_shallow_clone(history_scenario):
    history_scenario.project.run_spec(history_scenario.build_spec() | {"gates": {"review": {"max_rounds": 20}}})
    for _ in range(4):
        history_scenario.project.send_command("reject", text="Again.")
    history_scenario.project.run_git("push", "-q", "origin", "refs/heads/zoo/*")
    assert history_scenario.create_actions_checkout().send_command("approve").status == "completed"
