"""Tests `deliver: merge`."""

import pytest

from tests.fakes.github.merge_rules import BranchProtection
from tests.support.code_project import RESULT_BRANCH, build_code_spec, render_code

MERGE_SPEC = build_code_spec(deliver="merge")


def test_approved_result_is_merged_into_moved_base(code):
    code.run_spec(MERGE_SPEC)
    code.commit_to("main", {"code.txt": render_code(line20="main")})
    assert code.send_command("approve").delivery.state == "merged"
    assert code.read_file("code.txt", "main") == render_code(line2="run", line20="main")
    assert code.github or code.run_git("status", "--porcelain", "--untracked-files=no") == ""


def test_change_by_ungated_stage_is_left_to_people(code):
    stages = {"stamp": {"run": "echo stamp >stamp.txt", "inputs": ["code"], "outputs": ["code"]}}
    assert code.complete_run(build_code_spec(deliver="merge", stages=stages)).delivery.state == "open"
    assert "no person approved stamp.txt at a gate" in code.run_cli("status", "r1").stdout


def test_approval_by_timeout_is_not_merged(local_code):
    local_code.run_spec(build_code_spec(deliver="merge", gate={"timeout": "1ms", "on_timeout": "approve"}))
    assert local_code.sync_run().delivery.merge_blocker == "no person approved code.txt at a gate"


def test_uncommitted_changes_on_base_branch_postpone_merge(local_code):
    local_code.write_files({"README.md": "Work in progress.\n"})
    assert "uncommitted changes" in local_code.complete_run(MERGE_SPEC).delivery.merge_blocker
    local_code.run_git("stash", "-q")
    assert local_code.sync_run().delivery.state == "merged"


@pytest.mark.parametrize("has_manual_commit", [False, True])
def test_rules_are_awaited_even_with_token_that_bypasses_them(github_code, fake_github, has_manual_commit):
    fake_github.branch_protections["main"] = BranchProtection(required_approval_count=1)
    fake_github.allowed_merge_methods, fake_github.unknown_mergeability_read_count = {"squash"}, 2
    assert github_code.complete_run(MERGE_SPEC).delivery.state == "open"
    pull = fake_github.get_pull(RESULT_BRANCH)
    assert "rules require a review" in pull.body
    if has_manual_commit:
        github_code.commit_to(RESULT_BRANCH, {"manual.txt": "manual\n"})
    fake_github.bob.approve_pull(pull)
    assert github_code.sync_run().delivery.state == ("open" if has_manual_commit else "merged")


def test_lost_response_to_merge_is_not_reported_as_refusal(github_code, fake_github):
    fake_github.drop_response("PUT .*/merge")
    assert github_code.complete_run(MERGE_SPEC).delivery.state == "merged"


def complete_run_with_deferred_merge(local_code):
    local_code.write_files({"README.md": "Uncommitted.\n"})
    assert local_code.complete_run(build_code_spec(deliver="merge")).delivery.state == "open"
    local_code.run_git("checkout", "-q", "README.md")


def test_change_that_was_merged_and_reverted_is_not_merged_again(local_code):
    complete_run_with_deferred_merge(local_code)
    local_code.merge_delivery("squash")
    local_code.run_git("revert", "--no-edit", "HEAD")
    assert (local_code.sync_run().delivery.state, local_code.read_file("code.txt", "main")) == ("merged", render_code())


def test_declined_result_is_restored_but_not_merged(local_code):
    complete_run_with_deferred_merge(local_code)
    local_code.run_git("branch", "-qD", RESULT_BRANCH)
    for _ in range(2):
        assert local_code.sync_run().delivery.merge_blocker == "its branch was deleted once"
    files = [local_code.read_file("code.txt", branch) for branch in ("main", RESULT_BRANCH)]
    assert files == [render_code(), render_code(line2="run")]
