"""Tests that merging a result changes the base branch by exactly the accepted work and people's commits."""

import pytest

from gitflow_zoo.core.values import Note
from gitflow_zoo.errors import Refused
from tests.support.code_project import RESULT_BRANCH, build_code_spec, render_code
from tests.support.gated_specs import LETTER_SPEC

PLAN_STAGE = {"run": "echo plan >plan.txt", "outputs": ["plan"]}
PLAN_SPEC = build_code_spec(
    stages={"plan": PLAN_STAGE}, artifacts={"code": "./", "plan": {"path": "plan.txt", "deliver": False}}
)


@pytest.mark.parametrize("update_method", ["merge", "rebase"])
@pytest.mark.parametrize("merge_method", ["merge", "squash"])
def test_base_changes_survive_manual_update_of_result(code, update_method, merge_method):
    code.complete_run()
    base = code.commit_to("main", {"new.txt": "new\n", "code.txt": render_code(line20="main")})
    code.merge_branch("main", RESULT_BRANCH, update_method)
    state = code.sync_run()
    assert (state.status, state.plan.base, state.delivery.edited_paths, code.verify_run()) == (
        "completed",
        base,
        (),
        [],
    )
    assert code.merge_delivery(merge_method) == render_code(line2="run", line20="main")
    assert (code.read_file("new.txt", "main"), code.get_delivery_state(), code.trace) == ("new\n", "merged", ["write"])


def test_new_round_is_merged_with_manual_commit_on_result(code):
    code.complete_run(PLAN_SPEC)
    code.commit_to(RESULT_BRANCH, {"code.txt": render_code(line2="run", line10="manual")})
    code.set_edit(line2="run", line28="second")
    code.send_command("rerun", "write")
    assert (code.send_command("approve").delivery.edited_paths, code.verify_run()) == (("code.txt",), [])
    assert code.merge_delivery() == render_code(line2="run", line10="manual", line28="second")
    assert code.read_file("plan.txt", "main") is None


def test_new_round_that_conflicts_with_manual_commit_is_reported_until_updated(code):
    code.complete_run(PLAN_SPEC)
    edit = code.commit_to(RESULT_BRANCH, {"code.txt": render_code(line2="manual")})
    code.set_edit(line2="second", line28="second")
    code.send_command("rerun", "write")
    delivery = code.send_command("approve").delivery
    assert (delivery.state, delivery.conflicts, delivery.head) == ("conflicted", ("code.txt",), edit)
    assert "zoo update r1" in code.verify_run()[0]
    assert code.send_command("update").status == "waiting_gate"
    assert "second\n||||||| before both changes\nrun\n=======\nmanual" in code.last_notes
    code.send_command("approve")
    assert (code.verify_run(), code.merge_delivery()) == ([], render_code(line2="manual", line28="second"))


def test_conflict_with_base_is_shown_by_status_without_sync_and_resolved_by_update(code):
    code.complete_run()
    code.commit_to("main", {"code.txt": render_code(line2="main", line20="main")})
    assert code.get_delivery_state() == "conflicted"
    assert "update r1" in code.run_cli("status", "r1").stdout
    code.set_edit(line2="both")
    code.send_command("update")
    code.send_command("approve")
    assert (code.verify_run(), code.merge_delivery()) == ([], render_code(line2="both", line20="main"))


def test_manual_resolution_on_result_stands_and_passes_gate_only_with_later_rework(code):
    code.complete_run()
    code.commit_to("main", {"code.txt": render_code(line2="main")})
    code.merge_branch("main", RESULT_BRANCH, resolution={"code.txt": render_code(line2="resolved")})
    state = code.sync_run()
    assert (state.status, state.delivery.state, code.trace, code.verify_run()) == ("completed", "open", ["write"], [])
    assert code.send_command("update").status == "completed"
    code.set_edit(line2="run", line28="second")
    assert code.send_command("reject", text="More.").status == "waiting_gate"
    code.send_command("approve")
    assert (code.verify_run(), code.merge_delivery()) == ([], render_code(line2="resolved", line28="second"))


@pytest.mark.parametrize("method", ["merge", "squash"])
@pytest.mark.parametrize("should_update", [False, True])
def test_rework_after_merge_delivers_only_its_own_change(code, method, should_update):
    code.complete_run()
    code.merge_delivery(method)
    code.commit_to("main", {"code.txt": render_code(line2="run", line20="main")})
    with pytest.raises(Refused, match="has been merged"):
        code.sync_run(), code.send_command("update")
    code.set_edit(line2="second")
    code.send_command("rerun", "write")
    if should_update:
        code.send_command("update")
    assert (code.send_command("approve").delivery.state, code.trace, code.verify_run()) == ("open", ["write"] * 2, [])
    assert code.merge_delivery(method) == render_code(line2="second", line20="main")


def test_squashed_result_stays_merged_after_base_changes_same_line(local_code):
    local_code.complete_run()
    local_code.merge_delivery("squash")
    local_code.commit_to("main", {"code.txt": render_code(line2="later")})
    assert local_code.get_delivery_state() == "merged"


