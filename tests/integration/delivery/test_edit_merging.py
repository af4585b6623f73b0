"""Tests that people's edits survive the rounds of a stage that starts afresh."""

import pytest

from tests.support.code_project import GATE_BRANCH, build_code_spec, render_code

GATE_ONLY_SPEC = build_code_spec(write={"gate": None}, stages={"review": {"inputs": ["code"], "gate": "review"}})


@pytest.mark.parametrize("command", [("reject", None, "More."), ("rerun", "write")], ids=lambda command: command[0])
@pytest.mark.parametrize(("spec", "gate"), [(build_code_spec(), "write"), (GATE_ONLY_SPEC, "review")])
def test_edit_is_merged_into_each_later_round(local_code, command, spec, gate):
    local_code.run_spec(spec)
    local_code.commit_to(f"zoo/r1/gate/{gate}", {"code.txt": render_code(line2="run", line10="edit")})
    for round_text in ("second", "third"):
        local_code.set_edit(line2=round_text)
        local_code.send_command(*command)
    local_code.send_command("approve")
    assert local_code.merge_delivery() == render_code(line2="third", line10="edit")


def test_conflicting_edit_is_shown_and_other_edits_of_file_are_kept(code):
    code.run_spec(build_code_spec())
    code.commit_to(GATE_BRANCH, {"code.txt": render_code(line2="my version", line10="edit")})
    code.set_edit(line2="second")
    code.send_command("reject", text="More.")
    assert code.read_file("code.txt", GATE_BRANCH) == render_code(line2="second", line10="edit")
    assert "my version" in code.run_cli("status", "r1").stdout
    assert not code.github or "my version" in code.github.get_pull(GATE_BRANCH).body


def test_edit_is_not_merged_with_merge_edits_false(local_code):
    local_code.run_spec(build_code_spec(write={"merge_edits": False}))
    local_code.commit_to(GATE_BRANCH, {"code.txt": render_code(line2="run", line10="edit")})
    local_code.send_command("reject", text="More.")
    assert local_code.read_file("code.txt", GATE_BRANCH) == render_code(line2="run")


def test_applied_suggestion_survives_next_round(github_code, fake_github):
    github_code.run_spec(build_code_spec())
    suggestion = {"path": "code.txt", "line": 10, "body": "```suggestion\nsuggested\n```"}
    fake_github.bob.request_changes(fake_github.get_pull(GATE_BRANCH), "", [suggestion])
    github_code.sync_run()
    github_code.send_command("reject", text="More.")
    assert github_code.read_file("code.txt", GATE_BRANCH) == render_code(line2="run", line10="suggested")
    assert github_code.trace == ["write"] * 2


def test_edit_on_main_branch_of_run_keeps_draft_under_review(local_code):
    local_code.run_spec(GATE_ONLY_SPEC)
    local_code.commit_to("zoo/r1/main", {"code.txt": render_code(line10="edit")})
    local_code.sync_run()
    local_code.send_command("approve")
    assert local_code.merge_delivery() == render_code(line2="run", line10="edit")


def test_changes_to_other_file_on_gate_and_main_branch_are_both_kept(local_code):
    local_code.commit_to("main", {"other.txt": render_code()})
    local_code.run_spec(build_code_spec(artifacts={"code": "code.txt"}))
    local_code.commit_to(GATE_BRANCH, {"other.txt": render_code(line5="gate")})
    local_code.commit_to("zoo/r1/main", {"other.txt": render_code(line25="main")})
    local_code.send_command("approve")
    assert local_code.read_file("other.txt", "zoo/r1/result") == render_code(line5="gate", line25="main")
