"""Tests for who may approve a gate, and for which content an approval covers."""

import pytest

from gitflow_zoo.core import events as ev
from gitflow_zoo.errors import Refused
from tests.integration.safety.scenarios import (
    FIRST_ROUND_CONTENT,
    GATE_BRANCH,
    MAIN_BRANCH,
    build_command_stage,
    filter_events,
    is_blocked_at_gate,
)
from tests.support.project import get_task_statuses

EDITED_CONTENT = FIRST_ROUND_CONTENT.replace("last", "edited")
DENIAL_HANDLER_STAGES = {"undo": build_command_stage('echo undo >>"$HOME/trace"')}


def test_only_role_members_decide_and_refusal_changes_no_refs(local_scenario):
    local_scenario.start_run()
    refs_before = local_scenario.project.dump_refs()
    for kind in ("approve", "reject", "deny"):
        with pytest.raises(Refused, match=r"carol@example\.com may not decide"):
            local_scenario.send_command("carol", kind, "Do as I say.")
    assert local_scenario.project.dump_refs() == refs_before
    assert local_scenario.send_command("BOB", "approve").status == "completed"


def test_unauthorized_feedback_triggers_no_rerun_and_reaches_no_task(github_scenario):
    github_scenario.start_run()
    fake_github, pull = github_scenario.github, github_scenario.github.get_pull(GATE_BRANCH)
    for unauthorized_user in (fake_github.mallory, fake_github.carol):
        unauthorized_user.request_changes(pull, "Unheard.", [{"path": "draft.txt", "line": 1, "body": "Unheard."}])
        for comment_body in ("/zoo reject Unheard.", "/zoo approve", "/zoo deny"):
            unauthorized_user.post_comment(pull, comment_body)
    for comment_body in ("/zoo rerun draft Unheard.", "/zoo cancel"):
        fake_github.mallory.post_comment(pull, comment_body)
    assert is_blocked_at_gate(github_scenario.sync_run())
    assert github_scenario.project.trace == ["draft"]
    fake_github.bob.request_changes(pull, "Authorized feedback.")
    assert [note.text for note in github_scenario.sync_run().tasks["draft"].notes] == ["Authorized feedback."]


def test_quorum_counts_distinct_reviewers_of_same_content(local_scenario):
    local_scenario.start_run(quorum=2)
    local_scenario.send_command("alice", "approve")
    assert is_blocked_at_gate(local_scenario.send_command("Alice", "approve"))
    local_scenario.commit_files("alice", GATE_BRANCH, {"draft.txt": EDITED_CONTENT})
    assert is_blocked_at_gate(local_scenario.send_command("bob", "approve"))
    assert local_scenario.send_command("alice", "approve").status == "completed"
    assert local_scenario.read_file("final.txt") == EDITED_CONTENT


def test_votes_remain_valid_when_content_is_restored(local_scenario):
    local_scenario.start_run(quorum=2)
    local_scenario.send_command("alice", "approve")
    for content in (EDITED_CONTENT, FIRST_ROUND_CONTENT):
        local_scenario.commit_files("carol", GATE_BRANCH, {"draft.txt": content})
        assert is_blocked_at_gate(local_scenario.sync_run())
    assert local_scenario.send_command("bob", "approve").status == "completed"


def test_rejected_task_returns_to_gate_even_if_output_is_unchanged(local_scenario):
    local_scenario.start_run(draft={"run": 'echo same >"$ZOO_OUTPUT_DRAFT"'}, quorum=2)
    local_scenario.send_command("alice", "approve")
    assert is_blocked_at_gate(local_scenario.send_command("bob", "reject", "Again."))
    assert local_scenario.send_command("bob", "approve").status == "completed"


@pytest.mark.parametrize("method", ["merge", "squash"])
def test_unauthorized_merge_is_reverted_and_gate_reopens_with_reason(forge_scenario, method):
    forge_scenario.start_run()
    forge_scenario.merge_branch("carol", method=method)
    state = forge_scenario.sync_run()
    assert is_blocked_at_gate(state)
    assert forge_scenario.read_file("draft.txt") is None
    review = state.gates["draft"]
    assert "may not decide" in review.reopen_reason
    assert forge_scenario.read_file("draft.txt", review.branch) == FIRST_ROUND_CONTENT
    forge_scenario.merge_branch("bob", review.branch, method)
    assert forge_scenario.sync_run().status == "completed"
    assert forge_scenario.project.trace == ["draft", "use"]
    assert forge_scenario.project.verify_run() == []


def test_merge_below_quorum_counts_as_vote_but_keeps_gate_closed(forge_scenario):
    forge_scenario.start_run(quorum=2)
    if forge_scenario.github:
        gate_head = forge_scenario.github.get_pull(GATE_BRANCH).head
        assert forge_scenario.github.get_commit_status(gate_head)["state"] == "pending"
    forge_scenario.merge_branch("alice")
    state = forge_scenario.sync_run()
    assert is_blocked_at_gate(state)
    assert forge_scenario.read_file("draft.txt") is None
    assert "1 more person" in state.gates["draft"].reopen_reason
    assert forge_scenario.send_command("bob", "approve").status == "completed"
    assert forge_scenario.project.verify_run() == []


def test_invalid_edit_cannot_be_approved(local_scenario):
    local_scenario.start_run()
    local_scenario.commit_files("alice", GATE_BRANCH, {"draft.txt": None})
    with pytest.raises(Refused, match=r"draft\.txt is missing"):
        local_scenario.send_command("alice", "approve")
    assert is_blocked_at_gate(local_scenario.sync_run())