def test_main_branch_of_run_can_be_merged_after_update(local_code):
    local_code.complete_run()
    local_code.commit_to("main", {"code.txt": render_code(line20="main")})
    local_code.send_command("update")
    local_code.merge_branch("zoo/r1/main", "main")
    assert local_code.read_file("code.txt", "main") == render_code(line2="run", line20="main")
    assert local_code.get_delivery_state() == "merged"


def test_move_to_older_base_reverts_nothing(local_code):
    local_code.commit_to("main", {"new.txt": "new\n"})
    local_code.complete_run()
    local_code.send_command("rerun", "write", base="main~")
    local_code.send_command("approve")
    assert (local_code.merge_delivery(), local_code.read_file("new.txt", "main")) == (render_code(line2="run"), "new\n")


def test_run_without_changes_has_no_result_until_it_changes_something(code):
    code.set_edit(line2="2")
    code.complete_run()
    assert (code.get_delivery_state(), code.read_file("code.txt", RESULT_BRANCH)) == ("empty", None)
    code.set_edit(line2="run")
    code.send_command("rerun", "write")
    assert code.send_command("approve").delivery.state == "open"


def test_verify_reports_accepted_change_that_result_lacks(code):
    code.complete_run()
    code.commit_to(RESULT_BRANCH, {"code.txt": render_code(), "other.txt": "other\n"})
    assert code.verify_run() == ["zoo/r1/result lacks the accepted change to code.txt"]


def test_gc_keeps_unmerged_result_unless_forced(code):
    code.complete_run()
    with code.open_zoo() as zoo:
        assert zoo.gc(older_than=0) == ["zoo/r1/gate/write"]
        assert RESULT_BRANCH in zoo.gc(older_than=0, force=True, dry_run=True)
    assert "Kept run r1: its delivery is open" in code.run_cli("gc", "--older-than", "1ms").stderr
    code.merge_delivery("squash")
    with code.open_zoo() as zoo:
        assert RESULT_BRANCH in zoo.gc(older_than=0)


def test_deleted_local_result_is_closed(local_code):
    local_code.complete_run()
    local_code.run_git("branch", "-D", RESULT_BRANCH)
    assert local_code.get_delivery_state() == "closed"


def test_rejection_of_result_routes_line_comments_to_writers_and_other_notes_to_last(local_code):
    record_notes = 'cp "$ZOO_REVIEW_NOTES" "$HOME/other-notes"; echo "$ZOO_ROUND" >other.txt'
    other_stage = {"run": record_notes, "inputs": ["code"], "outputs": ["code"]}
    local_code.complete_run(build_code_spec(stages={"other": other_stage}))
    state = local_code.send_command("reject", text="General.", comments=[Note(text="Why?", path="code.txt", line=2)])
    assert (state.status, "> run\nWhy?" in local_code.last_notes) == ("waiting_gate", True)
    assert "General." not in local_code.last_notes
    local_code.send_command("approve")
    other_notes = (local_code.home / "other-notes").read_text()
    assert ("General." in other_notes, "Why?" in other_notes) == (True, False)
    assert local_code.read_file("other.txt", RESULT_BRANCH) == "2\n"


def test_rejection_of_locked_result_is_refused(local_code):
    local_code.complete_run(build_code_spec(gate={"lock": True}))
    with pytest.raises(Refused, match="write is locked"):
        local_code.send_command("reject", text="No.")


def test_restored_result_has_commits_of_people(local_code):
    local_code.complete_run()
    commit = local_code.commit_to(RESULT_BRANCH, {"extra.txt": "extra\n"})
    local_code.sync_run()
    local_code.run_git("branch", "-qD", RESULT_BRANCH)
    local_code.sync_run()
    assert local_code.run_git("rev-parse", RESULT_BRANCH) == commit


def test_result_follows_rename_of_only_branch(local_code):
    local_code.complete_run()
    local_code.run_git("branch", "-m", "trunk")
    local_code.run_git("merge", "-q", RESULT_BRANCH)
    assert (local_code.get_delivery_state(), local_code.sync_run().delivery.base_branch) == ("merged", "trunk")


def test_conflict_beside_heading_underline_leaves_no_marker(local_code):
    local_code.commit_to("main", {"code.txt": render_code(line2="Changes", line3="=======")})
    local_code.set_edit(line2="Run")
    local_code.complete_run()
    local_code.commit_to(RESULT_BRANCH, {"code.txt": render_code(line2="Heading", line3="=======")})
    local_code.set_edit(line2="Release", line3="-------")
    local_code.send_command("reject", text="Again.")
    assert local_code.send_command("approve").delivery.result_conflicts == ("code.txt",)
    local_code.send_command("update")
    local_code.send_command("approve")
    assert local_code.merge_delivery() == render_code(line2="Heading", line3="=======")


@pytest.mark.parametrize("base_path", ["other.txt", "letter.txt"], ids=["open", "conflicted"])
def test_delivery_warns_about_a_commit_to_the_main_branch_of_the_run(project, base_path):
    project.run_spec(LETTER_SPEC)
    project.commit_files({base_path: "Changed on the base branch\n"})
    project.commit_files({"ungated.sh": "true\n"}, branch="zoo/r1/main")
    project.send_command("approve")
    assert "did not come from this run's stages, in ungated.sh." in project.run_cli("status", "r1").stdout