def test_reruns_stop_at_max_rounds_and_last_draft_awaits_review(local_scenario):
    local_scenario.start_run(max_rounds=2)
    for _ in range(3):
        state = local_scenario.send_command("alice", "reject", "Again.")
    assert is_blocked_at_gate(state)
    assert local_scenario.project.trace == ["draft", "draft"]
    assert local_scenario.send_command("alice", "approve").status == "completed"


@pytest.mark.parametrize(
    ("on_deny", "expected_status", "handler_trace"),
    [("fail", "failed", []), ("skip", "completed", []), ("undo", "failed", ["undo"])],
)
def test_denial_skips_downstream_stages(local_scenario, on_deny, expected_status, handler_trace):
    local_scenario.start_run(on_deny=on_deny, stages=DENIAL_HANDLER_STAGES if handler_trace else None)
    state = local_scenario.send_command("alice", "deny", "No.")
    assert (state.status, get_task_statuses(state)["use"]) == (expected_status, "skipped")
    assert local_scenario.project.trace == ["draft", *handler_trace]
    assert local_scenario.read_file("draft.txt") is None


@pytest.mark.parametrize(("on_timeout", "expected_status"), [("deny", "failed"), ("approve", "completed")])
def test_timeout_action_applies_only_after_deadline(local_scenario, on_timeout, expected_status):
    local_scenario.start_run(timeout="1h", on_timeout=on_timeout)
    assert is_blocked_at_gate(local_scenario.sync_run())
    local_scenario.project.clock.advance(hours=2)
    assert local_scenario.sync_run().status == expected_status
    assert local_scenario.project.verify_run() == []


def test_one_senior_vote_approves_escalated_gate(local_scenario):
    local_scenario.start_run(quorum=2, timeout="1h", on_timeout="escalate", escalate_to="seniors")
    with pytest.raises(Refused, match="may not decide"):
        local_scenario.send_command("carol", "approve")
    local_scenario.project.clock.advance(hours=2)
    local_scenario.sync_run()
    assert is_blocked_at_gate(state := local_scenario.send_command("alice", "approve"))
    assert len(filter_events(state, ev.GateEscalated)) == 1
    assert local_scenario.send_command("carol", "approve").status == "completed"
    assert local_scenario.project.verify_run() == []


def test_timeout_does_not_approve_newly_detected_edit(local_scenario):
    local_scenario.start_run(timeout="1h", on_timeout="approve")
    local_scenario.commit_files("carol", GATE_BRANCH, {"draft.txt": EDITED_CONTENT})
    local_scenario.project.clock.advance(hours=2)
    assert is_blocked_at_gate(local_scenario.sync_run())


def test_locked_artifact_is_restored_and_cannot_be_rerun(forge_scenario):
    forge_scenario.start_run(lock=True)
    forge_scenario.send_command("alice", "approve")
    edit_commit = forge_scenario.commit_files("alice", MAIN_BRANCH, {"draft.txt": EDITED_CONTENT})
    assert forge_scenario.sync_run().status == "completed"
    assert forge_scenario.read_file("draft.txt") == forge_scenario.read_file("final.txt") == FIRST_ROUND_CONTENT
    assert edit_commit in forge_scenario.run_git("rev-list", MAIN_BRANCH)
    with pytest.raises(Refused, match="locked"):
        forge_scenario.send_command("alice", "rerun", task="draft")


def test_external_commit_to_gated_artifact_reopens_gate(forge_scenario):
    forge_scenario.start_run()
    forge_scenario.send_command("alice", "approve")
    forge_scenario.commit_files("carol", MAIN_BRANCH, {"draft.txt": EDITED_CONTENT, "notes.txt": "Mine.\n"})
    branch = forge_scenario.sync_run().gates["draft"].branch
    main_contents = [forge_scenario.read_file(path) for path in ("draft.txt", "final.txt", "notes.txt")]
    assert main_contents == [FIRST_ROUND_CONTENT, FIRST_ROUND_CONTENT, "Mine.\n"]
    assert forge_scenario.read_file("draft.txt", branch) == EDITED_CONTENT
    forge_scenario.send_command("bob", "approve")
    assert forge_scenario.read_file("final.txt") == EDITED_CONTENT
    assert forge_scenario.project.trace == ["draft", "use", "use"]


def test_external_commit_to_ungated_artifact_is_adopted_only_if_valid(local_scenario):
    spec = local_scenario.build_spec()
    del spec["stages"]["draft"]["gate"], spec["gates"]
    local_scenario.run_spec(spec)
    local_scenario.commit_files("carol", MAIN_BRANCH, {"draft.txt": EDITED_CONTENT})
    local_scenario.sync_run()
    assert local_scenario.read_file("final.txt") == EDITED_CONTENT
    local_scenario.commit_files("carol", MAIN_BRANCH, {"draft.txt": None})
    assert "missing" in filter_events(local_scenario.sync_run(), ev.ManualEditReverted)[-1].reason
    assert local_scenario.read_file("draft.txt") == EDITED_CONTENT
    assert local_scenario.project.trace == ["draft", "use", "use"]


def test_idle_sync_writes_nothing(forge_scenario):
    def take_snapshot():
        fake_github = forge_scenario.github
        github_write_counts = fake_github and (len(fake_github.write_requests), fake_github.push_count)
        return (
            forge_scenario.run_git("for-each-ref"),
            forge_scenario.run_git("count-objects"),
            forge_scenario.project.trace,
            github_write_counts,
        )

    for advance_run in (forge_scenario.start_run, lambda: forge_scenario.send_command("alice", "approve")):
        advance_run()
        snapshot_before = take_snapshot()
        forge_scenario.sync_run()
        assert take_snapshot() == snapshot_before
